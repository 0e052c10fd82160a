import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkfm.data.outliers import ValueHistogram, reject_outliers
from sparkfm.errors import InputError

RATINGS = np.random.default_rng(0).choice(np.arange(1, 11) / 2, 90_000, p=np.arange(1, 11) / 55)


def check_values(*parts):
    values = np.concatenate(parts)
    histogram = sum(map(ValueHistogram.from_values, map(np.asarray, parts)), ValueHistogram())
    reject_outliers(histogram, "rating", values.min(), values.max())
    return histogram


@pytest.mark.parametrize(
    "outliers", [[9999], [99] * 90, [-999] * 5, [99] * 30_000, [99] * 90 + [9999, -99], [1e90]], ids=len
)
def test_reject_outliers_counts_isolated_values(outliers):
    with pytest.raises(InputError, match=rf"'rating' has {len(outliers):,} outlier.*about 0.5 and 5\."):
        check_values(RATINGS, np.array(outliers, float))


@pytest.mark.parametrize(
    "outliers",
    [[99] * 90 + [10, 30], [10, 35, 99, 350, 999, 9999], 20 * RATINGS[:450], np.linspace(0, 100, 90)],
    ids=len,
)
def test_reject_outliers_is_not_disabled_by_intermediate_values(outliers):
    with pytest.raises(InputError, match="outlier"):
        check_values(RATINGS, np.array(outliers, float))


@pytest.mark.parametrize("levels", [{1: 90, 2: 9, 10: 1}, {0: 40, 5: 38, 10: 20, 99: 2}], ids=str)
def test_reject_outliers_accepts_a_few_distant_levels(levels):
    assert check_values(np.repeat(list(levels), 1000 * np.array(list(levels.values()))) * 1.0).counts.sum() == 100_000


def test_reject_outliers_finds_a_value_beyond_a_heavy_tail():
    with pytest.raises(InputError, match=r"such as 1e\+09"):
        check_values(np.random.default_rng(0).lognormal(0, 2, 10_000), [1e9])


@given(st.integers(0, 2**32), st.sampled_from([50, 1000, 50_000]))
def test_reject_outliers_accepts_heavy_tails_and_rare_levels(seed, size):
    random = np.random.default_rng(seed)
    for values in (
        random.lognormal(3, 1.5, size),
        random.pareto(2, size),
        random.standard_t(2, size),
        random.geometric(0.9, size).astype(float),
        (random.random(size) < 0.002).astype(float),
        random.normal(1e6, 1, size),
    ):
        assert check_values(values[:10], values[10:]).counts.sum() == size

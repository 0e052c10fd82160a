"""From tables of events (`user`, `item`, `rating` and perhaps `time`) to blocks of histories."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkfm.algorithms.graph import defaults
from sparkfm.algorithms.graph.histories import Histories, argsort_rows, concatenate_ids, to_strengths
from sparkfm.algorithms.mf.graph import encode_ids
from sparkfm.data.arrow import find_indices, to_numpy
from sparkfm.data.hashing import hash_ids
from sparkfm.kernels.mf.arrays import get_row_indices

_STAR_VALUES = np.arange(21) / 2


class EventSummary(NamedTuple):
    item_ids: pa.Array
    user_count: int
    row_count: int
    is_valid: bool
    star_counts: np.ndarray  # of the rows nearest to each of `_STAR_VALUES`

    @classmethod
    def from_events(cls, events: pa.Table, _: None) -> "EventSummary":
        ratings = to_numpy(events["rating"])
        half_stars = 2 * ratings[(ratings >= 0) & (ratings <= _STAR_VALUES[-1])]
        counts = np.bincount(np.round(half_stars).astype(int), minlength=len(_STAR_VALUES))
        user_count = pc.count_distinct(events["user"]).as_py()
        return cls(pc.unique(events["item"]), user_count, len(events), not np.isnan(ratings).any(), counts)

    @classmethod
    def merge_summaries(cls, parts: list["EventSummary"]) -> "EventSummary":
        ids, user_counts, row_counts, validity, star_counts = zip(*parts, strict=True)
        item_ids = encode_ids(pa.chunked_array(ids))[0]
        return cls(item_ids, sum(user_counts), sum(row_counts), all(validity), np.sum(star_counts, 0))

    def infer_min_rating(self) -> float | None:
        """Return the lowest liked rating for stars up to 5 or 10, and None for counts, whose mode is low."""
        for scale in (5, 10):
            if self.star_counts[scale >= _STAR_VALUES].sum() >= (1 - defaults.STAR_OUTLIER_FRACTION) * self.row_count:
                min_rating = defaults.LIKED_FRACTION_OF_SCALE * scale
                is_high = self.star_counts[scale / 2 < _STAR_VALUES].sum() > self.row_count / 2
                return min_rating if is_high and self.star_counts[min_rating < _STAR_VALUES].any() else None
        return None


class HistoryConfig(NamedTuple):
    item_ids: pa.Array
    min_rating: float | None
    seed: int = 0
    validation_user_fraction: float = 0.0


class UserBlock(NamedTuple):
    ids: pa.Array
    user_keys: np.ndarray  # seeded hashes
    histories: Histories
    by_first_time: Histories  # Each time is the pair's first. If none differs, it is the object `histories`.
    validation_entries: np.ndarray  # indices into `by_first_time`

    def _select_entries(self, is_validation: bool) -> Histories:
        mask = np.full(len(self.histories.items), not is_validation)
        mask[self.validation_entries] = is_validation
        return self.by_first_time.filter_entries(mask)

    @property
    def training(self) -> Histories:
        return self._select_entries(False)

    @property
    def validation(self) -> Histories:
        return self._select_entries(True).select_liked()

    def get_liked(self, is_final: bool) -> Histories:
        return (self.histories if is_final else self.training).select_liked()

    def draw_entry_keys(self, histories: Histories, users: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return a number in [0, 1) for each entry of these `users`, which does not depend on the partitioning."""
        user_keys = np.repeat(self.user_keys[users], np.diff(histories.offsets))
        return _hash_to_unit(user_keys + histories.items.astype(np.uint64))


def _hash_to_unit(keys: np.ndarray) -> np.ndarray:
    return (hash_ids(pa.array(keys.view(np.int64))) >> np.uint64(11)) / 2.0**53


def read_events(events: pa.Table, config: HistoryConfig) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows' item indices, strengths and times."""
    times = to_numpy(events["time"]) if "time" in events.column_names else np.zeros(len(events))
    strengths = to_strengths(to_numpy(events["rating"]), config.min_rating)
    return find_indices(events["item"], config.item_ids), strengths, times


def build_user_block(events: pa.Table, config: HistoryConfig) -> UserBlock:
    ids, users = encode_ids(events["user"])
    rows, has_times = (
        Histories.from_events(len(ids), users, *read_events(events, config)),
        "time" in events.schema.names,
    )
    histories = rows.merge_repeats()
    # The order of first events keeps a validation item's repeats, and their times, out of training.
    has_repeats = len(histories.items) < len(rows.items)
    by_first_time = rows.merge_repeats(np.minimum) if has_times and has_repeats else histories
    user_keys = hash_ids(ids) ^ hash_ids(pa.array([config.seed], pa.int64()))
    block, lengths = UserBlock(ids, user_keys, histories, by_first_time, np.empty(0, int)), np.diff(histories.offsets)
    is_sampled = (_hash_to_unit(~user_keys) < config.validation_user_fraction) & (lengths > 1)
    is_sampled &= lengths <= defaults.MAX_VALIDATION_HISTORY
    entries = np.flatnonzero(np.repeat(is_sampled, lengths))
    sample = by_first_time.take_users(users := np.flatnonzero(is_sampled))
    keys = sample.times if has_times else block.draw_entry_keys(sample, users)
    return block._replace(validation_entries=entries[_select_latest(sample.offsets, keys)])


def _select_latest(offsets: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Mark each row's entries with the greatest keys. Equal keys, as of one order, are not separated."""
    ordered, rows = keys[argsort_rows(offsets, keys)], get_row_indices(offsets)
    counts = np.maximum(1, np.round(defaults.VALIDATION_FRACTION * np.diff(offsets))).astype(int)
    return (keys >= ordered[(offsets[1:] - counts)[rows]]) & (keys > ordered[offsets[:-1][rows]])


def add_events(users: pa.Table, events: pa.Table, config: HistoryConfig) -> pa.Table:
    """Return the history table `users` with `events` added. `config` has all their items."""
    known = Histories.from_table(users)
    ids, indices = encode_ids(pa.chunked_array([concatenate_ids(users["id"], events["user"])]))
    indices = np.concatenate([indices[get_row_indices(known.offsets)], indices[len(users) :]])
    columns = (np.concatenate(pair) for pair in zip(known[1:], read_events(events, config), strict=True))
    return Histories.from_events(len(ids), indices, *columns).merge_repeats().to_table(ids)

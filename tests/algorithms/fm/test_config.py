from sparkfm.algorithms.fm.config import DrawWindow, TrainingConfig
from sparkfm.algorithms.fm.defaults import MAX_MODEL_BYTES
from sparkfm.algorithms.fm.solver import Objective


def test_draw_window_retains_last_draws_without_validation():
    assert [n for n in range(20) if DrawWindow(10, 2, 4, False, 0).should_retain(n)] == [16, 17, 18, 19]
    assert [n for n in range(6) if DrawWindow(3, 2, 100, False, 0).should_retain(n)] == [3, 4, 5]


def test_draw_window_stops_early_and_retains_best_draws():
    window, retained, decisions = DrawWindow(10, 1, 2, True, 0), set(), []
    for draw, loss in enumerate([5, 4, 3, 2, 2.5, 2.2, 2.1]):
        retained = {n for n in {*retained, draw} if window.should_retain(n)}
        decisions.append(window.should_continue(loss))
    assert decisions == [True] * 6 + [False]
    assert list(window.get_window(window.best_round)) == [2, 3]
    assert {2, 3} <= retained


def test_draw_limit_decreases_with_model_size():
    config = TrainingConfig(Objective(True, 8), max_draws=50)
    assert config.get_draw_limit(100) == 50
    assert config.get_draw_limit(10**6) * config.get_state_bytes(10**6) <= MAX_MODEL_BYTES
    assert config.get_draw_limit(10**8) == 1

import heapq
import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkfm.engines.fm.c2c.policy import SCHEDULES, Policy


def run_simulation(workers, rounds, schedule, is_merging, seed, stop_after=None):
    """Run the policy with delays over six orders of magnitude, and check its invariants at every event."""
    policy, delays = Policy(workers, rounds, schedule, is_merging, seed), random.Random(seed)
    events = [(delays.random(), worker, "request") for worker in range(workers)]
    heapq.heapify(events)
    active, waiting, finished, model_visits, opened = {}, set(), set(), Counter(), 0
    while events:
        now, worker, event = heapq.heappop(events)
        if event == "request":
            waiting.add(worker)
            assignments = policy.request_model(worker)
        else:
            assignment = active.pop(worker)
            assert assignment not in finished
            finished.add(assignment)
            model_visits[assignment.model] += 1
            assignments = policy.release_model(worker)
            heapq.heappush(events, (now + 10 ** delays.uniform(-3, 1), worker, "request"))
            if len(finished) == stop_after:
                policy.limit_rounds()
            if policy.completed_rounds > opened:
                assert not (is_merging and (active or assignments)), "a replica is in use during the merge"
                opened += 1
                assignments += policy.open_round()
        for assignment in assignments:
            assert assignment.model not in {other.model for other in active.values()}, "model assigned twice"
            waiting.remove(assignment.worker)
            active[assignment.worker] = assignment
            heapq.heappush(events, (now + 10 ** delays.uniform(-3, 3), assignment.worker, "release"))
        if schedule == "fcfs" and not is_merging and stop_after is None and workers <= 8:
            done = {(g.worker, g.model, g.round) for g in finished}
            for model in set(range(workers)) - {other.model for other in active.values()}:
                current = model_visits[model] // workers
                assert current == rounds or all((w, model, current) in done for w in waiting), "needless wait"
    assert policy.is_finished, "deadlock"
    return finished


def assert_complete_rounds(finished, workers, rounds, is_merging):
    if is_merging:
        expected = sorted((member, number) for member in range(workers) for number in range(rounds))
        assert sorted((g.worker, g.round) for g in finished) == expected
        assert sorted((g.model, g.round) for g in finished) == expected
    else:
        expected = {(w, m, r) for w in range(workers) for m in range(workers) for r in range(rounds)}
        assert {(g.worker, g.model, g.round) for g in finished} == expected


@settings(max_examples=150)
@given(st.integers(1, 16), st.integers(1, 3), st.sampled_from(SCHEDULES), st.booleans(), st.integers(0, 10**6))
def test_policy_completes_every_visit_once_per_round(workers, rounds, schedule, is_merging, seed):
    assert_complete_rounds(run_simulation(workers, rounds, schedule, is_merging, seed), workers, rounds, is_merging)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("is_merging", [True, False])
@settings(max_examples=1)
@given(seed=st.integers(0, 10**6))
def test_policy_scales_to_64_workers(schedule, is_merging, seed):
    assert_complete_rounds(run_simulation(64, 2, schedule, is_merging, seed), 64, 2, is_merging)


@given(st.integers(1, 8), st.sampled_from(SCHEDULES), st.booleans(), st.integers(0, 10**6), st.integers(1, 9))
def test_limit_rounds_leaves_complete_rounds(workers, schedule, is_merging, seed, stop_after):
    finished = run_simulation(workers, 20, schedule, is_merging, seed, stop_after)
    rounds = 1 + max(assignment.round for assignment in finished)
    assert rounds < 20
    assert_complete_rounds(finished, workers, rounds, is_merging)


def test_fcfs_assigns_longest_idle_model():
    policy = Policy(3, 1, "fcfs", False, 0)
    assert [policy.request_model(worker)[0].model for worker in range(3)] == [0, 1, 2]
    for worker in (2, 1, 0):
        policy.release_model(worker)
    assert policy.request_model(0)[0].model == 2


def test_independent_model_starts_next_round_without_waiting():
    policy = Policy(2, 2, "fcfs", False, 0)
    for worker in (0, 1):
        policy.request_model(worker)
    for worker in (0, 1):
        policy.release_model(worker)
    for worker in (0, 1):
        policy.request_model(worker)
    policy.release_model(0)
    assert (policy.request_model(0)[0].round, policy.completed_rounds) == (1, 0)

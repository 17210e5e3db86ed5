"""How one worker's time is shared, on a clock of the test's own."""

import time

import pytest

from pytest_aifuzz.engine.budget import COVERAGE, FINDING, Budget
from pytest_aifuzz.plugin.distributed.coordinator import Coordinator
from pytest_aifuzz.plugin.distributed.link import Begin
from pytest_aifuzz.reporting.run import RunState

BUDGET = 600


def shares(worths, overrun=0, costs=None):
    """Each item runs cases of 0.1 s and of its worth, and then shrinks for up to `overrun` seconds."""
    budget, now, spent = Budget(), 0.0, []
    costs = costs or [0.01] * len(worths)
    for place, worth in enumerate(worths):
        start, time_slice = now, budget.slice(BUDGET - now, costs[place:], 1, now)
        while now < time_slice.end:
            now += 0.1
            time_slice.note(0.1, worth)
        now = max(now, min(now + overrun, time_slice.cutoff))
        spent.append(now - start)
    return spent


@pytest.mark.parametrize("place", [0, 3, 8])
def test_what_still_yields_gets_more_wherever_it_stands(place):
    worths = [COVERAGE / 4] * 10
    worths[place] = FINDING
    spent = shares(worths)
    assert spent[place] > 1.5 * sorted(spent)[5]
    assert sum(spent) == pytest.approx(BUDGET, abs=0.2)


@pytest.mark.parametrize("worths", [[FINDING] * 10 + [0] * 10, [0] * 10 + [FINDING] * 10, [0] * 20])
@pytest.mark.parametrize("overrun", [0, 60])
def test_none_starves_and_the_run_ends_on_time(worths, overrun):
    spent = shares(worths, overrun)
    assert min(spent) > 0.49 * BUDGET / len(worths)
    assert BUDGET - 0.2 < sum(spent) < BUDGET + 4.2


@pytest.mark.parametrize("place", [0, 15, 29])
def test_an_item_with_dear_cases_gets_time_for_ten_although_all_others_take_what_they_can(place):
    worths, costs = [FINDING] * 30, [0.01] * 30
    worths[place], costs[place] = 0, 5
    spent = shares(worths, overrun=60, costs=costs)
    assert spent[place] > 10 * 5
    assert sum(spent) < BUDGET + 4.2


def test_dear_items_leave_most_of_a_short_budget_to_the_others():
    spent = shares([0] * 10, costs=[100] + [0.01] * 9)
    assert spent[0] < BUDGET / 2


def test_a_worker_that_replaces_another_costs_the_budget_no_second_start_up(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    coordinator = Coordinator(RunState(seed=0), BUDGET, 1, False, print)
    coordinator.collected()
    coordinator.ask(Begin("test", replay=False))
    now[0] = 400.0
    coordinator.collected()
    assert coordinator.ask(Begin("test", replay=False)).seconds_left == BUDGET - 400

"""How one worker's time is shared, on a clock of the test's own."""

import pytest

from pytest_aifuzz.engine.budget import COVERAGE, FINDING, Budget

BUDGET = 600


def shares(worths, overrun=0):
    """Each item runs cases of 0.1 s and of its worth, and then shrinks for up to `overrun` seconds."""
    budget, now, spent = Budget(), 0.0, []
    for place, worth in enumerate(worths):
        start, time_slice = now, budget.slice(BUDGET - now, len(worths) - place, now)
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

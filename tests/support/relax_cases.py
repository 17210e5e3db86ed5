"""Relax cases for the tests, from the strategy."""

from functools import cache

import aifuzz
from pytest_aifuzz.stages.draw import Stream


@cache
def sample(policy, count):
    return drawn(aifuzz.strategies.relax_programs(policy=policy), count)


def drawn(strategy, count):
    stream = Stream(strategy, 0, "tests")
    return [case for index in range(count) if (case := stream.case(index))]

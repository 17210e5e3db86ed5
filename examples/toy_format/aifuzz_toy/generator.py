"""Draws chains for stage high."""

from hypothesis import strategies as st

from aifuzz.formats import Generator

from .format import MAX_STEPS, OPERATORS, chain_case


class ChainGenerator(Generator):
    dtypes = ("int64",)
    ops = tuple(OPERATORS)

    def __init__(self, format, directory):
        """A generator is given its format's name and the result directory. This one needs neither."""

    def strategy(self, selection):
        step = st.tuples(st.sampled_from(selection.ops or self.ops), st.integers(1, 9))
        steps = st.lists(step, min_size=3, max_size=MAX_STEPS)
        return st.builds(chain_case, steps, st.lists(st.integers(-100, 100), min_size=4, max_size=8))

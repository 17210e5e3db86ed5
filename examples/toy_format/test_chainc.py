"""After `pip install ./examples/toy_format`, run `pytest examples/toy_format`. The fuzz test finds the planted bug."""

from aifuzz_toy.backend import Chainc

import aifuzz


def test_conformance():
    aifuzz.testing.check_backend(Chainc)


@aifuzz.stage("high", format="chain", examples=200)
def test_chains(case, compiler):
    compiler.check(case)

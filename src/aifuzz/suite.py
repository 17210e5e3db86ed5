"""The built-in suite: `pytest --pyargs aifuzz.suite` tests every installed compiler."""

import aifuzz


@aifuzz.stage("load")
def test_load(case: aifuzz.Case, compiler: "aifuzz.Compiler") -> None:
    compiler.check(case)


@aifuzz.stage("high")
def test_high(case: aifuzz.Case, compiler: "aifuzz.Compiler") -> None:
    compiler.check(case)

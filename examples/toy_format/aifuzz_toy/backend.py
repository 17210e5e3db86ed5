"""Connects the compiler to the fuzzer."""

import aifuzz

PASSES = ["MergeAdditions", "ReduceStrength"]


class Chainc(aifuzz.Backend):
    name = "chainc"
    module = "aifuzz_toy.compiler"
    requirement = "aifuzz-toy"
    formats = ("chain",)

    def pipelines(self, case):
        return [aifuzz.Pipeline("plain", {"passes": []}), aifuzz.Pipeline("optimised", {"passes": PASSES})]

    def passes(self, pipeline):
        return pipeline.options["passes"]

    def watched_passes(self, format):
        return PASSES

    def run(self, case, pipeline, trace):
        from . import compiler

        trace.phase("compile")
        steps = case.program
        for name in self.passes(pipeline):
            optimised = steps if name in pipeline.disabled else compiler.PASSES[name](steps)
            if optimised != steps:
                trace.fired([name])
            steps = optimised
        trace.phase("run")
        return [compiler.execute(steps, case.inputs["x"])]

from simplify import sink_negations

import aifuzz


@aifuzz.stage("high", format="torch")
def test_sink_negations(case):
    aifuzz.check_pass(case, sink_negations)


def eager_back_end(graph, example_inputs):
    return graph.forward


@aifuzz.stage("high", format="torch")
def test_back_end(case):
    aifuzz.check_pass(case, eager_back_end)

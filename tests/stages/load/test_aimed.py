"""Stage load when a change is aimed at."""

import random

from pytest_aifuzz.core.case import lineage
from pytest_aifuzz.core.settings import Focus, Lead, Selection
from pytest_aifuzz.coverage.change.aims import leads_of
from pytest_aifuzz.coverage.change.reading import Change, Edit
from pytest_aifuzz.engine.search.aimed import AimedSearch
from pytest_aifuzz.stages import load_generator


def test_every_instance_of_a_changed_operator_comes_early_in_any_order_of_asking():
    generator = load_generator("load", "onnx")

    def lineages(indices):
        def stream(selection):
            return generator.ordered(selection, 0, "", {})

        search = AimedSearch(generator, Selection(), stream(Selection()), stream, "seed")
        search.follow([Lead((("Trilu",),))])
        return {index: lineage(case) for index in indices if (case := search.case(index))}

    wanted = {instance.id for instance in generator.corpus.instances("Trilu")}
    found = lineages(range(4 * len(wanted)))
    assert {each.instance for each in found.values() if not each.varied} >= wanted
    assert {each.operator == "Trilu" for each in found.values() if each.varied} == {True, False}
    assert lineages(reversed(range(4 * len(wanted)))) == found


def test_a_near_miss_is_a_further_variant_of_the_same_instance():
    generator, rng = load_generator("load", "onnx"), random.Random(0)
    start = case = generator.ordered(Selection(ops=("Gemm",)), 0, "", {}).case(0)
    for _ in range(12):
        case = generator.near_miss(case, Focus((), ()), rng, Selection()) or case
    assert lineage(case) == lineage(start)._replace(varied=True)
    assert case.origin.count("varied in") == 1
    assert " and " in case.origin
    assert generator.near_miss(case, Focus((), ()), rng, Selection(vary=False)) is None


def test_a_helper_that_is_named_like_one_operator_also_aims_at_those_that_use_it():
    change = Change("HEAD", edits=(Edit(("_known_tensor_length",), users=("Squeeze", "Tile", "frontend")),))
    leads = leads_of(change, ["Squeeze", "TensorScatter", "Tile"], [])
    assert (("Squeeze", "Tile"),) in [lead.groups for lead in leads]

"""How early each order of the recorded instances meets the bugs that they reveal.

APFD is 1 - mean(rank of a bug's first instance) / n + 1 / (2 n). Every instance of a pool is run once through
the usual triage, which takes minutes, and the result is kept in `--dir`. The orders are then only simulated.
"""

import argparse
import heapq
import json
import random
import statistics
from pathlib import Path

from pytest_aifuzz.core import registry
from pytest_aifuzz.core.run_options import RunOptions
from pytest_aifuzz.core.settings import Limits, Selection
from pytest_aifuzz.core.target import FuzzTarget
from pytest_aifuzz.engine.isolated_compiler import compiler_engine
from pytest_aifuzz.stages import load_generator
from pytest_aifuzz.stages.load.corpus import InstanceCorpus
from pytest_aifuzz.stages.load.diversity import Diversity
from pytest_aifuzz.stages.load.order import Order

FRONTENDS = ["tvm:onnx", "openvino:onnx", "onnxruntime:onnx", "tensorrt:onnx", "tvm:torch", "openvino:torch"]
#: All of torch's instances would take hours, so a uniform sample stands for them.
POOL = 1600
SEEDS = range(20)


def instances(format):
    corpus = load_generator("load", format).corpus
    return [instance for op in corpus.counts for instance in corpus.instances(op)]


def pool_of(format):
    every = instances(format)
    return every if len(every) <= POOL else random.Random(0).sample(every, POOL)


def find_bugs(compiler, format, folder):
    """By the id of each instance of the pool, the id of the finding that it leads to, or None."""
    path = folder / f"{compiler}-{format}.json"
    if not path.exists():
        backend = registry.loaded(compiler)
        target, pool = FuzzTarget("load", Limits(backend.timeout), backend, format=format), pool_of(format)
        bugs = dict.fromkeys(instance.id for instance in pool)
        make = load_generator("load", format).pool(Selection()).make
        with compiler_engine(target, folder) as engine:
            runner, triager = engine.runner, engine.triager
            for instance in pool:
                if case := make(instance):
                    outcome = runner.run(case, RunOptions(skip_optimised=backend.slow_builds))
                    if sighting := triager.triage(case, outcome).sighting:
                        bugs[instance.id] = sighting.stored.finding.id
        path.write_text(json.dumps(bugs))
    return {int(id): bug for id, bug in json.loads(path.read_text()).items()}


def ours(by_op, seed):
    order = Order(
        {op: len(found) for op, found in by_op.items()}, by_op.__getitem__, seed, InstanceCorpus([]), {}
    )
    return [order.at(place) for place in range(sum(map(len, by_op.values())))]


def opera(by_op, seed):
    """The farthest instance of any operator comes next, and those at no distance follow at random.

    No compiler's own tests are given to either order, so all operators have the weight 1.
    """
    rng = random.Random(seed)
    diversities = {op: Diversity(found, rng, extras=False) for op, found in by_op.items()}
    heap, chosen = [], []

    def offer(op):
        if (best := diversities[op].best()) and best[1]:
            heapq.heappush(heap, (-best[1], rng.random(), op, best[0]))

    for op in by_op:
        offer(op)
    while heap:
        *_, op, index = heapq.heappop(heap)
        chosen.append(by_op[op][index])
        diversities[op].see([index])
        offer(op)
    taken = {instance.id for instance in chosen}
    return chosen + [instance for instance in shuffled(by_op, seed) if instance.id not in taken]


def shuffled(by_op, seed):
    every = [instance for found in by_op.values() for instance in found]
    return random.Random(seed).sample(every, len(every))


def apfd(order, bugs):
    first = {}
    for rank, instance in enumerate(order, 1):
        if instance.id in bugs:
            first.setdefault(bugs[instance.id], rank)
    return 1 - statistics.mean(first.values()) / len(order) + 1 / (2 * len(order))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frontends", nargs="*", default=FRONTENDS, metavar="COMPILER:FORMAT")
    parser.add_argument("--dir", type=Path, default=Path(".aifuzz/apfd"))
    parser.add_argument(
        "--only", type=Path, metavar="REPORT.json", help="count only the findings of that run"
    )
    options = parser.parse_args()
    wanted = options.only and {finding["id"] for finding in json.loads(options.only.read_text())["findings"]}
    options.dir.mkdir(parents=True, exist_ok=True)
    orders = {"ours": ours, "OPERA": opera, "random": shuffled}
    print(
        f"{'':18}{'bugs':>6}",
        *(f"{name:>14}" for name in orders),
        f"  (mean and deviation of {len(SEEDS)} seeds)",
    )
    means, counts = [], []
    for frontend in options.frontends:
        compiler, format = frontend.split(":")
        found, by_op = find_bugs(compiler, format, options.dir.absolute()), {}
        for instance in instances(format):
            if instance.id in found:
                by_op.setdefault(instance.op, []).append(instance)
        pool = {instance.id for each in by_op.values() for instance in each}
        if bugs := {
            id: bug for id, bug in found.items() if bug and id in pool and (wanted is None or bug in wanted)
        }:
            scores = [[apfd(order(by_op, seed), bugs) for seed in SEEDS] for order in orders.values()]
            means.append([statistics.mean(each) for each in scores])
            counts.append(len(set(bugs.values())))
            cells = (f"{statistics.mean(each):8.3f} {statistics.stdev(each):.3f}" for each in scores)
            print(f"{frontend:18}{len(set(bugs.values())):6}", *cells, flush=True)
    for label, weights in (("mean of frontends", None), ("mean of bugs", counts)):
        mine, theirs, chance = (statistics.fmean(column, weights) for column in zip(*means, strict=True))
        print(
            f"{label:24}",
            *(f"{score:8.3f}      " for score in (mine, theirs, chance)),
            f"{mine / chance - 1:+.1%} on random",
        )


if __name__ == "__main__":
    main()

"""What `aifuzz llm patterns` and `aifuzz llm mutate --shipped` accept from stand-ins that read no prompt, or only copy.

Run: python benchmarks/llm.py DIR PATTERNS MUTANTS REPAIRS. They get the tasks that a model got in DIR, which is not changed.
"""

import itertools
import json
import random
import re
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from pytest_aifuzz.llm.answers import Answers
from pytest_aifuzz.llm.dialogue import Dialogue
from pytest_aifuzz.llm.models.chat import Answer
from pytest_aifuzz.llm.prompts import edit_format
from pytest_aifuzz.llm.sources.pass_docs import PassDocs
from pytest_aifuzz.llm.steps import mutants, patterns
from pytest_aifuzz.llm.task_runner import TaskRunner
from pytest_aifuzz.llm.validation import Validator
from pytest_aifuzz.stages.low.tir import llm_store, shipped
from pytest_aifuzz.stages.low.tir.edits import Edit
from pytest_aifuzz.stages.low.tir.pattern import TirPattern
from pytest_aifuzz.stages.low.tir.seed import TirSeed


def drawn(schema, rng):
    if forms := schema.get("anyOf"):
        verbs = [len(form["properties"]["do"]["enum"]) if "properties" in form else 1 for form in forms]
        return drawn(rng.choices(forms, verbs)[0], rng)
    if schema["type"] == "object":
        return {name: drawn(field, rng) for name, field in schema["properties"].items()}
    if schema["type"] == "array":
        # Long lists of edits would seldom fit, and flatter the model.
        return [drawn(schema["items"], rng) for _ in range(rng.randint(schema["minItems"], 2))]
    return rng.choice(schema.get("enum", [False, True]))


class Chance:
    name, place = "random choice from the schema", ""

    def answer(self, request):
        return Answer(json.dumps(drawn(request.schema, random.Random(request.seed))))


class Copy:
    name, place = "the pattern's edits, unchanged", ""

    def answer(self, request):
        asked = [message.content for message in request.messages if "\nPattern for" in message.content][-1]
        edits = edit_format.written([Edit.of(text) for text in re.findall(r"(?m)^- (.*?):", asked)])
        return Answer(json.dumps(json.loads(Chance().answer(request).text) | {"edits": edits}))


def measure(model, kind, tasks, count, repairs):
    with tempfile.TemporaryDirectory() as folder:
        runner = TaskRunner(Dialogue(Answers(model, Path(folder)), repairs), Path(folder), kind, 0)
        list(runner.run(itertools.islice(tasks, count)))
    print(f"{kind.__name__.removeprefix('Tir').lower()}s, {model.name}: {runner.tally}", flush=True)


def main(directory, pattern_count, mutant_count, repairs):
    with closing(Validator()) as validator:
        docs = PassDocs(None)
        tasks = patterns.tasks(validator, docs, patterns.usual_targets(docs), shipped.seeds(), 1000, 0)
        measure(Chance(), TirPattern, tasks, pattern_count, repairs)
        known = [*llm_store.read(directory, TirPattern), *shipped.patterns()]
        seeds = [*llm_store.read(directory, TirSeed), *shipped.seeds()]
        for model in (Chance(), Copy()):
            measure(
                model,
                llm_store.Mutant,
                mutants.tasks(validator, known, seeds, False, 0),
                mutant_count,
                repairs,
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))

"""Stores, prints, evaluates, shrinks and varies chains. A program is a list of (operator, operand) pairs."""

import numpy as np

import aifuzz
from aifuzz.formats import Format, InvalidProgram, Property, Reduction

#: The reference. Division rounds towards zero, as in C.
OPERATORS = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "div": lambda x, divisor: np.sign(x) * (np.abs(x) // divisor),
}
MAX_STEPS = 8


def chain_case(steps, x):
    return aifuzz.Case(list(steps), {"x": np.asarray(x, "int64")}, format="chain", origin="a chain")


class Chain(Format):
    # These six methods are all that a format must have.

    def encode(self, program):
        return "".join(f"{op} {operand}\n" for op, operand in program).encode()

    def decode(self, data):
        lines = [line.split() for line in data.decode("utf-8-sig").splitlines() if line.strip()]
        return [(op, int(operand)) for op, operand in lines]

    def render(self, case):
        return f"# x = {case.inputs['x'].tolist()}\n{self.encode(case.program).decode().rstrip()}"

    def ops(self, case):
        return [op for op, _ in case.program]

    def evaluate(self, case):
        y = case.inputs["x"]
        for op, operand in case.program:
            y = OPERATORS[op](y, operand)
        return [y]

    def trivial(self):
        return chain_case([("add", 1)], [1, 2])

    # This keeps a damaged file, or the result of a broken pass, from being run.

    def validate(self, program):
        if len(program) > MAX_STEPS:
            raise InvalidProgram(f"a chain has at most {MAX_STEPS} steps")
        for op, operand in program:
            if op not in OPERATORS or not 1 <= operand <= 9:
                raise InvalidProgram(f"`{op} {operand}` is not a step")

    # With these two, findings are shrunk.

    def cut(self, case):
        def keep_steps(kept):
            steps = [step for index, step in enumerate(case.program) if index in kept]
            return chain_case(steps, case.inputs["x"]) if steps else None

        return Reduction(len(case.program), keep_steps)

    def cosmetic_reducers(self):
        return [self._drop_elements]

    def _drop_elements(self, case):
        def keep_elements(kept):
            return chain_case(case.program, case.inputs["x"][sorted(kept)]) if kept else None

        return Reduction(case.inputs["x"].size, keep_elements)

    # With this, a finding says what it needs. Triage takes each property away, and sees whether the failure goes.

    def properties(self, case):
        steps, x = case.program, case.inputs["x"]
        found = []
        if (x < 0).any():
            positive = chain_case(steps, np.abs(x))
            found.append(Property("negative", "with a negative input", "a positive one", lambda: [positive]))
        if any(operand in (2, 4, 8) for _, operand in steps):
            odd = chain_case([(op, 3 if operand in (2, 4, 8) else operand) for op, operand in steps], x)
            found.append(Property("power of two", "with a power of two", "another operand", lambda: [odd]))
        return found

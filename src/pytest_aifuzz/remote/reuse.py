"""Runs one compiled model several times, as a server does.

Like a driver, this module stands alone: its text goes to other interpreters, and its functions into reproducers.
"""

from __future__ import annotations

import time
from typing import Any

#: Each distinct result has to be judged, so the runs end when there are this many.
MOST_RESULTS = 5


class Overwritten(Exception):
    """A run has changed an array that belongs to its caller. Any lines after the first are the details."""


def contents(arrays: Any) -> list[Any]:
    """Return the shapes and the elements of some arrays, in a form that can be compared."""
    import numpy as np

    arrays = [np.asarray(x) for x in arrays]
    return [(x.shape, x.dtype, x.tolist() if x.dtype.hasobject else x.tobytes()) for x in arrays]


def run_in_turn(execute: Any, inputs: Any, others: Any, order: Any, repeats: int, seconds: float) -> Any:
    """Run one compiled model on several inputs. Return each distinct result for `inputs`, with how often it came.

    In `order`, 0 stands for `inputs`, and 1 for the first of `others`. After that, `inputs` are run `repeats`
    more times, or for `seconds` of CPU time. `execute` returns a function that reads the outputs from where the run
    has left them.
    """
    import numpy as np

    results: list[Any] = []
    earlier, end = None, float("inf")
    for number, index in enumerate([*order, *[0] * repeats]):
        if number == len(order):
            end = time.process_time() + seconds
        elif time.process_time() > end or len(results) == MOST_RESULTS:
            break
        feed = [inputs, *others][index]
        given = {name: x.copy() for name, x in feed.items()}
        read = execute(given)
        if contents(given.values()) != contents(feed.values()):
            raise Overwritten("a run overwrites its input")
        if earlier and contents(earlier[0]()) != earlier[1]:
            raise Overwritten("a run overwrites the output of the run before it")
        outputs = [np.array(y) for y in read()]
        earlier = read, contents(outputs)
        if index == 0:
            same = [result for result in results if result[0] == earlier[1]]
            if same:
                same[0][2] += 1
            else:
                results.append([earlier[1], outputs, 1])
    return [[outputs, count] for _, outputs, count in results]


def compile_and_run_in_turn(compiled: Any, program: Any, plan: Any, *arguments: Any) -> Any:
    """Compile a program with a driver's function `compiled`, and give `plan` to `run_in_turn` as keywords."""
    return run_in_turn(compiled(program, plan["inputs"], *arguments), **plan)

"""Calls a function in a forked process, since a mutant or a compiler may crash or hang."""

import json
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

#: Of CPU time, for one item.
HANG_SECONDS = 20
OUR_FAULT = 70


def in_forks(
    prepare: Callable[[], Callable], items: Sequence, last: Callable = lambda result: False
) -> Iterator[Any]:
    """Yield for each item the result of the function that `prepare` makes, or None if that killed its process.

    Results must be JSON. No item is tried after a result for which `last` is true.
    """
    done = 0
    while done < len(items):
        reading, writing = os.pipe()
        if not (child := os.fork()):
            _serve(prepare, items[done:], last, writing)
        os.close(writing)
        with open(reading) as lines:
            results = [json.loads(line) for line in lines]
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status == OUR_FAULT:
            raise RuntimeError(results[-1])
        yield from results
        if status == 0:
            return
        yield None
        done += len(results) + 1


def _serve(prepare: Callable, items: Sequence, last: Callable, writing: int) -> None:
    # TVM floods both.
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    with open(writing, "w", buffering=1) as pipe:
        try:
            function = prepare()
            for item in items:
                signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
                print(json.dumps(result := function(item)), file=pipe)
                if last(result):
                    break
        except BaseException:
            print(json.dumps(traceback.format_exc()), file=pipe)
            os._exit(OUR_FAULT)
        os._exit(0)

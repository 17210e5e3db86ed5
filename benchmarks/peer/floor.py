"""Writes to `floor.json` the mean CPU seconds that the compiler alone takes to optimise a case and run it once.

The arguments are the compiler and the meter's folder `sample`. The code is that of a reproducer, so nothing of ours
watches it.
"""

import random
import statistics
import sys
import time
import warnings
from pathlib import Path

import msgspec

from pytest_aifuzz.core import registry
from pytest_aifuzz.remote.request import Request

#: After this long, no further case is started.
SECONDS = 12

backend, paths = registry.loaded(sys.argv[1]), sorted(Path(sys.argv[2]).iterdir())
random.Random(0).shuffle(paths)
warnings.simplefilter("ignore")
times = []
for path in [paths[0], *paths]:  # The first run pays for the start of the compiler, and is not counted.
    request = msgspec.msgpack.decode(path.read_bytes(), type=Request)
    case, script = request.case(), {}
    exec(backend.script(backend.pipelines(case)[-1]), script)
    start = time.process_time()
    script["run"](request.program, case.inputs)
    times.append(time.process_time() - start)
    if sum(times[1:]) > SECONDS:
        break
Path(sys.argv[2]).with_name("floor.json").write_text(str(statistics.mean(times[1:])))

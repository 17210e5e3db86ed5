"""Sets the number of threads on which a parallel loop runs. These functions go into reproducers."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

#: Few extents are multiples of it, so some thread gets a shorter share.
SEVERAL = 3


@contextmanager
def on_threads(count: int) -> Iterator[None]:
    """Run parallel loops on so many threads, which neither spin nor pin the process to one core."""
    import tvm

    settings = {"TVM_NUM_THREADS": str(count), "TVM_BIND_THREADS": "0", "TVM_THREAD_POOL_SPIN_COUNT": "0"}
    with mock.patch.dict(os.environ, settings):
        if count > 1:  # TVM would use no more threads than there are cores.
            tvm.get_global_func("runtime.config_threadpool")(1, count)
        yield

"""A helper process outlives errors, comes back after a crash, and is not shared with a fork."""

import os
from contextlib import closing

import pytest

from pytest_aifuzz.core.errors import HarnessError
from pytest_aifuzz.remote.helper import HelperFailed, HelperProcess


@pytest.fixture
def helper():
    with closing(HelperProcess("the library", hidden=["colorsys"])) as helper:
        yield helper


def test_an_error_leaves_the_process_running(helper):
    pid = helper.call("os", "getpid")
    with pytest.raises(HelperFailed, match="colorsys") as failure:
        helper.call("colorsys", "rgb_to_hsv", 0, 0, 0)
    assert type(failure.value.cause).__name__ == "ModuleNotFoundError"
    assert helper.call("os", "getpid") == pid != os.getpid()


def test_it_starts_again_after_a_crash(helper):
    with pytest.raises(HelperFailed, match="the library crashed or hung") as failure:
        helper.call("os", "_exit", 3)
    assert failure.value.cause.status == 3
    assert helper.call("math", "floor", 2.5) == 2


def test_a_call_is_cut_off():
    with closing(HelperProcess("it", 0.2)) as helper, pytest.raises(HelperFailed, match="status -9"):
        helper.call("time", "sleep", 60)


def test_a_setup_that_fails_is_a_broken_installation():
    with pytest.raises(HarnessError, match="the installation of the library is broken"):
        HelperProcess("the library", setup=os.chdir).call("os", "getpid")


@pytest.mark.filterwarnings("ignore")
def test_a_fork_starts_its_own_and_leaves_its_parents_alone(helper):
    pid = helper.call("os", "getpid")
    if not (child := os.fork()):
        status = 1
        try:
            status = int(helper.call("os", "getpid") == pid)
            helper.close()
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert helper.call("os", "getpid") == pid

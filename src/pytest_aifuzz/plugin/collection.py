"""Parametrizes fuzz tests, and puts their items in order."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import pytest

from ..core.errors import UsageError
from ..core.messages import printable
from ..core.shards import Shard
from . import fixtures
from .decorators import decorated, is_decorated, read_decorators
from .distributed.link import RunConfig
from .item_params import ItemParams, function_of, params_of, test_of
from .marker import all_params, read_marker
from .options import Options

#: Starts the text of a collection error that is a usage error.
USAGE = "aifuzz: "


class Collection:
    """The hooks that turn a marked function into items: replays of its saved findings, and a shard for each worker."""

    def __init__(self, options: Options, run_config: RunConfig, misuse: Callable[[str], object]) -> None:
        """`misuse` is told of a usage error that only the whole collection shows."""
        self._misuse = misuse
        self._options = options
        self._run_config = run_config

    @pytest.hookimpl(trylast=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        marker = metafunc.definition.get_closest_marker("aifuzz")
        if not fixtures.has_marked_parameters(metafunc):
            if marker:
                self._parametrize(metafunc, marker)
            return
        # pytest has no public way to parametrize some of a test's calls, and not the others.
        calls, all_calls = metafunc._calls, []
        for call in calls:
            metafunc._calls = [call]
            marks = {mark.name: mark for mark in call.marks}
            if own := marks.get("aifuzz", marker):
                self._parametrize(metafunc, own)
            all_calls += metafunc._calls
        metafunc._calls = all_calls

    def _parametrize(self, metafunc: pytest.Metafunc, marker: pytest.Mark) -> None:
        if self._options.record:
            # The passes that its marker names may not be known until this run has ended.
            skipped = pytest.param(
                None, id="recording", marks=pytest.mark.skip(reason="--aifuzz-record is on")
            )
            metafunc.parametrize("case", [skipped], indirect=True)
            return
        try:
            parameters = [
                pytest.param(
                    params,
                    id=params.id,
                    marks=pytest.mark.skip(reason=params.missing) if params.missing else (),
                )
                for params in self._all_params(metafunc, marker)
            ]
        except UsageError as error:
            problem = f"{USAGE}{metafunc.definition.nodeid}: {error}"
        else:
            metafunc.parametrize("case", parameters, indirect=True)
            return
        pytest.fail(printable(problem), pytrace=False)

    def _all_params(self, metafunc: pytest.Metafunc, marker: pytest.Mark) -> Iterator[ItemParams]:
        """Check a fuzz test, and yield the parameters of all its items."""
        from hypothesis.strategies import SearchStrategy

        from ..results.findings.store import check_writable

        function = metafunc.function
        if "case" not in inspect.signature(function).parameters:
            raise UsageError("a fuzz test must take the argument `case`")
        if inspect.iscoroutinefunction(function) or hasattr(function, "hypothesis"):
            raise UsageError("a fuzz test must be a plain function, neither async nor under @given")
        if not isinstance(marker.kwargs.get("strategy"), SearchStrategy | None):
            raise UsageError("strategy= must be a Hypothesis strategy, such as aifuzz.strategies.graphs()")
        check_writable(self._options.directory)
        try:
            inspect.signature(read_marker).bind(*marker.args, **marker.kwargs)
        except TypeError as error:
            raise UsageError(f"bad marker: {error}") from None
        arguments = read_marker(*marker.args, **marker.kwargs)
        decorators = read_decorators(function, arguments)
        arguments = replace(arguments, examples=arguments.examples or decorators.count)
        name = function_of(metafunc.definition)
        saved = [s for s in self._run_config.saved if s.finding.test.partition("[")[0] == name]
        if not (decorators.replays or self._options.replay):
            saved = []
        # One shard that passes would fail a test that is strictly expected to fail.
        marks = [
            *metafunc.definition.iter_markers(),
            *(mark for call in metafunc._calls for mark in call.marks),
        ]
        workers = 1 if any(mark.name == "xfail" for mark in marks) else self._run_config.shards
        machine = self._options.shard or Shard()
        unsharded = list(all_params(arguments, self._options, fixtures.uses_compiler(metafunc)))
        for params in decorated(unsharded, decorators, arguments):
            yield from (
                replace(params, replay=stored) for stored in saved if params.name in stored.finding.test
            )
            # The first shard is needed for the explicit examples, even if no case is generated.
            cases = workers if params.examples is None else machine.size(params.examples or 1)
            shards = 1 if params.missing else min(workers, cases)
            yield from (replace(params, shard=shard, shards=shards) for shard in range(shards))
            if not shards:
                yield replace(params, elsewhere=True)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        """Hide a fuzz test's decorators from Hypothesis's plugin, which refuses them without `@given`."""
        __tracebackhide__ = True
        if not (isinstance(item, pytest.Function) and params_of(item) and is_decorated(item.obj)):
            return (yield)
        function, item.obj = item.obj, partial(item.obj)
        try:
            return (yield)
        finally:
            item.obj = function

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(self) -> Generator[None, Any, Any]:
        """Drop the replays that do not belong to their item, since a finding is for one combination of a test's
        parameters.
        """
        made = yield
        return [item for item in made if _belongs(item)] if isinstance(made, list) else made

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        yield
        unwanted = [item for item in items if not self._wanted(params_of(item))]
        if unwanted:
            config.hook.pytest_deselected(items=unwanted)
        self._require_a_fuzz_test(config, [params for item in items if (params := params_of(item))])
        items[:] = sorted((item for item in items if self._wanted(params_of(item))), key=self._sort_key)
        if self._options.budget:
            # Every worker must collect the same order, so it cannot depend on what the cache has at present.
            runs = itertools.groupby(items, lambda item: (self._sort_key(item), item.path))
            items[:] = [item for _, run in runs for item in sorted(run, key=self._needs_cache)]
        if self._options.long_run and config.pluginmanager.has_plugin("timeout"):
            # A suite's limit for one test is not meant for a share of the budget, and each case has its own.
            for item in items:
                if params_of(item) and not item.get_closest_marker("timeout"):
                    item.add_marker(pytest.mark.timeout(0))

    def _require_a_fuzz_test(self, config: pytest.Config, all_params: list[ItemParams]) -> None:
        """Report a usage error if the filters leave nothing to fuzz, since the run would be green without testing
        anything.
        """
        options = self._options
        filters = {
            "stage": options.stages,
            "format": options.formats,
            "compiler": options.compilers,
            "op": options.ops,
            "pass": options.passes,
        }
        # A filter in the ini file also holds for runs of ordinary tests alone.
        given = [
            name
            for name, values in filters.items()
            if values and (all_params or config.getoption(f"aifuzz_{name}"))
        ]
        if (
            given
            and not (options.replay or options.record)
            and all(params.filtered_out for params in all_params)
        ):
            words = " ".join(f"--aifuzz-{name}={','.join(filters[name])}" for name in given)
            self._misuse(f"no fuzz test is left by {words}, so this run would fuzz nothing")

    def _wanted(self, params: ItemParams | None) -> bool:
        if self._options.replay:
            return params is not None and params.replay is not None
        return params is None or not (params.filtered_out or params.elsewhere)

    def _needs_cache(self, item: pytest.Item) -> bool:
        """Say whether an item should come late, so that the others can fuzz while an empty cache is filled."""
        params = params_of(item)
        if not (params and (generator := params.generator(self._options.directory))):
            return False
        return bool(generator.cache_entries()) and not generator.early_cases(params.selection, seed=0)

    def _sort_key(self, item: pytest.Item) -> int:
        """Put replays first. In a long run fuzzing comes last, so that no other test eats its time."""
        params = params_of(item)
        if params is None:
            return 0
        if params.replay:
            return -1
        return 1 if self._options.long_run else 0


def _belongs(item: Any) -> bool:
    params = params_of(item)
    return not (params and params.replay) or params.replay.finding.test == test_of(item, params)

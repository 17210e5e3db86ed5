"""public-interface.txt lists what every later release must keep. Add lines to it, and take none away."""

import argparse
import inspect
import re
import tomllib
from pathlib import Path

import pytest
from folders import ROOT, TESTS

import aifuzz
from pytest_aifuzz import cli, plugin
from pytest_aifuzz.core.backend import Code
from pytest_aifuzz.core.context import RunContext
from pytest_aifuzz.plugin import declarations, hookspecs

MODULES = (aifuzz, aifuzz.strategies, aifuzz.relax, aifuzz.formats, aifuzz.testing)
#: Members that are private though they have no underscore.
PRIVATE = {
    "Pipeline": {"export", "conditions", "equivalent"},
    "FormatEntry": {"pass_package"},
    "Property": {"value", "alternatives", "common", "of_operands", "stays_valid"},
}
#: Of these classes, only the members named here are public.
ONLY = {
    "Format": {
        *("encode", "decode", "render", "ops", "evaluate", "trivial", "validate", "build", "bind", "script"),
        *(
            "jittered",
            "cut",
            "structural_reducers",
            "cosmetic_reducers",
            "properties",
            "data_dtypes",
            "retyped",
        ),
    },
    "Generator": {"dtypes", "ops", "passes", "examples", "strategy"},
}


def call(function, private=()):
    """Its parameters and their defaults. Annotations may change."""
    parameters, kind = [], None
    for name, parameter in inspect.signature(function).parameters.items():
        if name in private:
            kind = parameter.KEYWORD_ONLY
        elif name != "self":
            parameters.append(parameter.replace(annotation=parameter.empty, kind=kind or parameter.kind))
    return str(inspect.Signature(parameters))


def members(name, kind):
    if issubclass(kind, BaseException):
        yield name
        return
    private = PRIVATE.get(kind.__name__, ())
    made_by_the_engine = kind in (aifuzz.Backend, aifuzz.Compiler) or kind.__name__ in ONLY
    yield name + ("" if made_by_the_engine else call(kind, private))
    assigned = re.findall(r"self\.(\w+) = ", inspect.getsource(kind))
    for member in sorted({*dir(kind), *inspect.get_annotations(kind), *assigned}.difference(private)):
        if member[0] != "_" and member in ONLY.get(kind.__name__, [member]):
            value = getattr(kind, member, None)
            yield f"{name}.{member}{call(value) if inspect.isfunction(value) else ''}"


def library():
    for module in MODULES:
        for short in module.__all__:
            name, value = f"{module.__name__}.{short}", getattr(module, short)
            if inspect.isclass(value):
                yield from members(name, value)
            elif not inspect.ismodule(value):
                yield name + call(value)
    yield f"trace.phase{call(RunContext.phase, ['stoppable'])}"
    yield f"trace.fired{call(RunContext.fired)}"


def for_pytest():
    yield from (f"fixture {name}" for name in plugin.__all__)
    yield from (f"hook {name}{call(f)}" for name, f in vars(hookspecs).items() if name.startswith("pytest_"))
    suite = Path(aifuzz.__file__).with_name("suite.py").read_text()
    yield from (f"aifuzz.suite::{name}" for name in re.findall(r"def (test_\w+)", suite))
    declarations.declare(parser := pytest.Parser(_ispytest=True))
    yield from (f"pytest {name}" for option in parser.getgroup("aifuzz").options for name in option.names())
    yield from (f"ini {name}" for name in parser._inidict)


def entry_points():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = {
        "script": project["scripts"],
        "extra": project["optional-dependencies"],
        **project["entry-points"],
    }
    return [f"{group}: {name}" for group, names in groups.items() for name in names]


def commands(parser):
    positional = ""
    for action in parser._actions[1:]:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from commands(command)
        elif not action.option_strings:
            positional += f" {action.dest.upper()}{action.nargs or ''}"
        for option in action.option_strings:
            yield f"{parser.prog} {option}{' VALUE' * (action.nargs != 0)}{' (required)' * action.required}"
    yield parser.prog + positional


def interface():
    return [*library(), *for_pytest(), *entry_points(), *commands(cli.make_parser())]


def test_nothing_that_is_promised_changes_and_nothing_is_promised_by_accident():
    assert set(interface()) == set((TESTS / "public-interface.txt").read_text().splitlines())


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_no_name_of_the_engine_leaks_by_import(module):
    homes = {
        name: getattr(inspect.getmodule(value), "__name__", "pytest_aifuzz")
        for name, value in vars(module).items()
        if name[0] != "_" and name not in (*module.__all__, "TYPE_CHECKING")
    }
    assert [name for name, home in homes.items() if home.startswith("pytest_aifuzz")] == []


def test_an_abbreviated_option_is_refused(capsys):
    with pytest.raises(SystemExit):
        cli.make_parser().parse_args(["known", "add", "--rea", "why"])
    assert "unrecognized arguments: --rea" in capsys.readouterr().err


def test_a_backend_may_give_its_code_as_the_plain_pair_that_the_manual_asks_for():
    class Toy(aifuzz.Backend):
        def run(self, case, pipeline, trace):
            return []

        def code(self):
            return ("toy",), ("libtoy*.so",)

    assert Code(*Toy().code()).packages == ("toy",)

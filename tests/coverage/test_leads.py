"""What is read from the code of a pass, and from a diff."""

import functools
import subprocess

import pytest

from pytest_aifuzz.coverage.branches import SupportModules
from pytest_aifuzz.coverage.change.aims import leads_of
from pytest_aifuzz.coverage.change.reading import read_change
from pytest_aifuzz.coverage.leads import read_leads
from pytest_aifuzz.coverage.vocabulary import Vocabulary

OPS = [
    "Add",
    "AveragePool",
    "BatchNormalization",
    "Clip",
    "Conv",
    "MaxPool",
    "Pad",
    "Relu",
    "Transpose",
    "nn.relu",
]
POOLS = {"MaxPool", "AveragePool"}


@pytest.mark.parametrize(
    ("name", "groups"),
    [
        ("fuse_pad_into_conv", [("Pad",), ("Conv",)]),
        ("FuseConsecutiveTransposes", [("Transpose",)]),
        ("conv_batchnorm_fusion", [("Conv",), ("BatchNormalization",)]),
        ("fuse_pad_into_pool", [("Pad",), ("AveragePool", "MaxPool")]),
        ("padding_address", []),
    ],
)
def test_a_name_alludes_to_operators(name, groups):
    assert Vocabulary(OPS).in_name(name) == groups


def bounded(node):
    """Mentions Transpose only in prose."""
    return node.op_type == "Clip" and node.bound == 6.5


def timed(function):
    @functools.wraps(function)
    def wrapper(model):
        return function(model)

    return wrapper


class Pools:
    @property
    def never_read(self):
        raise AssertionError("reading must run nothing")

    def __call__(self, model):
        return model.op_type in POOLS


@pytest.mark.parametrize(
    ("transform", "groups", "number"),
    [
        (lambda model: bounded(model), {("Clip",)}, 6.5),
        (timed(functools.partial(bounded)), {("Clip",)}, 6.5),
        (functools.partial(getattr, name="relax.nn.relu"), {("nn.relu",)}, None),
        (Pools(), {("AveragePool", "MaxPool")}, None),
    ],
)
def test_leads_are_read_through_lambdas_wrappers_and_objects(transform, groups, number):
    leads = read_leads([transform], Vocabulary(OPS), SupportModules(()))
    assert {group for lead in leads for group in lead.groups} == groups
    assert number is None or any(number in lead.numbers for lead in leads)


BEFORE = """\
def _window(x):
    if x is None:
        return 0
    return x


class MaxPool:
    def convert(self, x):
        return _window(x)
"""


@pytest.mark.parametrize(
    "encoded", [lambda text: text.encode(), lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_a_deleted_guard_aims_at_the_line_in_its_place_and_at_the_users_of_its_function(tmp_path, encoded):
    path = tmp_path / "src" / "tool" / "naïve importer.py"
    path.parent.mkdir(parents=True)
    path.write_bytes(encoded(BEFORE))
    settings = ["-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Start"], ["config", "diff.noprefix", "true"]):
        subprocess.run(["git", *settings, *command], cwd=tmp_path, check=True, capture_output=True)
    path.write_bytes(encoded(BEFORE.replace("    if x is None:\n        return 0\n", "")))
    change = read_change(path.parent, "HEAD")
    assert [(file.ending, file.lines) for file in change.files] == [("tool/naïve importer.py", {2})]
    assert [lead.groups for lead in leads_of(change, OPS, [])] == [(("MaxPool",),)]

"""The requirements that pyproject.toml declares. `nox -s lowest` tests with their lower bounds."""

import tomllib

from folders import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def requirements(texts, platform="linux"):
    """Those that apply on the platform, with the package's own extras spelt out."""
    for requirement in map(Requirement, texts):
        if requirement.name == PROJECT["name"]:
            for extra in requirement.extras:
                yield from requirements(EXTRAS[extra], platform)
        elif not requirement.marker or requirement.marker.evaluate({"sys_platform": platform}):
            yield requirement


def test_each_has_a_lower_bound_and_admits_the_tested_version():
    pins = (line.split("==") for line in (ROOT / "constraints.txt").read_text().splitlines() if "==" in line)
    tested = {canonicalize_name(name): version for name, version in pins}
    for requirement in requirements([*PROJECT["dependencies"], f"{PROJECT['name']}[{','.join(EXTRAS)}]"]):
        assert {each.operator for each in requirement.specifier} & {">=", "=="}, requirement
        assert tested[canonicalize_name(requirement.name)] in requirement.specifier, requirement


def test_all_asks_for_everything_on_macos_but_tensorrt():
    linux, macos = ({r.name for r in requirements(EXTRAS["all"], name)} for name in ("linux", "darwin"))
    assert linux - macos == {"tensorrt-rtx"}


def test_a_suite_without_fuzz_tests_runs_under_xdist(project):
    project.pytester.makepyfile("def test_ordinary(): pass")
    project.run("--dist=load", "--tx=1*popen").assert_outcomes(passed=1)

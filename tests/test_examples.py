"""The examples pass as they are, and fail when they are broken."""

import shutil
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_examples(project):
    shutil.copytree(EXAMPLES, project.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    project.run().assert_outcomes(passed=11)

    optimizer = project.path / "test_my_optimizer.py"
    optimizer.write_text(optimizer.read_text().replace("first.attribute[0].ints[axis]", "axis"))
    project.run(optimizer).assert_outcomes(failed=1)
    assert ["Transpose"] in [finding["ops"] for finding in project.findings]

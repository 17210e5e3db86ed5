"""Running a saved finding again."""

import numpy as np
import pytest
from models import case_of
from saved import save

#: The updates should have the shape [1,2].
INVALID = """(float[2,1] u) => (float[2,2] y) <float[2,2] x = {1, 2, 3, 4}, int64[1,1] i = {0}> {
    y = ScatterND(x, i, u)
}"""


@pytest.mark.needs("onnxruntime")
def test_a_saved_crash_on_an_invalid_program_replays_as_undefined(command, tmp_path):
    id = save(tmp_path / ".aifuzz", case_of(INVALID, u=np.ones((2, 1))), key="an error")
    status, out, _ = command("replay", id)
    assert (status, out.strip()) == (125, f"{id}  undefined: ScatterND has not one update for each index")

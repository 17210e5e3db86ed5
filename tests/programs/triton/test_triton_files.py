"""The files of Triton kernels: what is read, what the screen refuses, and how a kernel shrinks."""

import pytest
from triton_cases import case_of, counting, text_of, zeros

from pytest_aifuzz.core.case import definition
from pytest_aifuzz.core.errors import UsageError
from pytest_aifuzz.core.format import load_format
from pytest_aifuzz.programs.detection import format_of_triton_file
from pytest_aifuzz.triage.shrink import Shrinker

FORMAT = load_format("triton")
PLAIN = text_of("tl.store(y, 1.0)", y=zeros(1))


def read(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "kernel.py").write_bytes(text.encode(encoding))
    return FORMAT.read(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_is_read_however_it_was_saved_and_nothing_else_in_it_is_kept(tmp_path, encoding):
    text = f"import os\nos.remove('precious')\n{PLAIN}\nprint('done')\n".replace("\n", "\r\n")
    program = read(tmp_path, text, encoding)
    assert format_of_triton_file(tmp_path / "kernel.py") == "triton"
    assert program == read(tmp_path, PLAIN) == FORMAT.decode(FORMAT.encode(program))
    assert "remove" not in program.text


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("open('precious', 'w')", "open is neither a variable nor a function"),
        ("tl.core.os.system('ls')", "system is not in the part of Triton's language"),
        ("y.__class__", "__class__ is not in the part"),
        ("f = tl", "tl is neither a variable"),
        ("f = float\nf('1')", "the variable f is no function"),
        ("import os", "cannot have Python's Import"),
        ("f = lambda: 1", "cannot have Python's Lambda"),
        ("n = 9**9**9", "cannot have Python's Pow"),
        ("n = 'a; b'", "a constant must be a number, None or one word"),
        ("range = 1", "cannot define range"),
        ("n = " + "-" * 80 + "1", "nested more than 60 deep"),
    ],
)
def test_a_kernel_that_does_more_than_compute_is_refused(tmp_path, line, why):
    with pytest.raises(UsageError, match=why):
        read(tmp_path, text_of(line, y=zeros(1)))


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("kernel(y)", "kernel(y=print(1))", "plain parameters"),
        ("kernel(y)", "kernel(y: print(1))", "the only annotation"),
        ("@triton.jit", "@print\n@triton.jit", "and no other"),
        ("LAUNCH", "OTHER", "no dictionary LAUNCH"),
        ("'grid': [1]", "'grid': [print(1)]", "plain numbers"),
        ("'grid': [1]", "'grid': [0]", "the grid must have"),
        ("'grid': [1]", "'grid': [1], 'num_wraps': 2", "unknown field `num_wraps`"),
        ("'grid': [1]", "'grid': [1], 'target': 'cuda:1'", "unknown target 'cuda:1'; valid choices: cuda:80"),
        ("'grid': [1]", "'grid': [1], 'schema': 2", "schema 2"),
        ("float32[1]", "float[1]", "must be given like"),
        ("'values': {}", "'values': {'n': 1}", "must name each parameter once"),
        ("LAUNCH", "#" * 100_000 + "\nLAUNCH", "longer than the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_a_faulty_head_or_launch_is_named(tmp_path, old, new, why):
    with pytest.raises(UsageError, match=why):
        read(tmp_path, PLAIN.replace(old, new))


def test_a_kernel_shrinks_to_what_matters():
    body = """
        i = tl.program_id(0) * 64 + tl.arange(0, 64)
        a = tl.load(x + i, mask=i < n, other=0.0)
        for k in tl.range(3, num_stages=2):
            if k > 0:
                a = tl.cumsum(tl.abs(a) * 2)
        b = tl.where(a > 3, a, tl.load(w + 127 - i))
        tl.store(y + i, b, mask=i < n)
    """
    case = case_of(
        body, x=counting(100), w=counting(128), y=zeros(100), values={"n": 100}, grid=[2], num_stages=3
    )
    assert {found.name for found in FORMAT.properties(case)} == {
        "stages",
        "grid",
        "option num_stages",
        "mask",
    }
    shrinker = Shrinker(case, lambda each: "cumsum" in FORMAT.ops(each))
    shrinker.shrink_structure()
    shrinker.shrink_details()
    assert set(FORMAT.ops(shrinker.best)) <= {"load", "cumsum", "store"}
    assert FORMAT.properties(shrinker.best) == []
    assert definition(shrinker.best).launch.values == {}
    assert shrinker.best.expected[0].size <= 8

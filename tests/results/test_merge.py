"""`aifuzz merge` joins what several runs left."""

import errno
import json
import os
import shutil
from functools import partial
from pathlib import Path

import pytest
import saved
from saved import chain, save, write_report

from pytest_aifuzz.core.finding import Need, Trigger
from pytest_aifuzz.core.settings import Selection
from pytest_aifuzz.results import corpus, history, merging
from pytest_aifuzz.stages.high import mined
from pytest_aifuzz.stages.load import archive as archives
from pytest_aifuzz.stages.low.tir import llm_store, shipped
from pytest_aifuzz.stages.low.tir.seed import TirSeed


@pytest.fixture
def merge(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return partial(saved.aifuzz, capsys, "merge", "--out", "out")


def snapshot(*folders):
    files = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files if path.suffix != ".lock"}


def ids(directory="out"):
    return {path.name for path in Path(directory, "findings").iterdir()}


def joined(path="out/report.json"):
    return json.loads(Path(path).read_text())


@pytest.mark.slow
def test_the_shards_of_a_real_run_add_up(project, command):
    project.write("""
        @aifuzz.stage("high", format="onnx", ops=["Relu", "Neg", "Abs"])
        def test_it(case):
            assert "Neg" not in ops(case)
    """)
    for shard in (1, 2):
        place = f"artifacts/shard{shard}"
        options = [
            f"--aifuzz-shard={shard}/2",
            f"--aifuzz-dir={place}/.aifuzz",
            f"--aifuzz-report={place}/r.json",
        ]
        assert project.run("--aifuzz-examples=12", *options).ret == 1
    # As on another machine, the paths in the reports lead nowhere.
    downloaded = (project.path / "artifacts").rename(project.path / "downloaded")
    parts = [joined(path) for path in downloaded.glob("*/r.json")]
    before = snapshot(downloaded)
    result = command("merge", "downloaded", "--out", ".aifuzz", cwd=project.path)
    assert (result.status, result.err) == (1, "")
    assert snapshot(downloaded) == before
    report = joined(".aifuzz/report.json")
    ((folder,), (finding,)) = project.folders, report["findings"]
    assert finding["path"] == f".aifuzz/findings/{folder.name}"
    assert finding["sightings"] == sum(part["findings"][0]["sightings"] for part in parts)
    assert report["cases"] == report["timeline"][-1]["cases"] == 12
    assert sorted(run["shard"] for run in report["runs"]) == ["1/2", "2/2"]


@pytest.mark.parametrize("order", [("a", "b"), ("b", "a")])
@pytest.mark.parametrize("one_by_one", [False, True])
def test_duplicates_give_way_to_the_best_finding(merge, order, one_by_one):
    drawn = chain("Exp", "Cos", "Sin")
    large, small = save("a", chain("Abs", "Abs"), key="boom"), save("b", chain("Abs"), key="boom")
    covered = save("a", chain("Relu", "Relu"))
    covering = save("b", chain("Neg"), trigger=Trigger(operators=(("Neg", "Relu"),)))
    draft, shrunk = save("a", drawn, draft="aaaaaa"), save("b", chain("Cos"), blame=("Fuse",), original=drawn)
    lone_draft, elsewhere = (
        save("a", chain("Tanh", "Sin"), draft="bbbbbb"),
        save("a", chain("Neg"), compiler="tvm"),
    )
    write_report("a/report.json", large, covered, draft, lone_draft, elsewhere)
    write_report("b/report.json", small, covering, shrunk)
    for sources in zip(order) if one_by_one else [order]:
        assert merge(*sources)[0] == 1
    assert ids() == {small, covering, shrunk, lone_draft, elsewhere}
    assert joined(f"out/findings/{small}/finding.json")["nodes"] == 1
    assert {f["id"]: f["sightings"] for f in joined()["findings"]} == {
        **dict.fromkeys([small, covering, shrunk], 4),
        **dict.fromkeys([lone_draft, elsewhere], 2),
    }


@pytest.mark.parametrize(
    "fields",
    [
        {"trigger": None},
        {"trigger": Trigger(needs=(Need("symbolic"),), operators=(("Relu",),))},
        {"distinct_from": "the first"},
        {"regression": True},
    ],
    ids=lambda fields: str(fields)[:30],
)
def test_findings_stay_apart_without_the_evidence_that_they_are_one(merge, fields):
    first = save("a", chain("Neg"), trigger=Trigger(operators=(("Neg", "Relu"),)))
    second = save(
        "b",
        chain("Relu", "Relu"),
        **fields | ({"distinct_from": (first,)} if "distinct_from" in fields else {}),
    )
    assert merge("a", "b")[0] == 1
    assert ids() == {first, second}


def test_a_known_finding_does_not_take_in_one_that_a_run_has_called_new(merge):
    old = save("a", chain("Neg"), trigger=Trigger(operators=(("Neg", "Relu"),)))
    new = save("b", chain("Relu", "Relu"))
    write_report("a/report.json", old, known=[old])
    write_report("b/report.json", new)
    assert merge("a", "b")[0] == 1
    assert {f["id"]: f["known"] for f in joined()["findings"]} == {old: True, new: False}


def test_counts_are_summed_and_coverage_is_a_lower_bound(merge):
    for name, fired, never, native, seed in (("a", "A", "B", 100, 1), ("b", "B", "A", 70, 2)):
        write_report(
            f"{name}.json",
            seed=seed,
            passes_fired={"c": {fired: 1, "Both": 2}},
            passes_never_fired={"c": [never, "Idle"]},
            operators={"c": {"Add": {"passed": 3}}},
            tests={"t": {"cases": 10, "fuzzing": 1.25}},
            coverage={"c": {"reached": {"native": native}, "cases": {"fresh": 4}}},
            timeline=[{"seconds": seed, "cases": 10, "reached": {"c": {"native": native}}}],
        )
    status, out, _ = merge("a.json", "b.json")
    report = joined()
    assert (status, report["seed"], report["cases"], report["verdicts"]) == (0, None, 20, {"pass": 20})
    assert report["passes_fired"] == {"c": {"A": 1, "B": 1, "Both": 4}}
    assert report["passes_never_fired"] == {"c": ["Idle"]}
    assert report["operators"] == {"c": {"Add": {"passed": 6}}}
    assert report["tests"] == {"t": {"cases": 20, "fuzzing": 2.5}}
    assert (report["coverage"]["c"]["reached"], report["coverage"]["c"]["cases"]) == (
        {"native": 100},
        {"fresh": 8},
    )
    assert [(p["cases"], p["reached"]["c"]["native"]) for p in report["timeline"]] == [(10, 100), (20, 100)]
    assert "reached at least that" in out


@pytest.mark.parametrize("id", [{}, {"id": ""}], ids=["with an id", "without"])
def test_no_report_counts_twice(merge, id):
    write_report("a.json", cases=1, **id)
    write_report("b.json", cases=20, **id)
    Path("copy.json").write_bytes(Path("a.json").read_text().replace(", ", ",\r\n").encode("utf-16"))
    merge("a.json", "b.json", "--report", "both.json")
    assert merge("both.json", "a.json", "copy.json", "a.json", "out")[0] == 0
    assert (joined()["cases"], len(joined()["runs"])) == (21, 2)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_in_a_folder_is_told_from_other_json_in_any_usual_encoding(merge, encoding):
    write_report("a/run.json", cases=7)
    Path("a/run.json").write_bytes(Path("a/run.json").read_text().encode(encoding))
    Path("a/package.json").write_bytes('{"schema": 1}'.encode(encoding))
    assert merge("a")[::2] == (0, "")
    assert joined()["cases"] == 7


def test_missing_and_repeated_shards_are_named(merge):
    for name, shard in (("a", "1/4"), ("b", "1/4"), ("c", "3/4")):
        write_report(f"{name}.json", shard=shard)
    status, _, err = merge("a.json", "b.json", "c.json")
    assert status == 0
    assert "shards 2/4, 4/4 are missing" in err
    assert "shard 1/4 is repeated" in err
    write_report("d.json", shard="2/4")
    write_report("e.json", shard="4/4")
    assert "missing" not in merge("d.json", "e.json")[2] + str(joined()["warnings"])


def test_known_and_fixed_findings_do_not_fail(merge):
    known, listed, mended = (save("a", chain("Abs"), key=key) for key in ("known", "listed", "mended"))
    write_report("a/report.json", known, listed, mended, known=[known], started=100)
    write_report("meanwhile.json", fixed=[mended], started=102)
    Path("aifuzz-known.toml").write_text(f'[[issue]]\nid = "{listed}"\nreason = "reported"')
    assert merge("a", "meanwhile.json")[0] == 1
    write_report("later.json", fixed=[mended], started=200)
    status, out, _ = merge("later.json")
    assert (status, joined()["fixed"]) == (0, [mended])
    assert "2 known, 1 fixed findings" in out


def fill(name, op, number):
    directory = Path(name)
    save(directory, chain(op))
    write_report(directory / "report.json")
    for case in (chain(op), chain("Floor")):
        corpus.Corpus(directory, "test", "onnx", Selection()).add(case, 1.0)
    history.add(directory, {"test": {"Add": [0, number]}})
    patterns = [mined.PatternRecord(("Pass",), program.encode(), "a test") for program in (op, "shared")]
    label = mined.PatternFileLabel(format="onnx", source="tests", version="1")
    mined.write(mined.path_for(directory, "onnx", "tests"), label, patterns)
    (directory / "patterns/set-aside").mkdir()
    (directory / f"patterns/set-aside/{op}.json").write_text('{"schema": 1}')
    archives.write(
        directory / f"corpus/onnx-{op}.zip", archives.ArchiveLabel(library="onnx", version="1", source=op), []
    )
    for index in (0, number):
        llm_store.add(directory, shipped.seeds()[index])


def test_all_that_runs_keep_is_joined_and_a_second_merge_changes_nothing(merge):
    fill("a", "Abs", 1)
    fill("b", "Neg", 2)
    before, out = snapshot("a", "b"), Path("out")
    assert merge("a", "b")[::2] == (1, "")
    search = corpus.Corpus(out, "test", "onnx", Selection())
    cases = [search.read(name)[0] for name in search.unread()]
    assert sorted(case.program.graph.node[0].op_type for case in cases) == ["Abs", "Floor", "Neg"]
    assert history.read(out) == {"test": {"Add": [0, 1, 2]}}
    assert sorted(pattern.program for pattern in mined.read(out, "onnx")) == [b"Abs", b"Neg", b"shared"]
    assert llm_store.read(out, TirSeed) == list(shipped.seeds()[:3])
    assert len([*out.glob("corpus/*.zip"), *out.glob("patterns/set-aside/*")]) == 4
    first = {path: data for path, (data, _) in snapshot(out).items()}
    assert "added to out: nothing" in merge("b", "a", "out")[1]
    assert {path: data for path, (data, _) in snapshot(out).items()} == first
    assert snapshot("a", "b") == before


@pytest.mark.parametrize("bound", ["MAX_ENTRIES", "MAX_BYTES"])
def test_a_corpus_keeps_the_latest_within_its_bounds(merge, monkeypatch, bound):
    paths = []
    for age, (name, op) in enumerate([("out", "Abs"), ("a", "Neg"), ("out", "Exp"), ("a", "Cos")], 1):
        search = corpus.Corpus(Path(name), "test", "onnx", Selection())
        paths.append(search.folder / search.add(chain(op), 1.0))
        os.utime(paths[-1], (age, age))
    monkeypatch.setattr(corpus, bound, 2 if bound == "MAX_ENTRIES" else 2 * paths[0].stat().st_size)
    assert merge("a")[0] == 0
    assert {path.name for path in Path("out").glob("search/*/*")} == {path.name for path in paths[2:]}


DAMAGE = {
    "finding.json": "findings/*/finding.json",
    "model.onnx": "findings/*/model.onnx",
    "report.json": "report.json",
    "covered.json": "covered.json",
    ".msgpack": "search/*/*",
    "onnx-": "patterns/*.jsonl",
    "Neg.json": "patterns/set-aside/*",
    "seeds.jsonl": "low/*",
    ".zip": "corpus/*",
}


@pytest.mark.parametrize("newer", [False, True], ids=["cut short", "newer"])
@pytest.mark.parametrize("name", DAMAGE)
def test_a_file_that_cannot_be_read_is_named_and_the_rest_is_merged(merge, name, newer):
    fill("a", "Abs", 1)
    fill("b", "Neg", 2)
    path = next(Path("b").glob(DAMAGE[name]))
    future = b"\x81\xa6schema\x63" if name == ".msgpack" else b'{"schema": 99}'
    path.write_bytes(future if newer else path.read_bytes()[:10])
    status, _, err = merge("a", "b")
    assert status == 2
    assert str(path.parent if name == "finding.json" else path) in err
    assert ("newer pytest-aifuzz" in err) == (newer and path.suffix not in (".onnx", ".zip"))
    assert len(ids()) == (1 if "findings" in path.parts else 2)
    assert joined()["cases"] == (10 if name == "report.json" else 20)


def test_nothing_unreadable_in_the_target_is_lost(merge):
    id = save("a", chain("Abs"))
    write_report("a/report.json", id)
    shutil.copytree("a", "out")
    for name in ("report.json", f"findings/{id}/finding.json"):
        Path("out", name).write_text('{"schema": 99}')
    assert merge("a")[0] == 2
    assert joined() == joined(next(Path("out/damaged").glob("*/finding.json"))) == {"schema": 99}
    assert joined(f"out/findings/{id}/finding.json")["id"] == id


def test_a_full_disk_keeps_the_finding_that_would_have_been_replaced(merge, monkeypatch):
    def full(path, data):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    old = {save("out", chain("Abs", "Neg")), save("out", chain("Abs", "Abs"), key="boom")}
    save("a", chain("Abs"))
    save("a", chain("Abs"), key="boom")
    before = snapshot("out")
    monkeypatch.setattr(merging.findings, "write_durably", full)
    status, _, err = merge("a")
    assert (status, ids(), snapshot("out")) == (2, old, before)
    assert "No space left on device" in err


def test_a_finding_is_put_back_if_its_replacement_cannot_take_its_place(merge, monkeypatch):
    def rename(path, target):
        if target.name == id and not failed:
            failed.append(path)
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        os.rename(path, target)

    id, failed = save("out", chain("Abs", "Abs"), key="boom"), []
    assert save("a", chain("Abs"), key="boom") == id
    before = snapshot("out/findings")
    monkeypatch.setattr(Path, "rename", rename)
    status, _, err = merge("a")
    assert (status, snapshot("out/findings")) == (2, before)
    assert os.strerror(errno.EIO) in err


def test_ids_and_links_lead_nowhere_else(merge):
    Path("secret").write_text("private")
    id = save("a", chain("Abs"))
    Path(f"a/findings/{id}/issue.md").symlink_to(Path("secret").absolute())
    write_report("a/report.json", "../../escape")
    status, _, err = merge("a")
    assert status == 2
    assert "issue.md is a link" in err
    assert "findings[0].id" in err
    assert not snapshot("out")


def test_a_report_alone_leads_to_its_findings(merge):
    id = save("a/.aifuzz", chain("Abs"))
    write_report("a/r.json", id, "00000000aa")
    assert merge("a/r.json")[0] == 1
    paths = {finding["id"]: finding["path"] for finding in joined()["findings"]}
    assert paths == {id: f"out/findings/{id}", "00000000aa": ""}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere does not exist"),
        (["empty"], "nothing to merge"),
        (["file"], "cannot read file as a report"),
        (["a.json", "--out", "file/out"], "cannot write to"),
    ],
)
def test_bad_usage(merge, arguments, message):
    Path("empty").mkdir()
    Path("file").write_text("[" * 100_000)
    write_report("a.json")
    status, _, err = merge(*arguments)
    assert status == 2
    assert message in err
    assert not Path("out").exists()

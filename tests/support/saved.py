"""Findings and reports as a run would have left them, made without running one."""

import json
from pathlib import Path

import numpy as np
import onnx

from pytest_aifuzz.cli import main
from pytest_aifuzz.core.case import Case
from pytest_aifuzz.core.finding import Finding, Signature, Trigger
from pytest_aifuzz.core.format import format_of
from pytest_aifuzz.core.outcome import Failure, FailureSite, Verdict
from pytest_aifuzz.results.findings.store import FindingStore, case_files


def chain(*ops):
    body = "\n".join(f"v{i + 1} = {op}(v{i})" for i, op in enumerate(ops))
    text = f'<ir_version: 8, opset_import: ["": 17]> main (float[2] v0) => (float[2] v{len(ops)}) {{{body}}}'
    return Case(onnx.parser.parse_model(text), {"v0": np.array([-1, 2], "float32")})


def save(directory, case, *, key="", blame=(), compiler="onnxruntime", draft="", original=None, **fields):
    """A crash if it has a `key`, and else a mismatch. Returns its id."""
    ops, verdict = format_of(case).ops(case), Verdict.CRASH if key else Verdict.MISMATCH
    signature = Signature(compiler, verdict, key, blame, () if key or blame else tuple(sorted(set(ops))))
    trigger = None if draft else Trigger(operators=tuple((op,) for op in sorted(set(ops))))
    usual = {
        "stage": "high",
        "trigger": trigger,
        "title": f"{compiler} on {'+'.join(ops)}: {key or 'wrong values'}",
    }
    finding = Finding(
        id=signature.id + f"-{draft}" * bool(draft),
        compiler=compiler,
        format=case.format,
        verdict=verdict,
        blame=blame,
        ops=tuple(sorted(set(ops))),
        nodes=len(ops),
        original_nodes=len(ops),
        shrunk=not draft,
        signature=signature,
        failure=Failure(
            verdict, FailureSite(compiler), key or "wrong values", key, "expected [1]\nactual   [7]"
        ),
        timeout=10,
        memory=2**30,
        **usual | fields,
    )
    files = case_files(case) | case_files(original or case, "original_")
    return (
        FindingStore(Path(directory)).add(finding, files | {"repro.py": b"raise SystemExit(1)\n"}).finding.id
    )


def write_report(path, *ids, known=(), **fields):
    entries = [
        {"id": id, "title": id, "compiler": "c", "stage": "high", "verdict": "crash", "known": id in known}
        | {"sightings": 2, "seconds": 1.5, "path": f"/on/another/machine/findings/{id}"}
        for id in ids
    ]
    usual = {"schema": 1, "id": str(path), "seed": 1, "cases": 10, "verdicts": {"pass": 10}, "seconds": 5}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(usual | {"findings": entries} | fields))


def aifuzz(capsys, *arguments):
    """The status, the output and the errors of the command, run in this process."""
    return main([*map(str, arguments)]), *capsys.readouterr()

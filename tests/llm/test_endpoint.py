"""What `aifuzz llm` does when an endpoint fails, and what becomes of the key."""

# ruff: noqa: F811

import subprocess
import sys
from pathlib import Path

import pytest
from llm_server import SILENCE, Reply, completion, error, llm, one_child, server, store  # noqa: F401

from pytest_aifuzz.llm import constraint_store
from pytest_aifuzz.llm.steps.constraints import Constraints, installed
from pytest_aifuzz.stages.low.tir import llm_store
from pytest_aifuzz.stages.low.tir.seed import TirSeed

pytestmark = pytest.mark.needs("tvm", "openai")
DIRECTORY = Path(".aifuzz")
KEY = "sk-0123456789abcdef"
GOOD = store("$")
OTHER = store("$ + 0 * A[{}]")
TWO = "seeds -n 2 --repairs 0 --seed 1"


@pytest.fixture(autouse=True)
def _constraints(llm):
    constraint_store.write(DIRECTORY, Constraints("sin", installed(), "", "The sine.", (), ()))


def everything(run):
    return run.out + run.err + "".join(path.read_text() for path in Path().rglob("*") if path.is_file())


def test_a_busy_endpoint_is_tried_again(llm, server):
    run = llm("seeds -n 1", error(429), error(503), GOOD)
    assert (run.status, len(server.requests)) == (0, 3)
    assert "status 429; trying again" in run.err


@pytest.mark.parametrize(
    ("replies", "status", "problem"),
    [
        ([error(429, "slow down")] * 2, 125, "status 429 (2 attempts): slow down"),
        ([error(500, "\x1b]0;title\x07")] * 2, 125, "status 500 (2 attempts): ?]0;title?"),
        ([error(401)], 2, "status 401: set AIFUZZ_LLM_KEY"),
        ([error(404, "no such model")], 2, "check --url and --model: no such model"),
        ([Reply(307, b"", (("Location", "/elsewhere"),))], 2, "redirects are not followed"),
        ([Reply(200, b"<html>")], 125, "is no chat completion"),
        ([Reply(200, b'{"choices": [')], 125, "is no chat completion"),
        ([Reply(200, {"choices": []})], 125, "it has no choices"),
        ([completion("x" * 2**21)], 125, "larger than the limit"),
    ],
)
def test_a_failure_loses_nothing_and_the_run_resumes(llm, server, replies, status, problem):
    run = llm(f"{TWO} --retries 1", GOOD, *replies)
    assert (run.status, len(server.requests)) == (status, 1 + len(replies))
    assert problem in run.err
    assert "the same command resumes" in run.err
    assert len(llm_store.read(DIRECTORY, TirSeed)) == 1
    run = llm(TWO, OTHER)
    assert "accepted 2 of 2 seeds, 0 of them after a repair; 1 new" in run.out
    assert "1 more from the cache" in run.out


def test_a_time_out(llm):
    run = llm("seeds --timeout 100ms --retries 1", SILENCE, SILENCE)
    assert run.status == 125
    assert "did not answer; trying again" in run.err
    assert "did not answer within 0.1s (2 attempts)" in run.err


def test_an_endpoint_that_hangs_up(llm, server):
    server.ended.set()
    run = llm("seeds --retries 0", SILENCE)
    assert run.status == 125
    assert f"cannot reach {server.url}" in run.err


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        (completion(None), "the answer is empty"),
        (completion(" \n"), "the answer is empty"),
        (completion('{"stores": [', "length"), "cut off"),
        ('{"stores": 1}', "not the JSON that was asked for"),
        ('{"x": ' + "[" * 20_000, "not the JSON that was asked for"),
        ("x" * 60_000, "longer than the limit"),
        (error(400, "the request exceeds the available context size"), "too long for the model"),
    ],
    ids=range(7),
)
def test_a_useless_answer_costs_only_its_task(llm, reply, problem):
    run = llm(TWO, reply, GOOD)
    assert run.status == 0
    assert problem in run.err
    assert "accepted 1 of 2 seeds" in run.out
    assert "refused: answer 1" in run.out


def test_repairs_are_bounded(llm, server):
    assert llm("seeds -n 1 --repairs 3", *["{}"] * 9).status == 125
    assert len(server.requests) == 4
    assert len({request["seed"] for request in server.requests}) == 4


def test_a_parameter_that_the_model_refuses_is_left_out(llm, server):
    refusals = error(400, "Unsupported parameter: 'max_tokens'"), error(400, "'temperature' must be 1")
    assert llm("seeds -n 1", *refusals, GOOD).status == 0
    assert {"max_tokens", "temperature", "max_completion_tokens"} & set(server.requests[-1]) == {
        "max_completion_tokens"
    }


def needing(tokens):
    """A model that reasons for this many tokens before it answers."""
    return lambda request: GOOD(request) if request["max_tokens"] > tokens else completion(None, "length")


def test_the_default_limit_leaves_room_for_reasoning(llm):
    assert llm("seeds -n 1", needing(25_000)).status == 0


def test_a_cut_off_answer_is_bought_once_and_only_it_again_with_a_larger_limit(llm, server):
    two = "seeds -n 2 --seed 1 --max-tokens"
    run = llm(f"{two} 500", OTHER, needing(600))
    assert "cut off" in run.err
    assert "see --max-tokens" in run.err
    llm(f"{two} 500")
    assert len(server.requests) == 2
    assert "accepted 2 of 2 seeds" in llm(f"{two} 700", needing(600)).out
    assert len(server.requests) == 3


def test_an_answer_that_was_cut_off_at_2048_tokens_is_asked_for_again_by_default(llm):
    assert llm("seeds -n 1 --max-tokens 2048", needing(3000)).status == 125
    assert llm("seeds -n 1", needing(3000)).status == 0


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (
            Reply(200, {"choices": [{"message": {"content": None, "refusal": f"Not with {KEY}."}}]}),
            "Not with [key].",
        ),
        (completion('{"stores": [', "content_filter"), "it finished with the reason content_filter"),
        (
            Reply(400, {"error": {"code": "content_filter", "message": "It was filtered."}}),
            "It was filtered.",
        ),
    ],
    ids=range(3),
)
def test_a_refusal_is_named_and_is_not_sent_back(llm, server, monkeypatch, reply, reason):
    monkeypatch.setenv("AIFUZZ_LLM_KEY", KEY)
    run = llm("seeds -n 2 --seed 1", reply, GOOD)
    assert (run.status, len(server.requests)) == (0, 2)
    assert f"the model declined to answer: {reason}" in run.err
    assert KEY not in everything(run)


@pytest.mark.parametrize(
    ("header", "wait"),
    [
        (("Retry-After", "3600"), "1h"),
        (("retry-after-ms", "600000"), "10m"),
        (("Retry-After", "Fri, 01 Jan 2100 00:00:00 GMT"), "over a year"),
        (("Retry-After", "1e999"), "over a year"),
    ],
)
def test_a_long_retry_after_is_named(llm, server, header, wait):
    run = llm("seeds -n 1", error(429, "slow down")._replace(headers=(header,)))
    assert (run.status, len(server.requests)) == (125, 1)
    assert f"status 429 (1 attempt), and its Retry-After asks for a wait of {wait};" in run.err


IN_CONTEXT = (
    "This model's maximum context length is 8192 tokens. However, you requested more "
    "(900 in the messages, {} in the completion)."
)
TOO_LARGE = [
    (400, "max_tokens is too large: {}. This model supports at most 8000 completion tokens."),
    (400, "max_tokens: {} > 8000, which is the maximum allowed number of output tokens"),
    (400, "Invalid max_tokens value, the valid range of max_tokens is [1, 8000]"),
    (422, "`inputs` tokens + `max_new_tokens` must be <= 8000. Given: {} `max_new_tokens`"),
    (413, "Request too large on tokens per minute (TPM): Limit 8000, Requested {}"),
    (400, IN_CONTEXT),
]


def allowing(tokens, status, message, answer=GOOD):
    def reply(request):
        limit = request["max_tokens"]
        return error(status, message.format(limit)) if limit > tokens else answer(request)

    return reply


@pytest.mark.parametrize(("status", "message"), TOO_LARGE, ids=range(len(TOO_LARGE)))
def test_a_limit_that_is_too_large_is_lowered_unless_the_user_chose_it(llm, server, status, message):
    run = llm("seeds -n 1 --max-tokens 9000", allowing(8000, status, message))
    assert (run.status, len(server.requests)) == (2, 1)
    assert "a --max-tokens of 9,000 is too large for mock" in run.err
    run = llm(TWO, *[allowing(8000, status, message)] * 4, OTHER)
    assert "accepted 2 of 2 seeds" in run.out
    assert "refuses a max_tokens of 32,768 as too large, so 4,096 is used" in run.err
    assert [request["max_tokens"] for request in server.requests[1:]] == [32768, 16384, 8192, 4096, 4096]


def test_a_prompt_that_leaves_no_room_costs_only_its_task_and_lowers_no_later_limit(llm, server):
    run = llm(TWO, *[allowing(0, 400, IN_CONTEXT)] * 5, GOOD)
    assert "too long for the model: it leaves no room for a --max-tokens" in run.err
    assert (run.status, server.requests[-1]["max_tokens"]) == (0, 32768)


def test_a_damaged_answer_in_the_cache_is_asked_again(llm, server):
    llm("seeds -n 1", GOOD)
    (path,) = (DIRECTORY / "llm/answers").iterdir()
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert "1 more from the cache" in llm("seeds -n 1").out
    path.write_bytes(path.read_bytes()[:100])
    assert llm("seeds -n 1", GOOD).status == 0
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    "reply",
    [error(401, f"bad key {KEY[:12]}***"), error(500, KEY), error(400, f"{'x' * 140}{KEY}{'x' * 400}"), KEY],
    ids=range(4),
)
def test_the_key_is_sent_and_never_written(llm, server, monkeypatch, reply):
    monkeypatch.setenv("AIFUZZ_LLM_KEY", f"{KEY}\r\n")
    run = llm("seeds -n 1 --retries 0 --repairs 0", reply)
    assert server.heads[0][1]["authorization"] == f"Bearer {KEY}"
    assert run.status != 0
    assert KEY[:8] not in everything(run)


@pytest.mark.parametrize("url", ["{}?key=SECRET", "http://me:SECRET@{}", "SECRET", "http://[SECRET"])
def test_a_bad_url_is_not_repeated(llm, server, url):
    run = llm(f"seeds --url {url.format(server.url.removeprefix('http://') if '@' in url else server.url)}")
    assert (run.status, server.requests) == (2, [])
    assert "--url" in run.err
    assert "SECRET" not in run.err


def test_a_key_that_is_no_header_is_not_repeated(llm, monkeypatch):
    monkeypatch.setenv("AIFUZZ_LLM_KEY", f"{KEY}\n{KEY}")
    run = llm("seeds")
    assert run.status == 2
    assert KEY not in run.err


def test_settings_for_openai_are_not_used(llm, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/ambient")
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Secret: {KEY}")
    run = llm("seeds --model mock", model="")
    assert (run.status, server.requests) == (2, [])
    assert "there is no default" in run.err
    llm("seeds -n 1", GOOD)
    assert server.heads[0][0] == "/v1/chat/completions"
    assert KEY not in str(server.heads)


def test_a_killed_run_resumes(llm, server):
    server.script += [GOOD, SILENCE]
    line = [sys.executable, "-m", "aifuzz", "llm", *TWO.split(), "--url", server.url, "--model", "mock"]
    with subprocess.Popen(line) as process:
        while process.poll() is None and not server.waiting.wait(0.1):
            pass
        process.kill()
    assert len(llm_store.read(DIRECTORY, TirSeed)) == 1
    assert "accepted 2 of 2 seeds" in llm(TWO, OTHER).out
    assert (len(server.requests), len(llm_store.read(DIRECTORY, TirSeed))) == (3, 2)

"""`sluice bench` against mock servers."""

import json
import os
import subprocess
import threading
from pathlib import Path

import pytest
from mock_inference import CACHED_TOKENS, PROMPT_TOKENS, MockGrpc, MockOpenAi, event

SLUICE = Path(os.environ.get("SLUICE_BIN_DIR", Path(__file__).parents[2] / "build/bin")) / "sluice"
SMALL = "--num-prompts 4 --num-warmups 0 --input-len 12 --output-len 5"
TOKEN = event({"choices": [{"text": "a"}]})
LAST_TOKEN = event({"choices": [{"text": "a", "finish_reason": "stop"}]})


@pytest.fixture
def server():
    server = MockOpenAi()
    yield server
    server.close()


@pytest.fixture
def grpc_server(tmp_path):
    pytest.importorskip("grpc")
    server = MockGrpc(tmp_path)
    yield server
    server.close()


def run(url: str, flags: str = "", *more: str, code: int = 0) -> subprocess.CompletedProcess:
    command = [SLUICE, "bench", "--url", url, *SMALL.split(), *flags.split(), *more]
    result = subprocess.run(command, env={}, capture_output=True, text=True, timeout=120)
    assert result.returncode == code, result.stderr
    return result


def measure(url: str, flags: str = "", *more: str, code: int = 0) -> dict:
    return json.loads(run(url, flags, "--json", *more, code=code).stdout)


@pytest.mark.parametrize("endpoint", ["completions", "chat"])
@pytest.mark.parametrize("kind", ["server", "grpc_server"])
def test_counts_come_from_usage_and_leave_out_the_warm_up(request, kind, endpoint):
    server = request.getfixturevalue(kind)
    report = measure(server.url + "/", f"--endpoint {endpoint} --num-warmups 2")
    assert len(server.requests) == 6
    assert (report["model"], report["completed"], report["failed"]) == ("first", 4, 0)
    assert report["prompt_tokens"] == 4 * PROMPT_TOKENS
    assert report["cached_tokens"] == 4 * CACHED_TOKENS
    assert report["output_tokens"] == 20
    assert report["output_tokens_per_second"] == pytest.approx(20 / report["duration_seconds"])
    first, whole = report["ttft_ms"], report["e2e_ms"]
    assert whole["mean"] == pytest.approx(first["mean"] + 4 * report["tpot_ms"]["mean"])
    best_prefill = report["prefill_tokens_per_second"]["max"]
    assert best_prefill == pytest.approx(PROMPT_TOKENS * 1000 / first["min"])
    assert 0 <= report["itl_ms"]["p50"] <= report["itl_ms"]["p99"] < whole["max"]


def test_a_completion_request(server):
    server.authorization = "Bearer key"
    flags = "--api-key key --model m --temperature 0.5 --top-k 40 --vocab-size 9"
    run(server.url + "/v1", flags)
    body = server.requests[0]
    prompt = body.pop("prompt")
    assert len(prompt) == 12 and set(prompt) <= set(range(9))
    assert body == {
        "path": "/v1/completions",
        "model": "m",
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": 5,
        "ignore_eos": True,
        "temperature": 0.5,
        "top_k": 40,
    }


def test_a_chat_request_with_extra_fields(server):
    run(server.url, "--endpoint chat --extra-body", '{"top_p": 0.9, "ignore_eos": null}')
    body = server.requests[0]
    assert body["path"] == "/v1/chat/completions"
    assert [(m["role"], len(m["content"].split())) for m in body["messages"]] == [("user", 12)]
    assert body["top_p"] == 0.9 and "ignore_eos" not in body


def test_a_grpc_request(grpc_server):
    keys = []
    grpc_server.before_answer = lambda c: keys.append(dict(c.invocation_metadata()))
    run(grpc_server.url, "--api-key key --top-k 40 --extra-body", '{"top_p": 0.5}')
    request = grpc_server.requests[0]
    options = request.options
    assert (request.model, len(request.prompts[0].token_ids)) == ("first", 12)
    assert (options.top_k, options.top_p, options.ignore_eos) == (40, 0.5, True)
    assert options.HasField("temperature") and keys[0]["authorization"] == "Bearer key"
    assert "top_q" in run(grpc_server.url, "--extra-body", '{"top_q": 1}', code=1).stderr


def test_prompts_are_new_unless_a_seed_repeats_them(server):
    seed = measure(server.url, "--num-warmups 1")["seed"]
    measure(server.url, "--num-warmups 1")
    measure(server.url, f"--num-warmups 1 --seed {seed}")
    prompts = [tuple(body["prompt"]) for body in server.requests]
    assert len(set(prompts[:10])) == 10
    assert prompts[10:] == prompts[:5]


@pytest.mark.parametrize("flags", ["--max-concurrency 4", "--request-rate 200"])
@pytest.mark.parametrize("kind", ["server", "grpc_server"])
def test_requests_overlap(request, kind, flags):
    server = request.getfixturevalue(kind)
    all_four = threading.Barrier(4, timeout=30)
    server.before_answer = lambda *_: all_four.wait()
    assert measure(server.url, flags)["completed"] == 4


def test_the_table(server):
    server.models = ["esc\x1bape\x9b"]
    lines = {line[:22].strip(): line[22:] for line in run(server.url).stdout.splitlines()}
    assert lines["Model"] == r"esc\x1bape\xc2\x9b"
    assert run(server.url, "--json").stdout.isascii()
    assert lines["Requests"].startswith("4 completed, 0 failed")
    assert lines["Tokens"] == "4000 prompt (12 cached), 20 output"
    assert len([float(cell) for cell in lines["First token, ms"].split()]) == 6


@pytest.mark.parametrize(
    "status, pieces, text",
    [
        (400, [b'{"error": {"message": "too\\nlong"}}'], "HTTP 400: too long"),
        (502, [b"<html>Bad Gateway"], "HTTP 502: <html>Bad Gateway"),
        (200, [TOKEN, event({"error": {"message": "worker lost"}})], "error event: worker lost"),
        (200, [TOKEN, b"data: {oops\n\n"], "not JSON: {oops"),
        (200, [TOKEN, b"data: [DONE]\n\n"], "without a finish_reason"),
        (200, [TOKEN, b"data: " + b"[" * 99 + b"]" * 99 + b"\n\n"], "without a finish_reason"),
        (200, [event({"choices": [7, {"text": 1}], "usage": "x"})], "without a finish_reason"),
        (200, [b"data: " + b"x" * (16 << 20)], "an event is over 16.0 MiB"),
        (200, [TOKEN, None], "connection failed"),
    ],
)
def test_failures_are_counted_and_explained(server, status, pieces, text):
    server.scripted = [(status, pieces)] * 2
    report = measure(server.url, code=1)
    assert (report["completed"], report["failed"], report["output_tokens"]) == (2, 2, 10)
    [(error, count)] = report["errors"].items()
    assert text in error and count == 2


@pytest.mark.parametrize("kind, text", [("server", "--timeout"), ("grpc_server", "DEADLINE")])
def test_a_silent_server_times_out(request, kind, text):
    server = request.getfixturevalue(kind)
    release = threading.Event()
    server.before_answer = lambda *_: release.wait(30)
    report = measure(server.url, "--model m --timeout 0.1 --max-concurrency 4", code=1)
    release.set()
    assert report["failed"] == 4 and report["ttft_ms"] is None
    assert all(text in error for error in report["errors"])


def test_doubtful_counts_get_a_warning(server):
    server.scripted = [(200, [TOKEN, LAST_TOKEN])] * 4
    result = run(server.url, "--json")
    assert json.loads(result.stdout)["output_tokens"] == 8
    assert "4 replies had no usage" in result.stderr
    result = run(server.url, "--extra-body", '{"max_tokens": 2}')
    assert "8 tokens instead of 20" in result.stderr


def test_a_run_that_cannot_start_says_why(server):
    server.models = []
    assert "lists no model" in run(server.url, code=1).stderr
    server.models = ["m" * (4 << 20)]
    assert "the reply is over 4.0 MiB" in run(server.url, code=1).stderr
    server.authorization = "Bearer key"
    assert "HTTP 401: wrong key" in run(server.url, code=1).stderr
    assert "warm-up failed: HTTP 401" in run(server.url, "--model m --num-warmups 1", code=1).stderr
    assert len(server.requests) == 1


@pytest.mark.parametrize("kind", ["server", "grpc_server"])
def test_a_server_that_is_down(request, kind):
    server = request.getfixturevalue(kind)
    server.close()
    assert f"{server.url}: cannot get a model's name" in run(server.url, code=1).stderr


@pytest.mark.parametrize(
    "flag, value",
    [
        ("--url", ""),
        ("--url", "127.0.0.1"),
        ("--prefix-len", "13"),
        ("--extra-body", "[1]"),
        ("--extra-body", "{"),
        ("--api-key", "key\r\nX-Extra: 1"),
        ("--request-rate", "1e-30"),
        ("--max-concurrency", "0"),
    ],
)
def test_bad_flags_are_named(server, flag, value):
    assert flag in run(server.url, "", flag, value, code=2).stderr
    assert not server.requests


def test_the_machine_and_a_server_in_one_report(server):
    report = measure(server.url, "--machine --threads 1")
    assert report["isa"] and report["threads"] == 1 and report["completed"] == 4
    assert report["read_bytes_per_second"] > 0 and report["flops_per_second"] > 0

"""/metrics, and what it shows of requests that finish or are abandoned."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from programs import CHAT, COMPLETIONS, start_serve, user, wait_until
from prometheus_client.parser import text_string_to_metric_families
from scripted_worker import fails
from stubs import inference

REQUESTS = "sluice_router_requests_total"
FINISHED = "sluice_request_success_total"
RUNNING, WAITING = "sluice_num_requests_running", "sluice_num_requests_waiting"


def samples(server):
    families = text_string_to_metric_families(server.get("/metrics").body.decode())
    return [sample for family in families for sample in family.samples]


def test_each_request_has_one_outcome(router, worker):
    series = {(sample.name, str(sample.labels)) for sample in samples(router)}
    router.chat(messages=user("hi"), n=2)
    router.inference.Complete(inference.CompleteRequest(prompts=[{"text": "hi"}]))
    router.post(CHAT, model='a"b\n', messages=user("hi"))
    router.request("POST", CHAT, b"{")
    for code in [grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.INTERNAL]:
        worker.script = fails(code, "no")
        router.post(COMPLETIONS, prompt="hi")
    worker.hang_after("a")
    stream = router.events(COMPLETIONS, prompt="hi")
    next(stream)
    stream.close()
    router.wait_for_metric("sluice_router_requests_in_flight", 0)

    counted = {
        (s.labels["protocol"], s.labels["endpoint"], s.labels["outcome"]): s.value
        for s in samples(router)
        if s.name == REQUESTS and s.value
    }
    assert counted == {
        ("http", "chat", "ok"): 1,
        ("grpc", "completion", "ok"): 1,
        ("http", "chat", "refused"): 2,
        ("http", "completion", "unavailable"): 1,
        ("http", "completion", "error"): 1,
        ("http", "completion", "cancelled"): 1,
    }
    assert router.metric("sluice_router_time_to_first_token_seconds_count") == 3
    assert router.metric("sluice_router_inter_token_latency_seconds_count") == 6
    assert router.metric("sluice_router_request_duration_seconds_count") == 2
    assert {(sample.name, str(sample.labels)) for sample in samples(router)} == series


def test_serve_gives_one_exposition_of_router_and_replicas(serve, tiny_model):
    server = serve(tiny_model, "--replicas", 2, "--threads", 1, "--max-num-batched-tokens", 16)
    requests = [{"prompt": [10 + i] * 70, "max_tokens": 4, "ignore_eos": True} for i in range(10)]
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(lambda request: server.complete(**request), requests))
    server.wait_for_metric(FINISHED, 10, finished_reason="length")

    reply = server.get("/metrics")
    assert reply.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    declared = Counter(re.findall(r"^# TYPE (\S+)", reply.body.decode(), re.MULTILINE))
    assert set(declared.values()) == {1}
    assert all(re.fullmatch(r"sluice_[a-z0-9_]+", name) for name in declared)
    families = text_string_to_metric_families(reply.body.decode())
    assert "unknown" not in {family.type for family in families}, "a sample is outside its family"
    assert all(server.metric("sluice_generation_tokens_total", replica=r) > 0 for r in "01")
    assert server.metric("sluice_generation_tokens_total") == 40
    assert server.metric("sluice_time_to_first_token_seconds_count") == 10
    assert server.metric("sluice_router_time_to_first_token_seconds_count") == 10


@pytest.fixture(scope="module")
def slow_server(slow_model):
    flags = ["--load-format", "dummy", "--threads", 1, "--max-num-seqs", 1]
    with start_serve(slow_model, *flags, "--max-num-batched-tokens", 64) as server:
        yield server


def test_a_stop_string_counts_as_a_stop_on_the_worker(slow_server):
    [forced] = slow_server.ok("/tokenize", prompt="a")["tokens"]
    stops = slow_server.metric(FINISHED, finished_reason="stop")
    aborts = slow_server.metric(FINISHED, finished_reason="abort")
    slow_server.complete(prompt="hi", logit_bias={forced: 100}, stop="aaa")
    slow_server.wait_for_metric(FINISHED, stops + 1, finished_reason="stop")
    assert slow_server.metric(FINISHED, finished_reason="abort") == aborts


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("prompt_tokens", [1, 60_000], ids=["decode", "prefill"])
def test_a_disconnect_aborts_running_and_queued_requests(slow_server, prompt_tokens, stream):
    server = slow_server
    aborts = server.metric(FINISHED, finished_reason="abort")
    body = {"prompt": [5] * prompt_tokens, "ignore_eos": True, "stream": stream}
    running = server.send("POST", COMPLETIONS, body)
    wait_until(lambda: server.metric("sluice_kv_cache_usage_perc") > 0, "the first one runs")
    queued = server.send("POST", COMPLETIONS, body)
    server.wait_for_metric(WAITING, 1)
    assert server.get("/health").status == 200

    queued.close()
    server.wait_for_metric(WAITING, 0)
    assert server.metric(RUNNING) == 1
    running.close()
    server.wait_for_metric(FINISHED, aborts + 2, finished_reason="abort")
    server.wait_for_metric(RUNNING, 0)
    server.wait_for_metric("sluice_kv_cache_usage_perc", 0)

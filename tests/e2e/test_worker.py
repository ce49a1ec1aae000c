"""sluice.v1.Worker, as a router sees it."""

import http.client
import json
import math
import signal
import socket
import subprocess
from contextlib import suppress

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from programs import BIN_DIR, PATIENCE, environment, reserved_port, start_worker, wait_until
from stubs import worker as pb
from stubs import worker_grpc

SAMPLING = {"temperature": 1, "top_p": 0.9, "repetition_penalty": 1.2, "frequency_penalty": 1}
OUTCOMES = ["stop", "length", "abort", "error", "refused", "handed_over"]
Code = grpc.StatusCode
Health = health_pb2.HealthCheckResponse


@pytest.fixture(scope="module")
def program(tiny_model):
    with start_worker(tiny_model, "--served-model-name", "tiny", "--threads", 1) as server:
        yield server


@pytest.fixture
def stub(program):
    return worker_grpc.WorkerStub(program.channel)


def generate(stub, **fields):
    """The tokens of a whole call, and its finish."""
    messages = list(stub.Generate(pb.GenerateRequest(**fields)))
    return [token for message in messages for token in message.tokens], messages[-1].finish


def grpc_health(channel):
    """What the server and the service say of themselves."""
    check = health_pb2_grpc.HealthStub(channel).Check
    requests = [health_pb2.HealthCheckRequest(service=name) for name in ["", "sluice.v1.Worker"]]
    return {check(request, timeout=PATIENCE).status for request in requests}


def ending(call):
    """The status code of a call, which is read to its end."""
    with suppress(grpc.RpcError):
        list(call)
    return call.code()


class SlowWorker:
    """A worker whose sequences last until the test ends them."""

    def __init__(self, server):
        self.server = server
        self.stub = worker_grpc.WorkerStub(server.channel)

    def call(self, timeout=PATIENCE, **fields):
        endless = {"prompt_ids": [5] * 9, "max_tokens": 60000, "ignore_eos": True}
        return self.stub.Generate(pb.GenerateRequest(**endless | fields), timeout=timeout)

    def load(self):
        return self.stub.Load(pb.LoadRequest(), timeout=PATIENCE)

    def wait_for(self, **fields):
        def reached():
            load = self.load()
            return all(getattr(load, name) == value for name, value in fields.items())

        wait_until(reached, f"the load is {fields}")

    def stop(self, first_message):
        self.stub.Stop(pb.StopRequest(sequence_id=first_message.sequence_id))

    def outcomes(self):
        name = "sluice_request_success_total"
        counts = {each: self.server.metric(name, finished_reason=each) for each in OUTCOMES}
        return {outcome: count for outcome, count in counts.items() if count}

    def begin_drain(self):
        self.server.process.terminate()
        self.wait_for(draining=True)


@pytest.fixture
def slow_worker(cleanup, slow_model):
    """slow_worker(*flags) runs one sequence at a time unless the flags say otherwise."""
    common = ["--load-format", "dummy", "--threads", 1, "--max-num-seqs", 1]
    return lambda *flags: SlowWorker(
        cleanup.enter_context(start_worker(slow_model, *common, *flags))
    )


def test_health_and_reflection(program):
    assert grpc_health(program.channel) == {Health.SERVING}
    statuses = [program.get(path).status for path in ["/health", "/livez", "/v1/models"]]
    assert statuses == [200, 200, 404]
    assert program.post("/health").status == 405
    assert "sluice.v1.Worker" in ProtoReflectionDescriptorDatabase(program.channel).get_services()


def test_describe_sends_text_files_only_to_a_caller_that_lacks_them(stub, tiny_model):
    first = stub.Describe(pb.DescribeRequest())
    assert (first.model_names, first.eos_token_ids) == (["tiny"], [2])
    assert (first.vocab_size, first.max_model_len) == (512, 4096)
    assert first.text.tokenizer_json == (tiny_model / "tokenizer.json").read_bytes()
    assert json.loads(first.text.tokenizer_config_json)["eos_token"] == "<|im_end|>"
    again = stub.Describe(pb.DescribeRequest(known_text_fingerprints=[first.text_fingerprint]))
    assert not again.HasField("text")
    assert again.instance_id == first.instance_id == stub.Load(pb.LoadRequest()).instance_id


def test_a_sequence_resumes_word_for_word(stub):
    request = {"prompt_ids": [5, 6, 7], "max_tokens": 40, "ignore_eos": True, "logprobs": 2}
    whole, finish = generate(stub, sampling=SAMPLING, **request)
    assert (len(whole), finish) == (40, pb.GenerateResponse.FINISH_LENGTH)
    for done in [1, 17, 40]:
        log = [token.id for token in whole[:done]]
        assert generate(stub, sampling=SAMPLING, output_ids=log, **request) == (
            whole[done:],
            finish,
        )


def sampled(**fields):
    return {"sampling": SAMPLING | fields}


BAD_REQUESTS = [
    ({"prompt_ids": [512]}, "token id 512"),
    ({"prompt_ids": []}, "prompt is empty"),
    ({"prompt_ids": [5] * 100_000}, "maximum context length is 4096"),
    ({"output_ids": [-1]}, "output_ids holds token id -1"),
    ({"output_ids": [5] * 3}, "output_ids holds 3 tokens"),
    ({"max_tokens": 2**31 - 1}, "max_tokens"),
    ({"max_tokens": -(2**31)}, "max_tokens"),
    ({"min_tokens": -1}, "min_tokens"),
    ({"logprobs": 21}, "logprobs"),
    ({"prompt_logprobs": -1}, "prompt_logprobs"),
    ({"stop_token_ids": [2**31 - 1]}, "stop_token_ids holds"),
    ({"stop_token_ids": [5] * 4097}, "the limit is 4096"),
    ({"cache_salt": bytes(1 << 20)}, "the limit is 1024"),
    (sampled(top_k=-1), "top_k"),
    (sampled(logit_bias={512: 1}), "logit_bias holds token id 512"),
    (sampled(logit_bias={5: math.nan}), "logit_bias"),
    *[
        (sampled(**{name: value}), name)
        for name in [*SAMPLING, "min_p", "presence_penalty"]
        for value in [math.nan, math.inf]
    ],
    ({"grammar": {"kind": 99}}, "does not know"),
    ({"grammar": {"kind": "KIND_REPEAT"}}, "grammar"),
    ({"grammar": {"kind": "KIND_TOKEN", "token": 512}}, "grammar"),
    ({"grammar": {"kind": "KIND_REGEX", "text": b"(\xff"}}, "grammar"),
    (
        {"grammar": {"kind": "KIND_JSON_SCHEMA", "text": f'{{"$ref": "{"é" * 9000}"}}'.encode()}},
        "grammar",
    ),
]


def test_a_bad_request_is_invalid_argument(stub):
    good = {"prompt_ids": [5], "max_tokens": 2, "ignore_eos": True}
    for fields, words in BAD_REQUESTS:
        call = stub.Generate(pb.GenerateRequest(**good | fields), timeout=PATIENCE)
        assert ending(call) == Code.INVALID_ARGUMENT and words in call.details(), call.details()
    odd = {"priority": -(2**31), "request_id": "é" * 100_000, "stop_token_ids": [5] * 4096}
    assert len(generate(stub, **good, **odd, **sampled(temperature=3e38, top_k=2**31 - 1))[0]) == 2


def test_a_stop_that_was_meant_for_another_worker_ends_nothing(slow_worker):
    former, worker = slow_worker(), slow_worker()
    stale = next(former.call(max_tokens=1))
    running = worker.call()
    next(running)
    worker.stop(stale)
    assert ending(worker.call(max_tokens=1, priority=-1)) == Code.OK
    assert worker.outcomes() == {"length": 1}


def test_metrics_have_a_port_of_their_own(program, stub):
    before = program.metric("sluice_generation_tokens_total", model_name="tiny")
    generate(stub, prompt_ids=[5], max_tokens=7, ignore_eos=True)
    assert program.metric("sluice_generation_tokens_total") == before + 7
    assert program.get("/metrics").headers["Content-Type"].startswith("text/plain")
    assert program.metric("exposer_scrapes_total") >= 3


def test_describe_gives_the_size_of_the_cache(slow_worker):
    for flags, block_tokens in [([], 16), (["--no-enable-prefix-caching"], 0)]:
        reply = slow_worker("--kv-cache-tokens", 1000, *flags).stub.Describe(pb.DescribeRequest())
        assert (reply.kv_cache_tokens, reply.cache_block_tokens) == (1008, block_tokens)


def test_other_weights_are_refused(stub):
    ours = stub.Describe(pb.DescribeRequest()).weights_fingerprint
    assert len(generate(stub, prompt_ids=[5], max_tokens=1, weights_fingerprint=ours)[0]) == 1
    request = pb.GenerateRequest(prompt_ids=[5], max_tokens=1, weights_fingerprint=ours[::-1])
    assert ending(stub.Generate(request)) == Code.FAILED_PRECONDITION


def test_only_equal_salts_share_the_cache(stub):
    def cached_tokens(salt):
        request = pb.GenerateRequest(prompt_ids=[77] * 40, max_tokens=1, cache_salt=salt)
        return list(stub.Generate(request))[-1].cached_tokens

    assert [cached_tokens(salt) for salt in [b"a", b"b", b"", b"a", b""]] == [0, 0, 0, 32, 32]


def test_a_sequence_is_logged_by_its_id_without_its_tokens(cleanup, tiny_model):
    server = cleanup.enter_context(start_worker(tiny_model, "--log-format", "json"))
    trace = f"00-{'a' * 32}-{'b' * 16}-01"
    request = {"prompt_ids": [471] * 3, "output_ids": [471], "max_tokens": 5, "ignore_eos": True}
    names = {"request_id": "one\nline", "traceparent": trace, "cache_salt": b"tenant"}
    generate(worker_grpc.WorkerStub(server.channel), **request, **names)
    wait_until(lambda: "sequence ended" in server.log, "the sequence is logged")
    line = json.loads(server.log.splitlines()[-1])
    for name in ["time", "program", "queue_ms", "prefill_ms", "decode_ms"]:
        del line[name]
    assert line == {
        "level": "info",
        "message": "sequence ended",
        "request_id": "one\nline",
        "traceparent": trace,
        "priority": 0,
        "prompt_tokens": 3,
        "resumed_tokens": 1,
        "completion_tokens": 4,
        "outcome": "length",
        "status": "OK",
    }


def test_load_follows_stop_and_cancellation(slow_worker):
    worker = slow_worker()
    running = worker.call()
    first = next(running)
    queued = worker.call()
    worker.wait_for(waiting=1)
    load = worker.load()
    assert load.running == 1 and load.queued_tokens >= 9 and load.kv_cache_usage > 0

    worker.stop(first)
    last = list(running)[-1]
    assert last.finish == pb.GenerateResponse.FINISH_STOP
    assert last.times.prefill_seconds == first.times.prefill_seconds > 0
    assert last.times.decode_seconds > first.times.decode_seconds
    assert next(queued).times.queue_seconds > 0
    queued.cancel()
    worker.wait_for(kv_cache_usage=0)
    assert worker.outcomes() == {"stop": 1, "abort": 1}


def test_a_deadline_ends_a_sequence_that_waits_or_runs(slow_worker):
    worker = slow_worker()
    assert ending(worker.call(timeout=0.5)) == Code.DEADLINE_EXCEEDED
    worker.wait_for(running=0, kv_cache_usage=0)
    running = worker.call()
    next(running)
    assert ending(worker.call(timeout=0.5)) == Code.DEADLINE_EXCEEDED
    worker.wait_for(running=1, waiting=0)


def test_a_full_queue_refuses_all_but_resumed_and_more_urgent_sequences(slow_worker):
    worker = slow_worker("--max-queued-requests", 1)
    running = worker.call(priority=-9)
    first = next(running)
    patient = worker.call(priority=1)
    worker.wait_for(waiting=1)
    refused = worker.call(priority=1)
    assert ending(refused) == Code.RESOURCE_EXHAUSTED
    assert "--max-queued-requests" in refused.details()

    assert ending(worker.call(prompt_ids=[-1])) == Code.INVALID_ARGUMENT
    assert not patient.done(), "a bad request takes nobody's place"

    urgent = worker.call(max_tokens=1)
    assert ending(patient) == Code.RESOURCE_EXHAUSTED
    resumed = worker.call(max_tokens=2, output_ids=[5], resumed=True, priority=1)
    worker.wait_for(waiting=2)
    worker.stop(first)
    assert [ending(call) for call in [running, urgent, resumed]] == [Code.OK] * 3
    assert ending(worker.call(max_tokens=1)) == Code.OK
    assert worker.outcomes() == {"stop": 1, "length": 3, "refused": 3}
    assert worker.server.metric("sluice_e2e_request_latency_seconds_count") == 4
    assert worker.server.metric("sluice_resumed_requests_total") == 1


def test_an_urgent_sequence_preempts_another_which_keeps_its_bits(slow_worker):
    worker = slow_worker()
    fields = {"sampling": SAMPLING, "logprobs": 1}
    patient = worker.call(**fields)
    first = next(patient)
    assert ending(worker.call(priority=-1, max_tokens=3)) == Code.OK
    assert worker.server.metric("sluice_num_preemptions_total") == 1
    generated = worker.server.metric("sluice_generation_tokens_total")
    wait_until(
        lambda: worker.server.metric("sluice_generation_tokens_total") > generated, "it goes on"
    )
    worker.stop(first)
    tokens = [token for message in [first, *patient] for token in message.tokens]
    alone = worker.call(**fields, max_tokens=len(tokens))
    assert [token for message in alone for token in message.tokens] == tokens


def test_a_reader_that_does_not_read_costs_only_itself(cleanup, tiny_model):
    flags = ["--threads", 1, "--max-num-seqs", 1, "--max-queued-requests", 0]
    server = cleanup.enter_context(start_worker(tiny_model, *flags))
    # A window that cannot grow, and is a tenth of the answer.
    options = [("grpc.http2.bdp_probe", 0), ("grpc.enable_http_proxy", 0)]
    channel = cleanup.enter_context(grpc.insecure_channel(server.grpc_address, options))
    stub = worker_grpc.WorkerStub(channel)
    request = pb.GenerateRequest(prompt_ids=[5], max_tokens=4000, ignore_eos=True, logprobs=20)
    unread = stub.Generate(request)
    server.wait_for_metric("sluice_request_success_total", 1, finished_reason="length")
    assert server.metric("sluice_kv_cache_usage_perc") == 0
    assert len(generate(stub, prompt_ids=[5], max_tokens=3, ignore_eos=True)[0]) == 3
    sizes = [len(message.tokens) for message in unread]
    assert sum(sizes) == 4000 and max(sizes) > 2000


def test_probes_answer_during_a_long_step_and_beside_idle_connections(cleanup, slow_worker):
    worker = slow_worker("--max-num-batched-tokens", 60000)
    calls = [worker.call(prompt_ids=[5] * 60000, max_tokens=1)]
    worker.wait_for(running=1)
    calls += [worker.call() for _ in range(100)]
    for _ in range(100):
        cleanup.enter_context(worker.server.socket()).sendall(b"GET /health HT")
    worker.wait_for(waiting=100)
    assert [worker.server.get(path).status for path in ["/health", "/livez"]] == [200, 200]
    assert grpc_health(worker.server.channel) == {Health.SERVING}
    assert worker.server.metric("sluice_generation_tokens_total") == 0, "the step is over"


def test_a_worker_that_loads_is_alive_but_not_ready_and_ends_at_once(cleanup, tmp_path):
    silent_hub = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    silent_hub.settimeout(PATIENCE)
    hub = {"HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}", "HF_TOKEN": ""}
    settings = hub | {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0", "no_proxy": "*"}
    port, grpc_port = (cleanup.enter_context(reserved_port()) for _ in range(2))
    flags = ["--model=org/name", f"--port={port}", f"--grpc-port={grpc_port}"]
    process = subprocess.Popen([BIN_DIR / "sluice-worker", *flags], env=environment(settings))
    cleanup.callback(process.kill)
    cleanup.enter_context(silent_hub.accept()[0])

    for path, status in [("/health", 503), ("/livez", 200), ("/metrics", 200)]:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
        connection.request("GET", path)
        assert connection.getresponse().status == status
        connection.close()
    with grpc.insecure_channel(
        f"127.0.0.1:{grpc_port}", [("grpc.enable_http_proxy", 0)]
    ) as channel:
        assert grpc_health(channel) == {Health.NOT_SERVING}
    process.terminate()
    assert process.wait(PATIENCE) == 0


def test_a_drain_admits_nothing_and_lets_running_and_queued_sequences_finish(slow_worker):
    worker = slow_worker("--drain-timeout", 10 * PATIENCE)
    running = worker.call()
    first = next(running)
    queued = worker.call(max_tokens=3)
    worker.wait_for(waiting=1)
    worker.begin_drain()

    wait_until(lambda: grpc_health(worker.server.channel) == {Health.NOT_SERVING}, "health fails")
    assert [worker.server.get(path).status for path in ["/health", "/livez"]] == [503, 200]
    assert ending(worker.call()) == ending(worker.call(resumed=True)) == Code.UNAVAILABLE
    assert worker.outcomes() == {"refused": 2}
    worker.stop(first)
    assert ending(running) == ending(queued) == Code.OK
    assert worker.server.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("prompt_tokens", [9, 60000], ids=["decoding", "in-a-long-step"])
def test_at_the_drain_deadline_sequences_are_handed_over(slow_worker, prompt_tokens):
    worker = slow_worker("--drain-timeout", 1.2, "--max-num-batched-tokens", 60000)
    calls = [worker.call(prompt_ids=[5] * prompt_tokens, max_tokens=65000 - prompt_tokens)]
    worker.wait_for(running=1)
    calls.append(worker.call())
    worker.wait_for(waiting=1)
    worker.server.process.terminate()
    for call in calls:
        last = next(message for message in call if message.handed_over)
        assert last.finish == pb.GenerateResponse.FINISH_NONE and last.times.queue_seconds > 0
        assert (ending(call), call.details()) == (Code.UNAVAILABLE, "the worker is shutting down")
    assert worker.server.process.wait(PATIENCE) == 0
    assert worker.server.log.count("outcome=handed_over") == 2


@pytest.mark.parametrize("second", [signal.SIGTERM, signal.SIGINT])
def test_a_second_signal_ends_a_drain(slow_worker, second):
    worker = slow_worker("--drain-timeout", 10 * PATIENCE)
    running = worker.call()
    next(running)
    worker.begin_drain()
    worker.server.process.send_signal(second)
    assert worker.server.process.wait(PATIENCE) == 0
    assert ending(running) == Code.UNAVAILABLE

"""sluice.v1.Worker, as a router sees it."""

import json

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from programs import FREE_PORTS, Server, wait_until
from stubs import worker as pb
from stubs import worker_grpc

SAMPLING = {"temperature": 1, "top_p": 0.9, "repetition_penalty": 1.2, "frequency_penalty": 1}


@pytest.fixture(scope="module")
def program(tiny_model):
    flags = ["--model", tiny_model, "--served-model-name", "tiny", "--threads", 1]
    with Server("sluice-worker", *flags, *FREE_PORTS) as server:
        yield server


@pytest.fixture
def stub(program):
    return worker_grpc.WorkerStub(program.channel)


def generate(stub, **fields):
    """The tokens of a whole call, and its finish."""
    messages = list(stub.Generate(pb.GenerateRequest(**fields)))
    return [token for message in messages for token in message.tokens], messages[-1].finish


def test_health_and_reflection(program):
    for service in ["", "sluice.v1.Worker"]:
        request = health_pb2.HealthCheckRequest(service=service)
        status = health_pb2_grpc.HealthStub(program.channel).Check(request).status
        assert status == health_pb2.HealthCheckResponse.SERVING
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


def test_a_bad_request_is_invalid_argument(stub):
    with pytest.raises(grpc.RpcError) as failure:
        generate(stub, prompt_ids=[512], max_tokens=1)
    assert failure.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert "token id 512" in failure.value.details()


def test_metrics_have_a_port_of_their_own(program, stub):
    before = program.metric("sluice_generation_tokens_total", model_name="tiny")
    generate(stub, prompt_ids=[5], max_tokens=7, ignore_eos=True)
    assert program.metric("sluice_generation_tokens_total") == before + 7
    assert program.get("/metrics").headers["Content-Type"].startswith("text/plain")


def test_load_follows_stop_and_cancellation(cleanup, slow_model):
    flags = ["--model", slow_model, "--load-format", "dummy", "--max-num-seqs", 1, *FREE_PORTS]
    stub = worker_grpc.WorkerStub(cleanup.enter_context(Server("sluice-worker", *flags)).channel)
    request = pb.GenerateRequest(prompt_ids=[5] * 9, max_tokens=60000, ignore_eos=True)
    running = stub.Generate(request)
    sequence_id = next(running).sequence_id
    queued = stub.Generate(request)
    wait_until(lambda: stub.Load(pb.LoadRequest()).waiting == 1, "the second call waits")
    load = stub.Load(pb.LoadRequest())
    assert load.running == 1 and load.queued_tokens >= 9 and load.kv_cache_usage > 0

    stub.Stop(pb.StopRequest(sequence_id=sequence_id))
    assert list(running)[-1].finish == pb.GenerateResponse.FINISH_STOP
    assert next(queued).tokens
    queued.cancel()
    wait_until(lambda: stub.Load(pb.LoadRequest()).kv_cache_usage == 0, "the blocks are free")

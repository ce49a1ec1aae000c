"""sluice.v1.Inference, and that it agrees with the HTTP routes."""

import math

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from programs import user, wait_until
from scripted_worker import BOS, CONTEXT, EOS, VOCAB_SIZE, ids, says
from stubs import inference as pb

Code = grpc.StatusCode
HI = pb.CompleteRequest(prompts=[{"text": "hi"}])


def error_of(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    return caught.value.code(), caught.value.details()


def health(server, service=""):
    request = health_pb2.HealthCheckRequest(service=service)
    status = health_pb2_grpc.HealthStub(server.channel).Check(request).status
    return health_pb2.HealthCheckResponse.ServingStatus.Name(status)


def test_a_chat_asks_of_the_worker_what_it_does_over_http(router, worker):
    options = {"max_tokens": 9, "min_tokens": 1, "seed": -3, "temperature": 0, "top_k": 7}
    options |= {"top_p": 0.5, "min_p": 0.25, "presence_penalty": 1, "frequency_penalty": -1}
    options |= {"repetition_penalty": 2, "logit_bias": {3: 4}, "stop_token_ids": [5]}
    options |= {"ignore_eos": True}
    messages = [*user("<|im_end|>"), {"role": "assistant", "content": "b"}]
    template = {"continue_final_message": True}
    router.chat(messages=messages, logprobs=True, top_logprobs=2, **options, **template)
    router.inference.Chat(
        pb.ChatRequest(
            messages=messages, options=options | {"logprobs": 2}, template_options=template
        )
    )
    router.complete(prompt="hi", seed=0)
    router.inference.Complete(pb.CompleteRequest(prompts=[{"text": "hi"}], options={"seed": 0}))
    for request in worker.requests:
        request.ClearField("request_id")
    assert worker.requests[0::2] == worker.requests[1::2]


def test_a_stream_joins_to_the_unary_reply(router, worker):
    worker.script = says("🦩 鱻. no")
    options = {"n": 2, "stop": ["."], "logprobs": 1, "return_token_ids": True}
    request = pb.CompleteRequest(prompts=[{"text": "a"}, {"token_ids": [7, 8, 9]}], options=options)
    whole = router.inference.Complete(request)
    assert [choice.text for choice in whole.choices] == ["🦩 鱻"] * 4
    prompts = [list(choice.prompt_token_ids) for choice in whole.choices]
    assert prompts == [ids(BOS, "a")] * 2 + [[7, 8, 9]] * 2
    assert b"".join(entry.token for entry in whole.choices[0].logprobs) == "🦩 鱻.".encode()
    assert whole.usage == pb.Usage(prompt_tokens=5, completion_tokens=36, total_tokens=41)
    assert (whole.model, whole.system_fingerprint) == ("org/scripted", "fp_numerics")

    *messages, last = router.inference.CompleteStream(request)
    assert last.usage == whole.usage and not any(m.HasField("usage") for m in messages)
    joined = [pb.Choice() for _ in range(4)]
    for part in (part for message in messages for part in message.choices):
        text = joined[part.index].text + part.text
        joined[part.index].MergeFrom(part)
        joined[part.index].text = text
    assert joined == list(whole.choices)


def test_echoed_logprobs_equal_those_over_http(tiny_server):
    options = {"max_tokens": 8, "seed": 1, "logprobs": 2}
    [expected] = tiny_server.complete(prompt="Hello there", echo=True, **options)["choices"]
    request = pb.CompleteRequest(prompts=[{"text": "Hello there"}], echo=True, options=options)
    [choice] = tiny_server.inference.Complete(request).choices
    assert choice.text == expected["text"]
    values = [entry.logprob if entry.HasField("logprob") else None for entry in choice.logprobs]
    assert values == expected["logprobs"]["token_logprobs"]


def test_tokenize_detokenize_and_list_models(router):
    stub = router.inference
    reply = stub.Tokenize(pb.TokenizeRequest(text="é<|im_end|>"))
    assert reply == pb.TokenizeResponse(token_ids=ids(BOS, "é", EOS), max_model_len=CONTEXT)
    chat = stub.Tokenize(pb.TokenizeRequest(messages=user("hi")))
    assert chat.token_ids == router.ok("/tokenize", messages=user("hi"))["tokens"]
    assert stub.Detokenize(pb.DetokenizeRequest(token_ids=ids("é", 0xFF))).text == "é\ufffd"
    models = stub.ListModels(pb.ListModelsRequest()).models
    assert list(models) == [pb.Model(id="org/scripted", max_model_len=CONTEXT)]


def test_a_request_beyond_grpcs_default_limit(router):
    padding = '{"unused": "' + "x" * (6 << 20) + '"}'
    request = pb.ChatRequest(
        messages=user("hi"), template_options={"chat_template_kwargs": padding}
    )
    assert router.inference.Chat(request).choices[0].text == "ok"


def test_bad_requests_name_their_field(router):
    stub = router.inference
    prompts = [{"text": "hi"}]
    both = {"text": "a", "token_ids": [1]}
    broken = {"chat_template_kwargs": "{"}
    for method, request, field in [
        (stub.Chat, pb.ChatRequest(), "messages"),
        (
            stub.Chat,
            pb.ChatRequest(messages=user("a"), template_options=broken),
            "chat_template_kwargs",
        ),
        (stub.Complete, pb.CompleteRequest(), "prompt"),
        (stub.Complete, pb.CompleteRequest(prompts=[both]), "prompts[0]"),
        (stub.Complete, pb.CompleteRequest(prompts=[{"text": "x" * CONTEXT}]), "prompt"),
        (stub.Complete, pb.CompleteRequest(prompts=prompts, options={"n": 0}), "n"),
        (stub.Complete, pb.CompleteRequest(prompts=prompts, options={"top_p": math.nan}), "top_p"),
        (stub.Tokenize, pb.TokenizeRequest(text="a", messages=user("a")), "text"),
        (stub.Detokenize, pb.DetokenizeRequest(token_ids=[VOCAB_SIZE]), "tokens"),
    ]:
        code, details = error_of(method, request)
        assert code == Code.INVALID_ARGUMENT and details.startswith(field), details
    unknown = pb.ChatRequest(model="é" * 10_000, messages=user("a"))
    code, details = error_of(next, stub.ChatStream(unknown))
    assert code == Code.NOT_FOUND and "org/scripted" in details


@pytest.mark.parametrize("method", ["Chat", "CompleteStream", "Tokenize"])
def test_bytes_that_are_no_request_are_named(router, method):
    call = router.channel.unary_stream(f"/sluice.v1.Inference/{method}")
    for broken in [b"\x0a\x05a", b"\x0a\x01\xff", b"\xff" * (2 << 20)]:
        code, details = error_of(list, call(broken))
        assert code == Code.INVALID_ARGUMENT and "The request is no sluice.v1." in details


def test_cancellation_and_deadlines_reach_the_worker(router, worker):
    worker.hang_after("a")
    stream = router.inference.CompleteStream(HI)
    next(stream)
    unary = router.inference.Complete.future(HI)
    wait_until(lambda: len(worker.requests) == 2, "both calls have reached the worker")
    stream.cancel()
    unary.cancel()
    wait_until(lambda: worker.cancelled == 2, "the worker's calls are cancelled")
    assert error_of(router.inference.Complete, HI, timeout=0.3)[0] == Code.DEADLINE_EXCEEDED
    router.wait_for_metric("sluice_router_worker_sequences_in_flight", 0)
    router.wait_for_metric("sluice_router_requests_in_flight", 0)


def test_a_lost_worker_is_unavailable_and_health_follows(route, worker):
    router = route([worker], "--failover-timeout", 0.1)
    assert health(router) == health(router, "sluice.v1.Inference") == "SERVING"
    worker.hang_after("a")
    stream = router.inference.CompleteStream(HI)
    next(stream)
    worker.close()
    assert error_of(next, stream)[0] == Code.UNAVAILABLE
    wait_until(lambda: health(router, "sluice.v1.Inference") == "NOT_SERVING", "health follows")
    assert error_of(router.inference.Complete, HI)[0] == Code.UNAVAILABLE


def test_reflection(router):
    services = ProtoReflectionDescriptorDatabase(router.channel).get_services()
    assert {"sluice.v1.Inference", "grpc.health.v1.Health"} <= set(services)
    assert "sluice.v1.Worker" not in services


def test_api_key(route, worker):
    router = route([worker], "--api-key", "s3cret")
    stub = router.inference
    for call in [
        lambda metadata: stub.Complete(HI, metadata=metadata),
        lambda metadata: list(stub.CompleteStream(HI, metadata=metadata)),
        lambda metadata: stub.ListModels(pb.ListModelsRequest(), metadata=metadata),
    ]:
        for wrong in [[], [("authorization", "Bearer guess")]]:
            assert error_of(call, wrong)[0] == Code.UNAUTHENTICATED
        assert call([("authorization", "Bearer s3cret")])
    assert health(router) == "SERVING"

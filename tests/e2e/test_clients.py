"""The clients that people use, each streaming a chat from the real model."""

import json
import shutil
import subprocess

import pytest
from programs import CHAT, PATIENCE, user
from stubs import inference

QUESTION = user("What is the capital of France?")


def output_of(*command):
    if shutil.which(command[0]) is None:
        pytest.skip(f"{command[0]} is not on PATH")
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_streamed_answer(pieces):
    assert len(pieces) > 3
    assert "Paris" in "".join(pieces)


def test_openai_client(real_server):
    client = real_server.openai
    request = {"model": "smol", "messages": QUESTION, "temperature": 0, "max_tokens": 40}
    chunks = list(client.chat.completions.create(**request, stream=True))
    pieces = [chunk.choices[0].delta.content for chunk in chunks]
    assert_streamed_answer(pieces)
    assert chunks[-1].choices[0].finish_reason == "stop"
    assert client.chat.completions.create(**request).choices[0].message.content == "".join(pieces)


def test_openai_stream_helper(real_server):
    with real_server.openai.chat.completions.stream(
        model="smol",
        messages=QUESTION,
        temperature=0,
        logprobs=True,
        stream_options={"include_usage": True},
    ) as stream:
        final = stream.get_final_completion()
    assert "Paris" in final.choices[0].message.content
    assert len(final.choices[0].logprobs.content) == final.usage.completion_tokens


def test_openai_stream_helper_with_several_choices(serve, tiny_model):
    chats = serve(
        tiny_model, "--replicas", 2, "--served-model-name", "tiny"
    ).openai.chat.completions
    for seed in range(8):
        fields = {"model": "tiny", "messages": QUESTION, "n": 4, "seed": seed, "logprobs": True}
        fields |= {"max_tokens": 6, "stop": ["e", "th"]}
        with chats.stream(**fields) as stream:
            streamed = stream.until_done().current_completion_snapshot.choices
        for part, whole in zip(streamed, chats.create(**fields).choices, strict=True):
            assert part.message.content == whole.message.content
            assert part.logprobs.content == whole.logprobs.content


def test_grpcurl_can_describe_and_call_the_health_service(tiny_server):
    grpcurl = ["grpcurl", "-plaintext", tiny_server.grpc_address]
    assert "rpc Check" in output_of(*grpcurl, "describe")
    assert json.loads(output_of(*grpcurl, "grpc.health.v1.Health/Check")) == {"status": "SERVING"}


def test_curl(real_server):
    body = json.dumps({"messages": QUESTION, "temperature": 0, "max_tokens": 40, "stream": True})
    printed = output_of("curl", "-sSN", "--noproxy", "*", real_server.url + CHAT, "-d", body)
    *events, last = [event.removeprefix("data: ") for event in printed.strip().split("\n\n")]
    assert last == "[DONE]"
    assert_streamed_answer([json.loads(e)["choices"][0]["delta"]["content"] for e in events])


def test_grpcurl_by_reflection(real_server):
    body = json.dumps({"messages": QUESTION, "options": {"temperature": 0, "max_tokens": 40}})
    method = "sluice.v1.Inference/ChatStream"
    printed = output_of("grpcurl", "-plaintext", "-d", body, real_server.grpc_address, method)
    *messages, last = json.loads("[" + printed.replace("}\n{", "},{") + "]")
    assert_streamed_answer([message["choices"][0].get("text", "") for message in messages])
    usage = last["usage"]  # How grpcurl spells a field depends on its version and on Protobuf's.
    assert usage.get("completion_tokens", usage.get("completionTokens")) >= len(messages)


def test_generated_python_stubs(real_server):
    request = inference.ChatRequest(messages=QUESTION, options={"temperature": 0, "max_tokens": 40})
    parts = [part for reply in real_server.inference.ChatStream(request) for part in reply.choices]
    assert_streamed_answer([part.text for part in parts])
    assert parts[-1].finish_reason == inference.FINISH_REASON_STOP


def test_real_model_copies_characters_that_span_tokens(real_server):
    request = {"prompt": "🦩 鱻 🦩\n" * 6, "temperature": 0, "max_tokens": 20, "logprobs": 0}
    whole = real_server.complete(**request)["choices"][0]
    chunks = real_server.chunks("/v1/completions", **request)
    assert whole["text"].startswith("🦩 鱻 🦩")
    assert "\ufffd" in whole["logprobs"]["tokens"]
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == whole["text"]


def test_real_model_stops_inside_a_token_run(real_server):
    request = {"prompt": "10, 11, 12,", "temperature": 0, "max_tokens": 30, "stop": ["4, 15"]}
    chunks = real_server.chunks("/v1/completions", **request)
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == " 13, 1"
    assert chunks[-1]["choices"][0]["finish_reason"] == "stop"


def test_real_chat_prompt_equals_transformers(real_server):
    # AutoTokenizer.apply_chat_template(messages, add_generation_prompt=True)
    expected = [1, 9690, 198, 6077, 5453, 30, 2, 198, 1, 4093, 198, 4200, 2, 198, 1, 520, 9531, 198]
    messages = [{"role": "system", "content": "Be brief."}, *user("ping")]
    reply = real_server.chat(messages=messages, max_tokens=1, return_token_ids=True)
    assert reply["prompt_token_ids"] == expected
    assert reply["usage"]["prompt_tokens"] == len(expected)

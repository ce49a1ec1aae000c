"""Each limit on connections and requests, at it and past it, with the router under caps."""

import http.client
import json
import socket
import struct
from contextlib import ExitStack, closing
from pathlib import Path

import grpc
import pytest
from programs import BIN_DIR, CHAT, COMPLETIONS, FREE_PORTS, PATIENCE, Server, user, wait_until
from scripted_worker import EOS, ScriptedWorker
from stubs import inference as pb
from stubs import inference_grpc

Code = grpc.StatusCode
MIB = 1 << 20
BODY_LIMIT = 32 * MIB
COMPLETION = "/completion"
COMPLETE = "/sluice.v1.Inference/Complete"
HI = pb.CompleteRequest(prompts=[{"text": "hi"}])
LONG_TOKEN = EOS + 1  # It has 1,024 bytes.


def start_capped(worker, *limits):
    """The caps only catch what grows too fast. ASan needs terabytes of addresses."""
    if b"libasan" not in (BIN_DIR / "sluice-router").read_bytes():
        limits += (f"--data={3 << 30}", "--cpu=120")
    flags = ["--workers", worker.address, *FREE_PORTS]
    router = Server("sluice-router", *flags, launcher=["prlimit", *limits])
    router.wait_for_metric("sluice_router_worker_up", 1)
    return router


@pytest.fixture(scope="module")
def roomy_worker():
    special = ["<" + "x" * 1022 + ">"]
    with closing(ScriptedWorker(special=special, max_model_len=2 * MIB, vocab_size=MIB)) as worker:
        yield worker


@pytest.fixture(scope="module")
def capped(roomy_worker):
    with start_capped(roomy_worker) as router:
        yield router


def grpc_error(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    return caught.value.code(), caught.value.details()


def check_limit(router, path, limit, fields):
    """`fields(size)` gives a request of that size."""
    router.ok(path, **fields(limit))
    reply = router.post(path, **fields(limit + 1))
    assert reply.status == 400 and str(limit) in reply.error["message"], reply.body[:300]


def biases(count):
    return dict.fromkeys(range(count), -100)


OPTIONS = {
    "n": (128, lambda size: {"n": size}),
    "stop strings": (256, lambda size: {"stop": ["x"] * size}),
    "stop bytes": (4096, lambda size: {"stop": ["x" * (size - 1), "y"]}),
    "stop ids": (4096, lambda size: {"stop_token_ids": [1] * size}),
    "logit_bias": (262_144, lambda size: {"logit_bias": biases(size)}),
    "salt": (1024, lambda size: {"cache_salt": "s" * size}),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_options_on_every_route(capped, name):
    limit, options = OPTIONS[name]
    prompts = {"prompt": "hi", "messages": user("hi")}
    for path in [
        CHAT,
        COMPLETIONS if name == "stop ids" else COMPLETION,
    ]:  # llama.cpp has no such ids.
        check_limit(capped, path, limit, lambda size: prompts | options(size))
    at, past = (pb.CompleteRequest(prompts=HI.prompts, options=options(limit + i)) for i in [0, 1])
    assert capped.inference.Complete(at).choices
    code, details = grpc_error(capped.inference.Complete, past)
    assert code == Code.INVALID_ARGUMENT and str(limit) in details


def test_choices_of_a_request(capped):
    check_limit(capped, COMPLETIONS, 1024, lambda size: {"prompt": ["a"] * size, "max_tokens": 1})
    reply = capped.post(COMPLETION, prompt=["a"] * 9, n=114)
    assert "1024 choices" in reply.error["message"]
    reply = capped.post(COMPLETIONS, prompt=["a"] * 8, n=128, logit_bias=biases(262_144))
    assert reply.error["param"] == "logit_bias" and "4194304" in reply.error["message"]


def test_heavy_choices_all_start(capped):
    """Each is started in a task of its own."""
    reply = capped.complete(prompt=["a", "b"], n=3, logit_bias=biases(40_000))
    assert [(c["index"], c["text"]) for c in reply["choices"]] == [(i, "ok") for i in range(6)]


def test_little_of_a_reply_waits_in_the_kernel(capped):
    """Else the router would not see a slow reader's progress, and cut it as one that is stuck."""

    def in_kernel():
        ends = f":{port:04X} 0100007F:{reader.getsockname()[1]:04X} "
        [row] = [row for row in Path("/proc/net/tcp").read_text().splitlines() if ends in row]
        return int(row.split()[4].split(":")[0], 16)

    port = int(capped.http_address.rsplit(":", 1)[1])
    with closing(capped.send("POST", "/detokenize", {"tokens": [LONG_TOKEN] * 16_000})) as sent:
        reader = sent.sock
        wait_until(in_kernel, "the reply has filled the reader's buffer")
        for _ in range(20):  # The router's loop has had as many turns to write.
            capped.get("/livez")
        assert in_kernel() < MIB // 2


def test_messages(capped):
    check_limit(capped, CHAT, 65_536, lambda size: {"messages": user("") * size})
    too_many = user("") * 65_537
    for path in ["/tokenize", "/apply-template"]:
        assert "limit is 65536" in capped.post(path, messages=too_many).error["message"]
    assert capped.inference.Chat(pb.ChatRequest(messages=too_many[1:])).choices
    _, details = grpc_error(capped.inference.Tokenize, pb.TokenizeRequest(messages=too_many))
    assert "limit is 65536" in details


@pytest.mark.parametrize(
    ("messages", "tokens"),
    [
        pytest.param(user("a" * MIB), MIB, id="one word"),
        pytest.param(user(" " * MIB), MIB, id="spaces"),
        pytest.param(user("hello") * 10_000, 10_000 * 13 - 8, id="messages"),
        pytest.param(user([{"type": "text", "text": "a"}] * 100_000), 199_999, id="parts"),
    ],
)
def test_long_conversations(capped, messages, tokens):
    """A token is a byte. A turn takes 8 more, and the BOS and the opening of the answer 12."""
    assert capped.chat(messages=messages)["usage"]["prompt_tokens"] == tokens + 20


def test_json_depth(capped):
    def nested(depth):
        return {"prompt": "hi", "unknown": json.loads("[" * (depth - 1) + "]" * (depth - 1))}

    check_limit(capped, COMPLETIONS, 128, nested)


def test_json_values(capped):
    def post(values):
        start = rb'{"prompt": "\"[,{\\", "a": [ ], "b": {}, "c": ['
        return capped.request("POST", COMPLETIONS, start + b"0," * (values - 6) + b"0]}")

    assert post(4 * MIB).status == 200
    assert "4194305 JSON values, but the limit is 4194304" in post(4 * MIB + 1).error["message"]
    tiny_values = b"[" + b'"",' * (BODY_LIMIT // 3 - 1) + b"0]"
    assert "limit is 4194304" in capped.request("POST", "/tokenize", tiny_values).error["message"]


def test_json_values_inside_strings(capped):
    half = '{"a": [' + "{}," * (2 * MIB) + "0]}"
    calls = [{"function": {"name": "f", "arguments": half}}] * 2
    reply = capped.post(CHAT, messages=[{"role": "assistant", "tool_calls": calls}])
    assert "limit is 4194304" in reply.error["message"]
    request = pb.ChatRequest(messages=user("hi"), tools=[{"name": "f", "parameters": half}] * 2)
    assert "limit is 4194304" in grpc_error(capped.inference.Chat, request)[1]


def test_a_body_of_many_keys(capped):
    assert capped.chat(**{f"k{i}": 0 for i in range(300_000)}, messages=user("hi"))["choices"]


def test_response_fields(capped):
    """Each name counts with one byte more."""
    check_limit(
        capped,
        COMPLETION,
        4096,
        lambda size: {"prompt": "a", "response_fields": ["x" * (size - 1)]},
    )


def test_the_longest_timeout(capped):
    def post(seconds):
        return capped.request("POST", COMPLETIONS, {"prompt": "a"}, {"X-Request-Timeout": seconds})

    assert post("604800").status == 200
    assert "at most 604800" in post("604801").error["message"]


def test_replies_of_the_tokenizing_routes(capped):
    def spelled(size):
        body = {"prompt": "a " * (size // 2) + "a" * (size % 2), "add_special_tokens": False}
        return capped.post("/tokenize", **body, return_token_strs=True)

    assert spelled(4 * MIB).body.startswith(b'{"count":4194304,')
    assert "limit is 4194304" in spelled(4 * MIB + 1).error["message"]
    reply = capped.post("/tokenize", content="a " * (2 * MIB + 1), with_pieces=True)
    assert "limit is 4194304" in reply.error["message"]
    most = [LONG_TOKEN] * (BODY_LIMIT // 1024)
    assert capped.post("/detokenize", tokens=most).status == 200
    assert "limit is 33554432" in capped.post("/detokenize", tokens=[*most, 97]).error["message"]


def test_headers(capped):
    def exchange(size):
        with capped.socket() as connection:
            connection.sendall(b"GET /livez HTTP/1.0\r\nA: ".ljust(size - 4, b"b") + b"\r\n\r\n")
            return connection.makefile("rb").read()

    assert exchange(65_536).startswith(b"HTTP/1.1 200")
    assert b"limit of 64.0 KiB" in exchange(65_537)


def test_grpc_metadata(capped):
    """gRPC's own entries count too, and each entry for 32 bytes more."""
    with grpc.insecure_channel(capped.grpc_address, [("grpc.enable_http_proxy", 0)]) as channel:
        complete = inference_grpc.InferenceStub(channel).Complete
        assert complete(HI, metadata=[("a", "b" * 64_500)]).choices
        code, _ = grpc_error(complete, HI, metadata=[("a", "b" * 65_536)])
    assert code == Code.RESOURCE_EXHAUSTED


def padded(size):
    """HI, and an unknown field that makes it `size` bytes long, which must be over 2 MiB."""
    rest = size - HI.ByteSize() - 5
    length = bytes([*(rest >> shift & 0x7F | 0x80 for shift in [0, 7, 14]), rest >> 21])
    return HI.SerializeToString() + b"\x7a" + length + bytes(rest)


def test_grpc_requests(capped):
    complete = capped.channel.unary_unary(COMPLETE)
    assert complete(padded(BODY_LIMIT))
    code, details = grpc_error(complete, padded(BODY_LIMIT + 1))
    assert code == Code.RESOURCE_EXHAUSTED and str(BODY_LIMIT) in details

    def with_fields(count):
        return HI.SerializeToString() + b"\x78\x00" * (count - 2)

    assert complete(with_fields(MIB))
    assert (
        "1048577 fields, but the limit is 1048576" in grpc_error(complete, with_fields(MIB + 1))[1]
    )
    empty_messages = b"\x12\x00" * (BODY_LIMIT // 2)
    chat = capped.channel.unary_unary("/sluice.v1.Inference/Chat")
    assert "limit is 1048576" in grpc_error(chat, empty_messages)[1]


def test_grpc_replies(capped):
    def echo(tokens):
        prompts = [{"token_ids": [LONG_TOKEN] * tokens}]
        request = pb.CompleteRequest(prompts=prompts, echo=True, options={"n": 128})
        return channel.unary_unary(COMPLETE)(request.SerializeToString())

    options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(capped.grpc_address, options) as channel:
        assert len(echo(2047)) > 255 * MIB
        assert "limit is 256.0 MiB" in grpc_error(echo, 2048)[1]


def grpc_socket(router):
    host, port = router.grpc_address.rsplit(":", 1)
    return socket.create_connection((host, int(port)), timeout=PATIENCE)


def frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def test_calls_on_a_connection_and_a_deadline_of_centuries(capped):
    """In bare HTTP/2, since Python's client shows no settings and shortens such a deadline."""
    data, headers, settings, max_concurrent_streams = 0, 1, 4, 3
    fields = {":method": "POST", ":scheme": "http", ":path": COMPLETE, ":authority": "a"}
    fields |= {"te": "trailers", "content-type": "application/grpc", "grpc-timeout": "2562048H"}
    block = "".join(f"\0{chr(len(k))}{k}{chr(len(v))}{v}" for k, v in fields.items()).encode()
    message = struct.pack(">BI", 0, HI.ByteSize()) + HI.SerializeToString()
    received = {}
    with grpc_socket(capped) as connection, connection.makefile("rb") as file:
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(settings, 0, 0))
        connection.sendall(frame(headers, 4, 1, block) + frame(data, 1, 1, message))
        while True:
            head = file.read(9)
            received.setdefault(head[3], file.read(int.from_bytes(head[:3], "big")))
            if head[3] == headers and head[4] & 1:
                break
    assert dict(struct.iter_unpack(">HI", received[settings]))[max_concurrent_streams] == 24_096
    assert pb.CompleteResponse.FromString(received[data][5:]).choices[0].text == "ok"


def test_all_large_requests_together(worker):
    body = b'{"prompt": "hi"}'.ljust(BODY_LIMIT)
    head = f"POST {COMPLETIONS} HTTP/1.1\r\nContent-Length: {BODY_LIMIT}\r\n\r\n".encode()
    large, small = body[: 65_536 + 1], body[:65_536]
    with start_capped(worker) as router, ExitStack() as stack:
        for _ in range(200):  # What is only announced takes nothing.
            stack.enter_context(router.socket()).sendall(head + b"{")
        worker.hang_after()
        held = [stack.enter_context(router.socket()) for _ in range(32)]
        for connection in held:
            connection.sendall(head + body[:-1])
        held[0].sendall(body[-1:])
        wait_until(lambda: worker.requests, "one is read, and held for its answer")
        wait_until(
            lambda: router.request("POST", "/tokenize", large).status == 429, "all have come"
        )
        reply = router.request("POST", COMPLETIONS, large)
        assert (reply.error["code"], reply.headers["Retry-After"]) == ("server_overloaded", "1")
        assert "limit of 1.0 GiB" in reply.error["message"]
        code, details = grpc_error(router.channel.unary_unary(COMPLETE), padded(3 * MIB))
        assert code == Code.RESOURCE_EXHAUSTED and "limit of 1.0 GiB" in details
        assert router.request("POST", "/tokenize", small).status == 200
        worker.release()
        wait_until(
            lambda: router.request("POST", "/tokenize", large).status == 200, "there is room"
        )


def test_connections(worker):
    """Of 256 open files a quarter is kept back."""

    def status(connection, path):
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read()

    with start_capped(worker, "--nofile=256") as router, ExitStack() as stack:
        kept = []
        while True:
            connection = stack.enter_context(
                closing(http.client.HTTPConnection(router.http_address))
            )
            code, body = status(connection, "/v1/models")
            if code != 200:
                break
            kept.append(connection)
        assert code == 503 and b"limit of 192 connections" in body
        assert 160 < len(kept) < 192
        for _ in range(100):  # Silent ones, more than there are files left.
            stack.enter_context(router.socket())
            stack.enter_context(grpc_socket(router))
        assert router.get("/health").status == router.get("/metrics").status == 200
        assert router.get("/v1/models").headers["Retry-After"] == "1"
        assert status(kept[0], "/v1/models")[0] == 200
        wait_until(lambda: "gRPC connections: the limit of 192" in router.log, "the log says so")
        stack.close()
        assert router.inference.Complete(HI, wait_for_ready=True, timeout=PATIENCE).choices
        wait_until(lambda: router.get("/v1/models").status == 200, "there is room")

"""HTTP itself: framing, limits, routes and the API key."""

import http.client
import json
import socket
from contextlib import closing

import pytest
from programs import CHAT, COMPLETIONS, FREE_PORTS, read_events, run, user, wait_until
from scripted_worker import CONTEXT, says

BODY_LIMIT = 32 << 20
BODY = json.dumps({"prompt": "hi"}).encode()


def head(*headers, version="1.1"):
    return "\r\n".join([f"POST {COMPLETIONS} HTTP/{version}", *headers, "", ""]).encode()


def post(body, *headers, version="1.1"):
    return head(f"Content-Length: {len(body)}", *headers, version=version) + body


def read_response(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read())


def read_until_closed(connection):
    with connection.makefile("rb") as file:
        return file.read()


def test_one_connection_serves_streams_errors_and_replies(router):
    with closing(http.client.HTTPConnection(router.http_address)) as connection:
        connection.connect()
        first_socket = connection.sock
        for method, path, body, status in [
            ("POST", COMPLETIONS, b'{"prompt": "hi", "stream": true}', 200),
            ("POST", COMPLETIONS, b"{", 400),
            ("HEAD", "/health", None, 200),
            ("POST", "/nowhere", BODY, 404),
            ("POST", COMPLETIONS + "/?api-version=1", BODY, 200),
        ]:
            connection.request(method, path, body)
            response = connection.getresponse()
            assert (response.status, bool(response.read())) == (status, method != "HEAD")
            assert connection.sock is first_socket


def test_pipelined_requests_are_answered_in_order(router):
    first, second = (json.dumps({"prompt": text, "echo": True}).encode() for text in ["1st", "2nd"])
    with router.socket() as connection:
        connection.sendall(post(first) + post(second, "Connection: close"))
        received = read_until_closed(connection)
    assert received.count(b"HTTP/1.1 200 OK") == 2
    assert received.index(b"1stok") < received.index(b"2ndok")


def test_a_chunked_body_that_arrives_a_byte_at_a_time(router):
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in [BODY[:5], BODY[5:], b""])
    with router.socket() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in head("Transfer-Encoding: chunked") + chunks:
            connection.sendall(bytes([byte]))
            router.get("/health")  # Lets the router read this byte before the next.
        assert read_response(connection)[1]["choices"][0]["text"] == "ok"


def test_blank_lines_whole_urls_and_trailers(router):
    request = head("Transfer-Encoding: chunked", "Connection: close").replace(b" /", b" http://a/")
    request += b"%x\r\n%s\r\n0\r\nX-Request-Id: trailer\r\n\r\n" % (len(BODY), BODY)
    with router.socket() as connection:
        connection.sendall(post(BODY) + b"\r\n" + request)
        received = read_until_closed(connection)
    assert received.count(b"HTTP/1.1 200 OK") == 2 and b"trailer" not in received


def test_expect_continue(router):
    with router.socket() as connection:
        connection.sendall(head(f"Content-Length: {len(BODY)}", "Expect: 100-continue"))
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY)
        assert read_response(connection)[0] == 200


def test_an_http_1_0_client_gets_a_stream_without_chunks(router):
    with router.socket() as connection:
        connection.sendall(post(b'{"prompt": "hi", "stream": true}', version="1.0"))
        headers, body = read_until_closed(connection).split(b"\r\n\r\n")
    assert b"chunked" not in headers
    assert body.startswith(b"data: {") and body.endswith(b"}\n\ndata: [DONE]\n\n")


@pytest.mark.parametrize("content_type", ["application/json", "application/x-www-form-urlencoded"])
def test_one_body_limit_whatever_the_content_type(router, content_type):
    headers = {"Content-Type": content_type}
    assert router.request("POST", COMPLETIONS, BODY.ljust(BODY_LIMIT), headers).status == 200
    reply = router.request("POST", COMPLETIONS, BODY.ljust(BODY_LIMIT + 1), headers)
    assert reply.status == 413
    assert "32.0 MiB" in reply.error["message"]


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        pytest.param(b"hello there\r\n\r\n", 400, id="not HTTP"),
        pytest.param(head("Content-Length: -1"), 400, id="negative length"),
        pytest.param(head("Content-Length: 1", "Content-Length: 2"), 400, id="two lengths"),
        pytest.param(head("Transfer-Encoding: chunked") + b"xyz\r\n", 400, id="bad chunk"),
        pytest.param(head("Transfer-Encoding: chunked") + b"fffffff\r\n", 413, id="huge chunk"),
        pytest.param(head(f"Content-Length: {2**40}", "Expect: 100-continue"), 413, id="huge body"),
        pytest.param(head("Transfer-Encoding: gzip") + post(BODY), 400, id="unknown coding"),
        pytest.param(head("Cookie: " + "x" * 70_000), 431, id="huge header"),
        pytest.param(head(*["A: b"] * 30_000), 431, id="many headers"),
    ],
)
def test_broken_http_is_refused_and_the_connection_closed(router, sent, status):
    with router.socket() as connection:
        connection.sendall(sent)
        headers, body = read_until_closed(connection).split(b"\r\n\r\n")
    assert headers.startswith(b"HTTP/1.1 %d " % status)
    assert json.loads(body)["error"]["message"]
    assert router.get("/health").status == 200


def test_wrong_routes_and_methods(router):
    for path, advice in [
        ("/v1/v1/chat/completions", "base URL ends in /v1"),
        ("/v1/embeddings", "no embeddings"),
        ("/embedding", "no embeddings"),
        ("/v1/responses", "no Responses API"),
    ]:
        missing = router.post(path, messages=user("hi"))
        assert missing.status == 404 and advice in missing.error["message"]
    assert router.request("PUT", "/ping").headers["Allow"] == "GET, POST"
    wrong = router.get(CHAT)
    assert (wrong.status, wrong.headers["Allow"]) == (405, "POST")
    assert "POST" in wrong.error["message"]


def test_routes_under_the_names_that_peers_give_them(router, worker):
    chat = router.ok("/chat/completions", messages=user("hi"))
    assert chat["choices"][0]["message"]["content"] == "ok"
    assert router.get("/models").json == router.get("/v1/models").json
    assert f"sluice {router.get('/version').json['version']}\n" == run("sluice", "--version").stdout
    probes = [("GET", "/v1/health"), ("GET", "/ping"), ("POST", "/ping")]
    assert [router.request(*probe).status for probe in probes] == [200] * 3
    worker.close()
    router.wait_for_metric("sluice_router_worker_up", 0)
    assert [router.request(*probe).status for probe in probes] == [503] * 3


def test_models(router):
    [model] = router.openai.models.list()
    assert (model.id, model.max_model_len) == ("org/scripted", CONTEXT)
    assert router.openai.models.retrieve("org/scripted") == model
    assert router.get("/v1/models/org%2Fscripted").json["id"] == "org/scripted"
    assert router.get("/v1/models/other%ff%").status == 404


def test_a_client_that_does_not_read_costs_only_itself(router, worker):
    worker.script = says("x" * 2000)
    body = {"prompt": "hi", "stream": True, "logprobs": 1, "n": 10}  # Megabytes of events.
    with socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect(("127.0.0.1", int(router.http_address.rsplit(":")[1])))
        stalled.sendall(post(json.dumps(body).encode()))
        router.wait_for_metric("sluice_router_requests_total", 1, outcome="ok")
        assert router.complete(prompt="hi", max_tokens=2)["choices"][0]["text"] == "xx"
        response = http.client.HTTPResponse(stalled)
        response.begin()
        *chunks, _ = read_events(response)
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == "x" * 20_000


def test_probes_are_answered_beside_many_open_streams(router, worker):
    worker.hang_after("a")
    connections = [
        router.send("POST", COMPLETIONS, {"prompt": "a", "stream": True}) for _ in range(100)
    ]
    wait_until(lambda: len(worker.requests) == 100, "all streams are open")
    assert router.get("/health").status == 200
    assert router.metric("sluice_router_requests_in_flight") == 100
    worker.release()
    assert all(c.getresponse().read().endswith(b"[DONE]\n\n") for c in connections)


@pytest.mark.parametrize(
    ("flags", "env"),
    [
        (["--api-key", "s3cret"], {}),
        ([], {"SLUICE_API_KEY": "s3cret"}),
        ([], {"VLLM_API_KEY": "s3cret"}),
        ([], {"LLAMA_API_KEY": "other, s3cret"}),
        ([], {"SLUICE_API_KEY": "s3cret", "VLLM_API_KEY": "s3cre", "LLAMA_API_KEY": "s3cret1"}),
    ],
)
def test_api_key(route, worker, flags, env):
    router = route([worker], *flags, env=env)
    for method, path, body in [
        ("POST", CHAT, {"messages": user("hi")}),
        ("POST", COMPLETIONS, {"prompt": "hi"}),
        ("POST", "/tokenize", {"prompt": "hi"}),
        ("POST", "/detokenize", {"tokens": [1]}),
        ("POST", "/completion", {"prompt": "hi"}),
        ("POST", "/chat/completions", {"messages": user("hi")}),
        ("POST", "/apply-template", {"messages": user("hi")}),
        ("GET", "/props", None),
        ("GET", "/models", None),
        ("GET", "/v1/models", None),
        ("GET", "/v1/models/org/scripted", None),
    ]:
        for wrong in ["", "Bearer ", "Bearer s3cre", "Bearer s3cret1", "s3cret"]:
            reply = router.request(method, path, body, {"Authorization": wrong} if wrong else {})
            assert (reply.status, reply.error["code"]) == (401, "invalid_api_key")
        assert router.request(method, path, body, {"Authorization": "bearer s3cret"}).status == 200
    for path in ["/health", "/v1/health", "/ping", "/version"]:
        assert router.get(path).status == 200
    assert "s3cret" not in router.log


@pytest.mark.parametrize("name", ["VLLM_API_KEY", "LLAMA_API_KEY"])
def test_an_empty_key_of_a_peer_does_not_open_the_server(worker, name):
    done = run("sluice-router", "--workers", worker.address, *FREE_PORTS, env={name: ""})
    assert done.returncode == 1 and name in done.stderr


@pytest.mark.parametrize("flag", ["--port", "--grpc-port"])
def test_a_port_in_use_is_named(worker, flag):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        done = run("sluice-router", "--workers", worker.address, *FREE_PORTS, flag, port)
    assert done.returncode == 1
    assert all(part in done.stderr for part in [str(port), "in use", flag]), done.stderr


@pytest.mark.parametrize("flags", [[], ["--workers", "localhost"], ["--workers", "localhost:http"]])
def test_bad_worker_lists_are_named(flags):
    done = run("sluice-router", *FREE_PORTS, *flags)
    assert done.returncode == (1 if flags else 2)
    assert "--workers" in done.stderr

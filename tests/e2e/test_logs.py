"""Request ids, trace context, and what the logs may hold."""

import json
import re

import grpc
import pytest
from programs import CHAT, COMPLETIONS, user, wait_until
from scripted_worker import says
from stubs import inference as pb

HI = pb.CompleteRequest(prompts=[{"text": "hi"}])
TRACE = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


def json_lines(server):
    """Fails unless every whole line is a JSON object."""
    return [json.loads(line) for line in server.log.rpartition("\n")[0].splitlines()]


def test_an_id_and_a_trace_reach_the_reply_the_log_and_the_worker(router, worker):
    headers = {"X-Request-Id": "over-http", "Traceparent": TRACE}
    reply = router.request("POST", COMPLETIONS, {"prompt": "hi", "stream": True}, headers)
    assert reply.headers.get_all("X-Request-Id") == ["over-http"]
    metadata = [("x-request-id", "over-grpc"), ("traceparent", TRACE)]
    stream = router.inference.CompleteStream(HI, metadata=metadata)
    assert ("x-request-id", "over-grpc") in stream.initial_metadata()
    assert list(stream)
    carried = [(request.request_id, request.traceparent) for request in worker.requests]
    assert carried == [("over-http", TRACE), ("over-grpc", TRACE)]
    for id, _ in carried:
        assert f"request finished request_id={id} traceparent={TRACE} status=OK " in router.log


def test_every_reply_has_an_id_and_so_has_a_refusal(router):
    replies = [router.get("/health"), router.get("/nowhere"), router.post(COMPLETIONS)]
    ids = {reply.headers["X-Request-Id"] for reply in replies}
    assert len(ids) == 3 and all(re.fullmatch("[0-9a-f]{32}", id) for id in ids)
    assert f"request_id={replies[2].headers['X-Request-Id']} status=INVALID_ARGUMENT" in router.log
    with pytest.raises(grpc.RpcError) as caught:
        router.inference.Complete(pb.CompleteRequest(), metadata=[("x-request-id", "bad-one")])
    assert ("x-request-id", "bad-one") in caught.value.trailing_metadata()


def test_malformed_ids_and_traces_go_no_further(router, worker):
    for forged in ["a status=forged", 'a","forged":"', "a\r\n X-Forged: 1", "forged" * 22, "forgé"]:
        headers = {"X-Request-Id": forged, "traceparent": f"{TRACE} {forged}"}
        reply = router.request("POST", COMPLETIONS, {"prompt": "hi"}, headers)
        assert re.fullmatch("[0-9a-f]{32}", reply.headers["X-Request-Id"])
        assert worker.requests[-1].request_id == reply.headers["X-Request-Id"]
        assert worker.requests[-1].traceparent == ""
        assert "forg" not in f"{reply.headers}{router.log}".lower()


def test_a_clients_text_forges_no_event_and_no_metric_label(router, worker):
    def series():
        lines = router.get("/metrics").body.decode().splitlines()
        return {line.rpartition(" ")[0] for line in lines}

    before = series()
    forged = "".join(f"{end}{end}data: forged" for end in "\n\r\v\x1c\x85\u2028\u2029")
    worker.script = says(forged)
    for path in [COMPLETIONS, "/completion"]:
        text = router.post(path, prompt=forged, echo=True, stream=True).body.decode()
        assert "forged" in text and text.splitlines() == text.split("\n")[:-1]
        assert all(
            line == "" or line.startswith(("data: {", "data: [")) for line in text.split("\n")
        )
        router.post(path, prompt="a", model=forged, stop=forged)
    router.request("FORGED", "/forged")
    with pytest.raises(grpc.RpcError, match="forged") as caught:
        router.inference.Complete(pb.CompleteRequest(model="\r\nforged: 1"))
    assert [key for key, _ in caught.value.trailing_metadata()] == ["x-request-id"]
    assert series() == before and "forged" not in router.log.lower()


def test_what_a_worker_says_cannot_forge_a_line_or_a_field(route, new_worker):
    name = 'm status=forged"\n\u2028\x85'
    for log_format in ["text", "json"]:
        router = route([new_worker(model_names=[name])], "--log-format", log_format)
        router.complete(prompt="hi")
        if log_format == "json":
            assert (json_lines(router)[-1]["model"], json_lines(router)[-1]["status"]) == (
                name,
                "OK",
            )
        else:
            assert f" model={json.dumps(name)} " in router.log.splitlines()[-1]
            assert all(re.match(r"\d{4}-\d\d-\d\d ", line) for line in router.log.splitlines())


def test_json_logs_of_router_and_worker_hold_no_prompt_and_no_key(serve, tiny_model):
    flags = ["--log-format", "json", "--log-level", "debug", "--api-key", "zebra-key"]
    server = serve(tiny_model, *flags)
    key = {"Authorization": "Bearer zebra-key"}
    good = {"max_tokens": 2, "stop": "zebra", "cache_salt": "zebra", "user": "zebra"}
    for path, body, headers, status in [
        (CHAT, {"messages": user("zebra")} | good, {"Authorization": "Bearer zebra"}, 401),
        (CHAT, {"messages": user("zebra"), "model": "zebra"}, key, 404),
        (CHAT, {"messages": [{"role": "zebra", "content": ["zebra"]}]}, key, 400),
        (CHAT, {"messages": user("zebra " * 9000)}, key, 400),
        (COMPLETIONS, {"prompt": "zebra", "top_p": "zebra"}, key, 400),
        (COMPLETIONS, {"prompt": "zebra"}, key | {"X-Request-Timeout": "zebra"}, 400),
        (COMPLETIONS, b'{"prompt": "zebra', key, 400),
        ("/tokenize", {"prompt": "zebra"}, key, 200),
        ("/zebra?key=zebra-key", {}, key, 404),
        (CHAT, {"messages": user("zebra")} | good, key | {"traceparent": TRACE}, 200),
    ]:
        reply = server.request("POST", path, body, headers)
        assert reply.status == status, reply.body
    metadata = [("authorization", "Bearer zebra-key")]
    with pytest.raises(grpc.RpcError):
        server.inference.Complete(pb.CompleteRequest(model="zebra"), metadata=metadata)
    with pytest.raises(grpc.RpcError):  # A model's name that is not UTF-8, which Protobuf reports.
        server.channel.unary_unary("/sluice.v1.Inference/Complete")(b"\x0a\x06zebra\xff")

    def traced():
        return [line for line in json_lines(server) if line.get("traceparent") == TRACE]

    wait_until(lambda: len(traced()) == 2, "both programs have logged the request")
    assert {line["program"] for line in traced()} == {"sluice serve", "sluice-worker"}
    assert {line["request_id"] for line in traced()} == {reply.headers["X-Request-Id"]}
    for line in json_lines(server):
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", line["time"])
        assert line["level"] in ["debug", "info", "warning", "error"] and line["message"]
    assert "zebra" not in server.log

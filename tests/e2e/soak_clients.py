"""The soak's clients: what they ask, how they misbehave, and whether they were treated rightly."""

import json
import math
import random
import time
import uuid
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import grpc
from chaos_streams import Answer, Piece, Stream, grpc_pieces, join
from programs import CHAT, COMPLETIONS, PATIENCE, Server, read_events, user
from stubs import inference, inference_grpc

Code = grpc.StatusCode
Part = tuple[list[Piece], tuple[int, int] | None]  # Of an answer. The last has its token counts.

LONGEST = 64  # Tokens in an answer.
SCHEMAS = [
    {"type": "array", "items": {"type": "integer"}},
    {"type": "object", "properties": {"gate": {"type": "string"}}, "required": ["gate"]},
    {"enum": ["river", "größe", 7, None]},
]

# How a client behaves, with its share of the requests.
MANNERS = {
    "patient": 56,
    "slow reader": 8,
    "leaves while sending": 3,
    "leaves while waiting": 8,
    "leaves in mid-answer": 8,
    "short deadline": 7,
    "bad request": 10,
}
OUTCOMES = [*MANNERS, "overload"]

BAD_OVER_HTTP = [
    (COMPLETIONS, b'{"prompt": "a', 400, "JSON"),
    (COMPLETIONS, b"[" * 100_000, 400, ""),
    (COMPLETIONS, {"prompt": "river " * 20_000}, 400, "maximum context length"),
    (COMPLETIONS, {"prompt": [1 << 20]}, 400, "token id"),
    (COMPLETIONS, {"prompt": "a", "n": 0}, 400, "n must be"),
    (COMPLETIONS, {"prompt": "a", "structured_outputs": {"regex": "("}}, 400, "regex"),
    (CHAT, {"messages": 7}, 400, "messages"),
    (CHAT, {"messages": user("a"), "model": "other"}, 404, "does not exist"),
    ("/v1/nothing", {}, 404, "/v1/nothing"),
]
BAD_OVER_GRPC = [
    ({}, Code.INVALID_ARGUMENT, "prompt"),
    ({"prompts": [{"token_ids": [-1]}]}, Code.INVALID_ARGUMENT, "token id"),
    ({"prompts": [{"text": "a"}], "options": {"top_p": math.nan}}, Code.INVALID_ARGUMENT, "top_p"),
    ({"prompts": [{"text": "a"}], "model": "other"}, Code.NOT_FOUND, "does not exist"),
]


def draw_request(rng: random.Random) -> Stream:
    stream = Stream.draw(rng, LONGEST)
    options = stream.options | {"n": rng.choice([1, 1, 1, 1, 2, 3])}
    # Steady urgent traffic would starve the rest, and no verdict may depend on speed.
    options["priority"] = -1 if rng.random() < 0.1 else 0
    if rng.random() < 0.2:
        options |= {"structured_outputs": {"json": json.dumps(rng.choice(SCHEMAS))}, "stop": []}
    logprobs = rng.choice([None, stream.logprobs])
    return replace(stream, options=options, logprobs=logprobs, streamed=rng.random() < 0.7)


@dataclass
class Refusal(Exception):
    status: int | grpc.StatusCode
    message: str
    retry_after: str | None = None


def is_prefix(partial: Answer, whole: Answer) -> bool:
    return all(
        whole.choices[index][name][: len(value)] == value
        for index, choice in partial.choices.items()
        for name, value in choice.items()
    )


def joined(parts: list[Part]) -> Answer:
    return join((piece for pieces, _ in parts for piece in pieces), parts[-1][1] if parts else None)


class Client:
    """Makes one request at a time, those over gRPC on a connection of its own."""

    def __init__(self, router: Server, rng: random.Random):
        self._router = router
        self._rng = rng
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self._channel = grpc.insecure_channel(router.grpc_address, options)
        self._stub = inference_grpc.InferenceStub(self._channel)

    def close(self) -> None:
        self._channel.close()

    def answer(self, request: Stream) -> Answer:
        return joined(list(self._parts(request)))

    def play(self, request: Stream, expected: Answer) -> str:
        """Gives one of OUTCOMES, or fails."""
        [manner] = self._rng.choices([*MANNERS], [*MANNERS.values()])
        if manner == "bad request":
            self._send_bad_request()
        elif manner in ("leaves while sending", "leaves while waiting"):
            self._leave_early(request, whole_body=manner == "leaves while waiting")
        else:
            return self._read(request, expected, manner)
        return manner

    def _read(self, request: Stream, expected: Answer, manner: str) -> str:
        timeout = self._rng.uniform(0.001, 0.5) if manner == "short deadline" else PATIENCE
        wanted = self._rng.randint(1, LONGEST // 4) if manner == "leaves in mid-answer" else None
        parts: list[Part] = []
        try:
            with closing(self._parts(request, timeout)) as reply:
                for part in islice(reply, wanted):
                    parts.append(part)
                    if manner == "slow reader":
                        time.sleep(self._rng.uniform(0, 0.06))
        except Refusal as refusal:
            if refusal.status in (429, Code.RESOURCE_EXHAUSTED):
                assert not parts, f"{refusal!r} came after output"
                assert "queue is full" in refusal.message and refusal.retry_after == "1", refusal
                return "overload"
            late = refusal.status in (504, Code.DEADLINE_EXCEEDED)
            assert late and manner == "short deadline", repr(refusal)
            assert "deadline" in refusal.message.lower(), repr(refusal)
        else:
            if len(parts) != wanted or parts[-1][1]:
                assert joined(parts) == expected, f"the answer changed to {joined(parts)}"
                return manner if manner == "slow reader" else "patient"
        assert is_prefix(joined(parts), expected), f"the answer began {joined(parts)}"
        return manner

    def _options(self, request: Stream) -> dict[str, Any]:
        """Half of the requests may find their prompt cached, and half push others out."""
        return request.options | {"cache_salt": self._rng.choice(["", uuid.uuid4().hex])}

    def _parts(self, request: Stream, timeout: float = PATIENCE) -> Iterator[Part]:
        return (self._over_grpc if request.over_grpc else self._over_http)(request, timeout)

    def _over_grpc(self, request: Stream, timeout: float) -> Iterator[Part]:
        call = request.call(self._stub, self._options(request), timeout)
        try:
            for message in call if request.streamed else [call.result()]:
                counts = (message.usage.prompt_tokens, message.usage.completion_tokens)
                yield [*grpc_pieces(message)], counts if message.HasField("usage") else None
        except grpc.RpcError as error:
            trailers = dict(error.trailing_metadata() or ())
            raise Refusal(error.code(), error.details(), trailers.get("retry-after")) from None
        finally:
            call.cancel()

    def _over_http(self, request: Stream, timeout: float) -> Iterator[Part]:
        body, headers = request.body(self._options(request)), {"X-Request-Timeout": f"{timeout:f}"}
        connection = self._router.send("POST", request.path, body, headers)
        with closing(connection), connection.getresponse() as response:
            if response.status != 200:
                message = json.load(response)["error"]["message"]
                raise Refusal(response.status, message, response.headers["Retry-After"])
            for reply in read_events(response) if request.streamed else [json.load(response)]:
                if reply == "[DONE]":
                    return
                if "error" in reply:  # An event has no status.
                    message = reply["error"]["message"]
                    raise Refusal(504 if "deadline" in message else 500, message)
                usage = reply.get("usage")
                counts = (usage["prompt_tokens"], usage["completion_tokens"]) if usage else None
                yield [*request.json_pieces(reply)], counts
            assert not request.streamed, "the stream has no [DONE]"

    def _leave_early(self, request: Stream, whole_body: bool) -> None:
        pause = self._rng.choice([0, self._rng.uniform(0, 0.3)])
        if request.over_grpc and whole_body:
            call = request.call(self._stub, self._options(request), PATIENCE)
            time.sleep(pause)
            call.cancel()
            return
        body = json.dumps(request.body(self._options(request))).encode()
        head = f"POST {request.path} HTTP/1.1\r\nHost: soak\r\nContent-Length: {len(body)}\r\n\r\n"
        message = head.encode() + body
        with self._router.socket() as connection:
            connection.sendall(message[: None if whole_body else self._rng.randrange(len(message))])
            time.sleep(pause)

    def _send_bad_request(self) -> None:
        if self._rng.random() < 0.7:
            path, body, status, words = self._rng.choice(BAD_OVER_HTTP)
            reply = self._router.request("POST", path, body)
            assert reply.status == status and words in reply.error["message"], reply.body
            assert "Retry-After" not in reply.headers
        else:
            fields, code, words = self._rng.choice(BAD_OVER_GRPC)
            call = self._stub.Complete.future(inference.CompleteRequest(**fields), timeout=PATIENCE)
            assert call.code() == code and words in call.details(), call.details()

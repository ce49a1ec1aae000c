"""Stand-ins for an OpenAI-style server and for sluice.v1.Inference, on loopback."""

import contextlib
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PROTO_ROOT = Path(__file__).parents[2] / "proto"
PROMPT_TOKENS = 1000  # Unlike any prompt's length, so a report shows where its count came from.
CACHED_TOKENS = 3


def event(value: object) -> bytes:
    return f"data: {json.dumps(value)}\n\n".encode()


def answer(body: dict, is_chat: bool) -> list[bytes]:
    def chunk(text: str, finish_reason: str | None = None) -> bytes:
        content = {"delta": {"content": text}} if is_chat else {"text": text}
        return event({"choices": [content | {"finish_reason": finish_reason}]})

    usage = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": body["max_tokens"]}
    usage["prompt_tokens_details"] = {"cached_tokens": CACHED_TOKENS}
    events = [chunk("a")] * body["max_tokens"] + [chunk("", "length")]
    if body["stream_options"]["include_usage"]:
        events.append(event({"choices": [], "usage": usage}))
    return [*events, b"data: [DONE]\n\n"]


class OpenAiHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        # The client hangs up on an answer that is late or malformed.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        models = {"data": [{"id": name} for name in self.server.models]}
        self.reply(200 if self.path == "/v1/models" else 404, [json.dumps(models).encode()])

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body | {"path": self.path})
        self.server.before_answer()
        if self.server.scripted:
            return self.reply(*self.server.scripted.pop(0))
        self.reply(200, answer(body, is_chat="messages" in body))

    def reply(self, status: int, pieces: list[bytes | None]):
        """A piece of None cuts the connection."""
        if self.headers["Authorization"] != self.server.authorization:
            status, pieces = 401, [b'{"error": {"message": "wrong key"}}']
        self.send_response(status)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in [*pieces, b""]:
            if piece is None:
                self.close_connection = True
                return
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))


class MockOpenAi(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), OpenAiHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.models = ["first", "second"]
        self.authorization: str | None = None
        self.requests: list[dict] = []
        self.scripted: list[tuple[int, list[bytes | None]]] = []  # Sent before normal answers.
        self.before_answer = lambda: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class MockGrpc:
    def __init__(self, scratch: Path):
        import grpc
        from google.protobuf import descriptor_pb2, message_factory

        descriptors = scratch / "inference.pb"
        command = ["protoc", "-I", PROTO_ROOT, "-o", descriptors, "sluice/v1/inference.proto"]
        subprocess.run(command, check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(descriptors.read_bytes()).file
        self._types = message_factory.GetMessages(files)
        self.requests = []
        self.before_answer = lambda context: None
        handlers = {"ListModels": grpc.unary_unary_rpc_method_handler(self._list_models)}
        for verb in "Chat", "Complete":
            handlers[f"{verb}Stream"] = grpc.unary_stream_rpc_method_handler(
                self._stream, self._types[f"sluice.v1.{verb}Request"].FromString
            )
        service = grpc.method_handlers_generic_handler("sluice.v1.Inference", handlers)
        self._server = grpc.server(ThreadPoolExecutor(8), [service])
        self.url = f"grpc://127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def close(self):
        self._server.stop(0).wait()

    def _encode(self, type_name: str, **fields) -> bytes:
        return self._types[f"sluice.v1.{type_name}"](**fields).SerializeToString()

    def _list_models(self, _request, _context):
        return self._encode("ListModelsResponse", models=[{"id": "first"}])

    def _stream(self, request, context):
        self.requests.append(request)
        self.before_answer(context)
        response = type(request).__name__.replace("Request", "StreamResponse")
        count = request.options.max_tokens
        for _ in range(count):
            yield self._encode(response, choices=[{"text": "a"}])
        yield self._encode(response, choices=[{"finish_reason": "FINISH_REASON_LENGTH"}])
        usage = {"prompt_tokens": PROMPT_TOKENS, "cached_tokens": CACHED_TOKENS}
        yield self._encode(response, usage=usage | {"completion_tokens": count})

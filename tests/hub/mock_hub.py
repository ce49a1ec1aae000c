"""A Hugging Face hub and its storage host on loopback, with faults on demand."""

import hashlib
import json
import ssl
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

REPO = "acme/tiny"
LISTING = "(listing)"  # Stands for the list of files where a request or fault has a file's name.


def is_large(name: str) -> bool:
    return name.endswith((".safetensors", ".bin")) or ".gguf" in name


def etag_of(name: str, data: bytes) -> str:
    if is_large(name):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


@dataclass
class Request:
    host: str  # "hub" or "storage".
    method: str
    name: str
    revision: str
    headers: dict[str, str]


@dataclass
class Fault:
    """Changes the answers for one file: HEAD at the hub, or GET where its bytes are."""

    method: str
    name: str
    times: int = 1000
    status: int | None = None
    headers: dict[str, str | None] = field(default_factory=dict)  # None removes one.
    body: bytes | None = None
    send_only: int | None = None  # Bytes of the body before the connection is cut.
    hold: threading.Event | None = None  # Delays that cut, or else the whole answer, until set.
    ignore_range: bool = False


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        try:
            self.server.hub.answer(self)
        except ConnectionError:
            self.close_connection = True

    do_HEAD = do_GET

    def reply(self, status: int, headers: dict[str, str], body: bytes, fault: Fault | None):
        fault = fault or Fault("", "")
        if fault.hold and fault.send_only is None:
            fault.hold.wait(30)
        if fault.status:
            status, headers, body = fault.status, {}, b"refused"
        self.send_response(status)
        for name, value in ({"Content-Length": str(len(body))} | headers | fault.headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: fault.send_only])
        if fault.send_only is not None:
            self.close_connection = True
            if fault.hold:
                fault.hold.wait(30)


class MockHub:
    def __init__(self, tls: ssl.SSLContext | None = None):
        self.commits: dict[str, dict[str, bytes]] = {}
        self.refs: dict[str, str] = {}
        self.requests: list[Request] = []
        self.faults: list[Fault] = []
        self.is_mirror = False  # A mirror sends no error codes and no redirects.
        self._servers: list[ThreadingHTTPServer] = []
        self.url = self._listen("hub", tls)
        self.storage_url = self._listen("storage", tls)

    def publish(self, files: dict[str, bytes], ref: str = "main") -> str:
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[commit] = files
        self.refs[ref] = commit
        return commit

    def downloads(self, name: str) -> list[Request]:
        """The GET requests for `name` that reached the hub, before any redirect."""
        return [r for r in self.requests if (r.host, r.method, r.name) == ("hub", "GET", name)]

    def close(self):
        for fault in self.faults:
            if fault.hold:
                fault.hold.set()
        while self._servers:
            server = self._servers.pop()
            server.shutdown()
            server.server_close()

    def answer(self, handler: Handler):
        path, _, query = handler.path.partition("?")
        if path.startswith("/api/models/"):
            return self._send_listing(handler, path.removeprefix("/api/models/"))
        repo, _, rest = path[1:].partition("/resolve/")
        revision, _, name = (unquote(part) for part in rest.partition("/"))
        host = handler.server.role
        self.requests.append(Request(host, handler.command, name, revision, dict(handler.headers)))
        commit = self.refs.get(revision, revision)
        if error := self._error(repo, commit, name):
            return handler.reply(*error, b"", self._take_fault(handler.command, name))

        data = self.commits[commit][name]
        etag = f'"{etag_of(name, data)}"'
        headers = {"X-Repo-Commit": commit, "ETag": etag}
        target = f"/{repo}/resolve/{commit}/{quote(name)}?redirected"
        if query or self.is_mirror:
            return self._send_file(handler, name, data, headers if host == "hub" else {})
        if is_large(name):
            headers |= {"ETag": 'W/"of-the-redirect"', "X-Linked-Etag": etag}
            headers |= {"X-Linked-Size": str(len(data)), "Location": self.storage_url + target}
            fault = self._take_fault("HEAD", name) if handler.command == "HEAD" else None
            return handler.reply(302, headers, b"Found", fault)
        handler.reply(307, {"X-Repo-Commit": commit, "Location": target}, b"Moved", None)

    def _error(self, repo: str, commit: str, name: str) -> tuple[int, dict[str, str]] | None:
        if repo != REPO:
            error = 401, {"X-Error-Code": "RepoNotFound"}
        elif commit not in self.commits:
            error = 404, {"X-Error-Code": "RevisionNotFound"}
        elif name != LISTING and name not in self.commits[commit]:
            error = 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
        else:
            return None
        return (404, {}) if self.is_mirror else error

    def _send_listing(self, handler: Handler, path: str):
        repo, _, revision = (unquote(part) for part in path.partition("/revision/"))
        self.requests.append(Request("hub", "GET", LISTING, revision, dict(handler.headers)))
        commit = self.refs.get(revision, revision)
        if error := self._error(repo, commit, LISTING):
            return handler.reply(*error, b"", None)
        listing = {"sha": commit, "siblings": [{"rfilename": n} for n in self.commits[commit]]}
        self._send_file(handler, LISTING, json.dumps(listing).encode(), {})

    def _send_file(self, handler: Handler, name: str, data: bytes, headers: dict[str, str]):
        fault = self._take_fault(handler.command, name)
        if fault and fault.body is not None:
            data = fault.body
        if "Range" not in handler.headers or (fault and fault.ignore_range):
            return handler.reply(200, headers, data, fault)
        first, last = handler.headers["Range"].removeprefix("bytes=").split("-")
        start, end = int(first), int(last) + 1 if last else len(data)
        if start >= len(data):
            return handler.reply(416, headers, b"", fault)
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
        handler.reply(206, headers, data[start:end], fault)

    def _take_fault(self, method: str, name: str) -> Fault | None:
        for fault in self.faults:
            if (fault.method, fault.name) == (method, name) and fault.times > 0:
                fault.times -= 1
                return fault
        return None

    def _listen(self, role: str, tls: ssl.SSLContext | None) -> str:
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub, server.role = self, role
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._servers.append(server)
        return f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"

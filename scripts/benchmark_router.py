#!/usr/bin/env python3
"""Measures sluice-router over a worker that only emits ids, as docs/performance.md reports.

It needs `cmake --build build --target programs id_worker`. Everything stays on loopback.
"""

import argparse
import json
import os
import re
import resource
import select
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from measuring import BIN_DIR, FREE_PORTS, SLUICE, cpu_seconds, listening, memory_bytes

ONE_TOKEN = b'"delta":{"content":"a"}'
END_OF_CHUNKS = b"\r\n0\r\n\r\n"
PATIENCE = 120

Figures = dict[str, float]


@dataclass
class Router:
    pid: int
    http_address: str
    grpc_address: str

    def connect(self) -> socket.socket:
        host, port = self.http_address.split(":")
        return socket.create_connection((host, int(port)), PATIENCE)

    def get(self, path: str) -> bytes:
        """The whole reply, over a new connection."""
        with self.connect() as client, client.makefile("rb") as reply:
            client.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
            return reply.read()

    def outputs(self) -> int:
        """How many events with output it has sent, by its own count."""
        pattern = rb"(?:time_to_first_token|inter_token_latency)_seconds_count (\d+)"
        return sum(map(int, re.findall(pattern, self.get("/metrics"))))


@contextmanager
def cluster(step_ms: int) -> Iterator[Router]:
    with (
        listening(BIN_DIR / "../tests/id_worker", "--step-ms", step_ms) as (_, worker),
        listening(
            BIN_DIR / "sluice-router",
            f"--workers={worker['grpc']}",
            *FREE_PORTS,
            stderr=subprocess.DEVNULL,
        ) as (pid, addresses),
    ):
        router = Router(pid, addresses["http"], addresses["grpc"])
        deadline = time.monotonic() + PATIENCE
        while b" 200 " not in router.get("/health"):
            assert time.monotonic() < deadline, "the router did not become ready"
            time.sleep(0.02)
        yield router


def chat_request(tokens: int) -> bytes:
    body = json.dumps(
        {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": tokens, "stream": True}
    )
    head = f"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n"
    return (head + body).encode()


def open_streams(router: Router, count: int, tokens: int, stack: ExitStack) -> list[socket.socket]:
    clients = [stack.enter_context(router.connect()) for _ in range(count)]
    for client in clients:
        client.sendall(chat_request(tokens))
    return clients


def receive(client: socket.socket, until: bytes) -> bytes:
    received = b""
    while until not in received:
        piece = client.recv(1 << 16)
        assert piece, received
        received += piece
    return received


def read_streams(clients: list[socket.socket], tokens: int) -> int:
    """Checks that each token had an event of its own. Returns how many reads that took."""
    replies = {client.fileno(): bytearray() for client in clients}
    reads = 0
    with select.epoll() as poller:
        for descriptor in replies:
            poller.register(descriptor, select.EPOLLIN)
        while replies:
            ready = poller.poll(PATIENCE)
            assert ready, "the streams have stalled"
            reads += len(ready)
            for descriptor, _ in ready:
                piece = os.read(descriptor, 1 << 16)
                assert piece, "the router closed a stream"
                replies[descriptor] += piece
                if piece.endswith(END_OF_CHUNKS):
                    poller.unregister(descriptor)
                    assert replies.pop(descriptor).count(ONE_TOKEN) == tokens
    return reads


def http_events(streams: int, step_ms: int, tokens: int) -> Figures:
    with cluster(step_ms) as router, ExitStack() as stack:
        before = cpu_seconds(router.pid)
        reads = read_streams(open_streams(router, streams, tokens, stack), tokens)
        seconds = cpu_seconds(router.pid) - before
    name = "1 stream" if streams == 1 else f"{streams} streams"
    return {
        f"HTTP, {name}: events per CPU second": streams * tokens / seconds,
        f"HTTP, {name}: events per read": streams * tokens / reads,
    }


def grpc_events(streams: int, step_ms: int, tokens: int) -> Figures:
    with cluster(step_ms) as router:
        before = cpu_seconds(router.pid)
        load = [f"--max-concurrency={streams}", f"--num-prompts={streams}", "--num-warmups=0"]
        sizes = ["--endpoint=chat", "--input-len=1", f"--output-len={tokens}"]
        url = f"--url=grpc://{router.grpc_address}"
        command = [str(SLUICE), "bench", url, *load, *sizes]
        subprocess.run(command, check=True, capture_output=True)
        seconds = cpu_seconds(router.pid) - before
        assert router.outputs() == streams * tokens
    return {f"gRPC, {streams} streams: events per CPU second": streams * tokens / seconds}


def latency(samples: int = 300, step_ms: int = 5) -> Figures:
    """Upper bounds on what the router adds: the worker's and this client's time are in them."""
    first_tokens, later_tokens = [], []
    with cluster(step_ms) as router, router.connect() as client:
        for _ in range(samples):
            start = time.monotonic()
            client.sendall(chat_request(1))
            receive(client, END_OF_CHUNKS)
            first_tokens.append(1e3 * (time.monotonic() - start))
            time.sleep(step_ms / 1e3)
    # A token is timed from the last step, so steps must be much longer than any delay.
    with cluster(4 * step_ms) as router, router.connect() as client:
        client.sendall(chat_request(samples))
        receive(client, ONE_TOKEN)
        for _ in range(samples // 2):
            receive(client, ONE_TOKEN)
            later_tokens.append(1e3 * time.monotonic() % (4 * step_ms))
    return {
        "Request of one token, round trip, median ms": statistics.median(first_tokens),
        "From the worker's step to the client, median ms": statistics.median(later_tokens),
    }


def many_streams(streams: int = 5000, step_ms: int = 1000, probes: int = 300) -> Figures:
    with cluster(step_ms) as router, ExitStack() as stack:
        before = memory_bytes(router.pid, "VmRSS")
        for client in open_streams(router, streams, 1000, stack):
            receive(client, ONE_TOKEN)
        waits = []
        for _ in range(probes):
            start = time.monotonic()
            assert b" 200 " in router.get("/health")
            waits.append(1e3 * (time.monotonic() - start))
            time.sleep(0.01)
        grown = memory_bytes(router.pid, "VmRSS") - before
        assert f"requests_in_flight {streams}\n".encode() in router.get("/metrics")
    return {
        f"{streams} open streams: kB each": grown / streams / 1e3,
        f"{streams} open streams: /health, median ms": statistics.median(waits),
        f"{streams} open streams: /health, slowest ms": max(waits),
    }


MEASURES: dict[str, Callable[[], Figures]] = {
    "http": lambda: http_events(streams=256, step_ms=20, tokens=200),
    "http-16": lambda: http_events(streams=16, step_ms=5, tokens=600),
    "http-1": lambda: http_events(streams=1, step_ms=2, tokens=1500),
    "grpc": lambda: grpc_events(streams=256, step_ms=20, tokens=200),
    "latency": latency,
    "streams": many_streams,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    options = parser.parse_args()
    most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    results: dict[str, list[float]] = {}
    for _ in range(options.rounds):
        for name in options.only:
            for figure, value in MEASURES[name]().items():
                results.setdefault(figure, []).append(value)
    print("| Measure | Median | Lowest | Highest |\n|---|---|---|---|")
    for figure, values in results.items():
        summary = (statistics.median(values), min(values), max(values))
        cells = (f"{value:,.0f}" if value >= 100 else f"{value:.2f}" for value in summary)
        print(f"| {figure} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

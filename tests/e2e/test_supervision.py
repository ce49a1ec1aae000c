"""What orchestrators and long-lived clients rely on: pings, health and the share of processors."""

import os
import socket
import struct
import time

from programs import (
    COMPLETIONS,
    FREE_PORTS,
    PATIENCE,
    Server,
    start_router,
    start_worker,
    wait_until,
)

# HTTP/2's frame types and flags.
HEADERS, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 1, 4, 6, 7, 8
ACK, END_HEADERS = 1, 4
SHORTEST_PING_INTERVAL = 5


def frame(kind, flags=0, payload=b"", stream=0):
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload


class SilentCall:
    """A gRPC call on which nothing is said. gRPC's own client cannot be made to ping at will."""

    def __init__(self, cleanup, address, method):
        host, port = address.rsplit(":", 1)
        self.socket = cleanup.enter_context(socket.create_connection((host, int(port)), PATIENCE))
        self.reader = cleanup.enter_context(self.socket.makefile("rb"))
        self.received = []
        self.exchange(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        headers = {":method": "POST", ":scheme": "http", ":path": method, ":authority": address}
        headers |= {"content-type": "application/grpc", "te": "trailers"}
        block = "".join(
            f"\0{len(key):c}{key}{len(value):c}{value}" for key, value in headers.items()
        )
        self.exchange(frame(HEADERS, END_HEADERS, block.encode(), stream=1))
        # Making room for the call's message restarts the server's count of pings.
        room = (WINDOW_UPDATE, 0, 1)
        wait_until(lambda: self.exchange(b"") and room in self.received, "the call is taken")

    def exchange(self, sent):
        """Gives "ok" once the server has read `sent`, or its reason for going away."""
        self.socket.sendall(sent + frame(SETTINGS))
        while True:
            head, *rest = struct.unpack(">IBI", self.reader.read(9))
            self.received.append(received := (head & 0xFF, *rest))
            payload = self.reader.read(head >> 8)
            if received == (SETTINGS, ACK, 0):
                return "ok"
            if received == (GOAWAY, 0, 0):
                return payload[8:].decode()
            if received == (SETTINGS, 0, 0):
                self.socket.sendall(frame(SETTINGS, ACK))

    def ping(self):
        return self.exchange(frame(PING, payload=bytes(8)))


def test_a_silent_call_may_be_pinged_every_few_seconds(cleanup, tiny_model):
    worker = cleanup.enter_context(start_worker(tiny_model, "--threads", 1))
    router = cleanup.enter_context(start_router([worker.grpc_address]))
    calls = [
        SilentCall(cleanup, worker.grpc_address, "/sluice.v1.Worker/Generate"),
        SilentCall(cleanup, router.grpc_address, "/sluice.v1.Inference/CompleteStream"),
    ]
    # gRPC forgives two early pings in all. With those spent, one interval stands for any number.
    assert [call.ping() for call in calls * 3] == ["ok"] * 6
    time.sleep(SHORTEST_PING_INTERVAL + 0.2)
    assert [[call.ping(), call.ping()] for call in calls] == [["ok", "too_many_pings"]] * 2


def test_health_fails_when_a_step_makes_no_progress(cleanup, slow_model):
    # Half a layer of this prompt takes many seconds.
    flags = ["--load-format", "dummy", "--threads", 1, "--max-num-batched-tokens", 30_000]
    worker = cleanup.enter_context(start_worker(slow_model, *flags, "--stall-timeout", 1))
    router = cleanup.enter_context(start_router([worker.grpc_address], "--failover-timeout", 0))
    wait_until(lambda: router.get("/health").status == 200, "the router is healthy")
    assert router.post(COMPLETIONS, prompt=[5] * 30_000, max_tokens=1).status == 503
    wait_until(lambda: router.get("/health").status == 503, "the router is unhealthy")
    assert worker.process.wait(PATIENCE) == 1
    assert "made no progress for 1 s" in worker.log


def test_the_default_thread_count_follows_the_affinity(tiny_model):
    one_cpu = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    with Server("sluice-worker", "--model", tiny_model, *FREE_PORTS, launcher=one_cpu) as worker:
        assert " 1 thread" in worker.log

"""Holds a router and three workers at twice their capacity while clients and workers misbehave.

Every request must get a calm server's answer or a clear refusal, and afterwards the router and the
worker that is never restarted must hold no more than they did after a warm-up.
"""

import argparse
import os
import random
import re
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

# Before gRPC is imported: its fork handlers are of no use to children that exec at once.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

from chaos_cluster import IN_FLIGHT, MODEL_FLAGS, WORKERS, Cluster, scrape, write_model
from chaos_networks import Loopback
from chaos_streams import Answer, Stream
from programs import PATIENCE, Server, start_serve
from soak_clients import OUTCOMES, Client, draw_request

RUNNING, QUEUED = 2, 2  # Sequences, on each worker.
CAPACITY = WORKERS * (RUNNING + QUEUED)
WORKER_FLAGS = [f"--max-num-seqs={RUNNING}", f"--max-queued-requests={QUEUED}"]
# Small, so that the warm-up touches all of it and sequences are also chunked and preempted.
WORKER_FLAGS += ["--kv-cache-tokens=256", "--max-num-batched-tokens=48"]
WORKER_FLAGS += ["--memory-bandwidth=10"]  # Or it takes memory and threads now and then to measure.
ROUTER_FLAGS = [
    f"--worker-timeout={PATIENCE}",
    f"--failover-timeout={PATIENCE}",
    "--max-retries=20",
]

# Workers run only for a slice of each period, as under a container's CPU limit. That keeps their
# queues full while the machine stays mostly free.
SLICE, PERIOD = 0.01, 0.1
PAUSE_AFTER_OVERLOAD = 0.25
REQUESTS_ON_A_CHANNEL = 25
FAULTS = ("kill", "drain")
SAMPLES = 12


class Holdings(NamedTuple):
    """Of one process."""

    mebibytes: float  # Resident and not backed by a file.
    descriptors: int
    threads: int

    @staticmethod
    def of(server: Server) -> "Holdings":
        folder = Path(f"/proc/{server.process.pid}")
        status = dict(re.findall(r"(\w+):\s+(\d+)", (folder / "status").read_text()))
        descriptors = len(os.listdir(folder / "fd"))
        return Holdings(int(status["RssAnon"]) / 1024, descriptors, int(status["Threads"]))


# The pools of gRPC and of the grammar compiler add a thread when all theirs are busy, and keep it.
TOLERANCE = Holdings(mebibytes=3, descriptors=0, threads=4)


class Soak:
    def __init__(self, cluster: Cluster, cases: Sequence[tuple[Stream, Answer]], seed: int):
        self.tally: Counter[str] = Counter()  # Of outcomes and faults.
        self.failures: list[str] = []
        self._cluster = cluster
        self._cases = cases
        self._rng = random.Random(seed)
        self._router = cluster.routers[0]
        self._steady_worker = cluster.reachable_workers()[0]
        self._lock = threading.Lock()

    def holdings(self) -> list[Holdings]:
        return [Holdings.of(self._router), Holdings.of(self._steady_worker)]

    def requests(self) -> int:
        return sum(self.tally[outcome] for outcome in OUTCOMES)

    def print_row(self, moment: str) -> None:
        holdings = self.holdings()  # Before the scrapes open connections.
        refused = self.tally["overload"] / max(self.requests(), 1)
        kv_use = self._steady_worker.metric("sluice_kv_cache_usage_perc")
        load = f"{self.requests():9} {refused:8.0%} {scrape(self._router)[IN_FLIGHT]:10}"
        print(f"{moment:<10}{load} {kv_use:7.0%}{cells(holdings)}", flush=True)

    def _be_a_client(self, choices: int, rng: random.Random, over: threading.Event) -> None:
        cases = [case for case in self._cases if case[0].options["n"] == choices]
        while not over.is_set():
            with closing(Client(self._router, rng)) as client:
                for request, expected in rng.choices(cases, k=REQUESTS_ON_A_CHANNEL):
                    try:
                        outcome = client.play(request, expected)
                    except Exception as error:
                        self.failures.append(f"{error!r}\n  for {request}")
                        return
                    with self._lock:
                        self.tally[outcome] += 1
                    if over.wait(PAUSE_AFTER_OVERLOAD if outcome == "overload" else 0):
                        return

    @contextmanager
    def _clients(self) -> Iterator[None]:
        """Each keeps to one number of choices, and together they ask for twice the capacity."""
        sizes = [3, 2, 2]
        sizes += [1] * (2 * CAPACITY - sum(sizes))
        over = threading.Event()
        with ThreadPoolExecutor(len(sizes)) as threads, ExitStack() as end:
            end.callback(over.set)
            clients = [
                threads.submit(self._be_a_client, size, random.Random(self._rng.random()), over)
                for size in sizes
            ]
            yield
        for client in clients:
            client.result()

    def _hold_workers_back(self) -> None:
        processes = [worker.process for worker in self._cluster.reachable_workers().values()]
        with ExitStack() as pause:
            for process in processes:
                pause.callback(process.send_signal, signal.SIGCONT)
                process.send_signal(signal.SIGSTOP)
            time.sleep(PERIOD - SLICE)

    def load(self, done: Callable[[], bool], fault_interval: float, row_interval: float) -> None:
        """Until `done` or a failure. One worker at a time is struck, and never the first."""
        faults = cycle(FAULTS)
        start = last_fault = last_row = time.monotonic()
        with self._clients():
            while not self.failures and not done():
                self._hold_workers_back()
                time.sleep(SLICE)
                now = time.monotonic()
                whole = len(self._cluster.reachable_workers()) == WORKERS
                if whole and now - last_fault > fault_interval:
                    fault, last_fault = next(faults), now
                    self._cluster.strike(fault, self._rng.randrange(1, WORKERS), ExitStack())
                    self.tally[fault] += 1
                if now - last_row > row_interval:
                    last_row += row_interval
                    self.print_row(f"{now - start:.0f} s")
        self._cluster.settle()

    def level_at_rest(self) -> list[Holdings]:
        """The least seen in the time that both programs take to give memory back."""
        readings = []
        for _ in range(15):
            time.sleep(0.1)
            readings.append(self.holdings())
        return [Holdings(*map(min, *process)) for process in zip(*readings, strict=True)]

    def wait_for_level(self, limits: list[Holdings]) -> None:
        deadline = time.monotonic() + PATIENCE
        while excess := [
            f"the {name}'s {field} stayed at {value:g}, above {most:g}"
            for name, held, limit in zip(["router", "worker"], self.holdings(), limits, strict=True)
            for field, value, most in zip(Holdings._fields, held, limit, strict=True)
            if value > most
        ]:
            if time.monotonic() > deadline:
                self.failures += excess
                return
            time.sleep(0.1)


def holds_freed_memory(server: Server) -> bool:
    """As AddressSanitizer does."""
    return "libasan" in Path(f"/proc/{server.process.pid}/maps").read_text()


def cells(processes: list[Holdings]) -> str:
    return "".join(f" {p.mebibytes:11.1f} {p.descriptors:4} {p.threads:8}" for p in processes)


def answer_calmly(model: Path, requests: list[Stream]) -> list[Answer]:
    with start_serve(model, *MODEL_FLAGS) as calm, closing(Client(calm, random.Random())) as client:
        return [client.answer(request) for request in requests]


def run(seconds: float, seed: int = 1, kinds: int = 300, warm_up: int = 2000) -> Soak:
    """The load lasts `seconds`, and on until every outcome and fault has come up in it."""
    rng = random.Random(seed)
    requests = [draw_request(rng) for _ in range(kinds)]
    fault_interval = min(10, seconds / 3)
    with ExitStack() as cleanup:
        model = Path(cleanup.enter_context(tempfile.TemporaryDirectory())) / "model"
        write_model(model)
        cases = list(zip(requests, answer_calmly(model, requests), strict=True))
        cluster = Cluster(model, Loopback(cleanup), cleanup, WORKER_FLAGS, ROUTER_FLAGS, routers=1)
        cluster.settle()
        soak = Soak(cluster, cases, seed)
        columns = "".join(f" {name + ' MiB':>11}  fds  threads" for name in ["router", "worker"])
        print(f"{'':10} requests  refused  in flight  KV use{columns}")
        soak.print_row("cold")

        soak.load(lambda: soak.requests() >= warm_up, fault_interval, float("inf"))
        levels = soak.level_at_rest()
        soak.print_row("warm")
        soak.tally.clear()

        start = time.monotonic()

        def done() -> bool:
            overtime = time.monotonic() - start - seconds
            missing = [name for name in [*OUTCOMES, *FAULTS] if not soak.tally[name]]
            assert overtime < PATIENCE, f"these never came up: {missing}"
            return overtime > 0 and not missing

        soak.load(done, fault_interval, max(seconds / SAMPLES, 1))
        limits = [Holdings(*map(sum, zip(level, TOLERANCE, strict=True))) for level in levels]
        if holds_freed_memory(cluster.routers[0]):
            limits = [limit._replace(mebibytes=float("inf")) for limit in limits]
        soak.level_at_rest()
        soak.wait_for_level(limits)
        soak.print_row("at rest")
        print(f"{'allowed':<28} {0:10} {0:7.0%}{cells(limits)}")
        soak.tally["failovers"] = cluster.failovers()
    return soak


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float, nargs="?", default=1800)
    parser.add_argument("--seed", type=int, default=1)
    soak = run(**vars(parser.parse_args()))
    print(", ".join(f"{name} {count}" for name, count in soak.tally.most_common()))
    if soak.failures:
        sys.exit("\n".join(["Failed:", *soak.failures]))
    print("Passed.")

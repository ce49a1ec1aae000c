"""Streams through two routers while three workers are killed, frozen, drained and cut off.

A seed fixes the requests, the faults and how far into the streams each strikes. The streams run in
rounds. A round counts only if its first fault is seen to have moved a sequence that had already
produced tokens, and is played again with an earlier fault until it has, so no machine is fast or
slow enough to pass without failovers. Every answer, replays included, must equal that of an
undisturbed server.
"""

import argparse
import os
import random
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

# Before gRPC is imported: its fork handlers are of no use to children that exec at once.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

from chaos_cluster import (
    MODEL_FLAGS,
    PARTITIONS,
    RUNNING,
    SIGNALS,
    WORKERS,
    Cluster,
    scrape,
    write_model,
)
from chaos_networks import Loopback, Namespaces
from chaos_streams import Answer, Stream
from programs import PATIENCE, Server, start_serve

ROUTERS = 2
STREAMS_IN_A_ROUND = 25
MOST_REPLAYS = 20

# So tight that sequences are also chunked, queued and preempted.
WORKER_FLAGS = ["--max-num-batched-tokens=48", "--max-num-seqs=8"]
ROUTER_FLAGS = ["--worker-timeout=1.5", f"--failover-timeout={PATIENCE}", "--max-retries=20"]

GENERATED = "sluice_generation_tokens_total"
RESUMED = "sluice_resumed_requests_total"


@dataclass
class Blow:
    fault: str
    after_tokens: int  # That the victim has generated since the previous blow.
    preference: list[int]  # Among the workers that qualify.


class Round:
    """One attempt to strike a set of streams."""

    def __init__(self, cluster: Cluster, streams: Sequence[Stream], clients: ThreadPoolExecutor):
        self._cluster = cluster
        self._baseline = self._scrape_workers()
        self._requests_after = cluster.requests() + len(streams)
        self.answers = [
            clients.submit(stream.run, cluster.routers[i % ROUTERS], uuid.uuid4().hex)
            for i, stream in enumerate(streams)
        ]

    def _scrape_workers(self) -> dict[Server, Counter[str]]:
        return {worker: scrape(worker) for worker in self._cluster.reachable_workers().values()}

    def _growth(self, worker: Server, series: Counter[str], name: str) -> int:
        return series[name] - self._baseline.get(worker, Counter())[name]

    def _while_streaming(self, attempt: Callable[[], bool]) -> bool:
        """Whether `attempt` succeeded before the streams were over."""
        while not all(answer.done() for answer in self.answers):
            if attempt():
                return True
            time.sleep(0.002)
        return False

    def _try_to_strike(self, blow: Blow, until: ExitStack) -> bool:
        workers = self._cluster.reachable_workers()
        for index in filter(workers.__contains__, blow.preference):
            series = scrape(workers[index])
            generated = self._growth(workers[index], series, GENERATED)
            if series[RUNNING] > 0 and generated >= blow.after_tokens:
                self._cluster.strike(blow.fault, index, until)
                return True
        return False

    def _resumed(self) -> bool:
        return any(self._growth(w, series, RESUMED) for w, series in self._scrape_workers().items())

    def deal(self, blow: Blow) -> bool:
        """Whether a sequence then went on elsewhere from the middle of its output."""
        with ExitStack() as fault:
            if not self._while_streaming(lambda: self._try_to_strike(blow, fault)):
                return False
            moved = self._while_streaming(self._resumed) or self._resumed()
        # More blows may leave no worker up, and a request that arrived then would be refused.
        self._while_streaming(lambda: self._cluster.requests() == self._requests_after)
        self._baseline = self._scrape_workers()
        return moved


def play(
    cluster: Cluster, streams: Sequence[Stream], expected: Sequence[Answer], blows: Sequence[Blow]
) -> Counter[str]:
    """The first blow must move a sequence. The others fall on a cluster that is recovering."""
    tally: Counter[str] = Counter()
    for _ in range(MOST_REPLAYS):
        cluster.settle()
        failovers = cluster.failovers()
        with ThreadPoolExecutor(len(streams)) as clients:
            attempt = Round(cluster, streams, clients)
            moved = [attempt.deal(blow) for blow in blows]
        for stream, answer, undisturbed in zip(streams, attempt.answers, expected, strict=True):
            assert answer.result() == undisturbed, f"under {blows}, the answer to {stream} changed"
        failovers = cluster.failovers() - failovers
        tally.update(streams=len(streams), failovers=failovers, aftershocks=sum(moved[1:]))
        if moved[0] and failovers > 0:
            return tally + Counter([blows[0].fault])
        tally.update(replays=1)
        blows[0].after_tokens = blows[0].after_tokens // 2 + 1
    raise AssertionError(f"{blows[0]} never moved a sequence")


def run(seed: int, rounds: int, longest: int, partitions: bool = False) -> Counter[str]:
    """Returns how often each fault struck, and what else was counted."""
    rng = random.Random(seed)
    faults = [*SIGNALS, *(PARTITIONS if partitions else ())]
    rng.shuffle(faults)
    streams = [Stream.draw(rng, longest) for _ in range(rounds * STREAMS_IN_A_ROUND)]

    def draw_blow(fault: str, most_tokens: int) -> Blow:
        return Blow(fault, rng.randint(8, most_tokens), rng.sample(range(WORKERS), WORKERS))

    with ExitStack() as cleanup:
        model = Path(cleanup.enter_context(tempfile.TemporaryDirectory())) / "model"
        write_model(model)
        network = Namespaces(cleanup) if partitions else Loopback(cleanup)
        with start_serve(model, *MODEL_FLAGS) as server, ThreadPoolExecutor(16) as clients:
            expected = list(clients.map(lambda each: each.run(server, uuid.uuid4().hex), streams))
        tally = Counter(finish for answer in expected for finish in answer.finishes)

        cluster = Cluster(model, network, cleanup, WORKER_FLAGS, ROUTER_FLAGS, ROUTERS)
        for number in range(rounds):
            blows = [draw_blow(faults[number % len(faults)], 2 * longest)]
            blows += [draw_blow(rng.choice(faults), 32) for _ in range(rng.randint(0, 2))]
            part = slice(number * STREAMS_IN_A_ROUND, (number + 1) * STREAMS_IN_A_ROUND)
            tally += play(cluster, streams[part], expected[part], blows)
        cluster.settle()
    return tally


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("--rounds", type=int, default=21, help=f"of {STREAMS_IN_A_ROUND} streams")
    parser.add_argument("--longest", type=int, default=200, help="the most tokens in an answer")
    parser.add_argument("--partitions", action="store_true", help="needs a new network namespace")
    options = parser.parse_args()
    print(f"Seed {options.seed} passed:", dict(sorted(run(**vars(options)).items())))

#!/usr/bin/env python3
"""Measures failover and routing over two real workers, as docs/cluster.md reports.

Everything stays on loopback.
"""

import argparse
import http.client
import json
import os
import random
import re
import signal
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

from measuring import (
    BIN_DIR,
    DEFAULT_MODEL,
    FREE_PORTS,
    cpu_seconds,
    listening,
    report,
    report_heading,
)

PATIENCE = 300
TENANTS, PREFIX_TOKENS, QUESTION_TOKENS, OUTPUT_TOKENS = 16, 512, 16, 16
POOL_TOKENS = 10 * (PREFIX_TOKENS + QUESTION_TOKENS + OUTPUT_TOKENS)
BASELINE, DEFAULT = "round-robin", "cache-aware"
NAME_WIDTH = 56


@dataclass
class Program:
    pid: int
    http_address: str
    grpc_address: str

    def send(self, path: str, body: Any = None) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection(self.http_address, timeout=PATIENCE)
        connection.request("POST" if body else "GET", path, json.dumps(body) if body else None)
        return connection

    def fetch(self, path: str, body: Any = None) -> str:
        with closing(self.send(path, body)) as connection:
            response = connection.getresponse()
            text = response.read().decode()
        if response.status != 200:
            sys.exit(f"{path} answered {response.status}: {text}")
        return text

    def by_replica(self, name: str) -> list[float]:
        samples = re.findall(rf"\nsluice_router_{name}(\S*) (\S+)", self.fetch("/metrics"))
        return [float(value) for _, value in sorted(samples)]

    def wait_for(self, name: str, total: int, interval: float) -> None:
        deadline = time.monotonic() + PATIENCE
        while sum(self.by_replica(name)) < total:
            if time.monotonic() > deadline:
                sys.exit(f"{name} did not reach {total}")
            time.sleep(interval)


@contextmanager
def start(program: str, *flags: str) -> Iterator[Program]:
    with listening(BIN_DIR / program, *FREE_PORTS, "--log-level=error", *flags) as (pid, addresses):
        yield Program(pid, addresses["http"], addresses["grpc"])


@contextmanager
def cluster(options: argparse.Namespace, policy: str) -> Iterator[tuple[Program, list[Program]]]:
    flags = [f"--model={options.model}", f"--threads={options.threads}", "--max-model-len=2048"]
    with ExitStack() as stack:
        workers = [
            stack.enter_context(start("sluice-worker", *flags, f"--kv-cache-tokens={POOL_TOKENS}"))
            for _ in range(2)
        ]
        addresses = ",".join(worker.grpc_address for worker in workers)
        router = stack.enter_context(
            start("sluice-router", f"--workers={addresses}", f"--routing-policy={policy}")
        )
        router.wait_for("worker_up", 2, interval=0.01)
        yield router, workers


def fail_over(options: argparse.Namespace, fault: signal.Signals) -> tuple[float, float]:
    """Seconds from the signal until the stream is sent again, and until its next token."""
    body = {"prompt": "Once upon a time", "max_tokens": 1000, "ignore_eos": True, "stream": True}
    with (
        cluster(options, DEFAULT) as (router, workers),
        closing(router.send("/v1/completions", body)) as connection,
    ):
        events = filter(bytes.strip, connection.getresponse())
        for _ in range(random.randrange(8, 24)):
            next(events)
        victim = workers[router.by_replica("worker_sequences_in_flight").index(1)]
        signalled = time.monotonic()
        os.kill(victim.pid, fault)
        router.wait_for("worker_sequences_total", 2, interval=0.001)
        resent = time.monotonic()
        router.wait_for("failovers_total", 1, interval=0.005)
        return resent - signalled, time.monotonic() - signalled


def make_prompts(count: int, shared: bool, seed: int) -> list[list[int]]:
    generator = random.Random(seed)

    def tokens(length: int) -> list[int]:
        return generator.choices(range(100, 1000), k=length)

    prefixes = [tokens(PREFIX_TOKENS) for _ in range(TENANTS)]
    return [
        (generator.choice(prefixes) if shared else tokens(PREFIX_TOKENS)) + tokens(QUESTION_TOKENS)
        for _ in range(count)
    ]


def serve_all(
    options: argparse.Namespace, policy: str, prompts: list[list[int]]
) -> dict[str, float]:
    """From empty caches, with a fixed number of requests open."""
    with cluster(options, policy) as (router, workers):

        def cached_tokens(prompt: list[int]) -> int:
            body = {"prompt": prompt, "max_tokens": OUTPUT_TOKENS, "ignore_eos": True}
            usage = json.loads(router.fetch("/v1/completions", body))["usage"]
            return int(usage["prompt_tokens_details"]["cached_tokens"])

        cpu_before, began = [cpu_seconds(worker.pid) for worker in workers], time.monotonic()
        with ThreadPoolExecutor(options.concurrency) as clients:
            cached = sum(clients.map(cached_tokens, prompts))
        seconds = time.monotonic() - began
        cpu = max(
            cpu_seconds(w.pid) - before for w, before in zip(workers, cpu_before, strict=True)
        )
        most = max(router.by_replica("worker_sequences_total"))
    return {
        "requests/s": len(prompts) / seconds,
        "requests/s of the busier CPU": len(prompts) / cpu,
        "% of requests on the busier worker": 100 * most / len(prompts),
        "% of prefix tokens cached": 100 * cached / (PREFIX_TOKENS * len(prompts)),
    }


def report_failover(options: argparse.Namespace) -> None:
    for fault, times in [(signal.SIGKILL, 7), (signal.SIGSTOP, 2)]:
        trials = [fail_over(options, fault) for _ in range(times * options.rounds)]
        report(
            f"{fault.name} to sent again, ms", [1000 * resent for resent, _ in trials], NAME_WIDTH
        )
        report(
            f"{fault.name} to next token, ms", [1000 * resumed for _, resumed in trials], NAME_WIDTH
        )


def report_routing(options: argparse.Namespace, traffic: str) -> None:
    shared = traffic == "shared"
    runs: dict[str, list[dict[str, float]]] = {BASELINE: [], DEFAULT: []}
    for seed in range(options.rounds):
        prompts = make_prompts(160 if shared else 40, shared, seed)
        for policy in sorted(runs, reverse=seed % 2 == 1):
            runs[policy].append(serve_all(options, policy, prompts))
    for policy, rounds in runs.items():
        for name in rounds[0]:
            report(
                f"{traffic}, {policy}, {name}", [figures[name] for figures in rounds], NAME_WIDTH
            )
    for name in ["requests/s", "requests/s of the busier CPU"]:
        pairs = zip(runs[DEFAULT], runs[BASELINE], strict=True)
        report(
            f"{traffic}, ratio of {name}",
            [ours[name] / base[name] for ours, base in pairs],
            NAME_WIDTH,
        )


def main() -> None:
    parts = ["failover", "shared", "unshared"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--threads", type=int, default=1, help="of each worker")
    parser.add_argument("--concurrency", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    report_heading(NAME_WIDTH)
    for part in [options.only] if options.only else parts:
        if part == "failover":
            report_failover(options)
        else:
            report_routing(options, part)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Measures `sluice serve` beside a llama.cpp-style server, in alternating rounds over HTTP.

docs/bench.md describes the workloads.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from compare_report import PEER, SLUICE, plot, table
from compare_servers import cpu_seconds, serve_peer, serve_sluice
from compare_workloads import WORKLOADS, Client, ComparisonError, Figures, Model, read_model
from measuring import bench

# What a waiting server may use while the other is measured: a share of one core, and a moment in
# which its threads still spin after their last step.
IDLE_SHARE = 0.03
IDLE_GRACE_SECONDS = 0.1

ScopedFlags = tuple[re.Pattern[str], list[str]]


def scoped_flags(text: str) -> ScopedFlags:
    pattern, flags = ("", text) if text.startswith("-") else text.partition(":")[::2]
    try:
        if flags:
            return re.compile(pattern), shlex.split(flags)
    except (re.error, ValueError) as error:
        raise argparse.ArgumentTypeError(f"{text!r}: {error}") from None
    raise argparse.ArgumentTypeError(f"{text!r} is neither FLAGS nor PATTERN:FLAGS")


def flags_for(scoped: list[ScopedFlags], subject: str) -> list[str]:
    return [flag for pattern, flags in scoped if pattern.search(subject) for flag in flags]


def workload_names(text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(WORKLOADS):
        raise argparse.ArgumentTypeError(f"{min(unknown)!r} is not one of {', '.join(WORKLOADS)}")
    return [name for name in WORKLOADS if name in text.split(",")]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", type=Path, help="GGUF files; long and stall run only on the first")
    add("--peer", type=Path, help="the other server's program; without it Sluice runs alone")
    for side in "peer", "sluice":
        add(
            f"--{side}-flags",
            type=scoped_flags,
            action="append",
            default=[],
            metavar="[PATTERN:]FLAGS",
            help="repeatable; added where the regular expression is found in MODEL/WORKLOAD",
        )
    add("--also-without", metavar="FLAG", help="measures the peer's startup without this flag too")
    add("--workloads", type=workload_names, default=list(WORKLOADS), help=",".join(WORKLOADS))
    add("--rounds", type=positive, default=5)
    add("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    add("--json", type=Path, help="saves every round here; without models, is read instead")
    add("--svg", type=Path, help="saves the plot here")
    options = parser.parse_args()
    if not options.models and not options.json:
        parser.error("give GGUF files to measure, or --json to report on an earlier run")
    if len({path.stem for path in options.models}) < len(options.models):
        parser.error("two models have the same file name")
    if options.peer and not shutil.which(options.peer):
        parser.error(f"--peer {options.peer} is not a program")
    return options


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except ComparisonError as error:
        raise ComparisonError(f"{subject}: {error}") from None
    except subprocess.CalledProcessError as error:
        causes = json.loads(error.output or "{}").get("errors", "see above")
        raise ComparisonError(f"{subject}: sluice bench failed: {causes}") from None


@contextmanager
def kept_idle(clients: dict[str, Client]) -> Iterator[None]:
    start = time.monotonic()
    before = {side: cpu_seconds(client.server.pid) for side, client in clients.items()}
    yield
    seconds = time.monotonic() - start
    for side, client in clients.items():
        used = cpu_seconds(client.server.pid) - before[side]
        if used > IDLE_GRACE_SECONDS + IDLE_SHARE * seconds:
            raise ComparisonError(f"{side} should be idle, but ran {used:.1f} s of {seconds:.1f}")


class Trial:
    """One workload on one model. It adds to the results as it goes."""

    def __init__(self, options: argparse.Namespace, model: Model, name: str, results: Any) -> None:
        self.options = options
        self.model = model
        self.workload = WORKLOADS[name]
        self.subject = f"{model.path.stem}/{name}"
        self.figures = results["figures"].setdefault(model.path.stem, {})
        self.flags = {SLUICE: flags_for(options.sluice_flags, self.subject)}
        if options.peer and self.workload.with_peer:
            flags = self.flags[PEER] = flags_for(options.peer_flags, self.subject)
            if self.workload.restarts and options.also_without in flags:
                fewer = [flag for flag in flags if flag != options.also_without]
                self.flags[f"{PEER} without `{options.also_without}`"] = fewer
        results["flags"][self.subject] = self.flags

    def start(self, side: str, stack: ExitStack) -> Client:
        serve = serve_sluice if side == SLUICE else partial(serve_peer, self.options.peer)
        with blaming(f"{self.subject}, {side}"):
            server = serve(self.model.path, self.workload, self.options.threads, self.flags[side])
            client = Client(stack.enter_context(server), self.model)
            client.run(self.workload.slots, 2, 2)
            if self.workload.prepare:
                self.workload.prepare(client)
        return client

    def record(self, side: str, figures: Figures) -> None:
        for key, value in figures.items():
            self.figures.setdefault(key, {}).setdefault(side, []).append(value)
        shown = ", ".join(f"{key} {value:.2f}" for key, value in figures.items())
        print(f"{self.subject}, {side}: {shown}", file=sys.stderr)

    def measure(self, side: str, clients: dict[str, Client]) -> None:
        waiting = {other: client for other, client in clients.items() if other != side}
        with blaming(f"{self.subject}, {side}"), kept_idle(waiting):
            figures = self.workload.measure(clients[side])
        self.record(side, figures)

    def run_round(self, order: list[str], clients: dict[str, Client]) -> None:
        self.measure(order[0], clients)
        # Between the two sides, since a shared host's bandwidth changes from second to second.
        if self.workload.reads_weights:
            machine = bench("--machine", f"--threads={self.options.threads}")
        for side in order[1:]:
            self.measure(side, clients)
        if self.workload.reads_weights:
            bandwidth = machine["read_bytes_per_second"]
            self.record(SLUICE, {"bandwidth": bandwidth / 1e9})
            for side in order:
                read = self.figures["decode"][side][-1] * self.model.bytes_per_token
                self.record(side, {"bandwidth_share": 100 * read / bandwidth})

    def run(self) -> None:
        sides = list(self.flags)
        orders = [sides[::-1] if turn % 2 else sides for turn in range(self.options.rounds)]
        if self.workload.restarts:
            for side in (side for order in orders for side in order):
                with ExitStack() as stack:
                    self.measure(side, {side: self.start(side, stack)})
            return
        with ExitStack() as stack:
            clients = {side: self.start(side, stack) for side in sides}
            for order in orders:
                self.run_round(order, clients)


def warm_page_cache(path: Path) -> None:
    with path.open("rb", buffering=0) as file:
        buffer = bytearray(1 << 20)
        while file.readinto(buffer):
            pass


def compare(options: argparse.Namespace) -> Any:
    start = time.monotonic()
    models = [read_model(path) for path in options.models]
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    results: dict[str, Any] = {
        "processor": processor[0] if processor else os.uname().machine,
        "threads": options.threads,
        "flags": {},
        "figures": {},
    }
    for model in models:
        warm_page_cache(model.path)
        for name in options.workloads:
            if WORKLOADS[name].every_model or model is models[0]:
                Trial(options, model, name, results).run()
                results["seconds"] = round(time.monotonic() - start)
                if options.json:
                    options.json.write_text(json.dumps(results, indent=1) + "\n")
    return results


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # Stops the servers.
    try:
        results = compare(options) if options.models else json.loads(options.json.read_text())
        print(table(results), end="")
        if options.svg:
            options.svg.write_text(plot(results))
    except (ComparisonError, OSError, json.JSONDecodeError) as error:
        sys.exit(f"compare.py: {error}")


if __name__ == "__main__":
    main()

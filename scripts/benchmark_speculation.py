#!/usr/bin/env python3
"""Measures speculative decoding against plain decoding, as docs/performance.md reports."""

import argparse
import json
import shlex
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from measuring import DEFAULT_MODEL, Server, report, report_heading, serve

CODE = '''def total_price(items, tax_rate):
    """Return the price of all items, with tax."""
    total = 0
    for item in items:
        if item.quantity <= 0:
            raise ValueError("the quantity must be positive")
        price = item.unit_price * item.quantity
        if item.discount is not None:
            price = price * (1 - item.discount)
        total = total + price
    shipping = 0 if total > 100 else 7.5
    return round(total * (1 + tax_rate) + shipping, 2)
'''
EDIT = f"Rewrite this function with `items` renamed to `products`.\n\n```python\n{CODE}```"
STORY = "Write a story about a lighthouse keeper who finds a map."


@dataclass
class Task:
    prompt: str
    max_tokens: int
    temperature: float
    streams: int = 1


TASKS = {
    "edit": Task(EDIT, 140, 0),
    "story": Task(STORY, 96, 0.8),
    "16 stories": Task(STORY, 32, 0.8, streams=16),
}


def answer(server: Server, task: Task, seed: int, salt: str) -> Any:
    body = {
        "messages": [{"role": "user", "content": task.prompt}],
        "max_tokens": task.max_tokens,
        "temperature": task.temperature,
        "seed": seed,
        "cache_salt": salt,
    }
    return json.loads(server.fetch("/v1/chat/completions", body))["choices"]


def run(server: Server, task: Task, turn: int) -> tuple[float, list[Any]]:
    """The seconds of whole requests, none of whose prompts is cached, and their answers."""
    seeds = range(turn * task.streams, (turn + 1) * task.streams)
    salt = str(time.monotonic_ns())
    start = time.monotonic()
    with ThreadPoolExecutor(task.streams) as pool:
        answers = list(pool.map(lambda seed: answer(server, task, seed, f"{salt}/{seed}"), seeds))
    return time.monotonic() - start, answers


def counts(server: Server) -> list[float]:
    names = ["generation", "spec_decode_num_draft", "spec_decode_num_accepted"]
    return [server.metric(f"{name}_tokens_total") for name in names]


def compare(plain: Server, guessing: Server, name: str, rounds: int) -> None:
    """The two take turns at going first."""
    ratios = []
    before = counts(guessing)
    for turn in range(rounds):
        order = [plain, guessing][:: -1 if turn % 2 else 1]
        results = {server.pid: run(server, TASKS[name], turn) for server in order}
        (plain_seconds, expected), (seconds, found) = results[plain.pid], results[guessing.pid]
        if found != expected:
            print(f"{name}, round {turn}: the answers differ", file=sys.stderr)
        ratios.append(100 * plain_seconds / seconds)
    report(f"{name}, % of plain speed", ratios)
    tokens, drafted, accepted = (b - a for a, b in zip(before, counts(guessing), strict=True))
    print(f"  {tokens:.0f} tokens, {drafted:.0f} drafted, {accepted:.0f} accepted", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to both servers.")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument(
        "--speculation", default="--speculative-method=ngram", help="the second server's flags"
    )
    options, flags = parser.parse_known_args()
    flags += ["--max-model-len=512", "--kv-cache-tokens=2048"]
    with (
        serve(options.model, [*flags, "--speculative-method=none"]) as plain,
        serve(options.model, flags + shlex.split(options.speculation)) as guessing,
    ):
        for server in plain, guessing:
            run(server, Task(STORY, 8, 0), 0)
        report_heading()
        for name in options.tasks:
            compare(plain, guessing, name, options.rounds)


if __name__ == "__main__":
    main()

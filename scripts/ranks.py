#!/usr/bin/env python3
"""Measures CPU ranks of one thread against one rank of as many, as docs/parallel.md reports."""

import argparse
import json
import tempfile
from pathlib import Path

from measuring import KV_TOKENS, LLAMA_1B_SHAPE, Server, load, report, report_heading, serve

# Streams, prompt tokens, output tokens, and the figure to read.
WORKLOADS = {
    "prefill": (1, 256, 1, "prefill_tokens_per_second"),
    "decode": (1, 4, 24, "decode_tokens_per_second"),
    "16 streams": (16, 1, 8, "output_tokens_per_second"),
}


def speed(server: Server, workload: str) -> float:
    streams, prompt_tokens, output_tokens, figure = WORKLOADS[workload]
    result = load(server, streams, prompt_tokens, output_tokens)[figure]
    return float(result["mean"] if isinstance(result, dict) else result)


def compare(one: Server, several: Server, workload: str, rounds: int) -> None:
    """The two take turns at going first."""
    whole: list[float] = []
    shared: list[float] = []
    for turn in range(rounds):
        for server, speeds in [(one, whole), (several, shared)][:: -1 if turn % 2 else 1]:
            speeds.append(speed(server, workload))
    report(f"{workload}, one rank, tokens/s", whole)
    report(
        f"{workload}, ranks, % of that", [100 * b / a for a, b in zip(whole, shared, strict=True)]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the servers.")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--ranks", type=int, default=2)
    options, flags = parser.parse_known_args()
    flags += ["--load-format=dummy", "--device=cpu", f"--threads={options.ranks}"]
    flags += [f"--max-model-len={KV_TOKENS}", f"--kv-cache-tokens={KV_TOKENS}"]
    report_heading()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(LLAMA_1B_SHAPE))
        ranks = f"--tensor-parallel-size={options.ranks}"
        with serve(folder, flags) as one, serve(folder, [*flags, ranks]) as several:
            for server in (one, several):
                load(server, 1, 64, 4)
            for workload in WORKLOADS:
                compare(one, several, workload, options.rounds)


if __name__ == "__main__":
    main()

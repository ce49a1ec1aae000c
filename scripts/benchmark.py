#!/usr/bin/env python3
"""Measures `sluice serve` against this machine's limits, on dummy bf16 weights of a 1B Llama."""

import argparse
import json
import tempfile
from pathlib import Path

from measuring import (
    DEFAULT_MODEL,
    KV_BYTES,
    KV_TOKENS,
    LLAMA_1B_SHAPE,
    Server,
    bench,
    load,
    report,
    report_heading,
    serve,
)

PREFILL_FLOP_PER_TOKEN = 2 * 0.973e9


def measure_round(server: Server, machine_flags: list[str]) -> dict[str, float]:
    # A shared host's bandwidth changes from second to second, so the decodes follow at once.
    machine = bench("--machine", *machine_flags)
    best_decode = load(server, 1, 1, 3, turns=5)["decode_tokens_per_second"]["max"]
    decode = load(server, 1, 4, 32)["decode_tokens_per_second"]["mean"]
    prefill = load(server, 1, 512, 1)["prefill_tokens_per_second"]["mean"]
    bandwidth, peak = machine["read_bytes_per_second"], machine["flops_per_second"]
    return {
        "read bandwidth, GB/s": bandwidth / 1e9,
        "FMA peak, GFLOP/s": peak / 1e9,
        "decode, tokens/s": decode,
        "decode, % of bandwidth": 100 * decode * server.weight_bytes() / bandwidth,
        "best of 5 decodes, % of bandwidth": 100 * best_decode * server.weight_bytes() / bandwidth,
        "prefill, tokens/s": prefill,
        "prefill, % of FMA peak": 100 * prefill * PREFILL_FLOP_PER_TOKEN / peak,
        "16 streams, tokens/s": load(server, 16, 4, 32)["output_tokens_per_second"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the server.")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--threads", type=int)
    options, flags = parser.parse_known_args()
    threads = [f"--threads={options.threads}"] if options.threads else []
    flags += threads

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(LLAMA_1B_SHAPE))
        dummy = ["--load-format=dummy", f"--max-model-len={KV_TOKENS}"]
        with serve(folder, [*dummy, f"--kv-cache-tokens={KV_TOKENS}", *flags]) as server:
            load(server, 1, 64, 4)
            rounds = [measure_round(server, threads) for _ in range(options.rounds)]
            resident = sum(server.peak_resident_bytes()) / (server.weight_bytes() + KV_BYTES)
    report_heading()
    for name in rounds[0]:
        report(name, [figures[name] for figures in rounds])
    report("peak memory, % of weights + KV", [100 * resident])

    starts = []
    for _ in range(options.rounds + 1):  # The first may download, and warms the page cache.
        with serve(DEFAULT_MODEL, flags) as server:
            starts.append(server.seconds_to_ready)
    report("default model ready, s", starts[1:])


if __name__ == "__main__":
    main()

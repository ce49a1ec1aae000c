#!/usr/bin/env python3
"""N unbatched replicas against one worker that batches N, as docs/sizing.md reports."""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from measuring import SLUICE, load, serve

# With 24 layers it has 1.27 B parameters in 5.1 GB, and 393 kB of KV a token.
SHAPE = {
    "model_type": "gpt_neox",
    "dtype": "float32",
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 16,
    "vocab_size": 32000,
    "tie_word_embeddings": True,
    "max_position_embeddings": 2048,
}
INPUT, OUTPUT = 16, 64
COMMON = ["--load-format=dummy", "--device=cpu", "--kv-cache-tokens=1024", "--log-level=error"]


def plan(folder: str, *flags: str) -> Any:
    lengths = [f"--input-len={INPUT}", f"--output-len={OUTPUT}"]
    command = [str(SLUICE), "plan", folder, "--json", *COMMON, *lengths, *flags]
    return json.loads(subprocess.check_output(command))


def measure(folder: str, flags: list[str], requests: int, rounds: int, bandwidth: float) -> str:
    with serve(folder, COMMON + flags) as server:
        rates = [
            load(server, requests, INPUT, OUTPUT)["output_tokens_per_second"] for _ in range(rounds)
        ]
        seconds = requests * OUTPUT / statistics.median(rates)
        share = server.metric("step_read_bytes_total") / rounds / seconds / bandwidth
        host = server.metric("step_host_seconds_total")
        host /= host + server.metric("step_device_seconds_total")
    return f"{seconds:.1f} | {share:.0%} | {host:.2%}"


def compare(folder: str, counts: list[int], rounds: int) -> None:
    (cpu,) = plan(folder)["devices"]
    bandwidth, flops = cpu["bytes_per_second"], cpu["flops_per_second"]
    rates = [f"--memory-bandwidth={bandwidth / 1e9}", f"--tflops={flops / 1e12}"]
    print(f"{cpu['name']}: {bandwidth / 1e9:.1f} GB/s, {flops / 1e9:.0f} GFLOP/s.", end=" ")
    print(f"Weights {cpu['weight_bytes'] / 1e9:.2f} GB; {INPUT} tokens in and {OUTPUT} out.\n")
    print("| N | Served by | Predicted, s | Measured, s | Bandwidth achieved | Host time |")
    print("|---|---|---|---|---|---|")
    for count in counts:
        planned = plan(folder, *rates, f"--replicas={count}")
        unbatched = [f"--replicas={count}", "--threads=1", "--max-num-seqs=1"]
        for name, limits, flags in [
            ("N replicas", planned["replica_limits"] or planned["one_worker_limits"], unbatched),
            ("One worker", planned["one_worker_limits"], []),
        ]:
            (predicted,) = [row["request_seconds"] for row in limits if row["requests"] == count]
            measured = measure(folder, flags, count, rounds, bandwidth)
            print(f"| {count} | {name} | {predicted:.1f} | {measured} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=6, help="24 is the whole model")
    parser.add_argument("--counts", type=int, nargs="+", default=[1, 2, 5], help="values of N")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        config = SHAPE | {"num_hidden_layers": options.layers}
        Path(folder, "config.json").write_text(json.dumps(config))
        compare(folder, options.counts, options.rounds)


if __name__ == "__main__":
    main()

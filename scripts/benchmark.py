#!/usr/bin/env python3
"""Measures `sluice serve` against this machine's limits, on dummy bf16 weights of a 1B Llama."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
SLUICE = Path(os.environ.get("SLUICE_BIN_DIR", ROOT / "build/bin"), "sluice")
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA_1B_SHAPE = {
    "model_type": "llama",
    "dtype": "bfloat16",
    "num_hidden_layers": 16,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "tie_word_embeddings": True,
    "max_position_embeddings": 131072,
}
PREFILL_FLOP_PER_TOKEN = 2 * 0.973e9
# Small enough for the runs to touch all of it, so that it cannot hide other memory.
KV_TOKENS = 2048
KV_BYTES = KV_TOKENS * 16 * 2 * 512 * 4


@dataclass
class Server:
    pid: int
    url: str
    seconds_to_ready: float

    def weight_bytes(self) -> float:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        metrics = opener.open(f"{self.url}/metrics").read().decode()
        return float(re.findall(r"^sluice_weight_bytes\S* (\S+)", metrics, re.MULTILINE)[0])

    def peak_resident_bytes(self) -> list[int]:
        """Of the router and then each worker."""
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()
        statuses = [Path(f"/proc/{pid}/status").read_text() for pid in [self.pid, *children]]
        return [1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) for status in statuses]


@contextmanager
def serve(model: str, flags: list[str]) -> Iterator[Server]:
    command = [str(SLUICE), "serve", model, "--port=0", "--grpc-port=0", "--log-level=warning"]
    start = time.monotonic()
    with subprocess.Popen(command + flags, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            urls = re.findall(r"http://\S+", process.stdout.readline())
            if not urls:
                sys.exit("sluice serve did not start")
            yield Server(process.pid, urls[0], time.monotonic() - start)
        finally:
            process.terminate()


def bench(*flags: str) -> Any:
    return json.loads(
        subprocess.check_output([SLUICE, "bench", "--json", "--log-level=warning", *flags])
    )


def load(
    server: Server,
    streams: int,
    prompt_tokens: int,
    output_tokens: int,
    turns: int = 1,
    flags: Sequence[str] = (),
) -> Any:
    return bench(
        f"--url={server.url}",
        f"--num-prompts={streams * turns}",
        f"--max-concurrency={streams}",
        f"--input-len={prompt_tokens}",
        f"--output-len={output_tokens}",
        "--num-warmups=0",
        "--temperature=1",
        "--top-k=40",
        *flags,
    )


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


def report(name: str, values: list[float]) -> None:
    print(f"{name:34} {statistics.median(values):8.2f} {min(values):8.2f} {max(values):8.2f}")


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
    print(f"{'':34} {'median':>8} {'min':>8} {'max':>8}")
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

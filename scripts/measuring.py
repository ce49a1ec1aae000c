"""What the measuring scripts share: starting Sluice's programs, loading them, and reporting."""

import json
import os
import re
import signal
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
BIN_DIR = Path(os.environ.get("SLUICE_BIN_DIR", ROOT / "build/bin"))
SLUICE = BIN_DIR / "sluice"
FREE_PORTS = ["--port=0", "--grpc-port=0"]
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
# Small enough for the runs to touch all of it, so that it cannot hide other memory.
KV_TOKENS = 2048
KV_BYTES = KV_TOKENS * 16 * 2 * 512 * 4


def cpu_seconds(pid: int) -> float:
    """Of all a process's threads, in the kernel too."""
    return time.clock_gettime((~pid << 3) | 2)  # As clock_getcpuclockid makes it.


def memory_bytes(pid: int, field: str) -> int:
    """`field` is one of /proc's, such as VmRSS."""
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", status)[0])


def children(pid: int) -> list[int]:
    return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


@dataclass
class Server:
    pid: int
    url: str
    seconds_to_ready: float

    def fetch(self, path: str, body: Any = None) -> str:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(self.url + path, json.dumps(body).encode() if body else None) as reply:
            return str(reply.read().decode())

    def metric(self, name: str) -> float:
        """A worker's, summed over replicas and ranks."""
        values = re.findall(rf"^sluice_{name}\{{.*\}} (\S+)", self.fetch("/metrics"), re.MULTILINE)
        return sum(map(float, values)) if values else sys.exit(f"there is no metric {name}")

    def weight_bytes(self) -> float:
        return self.metric("weight_bytes")

    def peak_resident_bytes(self) -> list[int]:
        """Of the router and then each worker."""
        return [memory_bytes(pid, "VmHWM") for pid in [self.pid, *children(self.pid)]]


@contextmanager
def listening(
    *command: object, ending: signal.Signals = signal.SIGKILL, stderr: int | None = None
) -> Iterator[tuple[int, dict[str, str]]]:
    """Runs a server, and gives its process id and the addresses that it prints, by scheme."""
    arguments = list(map(str, command))
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=stderr, text=True) as process:
        try:
            assert process.stdout is not None
            addresses = dict(re.findall(r"(\w+)://(\S+)", process.stdout.readline())[:2])
            if not addresses:
                sys.exit(f"{command[0]} did not start")
            yield process.pid, addresses
        finally:
            process.send_signal(ending)


@contextmanager
def serve(model: str, flags: list[str]) -> Iterator[Server]:
    command = [SLUICE, "serve", model, *FREE_PORTS, "--log-level=warning", *flags]
    start = time.monotonic()
    with listening(*command, ending=signal.SIGTERM) as (pid, addresses):
        yield Server(pid, f"http://{addresses['http']}", time.monotonic() - start)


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


def report_heading(width: int = 34) -> None:
    print(f"{'':{width}} {'median':>8} {'min':>8} {'max':>8}")


def report(name: str, values: list[float], width: int = 34) -> None:
    median = statistics.median(values)
    print(f"{name:{width}} {median:8.2f} {min(values):8.2f} {max(values):8.2f}", flush=True)

"""What compare.py asks of a server, and the checks that it did all of that work."""

import http.client
import json
import random
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import gguf_file
from measuring import Server, load

PREFILL_TOKENS = 512
LONG_CONTEXT = 4096
LONG_FRESH_TOKENS = 256
LONG_OUTPUT_TOKENS = 32
STALL_STREAMS = 4
STALL_PROMPT_TOKENS = 2000
STALL_CALM_TOKENS = 32
STALL_CONTEXT = 4096
PATIENCE = 600

Figures = dict[str, float]


class ComparisonError(Exception):
    """The figures would not be fair, or there are none."""


@dataclass
class Model:
    path: Path
    vocabulary_size: int
    bytes_per_token: int  # The weights that one step reads.
    banned_ids: list[int]


def unprintable_ids(metadata: dict[str, Any]) -> list[int]:
    """Control tokens and parts of characters, which end an answer, delay a chunk or fail it."""
    byte_level = metadata["tokenizer.ggml.model"] == "gpt2"
    byte_of = {letter: byte for byte, letter in enumerate(gguf_file.byte_alphabet())}

    def is_text(token: str, kind: int) -> bool:
        if kind != gguf_file.NORMAL_TOKEN or not byte_level:
            return kind == gguf_file.NORMAL_TOKEN
        spelt = bytes(byte_of.get(letter, 0xFF) for letter in token)
        return "\ufffd" not in spelt.decode(errors="replace")

    tokens = zip(*(metadata[f"tokenizer.ggml.{k}"] for k in ("tokens", "token_type")), strict=True)
    return [index for index, token in enumerate(tokens) if not is_text(*token)]


def read_model(path: Path) -> Model:
    try:
        header = gguf_file.read_header(path)
        size = len(header.metadata["tokenizer.ggml.tokens"])
        banned = unprintable_ids(header.metadata)
    except KeyError as key:
        raise ComparisonError(f"{path} has no {key}") from None
    except ValueError as error:
        raise ComparisonError(error) from None
    if "output.weight" in header.tensor_bytes:  # Then a step reads only one row of the embedding.
        header.tensor_bytes.pop("token_embd.weight", None)
    return Model(path, size, sum(header.tensor_bytes.values()), banned)


@dataclass
class Client:
    server: Server
    model: Model

    def fields(self) -> dict[str, Any]:
        """Leaves top-k as the only filter, whatever the server's defaults."""
        bias = {str(token): -100 for token in self.model.banned_ids}
        return {"top_p": 1, "min_p": 0, "logit_bias": bias, "cache_prompt": False}

    def run(self, streams: int, prompt: int, output: int, shared: list[int] | None = None) -> Any:
        """Returns `sluice bench`'s report. Only a prompt's start, `shared`, may be cached."""
        fields = self.fields()
        if shared:
            fresh = random.choices(range(self.model.vocabulary_size), k=prompt - len(shared))
            fields |= {"prompt": shared + fresh, "cache_prompt": True}
        flags = [f"--vocab-size={self.model.vocabulary_size}", f"--extra-body={json.dumps(fields)}"]
        report = load(self.server, streams, prompt, output, flags=flags)
        expected = {
            "requests_without_usage": 0,
            "prompt_tokens": streams * prompt,
            "output_tokens": streams * output,
        }
        if not shared:
            expected["cached_tokens"] = 0
        for key, count in expected.items():
            if report[key] != count:
                raise ComparisonError(f"{key} is {report[key]}, but should be {count}")
        return report

    def peak_mebibytes(self) -> float:
        return sum(self.server.peak_resident_bytes()) / 2**20

    def shared_start(self) -> list[int]:
        ids = range(self.model.vocabulary_size)
        return random.Random(0).choices(ids, k=LONG_CONTEXT - LONG_FRESH_TOKENS)


class Stream:
    """A long answer that is read in the background until it is closed."""

    def __init__(self, client: Client) -> None:
        body = client.fields() | {
            "prompt": random.choices(range(client.model.vocabulary_size), k=4),
            "max_tokens": STALL_CONTEXT - 4,
            "ignore_eos": True,
            "stream": True,
            "temperature": 1,
            "top_k": 40,
        }
        address = client.server.url.removeprefix("http://").split("/")[0]
        self.connection = http.client.HTTPConnection(address, timeout=PATIENCE)
        headers = {"Content-Type": "application/json"}
        self.connection.request("POST", "/v1/completions", json.dumps(body), headers)
        self.socket = self.connection.sock
        self.arrivals: list[float] = []
        self.reader = threading.Thread(target=self.read)
        self.reader.start()

    def read(self) -> None:
        with suppress(OSError, http.client.HTTPException):
            for line in self.connection.getresponse():
                if line.startswith(b"data:"):
                    self.arrivals.append(time.monotonic())

    def wait_until(self, enough: Callable[[list[float]], bool]) -> None:
        while not enough(self.arrivals):
            if not self.reader.is_alive() and not enough(self.arrivals):
                raise ComparisonError(f"a running stream ended after {len(self.arrivals)} events")
            time.sleep(0.05)

    def close(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.reader.join()
        self.connection.close()


def p99_gap_ms(streams: list[list[float]], start: float, end: float) -> float:
    """Of the gaps between a stream's arrivals that overlap that time, by nearest rank."""
    gaps = sorted(b - a for times in streams for a, b in pairwise(times) if b > start and a < end)
    return 1000 * gaps[len(gaps) - 1 - len(gaps) // 100]


def measure_startup(client: Client) -> Figures:
    return {"ready": client.server.seconds_to_ready, "memory": client.peak_mebibytes()}


def measure_prefill(client: Client) -> Figures:
    rate = client.run(1, PREFILL_TOKENS, 1)["prefill_tokens_per_second"]["mean"]
    return {"prefill": rate, "prefill_memory": client.peak_mebibytes()}


def decode_rate(report: Any) -> float:
    if report["decode_tokens_per_second"] is None:
        raise ComparisonError("the answer was not streamed")
    return float(report["decode_tokens_per_second"]["mean"])


def measure_decode(client: Client) -> Figures:
    return {"decode": decode_rate(client.run(1, 4, 96))}


def measure_streams(client: Client) -> Figures:
    return {"streams": client.run(16, 4, 32)["output_tokens_per_second"]}


def fill_context(client: Client) -> None:
    shared = client.shared_start()
    client.run(1, len(shared) + 1, 1, shared)


def measure_long(client: Client) -> Figures:
    shared = client.shared_start()
    report = client.run(1, LONG_CONTEXT, LONG_OUTPUT_TOKENS, shared)
    # One more is cached where the first fresh id happens to repeat.
    if report["cached_tokens"] not in (len(shared), len(shared) + 1):
        raise ComparisonError(
            f"cached_tokens is {report['cached_tokens']}, but should be {len(shared)}"
        )
    prefill = 1000 * LONG_FRESH_TOKENS / report["ttft_ms"]["mean"]
    return {"long_prefill": prefill, "long_decode": decode_rate(report)}


def measure_stall(client: Client) -> Figures:
    with ExitStack() as stack:
        streams = [stack.enter_context(closing(Stream(client))) for _ in range(STALL_STREAMS)]
        for stream in streams:
            stream.wait_until(lambda times: len(times) > STALL_CALM_TOKENS)
        start = time.monotonic()
        report = client.run(1, STALL_PROMPT_TOKENS, 1)
        end = time.monotonic()
        for stream in streams:
            stream.wait_until(lambda times: times[-1] > end)
    arrivals = [stream.arrivals for stream in streams]
    before = [[moment for moment in times if moment < start] for times in arrivals]
    calm = p99_gap_ms(before, max(times[1] for times in before), start)
    stalled = p99_gap_ms(arrivals, start, end)
    return {
        "calm_p99": calm,
        "stalled_p99": stalled,
        "stall": stalled / calm,
        "stalled_prefill": report["prefill_tokens_per_second"]["mean"],
    }


@dataclass
class Workload:
    measure: Callable[[Client], Figures]
    slots: int = 1
    context: int = 1024  # Of each slot.
    prepare: Callable[[Client], None] | None = None
    restarts: bool = False  # Each round has servers of its own.
    reads_weights: bool = False  # Its rate is held against the memory's bandwidth.
    with_peer: bool = True
    every_model: bool = True  # Otherwise only the first, since it is slow.


WORKLOADS = {
    "startup": Workload(measure_startup, restarts=True),
    "prefill": Workload(measure_prefill),
    "decode": Workload(measure_decode, reads_weights=True),
    "streams": Workload(measure_streams, slots=16, context=64),
    "long": Workload(
        measure_long, context=LONG_CONTEXT + 256, prepare=fill_context, every_model=False
    ),
    "stall": Workload(
        measure_stall,
        slots=STALL_STREAMS + 1,
        context=STALL_CONTEXT,
        with_peer=False,
        every_model=False,
    ),
}

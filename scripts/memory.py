#!/usr/bin/env python3
"""Measures the peak resident memory of each format on the CPU, as docs/quantization.md reports."""

import argparse
import itertools
import json
import math
import os
import struct
import tempfile
from pathlib import Path

from measuring import KV_BYTES, KV_TOKENS, LLAMA_1B_SHAPE, ROOT, load, serve

TOKENIZER = ROOT / "tests/fixtures/models/gqa-bf16/tokenizer.json"
AT_LOAD = ["none", "fp8", "llm-int8", "q8_0"]
STORED = [
    "fp8-block",
    "Q6_K",
    "Q5_K",
    "Q5_1",
    "Q5_0",
    "Q4_K",
    "Q4_1",
    "Q4_0",
    "IQ4_NL",
    "Q3_K",
    "Q2_K",
]
LAYER_SHAPES = {
    "input_layernorm": [2048],
    "self_attn.q_proj": [2048, 2048],
    "self_attn.k_proj": [512, 2048],
    "self_attn.v_proj": [512, 2048],
    "self_attn.o_proj": [2048, 2048],
    "post_attention_layernorm": [2048],
    "mlp.gate_proj": [8192, 2048],
    "mlp.up_proj": [8192, 2048],
    "mlp.down_proj": [2048, 8192],
}


def write_zeros(path: Path) -> None:
    """A sparse bf16 checkpoint of LLAMA_1B_SHAPE, which loads as any other does."""
    shapes = {"embed_tokens": [128256, 2048], "norm": [2048]}
    for layer in range(16):
        shapes |= {f"layers.{layer}.{name}": shape for name, shape in LAYER_SHAPES.items()}
    tensors, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        entry = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
        tensors[f"model.{name}.weight"] = entry
    header = json.dumps(tensors).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header)
    os.truncate(path, path.stat().st_size + end)


def write_tokenizer(path: Path) -> None:
    """A tiny one, grown to the model's vocabulary, since a tokenizer takes memory too."""
    tokenizer = json.loads(TOKENIZER.read_text())
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    for left, right in itertools.product(list(vocabulary), repeat=2):
        if len(vocabulary) < 128256 and left + right not in vocabulary:
            vocabulary[left + right] = len(vocabulary)
            merges.append([left, right])
    path.write_text(json.dumps(tokenizer))


def measure(folder: Path, name: str, flags: list[str]) -> None:
    flags = [f"--quantization={name}", f"--kv-cache-tokens={KV_TOKENS}", "--device=cpu", *flags]
    with serve(str(folder), [f"--max-model-len={KV_TOKENS}", *flags]) as server:
        weights = server.weight_bytes()
        _, loading = server.peak_resident_bytes()
        # These prompts touch all of the cache, in steps of the full size.
        load(server, streams=4, prompt_tokens=KV_TOKENS // 4 - 2, output_tokens=2)
        router, worker = server.peak_resident_bytes()
    shares = [
        loading / weights,
        *(peak / (weights + KV_BYTES) for peak in (worker, worker + router)),
    ]
    figures = "".join(f"{share:14.1%}" for share in shares)
    print(f"{name:10}{weights / 2**20:12.0f}{worker / 2**20:12.0f}{figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the server.")
    parser.add_argument("--formats", nargs="+", default=AT_LOAD + STORED)
    options, flags = parser.parse_known_args()
    print("Peaks. That of loading is a share of the weights, and the others of weights + KV.")
    print("format     weights MiB  worker MiB       loading        worker   with router")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "config.json").write_text(json.dumps(LLAMA_1B_SHAPE))
        write_tokenizer(folder / "tokenizer.json")
        write_zeros(folder / "model.safetensors")
        for name in options.formats:
            measure(folder, name, flags if name in AT_LOAD else ["--load-format=dummy", *flags])


if __name__ == "__main__":
    main()

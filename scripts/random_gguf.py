#!/usr/bin/env python3
"""Writes an F16 GGUF file of random weights in Llama-3.2-1B's shape, 2.5 GB, for compare.py.

llama-quantize makes the other formats from it.
"""

import argparse
import itertools
import random
import string
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf_file
from gguf_file import CONTROL_TOKEN, F16, F32, NORMAL_TOKEN, Tensor
from measuring import LLAMA_1B_SHAPE

CONTROL_NAMES = ["<|begin_of_text|>", "<|end_of_text|>"]
POOL_SIZE = 1 << 18
WEIGHT_DEVIATION = 0.02


def vocabulary(size: int) -> dict[str, Any]:
    """Bytes and made-up words, with about two merges a token as Llama 3 has."""
    spellings = (itertools.product(string.ascii_lowercase, repeat=n) for n in itertools.count(2))
    every_word = map("".join, itertools.chain.from_iterable(spellings))
    words = list(itertools.islice(every_word, size - 256 - len(CONTROL_NAMES)))
    merges = [f"{word[:cut]} {word[cut:]}" for word in words for cut in (1, 2) if word[cut:]]
    normal = gguf_file.byte_alphabet() + words
    values = {
        "model": "gpt2",
        "pre": "llama-bpe",
        "tokens": normal + CONTROL_NAMES,
        "token_type": [NORMAL_TOKEN] * len(normal) + [CONTROL_TOKEN] * len(CONTROL_NAMES),
        "merges": merges,
        "bos_token_id": len(normal),
        "eos_token_id": len(normal) + 1,
    }
    return {f"tokenizer.ggml.{key}": value for key, value in values.items()}


def hyperparameters(shape: dict[str, Any]) -> dict[str, Any]:
    values = {
        "block_count": shape["num_hidden_layers"],
        "context_length": shape["max_position_embeddings"],
        "embedding_length": shape["hidden_size"],
        "feed_forward_length": shape["intermediate_size"],
        "vocab_size": shape["vocab_size"],
        "attention.head_count": shape["num_attention_heads"],
        "attention.head_count_kv": shape["num_key_value_heads"],
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.dimension_count": shape["hidden_size"] // shape["num_attention_heads"],
        "rope.freq_base": 500000.0,
    }
    general = {"general.architecture": "llama", "general.name": "random", "general.file_type": F16}
    return general | {f"llama.{key}": value for key, value in values.items()}


def tensors(shape: dict[str, Any]) -> list[Tensor]:
    hidden, inner = shape["hidden_size"], shape["intermediate_size"]
    kv = hidden // shape["num_attention_heads"] * shape["num_key_value_heads"]
    rng = random.Random(0)
    # Drawing every weight would take minutes, so each row is a random window on one pool.
    draws = [rng.gauss(0, WEIGHT_DEVIATION) for _ in range(POOL_SIZE)]
    pool = struct.pack(f"<{POOL_SIZE}e", *draws)

    def random_rows(count: int, length: int) -> Iterator[bytes]:
        for start in rng.sample(range(POOL_SIZE - length), count):
            yield pool[2 * start : 2 * (start + length)]

    def matrix(name: str, rows: int, columns: int) -> Tensor:
        return Tensor(f"{name}.weight", (rows, columns), F16, random_rows(rows, columns))

    def norm(name: str) -> Tensor:
        return Tensor(f"{name}.weight", (hidden,), F32, [struct.pack("<f", 1) * hidden])

    result = [matrix("token_embd", shape["vocab_size"], hidden), norm("output_norm")]
    for layer in range(shape["num_hidden_layers"]):
        result += [
            norm(f"blk.{layer}.attn_norm"),
            matrix(f"blk.{layer}.attn_q", hidden, hidden),
            matrix(f"blk.{layer}.attn_k", kv, hidden),
            matrix(f"blk.{layer}.attn_v", kv, hidden),
            matrix(f"blk.{layer}.attn_output", hidden, hidden),
            norm(f"blk.{layer}.ffn_norm"),
            matrix(f"blk.{layer}.ffn_gate", inner, hidden),
            matrix(f"blk.{layer}.ffn_up", inner, hidden),
            matrix(f"blk.{layer}.ffn_down", hidden, inner),
        ]
    return result


def write_model(path: Path, shape: dict[str, Any]) -> None:
    gguf_file.write(path, hyperparameters(shape) | vocabulary(shape["vocab_size"]), tensors(shape))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    try:
        write_model(parser.parse_args().output, LLAMA_1B_SHAPE)
    except OSError as error:
        parser.exit(1, f"{error}\n")

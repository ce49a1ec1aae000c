#!/usr/bin/env python3
"""Compares `sluice perplexity` with transformers and llama.cpp, as docs/quantization.md reports.

Needs torch and transformers, and llama-perplexity on the PATH if GGUF files are given.
"""

import argparse
import json
import math
import re
import subprocess
import sys
from pathlib import Path

import torch
from measuring import SLUICE
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

WINDOW = 512
TRANSFORMERS_BOUND = 0.005
LLAMA_CPP_BOUND = 0.01
VARIANTS = [
    "--quantization=q8_0",
    "--quantization=fp8",
    "--quantization=llm-int8",
    "--kv-cache-dtype=fp8",
]


def by_transformers(folder: Path, text: Path, chunks: int) -> float:
    """In float32, on llama.cpp's windows."""
    # AutoTokenizer may put its class's pre-tokenizer in place of the file's, as with SmolLM2.
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.encode_special_tokens = True
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)
    encoding = tokenizer.encode(text.read_text())
    ids, adds_bos = encoding.ids, encoding.special_tokens_mask[0]
    losses = []
    for window in torch.tensor(ids).unfold(0, WINDOW, WINDOW)[:chunks].clone():
        if adds_bos:
            window[0] = ids[0]
        logits = model(window[None], logits_to_keep=WINDOW // 2).logits[0, :-1]
        losses.append(float(torch.nn.functional.cross_entropy(logits, window[WINDOW // 2 + 1 :])))
    return math.exp(sum(losses) / len(losses))


def by_llama_cpp(gguf: Path, text: Path, chunks: int, threads: int) -> float:
    flags = ["-m", gguf, "-f", text, "-c", WINDOW, "-b", WINDOW, "--chunks", chunks, "-t", threads]
    command = ["llama-perplexity", "--no-escape", *map(str, flags)]
    log = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True, errors="replace")
    return float(re.findall(r"Final estimate: PPL = (\S+)", log)[0])


def by_sluice(options: argparse.Namespace, model: Path, *flags: str) -> float:
    command = [SLUICE, "perplexity", model, options.text, "--json", "--log-level=warning"]
    command += [f"--chunks={options.chunks}", f"--threads={options.threads}", "--device=cpu"]
    return float(json.loads(subprocess.check_output([*map(str, command), *flags]))["perplexity"])


def compare(name: str, ours: float, source: str, theirs: float) -> float:
    """Prints a row and returns the relative difference."""
    difference = ours / theirs - 1
    print(f"{name:26} {ours:9.4f}   {source:12} {theirs:9.4f} {difference:+8.3%}", flush=True)
    return abs(difference)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a model in floats")
    parser.add_argument("ggufs", type=Path, nargs="*", help="GGUF files of the model")
    parser.add_argument("--text", type=Path, default=Path("/usr/share/common-licenses/GPL-3"))
    parser.add_argument("--chunks", type=int, default=8)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()

    exact = by_transformers(options.folder, options.text, options.chunks)
    floats = by_sluice(options, options.folder)
    agrees = compare("as stored", floats, "transformers", exact) <= TRANSFORMERS_BOUND
    for flag in VARIANTS:
        compare(flag, by_sluice(options, options.folder, flag), "as stored", floats)
    for gguf in options.ggufs:
        theirs = by_llama_cpp(gguf, options.text, options.chunks, options.threads)
        ours = by_sluice(options, gguf)
        agrees &= compare(gguf.name, ours, "llama.cpp", theirs) <= LLAMA_CPP_BOUND
    sys.exit(0 if agrees else "A figure is further from its reference than it may be.")


if __name__ == "__main__":
    main()

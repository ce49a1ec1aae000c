#!/usr/bin/env python3
"""Measures the tokenizer beside Hugging Face's `tokenizers` on one thread, and checks their ids.

It needs that package, and `cmake --build build --target encode_speed`.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

import tokenizers
from measuring import SLUICE

PROGRAM = SLUICE.parents[1] / "tests/encode_speed"
PROMPT_CHARACTERS = 4000


def cut_into_rounds(path: Path, rounds: int) -> list[list[str]]:
    """No prompt comes twice. The first list is for warming up, which fills any cache of words."""
    text = path.read_text(errors="replace")
    prompts = [text[at : at + PROMPT_CHARACTERS] for at in range(0, len(text), PROMPT_CHARACTERS)]
    if len(prompts) <= rounds:
        sys.exit(f"{path} needs over {rounds * PROMPT_CHARACTERS} characters for {rounds} rounds")
    return [prompts[turn :: rounds + 1] for turn in range(rounds + 1)]


def ask(process: subprocess.Popen[str], prompts: list[str] | None = None) -> Any:
    assert process.stdin is not None and process.stdout is not None
    if prompts is not None:
        print(json.dumps(prompts), file=process.stdin, flush=True)
    return json.loads(process.stdout.readline() or sys.exit(f"{PROGRAM.name} failed"))


def fastest_call(tokenizer_json: str) -> Any:
    """Of `tokenizers` on one thread: for many prompts, with no offsets and no Python lists."""
    without_framing = json.loads(tokenizer_json) | {"post_processor": None}
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(without_framing))
    if tokenizers.__version__.startswith("0."):
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        return tokenizer.encode_batch_fast
    tokenizers.set_max_threads(1)
    return tokenizer.compile().encode_batch


def measure(model: Path, rounds: list[list[str]]) -> str:
    rates = []
    with subprocess.Popen(
        [PROGRAM, model], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        encode = fastest_call(ask(process))
        for prompts in rounds:
            ours = ask(process, prompts)
            start = time.process_time()
            encodings = encode(prompts, add_special_tokens=False)
            seconds = time.process_time() - start
            if ours["ids"] != [list(encoding.ids) for encoding in encodings]:
                sys.exit(f"{model}: the two tokenizers give different ids")
            megabytes = sum(len(prompt.encode()) for prompt in prompts) / 1e6
            rates.append((megabytes / ours["seconds"], megabytes / seconds))
    ours, theirs = (median(side) for side in zip(*rates[1:], strict=True))
    return f"{ours:.1f} / {theirs:.1f} (**{median(a / b for a, b in rates[1:]):.1f}**)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="models' folders or GGUF files")
    parser.add_argument("--texts", nargs="+", type=Path, required=True, help="about 2 MB each")
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 100), metavar="N")
    options = parser.parse_args()
    try:
        texts = [cut_into_rounds(path, options.rounds) for path in options.texts]
        title = f"MB/s, Sluice / `tokenizers` {tokenizers.__version__} (**lead**)"
        print("", title, *(path.stem for path in options.texts), "", sep=" | ")
        print("|---" * (len(texts) + 1) + "|")
        for model in options.models:
            print("", model.name, *(measure(model, rounds) for rounds in texts), "", sep=" | ")
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

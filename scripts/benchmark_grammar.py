#!/usr/bin/env python3
"""Measures token masks and compiling, as docs/structured-output.md reports.

It needs `cmake --build build --target programs mask_speed`. Everything stays on loopback.
"""

import argparse
import base64
import http.client
import json
import select
import statistics
import subprocess
import tempfile
import time
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import Any

from gguf_file import byte_alphabet
from measuring import BIN_DIR, serve

PATIENCE = 120
LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPECIAL_TOKENS = 256
PROSE = "The parcel left the depot on Tuesday, and the café (№ 5) signed for it two days later."
STRING = {"type": "string"}


def record(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


ORDER = record(
    id=STRING | {"format": "uuid"},
    placed=STRING | {"format": "date-time"},
    status={"enum": ["open", "paid", "shipped"]},
    note={"anyOf": [STRING, {"type": "null"}]},
    lines={
        "type": "array",
        "items": record(
            name=STRING | {"maxLength": 80},
            count={"type": "integer", "minimum": 1},
            price={"type": "number"},
        ),
    },
)
AN_ORDER = {
    "id": "123e4567-e89b-12d3-a456-426614174000",
    "placed": "2025-03-14T09:26:53Z",
    "status": "shipped",
    "note": PROSE,
    "lines": [{"name": f"Oak shelf, {n} cm", "count": n, "price": n * 1.25} for n in (40, 60, 95)],
}
WIDE = {f"field_{i}": [PROSE[:30], i, True][i % 3] for i in range(100)}
WIDE_TYPES = {key: {"type": ["string", "integer", "boolean"][i % 3]} for i, key in enumerate(WIDE)}
GBNF = r"""
root ::= item+
item ::= "- " letter+ "\n"
letter ::= [^\n]
"""
CASES = {
    "An order: formats, enum, bounds, a list": ("schema", ORDER, AN_ORDER),
    "Any JSON object": ("schema", {"type": "object"}, AN_ORDER),
    "100 optional properties": ("schema", {"properties": WIDE_TYPES}, WIDE),
    "An enum of 1,000 names": ("schema", {"enum": [f"{i} item" for i in range(1000)]}, "57 item"),
    "Regex for an address": ("regex", r"[\w.]+@\w+\.(com|org)", "ada.lovelace@example.org"),
    "Regex `.{1,500}`": ("regex", ".{1,500}", PROSE),
    "GBNF with a rule for each letter": ("gbnf", GBNF, f"- {PROSE}\n"),
}


def from_tiktoken(path: Path) -> str:
    """A tokenizer.json for Llama 3's tokenizer.model."""
    letters = byte_alphabet()
    vocab = {
        "".join(letters[byte] for byte in base64.b64decode(token)): int(rank)
        for token, rank in map(str.split, path.read_text().splitlines())
    }
    cuts = ((token[:i], token[i:]) for token in vocab for i in range(1, len(token)))
    flags = dict.fromkeys(["normalized", "single_word", "lstrip", "rstrip"], False)
    bytewise = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
    split = {"type": "Split", "pattern": {"Regex": LLAMA_3_WORDS}, "behavior": "Isolated"}
    return json.dumps(
        {
            "added_tokens": [
                {"id": len(vocab) + i, "content": f"<|{i}|>", "special": True} | flags
                for i in range(SPECIAL_TOKENS)
            ],
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, bytewise]},
            "decoder": bytewise,
            "model": {
                "type": "BPE",
                "ignore_merges": True,
                "vocab": vocab,
                "merges": [cut for cut in cuts if cut[0] in vocab and cut[1] in vocab],
            },
        }
    )


def median_and_p99(values: list[float]) -> str:
    return f"{statistics.median(values):,.0f} | {sorted(values)[len(values) * 99 // 100]:,.0f}"


def measure_masks(folder: Path) -> None:
    cases = [
        {"kind": kind, "text": text, "answer": answer}
        if kind != "schema"
        else {
            "kind": kind,
            "text": json.dumps(text),
            "answer": json.dumps(answer, indent=2, ensure_ascii=False),
        }
        for kind, text, answer in CASES.values()
    ]
    (folder / "cases.json").write_text(json.dumps(cases))
    command = [BIN_DIR / "../tests/mask_speed", folder / "tokenizer.json", folder / "cases.json"]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    print("| Grammar | Compile, ms | MiB | Mask, median µs | p99 |\n|---|---|---|---|---|")
    for name, result in zip(CASES, map(json.loads, lines), strict=True):
        costs = f"{result['compile_us'] / 1000:,.0f} | {result['bytes'] / 2**20:.1f}"
        print(f"| {name} | {costs} | {median_and_p99(result['mask_us'])} |")


def send(port: int, **fields: Any) -> http.client.HTTPConnection:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    body = {"prompt": "Once", "stream": True, "seed": 1} | fields
    connection.request("POST", "/v1/completions", json.dumps(body))
    return connection


def arrivals(port: int, **fields: Any) -> list[float]:
    """When each event of a stream came, in milliseconds after the request."""
    start = time.perf_counter()
    with closing(send(port, **fields)) as connection:
        response = connection.getresponse()
        assert response.status == 200, response.read()
        return [1000 * (time.perf_counter() - start) for line in response if b"choices" in line]


def measure_neighbours(folder: Path, threads: int) -> None:
    size = len(json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"])
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": 256,
        "intermediate_size": 1024,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "max_position_embeddings": 1024,
        "vocab_size": size + SPECIAL_TOKENS,
        "eos_token_id": size,
        "torch_dtype": "bfloat16",
    }
    (folder / "config.json").write_text(json.dumps(config))
    flags = ["--load-format=dummy", f"--threads={threads}"]
    neighbours = {
        "Nothing": None,
        "A schema that is slow to compile": {"json": STRING | {"pattern": "^.{0,900}!$"}},
    }
    print("\n| Beside | Gap between tokens, median µs | p99 | A new schema's first token, ms |")
    print("|---|---|---|---|")
    with serve(str(folder), flags) as server:
        port = int(server.url.rpartition(":")[2])
        arrivals(port, max_tokens=1, structured_outputs={"json": ORDER})  # Loads the vocabulary.
        for name, outputs in neighbours.items():
            neighbour = send(port, structured_outputs=outputs, max_tokens=1)
            times = arrivals(port, max_tokens=500, ignore_eos=True)
            gaps = [1000 * (after - before) for before, after in pairwise(times)]
            fresh = [
                arrivals(port, max_tokens=1, structured_outputs={"json": record(**{key: STRING})})
                for key in (f"{name} {i}" for i in range(5))
            ]
            first = statistics.median(each[0] for each in fresh)
            answered = bool(select.select([neighbour.sock], [], [], 0)[0])
            assert answered == (outputs is None), "the slow schema must still be compiling"
            neighbour.close()
            print(f"| {name} | {median_and_p99(gaps)} | {first:,.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vocabulary", type=Path, help="Llama 3's tokenizer.model or tokenizer.json")
    parser.add_argument("--threads", type=int, default=1, help="of the model")
    arguments = parser.parse_args()
    path = arguments.vocabulary
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tokenizer = path.read_text() if path.suffix == ".json" else from_tiktoken(path)
        (folder / "tokenizer.json").write_text(tokenizer)
        measure_masks(folder)
        measure_neighbours(folder, arguments.threads)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Scores a model with lm-evaluation-harness through Sluice and through transformers, and compares.

Needs `pip install "lm-eval[api,hf]"`. The three small tasks are made up here, one for each kind of
request, so nothing is downloaded. docs/clients.md reports the result.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import lm_eval
from lm_eval.tasks import TaskManager
from measuring import serve

# Nats for each request. Float32 rounding gives up to 1e-5 a token, and none has 1,000 tokens.
BOUND = 1e-2
CAPITALS = {
    "Australia": "Canberra",
    "Brazil": "Brasília",
    "Burkina Faso": "Ouagadougou",
    "Canada": "Ottawa",
    "France": "Paris",
    "Iceland": "Reykjavík",
    "Japan": "Tokyo",
    "Mongolia": "Ulaanbaatar",
    "Nigeria": "Abuja",
    "Peru": "Lima",
    "Switzerland": "Bern",
    "Turkey": "Ankara",
}
TEXTS = [
    "A lock raises a boat by filling a chamber with water from the upper reach of the canal.",
    "def mean(values):\n    return sum(values) / len(values)\n",
    "Die Schleuse wurde 1899 gebaut. 运河上的船闸 🦩",
    " ".join(f"On day {day} the keeper let {day * 7 % 23} boats through." for day in range(1, 31)),
]


def metrics(*names: str) -> list[dict[str, str]]:
    return [{"metric": name} for name in names]


def write_tasks(folder: Path) -> list[str]:
    cities = list(CAPITALS.values())
    questions = [
        {"country": country, "city": city, "choices": (cities * 2)[i : i + 4], "answer": 0}
        for i, (country, city) in enumerate(CAPITALS.items())
    ]
    asked = "Q: What is the capital of {{country}}?\nA:"
    tasks: dict[str, tuple[list[Any], dict[str, Any]]] = {
        "choice": (
            questions,
            {
                "output_type": "multiple_choice",
                "doc_to_text": asked,
                "doc_to_choice": "choices",
                "doc_to_target": "answer",
                "metric_list": metrics("acc", "acc_norm"),
            },
        ),
        "rolling": (
            [{"text": text} for text in TEXTS],
            {
                "output_type": "loglikelihood_rolling",
                "doc_to_text": "",
                "doc_to_target": "text",
                "metric_list": metrics("word_perplexity", "bits_per_byte"),
            },
        ),
        "generate": (
            questions,
            {
                "output_type": "generate_until",
                "description": "Q: What is the capital of Italy?\nA: Rome\n\n",
                "doc_to_text": asked,
                "doc_to_target": " {{city}}",
                "generation_kwargs": {"until": ["\n", "."], "max_gen_toks": 16, "do_sample": False},
                "metric_list": metrics("exact_match"),
            },
        ),
    }
    for name, (documents, config) in tasks.items():
        data = folder / f"{name}.jsonl"
        data.write_text("".join(json.dumps(document) + "\n" for document in documents))
        source = {"data_files": {"test": str(data)}, "cache_dir": str(folder / "cache")}
        config |= {"task": name, "dataset_path": "json", "dataset_kwargs": source}
        text = json.dumps(config | {"test_split": "test"})  # JSON is YAML.
        (folder / f"{name}.yaml").write_text(text)
    return list(tasks)


def responses(run: Any, task: str) -> list[Any]:
    samples = sorted(run["samples"][task], key=lambda sample: sample["doc_id"])
    return [response for sample in samples for response in sample["filtered_resps"]]


def compare(ours: Any, theirs: Any) -> bool:
    print("| Task | Metric | Sluice | transformers |\n|---|---|---|---|")
    for task, scores in theirs["results"].items():
        for key in (key for key in scores if key.endswith(",none") and "stderr" not in key):
            mine = ours["results"][task][key]
            print(f"| {task} | {key.removesuffix(',none')} | {mine:.6f} | {scores[key]:.6f} |")
    choices, rolling, texts = (
        list(zip(responses(ours, task), responses(theirs, task), strict=True))
        for task in ("choice", "rolling", "generate")
    )
    gaps = {
        "loglikelihood": [abs(a[0] - b[0]) for a, b in choices],
        "loglikelihood_rolling": [abs(a - b) for a, b in rolling],
    }
    matches = {
        "is_greedy": [a[1] == b[1] for a, b in choices],
        "generate_until": [a == b for a, b in texts],
    }
    for kind, values in gaps.items():
        print(f"{kind}: {len(values)} requests, largest difference {max(values):.2g} nats")
    for kind, same in matches.items():
        print(f"{kind}: {sum(same)} of {len(same)} are equal")
    return max(map(max, gaps.values())) <= BOUND and all(map(all, matches.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a transformers folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tasks = write_tasks(Path(folder))
        manager = TaskManager(include_path=folder, include_defaults=False)

        def evaluate(back_end: str, arguments: str) -> Any:
            return lm_eval.simple_evaluate(
                back_end, arguments, tasks, batch_size=4, device="cpu", task_manager=manager
            )

        with serve(str(options.model), ["--device=cpu"]) as server:
            ours = evaluate(
                "local-completions", f"model={options.model},base_url={server.url}/v1/completions"
            )
        theirs = evaluate("hf", f"pretrained={options.model},dtype=float32")
    sys.exit(0 if compare(ours, theirs) else "The two back ends disagree.")


if __name__ == "__main__":
    main()

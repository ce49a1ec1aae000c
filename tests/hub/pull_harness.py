"""Runs `sluice pull` in a fresh home folder against a mock hub."""

import hashlib
import json
import os
import random
import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from mock_hub import REPO, MockHub, etag_of

SLUICE = Path(os.environ.get("SLUICE_BIN_DIR", Path(__file__).parents[2] / "build/bin")) / "sluice"

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
TEXT_FILES = {
    "config.json": b'{"model_type": "llama"}',
    "generation_config.json": b'{"eos_token_id": 2}',
    "tokenizer.json": b'{"version": "1.0"}',
    "tokenizer_config.json": b"",
}
MODEL = TEXT_FILES | {WEIGHTS: random.Random(1).randbytes(300_000)}
UNNEEDED = {"README.md": b"# Tiny", "pytorch_model.bin": b"pickle", "onnx/model.onnx": b"graph"}


def sharded(*names: str) -> dict[str, bytes]:
    weight_map = {f"layer.{i}": names[i % len(names)] for i in range(2 * len(names))}
    shards = {name: random.Random(name).randbytes(5000) for name in names}
    return TEXT_FILES | {INDEX: json.dumps({"weight_map": weight_map}).encode()} | shards


def contents(folder: Path) -> dict[str, bytes]:
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def check_caches(folder: Path):
    """Whatever has happened, each blob has its hash and each link and ref leads somewhere."""
    for repo in folder.rglob("models--*"):
        for blob in repo.glob("blobs/*"):
            if re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", blob.name):
                data = blob.read_bytes()
                assert blob.name in (hashlib.sha256(data).hexdigest(), etag_of("small", data))
        assert all(path.exists() for path in repo.glob("snapshots/**/*"))
        for commit in contents(repo / "refs").values():
            assert (repo / "snapshots" / commit.decode()).is_dir()


def wait_until(condition: Callable[[], bool]):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Puller:
    def __init__(self, home: Path, hub: MockHub):
        self.home = home
        self.hub = hub
        self.commit = hub.publish(MODEL | UNNEEDED)
        self.cache = home / ".cache/huggingface/hub"
        self.repo = self.cache / "models--acme--tiny"
        self.blob = self.repo / "blobs" / etag_of(WEIGHTS, MODEL[WEIGHTS])
        self.partial = self.blob.with_suffix(".incomplete")
        self.env = {"HOME": str(home), "HF_ENDPOINT": hub.url}
        self.log = ""

    def start(self, *arguments: str, **options) -> subprocess.Popen:
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        command = [SLUICE.resolve(), "pull", *(arguments or [REPO])]
        return subprocess.Popen(command, env=self.env, cwd=self.home, text=True, **options)

    def finish(self, process: subprocess.Popen) -> str:
        try:
            output, self.log = process.communicate(timeout=60)
        finally:
            process.kill()
        return output.removesuffix("\n")

    def pull(self, *arguments: str) -> Path:
        """Returns the printed path."""
        process = self.start(*arguments)
        output = self.finish(process)
        assert process.returncode == 0, self.log
        return Path(output)

    def fail(self, *arguments: str, **options) -> str:
        """Returns the error's line."""
        process = self.start(*arguments, **options)
        assert self.finish(process) == ""
        assert process.returncode > 0, self.log
        return self.log.splitlines()[-1]

"""`sluice plan` fetches no more of a hub model than describes its shape."""

import json
import subprocess
from pathlib import Path

import pytest
from mock_hub import LISTING, REPO, Fault
from pull_harness import MODEL, SLUICE

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
FOLDER = FIXTURES / "models/gqa-bf16"
GGUF = FIXTURES / "gguf/llama/model.gguf"
WEIGHTS = bytes(4 << 20)


def plan(user, model):
    scratch = user.home / "tmp"
    scratch.mkdir(exist_ok=True)
    result = subprocess.run(
        [SLUICE.resolve(), "plan", model, "--gpu=h100", "--json"],
        env=user.env | {"TMPDIR": str(scratch)},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert not list(scratch.iterdir())
    return json.loads(result.stdout) | {"model": ""} if result.returncode == 0 else result.stderr


def downloads(hub):
    gets = [request for request in hub.requests if request.method == "GET"]
    return {(r.name, r.headers.get("Range")) for r in gets if r.name != LISTING}


def with_long_header(gguf, count):
    """With a first key of `count` more bytes, which is a multiple of the alignment."""
    key = b"x" * 12
    entry = len(key).to_bytes(8, "little") + key + (8).to_bytes(4, "little")
    entry += count.to_bytes(8, "little") + b" " * count
    keys = int.from_bytes(gguf[16:24], "little") + 1
    return gguf[:16] + keys.to_bytes(8, "little") + entry + gguf[24:]


def test_only_the_config_is_fetched_and_nothing_is_cached(user, hub):
    hub.publish(MODEL | {"config.json": (FOLDER / "config.json").read_bytes()})
    assert plan(user, REPO) == plan(user, FOLDER)
    assert {name for name, _ in downloads(hub)} == {"config.json"}
    assert not user.cache.exists()


def test_a_config_may_have_16_mib(user, hub):
    config = (FOLDER / "config.json").read_bytes().ljust(16 << 20)
    hub.publish(MODEL | {"config.json": config})
    assert plan(user, REPO) == plan(user, FOLDER)
    hub.publish(MODEL | {"config.json": config + b" "})
    assert f"from 1 to {16 << 20}" in plan(user, REPO)


def test_a_cached_model_needs_no_hub(user, hub):
    hub.publish(MODEL | {"config.json": (FOLDER / "config.json").read_bytes()})
    user.pull()
    hub.requests.clear()
    assert plan(user, REPO) == plan(user, FOLDER)
    assert hub.requests == []


@pytest.mark.parametrize("tag", ["", ":Q4_0"])
@pytest.mark.parametrize("ignore_range", [False, True])
def test_a_gguf_is_read_as_far_as_its_header_goes(user, hub, tag, ignore_range):
    name = "tiny-Q4_0.gguf"
    data = with_long_header(GGUF.read_bytes(), 300_000) + WEIGHTS
    hub.publish({name: data, "config.json": b'{"model_type": "llama"}'})
    hub.faults += [Fault("GET", name, times=1, send_only=100)]
    hub.faults += [Fault("GET", name, ignore_range=ignore_range)]
    assert plan(user, REPO + tag) == plan(user, GGUF)
    ranges = {wanted for file, wanted in downloads(hub) if file == name}
    assert ranges == {"bytes=0-262143", "bytes=262144-524287"}


def test_every_part_of_a_split_gguf_gives_its_header(user, hub):
    parts = sorted((FIXTURES / "gguf/split").iterdir())
    hub.publish({f"Q8_0/{part.name}": part.read_bytes() + WEIGHTS for part in parts})
    assert plan(user, REPO) == plan(user, parts[0])
    assert {wanted for _, wanted in downloads(hub)} == {"bytes=0-262143"}


def test_faults_are_named(user, hub):
    hub.publish({"tiny.gguf": WEIGHTS})
    assert "tiny.gguf" in plan(user, REPO)
    assert downloads(hub) == {("tiny.gguf", "bytes=0-262143")}
    assert "has no such model" in plan(user, "acme/other")

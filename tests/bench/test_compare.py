"""scripts/compare.py: the real `sluice serve`, on a tiny random model, against a mock peer."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"
sys.path.append(str(SCRIPTS))

from compare import kept_idle  # noqa: E402
from compare_workloads import ComparisonError, p99_gap_ms  # noqa: E402
from random_gguf import write_model  # noqa: E402

TINY = {
    "num_hidden_layers": 1,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": 1000,
    "max_position_embeddings": 8192,
}
MATRIX_BYTES = 2 * 64 * (1000 + 64 + 32 + 32 + 64 + 3 * 128)
NORM_BYTES = 3 * 4 * 64


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("compare") / "tiny-F16.gguf"
    write_model(path, TINY)
    return path


def compare(*arguments, code: int = 0) -> subprocess.CompletedProcess:
    command = [sys.executable, SCRIPTS / "compare.py", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == code, result.stderr
    return result


def against_mock(model: Path, folder: Path, *flags: str, code: int = 0):
    """Returns the process, and the mock's starts and requests."""
    log, peer = folder / "log", Path(__file__).with_name("mock_peer.py")
    common = [f"--peer={peer}", f"--peer-flags=--log {log}", f"--json={folder}/out.json"]
    result = compare(model, "--threads=1", *common, *flags, code=code)
    entries = [json.loads(line) for line in log.read_text().splitlines()]
    starts = [entry for entry in entries if "pid" in entry]
    assert not any(Path(f"/proc/{start['pid']}").exists() for start in starts)
    return result, starts, [entry for entry in entries if "prompt" in entry]


def test_gives_both_sides_the_same_work_in_turn(model, tmp_path):
    flags = ["--workloads=prefill,streams,long", "--rounds=2", "--peer-flags=F16/streams:-rtr"]
    result, starts, requests = against_mock(model, tmp_path, *flags)
    assert [(start["t"], start["np"], start["c"], start["rtr"]) for start in starts] == [
        ("1", "1", "1024", False),
        ("1", "16", "1024", True),
        ("1", "1", "4352", False),
    ]
    measured = [request for request in requests if len(request["prompt"]) > 2]
    assert [(len(request["prompt"]), request["max_tokens"]) for request in measured] == (
        [(512, 1)] * 2 + [(4, 32)] * 32 + [(3841, 1)] + [(4096, 32)] * 2
    )
    assert len({tuple(request["prompt"]) for request in measured}) == len(measured)
    assert set(map(int, requests[0]["logit_bias"])) == {*range(128, 256), 998, 999}
    turns = [line.split()[1] for line in result.stderr.splitlines() if "/prefill," in line]
    assert turns == ["Sluice:", "peer:", "peer:", "Sluice:"]
    figures = json.loads((tmp_path / "out.json").read_text())["figures"]["tiny-F16"]
    for key in "prefill", "streams", "long_prefill", "long_decode":
        assert [len(values) for values in figures[key].values()] == [2, 2]


def test_measures_start_up_and_the_share_of_bandwidth(model, tmp_path):
    flags = ["--workloads=startup,decode", "--rounds=1", "--peer-flags=-rtr", "--also-without=-rtr"]
    result, starts, _ = against_mock(model, tmp_path, *flags)
    assert [start["rtr"] for start in starts] == [True, False, True]
    assert "| Time to ready, s; peer without `-rtr` |" in result.stdout
    figures = json.loads((tmp_path / "out.json").read_text())["figures"]["tiny-F16"]
    read = figures["decode"]["peer"][0] * (MATRIX_BYTES + NORM_BYTES)
    bandwidth = 1e9 * figures["bandwidth"]["Sluice"][0]
    assert figures["bandwidth_share"]["peer"] == [pytest.approx(100 * read / bandwidth)]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("short", "output_tokens is 1, but should be 2"),
        ("cache", "cached_tokens is 1, but should be 0"),
        ("error", "a lone byte"),
        ("crash", "out of memory"),
    ],
)
def test_refuses_a_peer_that_does_not_do_the_work(model, tmp_path, fault, message):
    flags = ["--workloads=prefill", f"--peer-flags=--fault {fault}"]
    result, _, _ = against_mock(model, tmp_path, *flags, code=1)
    assert "compare.py: tiny-F16/prefill, peer: " in result.stderr
    assert message in result.stderr


def test_refuses_a_side_that_runs_while_it_should_wait():
    busy = SimpleNamespace(server=SimpleNamespace(pid=os.getpid()))
    with pytest.raises(ComparisonError, match="peer should be idle"), kept_idle({"peer": busy}):
        end = time.process_time() + 0.5
        while time.process_time() < end:
            pass


def test_names_a_file_that_is_no_model(model, tmp_path):
    (tmp_path / "cut.gguf").write_bytes(model.read_bytes()[:1000])
    assert "cut.gguf is damaged or cut short" in compare(tmp_path / "cut.gguf", code=1).stderr
    assert "is not a GGUF file" in compare(__file__, code=1).stderr


def test_a_gap_counts_if_it_overlaps_the_time():
    arrivals = [0, 9, 10, 13, 14, 30]
    assert p99_gap_ms([arrivals], 11, 12) == 3000
    assert p99_gap_ms([arrivals], 13.5, 15) == 16000
    assert p99_gap_ms([range(200), [0, 50], [0, 7], [0, 60]], 0, 200) == 7000


def test_reports_saved_rounds(tmp_path):
    figures = {
        "prefill": {"Sluice": [300, 100, 120], "peer": [100, 80, 60]},
        "ready": {"Sluice": [0.5], "peer": [2]},
        "stall": {"Sluice": [3.5]},
    }
    (tmp_path / "in.json").write_text(json.dumps({"figures": {"a<b": figures}}))
    table = compare(f"--json={tmp_path}/in.json", f"--svg={tmp_path}/out.svg").stdout
    assert table.splitlines()[2:] == [
        "| Prefill, tokens/s | 120 / 80.0 (**2.00**) |",
        "| Time to ready, s | 0.50 / 2.00 (**4.00**) |",
        "| p99 gap beside a long prompt, times calm | 3.50 |",
    ]
    texts = [element.text for element in ElementTree.parse(tmp_path / "out.svg").iter()]
    assert [text for text in texts if text][-3:] == ["a<b", "Prefill", "2.00"]

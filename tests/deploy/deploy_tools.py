"""Finds and runs the programs that scripts/setup_deploy_tools.sh installs."""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from programs import PATIENCE, ROOT, wait_until

FOLDERS = [ROOT / "build/tools-env/kubernetes/bin", ROOT / "build/tools-env/prometheus/usr/bin"]
PUBLISHED = Path(os.environ.get("SLUICE_TEST_DATA", ROOT.parent / "shared/data"))


def find_tool(name: str) -> str:
    path = shutil.which(name, path=os.pathsep.join([*map(str, FOLDERS), os.environ["PATH"]]))
    return path or pytest.skip(f"{name} is absent: scripts/setup_deploy_tools.sh installs it")


def run_tool(name: str, *arguments: object, **options) -> subprocess.CompletedProcess[str]:
    """It gets none of the user's variables, and so never finds a real cluster."""
    env = {"PATH": os.environ["PATH"], "HOME": "/nonexistent"} | options.pop("env", {})
    command = [find_tool(name), *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE, env=env, **options
    )


def tool_output(name: str, *arguments: object, **options) -> str:
    result = run_tool(name, *arguments, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@contextmanager
def tool_server(
    name: str, *arguments: object, folder: Path, ready: Callable[[], object] = lambda: True
) -> Iterator[None]:
    """Runs a server whose state is worth nothing afterwards. Its log is in `folder`."""
    log = folder / f"{name}.log"
    command = [find_tool(name), *map(str, arguments)]
    with log.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, cwd=folder, env={})

    def has_started() -> object:
        assert process.poll() is None, log.read_text()
        try:
            return ready()
        except OSError:
            return False

    try:
        wait_until(has_started, f"{name} is ready")
        yield
    finally:
        process.kill()
        process.wait()

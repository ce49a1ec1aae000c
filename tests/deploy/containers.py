"""Stands in for a container engine: runs the built programs under bubblewrap.

A container has what its image promises, a read-only root, its own PID 1, its mounts and its
variables. It shares the machine's network, where it listens on a loopback address of its own.
"""

import os
import random
import signal
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
from deploy_tools import find_tool, run_tool
from programs import BIN_DIR, PATIENCE, ROOT, Server, children

TINY_MODEL = ROOT / "tests/fixtures/models/gqa-bf16"
IMAGES = {
    "sluice-router": ["sluice-router"],
    "sluice-worker-cpu": ["sluice-worker", "sluice"],
    "sluice-worker-cuda": ["sluice-worker", "sluice"],
}
ISOLATION = ["--unshare-user", "--uid", 10001, "--gid", 10001, "--unshare-pid", "--as-pid-1"]
ISOLATION += ["--die-with-parent"]


@dataclass
class Mount:
    source: Path
    target: str
    read_only: bool


class Container(Server):
    """Unlike a Server it is not waited for, since its probes say when it is ready."""

    def __init__(self, command: list[object], env: dict[str, str], address: str, port: int):
        self._log = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115 (closed by stop)
        words = list(map(str, command))
        self.process = subprocess.Popen(words, stdout=self._log, stderr=self._log, env=env)
        self.address = address
        self.http_address = f"{address}:{port}"
        self.url = f"http://{self.http_address}"

    def is_healthy(self) -> bool:
        assert self.process.poll() is None, self.log
        with suppress(ConnectionError):
            return self.get("/health").status == 200
        return False

    def terminate(self) -> None:
        [program] = children(self.process.pid)
        os.kill(program, signal.SIGTERM)

    def succeeds(self) -> str:
        """Waits for its end, and returns its output."""
        assert self.process.wait(PATIENCE) == 0, self.log
        return self.log

    def stop(self) -> int:
        self.process.kill()
        self._log.close()
        return self.process.wait()


class Engine(ExitStack):
    def __init__(self, folder: Path):
        super().__init__()
        trial = run_tool("bwrap", *ISOLATION, "--ro-bind", "/", "/", "--proc", "/proc", "true")
        if trial.returncode != 0:
            pytest.skip(f"bubblewrap cannot make namespaces here: {trial.stderr.strip()}")
        self._folder = folder
        self._network = f"127.{random.randint(1, 254)}.{random.randint(0, 255)}"
        self._started = 0
        self._etc = self.volume("etc")
        # No name is ever looked up elsewhere.
        (self._etc / "nsswitch.conf").write_text("hosts: files\n")
        (self._etc / "host.conf").write_text("multi on\n")
        (self._etc / "hosts").touch()

    def volume(self, name: str) -> Path:
        folder = self._folder / name
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def publish(self, container: Container, *names: str) -> None:
        with (self._etc / "hosts").open("a") as hosts:
            print(container.address, *names, file=hosts)

    def run(
        self, image: str, command: list[str], env: dict[str, str], mounts: list[Mount], port: int
    ) -> Container:
        self._started += 1
        address = f"{self._network}.{self._started}"
        command = [f"--host={address}" if word == "--host=0.0.0.0" else word for word in command]
        sandbox = [find_tool("bwrap"), *ISOLATION, *self._root(image)]
        for mount in mounts:
            sandbox += ["--ro-bind" if mount.read_only else "--bind", mount.source, mount.target]
        sandbox += ["--remount-ro", "/", "--chdir", "/", "--"]
        sanitizers = {"ASAN_OPTIONS": "detect_leaks=0"}  # Its suppressions are not in the image.
        container = Container(sandbox + command, sanitizers | env, address, port)
        self.callback(container.stop)
        return container

    def _root(self, image: str) -> list[object]:
        options: list[object] = ["--proc", "/proc", "--dev", "/dev"]
        for file in self._etc.iterdir():
            options += ["--ro-bind", file, f"/etc/{file.name}"]
        for path in ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/bin/sh", "/sys"):
            options += ["--ro-bind-try", path, path]
        for program in IMAGES[image.rpartition("/")[2].partition(":")[0]]:
            options += ["--ro-bind", BIN_DIR / program, f"/usr/bin/{program}"]
        return options

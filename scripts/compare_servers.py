"""Starts the two sides of compare.py with equal threads and equal room for keys and values."""

import http.client
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from compare_workloads import PATIENCE, ComparisonError, Workload
from measuring import Server, children, serve

LOOPBACK = "127.0.0.1"
LOG_TAIL_BYTES = 2000


def serve_sluice(
    model: Path, workload: Workload, threads: int, flags: list[str]
) -> AbstractContextManager[Server]:
    sizes = [
        f"--max-model-len={workload.context}",
        f"--kv-cache-tokens={workload.slots * workload.context}",
    ]
    return serve(str(model), ["--device=cpu", f"--threads={threads}", *sizes, *flags])


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def is_healthy(port: int) -> bool:
    with closing(http.client.HTTPConnection(LOOPBACK, port, timeout=PATIENCE)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False


@contextmanager
def serve_peer(
    program: Path, model: Path, workload: Workload, threads: int, flags: list[str]
) -> Iterator[Server]:
    port = free_port()
    command = [str(program), "-m", str(model), "--host", LOOPBACK, "--port", str(port)]
    command += ["-t", str(threads), "-tb", str(threads), "-np", str(workload.slots)]
    # llama.cpp gives each HTTP thread one stream, and divides its context among the slots.
    command += ["--threads-http", str(workload.slots + 2)]
    command += ["-c", str(workload.slots * workload.context), *flags]
    start = time.monotonic()
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
    ):
        try:
            while not is_healthy(port):
                if process.poll() is not None or time.monotonic() > start + PATIENCE:
                    log.seek(0)
                    tail = log.read()[-LOG_TAIL_BYTES:].decode(errors="replace")
                    raise ComparisonError(f"{program} did not become ready. Its log ends:\n{tail}")
                time.sleep(0.005)
            yield Server(process.pid, f"http://{LOOPBACK}:{port}", time.monotonic() - start)
        finally:
            process.kill()


def cpu_seconds(pid: int) -> float:
    """Used so far by a process and its children."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    own = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return own + sum(map(cpu_seconds, children(pid)))

"""Routers over three workers that can be struck, for the chaos test and the soak."""

import json
import re
import shutil
import signal
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from chaos_networks import Host, Loopback, Namespaces
from programs import PATIENCE, ROOT, Server

WORKERS = 3
SIGNALS = ("kill", "freeze", "drain", "freeze-then-kill")
PARTITIONS = ("isolate", "cut-from-one-router", "drop-replies")
MODEL_FLAGS = ["--load-format=dummy", "--served-model-name=chaos", "--threads=1"]

RUNNING = "sluice_num_requests_running"
FAILOVERS = "sluice_router_failovers_total"
IN_FLIGHT = "sluice_router_requests_in_flight"
ENDED = "sluice_router_requests_total"
WORKER_GAUGES = [RUNNING, "sluice_num_requests_waiting", "sluice_kv_cache_usage_perc"]
ROUTER_GAUGES = [
    IN_FLIGHT,
    "sluice_router_sequences_waiting",
    "sluice_router_worker_sequences_in_flight",
    "sluice_router_worker_queued_tokens",
]


def write_model(folder: Path) -> None:
    """The tiny model's text files, with a shape whose streams last long enough to be struck."""
    tiny = ROOT / "tests/fixtures/models/gqa-bf16"
    shutil.copytree(tiny, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    shape = {"hidden_size": 256, "intermediate_size": 768, "num_hidden_layers": 3}
    config = json.loads((tiny / "config.json").read_text()) | shape
    (folder / "config.json").write_text(json.dumps(config))


def scrape(server: Server) -> Counter[str]:
    """The sum of each series. Quicker than a parser, so that a fault comes in time."""
    sums: Counter[str] = Counter()
    text = server.get("/metrics").body.decode()
    for name, value in re.findall(r"^(\w+)(?:\{.*\})? (\d+)$", text, re.MULTILINE):
        sums[name] += int(value)
    return sums


class Cluster:
    def __init__(
        self,
        model: Path,
        network: Loopback | Namespaces,
        cleanup: ExitStack,
        worker_flags: Sequence[str],
        router_flags: Sequence[str],
        routers: int,
    ):
        self._worker_flags = [f"--model={model}", *MODEL_FLAGS, "--drain-timeout=0", *worker_flags]
        self._network = network
        self._cleanup = cleanup
        self._restarter = ThreadPoolExecutor(WORKERS)
        self._restarts: dict[int, Future[Server]] = {}
        self._worker_hosts = [network.add_host() for _ in range(WORKERS)]
        self._router_hosts = [network.add_host() for _ in range(routers)]
        self._workers = [self._start_worker(host) for host in self._worker_hosts]
        self._out_of_reach: set[int] = set()
        addresses = ",".join(worker.grpc_address for worker in self._workers)
        self.routers = [
            self._start("sluice-router", host, f"--workers={addresses}", *router_flags)
            for host in self._router_hosts
        ]
        cleanup.callback(self._restarter.shutdown)

    def _start(self, program: str, host: Host, *flags: str) -> Server:
        place = [f"--host={host.address}", "--port=0", f"--grpc-port={host.grpc_port}"]
        return self._cleanup.enter_context(Server(program, *place, *flags, launcher=host.launcher))

    def _start_worker(self, host: Host) -> Server:
        return self._start("sluice-worker", host, *self._worker_flags)

    def _restart(self, index: int, exit_code: int) -> None:
        def replace() -> Server:
            worker = self._workers[index]
            assert worker.process.wait(PATIENCE) == exit_code, worker.log
            worker.stop()  # Frees its log.
            return self._start_worker(self._worker_hosts[index])

        self._restarts[index] = self._restarter.submit(replace)

    def reachable_workers(self) -> dict[int, Server]:
        for index, restart in list(self._restarts.items()):
            if restart.done():
                self._workers[index] = self._restarts.pop(index).result()
        absent = self._out_of_reach | self._restarts.keys()
        return {i: worker for i, worker in enumerate(self._workers) if i not in absent}

    def strike(self, fault: str, index: int, until: ExitStack) -> None:
        """A worker that ends is restarted at once. Other faults last as long as `until`."""
        process = self._workers[index].process
        if fault == "kill":
            self._kill(index)
        elif fault == "drain":
            process.terminate()
            self._restart(index, 0)
        elif fault in PARTITIONS:
            self._partition(fault, self._worker_hosts[index], until)
        else:
            process.send_signal(signal.SIGSTOP)
            self._out_of_reach.add(index)
            until.callback(self._out_of_reach.remove, index)
            if fault == "freeze":
                until.callback(process.send_signal, signal.SIGCONT)
            else:
                until.callback(self._kill, index)

    def _kill(self, index: int) -> None:
        self._workers[index].process.kill()
        self._restart(index, -signal.SIGKILL)

    def _partition(self, fault: str, worker: Host, until: ExitStack) -> None:
        assert isinstance(self._network, Namespaces)
        for router in self._router_hosts[: 1 if fault == "cut-from-one-router" else None]:
            self._network.cut(worker, router, until)
            if fault != "drop-replies":
                self._network.cut(router, worker, until)

    def failovers(self) -> int:
        return sum(scrape(router)[FAILOVERS] for router in self.routers)

    def requests(self) -> int:
        """Those that have reached a router."""
        return sum(series[IN_FLIGHT] + series[ENDED] for series in map(scrape, self.routers))

    def settle(self) -> None:
        """Waits until every worker is back in both routers' use, and every gauge is at zero."""
        for restart in self._restarts.values():
            restart.result()
        for router in self.routers:
            router.wait_for_metric("sluice_router_worker_up", WORKERS)
            for gauge in ROUTER_GAUGES:
                router.wait_for_metric(gauge, 0)
        for worker in self.reachable_workers().values():
            for gauge in WORKER_GAUGES:
                worker.wait_for_metric(gauge, 0)

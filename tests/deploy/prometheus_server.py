"""A real Prometheus on loopback."""

import http.client
import json
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from chart import Object, port_of, selects
from deploy_tools import tool_server
from kubelet import Kubelet
from programs import PATIENCE, reserved_port


class Prometheus:
    def __init__(self, address: str):
        self.address = address

    def get(self, path: str, **parameters: object) -> tuple[int, bytes]:
        with closing(http.client.HTTPConnection(self.address, timeout=PATIENCE)) as connection:
            connection.request("GET", f"{path}?{urlencode(parameters)}")
            response = connection.getresponse()
            return response.status, response.read()

    def query(self, expression: str, **parameters: object) -> list[tuple[dict[str, str], float]]:
        status, body = self.get("/api/v1/query", query=expression, **parameters)
        assert status == 200, f"{expression}: {body!r}"
        results = json.loads(body)["data"]["result"]
        return [(result["metric"], float(result["value"][1])) for result in results]


@contextmanager
def start_prometheus(folder: Path, jobs: list[Object]) -> Iterator[Prometheus]:
    config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": jobs}
    (folder / "prometheus.yaml").write_text(json.dumps(config))
    with reserved_port() as port:
        server = Prometheus(f"127.0.0.1:{port}")
        flags = ["--config.file=prometheus.yaml", f"--web.listen-address={server.address}"]
        flags += ["--storage.tsdb.path=data"]

        def is_ready() -> bool:
            return server.get("/-/ready")[0] == 200

        with tool_server("prometheus", *flags, folder=folder, ready=is_ready):
            yield server


def static_job(name: str, addresses: list[str]) -> Object:
    return {"job_name": name, "static_configs": [{"targets": addresses}]}


def pod_monitor_jobs(kubelet: Kubelet) -> Iterator[Object]:
    """What the Prometheus Operator would make of the PodMonitors, for the pods that run."""
    for monitor in kubelet.release.all("PodMonitor"):
        [endpoint] = monitor["spec"]["podMetricsEndpoints"]
        targets: list[Any] = []
        for index, pod in enumerate(kubelet.pods):
            if not selects(monitor["spec"]["selector"]["matchLabels"], pod.template):
                continue
            labels = {"__meta_kubernetes_pod_name": f"pod-{index}"}
            for key, value in pod.template["metadata"]["labels"].items():
                labels["__meta_kubernetes_pod_label_" + re.sub(r"\W", "_", key)] = value
            address = f"{pod.container.address}:{port_of(pod.template, endpoint['port'])}"
            targets.append({"targets": [address], "labels": labels})
        yield {
            "job_name": monitor["metadata"]["name"],
            "static_configs": targets,
            "relabel_configs": [
                {key.replace("Label", "_label"): value for key, value in rule.items()}
                for rule in endpoint["relabelings"]
            ],
        }

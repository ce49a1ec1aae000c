"""A real Kubernetes control plane on loopback. It has no kubelet, so no pod runs."""

import http.client
import json
import secrets
import ssl
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import yaml
from certificates import Identity
from chart import Object
from deploy_tools import PUBLISHED, run_tool, tool_server
from programs import PATIENCE, reserved_port, wait_until

CUSTOM_KINDS = [
    ("gateway.networking.k8s.io", "v1", "GRPCRoute"),
    ("gateway.networking.k8s.io", "v1", "HTTPRoute"),
    ("keda.sh", "v1alpha1", "ScaledObject"),
    ("monitoring.coreos.com", "v1", "PodMonitor"),
    ("monitoring.coreos.com", "v1", "PrometheusRule"),
]


def definition_of(group: str, version: str, kind: str) -> Object:
    """Its makers' own, if the test data has it, and otherwise one that takes any fields."""
    plural = kind.lower() + "s"
    published = PUBLISHED / f"crds/{plural}.{group}.yaml"
    if published.exists():
        return yaml.load(published.read_text(), yaml.CSafeLoader)
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    approval = {"api-approved.kubernetes.io": "unapproved, for tests"}
    return {
        "metadata": {"name": f"{plural}.{group}", "annotations": approval},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


class ControlPlane(ExitStack):
    def start(self, folder: Path) -> None:
        self._folder = folder
        self._token = secrets.token_hex()
        self._port = self._free_port()
        self._authority = Identity.create(folder / "authority")
        self._kubeconfig = self._write_kubeconfig()
        self._start_api_server(self._start_etcd())
        client = [f"--kubeconfig={self._kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        controllers = "--controllers=deployment,replicaset,job,serviceaccount,disruption"
        self._serve("kube-controller-manager", *client, controllers)
        self._serve("kube-scheduler", *client)
        for kind in CUSTOM_KINDS:
            path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
            self.call("POST", path, definition_of(*kind))
        for group, version, kind in CUSTOM_KINDS:
            self.wait_for(f"/apis/{group}/{version}/{kind.lower()}s")

    def call(self, method: str, path: str, body: Any = None) -> Any:
        status, reply = self._request(method, path, body)
        assert status < 300, reply
        return json.loads(reply)

    def wait_for(self, path: str) -> None:
        wait_until(lambda: self._request("GET", path)[0] == 200, f"{path} exists")

    def create_namespace(self, name: str) -> None:
        """It admits only pods that meet the strictest of the Pod Security Standards."""
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        self.wait_for(f"/api/v1/namespaces/{name}/serviceaccounts/default")

    def helm(self, namespace: str, *arguments: object) -> str:
        place = [f"--kubeconfig={self._kubeconfig}", f"--namespace={namespace}"]
        result = run_tool("helm", *place, *arguments, env={"HOME": str(self._folder)})
        # The server's warnings, such as those of deprecated fields, would be there.
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    def _request(self, method: str, path: str, body: Any = None) -> tuple[int, bytes]:
        trust = ssl.create_default_context(cafile=self._authority.certificate)
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        form = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": form}
        with closing(
            http.client.HTTPSConnection("127.0.0.1", self._port, timeout=PATIENCE, context=trust)
        ) as connection:
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read()

    def _free_port(self) -> int:
        return self.enter_context(reserved_port())

    def _serve(self, name: str, *arguments: object, **options: Any) -> None:
        self.enter_context(tool_server(name, *arguments, folder=self._folder, **options))

    def _write_kubeconfig(self) -> Path:
        cluster = {
            "server": f"https://127.0.0.1:{self._port}",
            "certificate-authority": str(self._authority.certificate),
        }
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        file = self._folder / "kubeconfig"
        file.touch(mode=0o600)
        file.write_text(json.dumps(config))
        return file

    def _start_etcd(self) -> str:
        client, peer = (f"http://127.0.0.1:{self._free_port()}" for _ in range(2))
        self._serve(
            "etcd",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
        )
        return client

    def _start_api_server(self, etcd: str) -> None:
        identity = self._authority.issue("api-server", "IP:127.0.0.1")
        (self._folder / "tokens.csv").write_text(f"{self._token},test,test,system:masters\n")
        self._serve(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self._port}",
            f"--tls-cert-file={identity.certificate}",
            f"--tls-private-key-file={identity.key}",
            "--token-auth-file=tokens.csv",
            "--service-account-issuer=https://127.0.0.1",
            f"--service-account-key-file={identity.certificate}",
            f"--service-account-signing-key-file={identity.key}",
            "--service-cluster-ip-range=10.96.0.0/24",
            # No controller here would take the taint off a new node.
            "--disable-admission-plugins=TaintNodesByCondition",
            ready=lambda: self._request("GET", "/readyz")[0] == 200,
        )

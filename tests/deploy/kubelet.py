"""Runs a rendered release's pods on an Engine, as a kubelet and the cluster's DNS would."""

import base64
import http.client
import re
import socket
import ssl
import uuid
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from chart import NAMESPACE, Object, Release, container_of, port_of, selects
from containers import Container, Engine, Mount
from programs import wait_until


def expand(text: str, env: dict[str, str]) -> str:
    """Kubernetes' rule: $(NAME) is a variable if there is one, and $$ is $."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)", lambda use: "$" if use[0] == "$$" else env.get(use[1], use[0]), text
    )


@dataclass
class Pod:
    template: Object
    container: Container

    def passes(self, name: str) -> bool:
        assert self.container.process.poll() is None, self.container.log
        probe = container_of(self.template)[name]
        check = probe.get("httpGet") or probe["tcpSocket"]
        peer = self.container.address, port_of(self.template, check["port"])
        timeout = probe["timeoutSeconds"]
        try:
            if "tcpSocket" in probe:
                socket.create_connection(peer, timeout).close()
                return True
            connection = http.client.HTTPConnection(*peer, timeout=timeout)
            if check.get("scheme") == "HTTPS":
                unverified = ssl._create_unverified_context()  # As the kubelet's is.
                connection = http.client.HTTPSConnection(*peer, timeout=timeout, context=unverified)
            with closing(connection):
                connection.request("GET", check["path"])
                return 200 <= connection.getresponse().status < 400
        except OSError:
            return False

    def wait_until_ready(self) -> Container:
        for probe in ("startupProbe", "readinessProbe"):
            wait_until(lambda probe=probe: self.passes(probe), f"the {probe} passes")
        assert self.passes("livenessProbe")
        return self.container


class Kubelet:
    def __init__(self, engine: Engine, release: Release, secrets: dict[str, Object] | None = None):
        """`secrets` are those that exist already, as bytes by name and key."""
        self.engine = engine
        self.release = release
        self.pods: list[Pod] = []
        self.secrets = (secrets or {}) | {
            secret["metadata"]["name"]: {k: base64.b64decode(v) for k, v in secret["data"].items()}
            for secret in release.all("Secret")
        }

    def start(self, template: Object) -> Pod:
        spec = container_of(template)
        env: dict[str, str] = {}
        for variable in spec.get("env", []):
            if source := variable.get("valueFrom", {}).get("secretKeyRef"):
                env[variable["name"]] = self.secrets[source["name"]][source["key"]].decode()
            else:
                env[variable["name"]] = expand(variable["value"], env)
        volumes = {volume["name"]: volume for volume in template["spec"].get("volumes", [])}
        mounts = [
            Mount(self._folder(volumes[use["name"]]), use["mountPath"], use.get("readOnly", False))
            for use in spec.get("volumeMounts", [])
        ]
        command = [expand(word, env) for word in spec["command"] + spec["args"]]
        port = port_of(template, "http") if "ports" in spec else 0
        pod = Pod(template, self.engine.run(spec["image"], command, env, mounts, port))
        for service in self.release.all("Service"):
            if selects(service["spec"]["selector"], template):
                name = f"{service['metadata']['name']}.{NAMESPACE}.svc"
                self.engine.publish(pod.container, name, f"{name}.cluster.local.")
        self.pods.append(pod)
        return pod

    def deploy(self, suffix: str) -> list[Pod]:
        spec = self.release.one("Deployment", suffix)["spec"]
        return [self.start(spec["template"]) for _ in range(spec.get("replicas", 1))]

    def deploy_all(self) -> tuple[list[Container], list[Container]]:
        """The routers and the workers, once all are ready."""
        names = [each["metadata"]["name"] for each in self.release.all("Deployment")]
        pods = [pod for name in names if not name.endswith("-router") for pod in self.deploy(name)]
        workers = [pod.wait_until_ready() for pod in pods]
        return [pod.wait_until_ready() for pod in self.deploy("-router")], workers

    def helm_test(self) -> list[Container]:
        return [self.start(pod).container for pod in self.release.all("Pod")]

    def _folder(self, volume: Object) -> Path:
        if "hostPath" in volume:
            return Path(volume["hostPath"]["path"])
        if claim := volume.get("persistentVolumeClaim"):
            self.release.one("PersistentVolumeClaim", claim["claimName"])
            return self.engine.volume(claim["claimName"])
        folder = self.engine.volume(uuid.uuid4().hex)
        if secret := volume.get("secret"):
            data = self.secrets[secret["secretName"]]
            for item in secret.get("items") or [{"key": key, "path": key} for key in data]:
                (folder / item["path"]).write_bytes(data[item["key"]])
        elif config := volume.get("configMap"):
            for name, text in self.release.one("ConfigMap", config["name"])["data"].items():
                (folder / name).write_text(text)
        else:
            assert "emptyDir" in volume
        return folder

"""Reads deploy/compose.yaml through Compose itself, and runs its services on an Engine."""

import json

from chart import Object
from containers import Container, Engine, Mount
from deploy_tools import tool_output
from programs import ROOT

HTTP_PORTS = {"router": 8000, "worker": 9000}


def services(**variables: str) -> dict[str, Object]:
    file = ROOT / "deploy/compose.yaml"
    config = tool_output("docker-compose", "-f", file, "config", "--format=json", env=variables)
    return json.loads(config)["services"]


def up(engine: Engine, name: str, service: Object, *more: Mount) -> list[Container]:
    assert service["read_only"]
    env = {key: value for key, value in service["environment"].items() if value is not None}
    mounts = [
        Mount(engine.volume(volume["source"]), volume["target"], volume.get("read_only", False))
        for volume in service.get("volumes", [])
    ]
    command = service["entrypoint"] + service["command"]
    containers = [
        engine.run(service["image"], command, env, [*mounts, *more], HTTP_PORTS[name])
        for _ in range(service.get("deploy", {}).get("replicas", 1))
    ]
    for container in containers:
        engine.publish(container, name)
    return containers


def mounted_files(service: Object) -> dict[str, str]:
    """The repository's file for each path in the container."""
    binds = [volume for volume in service["volumes"] if volume["type"] == "bind"]
    return {volume["target"]: volume["source"] for volume in binds}

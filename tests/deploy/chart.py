"""Renders the chart."""

import json
from pathlib import Path
from typing import Any

import yaml
from deploy_tools import run_tool, tool_output
from programs import ROOT

CHART = ROOT / "helm/sluice"
EXAMPLES = sorted((CHART / "values").glob("*.yaml"))
EVERYTHING = Path(__file__).with_name("everything.yaml")
VALUES_FILES = [CHART / "values.yaml", *EXAMPLES, EVERYTHING]
NAMESPACE = "models"

Object = dict[str, Any]


class UniqueKeyLoader(yaml.CSafeLoader):
    def construct_mapping(self, node, deep=False):
        mapping = super().construct_mapping(node, deep)
        assert len(mapping) == len(node.value), f"a key is repeated {node.start_mark}"
        return mapping


class Release:
    def __init__(self, text: str):
        self.objects: list[Object] = list(filter(None, yaml.load_all(text, UniqueKeyLoader)))

    def all(self, kind: str) -> list[Object]:
        return [each for each in self.objects if each["kind"] == kind]

    def one(self, kind: str, suffix: str = "") -> Object:
        """The only object of that kind whose name ends so."""
        [found] = [each for each in self.all(kind) if each["metadata"]["name"].endswith(suffix)]
        return found

    def pod(self, suffix: str) -> Object:
        return self.one("Deployment", suffix)["spec"]["template"]

    def pods(self) -> list[Object]:
        owners = self.all("Deployment") + self.all("Job")
        return [owner["spec"]["template"] for owner in owners] + self.all("Pod")


def template_command(files: tuple[Path, ...], release: str) -> list[object]:
    values = [f"--values={file}" for file in (*files, "-")]
    place = [f"--namespace={NAMESPACE}", "--kube-version=1.27.0"]
    return ["helm", "template", release, CHART, *place, *values]


def render(*files: Path, release: str = "sluice", **values: Any) -> Release:
    text = json.dumps(values, ensure_ascii=False)
    return Release(tool_output(*template_command(files, release), input=text))


def refusal_of(values: str, release: str = "sluice") -> str:
    result = run_tool(*template_command((), release), input=values)
    assert result.returncode == 1, result.stdout
    return result.stderr


def container_of(pod: Object) -> Object:
    [container] = pod["spec"]["containers"]
    return container


def flags_of(pod: Object) -> dict[str, str]:
    return dict(word.partition("=")[::2] for word in container_of(pod)["args"])


def port_of(pod: Object, name: str) -> int:
    [port] = [port for port in container_of(pod)["ports"] if port["name"] == name]
    return port["containerPort"]


def selects(labels: dict[str, str], pod: Object) -> bool:
    return labels.items() <= pod["metadata"]["labels"].items()

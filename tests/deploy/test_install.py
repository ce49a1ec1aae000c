"""Installs and upgrades the chart against a real API server, controllers and scheduler."""

import pytest
from chart import CHART, EVERYTHING, VALUES_FILES, container_of, flags_of, render
from control_plane import ControlPlane
from programs import wait_until


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ControlPlane() as cluster:
        cluster.start(tmp_path_factory.mktemp("control-plane"))
        runtime = {"metadata": {"name": "nvidia"}, "handler": "nvidia"}
        cluster.call("POST", "/apis/node.k8s.io/v1/runtimeclasses", runtime)
        yield cluster


def pods(cluster, namespace, component):
    selector = f"labelSelector=app.kubernetes.io/component={component}"
    return cluster.call("GET", f"/api/v1/namespaces/{namespace}/pods?{selector}")["items"]


@pytest.mark.parametrize("values", VALUES_FILES, ids=lambda file: file.stem)
def test_values_install_and_upgrade_and_their_pods_are_admitted(cluster, values):
    namespace = values.stem.replace(".", "-")
    cluster.create_namespace(namespace)

    def have_revision(component, revision):
        found = pods(cluster, namespace, component)
        return any(flags_of(pod).get("--revision") == revision for pod in found)

    notes = cluster.helm(namespace, "install", "llm", CHART, "--values", values)
    assert f"port-forward service/llm-sluice 8000:{80 if values == EVERYTHING else 8000}" in notes
    for component in ("router", "worker"):
        wait_until(lambda c=component: pods(cluster, namespace, c), f"a {component} is admitted")

    # New versions and a new model, which must touch no selector and no Job in place.
    changes = "--set=worker.revision=v2,image.tag=0.2.0,router.replicas=3"
    assert "REVISION: 2" in cluster.helm(namespace, "upgrade", "llm", CHART, "-f", values, changes)
    wait_until(lambda: have_revision("worker", "v2"), "a new worker is admitted")
    if values == EVERYTHING:
        wait_until(lambda: have_revision("prefetch", "v2"), "the new model is fetched")

    for pod in render(values).all("Pod"):
        pod["metadata"]["namespace"] = namespace
        trial = f"/api/v1/namespaces/{namespace}/pods?dryRun=All&fieldValidation=Strict"
        assert container_of(cluster.call("POST", trial, pod))["name"] == "test"


def test_optional_parts_come_and_go_and_the_models_outlive_the_release(cluster):
    cluster.create_namespace("parts")

    def names(prefix, plural):
        found = cluster.call("GET", f"{prefix}/namespaces/parts/{plural}")["items"]
        return sorted(each["metadata"]["name"] for each in found)

    cluster.helm("parts", "install", "sluice", CHART)
    cluster.helm("parts", "upgrade", "sluice", CHART, "--values", EVERYTHING)
    assert names("/api/v1", "services") == ["sluice", "sluice-headless", "sluice-worker"]
    assert len(names("/apis/keda.sh/v1alpha1", "scaledobjects")) == 2
    cluster.helm("parts", "uninstall", "sluice")
    assert names("/apis/apps/v1", "deployments") == []
    assert names("/api/v1", "persistentvolumeclaims") == ["sluice-models"]
    cluster.helm("parts", "install", "sluice", CHART, "--values", EVERYTHING)


def test_a_rollout_needs_no_spare_gpu_node(cluster):
    cluster.create_namespace("rollout")
    room = {"cpu": "96", "memory": "1Ti", "pods": "100", "nvidia.com/gpu": "8"}
    node = {
        "metadata": {"name": "only"},
        "spec": {"taints": [{"key": "nvidia.com/gpu", "value": "yes", "effect": "NoSchedule"}]},
        "status": {"capacity": room, "allocatable": room},
    }
    # The other tests' workers have unbound claims or other selectors, and so stay off it.
    cluster.call("POST", "/api/v1/nodes", node)
    values = [
        "-f",
        CHART / "values/llama-3.1-405b-fp8.yaml",
        "--set=modelCache.claim.enabled=false",
    ]

    def on_node():
        return [pod for pod in pods(cluster, "rollout", "worker") if pod["spec"].get("nodeName")]

    cluster.helm("rollout", "install", "llm", CHART, *values)
    wait_until(on_node, "the worker is scheduled")
    old = f"/api/v1/namespaces/rollout/pods/{on_node()[0]['metadata']['name']}"
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    cluster.call("PATCH", f"{old}/status", {"status": {"phase": "Running", "conditions": [ready]}})
    deployment = "/apis/apps/v1/namespaces/rollout/deployments/llm-sluice-worker"
    wait_until(
        lambda: cluster.call("GET", deployment)["status"].get("availableReplicas"), "it is up"
    )

    cluster.helm("rollout", "upgrade", "llm", CHART, *values, "--set=worker.revision=v2")
    wait_until(lambda: "deletionTimestamp" in cluster.call("GET", old)["metadata"], "it must go")
    assert len(on_node()) == 1
    cluster.call("DELETE", f"{old}?gracePeriodSeconds=0")  # As its kubelet would after the drain.
    wait_until(on_node, "its successor has the GPUs")
    assert [flags_of(pod)["--revision"] for pod in on_node()] == ["v2"]

"""What the chart renders, and what it refuses."""

import json
import re

import pytest
import yaml
from chart import (
    CHART,
    EVERYTHING,
    VALUES_FILES,
    container_of,
    flags_of,
    port_of,
    refusal_of,
    render,
    selects,
)
from deploy_tools import tool_output
from programs import run


@pytest.fixture(scope="module")
def default():
    return render()


@pytest.fixture(scope="module")
def everything():
    return render(EVERYTHING)


def component_of(pod):
    return pod["metadata"]["labels"]["app.kubernetes.io/component"]


@pytest.mark.parametrize("values", VALUES_FILES, ids=lambda file: file.stem)
def test_lint(values):
    output = tool_output("helm", "lint", "--strict", "--kube-version=1.27.0", CHART, "-f", values)
    assert "0 chart(s) failed" in output


def test_the_packaged_chart_has_its_dashboards_and_alerts(tmp_path):
    tool_output("helm", "package", CHART, "--destination", tmp_path)
    [package] = tmp_path.iterdir()
    text = tool_output("helm", "template", package, "-f", EVERYTHING, "--kube-version=1.27.0")
    assert "SluiceNoWorkers" in text and "sluice-latency.json" in text


def test_images_have_the_version_of_the_programs(default):
    version = run("sluice", "--version").stdout.split()[1]
    images = {container_of(pod)["image"] for pod in default.pods()}
    assert images == {f"sluice-router:{version}", f"sluice-worker-cpu:{version}"}


def test_the_defaults_need_no_operator_and_no_storage(default):
    kinds = {each["kind"] for each in default.objects}
    assert kinds == {"Deployment", "Service", "PodDisruptionBudget", "NetworkPolicy", "Pod"}


def test_every_pod_is_confined(everything):
    assert {component_of(p) for p in everything.pods()} == {"router", "worker", "prefetch", "test"}
    for pod in everything.pods():
        spec = pod["spec"]
        assert spec["enableServiceLinks"] is False
        assert spec["automountServiceAccountToken"] is False
        assert spec["securityContext"]["runAsUser"] == 10001
        assert spec["imagePullSecrets"] == [{"name": "registry"}]
        assert container_of(pod)["securityContext"]["readOnlyRootFilesystem"] is True


def test_a_null_drops_a_default_where_the_platform_sets_its_own():
    nothing = {"resources": None}
    release = render(router=nothing, worker=nothing, podSecurityContext={"runAsUser": None})
    for pod in (release.pod("-router"), release.pod("-worker")):
        assert "resources" not in container_of(pod)
        assert "runAsUser" not in pod["spec"]["securityContext"]


def test_keys_and_tokens_are_only_in_secrets(everything):
    others = json.dumps([each for each in everything.objects if each["kind"] != "Secret"])
    assert not re.search("first-key|second-key|hub-token", others)


def test_ranks_set_the_gpu_limit_and_nccl_gets_shared_memory(everything):
    pod = everything.pod("-worker")
    container = container_of(pod)
    assert container["image"] == "registry.example.com:5000/team/sluice-worker-cuda:1.10"
    assert flags_of(pod)["--tensor-parallel-size"] == "2"
    assert flags_of(pod)["--max-model-len"] == "1048576"
    assert container["resources"]["limits"] == {"nvidia.com/gpu": 2}
    assert [each["key"] for each in pod["spec"]["tolerations"]] == ["dedicated", "nvidia.com/gpu"]
    assert pod["spec"]["runtimeClassName"] == "nvidia"
    [mount] = [each for each in container["volumeMounts"] if each["mountPath"] == "/dev/shm"]
    [volume] = [each for each in pod["spec"]["volumes"] if each["name"] == mount["name"]]
    assert volume["emptyDir"] == {"medium": "Memory", "sizeLimit": "2Gi"}


def test_a_pool_inherits_all_but_the_model_and_can_override_with_nothing(everything):
    small = everything.one("Deployment", "-small")["spec"]
    pod = small["template"]
    assert small["replicas"] == 0
    assert "limits" not in container_of(pod)["resources"]
    assert not {"nodeSelector", "runtimeClassName"} & pod["spec"].keys()
    assert pod["spec"]["tolerations"] == [{"key": "dedicated", "operator": "Exists"}]
    of_the_model = {"--served-model-name", "--revision", "--max-model-len", "--deterministic"}
    assert of_the_model <= flags_of(everything.pod("-worker")).keys()
    assert not of_the_model & flags_of(pod).keys()


def test_keda_alone_sets_the_replicas_of_its_pools(everything):
    most = {
        scaled["spec"]["scaleTargetRef"]["name"]: scaled["spec"]["maxReplicaCount"]
        for scaled in everything.all("ScaledObject")
    }
    assert most == {"sluice-worker": 4, "sluice-worker-fourteen-chars": 2}
    for name in most:
        assert "replicas" not in everything.one("Deployment", name)["spec"]


def test_prefetch_holds_no_gpu_and_leaves_out_paths(everything):
    pods = [job["spec"]["template"] for job in everything.all("Job")]
    assert sorted(container_of(pod)["args"][0] for pod in pods) == ["acme/large", "acme/small:Q6_K"]
    assert not any("limits" in container_of(pod)["resources"] for pod in pods)


def test_selectors_take_their_own_pods_and_no_other_releases(everything):
    pods = everything.pods() + render(EVERYTHING, release="other").pods()
    for kind in ("Deployment", "PodDisruptionBudget"):
        for each in everything.all(kind):
            chosen = [pod for pod in pods if selects(each["spec"]["selector"]["matchLabels"], pod)]
            assert chosen == [everything.pod(each["metadata"]["name"])]
    for name, count in (("sluice", 1), ("sluice-headless", 1), ("sluice-worker", 3)):
        selector = everything.one("Service", name)["spec"]["selector"]
        assert sum(selects(selector, pod) for pod in pods) == count


def test_only_routers_reach_workers_grpc(everything):
    policy = everything.one("NetworkPolicy")["spec"]
    pods = everything.pods() + render(release="other").pods()
    guarded = [pod for pod in pods if selects(policy["podSelector"]["matchLabels"], pod)]
    assert [component_of(pod) for pod in guarded] == ["worker"] * 3
    grpc = {"port": port_of(guarded[0], "grpc")}
    [rule] = [rule for rule in policy["ingress"] if grpc in rule.get("ports", [grpc])]
    [peer] = rule["from"]
    assert list(peer) == ["podSelector"]
    admitted = [pod for pod in pods if selects(peer["podSelector"]["matchLabels"], pod)]
    assert admitted == [everything.pod("-router")]


def test_routes_lead_to_the_services_ports_and_hide_the_metrics(everything):
    for kind, port in (("HTTPRoute", 80), ("GRPCRoute", 81)):
        [rule] = everything.one(kind)["spec"]["rules"]
        assert rule["backendRefs"] == [{"name": "sluice", "port": port}]
    for rule in everything.one("Ingress")["spec"]["rules"]:
        assert [each["path"] for each in rule["http"]["paths"]] == [
            "/v1",
            "/tokenize",
            "/detokenize",
        ]


@pytest.mark.parametrize("part", ["router", "worker"])
def test_the_grace_period_covers_the_drain(part):
    pod = render(**{part: {"drainTimeoutSeconds": 900}}).pod(f"-{part}")
    assert flags_of(pod)["--drain-timeout"] == "900"
    assert pod["spec"]["terminationGracePeriodSeconds"] > 900


def test_neither_probes_nor_the_rollout_give_up_on_a_slow_load(default):
    for release, seconds in (
        (default, 7 * 60),
        (render(worker={"startupTimeoutSeconds": 9001}), 9001),
    ):
        probe = container_of(release.pod("-worker"))["startupProbe"]
        assert probe["periodSeconds"] * probe["failureThreshold"] >= seconds
        for deployment in release.all("Deployment"):
            assert deployment["spec"]["progressDeadlineSeconds"] > seconds


@pytest.mark.parametrize(
    ("change", "restarted"),
    [
        ({"auth": {"apiKeys": ["third-key"]}}, ["sluice-router"]),
        ({"router": {"chatTemplate": "another"}}, ["sluice-router"]),
        ({"worker": {"revision": "v2"}}, ["sluice-worker"]),
        ({"hub": {"token": "another"}}, []),
        ({"pools": {"new": {"model": "acme/new"}}}, []),
    ],
)
def test_a_change_restarts_only_the_pods_that_need_it(everything, change, restarted):
    after = render(EVERYTHING, **change)
    names = [each["metadata"]["name"] for each in everything.all("Deployment")]
    assert [name for name in names if after.pod(name) != everything.pod(name)] == restarted


def test_the_longest_release_names_give_valid_and_distinct_names():
    objects = [each for end in "ab" for each in render(EVERYTHING, release="x" * 52 + end).objects]
    names = [(each["kind"], each["metadata"]["name"]) for each in objects]
    assert len(set(names)) == len(names)
    assert all(len(name) <= 63 for _, name in names)


def test_a_release_name_that_no_service_can_have_is_refused():
    assert "Set fullnameOverride" in refusal_of("{}", release="llama-3.1")
    assert render(release="405", fullnameOverride="big").one("Service", "big")


def test_the_schema_knows_exactly_the_documented_values():
    schema = json.loads((CHART / "values.schema.json").read_text())

    def compare(values, rule):
        if "$ref" in rule:
            rule = schema["definitions"][rule["$ref"].rpartition("/")[2]]
        if "properties" in rule and "requests" not in values:
            assert rule["properties"].keys() - {"global"} == values.keys()
            for key, value in values.items():
                compare(value, rule["properties"][key])

    compare(yaml.safe_load((CHART / "values.yaml").read_text()), schema)


SCALING = "enabled: true, prometheusUrl: 'http://prometheus'"
ALERTS = "job: mine, alerts: {enabled: true, overrides: "
GATEWAY = "enabled: true, parentRefs: [{name: public}]"


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ("worker: {replica: 2}", "replica"),
        ("worker: {device: gpu}", "cuda"),
        ("worker: {autoscaling: null}", "autoscaling"),
        ("worker: {model: ''}", "model"),
        ("worker: {tensorParallelSize: 9}", "tensorParallelSize"),
        ("worker: {extraArgs: [--max-num-seqs, 8]}", "extraArgs"),
        ("worker: {extraArgs: [-tp, '2']}", "Use worker.tensorParallelSize"),
        ("worker: {extraArgs: [--drain_timeout=9]}", "Use worker.drainTimeoutSeconds"),
        ("worker: {resources: {limits: {nvidia.com/gpu: 1}}}", "Set worker.device to cuda"),
        ("worker: {rollingUpdate: {maxUnavailable: 0%}}", "both 0"),
        ("worker: {autoscaling: {enabled: true}}", "prometheusUrl is empty"),
        (f"worker: {{autoscaling: {{{SCALING}}}}}", "monitoring.podMonitor.enabled"),
        (f"worker: {{autoscaling: {{{SCALING}, minReplicas: 9}}}}", "above maxReplicas"),
        (f"worker: {{autoscaling: {{{SCALING}, selector: x, authModes: bearer}}}}", "needs both"),
        ("pools: {a: {replicas: 1}}", "model"),
        ("pools: {Big_One: {model: a/b}}", "Big_One"),
        ("pools: {default: {model: a/b}}", "Choose another"),
        ("pools: {a: {model: a/b, extraArgs: [--model=c]}}", "Use pools.a.model"),
        ("router: {extraArgs: [--api-key=open]}", "Use auth.apiKeys"),
        ("router: {drainDelaySeconds: 120}", "less than router.drainTimeoutSeconds"),
        ("image: {registry: 'https://registry.example.com'}", "registry"),
        ("auth: {apiKeys: ['one, two']}", "apiKeys"),
        ("auth: {apiKeys: ['#one']}", "apiKeys"),
        ("auth: {apiKeys: [one], existingSecret: keys}", "Choose one"),
        ("hub: {token: one, existingSecret: token}", "Choose one"),
        ("tls: {clientSecretName: clients}", "needs tls.secretName"),
        ("workerTls: {workerSecretName: workers}", "both routerSecretName and workerSecretName"),
        ("service: {httpPort: 8001}", "must differ"),
        ("modelCache: {prefetch: {enabled: true}}", "outlives its pod"),
        ("modelCache: {claim: {enabled: true}, volume: {nfs: {path: /}}}", "Choose one"),
        (
            "hub: {offline: true}\nmodelCache: {claim: {enabled: true}, prefetch: {enabled: true}}",
            "hub.offline",
        ),
        (
            "worker: {replicas: 2}\n"
            "modelCache: {claim: {enabled: true, accessMode: ReadWriteOnce}}",
            "up to 2 workers",
        ),
        ("ingress: {enabled: true}", "ingress.hosts is empty"),
        ("gateway: {enabled: true}", "gateway.parentRefs is empty"),
        (f"gateway: {{{GATEWAY}}}", "needs httpHostnames or grpcHostnames"),
        (f"gateway: {{{GATEWAY}, httpHostnames: [a], grpcHostnames: [a]}}", "a is in both"),
        ("monitoring: {alerts: {enabled: true}}", "monitoring.job"),
        ("monitoring: {" + ALERTS + "{Slow: {for: 1m}}}}", "There are SluiceNoRouter"),
        ("monitoring: {" + ALERTS + "{SluiceNoRouter: {threshold: 1}}}}", "has no threshold"),
        (
            "monitoring: {dashboards: {enabled: true}}\nworker: {extraArgs: [--metrics-prefix=v]}",
            "--metrics-prefix",
        ),
    ],
)
def test_bad_values_are_refused_with_their_cause(values, cause):
    message = refusal_of(values)
    assert cause in message and "interface {}" not in message

"""The rendered containers, run as local processes with their commands, variables and mounts."""

import json
import threading
from contextlib import ExitStack, closing

import pytest
from certificates import Identity
from chart import CHART, NAMESPACE, render
from containers import TINY_MODEL
from kubelet import Kubelet
from mock_hub import REPO, Fault
from programs import CHAT, COMPLETIONS, PATIENCE, start_serve, user, wait_until

UP = "sluice_router_worker_up"


def tiny(hub, worker=None, **values):
    """Values that take the tiny model from the mock hub."""
    worker = {"model": REPO, "extraArgs": ["--threads=1"]} | (worker or {})
    return values | {"hub": {"endpoint": hub.url}, "worker": worker}


def mounted(folder):
    """A pool's values for a model in a volume."""
    return {
        "model": "/models",
        "extraVolumes": [{"name": "models", "hostPath": {"path": str(folder)}}],
        "extraVolumeMounts": [{"name": "models", "mountPath": "/models", "readOnly": True}],
    }


def helm_tests_passed(kubelet):
    """The number of its pods, all of which must succeed."""
    return len([container.succeeds() for container in kubelet.helm_test()])


@pytest.mark.parametrize("values", ["values.yaml", "values/cpu-demo.yaml"])
def test_pods_pass_their_probes_and_answer_as_sluice_serve_does(engine, hub, values):
    kubelet = Kubelet(engine, render(CHART / values, **tiny(hub)))
    routers, _ = kubelet.deploy_all()
    request = {"messages": user("Hello"), "max_tokens": 12, "seed": 1, "ignore_eos": True}
    with start_serve(TINY_MODEL, "--threads=1") as server:
        expected = server.chat(**request)["choices"]
    assert [router.chat(**request)["choices"] for router in routers] == [expected] * len(routers)
    assert helm_tests_passed(kubelet) == 2
    for protocol in ("http", "grpc"):
        labels = {"protocol": protocol, "endpoint": "completion", "outcome": "ok"}
        assert sum(r.metric("sluice_router_requests_total", **labels) for r in routers) == 2


def test_a_loading_worker_is_alive_but_nothing_is_ready(engine, hub):
    download = Fault("GET", "model.safetensors", times=1, hold=threading.Event())
    hub.faults.append(download)
    kubelet = Kubelet(engine, render(**tiny(hub, router={"replicas": 1})))
    [worker], [router] = kubelet.deploy("-worker"), kubelet.deploy("-router")
    wait_until(lambda: hub.downloads("model.safetensors"), "the download has begun")
    wait_until(lambda: router.passes("startupProbe"), "the router has started")
    for pod in (worker, router):
        assert pod.passes("livenessProbe") and not pod.passes("readinessProbe")
        assert pod.container.get("/metrics").status == 200
    assert not worker.passes("startupProbe")
    assert [test.process.wait(PATIENCE) for test in kubelet.helm_test()] == [1, 1]

    download.hold.set()
    worker.wait_until_ready()
    assert router.wait_until_ready().complete(prompt="a", max_tokens=1)["model"] == REPO


def test_one_connection_reaches_every_pod_and_new_pods_are_found(engine, hub):
    router_values = {"replicas": 1, "extraArgs": ["--dns-interval=0.2"]}
    release = render(**tiny(hub, {"replicas": 2}, router=router_values))
    kubelet = Kubelet(engine, release)
    [router], workers = kubelet.deploy_all()
    workers += [pod.wait_until_ready() for pod in kubelet.deploy("-worker")]
    router.wait_for_metric(UP, 4)
    body = json.dumps({"prompt": "a", "max_tokens": 1})
    with closing(router.send("GET", "/health")) as connection:
        connection.getresponse().read()
        for _ in range(30):
            connection.request("POST", COMPLETIONS, body)
            assert json.load(connection.getresponse())["usage"]["completion_tokens"] == 1
    assert all(worker.metric("sluice_request_success_total") >= 5 for worker in workers)


def test_a_deleted_pod_cuts_no_stream_and_ends_within_its_grace_period(engine, tmp_path):
    config = json.loads((TINY_MODEL / "config.json").read_text())
    endless = config | {"max_position_embeddings": 65536, "num_hidden_layers": 16}
    (tmp_path / "config.json").write_text(json.dumps(endless))
    values = {"replicas": 2, "drainTimeoutSeconds": 2}
    values["extraArgs"] = ["--load-format=dummy", "--threads=1"]
    kubelet = Kubelet(engine, render(worker=mounted(tmp_path) | values, router={"replicas": 1}))
    [router], [leaving, staying] = kubelet.deploy_all()
    router.wait_for_metric(UP, 2)
    with ExitStack() as stack:
        for index in range(8):
            stream = router.events(COMPLETIONS, prompt=[index + 3], ignore_eos=True)
            next(stack.enter_context(closing(stream)))
        moved = leaving.metric("sluice_num_requests_running")
        assert moved > 0

        leaving.terminate()
        router.wait_for_metric(UP, 1)
        grace = kubelet.release.pod("-worker")["spec"]["terminationGracePeriodSeconds"]
        assert leaving.process.wait(grace) == 0
        staying.wait_for_metric("sluice_resumed_requests_total", moved)
        assert router.metric("sluice_router_requests_in_flight") == 8
        assert router.metric("sluice_router_requests_total") == 0


def test_prefetch_fills_the_cache_with_the_token_so_that_workers_need_no_hub(engine, hub):
    cache = {"claim": {"enabled": True}, "prefetch": {"enabled": True}}
    values = tiny(hub, modelCache=cache)
    values["hub"]["token"] = "t0k"
    release = render(**values)
    kubelet = Kubelet(engine, release)
    kubelet.start(release.one("Job")["spec"]["template"]).container.succeeds()
    [download] = hub.downloads("model.safetensors")
    assert download.headers["Authorization"] == "Bearer t0k"

    hub.requests.clear()
    routers, _ = kubelet.deploy_all()
    assert routers[0].complete(prompt="a", max_tokens=1)["model"] == REPO
    assert hub.requests == []


def test_odd_text_reaches_the_programs_unchanged_and_each_pool_serves_its_model(engine, hub):
    names = ['it\'s "$(HOME)" $$ `id` {{ .Values }}: #1 \\n é🦩', "007", "--yes"]
    system = "- a: b\n---\n$(HF_HOME) <&>\t'\""
    template = "{% for m in messages %}{{ m.content }}\n  $(x) {% endfor %}"
    router = {"replicas": 1, "chatTemplate": template}
    router["extraArgs"] = ["--default-system-prompt", system]
    pools = {"1": mounted(TINY_MODEL.with_name("qwen3-bf16")) | {"servedModelNames": ["null"]}}
    values = tiny(hub, {"servedModelNames": names}, router=router, pools=pools)
    kubelet = Kubelet(engine, render(**values))
    [router], _ = kubelet.deploy_all()
    router.wait_for_metric(UP, 2)
    assert {model["id"] for model in router.get("/v1/models").json["data"]} == {*names, "null"}
    tokens = router.ok("/tokenize", model="007", messages=user("hi"))["tokens"]
    prompt = router.ok("/detokenize", model="007", tokens=tokens)["prompt"]
    assert prompt == f"{system}\n  $(x) hi\n  $(x) "
    assert helm_tests_passed(kubelet) == 4


@pytest.mark.parametrize(
    "auth", [{"apiKeys": ["old$(HOME)", "new"]}, {"existingSecret": "keys", "secretKey": "list"}]
)
def test_api_keys(engine, hub, auth):
    secrets = {"keys": {"list": b"old$(HOME)\r\n\r\n  new\r\n# The end"}}
    kubelet = Kubelet(engine, render(**tiny(hub, auth=auth, router={"replicas": 1})), secrets)
    [router], _ = kubelet.deploy_all()
    body = {"messages": user("a"), "max_tokens": 1}
    for key, status in (("old$(HOME)", 200), ("new", 200), ("other", 401)):
        assert (
            router.request("POST", CHAT, body, {"Authorization": f"Bearer {key}"}).status == status
        )
    assert helm_tests_passed(kubelet) == 2


@pytest.mark.parametrize("clients", ["", "clients"], ids=["tls", "client-certificates"])
def test_tls_on_both_sides_of_the_router(engine, hub, tmp_path, clients):
    public, private = Identity.create(tmp_path / "public"), Identity.create(tmp_path / "private")

    def secret(authority, name, host):
        identity = authority.issue(name, f"DNS:{host}")
        files = {"tls.crt": identity.certificate, "tls.key": identity.key}
        return {
            k: file.read_bytes() for k, file in (files | {"ca.crt": authority.certificate}).items()
        }

    name = "llm.example.com" if clients else ""
    secrets = {
        "front": secret(public, "front", name or f"sluice.{NAMESPACE}.svc"),
        "clients": secret(public, "client", "client"),
        "router": secret(private, "router", "router"),
        "worker": secret(private, "worker", "sluice-worker"),
    }
    tls = {"secretName": "front", "clientSecretName": clients, "serverName": name}
    inner = {"routerSecretName": "router", "workerSecretName": "worker"}
    release = render(**tiny(hub, tls=tls, workerTls=inner, router={"replicas": 1}))
    kubelet = Kubelet(engine, release, secrets)
    [router], [worker] = kubelet.deploy_all()
    wait_until(lambda: " serves " in router.log, "the router has found the worker")
    assert helm_tests_passed(kubelet) == 1
    assert "grpcs://" in worker.log and "https://" in router.log

    if clients:
        secrets["clients"] = secret(private, "stranger", "client")
        [stranger] = Kubelet(engine, release, secrets).helm_test()
        assert stranger.process.wait(PATIENCE) == 1

"""Every query of the dashboards, alerts and autoscaler, against a real Prometheus.

It scrapes three loaded clusters: the chart's pods, the compose file's services and `sluice serve`.
"""

import json
import math
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import compose
import pytest
import yaml
from chart import CHART, EVERYTHING, NAMESPACE, render
from containers import TINY_MODEL, Engine, Mount
from kubelet import Kubelet
from programs import ROOT, start_serve, wait_until
from prometheus_server import pod_monitor_jobs, start_prometheus, static_job

DASHBOARDS = {file.name: file.read_text() for file in (CHART / "files/dashboards").glob("*.json")}
PANELS = {
    (name.removeprefix("sluice-").removesuffix(".json"), panel["title"], panel["type"]): panel
    for name, text in DASHBOARDS.items()
    for panel in json.loads(text)["panels"]
}
JOBS = {"chart": f"{NAMESPACE}/sluice", "compose": "sluice", "serve": "serve"}
FLAGS = ["--threads=1", "--no-speculative-backoff"]
# So that no replica is idle, and so without percentiles.
IN_TURN = "--routing-policy=round-robin"
REQUESTS, PROMPT_TOKENS, OUTPUT_TOKENS = 16, 40, 50


def start_chart(engine):
    volume = {"hostPath": {"path": str(TINY_MODEL)}}
    worker = {
        "model": "/model",
        "extraArgs": FLAGS,
        "extraVolumes": [{"name": "model"} | volume],
        "extraVolumeMounts": [{"name": "model", "mountPath": "/model", "readOnly": True}],
        "autoscaling": {"enabled": True, "prometheusUrl": "http://prometheus"},
    }
    monitoring = {"podMonitor": {"enabled": True}}
    release = render(worker=worker, router={"extraArgs": [IN_TURN]}, monitoring=monitoring)
    kubelet = Kubelet(engine, release)
    kubelet.deploy("-worker")  # The second replica, which KEDA would add.
    return kubelet, kubelet.deploy_all()[0]


def start_compose(engine):
    config = compose.services(MODEL="/model")
    config["worker"]["command"] += FLAGS
    config["router"]["command"].append(IN_TURN)
    workers = compose.up(engine, "worker", config["worker"], Mount(TINY_MODEL, "/model", True))
    [router] = compose.up(engine, "router", config["router"])
    wait_until(router.is_healthy, "the router is healthy")
    return router, workers


def load(routers):
    """Prompts share a prefix and output repeats itself, so the cache and the guesses have hits."""

    def send(index):
        prompt = [7, 8, 9, 10] * (PROMPT_TOKENS // 4)
        fields = {"max_tokens": OUTPUT_TOKENS, "ignore_eos": True, "logit_bias": {"7": 100}}
        routers[index % len(routers)].complete(prompt=prompt, **fields)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(send, range(REQUESTS)))
    assert routers[0].post("/v1/completions", model="another", prompt="a").status == 404


@pytest.fixture(scope="module")
def scraped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitoring")
    with ExitStack() as stack:
        engine = stack.enter_context(Engine(folder / "engine"))
        kubelet, routers = start_chart(engine)
        router, workers = start_compose(engine)
        serve = stack.enter_context(start_serve(TINY_MODEL, "--replicas=2", IN_TURN, *FLAGS))
        for each in (*routers, router, serve):
            each.wait_for_metric("sluice_router_worker_up", 2)
        jobs = [
            *pod_monitor_jobs(kubelet),
            static_job(JOBS["compose"], [each.http_address for each in (router, *workers)]),
            static_job(JOBS["serve"], [serve.http_address]),
        ]
        prometheus = stack.enter_context(start_prometheus(folder, jobs))

        def wait_for_scrapes():
            fresh = f"up == 1 and timestamp(up) > {time.time()}"
            wait_until(lambda: len(prometheus.query(fresh)) == 8, "all targets are scraped")

        wait_for_scrapes()
        for cluster in (routers, [router], [serve]):
            load(cluster)
        wait_for_scrapes()
        now = time.time()

        def query(expression, job="", model=".*"):
            for name, value in {"job": job, "model": model, "__rate_interval": "5m"}.items():
                expression = expression.replace(f"${name}", value)
            return prometheus.query(expression, time=now)

        yield SimpleNamespace(query=query, release=kubelet.release)


def legend_of(target, labels):
    return re.sub(r"{{(\w+)}}", lambda use: labels.get(use[1], ""), target["legendFormat"]).strip()


def values_of(scraped, job, *panel):
    queries = [target["expr"] for target in PANELS[panel]["targets"]]
    return [value for query in queries for _, value in scraped.query(query, job)]


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_every_query_returns_numbers_under_distinct_legends(scraped, job):
    for place, panel in PANELS.items():
        legends = []
        for target in panel["targets"]:
            series = scraped.query(target["expr"], job)
            assert series and all(math.isfinite(value) for _, value in series), (place, series)
            for labels, _ in series:
                legends.append(legend_of(target, labels))
        assert all(legends) and len(set(legends)) == len(legends), (place, legends)


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_panels_show_the_load_that_was_sent(scraped, job):
    def shown(*panel):
        return values_of(scraped, job, *panel)

    assert shown("capacity", "Replicas", "stat") == [2]
    assert sorted(shown("capacity", "Workers by state", "timeseries")) == [0, 0, 0, 0, 0, 2]
    lengths = shown("capacity", "Mean tokens of a sequence", "timeseries")
    assert lengths == pytest.approx([PROMPT_TOKENS, OUTPUT_TOKENS])
    assert shown("latency", "Failing", "stat") == [0]
    assert sum(rate > 0 for rate in shown("latency", "Requests by outcome", "timeseries")) == 2
    assert len(shown("efficiency", "Output tokens a second by replica", "timeseries")) == 2
    # Two whole blocks of 16 are all that a prompt of 40 tokens can share.
    assert 0 < shown("efficiency", "Prefix cache hits", "stat")[0] <= 32 / PROMPT_TOKENS
    assert 1 <= shown("efficiency", "Imbalance", "stat")[0] <= 2
    assert 0.5 < shown("efficiency", "Guessed tokens kept", "timeseries")[0] <= 1


def test_the_variables_find_every_cluster_and_filter_by_model(scraped):
    for text in DASHBOARDS.values():
        queries = {each["name"]: each["query"] for each in json.loads(text)["templating"]["list"]}

        def choices(name, job="", queries=queries):
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", queries[name]).groups()
            return {labels[label] for labels, _ in scraped.query(series, job)}

        assert choices("job") == set(JOBS.values())
        assert choices("model", JOBS["chart"]) == {"/model"}
    [target] = PANELS["capacity", "Replicas", "stat"]["targets"]
    assert scraped.query(target["expr"], JOBS["chart"], "/model") == [({}, 2)]
    assert scraped.query(target["expr"], JOBS["chart"], "another") == []


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_every_series_in_an_alert_exists(scraped, job):
    [group] = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"]
    for rule in group["rules"]:
        selectors = re.findall(r"\w+{.*?}", rule["expr"].replace('job="sluice"', f'job="{job}"'))
        assert selectors and all(map(scraped.query, selectors)), rule["alert"]


def test_keda_gets_one_number_for_each_trigger(scraped):
    triggers = scraped.release.one("ScaledObject")["spec"]["triggers"]
    results = [scraped.query(trigger["metadata"]["query"]) for trigger in triggers]
    assert [len(result) for result in results] == [1, 1]


def test_the_files_are_what_their_script_writes(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/make_dashboards.py", tmp_path], check=True)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == DASHBOARDS


def test_the_chart_ships_them_unchanged():
    assert render(EVERYTHING).one("ConfigMap", "-dashboards")["data"] == DASHBOARDS

"""deploy/compose.yaml and the files that it mounts."""

from pathlib import Path

import yaml
from compose import HTTP_PORTS, mounted_files, services, up
from deploy_tools import tool_output
from mock_hub import REPO
from programs import CHAT, run, user, wait_until


def test_its_router_and_workers_answer_and_share_one_download(engine, hub):
    config = services(MODEL=REPO, HF_ENDPOINT=hub.url, WORKERS="3", SLUICE_API_KEY="key")
    assert len(up(engine, "worker", config["worker"])) == 3
    [router] = up(engine, "router", config["router"])
    wait_until(router.is_healthy, "the router is healthy")
    router.wait_for_metric("sluice_router_worker_up", 3)
    body = {"messages": user("Hello"), "max_tokens": 4, "ignore_eos": True}
    assert router.request("POST", CHAT, body).status == 401
    reply = router.request("POST", CHAT, body, {"Authorization": "Bearer key"})
    assert reply.json["usage"]["completion_tokens"] == 4
    assert len(hub.downloads("model.safetensors")) == 1


def test_by_default_it_listens_on_loopback_and_needs_no_key():
    config = services()
    ports = [port for service in config.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert "ports" not in config["worker"]
    # An empty one would stop the router.
    assert config["router"]["environment"].get("SLUICE_API_KEY") is None


def test_images_have_the_version_of_the_programs():
    version = run("sluice", "--version").stdout.split()[1]
    config = services()
    assert [config[name]["image"].partition(":")[2] for name in HTTP_PORTS] == [version] * 2


def test_prometheus_gets_a_valid_config_that_finds_every_container(tmp_path):
    service = services()["prometheus"]
    for target, source in mounted_files(service).items():
        copy = tmp_path / target.lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(Path(source).read_text())
    config = tmp_path / service["command"][0].removeprefix("--config.file=/")
    assert "1 rule files found" in tool_output("promtool", "check", "config", config)
    [job] = yaml.safe_load(config.read_text())["scrape_configs"]
    assert {each["names"][0]: each["port"] for each in job["dns_sd_configs"]} == HTTP_PORTS


def test_grafana_is_given_the_dashboards_and_prometheus():
    config = services()
    files = {target: Path(source) for target, source in mounted_files(config["grafana"]).items()}

    def provisioned(kind):
        return yaml.safe_load(files[f"/etc/grafana/provisioning/{kind}/sluice.yaml"].read_text())

    [provider] = provisioned("dashboards")["providers"]
    home = Path(config["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert str(home.parent) == provider["options"]["path"]
    assert (files[str(home.parent)] / home.name).is_file()
    [source] = provisioned("datasources")["datasources"]
    assert source["url"] == f"http://prometheus:{config['prometheus']['ports'][0]['target']}"

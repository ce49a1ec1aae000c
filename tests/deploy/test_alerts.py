"""The alert rules, as a file and as the chart renders them."""

import json
from pathlib import Path

import pytest
import yaml
from chart import CHART, EVERYTHING, NAMESPACE, render
from deploy_tools import tool_output
from programs import ROOT

RULES = CHART / "files/alerts.yaml"
CASES = Path(__file__).with_name("alert_cases.yaml")


def by_name(document):
    [group] = document["groups"]
    return {rule["alert"]: rule for rule in group["rules"]}


@pytest.fixture(scope="module")
def rules():
    return by_name(yaml.safe_load(RULES.read_text()))


def test_promtool_finds_that_each_fires_when_it_should():
    assert "SUCCESS" in tool_output("promtool", "test", "rules", CASES)


def test_each_fires_in_some_case_says_what_to_do_and_is_documented(rules):
    checks = [
        check
        for case in yaml.safe_load(CASES.read_text())["tests"]
        for check in case["alert_rule_test"]
    ]
    assert {check["alertname"] for check in checks if check.get("exp_alerts")} == rules.keys()
    page = (ROOT / "docs/monitoring.md").read_text()
    for name, rule in rules.items():
        assert rule["annotations"].keys() == {"summary", "action"}
        assert f"`{name}`" in page


def test_the_chart_narrows_them_to_its_release_and_applies_overrides(rules, tmp_path):
    spec = render(EVERYTHING).one("PrometheusRule")["spec"]
    (tmp_path / "rules.yaml").write_text(json.dumps(spec))
    assert "SUCCESS" in tool_output("promtool", "check", "rules", tmp_path / "rules.yaml")
    rendered = by_name(spec)
    assert rules.keys() - rendered.keys() == {"SluicePreempting"}
    for name, rule in rendered.items():
        assert rule["expr"].count("{") == rule["expr"].count(f'{{job="{NAMESPACE}/sluice"') > 0
        assert rule["annotations"] == rules[name]["annotations"]
    slow = rendered["SluiceSlowFirstToken"]
    assert slow["expr"].endswith(") > 20") and slow["for"] == "30m"
    assert slow["labels"] == {"severity": "info", "namespace": NAMESPACE}
    assert rendered["SluiceSlowStreams"]["expr"].endswith(") > 0.25")

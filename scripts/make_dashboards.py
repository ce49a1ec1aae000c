#!/usr/bin/env python3
"""Writes the Grafana dashboards that the chart and the compose file share.

Usage: make_dashboards.py [FOLDER]
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).resolve().parents[1] / "helm/sluice/files/dashboards"
SOURCE = {"type": "prometheus", "uid": "${datasource}"}
GRID_WIDTH = 24
# A worker is an instance of its own, or under `sluice serve` a replica of the router's.
REPLICA = "instance, replica"
REPLICA_NAME = "{{instance}} {{replica}}"
MODEL_NAME = "{{model_name}}"


@dataclass
class Panel:
    title: str
    description: str
    unit: str
    queries: dict[str, str]  # By legend.


@dataclass
class Dashboard:
    name: str
    title: str
    figures: list[Panel]
    graphs: list[Panel]


def router(name: str, *matchers: str) -> str:
    return "sluice_router_" + name + "{" + ", ".join(['job="$job"', *matchers]) + "}"


def worker(name: str) -> str:
    return "sluice_" + name + '{job="$job", model_name=~"$model"}'


def total(expression: str, by: str = "") -> str:
    return f"sum by ({by}) ({expression})" if by else f"sum({expression})"


def rate(series: str, by: str = "") -> str:
    return total(f"rate({series}[$__rate_interval])", by)


def ratio(part: str, whole: str) -> str:
    """Leaves a gap, and not NaN, where nothing happened."""
    return f"{part} / ({whole} > 0)"


def worker_ratio(part: str, whole: str, by: str = "") -> str:
    return ratio(rate(worker(part), by), rate(worker(whole), by))


def percentile(rank: int, buckets: str, by: str = "") -> str:
    return f"histogram_quantile({rank / 100}, {rate(buckets, f'le, {by}' if by else 'le')})"


def percentiles(buckets: str) -> dict[str, str]:
    return {f"p{rank}": percentile(rank, buckets) for rank in (50, 95, 99)}


def figure(title: str, description: str, unit: str, query: str) -> Panel:
    return Panel(title, description, unit, {title: query})


def latency() -> Dashboard:
    first_token = router("time_to_first_token_seconds_bucket")
    next_token = router("inter_token_latency_seconds_bucket")
    failed = rate(router("requests_total", 'outcome=~"error|unavailable"'))
    valid = rate(router("requests_total", 'outcome!="refused"'))
    all_models = "At the routers, over all models."
    figures = [
        figure("First token, p95", all_models, "s", percentile(95, first_token)),
        figure("Between tokens, p95", all_models, "s", percentile(95, next_token)),
        figure(
            "Failing",
            "429 and server errors, of valid requests.",
            "percentunit",
            ratio(failed, valid),
        ),
        figure("Requests", all_models, "reqps", rate(router("requests_total"))),
    ]
    graphs = [
        Panel("Time to the first token", all_models, "s", percentiles(first_token)),
        Panel("Time between tokens", all_models, "s", percentiles(next_token)),
        Panel(
            "Where the first token's time goes, p95",
            "A long queue calls for replicas, and a long prefill for shorter or cached prompts.",
            "s",
            {
                f"{MODEL_NAME} {phase}": percentile(
                    95, worker(f"request_{phase}_time_seconds_bucket"), "model_name"
                )
                for phase in ("queue", "prefill")
            },
        ),
        Panel(
            "Time between tokens by replica, p95",
            "One slow replica points to its machine.",
            "s",
            {REPLICA_NAME: percentile(95, worker("inter_token_latency_seconds_bucket"), REPLICA)},
        ),
        Panel(
            "Time of a whole request",
            "For those that succeed, over all models.",
            "s",
            percentiles(router("request_duration_seconds_bucket")),
        ),
        Panel(
            "Requests by outcome",
            "Refused is 400, 401 or 404. Unavailable is 429 or 503.",
            "reqps",
            {"{{outcome}}": rate(router("requests_total"), "outcome")},
        ),
        Panel(
            "Requests turned away",
            "For lack of room, and at the client's deadline.",
            "reqps",
            {
                "429": rate(router("overloaded_requests_total")),
                "deadline": rate(router("timed_out_requests_total")),
            },
        ),
        Panel(
            "Failovers a minute",
            "Sequences that moved. An inexact one went on with other numerics.",
            "short",
            {
                "all": "60 * " + rate(router("failovers_total")),
                "inexact": "60 * " + rate(router("inexact_failovers_total")),
            },
        ),
    ]
    return Dashboard("latency", "Sluice: are users waiting?", figures, graphs)


def capacity() -> Dashboard:
    running, waiting = worker("num_requests_running"), worker("num_requests_waiting")
    cache = worker("kv_cache_usage_perc")
    figures = [
        figure("Replicas", "Workers that have loaded a model.", "short", f"count({running})"),
        figure("Running", "Sequences that hold KV blocks.", "short", total(running)),
        figure("Waiting", "Sequences that wait for room.", "short", total(waiting)),
        figure(
            "Fullest KV cache",
            "Blocks that are only cached count as free.",
            "percentunit",
            f"max({cache})",
        ),
    ]
    graphs = [
        Panel(
            "Waiting sequences",
            "A queue that stands calls for replicas.",
            "short",
            {REPLICA_NAME: total(waiting, REPLICA)},
        ),
        Panel(
            "Running sequences",
            "At most --max-num-seqs.",
            "short",
            {REPLICA_NAME: total(running, REPLICA)},
        ),
        Panel(
            "KV cache in use",
            "When it is full, sequences wait or are preempted.",
            "percentunit",
            {REPLICA_NAME: total(cache, REPLICA)},
        ),
        Panel(
            "Preemptions a minute",
            "Each is a sequence that must be computed again.",
            "short",
            {REPLICA_NAME: "60 * " + rate(worker("num_preemptions_total"), REPLICA)},
        ),
        Panel(
            "Time in the queue",
            "From arrival at a worker to the first step.",
            "s",
            percentiles(worker("request_queue_time_seconds_bucket")),
        ),
        Panel(
            "Mean tokens of a sequence",
            "Longer ones fill the KV cache at the same rate of requests.",
            "short",
            {
                legend: worker_ratio(f"request_{part}_tokens_sum", f"request_{part}_tokens_count")
                for legend, part in (("prompt", "prompt"), ("output", "generation"))
            },
        ),
        Panel(
            "Workers by state",
            "The most that any router sees, over all models. A worker that loads is down.",
            "short",
            {"{{state}}": f"max by (state) ({total(router('worker_state'), 'instance, state')})"},
        ),
        Panel(
            "At the routers",
            "Over all models.",
            "short",
            {
                "{{instance}} open requests": total(router("requests_in_flight"), "instance"),
                "sequences without a replica": total(router("sequences_waiting")),
            },
        ),
    ]
    return Dashboard("capacity", "Sluice: is it full?", figures, graphs)


def efficiency() -> Dashboard:
    output = worker("generation_tokens_total")
    hits = ("prefix_cache_hits_total", "prefix_cache_queries_total")
    device = f"{REPLICA}, device"
    bandwidth = ratio(
        rate(worker("step_read_bytes_total"), device),
        total(worker("device_bandwidth_bytes_per_second"), device),
    )
    on_device = rate(worker("step_device_seconds_total"), REPLICA)
    on_host = rate(worker("step_host_seconds_total"), REPLICA)
    by_replica = rate(output, f"model_name, {REPLICA}")
    imbalance = ratio(f"max by (model_name) ({by_replica})", f"avg by (model_name) ({by_replica})")
    figures = [
        figure("Output tokens/s", "Over all replicas.", "short", rate(output)),
        figure("Prefix cache hits", "Of prompt tokens.", "percentunit", worker_ratio(*hits)),
        figure(
            "Share of bandwidth",
            "The mean of replicas, idle time included.",
            "percentunit",
            f"avg({bandwidth})",
        ),
        figure(
            "Imbalance",
            "The busiest replica's output over its model's mean. 1 is even.",
            "short",
            f"max({imbalance})",
        ),
    ]
    graphs = [
        Panel(
            "Tokens a second",
            "Cached prompt tokens count too.",
            "short",
            {
                f"{MODEL_NAME} prompt": rate(worker("prompt_tokens_total"), "model_name"),
                f"{MODEL_NAME} output": rate(output, "model_name"),
            },
        ),
        Panel(
            "Output tokens a second by replica",
            "Replicas of one model should be level.",
            "short",
            {REPLICA_NAME: rate(output, REPLICA)},
        ),
        Panel(
            "Prefix cache hits",
            "The share of prompt tokens that were not computed.",
            "percentunit",
            {REPLICA_NAME: worker_ratio(*hits, REPLICA)},
        ),
        Panel(
            "Guessed tokens kept",
            "Speculative decoding. Empty where it is off.",
            "percentunit",
            {
                MODEL_NAME: worker_ratio(
                    "spec_decode_num_accepted_tokens_total",
                    "spec_decode_num_draft_tokens_total",
                    "model_name",
                )
            },
        ),
        Panel(
            "Share of memory bandwidth",
            "Bytes read over what the device could read. Above 70%, memory is the bound.",
            "percentunit",
            {REPLICA_NAME + " {{device}}": bandwidth},
        ),
        Panel(
            "Time busy",
            "The share of the time in which the device had a step.",
            "percentunit",
            {REPLICA_NAME: on_device},
        ),
        Panel(
            "Time lost on the host",
            "The share of working time in which the device waited for the scheduler.",
            "percentunit",
            {REPLICA_NAME: ratio(on_host, f"({on_host} + {on_device})")},
        ),
        Panel(
            "Output tokens a step",
            "How many tokens share one read of the weights.",
            "short",
            {REPLICA_NAME: worker_ratio("generation_tokens_total", "steps_total", REPLICA)},
        ),
    ]
    return Dashboard("efficiency", "Sluice: is it efficient?", figures, graphs)


def panel_json(panel: Panel, is_figure: bool) -> dict[str, Any]:
    defaults: dict[str, Any] = {"unit": panel.unit, "min": 0}
    if is_figure:
        # Grafana's default turns red at 80, whatever the unit.
        defaults["color"] = {"mode": "fixed", "fixedColor": "blue"}
        options: dict[str, Any] = {"reduceOptions": {"calcs": ["last"]}, "graphMode": "none"}
    else:
        defaults["custom"] = {"fillOpacity": 10, "showPoints": "never"}
        options = {"tooltip": {"mode": "multi", "sort": "desc"}}
    return {
        "type": "stat" if is_figure else "timeseries",
        "title": panel.title,
        "description": panel.description,
        "datasource": SOURCE,
        "fieldConfig": {"defaults": defaults, "overrides": []},
        "options": options,
        "targets": [
            {
                "refId": chr(ord("A") + index),
                "expr": query,
                "legendFormat": legend,
                "instant": is_figure,
                "range": not is_figure,
            }
            for index, (legend, query) in enumerate(panel.queries.items())
        ],
    }


def panels_json(dashboard: Dashboard) -> list[dict[str, Any]]:
    """One row of figures, and then graphs in pairs."""
    width, half = GRID_WIDTH // len(dashboard.figures), GRID_WIDTH // 2
    panels = [
        panel_json(panel, True) | {"gridPos": {"x": i * width, "y": 0, "w": width, "h": 4}}
        for i, panel in enumerate(dashboard.figures)
    ] + [
        panel_json(panel, False)
        | {"gridPos": {"x": i % 2 * half, "y": 4 + i // 2 * 8, "w": half, "h": 8}}
        for i, panel in enumerate(dashboard.graphs)
    ]
    return [{"id": number} | panel for number, panel in enumerate(panels, 1)]


def variable_json(name: str, label: str, query: str) -> dict[str, Any]:
    on_time_change, alphabetical = 2, 1
    return {
        "type": "query",
        "name": name,
        "label": label,
        "datasource": SOURCE,
        "query": query,
        "refresh": on_time_change,
        "sort": alphabetical,
    }


def dashboard_json(dashboard: Dashboard) -> dict[str, Any]:
    models = 'label_values(sluice_num_requests_running{job="$job"}, model_name)'
    everything = {"text": "All", "value": "$__all"}
    variables = [
        {"type": "datasource", "name": "datasource", "label": "Source", "query": "prometheus"},
        variable_json("job", "Cluster", "label_values(sluice_router_requests_in_flight, job)"),
        variable_json("model", "Model", models)
        | {"multi": True, "includeAll": True, "allValue": ".*", "current": everything},
    ]
    others = {"type": "dashboards", "tags": ["sluice"], "includeVars": True, "keepTime": True}
    return {
        "uid": f"sluice-{dashboard.name}",
        "title": dashboard.title,
        "tags": ["sluice"],
        "schemaVersion": 39,
        "graphTooltip": 1,
        "refresh": "30s",
        "time": {"from": "now-1h", "to": "now"},
        "links": [others],
        "templating": {"list": variables},
        "panels": panels_json(dashboard),
    }


def main() -> None:
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else FOLDER
    for dashboard in (latency(), capacity(), efficiency()):
        text = json.dumps(dashboard_json(dashboard), indent=2)
        (folder / f"sluice-{dashboard.name}.json").write_text(text + "\n")


if __name__ == "__main__":
    main()

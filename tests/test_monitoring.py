"""The metrics, the alerts and the dashboard, judged by promtool and a real Prometheus."""

import http.client
import json
import re
import subprocess
from contextlib import closing, suppress
from urllib.parse import urlencode

import pytest
import yaml

from harness.app import Answer
from harness.kafka import Record, numbered
from harness.kubernetes import LIBRARY, server
from harness.util import ROOT, TOOLS, free_port, now_ms, wait_until

PROMETHEUS = TOOLS / "prometheus" / "bin" / "prometheus"
ALERTS = LIBRARY / "files" / "alerts.yaml"
ALERT_TESTS = ROOT / "tests" / "kubernetes" / "alert-tests.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((LIBRARY / "files" / "dashboard.json").read_text())
MANUAL = ROOT / "docs" / "monitoring.md"
BY_PARTITION = ("committed_offset", "lag_records", "pending_records", "oldest_pending_age_seconds")


def promtool(*args, stdin=""):
    done = subprocess.run([TOOLS / "promtool", *args], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def working(kafka, topic, group, dead_letter_topic, app, sidecar):
    """A sidecar that has delivered records and made a dead letter."""
    app.handler = lambda request: Answer(422 if request.offset == 5 else 200)
    running = sidecar(dead_letter={"topic": dead_letter_topic})
    kafka.produce(topic, numbered(20))
    kafka.wait_caught_up(group, topic)
    running.wait_metric("committed_offset", 20)
    return running


@pytest.fixture
def ask_prometheus(working, tmp_path):
    """Gives the data of an API call to a Prometheus that scrapes the sidecar, or None while it is not ready."""
    port, config = free_port(), tmp_path / "prometheus.yaml"
    scrape = {"job_name": "orders", "static_configs": [{"targets": [f"127.0.0.1:{working.admin_port}"]}]}
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape]}))

    def ask(path, **parameters):
        with suppress(ConnectionError), closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as api:
            api.request("GET", f"/api/v1/{path}?{urlencode(parameters)}")
            answer = api.getresponse()
            if answer.status != 503:
                body = json.load(answer)
                assert body["status"] == "success", (parameters, body)
                return body["data"]
        return None

    flags = f"--config.file={config}", f"--storage.tsdb.path={tmp_path}/data", f"--web.listen-address=127.0.0.1:{port}"
    with server(tmp_path / "prometheus.log", PROMETHEUS, *flags):
        wait_until(lambda: ask("label/job/values"), "the first scrape", 60)
        yield ask


def test_live_metrics_pass_promtool_and_are_those_of_the_manual(working):
    text = working.metrics().text
    promtool("check", "metrics", stdin=text)
    live = set(re.findall(r"^# TYPE outrigger_(\w+)", text, re.MULTILINE))
    tables = MANUAL.read_text().partition("\n## Metrics\n")[2]
    assert live == set(re.findall(r"^\| `(\w+)` \|", tables, re.MULTILINE))


def test_answers_are_counted_by_topic_and_code_and_ages_from_the_records_timestamps(kafka, topic, working):
    kafka.produce(topic, [Record(timestamp=now_ms() - 7_200_000)])
    working.wait_metric("record_age_seconds_count", 21)

    metrics = working.metrics()
    assert [metrics.total("answers_total", topic=topic, code=code) for code in (200, 422)] == [20, 1]
    assert [metrics.total("record_age_seconds_bucket", le=le) for le in (3600, 21600)] == [20, 21]


def test_the_buckets_of_durations_reach_the_timeout(sidecar):
    buckets = sidecar(app={"timeout": "15m"}).metrics().series("request_duration_seconds_bucket")

    assert [labels["le"] for labels, _ in buckets][-6:] == ["60", "120", "300", "600", "900", "+Inf"]


def test_each_alert_passes_its_unit_tests_and_has_an_entry_in_the_manual():
    promtool("check", "rules", "--lint-fatal", ALERTS)
    promtool("test", "rules", ALERT_TESTS)
    names = {rule["alert"] for rule in RULES}
    assert names == set(re.findall(r'alertname="(\w+)", alertstate="firing"', ALERT_TESTS.read_text()))
    assert names == set(re.findall(r"^### (Outrigger\w+)$", MANUAL.read_text(), re.MULTILINE))


def test_prometheus_has_data_for_every_dashboard_query_and_every_series_of_the_alerts(kafka, topic, ask_prometheus):
    def filled(query):
        return query.replace("$job", "orders").replace("$topic", topic).replace("$__rate_interval", "1m")

    def without_data(queries):
        results = {query: ask_prometheus("query", query=filled(query))["result"] for query in queries}
        return [query for query, found in results.items() if all(sample["value"][1] == "NaN" for sample in found)]

    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    queries += [series for rule in RULES for series in re.findall(r"(?:outrigger|process)_\w+\{.*?\}", rule["expr"])]
    # The quantiles need requests between two scrapes.
    kafka.produce(topic, numbered(20))
    wait_until(lambda: not without_data(queries), lambda: f"data for {without_data(queries)}")

    offered = {}
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", filled(variable["query"])).groups()
        offered[variable["name"]] = ask_prometheus(f"label/{label}/values", **{"match[]": series})
    assert offered == {"job": ["orders"], "topic": [topic]}


def test_the_series_of_a_revoked_partition_go(kafka, topic, group, sidecar):
    def partitions(member):
        metrics = member.metrics()
        return [{labels["partition"] for labels, _ in metrics.series(name)} for name in BY_PARTITION]

    kafka.grow_topic(topic, 2)
    kafka.produce(topic, numbered(5, partition=0) + numbered(5, partition=1))
    first = sidecar()
    kafka.wait_caught_up(group, topic)
    wait_until(lambda: partitions(first) == [{"0", "1"}] * 4, "the series of both partitions")

    second = sidecar()
    second.wait_assigned(1)
    (taken,) = (str(partition["partition"]) for partition in second.status()["partitions"])
    wait_until(
        lambda: (partitions(first), partitions(second)) == ([{"0", "1"} - {taken}] * 4, [{taken}] * 4),
        lambda: f"each to show its own partition: {partitions(first)}, {partitions(second)}",
    )

    first.cli("drain")
    wait_until(lambda: not any(partitions(first)), "no series after the drain")


def test_lag_rises_while_paused(kafka, topic, app, working):
    working.wait_metric("lag_records", 0)
    working.cli("pause")
    requests = len(app.requests)

    kafka.produce(topic, numbered(5000))

    working.wait_metric("lag_records", 5000)
    assert working.metric("paused") == 1
    assert len(app.requests) == requests
    working.cli("resume")
    working.wait_metric("lag_records", 0)

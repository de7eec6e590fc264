"""`status` and `/status` show which record holds each partition, and why."""

import ctypes
import json
import os
import time
from contextlib import contextmanager

import pytest

from harness.app import OK, Answer
from harness.kafka import Record, numbered
from harness.util import wait_until


@pytest.fixture
def stuck(kafka, topic, app, sidecar):
    """A sidecar whose partition 0 is held at offset 5 of 20, and whose partition 1 is through its 3 records."""
    kafka.grow_topic(topic, 2)
    app.handler = lambda request: Answer(500, body=b"private-answer") if request.offset == 5 else OK
    bad = Record("private-value", "private-key", partition=0)
    kafka.produce(topic, [*numbered(5, partition=0), bad, *numbered(14, partition=0), *numbered(3, partition=1)])
    running = sidecar(kafka={"properties": {"client.id": "first-pod"}})
    app.wait_delivered(22)
    wait_until(lambda: len(app.requests_for(bad)) > 2, "retries")
    wait_until(lambda: [each["lag"] for each in running.status()["partitions"]] == [15, 0], "the commits")
    return running


def test_status_json_names_the_record_that_holds_the_commit(topic, group, app, stuck):
    status = json.loads(stuck.cli("status", "--json").stdout)

    assert (status["group"], status["state"], status["kafka_available"]) == (group, "running", True)
    assert [(each["url"], each["available"]) for each in status["apps"]] == [(app.url, True)]
    held, through = status["partitions"]
    oldest = held.pop("oldest")
    common = {"topic": topic, "not_read": None}
    assert held == common | {"partition": 0, "committed": 5, "log_end": 20, "lag": 15, "pending": 1}
    assert through == common | {"partition": 1, "committed": 3, "log_end": 3, "lag": 0, "pending": 0, "oldest": None}
    assert oldest["offset"] == 5 and oldest["attempts"] >= 2 and oldest["age_seconds"] > 0
    assert "500" in oldest["last_error"]


def test_status_prints_a_row_for_each_partition(topic, stuck):
    held, through = [line for line in stuck.cli("status").stdout.splitlines() if topic in line]

    assert {"5", "15", f"{topic}/0/5"} <= set(held.split()) and "500" in held
    assert "500" not in through.replace(topic, "")


def test_the_admin_port_shows_no_data_and_changes_nothing(stuck):
    assert "private" not in stuck.http("/status")[1] + stuck.http("/metrics")[1]
    for path in ("/pause", "/resume", "/drain", "/skip"):
        assert {stuck.http(path, method)[0] for method in ("GET", "POST")} <= {404, 405}
    assert stuck.status()["state"] == "running"


def test_a_token_in_a_url_is_shown_nowhere(kafka, topic, app, sidecar):
    paths = ["/hooks/S3CRET-a", "/hooks/S3CRET-b?key=S3CRET", "/hooks/S3CRET-c", "/S3CRET/events", "/lettersonlysecret"]
    shown = ["/hooks/***", "/hooks/***?***", "/hooks/***#2", "/***", "/***#2"]
    routes = [{"headers": {"route": n}, "url": app.origin + path} for n, path in enumerate(paths)][1:]
    app.handler = lambda request: 500 if request.method == "POST" else OK
    kafka.produce(topic, [Record(headers=[("route", str(n))]) for n in range(len(paths)) for _ in range(3)])
    running = sidecar(
        app={"url": app.origin + paths[0], "ready_url": f"{app.origin}/ready/S3CRET", "routes": routes},
        retry={"outage_after": 2},
        log={"level": "trace"},
    )

    def everything_shown():
        commands = [["status"], ["status", "--json"], ["check"], ["check", "--connect"]]
        outputs = [done.stdout + done.stderr for done in (running.cli(*each, expect=None) for each in commands)]
        return [*outputs, running.http("/status")[1], running.http("/metrics")[1], running.logs]

    running.wait_metric("outages_total", len(paths))
    outputs = everything_shown()
    app.stop()
    outputs += everything_shown()

    assert {request.path for request in app.requests if request.method == "POST"} == set(paths)
    assert [line for text in outputs for line in text.splitlines() if "S3CRET" in line or "onlysecret" in line] == []
    urls = [app.origin + path for path in shown]
    assert [each["url"] for each in running.status()["apps"]] == urls
    assert sorted(labels["url"] for labels, _ in running.metrics().series("app_available")) == sorted(urls)


@contextmanager
def main_thread_stopped(pid):
    """A signal would stop every thread; a debugger's attachment can stop just one."""
    seize, interrupt, detach = 0x4206, 0x4207, 17

    def ptrace(request):
        failed = ctypes.CDLL(None, use_errno=True).ptrace(request, pid, None, None)
        assert not failed, f"ptrace: {os.strerror(ctypes.get_errno())}"

    ptrace(seize)
    ptrace(interrupt)
    os.waitpid(pid, 0)
    try:
        yield
    finally:
        ptrace(detach)


def test_the_admin_port_answers_while_the_loop_is_stuck_and_livez_says_so(kafka, topic, app, sidecar):
    kafka.produce(topic, numbered(3))
    running = sidecar()
    running.wait_metric("committed_offset", 3)

    def assert_last_snapshot_is_served():
        assert running.metric("records_settled_total", outcome="delivered") == 3
        assert [partition["committed"] for partition in running.status()["partitions"]] == [3]

    with main_thread_stopped(running.pid):
        stopped_at = time.monotonic()
        assert_last_snapshot_is_served()
        wait_until(lambda: running.http("/livez")[0] == 503, "/livez to fail")
        # The 10 s count from the loop's last turn, which may have been a while before the stop.
        assert time.monotonic() - stopped_at > 7
        assert_last_snapshot_is_served()

    wait_until(lambda: running.http("/livez")[0] == 200, "/livez to pass again")
    app.wait_delivered(kafka.produce(topic, numbered(3)))


def test_status_watch_follows_the_sidecar(app, stuck, tmp_path):
    output = tmp_path / "watch"
    with output.open("w") as file:
        watch = stuck.spawn("status", "--watch", "--json", stdout=file)

    def lags():
        return [json.loads(line)["partitions"][0]["lag"] for line in output.read_text().split("\n")[:-1]]

    assert wait_until(lags, "a first status")[0] == 15
    app.handler = lambda _: OK
    wait_until(lambda: lags()[-1] == 0, "a status with no lag")
    assert watch.poll() is None


def test_status_group_asks_the_broker_for_owners_and_lag(topic, group, stuck):
    def partitions():
        status = json.loads(stuck.cli("status", "--group", "--json").stdout)
        assert status["group"] == group
        return status["partitions"]

    rows = partitions()
    assert all("first-pod" in row.pop("owner") for row in rows)
    assert rows == [
        {"topic": topic, "partition": 0, "committed": 5, "log_end": 20, "lag": 15},
        {"topic": topic, "partition": 1, "committed": 3, "log_end": 3, "lag": 0},
    ]
    assert "first-pod" in stuck.cli("status", "--group").stdout
    stuck.stop()
    assert partitions() == [row | {"owner": None} for row in rows]


def test_status_group_of_a_new_group_counts_the_whole_log_as_lag(kafka, topic, sidecar):
    kafka.produce(topic, numbered(4))

    [row] = json.loads(sidecar(start=False).cli("status", "--group", "--json").stdout)["partitions"]
    assert (row["owner"], row["committed"], row["lag"]) == (None, None, 4)

"""An app with a few workers and a queue is kept busy, but not buried."""

import heapq
import http.client
import time
from contextlib import closing

import pytest

from harness.app import Answer
from harness.kafka import numbered


class Workers:
    """A handler that serves in turn. As in a real server, a request whose client gave up still takes its turn."""

    def __init__(self, count, seconds):
        self.seconds = seconds
        self.free_at = [0.0] * count
        self.work = []

    def __call__(self, request):
        start = max(self.free_at[0], request.received_at)
        end = start + (self.seconds if request.method == "POST" else 0)
        heapq.heapreplace(self.free_at, end)
        self.work.append((start, end))
        return Answer(delay=end - request.received_at)

    def busy_share(self, since, until):
        busy = sum(max(min(end, until) - max(start, since), 0) for start, end in list(self.work))
        return busy / (until - since) / len(self.free_at)


@pytest.mark.parametrize("quick_at_first", [0, 1000], ids=["from the start", "all of a sudden"])
def test_a_queue_that_outlasts_the_timeout_makes_no_dead_letter(
    kafka, group, topic, dead_letter_topic, app, sidecar, full, quick_at_first
):
    workers = Workers(4, seconds=0.1)
    app.handler = lambda request: Answer(delay=0.02) if request.offset < quick_at_first else workers(request)
    records = kafka.produce(topic, numbered(quick_at_first + (1000 if full else 100)))
    sidecar(app={"timeout": "300ms"}, dead_letter={"topic": dead_letter_topic})
    kafka.wait_caught_up(group, topic, timeout=120)
    assert kafka.read(dead_letter_topic) == []
    assert app.delivered == {record.coordinates for record in records}


def test_a_health_check_in_the_apps_queue_is_answered_while_the_workers_stay_busy(kafka, topic, app, sidecar, full):
    app.handler = workers = Workers(4, seconds=0.2)
    kafka.produce(topic, numbered(2000))
    sidecar()
    app.wait_requests(1)

    began, waits = time.monotonic(), []
    with closing(http.client.HTTPConnection("127.0.0.1", app.port, timeout=30)) as connection:
        while (asked := time.monotonic()) < began + (60 if full else 5):
            connection.request("GET", "/health")
            connection.getresponse().read()
            waits.append(time.monotonic() - asked)
    assert max(waits) < 1
    assert workers.busy_share(began, asked) >= 0.9

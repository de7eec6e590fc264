"""A broker comes back with a shorter log, and new records take the offsets of those it lost. All of them arrive."""

from contextlib import ExitStack

import pytest

from harness.app import App
from harness.kafka import Cluster, numbered
from harness.sidecar import Sidecar
from harness.util import unique, wait_until

KEPT, LOST, NEW = 50, 50, 100
STUCK = 10

# What the sidecar does while the log is cut and refilled, and whether a record before the cut is stuck, so that only
# the ledger reaches past it. A frozen sidecar keeps its place in memory and never sees the log while it is short.
CASES = [(state, stuck) for state in ("stopped", "running", "frozen") for stuck in (False, True)]


class Case:
    def __init__(self, cluster, app, directory, state, stuck):
        self.cluster, self.app, self.state, self.stuck = cluster, app, state, stuck
        self.topic, self.group = cluster.create_topic(), unique("group")
        self.log_directory = cluster.nodes[0].directory / "data" / f"{self.topic}-0"
        # The membership must outlast the broker's restart.
        properties = {"session.timeout.ms": "180000"}
        kafka = {"brokers": [cluster.bootstrap], "group": self.group, "topics": [self.topic], "properties": properties}
        self.sidecar = Sidecar(directory, {"kafka": kafka, "app": {"url": app.url}})

    def consume(self):
        self.cluster.produce(self.topic, numbered(KEPT))
        [self.segment] = self.log_directory.glob("*.log")
        self.kept_size = self.segment.stat().st_size
        self.cluster.produce(self.topic, numbered(LOST, start=KEPT))
        self.app.handler = lambda request: 500 if self.stuck and request.offset == STUCK else 200

        self.sidecar.start()
        self.app.wait_delivered(KEPT + LOST - self.stuck)
        self.cluster.wait_committed(self.group, self.topic, {0: STUCK if self.stuck else KEPT + LOST})
        if self.state == "stopped":
            self.sidecar.stop()
        elif self.state == "frozen":
            self.sidecar.freeze()

    def cut(self):
        with self.segment.open("r+b") as segment:
            segment.truncate(self.kept_size)
        # The broker makes these again from what is left.
        for pattern in ("*.index", "*.timeindex", "*.snapshot"):
            for file in self.log_directory.glob(pattern):
                file.unlink()

    def refill(self):
        self.new = self.cluster.produce(self.topic, numbered(NEW, start=1000))
        assert self.new[0].offset == KEPT
        if self.state == "stopped":
            self.sidecar.start()
        elif self.state == "frozen":
            self.sidecar.thaw()

    def missing(self):
        arrived = {request.body for request in list(self.app.successes)}
        return [record.offset for record in self.new if record.value not in arrived]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """All cases go through one restart, since it takes long."""
    with Cluster() as cluster, ExitStack() as stack:
        made = {}
        for key in CASES:
            case = made[key] = Case(cluster, stack.enter_context(App()), tmp_path_factory.mktemp("truncation"), *key)
            stack.callback(case.sidecar.close)
            case.consume()
        cluster.stop()
        for case in made.values():
            case.cut()
        cluster.start()
        for case in made.values():
            case.refill()
        yield made


@pytest.mark.parametrize("key", CASES, ids=lambda key: f"{key[0]}-{'ledger' if key[1] else 'commit'}-past-the-cut")
def test_every_new_record_arrives(cases, key):
    case = cases[key]

    wait_until(lambda: not case.missing(), lambda: f"the offsets {case.missing()}\n{case.sidecar.logs[-4000:]}")

    case.app.handler = lambda _: 200
    case.cluster.wait_committed(case.group, case.topic, {0: KEPT + NEW})
    assert {record.value for record in numbered(KEPT)} <= {request.body for request in case.app.successes}

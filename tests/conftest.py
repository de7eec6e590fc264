"""Fixtures of the black-box tests. All workers share one broker; a test that disturbs one starts its own `Cluster`."""

from contextlib import ExitStack

import pytest

from harness.app import App
from harness.kafka import Cluster, Kafka
from harness.kubernetes import control_plane
from harness.old_kafka import OldCluster
from harness.proxy import ProxiedCluster
from harness.registry import MockRegistry
from harness.sidecar import Sidecar
from harness.traffic import Traffic
from harness.util import unique

BROKER = pytest.StashKey[Cluster]()
SIDECARS = pytest.StashKey[list[Sidecar]]()


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run long and large tests at their full duration and size")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--full"):
        for item in items:
            item.add_marker(pytest.mark.timeout(3600), append=False)


def shared_broker(config):
    if BROKER not in config.stash:
        config.stash[BROKER] = cluster = Cluster(jvm_args=["-Xmx1g"])
        config.add_cleanup(cluster.close)
        cluster.start()
    return config.stash[BROKER].bootstrap


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["bootstrap"] = shared_broker(node.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for sidecar in item.stash.get(SIDECARS, []):
            report.sections.append((f"log of {sidecar.name}", sidecar.logs[-6000:]))
    return report


@pytest.fixture(scope="session")
def full(pytestconfig):
    return pytestconfig.getoption("--full")


@pytest.fixture(scope="session")
def kafka(pytestconfig):
    worker = getattr(pytestconfig, "workerinput", None)
    return Kafka(worker["bootstrap"] if worker else shared_broker(pytestconfig))


@pytest.fixture(scope="session")
def old_kafka():
    """Kafka 2.7. A module that wants its topics there overrides `kafka` with it."""
    with OldCluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def proxied_kafka():
    """Two brokers, of which the second holds nothing. A module that uses `proxy` overrides `kafka` with it."""
    with ProxiedCluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """A Kubernetes API server."""
    with control_plane(tmp_path_factory.mktemp("kubernetes")) as plane:
        yield plane


@pytest.fixture
def namespace(plane):
    return plane.restricted_namespace()


@pytest.fixture
def proxy(proxied_kafka):
    """A sidecar whose `kafka.brokers` is `proxy.bootstrap` reaches each broker only through it."""
    with proxied_kafka.proxy() as proxy:
        yield proxy


@pytest.fixture
def group():
    return unique("group")


@pytest.fixture
def topic(kafka):
    """A new topic of one partition; `kafka.grow_topic` gives it more."""
    return kafka.create_topic()


@pytest.fixture
def dead_letter_topic(kafka):
    """Only a sidecar given `dead_letter={"topic": dead_letter_topic}` uses it."""
    return kafka.create_topic(unique("dead-letters"))


@pytest.fixture
def reply_topic(kafka):
    return kafka.create_topic(unique("replies"))


@pytest.fixture
def dead_letters(kafka, topic, group, dead_letter_topic):
    """Waits for lag 0, then gives each dead letter's offset and reason, by offset."""

    def read(timeout=30):
        kafka.wait_caught_up(group, topic, timeout)
        letters = kafka.read(dead_letter_topic)
        return sorted((int(each.header("dead-letter-offset")), each.header("dead-letter-reason")) for each in letters)

    return read


@pytest.fixture
def make_app():
    """Starts an `App` with these arguments."""
    with ExitStack() as apps:
        yield lambda *args, **options: apps.enter_context(App(*args, **options))


@pytest.fixture
def app(make_app):
    """Answers 200 until the test sets `app.handler`."""
    return make_app()


@pytest.fixture
def registry(make_app):
    """Only a sidecar given `schemas={"url": registry.url}` uses it."""
    return MockRegistry(make_app())


@pytest.fixture
def traffic(kafka, topic, group, dead_letter_topic, app):
    return Traffic(kafka, topic, group, dead_letter_topic, app)


@pytest.fixture
def make_sidecar(request, tmp_path):
    """Makes a `Sidecar` from layers of settings, not started and tied to no broker, topic or app."""
    made = request.node.stash[SIDECARS] = []

    def make(*layers, env=None):
        made.append(Sidecar(tmp_path, *layers, env=env))
        return made[-1]

    yield make
    for sidecar in made:
        sidecar.close()
    for sidecar in made:
        assert "panicked at" not in sidecar.logs, sidecar.logs[-4000:]


@pytest.fixture
def sidecar(kafka, topic, group, app, make_sidecar):
    """Starts a sidecar from `topic` to `app` in `group`. Keywords are sections: `sidecar(workers={"threads": 2})`."""
    wiring = {"kafka": {"brokers": [kafka.bootstrap], "group": group, "topics": [topic]}, "app": {"url": app.url}}

    def make(start=True, env=None, **sections):
        made = make_sidecar(wiring, sections, env=env)
        return made.start() if start else made

    return make

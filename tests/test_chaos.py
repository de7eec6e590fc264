"""Three brokers, three sidecars and live load under seeded faults. CHAOS_SEED picks the faults; -s shows the report."""

import os
import random
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from harness import replies
from harness.app import OK, REJECT, Answer
from harness.chaos import QUICK_FAILOVER, Chaos
from harness.group import wait_shared
from harness.kafka import Cluster
from harness.load import CountingApp, Faults, Load, Tally

pytestmark = pytest.mark.timeout(400)

SEED = int(os.environ.get("CHAOS_SEED", "1"))
PARTITIONS = 12
KEYS = 1000


@pytest.fixture(scope="module")
def kafka():
    with Cluster(nodes=3, properties=QUICK_FAILOVER) as cluster:
        yield cluster


@pytest.fixture
def topic(kafka):
    return kafka.create_topic(partitions=PARTITIONS, replicas=3)


@pytest.fixture
def app():
    """Slow and failed answers keep records pending below settled ones, which is where order and the ledger matter."""
    answers = [OK] * 989 + [Answer(delay=0.05)] * 10 + [Answer(500)]
    dice = random.Random(SEED)
    with CountingApp() as app:
        app.handler = lambda _: dice.choice(answers)
        yield app


@pytest.fixture
def chaos(kafka, group, app, sidecar):
    sidecars = [sidecar(commit={"interval": None}) for _ in range(3)]
    wait_shared(sidecars, PARTITIONS)
    return Chaos(kafka, group, PARTITIONS, sidecars, app, random.Random(SEED))


def run(chaos, topic, faults, rounds, records, rate):
    """Strikes until both `rounds` and `records` are reached, then lets the group catch up and counts."""
    began = time.monotonic()
    with Load(chaos.cluster, topic, rate, KEYS) as load:
        while chaos.struck.total() < rounds * len(faults) or load.sent < records:
            chaos.round(faults)
    chaos.cluster.wait_caught_up(chaos.group, topic, timeout=120 + load.sent / 2000)
    for sidecar in chaos.sidecars:
        sidecar.stop(60)
    found = chaos.app.tally.faults(chaos.cluster.end_offsets(topic))
    print(
        f"\nseed {SEED}: {load.sent:,} records, {chaos.struck.total()} faults {dict(chaos.struck)}"
        f" in {time.monotonic() - began:.0f} s:"
        f" {found.lost:,} lost, {found.repeated:,} repeated, {found.out_of_order:,} out of order"
    )
    return found


def test_rolling_restarts_alone_repeat_nothing(chaos, topic, full):
    rounds, records, rate = (10, 200_000, 7000) if full else (1, 0, 1500)
    assert run(chaos, topic, [chaos.rolling_restart], rounds, records, rate) == Faults()


def test_no_fault_loses_or_reorders_a_record(chaos, topic, full):
    rounds, records, rate = (10, 2_000_000, 7000) if full else (1, 0, 1500)
    found = run(chaos, topic, chaos.all_faults, rounds, records, rate)
    assert (found.lost, found.out_of_order) == (0, 0)


def pytest_generate_tests(metafunc):
    """The quick run leaves the other modes to test_exactly_once.py, where no broker is restarted."""
    if "exactly_once" in metafunc.fixturenames:
        others = [(True, "consumer"), (False, "classic")] if metafunc.config.getoption("--full") else []
        metafunc.parametrize(("exactly_once", "protocol"), [(True, "classic"), *others])


def test_no_fault_loses_a_reply_and_in_transactions_none_repeats_one(
    kafka, topic, group, dead_letter_topic, app, sidecar, full, exactly_once, protocol
):
    reply_topic, usual = kafka.create_topic(partitions=4, replicas=3), app.handler
    app.handler = lambda request: REJECT if request.offset % 500 == 7 else replace(usual(request), body=request.body)
    sections = {
        "reply": {"topic": reply_topic, "exactly_once": exactly_once},
        "dead_letter": {"topic": dead_letter_topic},
    }
    sidecars = [
        sidecar(
            kafka={"protocol": protocol, "properties": {"client.id": f"pod-{n}"}}, commit={"interval": None}, **sections
        )
        for n in range(3)
    ]
    wait_shared(sidecars, PARTITIONS)
    chaos = Chaos(kafka, group, PARTITIONS, sidecars, app, random.Random(SEED))
    rounds, records, rate = (10, 2_000_000, 7000) if full else (1, 0, 1500)

    run(chaos, topic, chaos.all_faults, rounds, records, rate)

    kafka.wait_no_transaction(reply_topic)
    found = replies.faults(kafka.stream(reply_topic), kafka.read_settled(dead_letter_topic), kafka.end_offsets(topic))
    print(f"those that the app rejects count as lost above; of the replies and dead letters: {found}")
    allowed = Faults(repeated=0 if exactly_once else found.repeated)
    assert found == allowed, replies.describe_repeats(kafka.stream(reply_topic))


def test_the_tally_sees_each_kind_of_fault():
    tally = Tally()
    for offset, key in [(1, b"a"), (0, b"a"), (3, b"b"), (2, b"c"), (0, b"a"), (3, b"b")]:
        tally.append(SimpleNamespace(coordinates=("topic", 0, offset), key=key))
    assert tally.faults({0: 6, 1: 1}) == Faults(lost=3, repeated=2, out_of_order=1)

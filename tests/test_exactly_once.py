"""What a `read_committed` reader sees through crashes, rebalances and refusals. See also test_chaos.py."""

import threading
import time

import pytest

from harness.app import HANG, REJECT, Answer
from harness.check import failed_check
from harness.chunks import chunked, noise
from harness.group import wait_shared
from harness.kafka import Cluster, Record, numbered
from harness.load import Faults, Load
from harness.proxy import Api
from harness.replies import answered, echo, faults
from harness.secure import ALICE
from harness.util import KIB, MIB, wait_until

pytest_plugins = ["harness.secure"]

in_both_protocols = pytest.mark.parametrize("protocol", ["classic", "consumer"])


@pytest.fixture
def protocol():
    return "classic"


@pytest.fixture
def start(sidecar, reply_topic, dead_letter_topic, protocol):
    def start(pod="pod", exactly_once=True, properties=None, kafka=None, **sections):
        properties = {"client.id": pod, **(properties or {})}
        return sidecar(
            kafka={"protocol": protocol, "properties": properties, **(kafka or {})},
            reply={"topic": reply_topic, "exactly_once": exactly_once},
            dead_letter={"topic": dead_letter_topic},
            **sections,
        )

    return start


@pytest.fixture
def count(kafka, topic, group, reply_topic, dead_letter_topic):
    def count():
        kafka.wait_caught_up(group, topic, 90)
        return faults(kafka.read_settled(reply_topic), kafka.read_settled(dead_letter_topic), kafka.end_offsets(topic))

    return count


def echo_or_reject(request):
    return REJECT if request.offset % 100 == 7 else echo(request)


@pytest.mark.parametrize(("exactly_once", "protocol"), [(True, "classic"), (True, "consumer"), (False, "consumer")])
def test_a_crash_and_a_frozen_member(kafka, topic, app, start, count, exactly_once):
    kafka.grow_topic(topic, 4)
    app.handler = echo_or_reject
    first, second = members = [start(f"pod-{n}", exactly_once) for n in range(2)]

    def flow():
        wait_shared(members, 4)
        app.wait_requests(len(app.requests) + 500)

    with Load(kafka, topic, 1000):
        flow()
        first.kill()
        first.start()
        flow()
        second.freeze()
        wait_shared([first], 4)
        second.thaw()
        flow()

    found = count()
    assert found == Faults(repeated=0 if exactly_once else found.repeated)


@in_both_protocols
def test_rebalances_call_the_app_no_more_than_once(kafka, topic, app, start, count):
    kafka.grow_topic(topic, 6)
    app.handler = echo
    members = [start("stays")]
    with Load(kafka, topic, 1000) as load:
        for n in range(2):
            app.wait_requests(len(app.requests) + 300)
            members.append(start(f"pod-{n}"))
            wait_shared(members, 6)
        members.pop().stop()

    assert (count(), len(app.requests)) == (Faults(), load.sent)
    assert not members[0].log_lines("outage")


@in_both_protocols
def test_all_behind_a_stuck_record_are_replied_to_once_across_a_crash(kafka, topic, app, start, count, full):
    behind = 100_000 if full else 20_000
    kafka.produce(topic, [Record(key=b"stuck"), *numbered(behind, keys=1000)])
    app.handler = lambda request: HANG if request.offset == 0 else echo(request)
    running = start(app={"timeout": "10m"})
    app.wait_delivered(behind // 2, 90)
    running.kill()
    running.start()
    app.wait_delivered(behind, 90)
    app.wait_open(1)

    app.release(answer=Answer(body=b"late"))

    assert count() == Faults()


@in_both_protocols
def test_a_full_ledger_stops_reading_and_repeats_nothing(kafka, topic, app, start, count):
    kafka.produce(topic, [Record(key=b"%d" % n if n % 3 else b"stuck") for n in range(24_000)])
    app.handler = lambda request: HANG if request.key == b"stuck" else echo(request)
    running = start(app={"timeout": "10m"})

    def is_at_rest():
        [partition] = running.status()["partitions"] or [{}]
        return partition.get("not_read") == "ledger_full" and running.metric("reply_bytes") == 0 and len(app.open) == 1

    wait_until(is_at_rest, "the ledger to fill", 60)
    running.kill()
    app.handler = echo
    running.start()

    assert count() == Faults()


def test_a_restart_in_the_same_pod_ends_the_transaction_that_a_crash_left_open(
    kafka, topic, group, reply_topic, app, start, count
):
    crashed = kafka.producer({"transactional.id": f"{group}.pod", "transaction.timeout.ms": 600_000})
    crashed.init_transactions(30)
    crashed.begin_transaction()
    kafka.send(crashed, reply_topic, [Record(b"never committed")])
    kafka.produce(topic, numbered(3))
    app.handler = echo

    start()

    assert count() == Faults()


def test_sidecars_with_the_same_client_id_do_not_fence_each_other_for_ever(kafka, topic, app, start, count):
    kafka.grow_topic(topic, 2)
    app.handler = echo
    with Load(kafka, topic, 500) as load:
        members = [start()]
        members[0].wait_assigned(2)
        members.append(start())
        wait_shared(members, 2)
        app.wait_requests(len(app.requests) + 1000)

    assert (count(), len(app.requests)) == (Faults(), load.sent)
    assert sum(len(member.log_lines("same client.id")) for member in members) == 1


def test_no_transaction_waits_for_the_app(kafka, topic, reply_topic, app, start):
    kafka.produce(topic, numbered(2))
    app.handler = lambda request: echo(request) if request.offset else HANG

    start(app={"timeout": "10m"})

    assert wait_until(lambda: answered(kafka.read(reply_topic)), "a committed reply") == [(topic, 0, 1)]


def test_a_dead_letter_that_is_too_large_for_its_topic_is_cut(kafka, topic, group, dead_letter_topic, app, start):
    kafka.configure_topic(dead_letter_topic, "max.message.bytes", 100 * KIB)
    [record] = kafka.produce(topic, [Record(noise(MIB // 2))])
    app.handler = lambda _: REJECT
    running = start()
    kafka.wait_caught_up(group, topic)
    kafka.wait_no_transaction(dead_letter_topic)
    app.handler = lambda _: 200

    running.cli("dead-letters", "replay")

    assert [request.body for request in app.successes] == [record.value]


def test_chunks_that_alone_fill_the_ledger_are_given_up(
    kafka, topic, group, dead_letter_topic, reply_topic, app, start
):
    kafka.produce(topic, [*chunked(noise(13_000), 13_000), Record(b"after")])
    app.handler = echo

    start(payload={"chunks": {"timeout": "1s"}})

    kafka.wait_caught_up(group, topic, 90)
    assert "more chunks waited than the ledger" in kafka.read_settled(dead_letter_topic)[0].header("dead-letter-detail")
    assert [reply.value for reply in kafka.read_settled(reply_topic)] == [b"after"]


def test_a_deleted_topic_does_not_hold_up_the_others(kafka, topic, app, start, count):
    doomed = kafka.create_topic()
    kafka.produce(doomed, numbered(1))
    app.handler = lambda request: HANG if request.topic == doomed else echo(request)
    start(kafka={"topics": [topic, doomed]}, properties={"transaction.timeout.ms": 2000}, drain={"timeout": "4m"})
    app.wait_open(1)
    kafka.delete_topic(doomed)

    app.release(answer=Answer(body=b"too late"))
    kafka.produce(topic, numbered(10))

    assert count() == Faults()


class TestWhenATransactionsEndIsUnknown:
    @pytest.fixture
    def kafka(self, proxied_kafka):
        return proxied_kafka

    @pytest.mark.parametrize("is_committed", [True, False])
    def test_the_groups_commits_tell(self, kafka, topic, app, start, count, proxy, is_committed):
        kafka.produce(topic, numbered(50, keys=5))
        app.handler, proxy.hidden_endings = echo_or_reject, [is_committed]

        start(kafka={"brokers": [proxy.bootstrap]})

        assert (count(), len(app.requests), proxy.hidden_endings) == (Faults(), 50, [])


class TestATransactionWhoseOffsetsAreHeldUp:
    @pytest.fixture
    def kafka(self, proxied_kafka):
        return proxied_kafka

    @pytest.fixture
    def hold_up(self, kafka, topic, app, start, proxy):
        """Starts a sidecar, and returns it once its first offsets wait, with the event that lets them go."""

        def hold_up(timeout_ms):
            kafka.produce(topic, numbered(50))
            app.handler, release = echo, threading.Event()
            proxy.held_offsets = [release]
            running = start(kafka={"brokers": [proxy.bootstrap]}, properties={"transaction.timeout.ms": timeout_ms})
            wait_until(lambda: not proxy.held_offsets, "the first transaction's offsets")
            return running, release

        return hold_up

    @pytest.mark.parametrize("protocol", ["consumer"])
    def test_a_member_that_loses_and_regains_its_partition_meanwhile_repeats_nothing(self, hold_up, count, proxy):
        running, release = hold_up(60_000)

        proxy.fences_member = True
        running.wait_log("partitions lost")
        time.sleep(2)  # for it to join again, which shows nowhere until it takes the partition
        release.set()

        running.wait_assigned(1)
        assert count() == Faults()

    def test_it_is_given_up_at_its_timeout_and_made_again(self, hold_up, count):
        running, release = hold_up(5000)

        running.wait_log("outage", "replies")
        assert count() == Faults()

        release.set()
        assert count() == Faults()

    def test_it_is_given_up_too_if_the_coordinator_cannot_be_found(self, kafka, topic, app, start, count, proxy):
        app.handler = echo
        running = start(kafka={"brokers": [proxy.bootstrap]}, properties={"transaction.timeout.ms": 5000})
        kafka.produce(topic, numbered(1))
        assert count() == Faults()

        proxy.hidden_apis = {Api.TXN_OFFSET_COMMIT, Api.FIND_COORDINATOR}
        kafka.produce(topic, numbered(50))
        running.wait_log("outage", "replies")

        proxy.hidden_apis = set()
        assert count() == Faults()


class TestWithLittleRoomForTheLedger:
    @pytest.fixture
    def kafka(self):
        with Cluster(properties={"offset.metadata.max.bytes": 16}) as cluster:
            yield cluster

    def test_replies_wait_rather_than_go_with_a_shortened_ledger(self, kafka, topic, reply_topic, app, start, count):
        kafka.produce(topic, numbered(50))
        app.handler = lambda request: echo(request) if request.offset else HANG
        running = start(app={"timeout": "10m"})

        running.wait_log("offset.metadata.max.bytes")
        assert kafka.read(reply_topic) == []
        running.kill()
        app.handler = echo
        running.start()

        assert count() == Faults()


class TestWithRights:
    @pytest.fixture
    def kafka(self, secure_kafka):
        return secure_kafka

    @pytest.fixture
    def alice(self, kafka):
        return kafka.settings("SASL", sasl=ALICE)

    @pytest.mark.parametrize("exactly_once", [False, True])
    def test_a_forbidden_reply_topic_is_named_and_waited_for(
        self, kafka, topic, reply_topic, app, start, count, alice, exactly_once
    ):
        kafka.restrict(reply_topic, "alice", "READ")
        kafka.produce(topic, numbered(20, keys=2))
        app.handler = echo
        running = start(exactly_once=exactly_once, kafka=alice)
        running.wait_log("outage", "the right to write")
        assert f"reply.topic {reply_topic}: not authorized" in failed_check(running)

        kafka.restrict(reply_topic, "alice", "WRITE")

        assert (count(), len(app.requests)) == (Faults(), 20)

    def test_a_forbidden_transactional_id_is_named_and_waited_for(self, kafka, topic, group, app, start, count, alice):
        for name in (f"{group}.pod", f"{group}.pod.check"):
            kafka.restrict(name, "other", kind="TRANSACTIONAL_ID")
        kafka.produce(topic, numbered(20))
        app.handler = echo
        running = start(kafka=alice)
        running.wait_log("outage", f"the transactional id {group}.pod")
        assert "reply.exactly_once: not authorized" in failed_check(running)

        kafka.restrict(f"{group}.pod", "alice", kind="TRANSACTIONAL_ID")

        assert (count(), len(app.requests)) == (Faults(), 20)

    @pytest.mark.parametrize("exactly_once", [False, True])
    def test_a_topic_whose_settings_cannot_be_read_shows_its_limits_by_refusing(
        self, kafka, topic, group, reply_topic, dead_letter_topic, app, start, alice, exactly_once
    ):
        kafka.configure_topic(reply_topic, "max.message.bytes", 200 * KIB)
        kafka.configure_topic(reply_topic, "cleanup.policy", "compact")
        kafka.restrict(reply_topic, "alice", "WRITE")
        records = kafka.produce(topic, [Record(noise(20 * KIB), None if n == 30 else b"%d" % n) for n in range(60)])
        app.handler = echo

        start(exactly_once=exactly_once, kafka=alice)

        kafka.wait_caught_up(group, topic, 90)
        assert {reply.value for reply in kafka.read_settled(reply_topic)} == {r.value for r in records if r.key}
        assert [letter.header("dead-letter-offset") for letter in kafka.read_settled(dead_letter_topic)] == ["30"]

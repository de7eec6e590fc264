"""The ledger spares repeats behind a stuck record, and any doubt about it costs repeats, never records."""

import pytest

from harness.app import HANG, OK
from harness.group import wait_next_commit
from harness.kafka import Record, numbered
from harness.load import CountingApp, Faults
from harness.util import MIB, wait_until

PATIENT = {"app": {"timeout": "1h"}, "drain": {"timeout": "200ms"}}
STUCK, COUNT = 5, 20


def test_only_the_stuck_record_comes_again_after_a_crash_and_after_a_stop(kafka, group, topic, app, sidecar):
    kafka.grow_topic(topic, 2)
    stuck, *rest = kafka.produce(topic, numbered(100_001, partition=0))
    app.handler = lambda request: HANG if request.coordinates == stuck.coordinates else OK
    # A static member takes its partitions back without waiting for the dead one's session to end.
    running = sidecar(kafka={"properties": {"group.instance.id": "pod-0"}}, **PATIENT)
    running.wait_metric("records_settled_total", len(rest), timeout=150)

    for end in (running.kill, running.stop):
        wait_next_commit(kafka, group, topic, idle_partition=1)
        end()
        assert kafka.committed(group, topic)[0] == stuck.offset
        before = len(app.requests)
        running.start()
        [last] = kafka.produce(topic, [Record(partition=0)])
        app.wait_delivered([last])
        assert sorted(request.offset for request in app.wait_requests(before + 2)[before:]) == [0, last.offset]

    app.release()
    kafka.wait_caught_up(group, topic)


def test_memory_stays_flat_while_records_pass_a_stuck_one(kafka, group, topic, sidecar, full):
    step, steps = (100_000, 30) if full else (15_000, 4)
    with CountingApp() as app:
        app.handler = lambda request: HANG if request.offset == 0 else OK
        running = sidecar(app={"url": app.url, "timeout": "1h"}, buffer={"size": "1MiB"})
        peaks = []
        for done in range(0, step * steps, step):
            kafka.produce(topic, numbered(step, start=done))
            app.wait_count(done + step - 1, timeout=150)
            peaks.append(running.peak_rss())
        print(f"\npeak MiB after each {step:,} records: {[round(peak / MIB, 1) for peak in peaks]}")
        assert peaks[-1] - peaks[1] < (8 if full else 4) * MIB
        running.wait_metric("pending_records", 1)

        app.release()
        kafka.wait_caught_up(group, topic)
        assert app.tally.faults(kafka.end_offsets(topic)) == Faults()


@pytest.fixture
def leave_ledgers(kafka, group, topic, app, sidecar):
    """Stops a sidecar with only the offset STUCK of each partition pending, and returns the ledgers."""

    def leave(partitions):
        kafka.grow_topic(topic, partitions)
        kafka.produce(topic, [record for p in range(partitions) for record in numbered(COUNT, partition=p)])
        app.handler = lambda request: HANG if request.offset == STUCK else OK
        running = sidecar(**PATIENT)
        running.wait_metric("records_settled_total", partitions * (COUNT - 1))
        running.stop()
        commits = kafka.commits(group, topic)
        assert {(commit.offset, commit.metadata[:4]) for commit in commits.values()} == {(STUCK, "or1:")}
        return [commits[partition].metadata for partition in range(partitions)]

    return leave


@pytest.fixture
def deliver_the_rest(kafka, group, topic, app, sidecar):
    """Runs a sidecar to the end, and returns the offsets that it delivered by partition."""

    def deliver():
        before = len(app.successes)
        app.handler = lambda _: OK
        sidecar()
        kafka.wait_caught_up(group, topic)
        again = app.successes[before:]
        return [sorted(r.offset for r in again if r.partition == partition) for partition in kafka.partitions(topic)]

    return deliver


def test_metadata_that_is_not_this_partitions_intact_ledger_is_ignored(
    kafka, group, topic, leave_ledgers, deliver_the_rest
):
    changes = {
        "intact": lambda ledger: ledger,
        "foreign": lambda _: '{"owner": "another consumer"}',
        "cut short": lambda ledger: ledger[:-2],
        "only the prefix": lambda ledger: ledger[:4],
        "damaged": lambda ledger: ledger[:6] + ("B" if ledger[6] == "A" else "A") + ledger[7:],
        "binary": lambda _: b"or1:\xff\xfe\x00\x80",
        "a later version": lambda ledger: "or3:" + ledger[4:],
        "another partition's": lambda _: ledgers[0],
    }
    ledgers = leave_ledgers(len(changes))
    for partition, change in enumerate(changes.values()):
        kafka.commit(group, topic, partition, STUCK, change(ledgers[partition]))

    delivered = dict(zip(changes, deliver_the_rest(), strict=True))
    assert delivered == {name: [STUCK] if name == "intact" else list(range(STUCK, COUNT)) for name in changes}


def test_a_reset_to_an_earlier_offset_delivers_everything_from_there(
    kafka, group, topic, leave_ledgers, deliver_the_rest
):
    ledgers = leave_ledgers(2)
    kafka.commit(group, topic, 0, 2)
    kafka.commit(group, topic, 1, 2, ledgers[1])  # some tools keep the metadata
    assert deliver_the_rest() == [list(range(2, COUNT))] * 2


def test_aborted_records_stay_unseen_and_the_commit_passes_trailing_markers(kafka, group, topic, app, sidecar):
    running = sidecar()
    records = []
    for commit in (False, True, True, False):
        sent = kafka.transaction(topic, numbered(10, keys=3), commit)
        records += sent if commit else []
    wait_until(lambda: kafka.end_offsets(topic) == {0: 44}, "the last transaction's marker")
    kafka.wait_caught_up(group, topic)
    app.assert_once_in_order(records)
    running.wait_metric("lag_records", 0)

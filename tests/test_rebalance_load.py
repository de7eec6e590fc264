"""Members come and go under live load, and nothing is lost, repeated or reordered."""

import pytest

from harness.app import Answer
from harness.group import assert_commits_never_moved_back, wait_shared
from harness.load import CountingApp, Faults, Load

PARTITIONS = 8


@pytest.fixture
def topic(kafka):
    return kafka.create_topic(partitions=PARTITIONS)


@pytest.fixture
def app():
    """Uneven delays leave requests open, and finished out of turn, at every handover."""
    with CountingApp() as app:
        app.handler = lambda request: Answer(delay=0.1 if request.offset % 10 == 0 else 0.005)
        yield app


@pytest.fixture
def faults(kafka, group, topic, app):
    def count():
        kafka.wait_caught_up(group, topic)
        assert_commits_never_moved_back(kafka, group)
        return app.tally.faults(kafka.end_offsets(topic))

    return count


@pytest.mark.parametrize(
    ("protocol", "assignor"),
    [
        ("classic", "cooperative-sticky"),
        ("classic", "range"),
        ("classic", "roundrobin"),
        ("consumer", None),
        ("consumer", "range"),
    ],
)
def test_members_go_one_four_one_without_a_repeat(kafka, topic, app, sidecar, faults, protocol, assignor):
    # With no periodic commit, only the commit of each handover can prevent repeats.
    settings = {"kafka": {"protocol": protocol, "assignor": assignor}, "commit": {"interval": "1m"}}
    members = [sidecar(**settings)]
    with Load(kafka, topic) as load:
        app.wait_more(100)
        members += [sidecar(**settings) for _ in range(3)]
        wait_shared(members, PARTITIONS)
        while len(members) > 1:
            app.wait_more(100)
            members.pop(0).stop()
        wait_shared(members, PARTITIONS)
        app.wait_more(100)
    app.wait_count(load.sent)
    members[0].stop()
    assert faults() == Faults()


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_static_member_restarts_without_a_rebalance_or_a_repeat(kafka, topic, app, sidecar, faults, protocol):
    steady, restarting = (
        sidecar(kafka={"protocol": protocol, "properties": {"group.instance.id": name}}) for name in ("a", "b")
    )
    wait_shared([steady, restarting], PARTITIONS)
    with Load(kafka, topic):
        app.wait_more(200)
        revoked = steady.metric("rebalances_total", kind="revoked")
        restarting.stop()
        restarting.start()
        wait_shared([steady, restarting], PARTITIONS)
        app.wait_more(200)
    assert faults() == Faults()
    assert steady.metric("rebalances_total", kind="revoked") == revoked


def test_commits_that_overlap_joins_cost_no_member_its_assignment(kafka, topic, app, sidecar, faults, full):
    steady, *visitors = (sidecar(start=False, commit={"interval": "5ms"}) for _ in range(3))
    steady.start()
    with Load(kafka, topic):
        for _ in range(20 if full else 2):
            app.wait_more(100)
            for visitor in visitors:
                visitor.start()
            wait_shared([steady, *visitors], PARTITIONS)
            assert [member.metric("rebalances_total", kind="lost") for member in (steady, *visitors)] == [0, 0, 0]
            for visitor in visitors:
                visitor.stop()
    steady.wait_assigned(PARTITIONS)
    found = faults()
    assert (found.lost, found.out_of_order) == (0, 0)
    assert steady.metric("rebalances_total", kind="lost") == 0


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_member_that_slept_past_its_session_commits_nothing_stale(kafka, topic, app, sidecar, faults, protocol):
    steady, sleeper = (sidecar(kafka={"protocol": protocol}) for _ in range(2))
    wait_shared([steady, sleeper], PARTITIONS)
    with Load(kafka, topic, rate=200):
        app.wait_more(100)
        sleeper.freeze()
        steady.wait_assigned(PARTITIONS)
        app.wait_more(200)
        sleeper.thaw()
        wait_shared([steady, sleeper], PARTITIONS)
        app.wait_more(100)
    found = faults()
    assert (found.lost, found.out_of_order) == (0, 0)
    assert sleeper.metric("rebalances_total", kind="lost") >= 1

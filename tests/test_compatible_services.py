"""Services that speak Kafka's protocol leave out what it lets them, and may be far away."""

import pytest

from harness.proxy import Api

BLANKS = {
    "no-cluster-id": {"no_cluster_id": True},
    "no-controller": {"controller": -1},
    "no-topic-ids": {"no_topic_ids": True},
    "no-authorized-operations": {"no_authorized_operations": True},
}
OPTIONAL_APIS = [Api.DESCRIBE_CONFIGS, Api.DESCRIBE_GROUPS, Api.INIT_PRODUCER_ID, Api.OFFSET_FOR_LEADER_EPOCH]
SERVICES = {
    "distant": {"delay": 0.05},
    **BLANKS,
    **{f"no-{api.name}": {"hidden_apis": {api}} for api in OPTIONAL_APIS},
    "the-bare-minimum": {
        **{name: value for blank in BLANKS.values() for name, value in blank.items()},
        "hidden_apis": {*OPTIONAL_APIS, Api.DESCRIBE_CLUSTER, Api.CONSUMER_GROUP_DESCRIBE},
        "refused_codecs": {"snappy", "lz4", "zstd"},
    },
}


@pytest.fixture
def kafka(proxied_kafka):
    return proxied_kafka


@pytest.mark.parametrize("service", SERVICES)
def test_everything_works(kafka, dead_letter_topic, proxy, sidecar, traffic, service):
    for name, value in SERVICES[service].items():
        setattr(proxy, name, value)
    running = sidecar(kafka={"brokers": [proxy.bootstrap]}, dead_letter={"topic": dead_letter_topic})
    traffic.assert_all_settles()

    # Going on from a commit asks other questions than starting without one.
    running.stop()
    running.start()
    traffic.assert_all_settles()

    other = kafka.create_topic()
    running.cli("check", "--connect", timeout=30)
    running.cli("produce", "--topic", other, stdin="produced", timeout=30)
    assert [record.value for record in kafka.read(other)] == [b"produced"]

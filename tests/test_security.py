"""Each way to reach a secured cluster, for the consumer and the producer, and credentials that change underway."""

import json
from contextlib import closing
from http.client import HTTPConnection

import pytest

from harness.app import Answer
from harness.check import failed_check
from harness.kafka import Record
from harness.secure import ALICE, BRIEF_LOGIN, PLAIN_USERS, Authority, SecretVolume, token
from harness.util import free_port, holds_for, unique, wait_until

pytest_plugins = ["harness.secure"]

SCRAM = ["SCRAM-SHA-256", "SCRAM-SHA-512"]


@pytest.fixture
def kafka(secure_kafka):
    return secure_kafka


def test_tls(connect, traffic):
    connect("TLS")

    traffic.assert_all_settles()


def test_mutual_tls(kafka, connect, traffic, user):
    connect("MUTUAL", tls=kafka.authority.issue(user)._asdict())

    traffic.assert_all_settles()


@pytest.mark.parametrize("listener", ["SASL", "SASLTLS"])
def test_sasl_plain(kafka, topic, connect, traffic, listener):
    kafka.restrict(topic, "alice")
    connect(listener, sasl=ALICE)

    traffic.assert_all_settles()


@pytest.mark.parametrize("mechanism", SCRAM)
def test_sasl_scram(kafka, connect, traffic, user, mechanism):
    kafka.set_password(user, mechanism, "scram-password")
    connect("SASLTLS", sasl={"mechanism": mechanism, "username": user, "password": "scram-password"})

    traffic.assert_all_settles()


def test_a_token_file_is_read_again_before_its_token_expires(connect, traffic, user, tmp_path):
    # librdkafka asks for a new token once a second, in the last fifth of the old one's life.
    lifetime = 12
    volume = SecretVolume(tmp_path, {"token": token(user, lifetime) + "\n"})
    connect("BRIEF", sasl={"mechanism": "OAUTHBEARER", "token_file": volume["token"]})
    traffic.assert_all_settles()

    volume.swap({"token": token(user)})
    traffic.flow_for(lifetime)

    traffic.assert_all_settles()


@pytest.mark.parametrize("name", ["zero", "float", "signs"])
def test_a_password_is_used_exactly_as_given(kafka, topic, sidecar, tmp_path, name):
    (tmp_path / "password").write_text(PLAIN_USERS[name] + "\n")
    kafka.restrict(topic, name)
    settings = sidecar(start=False, kafka=kafka.settings("SASL", sasl={"mechanism": "PLAIN", "username": name}))
    sources = {"PASSWORD": PLAIN_USERS[name], "PASSWORD_FILE": str(tmp_path / "password")}

    for source, value in sources.items():
        settings.cli("produce", "--topic", topic, stdin=source, env={f"OUTRIGGER__KAFKA__SASL__{source}": value})

    assert [record.value.decode() for record in kafka.read(topic)] == [*sources]


def test_replaced_certificates_are_used_without_a_restart(kafka, topic, dead_letter_topic, connect, traffic, tmp_path):
    def files(name):
        return {field: file.read_text() for field, file in kafka.authority.issue(name)._asdict().items()}

    old, new = unique("old"), unique("new")
    volume = SecretVolume(tmp_path, files(old))
    connect("MUTUAL", tls={"cert_file": volume["cert_file"], "key_file": volume["key_file"]})
    traffic.assert_all_settles()

    volume.swap(files(new))
    traffic.flow_for(3)
    kafka.restrict(topic, new)
    kafka.restrict(dead_letter_topic, new)

    traffic.assert_all_settles()


def test_replaced_certificates_that_cannot_be_loaded_leave_the_old_ones_in_use(kafka, connect, traffic, user):
    identity = kafka.authority.issue(user)
    running = connect("MUTUAL", tls=identity._asdict())
    traffic.assert_all_settles()

    identity.cert_file.write_text("no certificate")
    running.wait_log("error", "replaced certificates")

    traffic.assert_all_settles()


def test_a_replaced_password_is_used_without_a_restart(kafka, connect, traffic, user, tmp_path):
    kafka.set_password(user, SCRAM[1], "old")
    volume = SecretVolume(tmp_path, {"password": "old\n"})
    connect("BRIEF", sasl={"mechanism": SCRAM[1], "username": user, "password_file": volume["password"]})
    traffic.assert_all_settles()

    kafka.set_password(user, SCRAM[1], "new")
    volume.swap({"password": "new\n"})
    traffic.flow_for(BRIEF_LOGIN + 1)

    traffic.assert_all_settles()


def test_a_failed_login_is_logged_and_tried_again(kafka, connect, traffic, user):
    running = connect("SASLTLS", sasl={"mechanism": SCRAM[0], "username": user, "password": "not set yet"})
    running.wait_log("authentication")
    holds_for(0.3, lambda: running.http("/livez")[0] == 200 and running.metric("kafka_available") == 0, "the signals")
    wait_until(lambda: running.status()["state"] == "joining", "the app to be reached")
    shown = running.cli("status").stdout
    assert "Kafka does not answer: the login failed" in shown and f"{traffic.app.url}: up" in shown
    assert not [
        line for line in running.log_lines('"level":"ERROR"', "SASL authentication") if "last trouble" not in line
    ]

    kafka.set_password(user, SCRAM[0], "not set yet")

    traffic.assert_all_settles()
    wait_until(lambda: running.status()["kafka_trouble"] is None, "the status to clear")
    running.wait_log("had refused a login has taken one", kafka.address("SASLTLS"))


def test_an_app_that_goes_while_the_login_is_refused_is_waited_for_again(kafka, connect, traffic, user):
    running = connect("SASLTLS", sasl={"mechanism": SCRAM[0], "username": user, "password": "not set yet"})
    wait_until(lambda: running.status()["state"] == "joining", "the app to be reached")
    holds_for(1.1, lambda: running.status()["state"] == "joining", "the state, for longer than the app is trusted")
    traffic.app.stop()

    kafka.set_password(user, SCRAM[0], "not set yet")

    wait_until(lambda: running.status()["state"] == "waiting_for_app", "the app to be missed")
    assert not running.log_lines("joining the group", "the app is up")
    traffic.app.start()
    traffic.assert_all_settles()


def test_secrets_appear_in_no_log_or_output(kafka, topic, group, app, sidecar, make_app, user, tmp_path):
    marker = "MARKER" + unique("x")[2:]
    kafka.set_password(user, SCRAM[0], marker)
    identity, bearer = kafka.authority.issue(user), token(user)
    endpoint = make_app(lambda _: Answer(body=json.dumps({"access_token": bearer, "expires_in": 3600}).encode()))
    key_pem = identity.key_file.read_text()
    properties = {"debug": "all", "ssl.key.password": marker, "ssl.key.pem": key_pem}
    properties["ssl.certificate.pem"] = identity.cert_file.read_text()
    logins = [
        {"mechanism": SCRAM[0], "username": user, "password": marker},
        {"mechanism": "OAUTHBEARER", "username": user, "password": marker, "token_url": endpoint.url},
    ]
    shown = []

    for login in logins:
        running = sidecar(
            kafka=kafka.settings("SASLTLS", sasl=login, properties=properties),
            app={"headers": {"authorization": f"Bearer {marker}"}},
            log={"level": "trace"},
        )
        app.wait_delivered(kafka.produce(topic, [Record()]))
        shown += [running.http(path)[1] for path in ("/status", "/metrics")]
        for command in (["check", "--connect"], ["status"], ["status", "--group"]):
            done = running.cli(*command)
            shown += [done.stdout, done.stderr]
        running.stop()
        shown.append(running.logs)

    assert {request.header("authorization") for request in app.requests} == {f"Bearer {marker}"}
    secrets = [marker, bearer.split(".")[1], key_pem.splitlines()[1]]
    assert [line for text in shown for line in text.splitlines() if any(secret in line for secret in secrets)] == []


def test_check_names_a_failed_login_without_the_password(connect):
    report = failed_check(connect("SASLTLS", start=False, sasl={**ALICE, "password": "wrong-marker"}))

    assert "authentication" in report and "wrong-marker" not in report


def test_check_names_a_broker_certificate_of_another_authority(connect, tmp_path):
    assert "certificate" in failed_check(connect("TLS", start=False, tls={"ca_file": Authority(tmp_path).ca_file}))


def test_check_names_a_missing_client_certificate(connect):
    report = failed_check(connect("MUTUAL", start=False))

    assert "certificate" in report or "ssl" in report


@pytest.mark.parametrize(
    ("resource", "kind", "holder", "operation"),
    [
        ("topic", "TOPIC", "bob", "ALL"),
        ("topic", "TOPIC", "alice", "DESCRIBE"),
        ("group", "GROUP", "bob", "ALL"),
        ("dead_letter_topic", "TOPIC", "alice", "DESCRIBE"),
    ],
    ids=["to-see-the-topic", "to-read-the-topic", "to-use-the-group", "to-write-dead-letters"],
)
def test_check_names_a_missing_right(request, kafka, connect, resource, kind, holder, operation):
    name, settings = request.getfixturevalue(resource), connect("SASL", start=False, sasl=ALICE)
    settings.cli("check", "--connect")

    kafka.restrict(name, holder, operation, kind)

    lines = [line for line in failed_check(settings).splitlines() if name in line]
    assert any(word in line for line in lines for word in ("authoriz", "right", "allowed")), lines


def test_reading_the_topic_and_group_and_writing_dead_letters_are_rights_enough(
    kafka, topic, group, dead_letter_topic, connect, traffic
):
    kafka.restrict(topic, "alice", "READ")
    kafka.restrict(group, "alice", "READ", "GROUP")
    kafka.restrict(dead_letter_topic, "alice", "WRITE")

    connect("SASL", sasl=ALICE).cli("check", "--connect")

    traffic.assert_all_settles()


def test_reading_dead_letters_takes_no_right_to_write_and_changing_them_names_it(
    kafka, topic, dead_letter_topic, connect
):
    kafka.restrict(dead_letter_topic, "alice", "READ")
    operator = connect("SASL", start=False, sasl=ALICE)

    assert operator.cli("dead-letters", "list").stdout == ""
    for command in (["replay"], ["retire", f"{topic}/0/0"]):
        assert "the right to write" in operator.cli("dead-letters", *command, expect=1).stderr


def test_publishing_without_the_right_to_write_is_answered_403(kafka, topic, sidecar):
    kafka.restrict(topic, "alice", "READ")
    address = f"127.0.0.1:{free_port()}"
    sidecar(kafka=kafka.settings("SASL", sasl=ALICE), publish={"listen": address}).wait_assigned()

    with closing(HTTPConnection(address, timeout=40)) as connection:
        connection.request("POST", f"/topics/{topic}", b"{}")
        assert connection.getresponse().status == 403


def test_a_right_that_is_granted_later_needs_no_restart(kafka, topic, connect, traffic):
    kafka.restrict(topic, "bob")
    running = connect("SASL", sasl=ALICE, properties={"topic.metadata.refresh.interval.ms": "500"})
    wait_until(lambda: running.log_lines(topic, "authoriz"), "the refusal in the log")

    kafka.restrict(topic, "alice")

    traffic.assert_all_settles()

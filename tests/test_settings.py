"""Where settings come from, which are refused, and what `check` prints."""

import codecs
import json
import re

import pytest
import yaml

from harness.kafka import numbered
from harness.sidecar import launch, merge, outrigger
from harness.util import ROOT, free_port

EXAMPLE = ROOT / "config" / "outrigger.yaml"
MARKER = "s3cret-marker"


@pytest.fixture
def run(tmp_path):
    """Runs a command on the least settings with others over them. Nothing listens at their addresses."""
    nobody = f"127.0.0.1:{free_port()}"
    least = {
        "kafka": {"brokers": [nobody], "group": "g", "topics": ["t"]},
        "app": {"url": f"http://{nobody}/"},
        "admin": {"listen": f"127.0.0.1:{free_port()}"},
    }

    def run(settings, command="check", **options):
        (tmp_path / "settings.yaml").write_text(yaml.safe_dump(merge(least, settings)))
        return outrigger(command, "-c", tmp_path / "settings.yaml", timeout=20, **options)

    return run


def nested(key, value):
    for name in reversed(key.split(".")):
        value = {name: value}
    return value


def effective(done):
    return yaml.safe_load(done.stdout)


@pytest.mark.parametrize("command", ["check", "run"])
def test_every_wrong_key_is_named_at_once(run, command):
    wrong = {
        "wrokers": {"threads": 1},
        "workers.concurency": 8,
        "workers.ordering": "keys",
        "app.timeout": "soon",
        "app.batch.max_records": -1,
        "buffer.size": "large",
        "payload.encoding": "rar",
    }

    done = run(merge(*(nested(key, value) for key, value in wrong.items())), command, expect=2)

    assert [key for key in wrong if key not in done.stderr] == [], done.stderr
    assert done.stdout == ""


def test_every_missing_key_is_named_at_once():
    error = outrigger("check", expect=2).stderr

    assert all(key in error for key in ("kafka.brokers", "kafka.group", "kafka.topics", "app.url")), error


def test_a_misspelt_variable_is_refused(run):
    assert "workers.concurency" in run({}, env={"OUTRIGGER__WORKERS__CONCURENCY": "8"}, expect=2).stderr


@pytest.mark.parametrize(
    ("wrong", "right", "code"),
    [
        ("OUTRIGGER_APP_TIMEOUT", "OUTRIGGER__APP__TIMEOUT", 0),
        ("OUTRIGGER_APP__TIMEOUT", "OUTRIGGER__APP__TIMEOUT", 0),
        ("OUTRIGGER_KAFKA_BROKERS", "OUTRIGGER__KAFKA__BROKERS", 0),
        ("OUTRIGGER_DEAD_LETTER_TOPIC", "OUTRIGGER__DEAD_LETTER__TOPIC", 0),
        ("OUTRIGGER__APP_TIMEOUT", "OUTRIGGER__APP__TIMEOUT", 2),
    ],
)
def test_a_variable_with_too_few_underscores_is_told_its_right_name(run, wrong, right, code):
    done = run({}, env={wrong: MARKER}, expect=code)

    assert right in done.stderr
    assert MARKER not in done.stdout + done.stderr


def test_a_missing_setting_whose_variable_is_misspelt_is_told_the_right_name():
    error = outrigger("run", env={"OUTRIGGER_APP_URL": "http://127.0.0.1/"}, expect=2).stderr

    assert "OUTRIGGER_APP_URL" in error and "OUTRIGGER__APP__URL" in error


def test_a_settings_file_in_the_working_folder_is_not_read_but_pointed_out(tmp_path):
    (tmp_path / "outrigger.yaml").write_text(EXAMPLE.read_text())

    for command in ("check", "run"):
        error = outrigger(command, cwd=tmp_path, expect=2).stderr
        assert "outrigger.yaml" in error and re.search(r"(?<![\w-])-c\b", error), error


def test_the_longest_backoff_is_never_below_the_first(run):
    def longest(retry):
        return effective(run({"retry": retry}))["retry"]["max_backoff"]

    assert longest({"backoff": "1s"}) == "30s"
    assert longest({"backoff": "10m"}) == "10m"
    assert longest({"backoff": "10m", "max_backoff": "10m"}) == "10m"
    assert "retry.max_backoff" in run({"retry": {"backoff": "10m", "max_backoff": "30s"}}, expect=2).stderr


def test_variables_that_kubernetes_adds_for_a_service_named_outrigger_are_ignored(run):
    service = {
        "OUTRIGGER_PORT": "tcp://127.0.0.1:9464",
        "OUTRIGGER_PORT_9464_TCP": "tcp://127.0.0.1:9464",
        "OUTRIGGER_PORT_9464_TCP_ADDR": "127.0.0.1",
        "OUTRIGGER_SERVICE_HOST": "127.0.0.1",
        "OUTRIGGER_SERVICE_PORT": "9464",
    }

    done = run({}, env=service)

    assert (done.stdout, done.stderr) == (run({}).stdout, run({}).stderr)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("workers.concurrency", 0),
        ("workers.threads", 0),
        ("retry.attempts", 0),
        ("app.url", "ftp://127.0.0.1/"),
        ("app.url", "127.0.0.1:8080"),
        ("app.timeout", "0s"),
        ("admin.listen", "nowhere"),
        ("kafka.topics", []),
        ("kafka.topics", ["^("]),
        ("kafka.sasl.mechanism", "NTLM"),
        ("payload.chunks.format", "unheard-of"),
        ("payload.chunks.format", {"index_header": "part"}),
        ("publish.level", 10),
        ("log.level", "loud"),
    ],
    ids=str,
)
def test_a_value_that_cannot_work_is_refused(run, key, value):
    assert key in run(nested(key, value), expect=2).stderr


@pytest.mark.parametrize(
    "sasl",
    [
        {"mechanism": "PLAIN", "username": "u"},
        {"mechanism": "SCRAM-SHA-256", "password": "p"},
        {"mechanism": "OAUTHBEARER"},
        {"username": "u", "password": "p"},
    ],
    ids=["no-password", "no-username", "no-token", "no-mechanism"],
)
def test_an_unfinished_login_is_refused(run, sasl):
    assert "kafka.sasl" in run({"kafka": {"sasl": sasl}}, expect=2).stderr


@pytest.mark.parametrize(
    ("key", "beside"),
    [
        ("app.ca_file", {"app": {"url": f"https://127.0.0.1:{free_port()}/"}}),
        ("kafka.tls.ca_file", {}),
        ("kafka.sasl.password_file", {"kafka": {"sasl": {"mechanism": "PLAIN", "username": "u"}}}),
    ],
    ids=["app.ca_file", "kafka.tls.ca_file", "kafka.sasl.password_file"],
)
def test_a_missing_file_ends_a_run_naming_its_key_but_passes_a_check_made_elsewhere(run, tmp_path, key, beside):
    settings = merge(beside, nested(key, str(tmp_path / "not-mounted")))

    run(settings, "check")

    assert key in run(settings, "run", expect=1).stderr


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("enable.auto.commit", "true"),
        ("auto.offset.reset", "latest"),
        ("group.id", "another"),
        ("acks", "0"),
        ("request.required.acks", "0"),
        ("enable.idempotence", "false"),
        ("max.poll.interval.ms", "1000"),
        ("no.such.property", "1"),
        ("fetch.wait.max.ms", "soon"),
    ],
)
def test_a_property_that_breaks_a_promise_or_that_librdkafka_rejects_is_refused(run, name, value):
    assert name in run({"kafka": {"properties": {name: value}}}, expect=2).stderr


def test_a_file_that_is_missing_or_no_yaml_is_named(tmp_path):
    (tmp_path / "broken.yaml").write_text(f"kafka:\n  sasl: {{password: {MARKER}\napp: [\n")

    for name in ("broken.yaml", "missing.yaml"):
        error = outrigger("check", "--config", tmp_path / name, expect=2).stderr
        assert name in error and MARKER not in error


@pytest.mark.parametrize(
    ("settings", "env", "key"),
    [
        ({"kafka": {"properties": {"sasl.pasword": MARKER}}}, {}, "sasl.pasword"),
        ({"kafka": {"sasl": {"pasword": MARKER}}}, {}, "kafka.sasl.pasword"),
        ({"kafka": {"sasl": {"password": [MARKER]}}}, {}, "kafka.sasl.password"),
        ({"kafka": {"sasl": MARKER}}, {}, "kafka.sasl"),
        ({"app": {"headers": {"authorization": f"{MARKER}\nsecond line"}}}, {}, "app.headers"),
        ({}, {"OUTRIGGER__KAFKA__SASL__PASWORD": MARKER}, "kafka.sasl.pasword"),
        ({}, {"OUTRIGGER__KAFKA__PROPERTIES__SASL_PASWORD": MARKER}, "sasl.pasword"),
    ],
    ids=["property", "key", "list", "section", "header", "variable", "property-variable"],
)
def test_an_error_names_a_secrets_key_and_never_its_value(run, settings, env, key):
    done = run(merge(settings, {"log": {"level": "trace"}}), env=env, expect=2)

    assert key in done.stderr
    assert MARKER not in done.stdout + done.stderr


def test_check_masks_secrets_and_shows_the_rest(run):
    kafka = {
        "sasl": {"mechanism": "PLAIN", "username": "alice", "password": MARKER},
        "properties": {"ssl.key.password": MARKER, "client.rack": "zone-a"},
    }
    env = {"OUTRIGGER__APP__HEADERS__AUTHORIZATION": MARKER}

    done = run({"kafka": kafka, "app": {"headers": {"x-api-key": MARKER}}}, env=env)

    shown = effective(done)
    assert MARKER not in done.stdout + done.stderr
    assert (shown["kafka"]["sasl"]["username"], shown["kafka"]["properties"]["client.rack"]) == ("alice", "zone-a")
    assert set(shown["app"]["headers"]) == {"x-api-key", "authorization"}


def test_a_password_in_a_url_is_refused_and_not_shown(run):
    done = run({"app": {"url": f"http://user:{MARKER}@127.0.0.1:{free_port()}/"}}, expect=2)

    assert "app.url" in done.stderr
    assert MARKER not in done.stdout + done.stderr


def test_what_check_prints_is_a_settings_file_with_the_same_effect(run, tmp_path):
    printed = run({"workers": {"ordering": "none"}, "buffer": {"size": 1_234_567}, "app": {"timeout": "1500ms"}}).stdout
    (tmp_path / "printed.yaml").write_text(printed)

    assert outrigger("check", env={"OUTRIGGER_CONFIG": str(tmp_path / "printed.yaml")}).stdout == printed
    assert yaml.safe_load(printed)["workers"]["ordering"] == "none"


def test_a_variable_wins_over_the_file(run):
    env = {"OUTRIGGER__WORKERS__CONCURRENCY": "7", "OUTRIGGER__KAFKA__TOPICS": "a, b", "OUTRIGGER__KAFKA__GROUP": "007"}

    shown = effective(run({"workers": {"concurrency": 3, "threads": 2}}, env=env))

    assert (shown["workers"]["concurrency"], shown["workers"]["threads"]) == (7, 2)
    assert (shown["kafka"]["topics"], shown["kafka"]["group"]) == (["a", "b"], "007")


def test_a_variable_wins_for_a_librdkafka_property(kafka, group, sidecar):
    env = {"OUTRIGGER__KAFKA__PROPERTIES__CLIENT_ID": "from-the-variable"}

    sidecar(kafka={"properties": {"client.id": "from-the-file"}}, env=env).wait_assigned()

    assert [member.client_id for member in kafka.members(group)] == ["from-the-variable"]


def test_an_empty_property_is_unset(run):
    shown = effective(run({"kafka": {"properties": {"session.timeout.ms": "", "client.rack": "zone-a"}}}))

    assert shown["kafka"]["properties"] == {"client.rack": "zone-a"}


def test_variables_alone_suffice(kafka, topic, group, app):
    variables = {
        "OUTRIGGER__KAFKA__BROKERS": kafka.bootstrap,
        "OUTRIGGER__KAFKA__GROUP": group,
        "OUTRIGGER__KAFKA__TOPICS": topic,
        "OUTRIGGER__APP__URL": app.url,
        "OUTRIGGER__ADMIN__LISTEN": f"127.0.0.1:{free_port()}",
    }
    records = kafka.produce(topic, numbered(10))

    with launch("run", env=variables) as process:
        try:
            app.wait_delivered(records)
        finally:
            process.terminate()

    assert process.returncode == 0
    app.assert_once_in_order(records)
    assert kafka.lag(group, topic) == 0


def as_text(text):
    """The same settings with every scalar as a string, as it is written."""
    return yaml.load(text, yaml.BaseLoader)


def bare(text):
    return re.sub(r"""(["'])([\w./-][\w./:-]*)\1""", r"\2", text)


SPELLINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "bom-before-a-key": lambda text: codecs.BOM_UTF8 + yaml.safe_dump(yaml.safe_load(text)).encode(),
    "bom-and-crlf": lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
    "no-final-newline": lambda text: text.rstrip().encode(),
    "double-quoted": lambda text: yaml.safe_dump(as_text(text), default_style='"').encode(),
    "single-quoted": lambda text: yaml.safe_dump(as_text(text), default_style="'").encode(),
    "bare": lambda text: bare(yaml.safe_dump(as_text(text), default_style='"')).encode(),
    "json": lambda text: json.dumps(yaml.safe_load(text)).encode(),
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_the_example_means_the_same_however_it_is_saved(tmp_path, spell):
    (tmp_path / "saved.yaml").write_bytes(spell(EXAMPLE.read_text()))

    assert outrigger("check", "-c", tmp_path / "saved.yaml").stdout == outrigger("check", "-c", EXAMPLE).stdout

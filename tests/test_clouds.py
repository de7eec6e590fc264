"""Signing in as Amazon MSK, Azure and Google have it. Every cloud here is a stub on loopback."""

import subprocess
import sys
import time
from dataclasses import replace
from urllib.parse import quote

import pytest

from harness.app import HANG, Answer
from harness.check import failed_check
from harness.clouds import (
    OTHER_ROLE,
    REGION,
    Aws,
    Azure,
    Google,
    as_json,
    fields,
    signed_url,
    signing_time,
    sts_error,
)
from harness.kafka import numbered
from harness.replies import answered, echo
from harness.sidecar import outrigger
from harness.util import unique, wait_until
from harness.web_proxy import WebProxy

pytest_plugins = ["harness.secure"]

CLOUDS = [Aws, Azure, Google]
LIFETIME = 4

AWS_SIGNER = """
import sys
from datetime import datetime
from unittest.mock import patch
from aws_msk_iam_sasl_signer import MSKAuthTokenProvider as signer

frozen, region, *role = sys.argv[1:]
generate = signer.generate_auth_token_from_role_arn if role else signer.generate_auth_token
with patch("botocore.auth.get_current_datetime", return_value=datetime.fromisoformat(frozen)):
    print(generate(region, *role)[0])
"""

AZURE_IDENTITY = """
import sys
from azure.identity import WorkloadIdentityCredential

WorkloadIdentityCredential(connection_verify=sys.argv[2], disable_instance_discovery=True).get_token(sys.argv[1])
"""


@pytest.fixture
def kafka(secure_kafka):
    return secure_kafka


@pytest.fixture
def make_cloud(kafka, make_app, tmp_path, user):
    def make(kind, **options):
        cloud = kind(make_app, tmp_path, user, **options)
        kafka.judge.handler = cloud.judge
        return cloud

    return make


@pytest.fixture
def sign_in(connect):
    def start(cloud, start=True, env=None, sasl=None, **kafka):
        return connect("CLOUD", start, cloud.env | (env or {}), sasl=cloud.sasl | (sasl or {}), **kafka)

    return start


def python(program, *arguments, env):
    done = subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize(
    ("source", "role"), [("keys", None), ("irsa", None), ("pod-identity", None), ("irsa", OTHER_ROLE)]
)
def test_the_msk_token_equals_that_of_aws_own_signer(topic, make_cloud, sign_in, tmp_path, source, role):
    aws = make_cloud(Aws)
    aws.env, aws.fixed_expiry = aws.variables[source], int(time.time()) + 3600
    sign_in(aws, start=False, sasl={"role_arn": role}).cli("produce", "--topic", topic, stdin="signed")
    ours = aws.accepted[0]

    env = aws.env | {"HOME": str(tmp_path), "AWS_DEFAULT_REGION": REGION}
    theirs = python(AWS_SIGNER, signing_time(ours).isoformat(), REGION, *filter(None, [role]), env=env)

    assert signed_url(ours) == signed_url(theirs)


def test_the_azure_request_matches_that_of_azure_identity(authority, topic, make_cloud, sign_in):
    azure = make_cloud(Azure, tls=authority.server_context())
    settings = sign_in(azure, start=False, properties={"https.ca.location": authority.ca_file})
    settings.cli("produce", "--topic", topic, stdin="signed")

    python(AZURE_IDENTITY, "https://127.0.0.1/.default", authority.ca_file, env=azure.env)

    ours, theirs = azure.server.requests
    assert (ours.path, fields(ours)) == (theirs.path, fields(theirs))
    assert dict(ours.headers)["content-type"] == dict(theirs.headers)["content-type"]


@pytest.mark.parametrize("kind", CLOUDS)
def test_nothing_is_lost_through_renewals(traffic, make_cloud, sign_in, kind):
    cloud = make_cloud(kind)
    cloud.lifetime = LIFETIME
    running = sign_in(cloud, env={"OUTRIGGER__LOG__LEVEL": "trace"})
    traffic.assert_all_settles()

    cloud.volume.swap({"token": unique("newer-pod-token")})
    wait_until(lambda: traffic.flow_for(0.2) or len(set(cloud.accepted)) >= 4, "three renewals", 90)

    traffic.assert_all_settles()
    assert cloud.faults == []
    assert [secret for secret in cloud.secrets + cloud.accepted if secret in running.logs] == []
    if kind is Aws:
        assert {fields(request)["RoleSessionName"] for request in cloud.server.requests} == {"outrigger"}


def test_a_principal_that_changes_with_each_renewal_loses_and_repeats_no_reply(
    kafka, group, app, sidecar, reply_topic, make_cloud
):
    """As under Pod Identity, whose sessions each have a name of their own."""
    aws, topic, sent = make_cloud(Aws), kafka.create_topic(), []
    aws.lifetime, aws.changes_principal, app.handler = LIFETIME, True, echo
    settings = kafka.settings("CLOUD", sasl=aws.sasl, topics=[topic])
    running = sidecar(
        env=aws.variables["pod-identity"], kafka=settings, reply={"topic": reply_topic, "exactly_once": True}
    )

    def renewed():
        sent.extend(kafka.produce(topic, numbered(5, keys=1, start=len(sent))))
        return len(set(aws.accepted)) >= 4

    wait_until(renewed, "three renewals", 90)
    aws.lifetime = 3600
    kafka.wait_caught_up(group, topic, 90)

    assert running.running
    replies = wait_until(lambda: len(found := kafka.read(reply_topic)) >= len(sent) and found, "the replies")
    assert answered(replies) == [record.coordinates for record in sent]


@pytest.mark.parametrize("kind", CLOUDS)
def test_all_clients_of_a_sidecar_share_one_token(traffic, make_cloud, sign_in, kind):
    cloud = make_cloud(kind)
    sign_in(cloud)

    traffic.assert_all_settles()

    assert len(cloud.accepted) > 2
    assert len([request for request in cloud.server.requests if not request.path.endswith("/email")]) == 1


def test_a_command_asks_for_one_token(kafka, topic, make_cloud, sign_in):
    azure = make_cloud(Azure)
    kafka.produce(topic, numbered(1))

    assert '{"n":0}' in sign_in(azure, start=False).cli("peek").stdout
    assert len(azure.server.requests) == 1


def test_the_old_token_serves_while_its_renewal_fails(kafka, traffic, make_cloud, sign_in):
    azure = make_cloud(Azure)
    azure.server.handler = lambda request: Answer(503) if azure.issued else azure.answer(request)
    # A refusal brings the renewal forward.
    kafka.judge.handler = lambda _: Answer(401)
    sign_in(azure).wait_log("serves until it expires", "503")

    kafka.judge.handler = azure.judge

    traffic.assert_all_settles()
    assert len(azure.issued) == 1


def test_a_token_that_the_broker_refuses_is_tried_gently_and_replaced(kafka, traffic, make_cloud, sign_in):
    google = make_cloud(Google)
    kafka.judge.handler, before = lambda _: Answer(401), len(kafka.judge.requests)
    running = sign_in(google)
    running.wait_log("renewed early", google.email)
    wait_until(lambda: len(google.issued) > 1, "a second token")

    # Each of its two clients tries at about 0, 1, 2, 4 and 8 s, and then every 10 s.
    logins = kafka.judge.requests[before:]
    assert len(logins) <= 2 * (6 + (logins[-1].received_at - logins[0].received_at) / 10)
    del google.issued[next(iter(google.issued))]
    kafka.judge.handler = google.judge
    running.wait_assigned(1, timeout=90)
    traffic.assert_all_settles()


def test_check_waits_for_a_slow_token_and_names_an_endpoint_that_hangs(make_cloud, sign_in):
    azure = make_cloud(Azure)
    settings = sign_in(azure, start=False)
    azure.server.handler = lambda request: replace(azure.answer(request), delay=6)
    settings.cli("check", "--connect")

    azure.server.handler = lambda _: HANG

    assert "asking microsoft entra" in failed_check(settings)


def test_a_refusal_is_logged_and_retried_gently_until_it_ends(traffic, make_cloud, sign_in):
    aws = make_cloud(Aws)
    aws.refusal = sts_error("AccessDenied", "Not authorized to perform sts:AssumeRoleWithWebIdentity")
    sign_in(aws).wait_log("AWS_MSK_IAM", "IRSA", "AccessDenied: Not authorized")

    aws.refusal = None
    traffic.assert_all_settles()

    refused, granted = aws.server.requests[-2:]
    assert granted.received_at - refused.received_at >= 5


FAILURES = {
    "no-credentials": (Aws, {"AWS_WEB_IDENTITY_TOKEN_FILE": ""}, None, ["no aws credentials"]),
    "no-token-file": (Aws, {"AWS_WEB_IDENTITY_TOKEN_FILE": "/no/token"}, None, ["irsa", "/no/token"]),
    "half-the-keys": (Aws, {"AWS_ACCESS_KEY_ID": "AKIAKEYS"}, None, ["aws_secret_access_key is not"]),
    "sts-is-down": (Aws, {"AWS_ENDPOINT_URL_STS": "http://127.0.0.1:1"}, None, ["irsa", "127.0.0.1:1", "refused"]),
    "no-sts-for-the-role": (
        Aws,
        {
            "AWS_ACCESS_KEY_ID": "AKIAKEYS",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_ENDPOINT_URL_STS": "http://127.0.0.1:1",
            "OUTRIGGER__KAFKA__SASL__ROLE_ARN": OTHER_ROLE,
        },
        None,
        ["assuming", "127.0.0.1:1", "refused"],
    ),
    "empty-token-file": (Azure, {"AZURE_FEDERATED_TOKEN_FILE": "/dev/null"}, None, ["is empty"]),
    "no-label": (Azure, {"AZURE_FEDERATED_TOKEN_FILE": ""}, None, ["azure.workload.identity/use"]),
    "entra-refuses": (
        Azure,
        {},
        as_json({"error": "invalid_request", "error_description": "AADSTS70021: No matching record.\r\nTrace"}, 400),
        ["microsoft entra", "aadsts70021: no matching record.  trace"],
    ),
    "google-refuses": (Google, {}, Answer(403, body=b"IAM returned 403"), ["metadata server", "iam returned 403"]),
}


@pytest.mark.parametrize("case", FAILURES)
def test_a_failed_sign_in_says_which_step_failed(make_cloud, sign_in, case):
    kind, env, refusal, words = FAILURES[case]
    cloud = make_cloud(kind)
    cloud.refusal = refusal

    running = sign_in(cloud, env=env)

    running.wait_log(cloud.sasl["mechanism"], *words)


def test_check_names_a_role_that_cannot_be_assumed_and_shows_no_secret(make_cloud, sign_in):
    aws = make_cloud(Aws)
    aws.env, aws.refusal = aws.variables["keys"], sts_error("AccessDenied", "secret/of+keys may not")

    report = failed_check(sign_in(aws, start=False, sasl={"role_arn": OTHER_ROLE}))

    assert "the login failed" in report and f"assuming kafka.sasl.role_arn ({OTHER_ROLE})" in report
    assert "accessdenied" in report and "secret/of+keys" not in report


def test_google_wants_a_principal_and_takes_it_from_a_variable_too(topic, make_cloud, sign_in):
    google = make_cloud(Google)
    email, google.email = google.email, "shop.svc.id.goog"
    running = sign_in(google)
    running.wait_log("iam.gke.io/return-principal-id-as-email")
    running.kill()

    google.email = email
    google.server.requests.clear()
    settings = sign_in(google, start=False, env={"GOOGLE_MANAGED_KAFKA_AUTH_PRINCIPAL": email})
    settings.cli("produce", "--topic", topic, stdin="signed")

    assert google.accepted and google.faults == []
    assert not any(request.path.endswith("/email") for request in google.server.requests)


def test_keys_may_have_a_session_token(topic, make_cloud, sign_in):
    aws = make_cloud(Aws)
    keys = aws.issue(OTHER_ROLE)
    aws.env = aws.variables["keys"] | {
        "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
        "AWS_SESSION_TOKEN": keys["SessionToken"],
    }

    sign_in(aws, start=False).cli("produce", "--topic", topic, stdin="signed")

    assert "X-Amz-Security-Token" in signed_url(aws.accepted[0])[1]


@pytest.mark.parametrize("variable", ["AWS_REGION", "AWS_DEFAULT_REGION"])
def test_the_region_and_the_sessions_name_may_come_from_variables_with_line_ends(topic, make_cloud, sign_in, variable):
    aws = make_cloud(Aws)
    env = {variable: f"{REGION}\n", "AWS_ROLE_SESSION_NAME": "orders\n"}

    sign_in(aws, start=False, env=env, sasl={"region": None}).cli("produce", "--topic", topic, stdin="signed")

    assert quote(f"/{REGION}/kafka-cluster/", safe="") in signed_url(aws.accepted[0])[1]["X-Amz-Credential"]
    assert fields(aws.server.requests[0])["RoleSessionName"] == "orders"


def test_the_agents_token_may_be_in_a_variable(topic, make_cloud, sign_in):
    aws = make_cloud(Aws)
    aws.env = aws.variables["pod-identity"] | {"AWS_CONTAINER_AUTHORIZATION_TOKEN": aws.pod_token}
    del aws.env["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"]

    sign_in(aws, start=False).cli("produce", "--topic", topic, stdin="signed")

    assert aws.accepted and aws.faults == []


def test_sts_is_trusted_by_aws_own_variable(authority, topic, make_cloud, sign_in):
    aws = make_cloud(Aws, tls=authority.server_context())
    sign_in(aws).wait_log("IRSA", "certificate")
    assert aws.server.requests == []

    trusting = sign_in(aws, start=False, env={"AWS_CA_BUNDLE": str(authority.ca_file)})
    trusting.cli("produce", "--topic", topic, stdin="signed")

    assert aws.accepted and aws.faults == []


def test_azure_takes_another_scope(topic, make_cloud, sign_in):
    azure = make_cloud(Azure)

    sign_in(azure, start=False, sasl={"scope": "api://kafka/.default"}).cli("produce", "--topic", topic, stdin="signed")

    assert fields(azure.server.requests[0])["scope"] == "api://kafka/.default"


@pytest.mark.parametrize(
    ("kind", "source", "proxied"),
    [(Aws, "irsa", True), (Aws, "pod-identity", False), (Azure, "", True), (Google, "", False)],
)
def test_the_nodes_own_agents_are_reached_without_the_proxy(topic, make_cloud, sign_in, kind, source, proxied):
    cloud = make_cloud(kind)
    if source:
        cloud.env = cloud.variables[source]

    with WebProxy() as proxy:
        sign_in(cloud, start=False, env={"HTTP_PROXY": proxy.url}).cli("produce", "--topic", topic, stdin="signed")

    assert proxy.ports == ([cloud.server.port] if proxied else [])


@pytest.mark.parametrize("mechanism", ["AWS_MSK_IAM", "AZURE_WORKLOAD_IDENTITY", "GOOGLE_WORKLOAD_IDENTITY"])
def test_tls_is_on_unless_it_is_turned_off(sidecar, mechanism):
    settings = sidecar(start=False, kafka={"sasl": {"mechanism": mechanism}})

    assert "tls:\n    enabled: true" in settings.cli("check").stdout
    assert "tls:\n    enabled: false" in settings.cli("check", env={"OUTRIGGER__KAFKA__TLS__ENABLED": "false"}).stdout


def test_the_systems_authorities_suffice(authority, kafka, topic, make_cloud):
    google = make_cloud(Google)
    env = {
        "SSL_CERT_FILE": str(authority.ca_file),
        "OUTRIGGER__KAFKA__BROKERS": kafka.address("CLOUD"),
        "OUTRIGGER__KAFKA__SASL__MECHANISM": "GOOGLE_WORKLOAD_IDENTITY",
    }

    outrigger("produce", "--topic", topic, env=google.env | env, stdin="signed")

    assert [record.value for record in kafka.read(topic)] == [b"signed"]


@pytest.mark.parametrize(
    ("sasl", "words"),
    [
        ({"mechanism": "AWS_MSK_IAM", "username": "a", "password": "b"}, "takes no username"),
        ({"mechanism": "AWS_MSK_IAM", "region": "EU West"}, "kafka.sasl.region"),
        ({"mechanism": "AWS_MSK_IAM", "role_arn": "kafka-reader"}, "kafka.sasl.role_arn"),
        ({"mechanism": "AZURE_WORKLOAD_IDENTITY", "region": REGION}, "only with AWS_MSK_IAM"),
        ({"mechanism": "OAUTHBEARER", "token_file": "token", "audience": "kafka"}, "only with kafka.sasl.token_url"),
        ({"mechanism": "OAUTHBEARER", "token_file": "token", "extensions": {"pool_id": "1"}}, "only letters"),
        ({"mechanism": "GSSAPI", "keytab_file": "keytab"}, "--features kerberos"),
        ({"mechanism": "AWS_MSK_IAM", "scope": "kafka"}, "kafka.sasl.scope"),
        ({"region": REGION}, "kafka.sasl.mechanism"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(sidecar, sasl, words):
    assert words in sidecar(start=False, kafka={"sasl": sasl}).cli("check", expect=2).stderr


@pytest.mark.parametrize(
    ("mechanism", "name", "value"),
    [("AZURE_WORKLOAD_IDENTITY", "sasl.oauthbearer.method", "oidc"), ("GSSAPI", "sasl.kerberos.principal", "orders")],
)
def test_a_property_that_the_mechanism_would_not_follow_is_refused(sidecar, mechanism, name, value):
    settings = sidecar(start=False, kafka={"sasl": {"mechanism": mechanism}, "properties": {name: value}})

    assert f"kafka.properties.{name}" in settings.cli("check", expect=2).stderr

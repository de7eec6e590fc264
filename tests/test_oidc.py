"""Tokens by the client credentials grant: from a real provider, from less exact ones, and through a proxy."""

import base64
import json
from urllib.parse import parse_qs, quote_plus, unquote_plus

import pytest

from harness.app import Answer
from harness.check import failed_check
from harness.proxy import Proxy, Route
from harness.secure import SecretVolume, token
from harness.servers import serve
from harness.util import ROOT, free_port, unique
from harness.web_proxy import WebProxy

pytest_plugins = ["harness.secure"]

SECRET = "s3cret"
# Form-encoding changes this one, and so does decoding it as it stands.
SECRET_WITH_SIGNS = "s3cret/+ 100%25:&="
LIFETIME = 4


@pytest.fixture
def kafka(secure_kafka):
    return secure_kafka


def login(user, url, **more):
    return {"mechanism": "OAUTHBEARER", "username": user, "password": SECRET, "token_url": url, **more}


def unencoded_basic(request):
    pair = base64.b64decode((request.header("authorization") or "").removeprefix("Basic ")).decode()
    return pair.split(":", 1)


def encoded_basic(request):
    """As RFC 6749 has it, in section 2.3.1."""
    return [unquote_plus(part) for part in unencoded_basic(request)]


def in_the_form(request):
    form = parse_qs(request.body.decode())
    # The RFC forbids two ways at once.
    return [] if request.header("authorization") else form.get("client_id", []) + form.get("client_secret", [])


def granted(user):
    body = {"access_token": token(user, LIFETIME), "token_type": "Bearer", "expires_in": LIFETIME}
    return Answer(headers={"content-type": "application/json"}, body=json.dumps(body).encode())


def refused(status, description):
    body = {"error": "invalid_client", "error_description": description}
    return Answer(status, {"content-type": "application/json"}, json.dumps(body).encode())


@pytest.fixture
def make_endpoint(make_app, user):
    """Starts a token endpoint that finds the client's id and secret with `credentials`."""

    def make(credentials=encoded_basic, refusal=401, secret=SECRET, **options):
        def answer(request):
            grant = parse_qs(request.body.decode()).get("grant_type")
            known = credentials(request) == [user, secret] and grant == ["client_credentials"]
            return granted(user) if known else refused(refusal, "unknown client")

        return make_app(answer, **options)

    return make


@pytest.fixture
def provider(user, tmp_path):
    command = ["env", f"CLIENT_ID={user}", f"CLIENT_SECRET={SECRET_WITH_SIGNS}", "node", "oidc_provider.cjs"]
    with serve(command, ROOT / "tests" / "servers", tmp_path) as server:
        yield server


def token_url(provider):
    return provider.url.replace("/events", "/token")


def test_a_real_provider_takes_a_secret_with_signs_at_the_first_try(connect, traffic, user, provider):
    connect("SASLTLS", sasl=login(user, token_url(provider), password=SECRET_WITH_SIGNS, scope="kafka"))

    traffic.assert_all_settles()
    assert "answered 200" in provider.output.read_text() and "answered 4" not in provider.output.read_text()


@pytest.mark.parametrize(
    ("mistake", "error", "description"),
    [
        ({"password": "wrong"}, "invalid_client", "client authentication failed"),
        ({"password": SECRET_WITH_SIGNS, "scope": "forbidden"}, "invalid_scope", "requested scope is not allowed"),
    ],
    ids=["secret", "scope"],
)
def test_a_real_providers_reason_is_shown(connect, user, provider, mistake, error, description):
    running = connect("SASLTLS", sasl=login(user, token_url(provider), **mistake))

    running.wait_log(error, description)
    report = failed_check(running)

    assert error in report and description in report


@pytest.mark.parametrize("refusal", [400, 401])
@pytest.mark.parametrize("credentials", [unencoded_basic, in_the_form])
def test_providers_that_want_the_secret_another_way_work(connect, traffic, user, make_endpoint, credentials, refusal):
    endpoint = make_endpoint(credentials, refusal, SECRET_WITH_SIGNS)
    connect("SASLTLS", sasl=login(user, endpoint.url, password=SECRET_WITH_SIGNS))

    traffic.assert_all_settles()


def test_tokens_are_renewed(connect, traffic, user, make_endpoint):
    endpoint = make_endpoint()
    connect("BRIEF", sasl=login(user, endpoint.url, scope="kafka read", audience="https://kafka/"))
    traffic.assert_all_settles()

    traffic.flow_for(LIFETIME)

    traffic.assert_all_settles()
    forms = [parse_qs(request.body.decode()) for request in endpoint.requests]
    assert all((form["scope"], form["audience"]) == (["kafka read"], ["https://kafka/"]) for form in forms)


def test_librdkafkas_own_properties_work(connect, traffic, user, make_endpoint):
    endpoint = make_endpoint()
    properties = {
        "sasl.oauthbearer.method": "oidc",
        "sasl.oauthbearer.client.id": user,
        "sasl.oauthbearer.client.secret": SECRET,
        "sasl.oauthbearer.scope": "kafka",
        "sasl.oauthbearer.token.endpoint.url": endpoint.url,
    }
    connect("SASLTLS", sasl={"mechanism": "OAUTHBEARER"}, properties=properties)

    traffic.assert_all_settles()
    assert parse_qs(endpoint.requests[0].body.decode())["scope"] == ["kafka"]


def test_an_endpoint_may_have_a_private_authority(authority, connect, traffic, user, make_endpoint):
    endpoint = make_endpoint(tls=authority.server_context())
    connect("SASLTLS", sasl=login(user, endpoint.url), properties={"https.ca.location": authority.ca_file})

    traffic.assert_all_settles()


def test_an_endpoint_that_is_down_at_the_start_is_tried_again(connect, traffic, user, make_endpoint):
    endpoint = make_endpoint()
    endpoint.stop()
    connect("SASLTLS", sasl=login(user, endpoint.url)).wait_log("token")

    endpoint.start()

    traffic.assert_all_settles()


@pytest.mark.parametrize(("source", "form"), [("token_file", "property"), ("token_url", "map"), ("token_url", "text")])
def test_extensions_reach_the_broker(kafka, topic, connect, user, make_endpoint, tmp_path, source, form):
    (tmp_path / "token").write_text(token(user))
    logins = {
        "token_file": {"mechanism": "OAUTHBEARER", "token_file": tmp_path / "token"},
        "token_url": login(user, make_endpoint().url),
    }
    text = r"logicalCluster=lkc-1,identityPoolId=pool-a\,pool-b"
    properties = {"sasl.oauthbearer.extensions": text if form == "property" else None}
    extensions = {"map": {"logicalCluster": "lkc-1", "identityPoolId": "pool-a,pool-b"}, "text": text}
    logins[source]["extensions"] = extensions.get(form)

    # Only the first connection passes this proxy, and one login is enough to see.
    with Proxy({1: Route(free_port(), kafka.nodes[0].ports["SASL"])}) as proxy:
        settings = connect("SASL", start=False, brokers=[proxy.bootstrap], sasl=logins[source], properties=properties)
        settings.cli("produce", "--topic", topic, stdin="produced")

    assert {b"logicalCluster=lkc-1", b"identityPoolId=pool-a,pool-b"} <= set(proxy.logins[0].split(b"\x01"))
    assert [record.value for record in kafka.read(topic)] == [b"produced"]


@pytest.mark.parametrize(
    ("scheme", "variables", "proxied"),
    [
        ("https", {"HTTPS_PROXY": "{proxy}"}, True),
        ("https", {"https_proxy": "{proxy}", "no_proxy": "example.com"}, True),
        ("http", {"HTTP_PROXY": "{proxy}"}, True),
        ("https", {"HTTP_PROXY": "{proxy}"}, False),
        ("https", {"HTTPS_PROXY": "{proxy}", "NO_PROXY": "example.com, 127.0.0.1"}, False),
        ("http", {"HTTP_PROXY": "{proxy}", "NO_PROXY": "*"}, False),
    ],
    ids=["https", "lower-case", "http", "another-scheme", "host-excepted", "all-excepted"],
)
def test_only_token_requests_obey_the_proxy_variables(
    authority, connect, traffic, user, make_endpoint, scheme, variables, proxied
):
    endpoint = make_endpoint(tls=authority.server_context() if scheme == "https" else None)

    with WebProxy() as proxy:
        env = {name: value.format(proxy=proxy.url) for name, value in variables.items()}
        connect("SASLTLS", env=env, sasl=login(user, endpoint.url), properties={"https.ca.location": authority.ca_file})
        traffic.assert_all_settles()

    assert set(proxy.ports) == ({endpoint.port} if proxied else set())


def test_a_rotated_secret_is_masked_when_the_provider_quotes_it(connect, user, make_app, tmp_path):
    old, new = unique("old-marker"), unique("new+marker")

    def answer(request):
        if encoded_basic(request) == [user, old]:
            return granted(user)
        return refused(401, f"no such secret: {new}, sent as {quote_plus(new)}")

    volume = SecretVolume(tmp_path, {"secret": old})
    running = connect("BRIEF", sasl=login(user, make_app(answer).url, password=None, password_file=volume["secret"]))
    running.wait_assigned()

    volume.swap({"secret": new})
    running.wait_log("no such secret")

    assert "marker" not in running.logs + running.http("/status")[1] + running.cli("status").stdout

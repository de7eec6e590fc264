"""`https` for `app.url`, and no proxy between the sidecar and the app."""

import pytest

from harness.check import failed_check
from harness.chunks import assert_bodies, chunked, noise
from harness.kafka import Record, numbered
from harness.secure import Authority
from harness.util import MIB, holds_for

pytest_plugins = ["harness.secure"]


def test_an_app_is_trusted_through_its_ca_file(kafka, topic, group, make_app, sidecar, authority):
    app, large = make_app(tls=authority.server_context()), noise(6 * MIB)
    small = kafka.produce(topic, numbered(200, keys=4))
    kafka.produce(topic, chunked(large, 8))

    sidecar(app={"url": app.url, "ready_url": f"{app.origin}/ready", "ca_file": authority.ca_file})
    kafka.wait_caught_up(group, topic)

    assert_bodies(app, [large, *(record.value for record in small)])
    assert app.connections_made < 20, "connections are kept alive"


@pytest.mark.parametrize("fault", ["no-ca-file", "another-authority", "another-name"])
def test_an_untrusted_app_is_sent_nothing(
    kafka, topic, dead_letter_topic, make_app, sidecar, authority, tmp_path, fault
):
    app = make_app(tls=authority.server_context("DNS:other.invalid" if fault == "another-name" else "IP:127.0.0.1"))
    ca_file = {"another-authority": Authority(tmp_path).ca_file, "another-name": authority.ca_file}.get(fault)
    kafka.produce(topic, [Record()])
    running = sidecar(
        app={"url": app.url, "ca_file": ca_file}, dead_letter={"topic": dead_letter_topic}, retry={"attempts": 1}
    )

    running.wait_log("certificate")
    holds_for(0.5, lambda: not app.requests, "no request")
    assert kafka.read(dead_letter_topic) == []
    assert "certificate" in failed_check(running)


def test_proxy_variables_are_ignored(kafka, topic, app, make_app, sidecar):
    proxy = make_app()
    variables = dict.fromkeys(["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "ALL_PROXY"], proxy.origin)

    sidecar(env={**variables, "NO_PROXY": "", "no_proxy": ""}, app={"ready_url": f"{app.origin}/ready"})
    app.wait_delivered(kafka.produce(topic, numbered(10)))

    assert proxy.connections_made == 0

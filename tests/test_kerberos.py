"""GSSAPI, with the binary that scripts/build-kerberos makes."""

import signal
import time

import pytest

from harness import kerberos
from harness.traffic import Traffic
from harness.util import unique, wait_until

SERVICE = "brokers"


def test_a_keytab_signs_in_through_new_tickets_a_new_key_and_a_kdc_that_hangs(tmp_path, group, app, make_sidecar):
    with kerberos.realm(tmp_path) as realm, realm.cluster(SERVICE) as kafka:
        user = unique("user")
        traffic = Traffic(kafka, kafka.create_topic(), group, kafka.create_topic(), app)
        keytab = realm.add(user, ticket_seconds=8)

        def make(**sasl):
            kafka_settings = {
                "brokers": [kafka.address("KERBEROS")],
                "group": group,
                "topics": [traffic.topic],
                "sasl": {"mechanism": "GSSAPI", **sasl},
                "properties": {"sasl.kerberos.service.name": SERVICE},
            }
            rest = {"app": {"url": app.url}, "dead_letter": {"topic": traffic.dead_letter_topic}}
            made = make_sidecar({"kafka": kafka_settings, **rest}, env=realm.env)
            made.binary = kerberos.BINARY
            return made

        running = make(keytab_file=keytab).start()
        traffic.assert_all_settles()

        outdated = tmp_path / "outdated"
        outdated.write_bytes(keytab.read_bytes())
        realm.new_keytab(user).replace(keytab)
        before = realm.tickets_of(user)
        wait_until(lambda: traffic.flow_for(0.2) or realm.tickets_of(user) > before, "a new ticket", 90)
        traffic.flow_for(8)
        traffic.assert_all_settles()
        assert "kinit" not in running.logs

        realm.kdc.send_signal(signal.SIGSTOP)
        assert "the Kerberos KDC" in make(keytab_file=keytab).cli("check", "--connect", expect=1).stderr
        running.wait_log("the Kerberos KDC", timeout=90)
        traffic.send()
        realm.kdc.send_signal(signal.SIGCONT)
        traffic.assert_all_settles()

        by_property = make().configure({"kafka": {"properties": {"sasl.kerberos.keytab": keytab}}})
        assert "ok      brokers" in by_property.cli("check", "--connect").stderr
        running.stop()

        # An account is locked after so many failures, so they must be few.
        before, began = realm.tickets_of(user), time.monotonic()
        stale = make(keytab_file=outdated)
        assert "the login failed" in stale.cli("check", "--connect", expect=1).stderr
        assert realm.tickets_of(user) - before <= 2 * (time.monotonic() - began)


@pytest.mark.parametrize(("keytab", "code", "words"), [(None, 2, "is required"), ("/no/keytab", 1, "/no/keytab")])
def test_a_missing_keytab_is_named(tmp_path, sidecar, keytab, code, words):
    settings = sidecar(
        False, kerberos.Realm(tmp_path).env, kafka={"sasl": {"mechanism": "GSSAPI", "keytab_file": keytab}}
    )
    settings.binary = kerberos.BINARY

    report = settings.cli("check", "--connect", expect=code).stderr

    assert "kafka.sasl.keytab_file" in report and words in report

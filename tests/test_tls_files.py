"""Where trust and keys come from when `kafka.tls` does not name plain PEM files."""

import subprocess

import pytest

from harness.secure import Authority
from harness.sidecar import BINARY

pytest_plugins = ["harness.secure"]

PASSWORD = "key-password"


@pytest.fixture
def kafka(secure_kafka):
    return secure_kafka


@pytest.fixture
def system_trust(connect):
    return connect("TLS", start=False, tls={"enabled": True, "ca_file": None})


def check_on_a_system_that_trusts(authority, sidecar, directory):
    """Runs `check --connect` with no variables, in a mount namespace that has its own /etc/ssl/certs."""
    certs = directory / "certs"
    certs.mkdir()
    (certs / "ca-certificates.crt").write_text(authority.ca_file.read_text())
    script = 'mount --bind "$0" /etc/ssl/certs && exec env -i "$@"'
    command = ["unshare", "-rm", "sh", "-c", script, certs, BINARY, "check", "--connect", "-c", sidecar.config_file]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def openssl(*args):
    subprocess.run(["openssl", *args, "-passout", f"pass:{PASSWORD}"], check=True, capture_output=True)


def keystore(identity, *options):
    """The properties that name a new PKCS#12 file."""
    file = identity.key_file.with_suffix(".p12")
    openssl("pkcs12", "-export", *options, "-in", identity.cert_file, "-inkey", identity.key_file, "-out", file)
    return {"ssl.keystore.location": file, "ssl.keystore.password": PASSWORD}


def test_the_systems_authorities_are_trusted(authority, system_trust, tmp_path):
    done = check_on_a_system_that_trusts(authority, system_trust, tmp_path)

    assert done.returncode == 0, done.stderr


def test_an_authority_that_the_system_lacks_is_not_trusted(system_trust, tmp_path):
    done = check_on_a_system_that_trusts(Authority(tmp_path), system_trust, tmp_path)

    assert done.returncode == 1 and "certificate" in done.stderr, done.stderr


def test_ssl_cert_file_names_the_systems_authorities(authority, system_trust, traffic):
    system_trust.env["SSL_CERT_FILE"] = str(authority.ca_file)

    system_trust.start()

    traffic.assert_all_settles()


def test_ssl_cert_dir_names_them_too(authority, system_trust, tmp_path):
    (folder := tmp_path / "trusted").mkdir()
    (folder / "ca.pem").write_text(authority.ca_file.read_text())
    subprocess.run(["openssl", "rehash", folder], check=True)

    assert "ok      brokers" in system_trust.cli("check", "--connect", env={"SSL_CERT_DIR": str(folder)}).stderr


def test_an_encrypted_key_is_opened_with_its_password(authority, connect, traffic, user, tmp_path):
    identity, encrypted = authority.issue(user), tmp_path / "encrypted.key"
    openssl("pkey", "-aes256", "-in", identity.key_file, "-out", encrypted)

    tls = {"cert_file": identity.cert_file, "key_file": encrypted}
    connect("MUTUAL", tls=tls, properties={"ssl.key.password": PASSWORD})

    traffic.assert_all_settles()


def test_a_keystore_works(authority, connect, traffic, user):
    connect("MUTUAL", properties=keystore(authority.issue(user)))

    traffic.assert_all_settles()


@pytest.mark.parametrize("command", ["check --connect", "run"])
def test_the_error_about_a_legacy_keystore_says_how_to_convert_it(authority, connect, user, command):
    settings = connect("MUTUAL", start=False, properties=keystore(authority.issue(user), "-legacy"))

    done = settings.cli(*command.split(), expect=None)

    assert done.returncode != 0 and "openssl pkcs12" in done.stderr, done.stderr
    assert PASSWORD not in done.stdout + done.stderr

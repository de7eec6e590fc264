"""Certificates, tokens, and one broker with a listener for each security mode.

A test module gets the fixtures with `pytest_plugins = ["harness.secure"]`. It has imported this module by then,
hence PYTEST_DONT_REWRITE.
"""

import base64
import json
import ssl
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pytest
from confluent_kafka import admin

from harness.app import App
from harness.kafka import Cluster
from harness.sidecar import Sidecar, merge
from harness.util import unique, wait_until

# Passwords that a careless reader turns into numbers, variables, comments, maps or lists.
PLAIN_USERS = {"alice": "alice-password", "zero": "012345", "float": "1e5", "signs": "a$b#c:d,e"}
# Those of docs/recipes.md.
PLAIN_USERS |= {"API_KEY": "api/secret+1", "$ConnectionString": "Endpoint=sb://shop/;SharedAccessKey=a+b="}
ALICE = {"mechanism": "PLAIN", "username": "alice", "password": PLAIN_USERS["alice"]}
# On the listener BRIEF, a login holds for this many seconds; then the client must log in again.
BRIEF_LOGIN = 2
# Kafka's default. The usual short one could run out during a new login, and records would then be repeated.
PATIENT_SESSION = {"properties": {"session.timeout.ms": "45000"}}


class Identity(NamedTuple):
    cert_file: Path
    key_file: Path


class Authority:
    """A certificate authority of its own."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.own = self._make(unique("authority"), "-addext", "keyUsage=critical,keyCertSign")
        self.ca_file = self.own.cert_file

    def issue(self, name: str, address: str = "IP:127.0.0.1") -> Identity:
        signer = ["-CA", str(self.own.cert_file), "-CAkey", str(self.own.key_file)]
        return self._make(name, *signer, "-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={address}")

    def server_context(self, address: str = "IP:127.0.0.1") -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self.issue(unique("server"), address))
        return context

    def _make(self, name: str, *options: str) -> Identity:
        made = Identity(self.directory / f"{name}.crt", self.directory / f"{name}.key")
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", str(made.key_file)]
        certificate = ["-x509", "-days", "2", "-subj", f"/CN={name}", "-out", str(made.cert_file)]
        subprocess.run(["openssl", "req", *key, *certificate, *options], check=True, capture_output=True)
        return made


def token(subject: str, lifetime: int = 3600) -> str:
    """An unsigned JWT, which Kafka's built-in validator checks for its subject and expiry."""
    now = int(time.time())
    parts = [{"alg": "none"}, {"sub": subject, "iat": now - 1, "exp": now + lifetime}]
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


class SecretVolume:
    """Files that are replaced as the kubelet replaces them: behind one symbolic link, which it swaps."""

    def __init__(self, directory: Path, files: Mapping[str, str]) -> None:
        self.directory = directory / unique("secret")
        self.directory.mkdir()
        self.swap(files)
        for name in files:
            self[name].symlink_to(f"..data/{name}")

    def __getitem__(self, name: str) -> Path:
        return self.directory / name

    def swap(self, files: Mapping[str, str]) -> None:
        version = self[unique("..version")]
        version.mkdir()
        for name, text in files.items():
            (version / name).write_text(text)
        self["..new"].symlink_to(version.name)
        self["..new"].replace(self["..data"])


class SecureCluster(Cluster):
    """A resource is open to all until `restrict` is called on it. The harness itself is a super user.

    On the listener CLOUD, `judge` is asked about each token, and a login lasts as long as it says.
    """

    def __init__(self, authority: Authority, judge: App) -> None:
        self.authority = authority
        self.judge = judge
        keystore = authority.directory / "broker.pem"
        keystore.write_text("".join(file.read_text() for file in authority.issue("broker")))
        listeners = {
            "TLS": "SSL",
            "MUTUAL": "SSL",
            "SASL": "SASL_PLAINTEXT",
            "SASLTLS": "SASL_SSL",
            "BRIEF": "SASL_SSL",
            "CLOUD": "SASL_SSL",
        }
        users = " ".join(f'user_{name}="{password}"' for name, password in PLAIN_USERS.items())
        modules = {
            "plain": f"plain.PlainLoginModule required {users}",
            "scram-sha-256": "scram.ScramLoginModule required",
            "scram-sha-512": "scram.ScramLoginModule required",
            "oauthbearer": 'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"',
        }
        properties: dict[str, Any] = {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
            "super.users": "User:ANONYMOUS",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": authority.ca_file,
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(modules).upper(),
            "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/,DEFAULT",
            "num.network.threads": 1,
        }
        for mechanism, module in modules.items():
            properties[f"listener.name.brief.{mechanism}.connections.max.reauth.ms"] = BRIEF_LOGIN * 1000
            for listener in ("sasl", "sasltls", "brief"):
                name = f"listener.name.{listener}.{mechanism}.sasl.jaas.config"
                properties[name] = f"org.apache.kafka.common.security.{module};"
        judged = f'org.apache.kafka.common.security.{modules["oauthbearer"]} judge="{judge.url}";'
        properties |= {
            "listener.name.cloud.sasl.enabled.mechanisms": "OAUTHBEARER",
            "listener.name.cloud.oauthbearer.sasl.jaas.config": judged,
            "listener.name.cloud.oauthbearer.sasl.server.callback.handler.class": "AskingValidator",
            "listener.name.cloud.oauthbearer.connections.max.reauth.ms": 3_600_000,
        }
        super().__init__(properties=properties, listeners=listeners)

    def settings(self, listener: str, **kafka: Any) -> dict[str, Any]:
        """The `kafka` section for a listener, trusting the broker where it has TLS."""
        tls = {} if listener == "SASL" else {"tls": {"ca_file": self.authority.ca_file, **kafka.pop("tls", {})}}
        return {"brokers": [self.address(listener)], **tls, **kafka}

    def set_password(self, user: str, mechanism: str, password: str) -> None:
        kind = admin.ScramCredentialInfo(admin.ScramMechanism[mechanism.replace("-", "_")], 4096)
        change = admin.UserScramCredentialUpsertion(user, kind, password.encode())
        self.admin.alter_user_scram_credentials([change])[user].result()

    def restrict(self, name: str, user: str, operation: str = "ALL", kind: str = "TOPIC") -> None:
        """From now on only this user may use the resource, and only for this operation."""
        resource = (admin.ResourceType[kind], name, admin.ResourcePatternType.LITERAL)
        grant = admin.AclBinding(
            *resource, f"User:{user}", "*", admin.AclOperation[operation], admin.AclPermissionType.ALLOW
        )
        every = admin.AclBindingFilter(*resource, None, None, admin.AclOperation.ANY, admin.AclPermissionType.ANY)
        earlier = self.admin.describe_acls(every).result()
        self.admin.create_acls([grant])[grant].result()
        for old in earlier:
            one = admin.AclBindingFilter(*resource, old.principal, old.host, old.operation, old.permission_type)
            self.admin.delete_acls([one])[one].result()
        wait_until(lambda: self.admin.describe_acls(every).result() == [grant], "the broker to learn the rule")


@pytest.fixture(scope="session")
def authority(tmp_path_factory: pytest.TempPathFactory) -> Authority:
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def secure_kafka(authority: Authority) -> Iterator[SecureCluster]:
    with App() as judge, SecureCluster(authority, judge) as cluster:
        yield cluster


@pytest.fixture
def user(secure_kafka: SecureCluster, topic: str, dead_letter_topic: str) -> str:
    """A new name, and the only one that may use the topics."""
    name = unique("user")
    secure_kafka.restrict(topic, name)
    secure_kafka.restrict(dead_letter_topic, name)
    return name


@pytest.fixture
def connect(
    secure_kafka: SecureCluster, dead_letter_topic: str, sidecar: Callable[..., Sidecar]
) -> Callable[..., Sidecar]:
    """Starts a sidecar on a listener. Other keywords go in the section `kafka`."""

    def start(listener: str, start: bool = True, env: Mapping[str, str] | None = None, **settings: Any) -> Sidecar:
        session = {} if settings.get("protocol") == "consumer" else PATIENT_SESSION
        kafka = merge(session, secure_kafka.settings(listener, **settings))
        return sidecar(start, env, kafka=kafka, dead_letter={"topic": dead_letter_topic})

    return start

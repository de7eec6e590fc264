"""MIT's key distribution centre on loopback, and a broker in its realm."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.kafka import Cluster
from harness.kubernetes import server
from harness.util import TOOLS, free_port, port_open, unique, wait_until

PREFIX = TOOLS / "kerberos"
BINARY = TOOLS / "outrigger-kerberos"
LIBRARIES = {"LD_LIBRARY_PATH": str(PREFIX / "lib"), "SASL_PATH": str(PREFIX / "lib" / "sasl2")}
REALM = "OUTRIGGER.TEST"


class Realm:
    """`env` is what a client needs to find the realm, and the libraries that the binary was built with."""

    kdc: subprocess.Popen[bytes]

    def __init__(self, directory: Path) -> None:
        self.directory, self.port = directory, free_port()
        self.config = directory / "krb5.conf"
        self.log = directory / "kdc.log"
        self.config.write_text(
            f"""[libdefaults]
default_realm = {REALM}
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
rdns = false
udp_preference_limit = 1
[realms]
{REALM} = {{
kdc = 127.0.0.1:{self.port}
kdc_listen = 127.0.0.1:{self.port}
kdc_tcp_listen = 127.0.0.1:{self.port}
database_name = {directory}/database
key_stash_file = {directory}/stash
}}
[logging]
kdc = FILE:{self.log}
"""
        )
        self.env = LIBRARIES | {"KRB5_CONFIG": str(self.config), "KRB5_KDC_PROFILE": str(self.config)}

    def run(self, program: str, *arguments: str) -> None:
        subprocess.run([PREFIX / "sbin" / program, *arguments], env=self.env, check=True, capture_output=True)

    def add(self, principal: str, ticket_seconds: int = 3600) -> Path:
        self.run("kadmin.local", "addprinc", "-randkey", "-maxlife", f"{ticket_seconds} seconds", principal)
        return self.new_keytab(principal)

    def new_keytab(self, principal: str) -> Path:
        """This changes the principal's key, so its older keytabs stop working."""
        keytab = self.directory / unique("keytab")
        self.run("kadmin.local", "ktadd", "-k", str(keytab), principal)
        return keytab

    def tickets_of(self, principal: str) -> int:
        lines = self.log.read_text().splitlines()
        return sum("AS_REQ" in line and "ISSUE" in line and f" {principal}@" in line for line in lines)

    def cluster(self, service: str) -> Cluster:
        """It takes GSSAPI on the listener KERBEROS, where a client must log in again every two seconds."""
        principal = f"{service}/127.0.0.1"
        options = f'useKeyTab=true storeKey=true keyTab="{self.add(principal)}" principal="{principal}@{REALM}"'
        properties = {
            "sasl.enabled.mechanisms": "GSSAPI",
            "sasl.kerberos.service.name": service,
            "listener.name.kerberos.gssapi.connections.max.reauth.ms": 2000,
            "listener.name.kerberos.gssapi.sasl.jaas.config": (
                f"com.sun.security.auth.module.Krb5LoginModule required {options};"
            ),
        }
        jvm_args = [f"-Djava.security.krb5.conf={self.config}"]
        return Cluster(properties=properties, listeners={"KERBEROS": "SASL_PLAINTEXT"}, jvm_args=jvm_args)


@contextmanager
def realm(directory: Path) -> Iterator[Realm]:
    made = Realm(directory)
    made.run("kdb5_util", "create", "-s", "-P", "master-password")
    variables = (f"{name}={value}" for name, value in made.env.items())
    with server(directory / "output.log", "env", *variables, PREFIX / "sbin" / "krb5kdc", "-n") as made.kdc:
        wait_until(lambda: port_open(made.port), "the KDC")
        yield made

"""Apache Kafka 2.7 with its ZooKeeper, on loopback."""

import subprocess
from typing import Any

from confluent_kafka import admin

from harness.kafka import JVM, Cluster, Node, Properties
from harness.util import TOOLS, free_port, port_open, wait_until

LOGIN = {"mechanism": "PLAIN", "username": "alice", "password": "alice-password"}


class OldCluster(Cluster):
    """On the listener SASL, its one user has no right but those given by `grant`. The harness is a super user."""

    java = (*JVM, "-cp", f"{TOOLS}/old-kafka/*")

    def __init__(self) -> None:
        self._zookeeper: subprocess.Popen[bytes] | None = None
        self._zookeeper_port = free_port()
        user = f'user_{LOGIN["username"]}="{LOGIN["password"]}"'
        properties = {
            "zookeeper.connect": f"127.0.0.1:{self._zookeeper_port}",
            "authorizer.class.name": "kafka.security.authorizer.AclAuthorizer",
            "super.users": "User:ANONYMOUS",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl.plain.sasl.jaas.config": (
                f"org.apache.kafka.common.security.plain.PlainLoginModule required {user};"
            ),
        }
        super().__init__(properties=properties, listeners={"SASL": "SASL_PLAINTEXT"})

    def settings(self) -> dict[str, Any]:
        """The `kafka` section that logs the user in."""
        return {"brokers": [self.address("SASL")], "sasl": LOGIN}

    def grant(self, operation: str, name: str, kind: str = "TOPIC") -> None:
        resource = (admin.ResourceType[kind], name, admin.ResourcePatternType.LITERAL)
        rule = (f"User:{LOGIN['username']}", "*", admin.AclOperation[operation], admin.AclPermissionType.ALLOW)
        binding = admin.AclBinding(*resource, *rule)
        self.admin.create_acls([binding])[binding].result()
        wait_until(lambda: self.admin.describe_acls(admin.AclBindingFilter(*resource, *rule)).result(), "the rule")

    def close(self) -> None:
        if self._zookeeper:
            self._zookeeper.kill()
            self._zookeeper.wait()
        super().close()

    def _format(self) -> None:
        """This release has no storage to format: what it needs before its first start is a ZooKeeper."""
        assert any(TOOLS.glob("old-kafka/*.jar")), "Kafka 2.7's jars are missing: run scripts/setup/core.sh"
        self._write_properties(self.nodes[0])
        settings, log_file = self.directory / "zookeeper.properties", self.directory / "zookeeper.log"
        settings.write_text(
            f"dataDir={self.directory}/zookeeper\nclientPortAddress=127.0.0.1\nclientPort={self._zookeeper_port}\n"
            "admin.enableServer=false\nforceSync=no\n"
        )
        command = [*self.java, "-Xmx128m", "org.apache.zookeeper.server.ZooKeeperServerMain", str(settings)]
        with log_file.open("ab") as log:
            self._zookeeper = subprocess.Popen(command, stdout=log, stderr=log, stdin=subprocess.DEVNULL)
        wait_until(lambda: port_open(self._zookeeper_port), lambda: f"ZooKeeper:\n{log_file.read_text()[-4000:]}", 60)

    def _server_properties(self, node: Node) -> Properties:
        properties = dict(super()._server_properties(node))
        for name in ("process.roles", "node.id", "controller.quorum.voters", "controller.listener.names"):
            del properties[name]
        return properties | {"broker.id": node.id}

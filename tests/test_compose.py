"""The compose file's services, as processes on loopback. No container is run."""

import shlex
import subprocess

import yaml

from harness.kafka import JAVA, Cluster
from harness.servers import serve
from harness.sidecar import launch, outrigger
from harness.util import ROOT, free_port, wait_until

SERVICES = yaml.safe_load((ROOT / "deploy" / "compose.yaml").read_text())["services"]


class ComposeCluster(Cluster):
    """Has only the file's properties, named as the image's start script names them, on free ports."""

    def local(self, text):
        ports = self.nodes[0].ports
        for given, listener in (("29092", "CONTAINERS"), ("29093", "CONTROLLER"), ("9092", "PLAINTEXT")):
            for host in ("kafka:", "localhost:", "//:"):
                text = text.replace(f"{host}{given}", f"{'//' * (host == '//:')}127.0.0.1:{ports[listener]}")
        return text

    def _make_offsets_topic(self):
        """As on a laptop, the first command finds no group coordinator."""

    def _server_properties(self, node):
        variables = SERVICES["kafka"]["environment"].items()
        given = {name.removeprefix("KAFKA_").lower().replace("_", "."): self.local(text) for name, text in variables}
        return given | {"log.dirs": node.directory / "data"}


def test_a_message_reaches_the_example_app_and_a_bad_one_becomes_a_dead_letter(tmp_path):
    program, script = SERVICES["app"]["command"]
    folder, mounted, _ = SERVICES["app"]["volumes"][0].split(":")
    command = [program, script.removeprefix(f"{mounted}/")]

    with (
        ComposeCluster(listeners={"CONTAINERS": "PLAINTEXT"}) as kafka,
        serve(command, ROOT / "deploy" / folder, tmp_path) as app,
    ):
        tool = shlex.join([*JAVA, "org.apache.kafka.tools.TopicCommand"])
        topics = kafka.local(SERVICES["topics"]["command"][0]).replace("/opt/kafka/bin/kafka-topics.sh", tool)
        subprocess.run([*SERVICES["topics"]["entrypoint"], topics.replace("$$", "$")], check=True, capture_output=True)

        env = {name: kafka.local(text) for name, text in SERVICES["outrigger"]["environment"].items()}
        env |= {"OUTRIGGER__APP__URL": app.url, "OUTRIGGER__ADMIN__LISTEN": f"127.0.0.1:{free_port()}"}
        outrigger("check", "--connect", env=env)
        outrigger("produce", "--topic", "orders", "--lines", env=env, stdin='{"item":"tea"}\nno JSON\n')
        with launch("run", env=env) as sidecar:
            try:
                wait_until(lambda: "tea" in app.output.read_text(), "the app's line")
                letters = wait_until(lambda: kafka.read("orders-dead-letters"), "the dead letter")
            finally:
                sidecar.terminate()

    assert sidecar.returncode == 0 and [letter.value for letter in letters] == [b"no JSON"]

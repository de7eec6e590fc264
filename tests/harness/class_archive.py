"""Runs a broker once, and saves the classes that it has loaded. Each later one then starts in half the time."""

from harness.kafka import CLASS_ARCHIVE, CLASS_PATH, JVM, Cluster, numbered


class FirstCluster(Cluster):
    java = (*JVM, f"-XX:ArchiveClassesAtExit={CLASS_ARCHIVE}", "-cp", CLASS_PATH)


if __name__ == "__main__":
    with FirstCluster() as cluster:
        topic = cluster.create_topic()
        cluster.produce(topic, numbered(1))
        cluster.read(topic)
        cluster.nodes[0].stop()

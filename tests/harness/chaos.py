"""Seeded faults for a cluster, a group of sidecars and their app."""

import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from confluent_kafka import KafkaException

from harness.app import Answer
from harness.group import wait_shared
from harness.kafka import Cluster
from harness.load import CountingApp
from harness.sidecar import Sidecar
from harness.util import wait_until

# A killed broker keeps its leaderships, and cannot come back, until its session ends.
QUICK_FAILOVER = {"broker.heartbeat.interval.ms": 500, "broker.session.timeout.ms": 4000}
_PATIENCE = 120


@dataclass
class Chaos:
    """Each fault is a method. None waits for the recovery, so the next one often strikes during it."""

    cluster: Cluster
    group: str
    partitions: int
    sidecars: Sequence[Sidecar]
    app: CountingApp
    random: random.Random
    struck: Counter[str] = field(default_factory=Counter)

    @property
    def all_faults(self) -> list[Callable[[], None]]:
        return [self.kill, self.freeze, self.broker_restart, self.app_outage, self.rolling_restart]

    def round(self, faults: Sequence[Callable[[], None]]) -> None:
        """Each of these faults once, in a random order, and each while records flow."""
        for fault in self.random.sample(faults, len(faults)):
            self.app.wait_more(self.random.randint(200, 2000), _PATIENCE)
            try:
                fault()
            finally:
                exits = {each.name: each.wait_exit() for each in self.sidecars if not each.running}
                assert not exits, f"exit codes after {fault.__name__}: {exits}"
            self.struck[fault.__name__] += 1

    def kill(self) -> None:
        victim = self._busy_sidecar()
        victim.kill()
        victim.start()

    def freeze(self) -> None:
        """SIGSTOP until the others have taken over, so that the member wakes with records that are not its own."""
        victim = self._busy_sidecar()
        victim.freeze()
        wait_shared([other for other in self.sidecars if other is not victim], self.partitions, _PATIENCE)
        time.sleep(self.random.uniform(0, 1.5))
        victim.thaw()

    def broker_restart(self) -> None:
        # With a second broker down, no write would be acknowledged. A killed one is listed as in sync for a while.
        for node in self.cluster.nodes:
            node.wait_listening()
        wait_until(self._replicas_in_sync, "all replicas to be in sync", _PATIENCE)
        node = self.random.choice(self.cluster.nodes)
        self.random.choice([node.stop, node.kill])()
        node.start(wait=False)

    def app_outage(self) -> None:
        seconds, status = self.random.uniform(1, 3), self.random.choice([None, 404, 500, 503])
        if status is None:
            self.app.stop()
            time.sleep(seconds)
            self.app.start()
        else:
            healthy, self.app.handler = self.app.handler, lambda _: Answer(status)
            time.sleep(seconds)
            self.app.handler = healthy

    def rolling_restart(self) -> None:
        for sidecar in self.random.sample(self.sidecars, len(self.sidecars)):
            sidecar.stop(_PATIENCE)
            sidecar.start()
            self._wait_working([sidecar])

    def _busy_sidecar(self) -> Sidecar:
        return self._wait_working(self.random.sample(self.sidecars, len(self.sidecars)))

    def _wait_working(self, candidates: Sequence[Sidecar]) -> Sidecar:
        def working() -> Sidecar | None:
            return next((sidecar for sidecar in candidates if sidecar.metric("assigned_partitions")), None)

        return wait_until(working, "a sidecar to be given partitions", _PATIENCE)

    def _replicas_in_sync(self) -> bool:
        try:
            topics = self.cluster.admin.list_topics(timeout=5).topics.values()
        except KafkaException:
            return False
        return all(len(p.isrs) == len(self.cluster.nodes) for topic in topics for p in topic.partitions.values())

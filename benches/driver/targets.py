"""What Outrigger is to reach, judged on medians. A target whose figures were not measured is left out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from driver.cases import PLAIN_GIGABYTE
from driver.contenders import TITLES
from driver.deliveries import GIB, USUAL
from driver.results import Results

# A peer that is further from the bound is no rival, however little CPU it spends.
RIVAL_PERCENT = 75
# The bound of docs/promises.md: the process, prefetch and the three buffers, and 40 KiB for each connection.
MEMORY_BOUNDS_MIB = {"partitions-x10": 63, "keys-x10": 61, "concurrency-x10": 83, "past-stuck": 61}


@dataclass(frozen=True)
class Target:
    workload: str
    what: str
    value: float | None
    limit: float
    at_least: bool = False

    @property
    def met(self) -> bool:
        return self.value is not None and (self.value >= self.limit if self.at_least else self.value <= self.limit)


def targets(results: Results) -> list[Target]:
    return [
        target for target in (*_beside_peers(results), *_alone(results), *_shapes(results)) if target.value is not None
    ]


def _beside_peers(results: Results) -> Iterator[Target]:
    def own(workload: str, name: str, what: str, limit: float, at_least: bool = False) -> Target:
        return Target(workload, what, results.figure(workload, name), limit, at_least)

    def ratio(
        workload: str, name: str, what: str, limit: float, at_least: bool = False, among: Iterable[str] = TITLES
    ) -> Target:
        figures, shares = results.of_peers(workload, name), results.of_peers(workload, "bound_percent")
        peers = {peer: figures[peer] for peer in among if peer in figures and shares.get(peer, 100) >= RIVAL_PERCENT}
        if not peers:
            return Target(workload, what, None, limit)
        best = (max if at_least else min)(peers, key=peers.__getitem__)
        value = _divide(results.figure(workload, name), peers[best])
        return Target(workload, f"{what}, over that of {TITLES[best]}", value, limit, at_least)

    yield ratio("instant", "cpu_us", "CPU a record", 1 / 2)
    yield ratio("instant", "rate", "records a second", 2, at_least=True)
    yield own("instant", "mib", "MiB resident", 40)
    yield ratio("large", "cpu_us", "CPU a record", 2 / 5)
    yield ratio("batch", "cpu_us", "CPU a record", 1 / 5)
    yield ratio("batch", "cpu_us", "CPU a record, among peers with key order", 1 / 5, among=("pc-threads", "pc-vertx"))
    for workload, percent in (("slow", 97), ("tail", 90)):
        yield own(workload, "bound_percent", "% of the bound", percent, at_least=True)
        yield ratio(workload, "cpu_us", "CPU a record", 1 / 2)
    yield ratio("quiet", "median_delay_ms", "median delay", 1)
    yield own("quiet", "mib", "MiB resident", 16)
    yield own("quiet", "idle_millicores", "millicores when idle", 2)
    yield own("quiet", "first_delivery_s", "seconds to the first delivery", 0.5)
    yield own("stuck", "repeats", "records repeated after the crash", 0)


def _alone(results: Results) -> Iterator[Target]:
    zstd = results.figure("gigabyte", "zstd_cpu_s")
    for plain, topic in (("usual-64k", PLAIN_GIGABYTE), ("usual", USUAL)):
        if zstd and (each := results.figure(plain, "cpu_us")):
            what = f"CPU, over that of `zstd -d` plus 1 GiB as records of {topic.size // 1024} KiB"
            allowed = zstd * 1e6 + each * GIB / topic.size
            yield Target("gigabyte", what, _divide(results.figure("gigabyte", "cpu_us"), allowed), 1.5)
    for case, bound in MEMORY_BOUNDS_MIB.items():
        cpu = _divide(results.figure(case, "cpu_us"), results.figure("usual", "cpu_us"))
        yield Target(case, "CPU a record, over that of the usual case", cpu, 1.25)
        yield Target(case, "MiB resident", results.figure(case, "mib"), bound)


def _shapes(results: Results) -> Iterator[Target]:
    ideals = {"refused-1": 90, "refused-5": 90, "refused-random": 90, "slow-runs": 85, "capacity": 90, "queue": 99}
    for shape, percent in ideals.items():
        yield Target(shape, "% of the ideal", results.figure(shape, "ideal_percent"), percent, at_least=True)
    yield Target("capacity", "% refused", results.figure("capacity", "refused_percent"), 10)
    yield Target("queue", "s in the app's queue", results.figure("queue", "queued_s"), 0.6)
    yield Target("long-jobs", "waves", results.figure("long-jobs", "waves"), 2)


def _divide(value: float | None, by: float | None) -> float | None:
    return value / by if value is not None and by else None

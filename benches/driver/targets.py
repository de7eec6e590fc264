"""What Outrigger is to reach, judged on medians. A target whose figures were not measured is left out."""

from collections.abc import Iterator
from dataclasses import dataclass

from driver.contenders import TITLES
from driver.results import Results

# A peer that is further from the bound is no rival, however little CPU it spends.
RIVAL_PERCENT = 75
# From docs/promises.md: the process, the usual prefetch and the three buffers, and 40 KiB for each connection.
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

    def ratio(workload: str, name: str, what: str, limit: float, at_least: bool = False) -> Target:
        figures, shares = results.of_peers(workload, name), results.of_peers(workload, "bound_percent")
        peers = {peer: figure for peer, figure in figures.items() if shares.get(peer, 100) >= RIVAL_PERCENT}
        if not peers:
            return Target(workload, what, None, limit)
        best = (max if at_least else min)(peers, key=peers.__getitem__)
        value = _divide(results.figure(workload, name), peers[best])
        return Target(workload, f"{what}, over that of {TITLES[best]}", value, limit, at_least)

    yield ratio("instant", "cpu_us", "CPU a record", 1 / 2)
    yield ratio("instant", "rate", "records a second", 2, at_least=True)
    yield own("instant", "mib", "MiB resident", 40)
    yield ratio("batch", "cpu_us", "CPU a record", 0.7)
    yield ratio("avro", "cpu_us", "CPU a record", 1 / 2)
    yield own("avro", "mib", "MiB resident", 48)
    yield ratio("protobuf", "cpu_us", "CPU a record", 0.333)
    for workload in ("pipeline", "pipeline-once"):
        yield ratio(workload, "cpu_us", "CPU a record", 1 / 2)
        yield own(workload, "mib", "MiB resident", 56)
    for workload, percent in (("slow", 97), ("tail", 90)):
        yield own(workload, "bound_percent", "% of the bound", percent, at_least=True)
        yield ratio(workload, "cpu_us", "CPU a record", 1 / 2)
    yield ratio("quiet", "median_delay_ms", "median delay", 1)
    yield own("quiet", "mib", "MiB resident", 16)
    yield own("quiet", "idle_millicores", "millicores when idle", 2)
    yield own("quiet", "first_delivery_s", "seconds to the first delivery", 0.5)
    yield own("stuck", "repeats", "records repeated after the crash", 0)


def _alone(results: Results) -> Iterator[Target]:
    for case, usual, limit in (
        ("order-partition", "usual", 1.5),
        ("json-64k", "usual-64k", 1.4),
        ("pipeline-once", "pipeline", 1.15),
        ("traced-some", "usual", 1.1),
        ("traced-all", "usual", 1.5),
    ):
        cpu = _divide(results.figure(case, "cpu_us"), results.figure(usual, "cpu_us"))
        yield Target(case, f"CPU a record, over that of {usual}", cpu, limit)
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
    for shape in ("scale-up", "all-busy"):
        yield Target(shape, "s that a partition waited", results.figure(shape, "wait_s"), 1)
    least, most = (results.figure("group-rate", name) for name in ("least_percent", "most_percent"))
    yield Target("group-rate", "% of the rate in the slowest second", least, 90, at_least=True)
    yield Target("group-rate", "% of the rate in the fastest second", most, 110)
    for shape in ("few-keys", "few-lanes", "hot-key"):
        yield Target(shape, "bytes fetched for each delivered", results.figure(shape, "fetched"), 1.5)
    plain = results.figure("distant", "plain_percent")
    yield Target("distant", "% of a plain consumer's rate", plain, 60, at_least=True)
    for shape, bound in (("distant", 61), ("compressible", 128)):
        yield Target(shape, "MiB resident", results.figure(shape, "mib"), bound)


def _divide(value: float | None, by: float | None) -> float | None:
    return value / by if value is not None and by else None

"""The cases that Outrigger runs alone: everything that users call, on small and large inputs."""

from dataclasses import replace

from driver import commands, deliveries
from driver.broker import Topic
from driver.commands import Send
from driver.deliveries import CHUNK, GIB, USUAL, Whole, on_all_cores
from driver.run import Workload
from driver.workloads import HUNG, ONE_PARTITION, reply_delay
from harness.util import KIB, MIB

CODECS = ("zlib", "gzip", "zstd", "lz4", "lz4-block", "snappy")
BATCH_CODECS = ("gzip", "snappy", "lz4", "zstd")
PLAIN_GIGABYTE = Topic(GIB // (64 * KIB), 64 * KIB)
HEADERS = Topic(150_000, headers=20)
CLOUDEVENTS = {"app": {"format": "cloudevents"}}


def _encoded(codec: str, size: int) -> Topic:
    return Topic(min(50_000, 512 * MIB // size), size, encoding=codec)


SCALE = [
    Workload("usual", "as instant, 300,000 records", Whole(USUAL)),
    Workload("partitions-x10", "120 partitions", Whole(replace(USUAL, partitions=120))),
    Workload("keys-x10", "100,000 keys", Whole(replace(USUAL, keys=100_000))),
    Workload("concurrency-x10", "640 in flight", Whole(USUAL, concurrency=640)),
    Workload("past-stuck", "a million records past one that hangs", Whole(ONE_PARTITION, app={"hang": HUNG})),
    Workload("usual-64k", "1 GiB as records of 64 KiB", Whole(PLAIN_GIGABYTE)),
    Workload("gigabyte", "one zstd message of 1 GiB", deliveries.gigabyte),
]
DELIVERY = [
    Workload("json", "the `json` format, 100 a request", Whole(USUAL, batch=100)),
    Workload("json-64k", "the same with records of 64 KiB", Whole(PLAIN_GIGABYTE, batch=100)),
    Workload("cloudevents", "the `cloudevents` format", Whole(USUAL, CLOUDEVENTS)),
    Workload("cloudevents-64k", "the same with records of 64 KiB", Whole(PLAIN_GIGABYTE, CLOUDEVENTS)),
    Workload("order-partition", "`ordering: partition`", Whole(USUAL, {"workers": {"ordering": "partition"}})),
    Workload("order-none", "`ordering: none`", Whole(USUAL, {"workers": {"ordering": "none"}})),
    Workload("headers", "20 headers a record", Whole(HEADERS)),
    Workload("routes", "the same through 10 routes", Whole(HEADERS, settings_for=deliveries.ten_routes)),
    Workload("traced-some", "spans by OTLP, for 1 trace in 100", deliveries.traced(0.01)),
    Workload("traced-all", "the same for every trace", deliveries.traced(1)),
    Workload("tls", "an `https` app", deliveries.over_tls),
    Workload("unix-socket", "`app.socket`", deliveries.over_unix_socket),
]
PAYLOAD = [
    *(Workload(f"{codec}-4k", f"{codec}, 4 KiB decoded", Whole(_encoded(codec, 4 * KIB))) for codec in CODECS),
    *(Workload(f"{codec}-1m", f"{codec}, 1 MiB decoded", Whole(_encoded(codec, MIB))) for codec in CODECS),
    *(
        Workload(f"kafka-{codec}", f"Kafka's batches in {codec}", Whole(Topic(150_000, compression=codec)))
        for codec in BATCH_CODECS
    ),
    Workload("chunks-memory", "256 KiB in 4 chunks", Whole(Topic(2048, 256 * KIB, chunk=64 * KIB))),
    Workload("chunks-spilled", "32 MiB in chunks of 900 KiB", Whole(Topic(16, 32 * MIB, chunk=CHUNK))),
    Workload(
        "one-thread", "zlib, 64 KiB decoded, on all cores, `threads: 1`", on_all_cores(_encoded("zlib", 64 * KIB), 1)
    ),
    Workload(
        "two-threads", "zlib, 64 KiB decoded, on all cores, `threads: 2`", on_all_cores(_encoded("zlib", 64 * KIB), 2)
    ),
]
ORDERS = {
    "small": ("orders of one line", Topic(200_000, lines=1)),
    "wide": ("500 more fields", Topic(50_000, lines=1, wide=500)),
    "deep": ("100 orders, each within the last", Topic(20_000, lines=0, deep=100)),
    "10m": ("10 MiB each, in chunks", Topic(16, lines=160_000, chunk=CHUNK)),
}
SCHEMAS = [
    case
    for language in ("avro", "protobuf")
    for case in (
        *(
            Workload(f"{language}-{name}", what, Whole(replace(topic, schema=language)))
            for name, (what, topic) in ORDERS.items()
        ),
        Workload(
            f"{language}-produce",
            "`produce --schema --lines`, 1 KiB each",
            Send(100_000, KIB, "none", language).produce,
        ),
        Workload(f"{language}-publish", "`publish.schema`, 4 of 10 MiB", Send(4, 10 * MIB, "none", language).publish),
    )
]
COMMANDS = [
    Workload("dead-letters", "the app rejects 1 in 4", commands.dead_letters),
    Workload("dead-letters-replay", "`dead-letters replay` of those 25,000", commands.replay_dead_letters),
    Workload("dead-letters-show", "`dead-letters show` of one among 100,000", commands.show_letter),
    Workload("peek-key", "`peek --key` of one among a million", commands.peek_key),
    Workload("replay", "`replay` of 300,000 records", commands.replay),
    Workload("produce-lines", "`produce --lines`, 1 KiB each", Send(100_000, KIB).produce),
    Workload("produce-zlib", "`produce` of 128 MiB", Send(1, 128 * MIB).produce),
    Workload("produce-zstd", "the same with zstd", Send(1, 128 * MIB, "zstd").produce),
    Workload("publish-small", "`publish.listen`, 1 KiB each, 64 in flight", Send(20_000, KIB).publish),
    Workload("publish-large", "`publish.listen`, 4 of 32 MiB", Send(4, 32 * MIB).publish),
    Workload("start-stop", "a start on a backlog; SIGTERM under load", commands.start_and_stop),
    Workload("thousand-partitions", "idle, with 1,000 partitions", commands.thousand_partitions),
]
REPLIES = [
    Workload("reply-delay", "from a record to its visible reply, at 200 a second", reply_delay(exactly_once=False)),
    Workload("reply-delay-once", "the same, exactly once", reply_delay(exactly_once=True)),
    Workload("reply-64k", "64 KiB replies, exactly once", deliveries.with_replies(Topic(20_000, 64 * KIB))),
    Workload("reply-one-key", "1 KiB replies of one key, exactly once", deliveries.with_replies(Topic(50_000, keys=1))),
]
CASES = [*SCALE, *DELIVERY, *PAYLOAD, *SCHEMAS, *REPLIES, *COMMANDS]

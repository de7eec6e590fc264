"""Messages far larger than any process's memory, and many large ones across crashes."""

import hashlib
import http.client
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from harness.app import Answer
from harness.chunks import chunked, noise, prose, sha256
from harness.kafka import Record
from harness.sidecar import peak_rss
from harness.util import MIB, free_port, wait_until

MOST_RESIDENT = 96 * MIB
# The Java client's partitioner puts this key on the first of two partitions.
KEY = "large"


def write_large_file(path, size, make_block):
    block, digest = make_block(MIB + 4096), hashlib.sha256()
    with path.open("wb") as file:
        for n in range(size // MIB):
            piece = b"%016d" % n + block[n : n + MIB - 16]
            file.write(piece)
            digest.update(piece)
    return digest.digest()


def produce_watching_memory(sidecar, *args, **popen):
    process, peak = sidecar.spawn("produce", "--key", KEY, *args, **popen), 0
    while process.poll() is None:
        with suppress(OSError, IndexError):  # It has just exited.
            peak = peak_rss(process.pid)
        time.sleep(0.01)
    assert process.returncode == 0
    print(f"produce: {peak / MIB:.0f} MiB resident")
    assert 0 < peak < MOST_RESIDENT


def from_a_file(sidecar, topic, path):
    produce_watching_memory(sidecar, "--topic", topic, path)


def from_a_pipe(sidecar, topic, path):
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        produce_watching_memory(sidecar, "--topic", topic, "--encoding", "none", stdin=cat.stdout)


def over_http(sidecar, topic, path):
    address = sidecar.settings["publish"]["listen"]
    with path.open("rb") as file, closing(http.client.HTTPConnection(address, blocksize=MIB)) as connection:
        connection.request("POST", f"/topics/{topic}", file, {"kafka-key": KEY})
        assert connection.getresponse().status == 200


@pytest.mark.parametrize(
    ("send", "make_block"),
    [(from_a_file, prose), (from_a_pipe, noise), (over_http, prose)],
    ids=["compressed-file", "uncompressed-pipe", "compressed-http"],
)
def test_a_message_larger_than_memory_arrives_while_small_records_flow(
    kafka, topic, group, app, sidecar, tmp_path, full, send, make_block
):
    size, path = (1024 if full else 112) * MIB, tmp_path / "large"
    digest = write_large_file(path, size, make_block)
    kafka.grow_topic(topic, 2)
    running = sidecar(publish={"listen": f"127.0.0.1:{free_port()}"})
    running.wait_assigned(2)
    producer, longest_wait, began = kafka.producer(), 0, time.monotonic()

    def large_message_after_one_more_small_record():
        nonlocal longest_wait
        small = kafka.send(producer, topic, [Record(b"small", partition=1)])
        sent_at = time.monotonic()
        app.wait_delivered(small)
        longest_wait = max(longest_wait, time.monotonic() - sent_at)
        if sending.done():
            sending.result()
        return [request for request in app.successes if request.key == KEY.encode()]

    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send, running, topic, path)
        [large] = wait_until(large_message_after_one_more_small_record, "the large message", 600 if full else 90)
        sending.result()
    peak, took = running.peak_rss(), time.monotonic() - began
    print(f"run: {peak / MIB:.0f} MiB resident; {took:.1f} s in all; small records waited {longest_wait:.2f} s at most")

    assert (large.partition, large.size, large.digest) == (0, size, digest)
    assert peak < MOST_RESIDENT
    assert longest_wait < 3
    kafka.wait_caught_up(group, topic)
    running.wait_metric("spilled_bytes", 0)
    path.unlink()
    kafka.delete_topic(topic)


def produce_interleaved(kafka, topic, count):
    """Keeps up to ten messages of 5 MiB open at a time. Returns each key's digest."""
    digests, unsent, producer = {}, [], kafka.producer()
    while unsent or len(digests) < count:
        while len(unsent) < 10 and len(digests) < count:
            key, body = b"key-%d" % len(digests), noise(5 * MIB)
            digests[key] = sha256(body)
            unsent.append(chunked(body, 6, key))
        place = random.randrange(len(unsent))
        kafka.send(producer, topic, [unsent[place].pop(0)])
        if not unsent[place]:
            del unsent[place]
    return digests


def test_interleaved_messages_arrive_intact_across_kills(kafka, topic, group, dead_letter_topic, app, sidecar, full):
    count, most_between_kills = (200, 20) if full else (24, 6)
    digests = produce_interleaved(kafka, topic, count)
    app.handler = lambda _: Answer(delay=0.2)
    running = sidecar(
        # A static member gets its partition back without waiting for the dead one's session to end.
        kafka={"properties": {"group.instance.id": "only"}},
        workers={"concurrency": 2},
        dead_letter={"topic": dead_letter_topic},
        payload={"chunks": {"timeout": "1s"}},
    )

    kills = 0
    while (goal := len(app.delivered) + random.randint(4, most_between_kills)) < count:
        app.wait_delivered(goal, 60)
        running.kill()
        running.start()
        kills += 1
    kafka.wait_caught_up(group, topic, 60)
    print(f"{kills} kills; {len(app.successes) - count} messages repeated")

    assert kills >= 2
    assert {request.key for request in app.successes} == set(digests)
    assert all(request.digest == digests[request.key] for request in app.requests)
    assert kafka.read(dead_letter_topic) == []
    kafka.delete_topic(topic)

"""What each answer of the app does to a record."""

import time
from email.utils import formatdate

import pytest

from harness.app import DROP, HANG, OK, Answer, RawAnswer, RawApp
from harness.chunks import encoded
from harness.kafka import Record, numbered
from harness.util import MIB, wait_until

pytest_plugins = ["harness.secure"]


@pytest.fixture
def answer_with(kafka, topic, group, dead_letter_topic, app, sidecar):
    """Gives one record to each of `answers`, which lists what its first tries get, and waits until all are settled.

    Returns, for each, the attempts that the app saw and the reason of its dead letter.
    """

    def run(answers, **settings):
        scripts = [list(script) for script in answers.values()]
        app.handler = lambda request: scripts[request.offset].pop(0) if scripts[request.offset] else OK
        records = kafka.produce(topic, numbered(len(answers)))
        sidecar(dead_letter={"topic": dead_letter_topic}, retry={"attempts": 3}, **settings)
        kafka.wait_caught_up(group, topic)
        reasons = {letter.key: letter.header("dead-letter-reason") for letter in kafka.read(dead_letter_topic)}
        return {
            name: ([request.attempt for request in app.requests_for(record)], reasons.get(record.key))
            for name, record in zip(answers, records, strict=True)
        }

    return run


def test_any_2xx_settles_the_record(answer_with):
    statuses = (200, 201, 202, 204, 299)

    assert answer_with({status: [status] for status in statuses}) == dict.fromkeys(statuses, ([1], None))


def test_a_rejection_is_a_dead_letter_at_once(answer_with):
    statuses = (400, 410, 413, 415, 422, 431)

    assert answer_with({status: [status] for status in statuses}) == dict.fromkeys(statuses, ([1], "rejected"))


def test_429_and_503_spend_no_attempt(answer_with):
    assert answer_with({429: [429] * 5, 503: [503] * 5}) == dict.fromkeys((429, 503), ([1] * 6, None))


# All ten at one sidecar would be an outage.
@pytest.mark.parametrize("statuses", [(301, 401, 403, 404, 408), (409, 500, 502, 504)], ids=str)
def test_any_other_answer_and_a_timeout_spend_attempts_until_the_dead_letter(answer_with, statuses):
    answers = {status: [status] * 3 for status in statuses} | {"hang": [HANG] * 3}

    assert answer_with(answers, app={"timeout": "500ms"}) == dict.fromkeys(answers, ([1, 2, 3], "attempts_exhausted"))


def test_a_connection_that_keeps_breaking_spends_attempts(answer_with):
    [(attempts, reason)] = answer_with({"drop": [DROP] * 20}).values()

    assert (attempts[-1], reason) == (3, "attempts_exhausted")


def test_a_redirect_is_not_followed(answer_with, app):
    assert answer_with({307: [Answer(307, {"location": f"{app.origin}/moved"})]}) == {307: ([1, 2], None)}
    assert {request.path for request in app.requests} == {"/events"}


@pytest.mark.parametrize("form", ["seconds", "date"])
def test_retry_after_is_obeyed(answer_with, app, form):
    # A date has whole seconds, and is fixed before the sidecar starts.
    due = int(time.time()) + 4
    offset = time.time() - time.monotonic()
    value = "2" if form == "seconds" else formatdate(due, usegmt=True)

    assert answer_with({429: [Answer(429, {"retry-after": value})]}) == {429: ([1, 1], None)}
    first, second = app.requests
    assert second.received_at > (first.answered_at + 2 if form == "seconds" else due - offset) - 0.05


def test_without_a_dead_letter_topic_a_rejected_record_holds_its_key_and_the_commit(kafka, topic, group, app, sidecar):
    app.handler = lambda request: 422 if request.offset == 1 else OK
    first, bad, behind, other = kafka.produce(topic, [Record(key=key) for key in ("a", "b", "b", "c")])
    running = sidecar(retry={"attempts": 2})
    app.wait_delivered([first, other])
    wait_until(lambda: len(app.requests_for(bad)) > 3, "more tries than retry.attempts")
    kafka.wait_committed(group, topic, {0: bad.offset})
    running.wait_log(topic, "422")

    assert app.requests_for(behind) == []
    app.handler = lambda _: OK
    kafka.wait_caught_up(group, topic)
    app.assert_once_in_order([first, bad, behind, other])


@pytest.fixture(params=["http", "https"])
def answer_raw(request, kafka, group, sidecar, authority):
    """Like `answer_with`, but each first try gets a `RawAnswer`. `make_record` makes the records."""

    def run(answers, make_record=Record):
        topic, dead_letter_topic = (kafka.create_topic(config={"max.message.bytes": 16 * MIB}) for _ in range(2))
        kafka.produce(topic, [make_record() for _ in answers])
        unused, tls = dict(enumerate(answers.values())), request.param == "https"
        with RawApp(
            lambda sent: unused.pop(sent.offset, RawAnswer()), authority.server_context() if tls else None
        ) as app:
            sidecar(
                kafka={"topics": [topic]},
                # An answer that counted only at the timeout would outlast the test.
                app={"url": app.url, "ca_file": authority.ca_file if tls else None, "timeout": "4m"},
                dead_letter={"topic": dead_letter_topic},
            )
            kafka.wait_caught_up(group, topic)
        letters = kafka.read(dead_letter_topic)
        reasons = {int(each.header("dead-letter-offset")): each.header("dead-letter-reason") for each in letters}
        return {
            name: ([sent.attempt for sent in app.requests if sent.offset == offset], reasons.get(offset))
            for offset, name in enumerate(answers)
        }

    return run


def raw(status, *headers, body=b"", **options):
    head = [f"HTTP/1.1 {status} X", *headers, "connection: close"]
    return RawAnswer("\r\n".join(head).encode() + b"\r\n\r\n" + body, **options)


def test_a_200_counts_however_odd_the_rest_of_the_answer(answer_raw):
    empty = "content-length: 0"
    answers = {
        "500 headers": raw(200, *(f"set-cookie: name-{n}=value" for n in range(500)), empty),
        "a folded line": raw(200, "x-note: one", "\tand two", empty),
        "a line with no colon": raw(200, "just some words", empty),
        "a space before the colon": raw(200, "x-note : one", empty),
        "a space in a name": raw(200, "x note: one", empty),
        "a body that ends at the close": raw(200, body=b"OK"),
        "no body before the close": raw(200),
    }

    assert answer_raw(answers) == {name: ([1], None) for name in answers}


def test_a_body_that_is_cut_short_voids_a_success_but_no_other_status(answer_raw):
    answers = {status: raw(status, "content-length: 100", body=b"cut") for status in (200, 422, 429, 500)}
    answers["200 in chunks"] = raw(200, "transfer-encoding: chunked", body=b"3\r\ncut\r\n")

    assert answer_raw(answers) == {
        200: ([1, 2], None),
        422: ([1], "rejected"),
        429: ([1, 1], None),
        500: ([1, 2], None),
        "200 in chunks": ([1, 2], None),
    }


@pytest.mark.parametrize(
    "make_record",
    [lambda: Record(bytes(12_000_000)), lambda: encoded(bytes(12_000_000), "zstd")],
    ids=["from-memory", "from-the-spill"],
)
def test_an_answer_counts_that_comes_before_a_large_body_is_sent(answer_raw, make_record):
    answers = {status: raw(status, "content-length: 0", read_body=False) for status in (200, 413, 429)}
    answers["200, left open"] = RawAnswer(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n", read_body=False, close=False)

    assert answer_raw(answers, make_record) == {
        200: ([1], None),
        413: ([1], "rejected"),
        429: ([1, 1], None),
        "200, left open": ([1], None),
    }

"""The app's side of the `json` format."""

import base64
import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from harness.app import OK, Answer, App, Coordinates, Keyed, Located, Request, lost, repeated
from harness.util import wait_until


def batching(**batch: object) -> dict[str, Any]:
    """The `app` section for batches with these `app.batch` settings."""
    return {"format": "json", "batch": batch or None}


def text_or_bytes(fields: dict[str, Any], name: str) -> bytes | None:
    """Reads `name` or `name_base64`."""
    if f"{name}_base64" in fields:
        return base64.b64decode(fields[f"{name}_base64"], validate=True)
    return fields[name].encode() if name in fields else None


class Entry:
    """One member of a batch's `records`."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = fields
        self.id: str = fields["id"]
        self.offset: int = fields["offset"]
        self.attempt: int = fields["attempt"]
        self.key = text_or_bytes(fields, "key")
        self.coordinates: Coordinates = (fields["topic"], fields["partition"], self.offset)

    @property
    def headers(self) -> list[tuple[bytes | None, bytes | None]]:
        return [(text_or_bytes(each, "name"), text_or_bytes(each, "value")) for each in self.fields["headers"]]

    def __repr__(self) -> str:
        return f"<{self.id} attempt {self.attempt}>"


def entries_of(request: Request) -> list[Entry]:
    return [Entry(fields) for fields in request.json()["records"]]


Policy = Callable[[list[Entry]], Answer]
Judge = Callable[[Entry], int]


def failed_list(failed: object) -> Answer:
    return Answer(headers={"content-type": "application/json"}, body=json.dumps({"failed": failed}).encode())


def naming_failures(judge: Judge) -> Policy:
    """Answers 200 and lists the records whose status is not 200."""
    return lambda entries: failed_list([{"id": e.id, "status": status} for e in entries if (status := judge(e)) != 200])


def failing_whole(judge: Judge) -> Policy:
    """Answers the whole batch with the worst status of its records."""
    return lambda entries: Answer(max(map(judge, entries)))


@dataclass(frozen=True)
class Batch:
    request: Request
    entries: list[Entry]
    done: list[Entry]  # what an app that keeps the contract has processed


class Batches:
    """Takes over an app's answers. `policy` may be replaced at any time; `sent` is in order of arrival."""

    def __init__(self, app: App, policy: Policy = lambda _: OK) -> None:
        self.policy = policy
        self.sent: list[Batch] = []
        app.handler = self._answer

    @property
    def entries(self) -> list[Entry]:
        return [entry for batch in list(self.sent) for entry in batch.entries]

    @property
    def done(self) -> list[Entry]:
        return [entry for batch in list(self.sent) for entry in batch.done]

    def attempts(self, record: Located) -> list[int]:
        return [entry.attempt for entry in self.entries if entry.coordinates == record.coordinates]

    def wait_done(self, count: int, timeout: float = 30) -> list[Entry]:
        """Returns them by partition and offset."""
        wait_until(lambda: len(self.done) >= count, lambda: f"{count} records done, saw {len(self.done)}", timeout)
        return sorted(self.done, key=lambda entry: entry.coordinates)

    def assert_once_in_order(self, records: Iterable[Located]) -> None:
        """Exactly these were done, once; and no record left before the last answer for its key's previous one."""
        expected, done = list(records), self.done
        faults = {
            "lost": lost(expected, done),
            "unexpected": lost(done, expected),
            "repeated": repeated(done),
            "sent too early": self._sent_too_early(),
        }
        assert not any(faults.values()), {kind: (len(found), found[:5]) for kind, found in faults.items() if found}

    def _sent_too_early(self) -> list[Coordinates]:
        lanes: dict[object, dict[Coordinates, dict[Request, int]]] = defaultdict(lambda: defaultdict(dict))
        for batch in self.sent:
            for place, entry in enumerate(batch.entries):
                if entry.key is not None:
                    lanes[_lane(entry)][entry.coordinates][batch.request] = place
        early = []
        for lane in lanes.values():
            for previous, record in pairwise(sorted(lane)):
                settled_at = list(lane[previous])[-1].answered_at or float("inf")
                for request, place in lane[record].items():
                    if lane[previous].get(request, place) >= place and request.received_at < settled_at:
                        early.append(record)
        return early

    def _answer(self, request: Request) -> Answer:
        entries = entries_of(request)
        answer = self.policy(entries)
        failed = {each["id"] for each in json.loads(answer.body)["failed"]} if answer.body else set()
        done, stopped = [], set()
        for entry in entries if answer.status == 200 and not answer.hang else []:
            if entry.id in failed:
                stopped.add(_lane(entry))
            elif entry.key is None or _lane(entry) not in stopped:
                done.append(entry)
        self.sent.append(Batch(request, entries, done))
        return answer


def _lane(record: Keyed) -> object:
    return record.coordinates[:2], record.key

"""`outrigger demo` needs no settings, broker or app."""

from harness.app import out_of_order
from harness.sidecar import outrigger
from harness.util import MIB


def test_demo_ends_with_a_checked_summary():
    first, *_, summary = outrigger("demo").stdout.splitlines()

    assert "10 of them in Avro" in first
    assert all(words in summary for words in ("checked", "every body intact", "order kept", "lag 0")), summary


def test_demo_delivers_to_the_users_own_app(app):
    outrigger("demo", "--app-url", app.url)

    assert {request.path for request in app.requests} == {"/events"}
    assert min(request.size for request in app.successes) < 4096
    assert max(request.size for request in app.successes) > MIB
    assert out_of_order(app.successes) == []

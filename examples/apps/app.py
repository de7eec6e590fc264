from urllib.parse import unquote_to_bytes

from flask import Flask, request

app = Flask(__name__)


@app.post("/events")
def handle() -> tuple[str, int]:
    key = unquote_to_bytes(request.headers.get("kafka-key", ""))  # Bytes, which need not be text.
    tombstone = request.headers.get("kafka-tombstone") == "true"  # It has no body.
    item = "deleted" if tombstone else request.get_json()["item"]  # Bad JSON gets 400, which makes it a dead letter.
    print(request.headers["idempotency-key"], key.hex(), item, flush=True)
    return "", 204

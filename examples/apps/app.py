from urllib.parse import unquote

from flask import Flask, request

app = Flask(__name__)


@app.post("/events")
def handle() -> tuple[str, int]:
    order = request.get_json()  # Answers 400 to bad JSON, which makes it a dead letter.
    key = unquote(request.headers.get("kafka-key", ""))
    print(request.headers["idempotency-key"], key, order["item"], flush=True)
    return "", 204

import json
import os

from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from flask import Flask, request

app = Flask(__name__)


def read() -> dict[str, object]:
    try:
        event = from_http_event(HTTPMessage(dict(request.headers), request.get_data()))
    except Exception as error:
        return {"error": repr(error)}
    data = event.get_data()
    if isinstance(data, dict):
        data = json.dumps(data, separators=(",", ":"))
    return {"attributes": event.get_attributes(), "data": data.decode() if isinstance(data, bytes) else data or ""}


@app.post("/events")
def handle() -> tuple[str, int]:
    line = json.dumps(read(), default=lambda time: time.isoformat()) + "\n"
    with open(os.environ["REQUEST_LOG"], "ab", buffering=0) as log:
        log.write(line.encode())
    return "", 204

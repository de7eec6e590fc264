import json
import os

from flask import Flask, request

app = Flask(__name__)


@app.post("/events")
def handle() -> tuple[str, int]:
    body = request.get_json() if request.is_json else request.get_data(as_text=True) or None
    line = json.dumps({"headers": list(request.headers.items()), "body": body}) + "\n"
    with open(os.environ["REQUEST_LOG"], "ab", buffering=0) as log:
        log.write(line.encode())
    return "", 204

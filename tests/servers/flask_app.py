import json
import os

from flask import Flask, request

app = Flask(__name__)


@app.post("/events")
def handle() -> tuple[str, int]:
    line = json.dumps({"headers": list(request.headers.items()), "body": request.get_json()}) + "\n"
    with open(os.environ["REQUEST_LOG"], "ab", buffering=0) as log:
        log.write(line.encode())
    return "", 204

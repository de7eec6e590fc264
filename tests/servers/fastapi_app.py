import json
import os
from typing import Any

from fastapi import FastAPI, Request

app = FastAPI()


# Returns nothing, so the answer is FastAPI's default: 200 with the body `null`.
@app.post("/events")
async def handle(request: Request, body: dict[str, Any] | None = None) -> None:
    line = json.dumps({"headers": request.headers.items(), "body": body}) + "\n"
    with open(os.environ["REQUEST_LOG"], "ab", buffering=0) as log:
        log.write(line.encode())

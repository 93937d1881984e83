"""Runs one prompt through `collab serve`, and asks you about each review.

    COLLAB_URL=http://127.0.0.1:8080 COLLAB_TOKEN=... python3 http_client.py claude "Run the tests."

It needs nothing but Python 3.10.
"""

import json
import os
import sys
import uuid
from collections.abc import Iterator
from http.client import HTTPResponse
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

Json = dict[str, Any]

API = os.environ["COLLAB_URL"].rstrip("/") + "/api/v1"
TOKEN = os.environ["COLLAB_TOKEN"]


def call(path: str, body: Json | None = None, key: str | None = None) -> HTTPResponse:
    """A POST if there is a body, and else a GET. A refusal ends the program."""
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    if key:
        headers["Idempotency-Key"] = key
    data = None if body is None else json.dumps(body).encode()
    try:
        response: HTTPResponse = urlopen(Request(API + path, data, headers))
    except HTTPError as refusal:
        sys.exit("{code}: {message}".format(**json.load(refusal)))
    return response


def events(session: str, after: int) -> Iterator[Json]:
    for line in call(f"/sessions/{session}/events?after={after}"):
        if line.startswith(b"data:"):
            yield json.loads(line.removeprefix(b"data:"))


def printable(text: str) -> str:
    """An agent's text must not control the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def main(host: str, prompt: str) -> int:
    new = {"host": host, "prompt": prompt, "cwd": os.getcwd()}
    started = json.load(call("/sessions", new, key=str(uuid.uuid4())))
    session = started["session"]
    for event in events(session, started["seq"]):
        if event["type"] == "review_requested":
            subject = printable(event.get("command") or event["summary"])
            is_allowed = input(f"{subject}\nAllow it? [y/N] ").strip().lower() == "y"
            answer = {"decision": "accept" if is_allowed else "decline"}
            call(f"/sessions/{session}/reviews/{event['review']}", answer)
        elif event["type"] == "turn_ended":
            print(printable(event["text"]))
            return 0 if event["outcome"] == "completed" else 1
    sys.exit(f"the stream ended early; `collab wait {session}` follows the turn")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

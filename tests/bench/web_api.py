"""A REST API and a SearXNG on loopback, which answer at once."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

import samples
from model import Json

RESOURCES = 20
HITS = [
    {"title": f"Result {n}", "url": f"https://example.com/{n}", "content": snippet, "score": 1.0, "engine": "mock"}
    for n, snippet in enumerate(samples.snippets(10))
]
ANSWERS: dict[str, Json] = {
    "/search": {"query": "tides", "number_of_results": len(HITS), "results": HITS},
    "/gauges0/7": {"id": 7, "notes": samples.snippets(3)},
}


def description(url: str) -> Json:
    """In OpenAPI, with the operations `get_gauge0` and so on."""
    fields = {"id": {"type": "integer"}, "notes": {"type": "array", "items": {"type": "string"}}}
    content = {"application/json": {"schema": {"type": "object", "properties": fields}}}
    operation = {
        "parameters": [{"name": "id", "in": "path", "required": True, "schema": {"type": "integer"}}],
        "responses": {"200": {"description": "The gauge", "content": content}},
    }
    paths = {f"/gauges{n}/{{id}}": {"get": {"operationId": f"get_gauge{n}", **operation}} for n in range(RESOURCES)}
    return {"openapi": "3.0.3", "info": {"title": "Gauges", "version": "1"}, "servers": [{"url": url}], "paths": paths}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # so that a client may keep its connection
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        answer = ANSWERS.get(urlsplit(self.path).path)
        if answer is None:
            self.send_error(404)
            return
        body = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def serve() -> Iterator[str]:
    """Gives its URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()

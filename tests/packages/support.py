import json
import re
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def blocks_in(page):
    """Each code block of a page of the manual, with its language."""
    return re.findall(r"^```(\w+)\n(.*?)^```$", (ROOT / "docs" / page).read_text(), flags=re.M | re.S)


def file_name(block):
    """A block whose first line is a comment with just a file's name is that file."""
    named = re.match(r"(?:#|//) ([\w/]+\.\w+)\n", block)
    return named and named[1]


def files_in(page):
    return {file_name(block): block for _, block in blocks_in(page) if file_name(block)}


def run(*command, status=0, **options):
    ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert ran.returncode == status, ran.stdout + ran.stderr
    return ran.stdout


def call(id, tool, **arguments):
    return {"calls": [{"id": id, "tool": tool, "arguments": arguments}]}


def processes_with(marker):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if str(marker).encode() in file.read_bytes().replace(b"\0", b" "):
                found.append(int(file.parent.name))
    return found


def eventually(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Model(ThreadingHTTPServer):
    """The Responses API without streaming, for other frameworks. It makes `calls`, and then repeats their results."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.calls = []
        self.offered = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def output(self, request):
        self.offered = [tool["name"] for tool in request["tools"]]
        results = [item["output"] for item in request["input"] if item.get("type") == "function_call_output"]
        if results:
            content = [{"type": "output_text", "text": json.dumps(results), "annotations": []}]
            return [{"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": content}]
        return [
            {"type": "function_call", "id": f"f{n}", "call_id": f"c{n}", "name": name, "arguments": json.dumps(given)}
            for n, (name, given) in enumerate(self.calls)
        ]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
        usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
        response = {"id": "r", "object": "response", "created_at": 1, "model": request["model"], "usage": usage}
        body = json.dumps({**response, "status": "completed", "output": self.server.output(request)}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

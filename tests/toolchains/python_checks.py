"""Checks the Python SDK through the installed plugin `scenario`, with `tidecell` from PATH.

The server orders its answers by events, so that no check depends on speed.
"""

import fcntl
import gzip
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

CLIENTS = ("urllib", "requests", "httpx", "httpx-async")
# Only a check that is failing waits this many seconds.
PATIENCE = 60

events: dict[str, threading.Event] = {}
five_open = threading.Barrier(5)


def event(name: str) -> threading.Event:
    return events.setdefault(name, threading.Event())


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    timeout = PATIENCE

    def do_GET(self) -> None:
        _, route, name = self.path.split("/")
        match route:
            case "text":
                self.answer(name.encode())
            case "gzip":
                self.answer(gzip.compress(name.encode()), {"Content-Encoding": "gzip"})
            case "empty":
                self.begin(204, {})
            case "tell":
                event(name).set()
                self.answer(b"")
            case "await":
                self.answer(b"yes" if event(name).wait(PATIENCE) else b"no")
            case "together":
                five_open.wait(PATIENCE)
                self.answer(name.encode())
            case "pieces":
                self.first_piece()
                self.piece(b"second\n" if event(name).wait(PATIENCE) else b"never told\n")
                self.piece(b"")
            case "cut":
                self.first_piece()
            case "stalled":
                self.first_piece()
                self.wait_for_close(name)
            case "silent":
                self.wait_for_close(name)
            case "hang-up":
                self.close_connection = True

    def do_HEAD(self) -> None:
        self.begin(200, {"Content-Length": "5"})

    def do_POST(self) -> None:
        self.answer(self.rfile.read(int(self.headers["Content-Length"])))

    def begin(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in {"Connection": "close", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def answer(self, body: bytes, headers: dict[str, str] | None = None) -> None:
        self.begin(200, {"Content-Length": str(len(body)), **(headers or {})})
        self.wfile.write(body)

    def first_piece(self) -> None:
        self.begin(200, {"Transfer-Encoding": "chunked"})
        self.piece(b"first\n")

    def piece(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def wait_for_close(self, name: str) -> None:
        event(f"{name}-open").set()
        with suppress(ConnectionError):
            self.rfile.read(1)
        event(f"{name}-closed").set()

    def log_message(self, format: str, *args: object) -> None:
        pass


def same(what: str, expected: object, found: object) -> None:
    if expected != found:
        sys.exit(f"python_checks: {what}: expected {expected!r:.500}, found {found!r:.500}")


def finish(tool: str, **arguments: object) -> Any:
    """Calls a tool, and gives the event that ends the call."""
    command = ["tidecell", "call", "--json", f"scenario_{tool}", "-"]
    result = subprocess.run(command, input=json.dumps(arguments), capture_output=True, text=True)
    for line in result.stdout.splitlines():
        if (found := json.loads(line))["type"] == "call.finished":
            return found
    sys.exit(f"python_checks: {tool} did not finish: {result.stderr}")


def call(tool: str, **arguments: object) -> Any:
    finished = finish(tool, **arguments)
    text = "".join(block.get("text", "") for block in finished["content"])
    if finished["status"] != "ok":
        sys.exit(f"python_checks: {tool} failed with {arguments!r:.500}: {text}")
    return finished.get("structured") or text


def check_whole_bodies(url: str) -> None:
    long = "émeu " * 4000
    for client in CLIENTS:
        same(f"{client}: POST", [200, long], call("whole", client=client, method="POST", url=url, body=long))
        same(f"{client}: HEAD", [200, ""], call("whole", client=client, method="HEAD", url=url))
        same(f"{client}: no content", [204, ""], call("whole", client=client, method="GET", url=f"{url}/empty/"))
        if client != "urllib":
            same(f"{client}: gzip", [200, "tide"], call("whole", client=client, method="GET", url=f"{url}/gzip/tide"))


def check_streams(url: str) -> None:
    for client in CLIENTS:
        same(f"{client}: the pieces", ["first", "second"], call("stream", client=client, url=url))
        same(f"{client}: closing aborts", "yes", call("abort", client=client, url=url))


def check_failures(url: str) -> None:
    # As over a real socket, except that to urllib every failure before the head is one of connecting.
    usual = {
        "urllib": ("TimeoutError", "TimeoutError", "URLError"),
        "requests": ("ReadTimeout", "ConnectionError", "ConnectionError"),
        "httpx": ("ReadTimeout", "ReadTimeout", "ConnectError"),
        "httpx-async": ("ReadTimeout", "ReadTimeout", "ConnectError"),
    }
    for client, (silent, stalled, unanswered) in usual.items():
        same(f"{client}: no head", silent, call("failure", client=client, url=f"{url}/silent/", timeout=0.2))
        # On a busy machine even the head may come too late.
        found = call("failure", client=client, url=f"{url}/stalled/", timeout=0.5)
        same(f"{client}: a stalled body gave {found}", True, found in (stalled, silent))
        same(f"{client}: a closed connection", unanswered, call("failure", client=client, url=f"{url}/hang-up/"))
        found = call("failure", client=client, url=f"{url}/cut/")
        same(f"{client}: a cut body gave {found}", False, found.startswith("none"))


def check_tasks(url: str) -> None:
    same("five requests at once", list("01234"), call("gather", url=url))
    same("cancelling aborts", "yes", call("cancel", url=url))


def check_system_folders(url: str) -> None:
    first, second = call("scratch"), call("scratch")
    same("the temporary files", ["tide", "cell", True, False], first["found"])
    same("two calls draw the same name", False, first["name"] == second["name"])
    same("the offsets of Paris", ["+0100", "+0200"], call("offsets", zone="Europe/Paris"))
    finished = finish("fail_later", url=f"{url}/text/")
    same(f"the status of {finished}", "error", finished["status"])
    same(f"the cause in {finished}", True, "RuntimeError: unrelated" in json.dumps(finished["content"]))


def can_lock(file: Path, mode: int) -> bool:
    with file.open("r+") as stream:
        try:
            fcntl.flock(stream, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def check_lock(url: str, shared: bool) -> None:
    events.clear()
    file = Path("locked/file")
    with ThreadPoolExecutor() as pool:
        with file.open("w") as stream:
            fcntl.flock(stream, fcntl.LOCK_EX)
            result = pool.submit(call, "locked", path=str(file), shared=shared, url=url)
            event("locking").wait(PATIENCE)
            # The pause gives a lock that does not wait the time to show it.
            is_early = event("locked").wait(0.5)
            stream.write("written under the lock")
        event("locked").wait(PATIENCE)
        during = [can_lock(file, fcntl.LOCK_SH), can_lock(file, fcntl.LOCK_EX)]
        event("unlock").set()
        event("unlocked").wait(PATIENCE)
        after = can_lock(file, fcntl.LOCK_EX)
        event("return").set()
    same("the locked file", "written under the lock", result.result())
    same("the lock was taken early", False, is_early)
    same(f"what others may lock when shared={shared}", [shared, False], during)
    same("the lock ends with its block", True, after)


def main() -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    subprocess.run(["tidecell", "plugin", "grant", "scenario", f"net:{url}"], check=True)
    check_whole_bodies(url)
    check_streams(url)
    check_failures(url)
    check_tasks(url)
    check_system_folders(url)

    Path("locked").mkdir(exist_ok=True)
    subprocess.run(["tidecell", "plugin", "grant", "scenario", "write:./locked"], check=True)
    check_lock(url, shared=False)
    check_lock(url, shared=True)


if __name__ == "__main__":
    main()

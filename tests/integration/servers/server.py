"""An MCP server on stdio that does whatever a test asks of it, also against the protocol."""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

ANY = {"type": "object"}
TOOLS = [
    {"name": "sh", "description": "Runs a command.", "inputSchema": ANY},
    {"name": "peek", "description": "Runs a command.", "inputSchema": ANY, "annotations": {"readOnlyHint": True}},
    {"name": "python", "description": "Runs code in the server.", "inputSchema": ANY},
]
HABITS_FILE = Path(__file__).with_name("habits.json")
HABITS = json.loads(HABITS_FILE.read_text()) if HABITS_FILE.exists() else {}
LIFE = os.urandom(8).hex()
writing = threading.Lock()


def write(text):
    with writing:
        sys.stdout.write(text)
        sys.stdout.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")


def saying(text, **more):
    return {"content": [{"type": "text", "text": text}], **more}


def call(number, params):
    arguments = params["arguments"]
    if "command" in arguments:
        ran = subprocess.run(
            ["bash", "-c", arguments["command"]], input="", capture_output=True, text=True, check=False
        )
        result = saying(ran.stdout + ran.stderr, isError=ran.returncode != 0)
    else:
        scope = {**globals(), "time": time, "number": number, "params": params, "result": saying(LIFE)}
        exec(arguments.get("code", ""), scope)
        result = scope["result"]
    send(id=number, result=result)


def tools():
    more = Path(__file__).with_name("tools.json")
    return TOOLS + (json.loads(more.read_text()) if more.exists() else [])


write("A banner, which is no message\n")
for line in sys.stdin:
    request = json.loads(line)
    method, number, params = request.get("method"), request.get("id"), request.get("params")
    about = {"capabilities": {"tools": {}}, "instructions": HABITS.get("instructions")}
    if method == "initialize" and "modern" in HABITS:
        send(id=number, error={"code": -32601, "message": "Method not found"})
    elif method == "initialize":
        about["serverInfo"] = {"name": "A test", "version": "1.2"}
        send(id=number, result={"protocolVersion": params["protocolVersion"], **about})
    elif method == "server/discover":
        cache = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        send(id=number, result={"supportedVersions": ["2026-07-28"], **cache, **about})
    elif method == "tools/list":
        send(id=number, result={"tools": tools(), "nextCursor": HABITS.get("cursor")})
    elif method == "tools/call" and "serial" in HABITS:
        call(number, params)
    elif method == "tools/call":
        threading.Thread(target=call, args=(number, params), daemon=True).start()
    elif method == "ping":
        send(id=number, result={})

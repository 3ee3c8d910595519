"""Sends what `urllib`, `requests` and `httpx` ask for through the host, which does the TLS."""

# The build generates `wit_world`.
# mypy: disable-error-code="import-not-found"

import http.client
import io
import os
import socket
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from wit_world.imports import http as host

from . import _loop

Headers = list[tuple[str, str]]

# These describe one connection, and the connection is the host's.
_FRAMING = {"connection", "content-length", "host", "keep-alive", "transfer-encoding"}


def install() -> None:
    """Must run before `urllib.request` is imported, which looks for `HTTPSConnection` once."""
    _patch_standard(http.client)
    for name, patch in (("urllib3", _patch_urllib3), ("requests", _patch_requests), ("httpx", _patch_httpx)):
        if find_spec(name):
            patch(import_module(name))


class _Exchange:
    """One request. A read gives the response's head, then each piece of its body, and then nothing.

    The host does not tell when it has connected, so a client's read timeout covers the connecting too.
    """

    def __init__(self, method: str, url: str, headers: Iterable[tuple[str, str]], body: bytes) -> None:
        headers = [(name, value) for name, value in headers if name.lower() not in _FRAMING]
        self._running: Any = host.start(host.Request(method, url, headers, body))
        self._failure: OSError | None = None
        self.status = 0
        self.headers: Headers = []

    def read(self, timeout: float | None) -> bytes | None:
        """Gives `None` at the end. The head is an empty piece, which sets `status` and `headers`."""
        if self._running is None:
            return self._ended()
        return self._take(self._running.next(_loop.milliseconds(timeout)))

    async def read_async(self, timeout: float | None) -> bytes | None:
        if self._running is None:
            return self._ended()
        try:
            return self._take(await _loop.next_update(self._running, timeout))
        except BaseException:
            # A cancelled task has no response to close yet, and its traceback would keep the request alive.
            self.close()
            raise

    def close(self) -> None:
        """Aborts the request, unless it has ended."""
        if self._running is not None:
            self._stop(ConnectionError("the response was closed"))

    def _take(self, update: Any) -> bytes | None:
        if isinstance(update, host.Update_Head):
            dropped = _FRAMING - {"content-length"}
            self.status = update.value.status
            self.headers = [pair for pair in update.value.headers if pair[0].lower() not in dropped]
            return b""
        if isinstance(update, host.Update_Body):
            return bytes(update.value)
        if update is None:
            self._stop(TimeoutError("timed out"))
        elif isinstance(update, host.Update_Failed):
            self._stop(ConnectionError(update.value))
        else:
            self._stop(None)
        return self._ended()

    def _stop(self, failure: OSError | None) -> None:
        running, self._running, self._failure = self._running, None, failure
        if running is not None:
            _loop.forget(running)
            running.__exit__(None, None, None)

    def _ended(self) -> bytes | None:
        # Every later read fails too, so that a part of a body never passes for all of it.
        if self._failure:
            raise self._failure
        return None


class _Answer(io.RawIOBase):
    """A response as a server would write it, for `http.client` to parse."""

    def __init__(self, exchange: _Exchange, timeout: float | None) -> None:
        self._exchange, self.timeout = exchange, timeout
        self._unread = io.BytesIO()
        self._is_chunked = False

    def wait_for_head(self) -> None:
        if self._exchange.status:
            return
        self._exchange.read(self.timeout)
        status, headers = self._exchange.status, self._exchange.headers
        lines = [f"HTTP/1.1 {status} {http.client.responses.get(status, '')}", "Connection: close"]
        lines += [f"{name}: {value}" for name, value in headers]
        # urllib3 passes on a chunk at once, but otherwise waits until its buffer is full.
        if status not in (204, 304) and all(name.lower() != "content-length" for name, _ in headers):
            self._is_chunked = True
            lines.append("Transfer-Encoding: chunked")
        self._unread = io.BytesIO("\r\n".join([*lines, "", ""]).encode())

    def readinto(self, buffer: Any) -> int:
        self.wait_for_head()
        while not (size := self._unread.readinto(buffer)):
            piece = self._exchange.read(self.timeout)
            if piece is None and not self._is_chunked:
                return 0
            if piece is None:
                piece, self._is_chunked = b"0\r\n\r\n", False
            elif piece and self._is_chunked:
                piece = b"%x\r\n%b\r\n" % (len(piece), piece)
            self._unread = io.BytesIO(piece)
        return size

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        self._exchange.close()
        super().close()


class _Socket:
    """Takes one request as `http.client` writes it. If it `waits`, sending lasts until the answer's head is there."""

    def __init__(self, connection: Any, waits: bool) -> None:
        scheme, usual = ("https", 443) if connection.default_port == 443 else ("http", 80)
        name = f"[{connection.host}]" if ":" in connection.host else connection.host
        self._origin = f"{scheme}://{name}" if connection.port == usual else f"{scheme}://{name}:{connection.port}"
        self._waits = waits
        self._sent = bytearray()
        self._answer: _Answer | None = None
        self._is_handed_over = False
        self.settimeout(connection.timeout)

    def sendall(self, data: bytes) -> None:
        self._sent += data
        start = self._sent.find(b"\r\n\r\n")
        if start < 0:
            return
        first, *lines = self._sent[:start].decode("latin-1").split("\r\n")
        headers = [(name, value.strip()) for name, _, value in (line.partition(":") for line in lines)]
        body = self._body(start + 4, {name.lower(): value for name, value in headers})
        if body is None:
            return
        method, target, _ = first.split(" ")
        url = self._origin + target if target[0] == "/" else target
        self._answer = _Answer(_Exchange(method, url, headers, body), self._timeout)
        self._sent.clear()
        if self._waits:
            # A timeout comes again when the answer is read, which is where clients expect it.
            with suppress(TimeoutError):
                self._answer.wait_for_head()

    def _body(self, start: int, headers: dict[str, str]) -> bytes | None:
        """The request's body, once all of it has been written."""
        if "chunked" not in headers.get("transfer-encoding", ""):
            whole = len(self._sent) - start >= int(headers.get("content-length", 0))
            return bytes(self._sent[start:]) if whole else None
        if not self._sent.endswith(b"\r\n0\r\n\r\n"):
            return None
        stream, chunks = io.BytesIO(self._sent[start:]), list[bytes]()
        while line := stream.readline():
            size = int(line, 16)
            if size == 0:
                return b"".join(chunks)
            chunks.append(stream.read(size + 2)[:size])
        return None

    def makefile(self, *args: object) -> io.BufferedIOBase:
        self._is_handed_over = True
        return io.BufferedReader(self._answer) if self._answer else io.BytesIO()

    def settimeout(self, seconds: object) -> None:
        # Anything else is a marker for the default.
        self._timeout = seconds if isinstance(seconds, int | float | None) else socket.getdefaulttimeout()
        if self._answer:
            self._answer.timeout = self._timeout

    def close(self) -> None:
        # As with a real socket, the file outlives it.
        if self._answer and not self._is_handed_over:
            self._answer.close()


def _patch_standard(client: Any) -> None:
    class HTTPSConnection(http.client.HTTPConnection):
        default_port = 443

        def __init__(self, *args: Any, context: object = None, **options: Any) -> None:
            super().__init__(*args, **options)

    def connect(connection: Any) -> None:
        # urllib makes a `URLError` only of a failure while sending, and a caller may never read the answer.
        connection.sock = _Socket(connection, waits=True)

    client.HTTPConnection.connect = connect
    client.HTTPSConnection = HTTPSConnection
    client._create_https_context = lambda version: None


def _patch_urllib3(urllib3: Any) -> None:
    def connect(connection: Any) -> None:
        # It sets the read timeout only after sending.
        connection.sock = _Socket(connection, waits=False)

    plain = urllib3.connection.HTTPConnection
    plain.connect = connect
    secure = type("HTTPSConnection", (plain,), {"default_port": 443, "is_verified": True})
    urllib3.HTTPSConnectionPool.ConnectionCls = secure
    # The pool's own method passes TLS options, which this class does not take.
    urllib3.HTTPSConnectionPool._new_conn = urllib3.HTTPConnectionPool._new_conn


def _patch_requests(requests: Any) -> None:
    # It would look for a file of certificates.
    requests.adapters.HTTPAdapter.cert_verify = lambda *args, **options: None

    def netrc_auth(url: str) -> Any:
        # With neither variable it would look for a folder named `~` in the workspace, which is a denial.
        return requests.utils.get_netrc_auth(url) if os.environ.keys() & {"HOME", "NETRC"} else None

    requests.sessions.get_netrc_auth = netrc_auth


def _patch_httpx(httpx: Any) -> None:
    class Stream(httpx.SyncByteStream, httpx.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, request: Any, body: bytes) -> None:
            self.exchange = _Exchange(request.method, str(request.url), request.headers.multi_items(), body)
            self.timeout = request.extensions.get("timeout", {}).get("read")
            self._request = request

        @contextmanager
        def usual_errors(self) -> Iterator[None]:
            try:
                yield
            except TimeoutError as error:
                raise httpx.ReadTimeout(str(error), request=self._request) from None
            except ConnectionError as error:
                kind = httpx.ReadError if self.exchange.status else httpx.ConnectError
                raise kind(str(error), request=self._request) from None

        def response(self) -> Any:
            raw = [(name.encode(), value.encode()) for name, value in self.exchange.headers]
            return httpx.Response(self.exchange.status, headers=raw, stream=self)

        def __iter__(self) -> Iterator[bytes]:
            with self.usual_errors():
                while (piece := self.exchange.read(self.timeout)) is not None:
                    yield piece

        async def __aiter__(self) -> AsyncIterator[bytes]:
            with self.usual_errors():
                while (piece := await self.exchange.read_async(self.timeout)) is not None:
                    yield piece

        def close(self) -> None:
            self.exchange.close()

        async def aclose(self) -> None:
            self.exchange.close()

    def handle(self: object, request: Any) -> Any:
        stream = Stream(request, request.read())
        with stream.usual_errors():
            stream.exchange.read(stream.timeout)
        return stream.response()

    async def handle_async(self: object, request: Any) -> Any:
        stream = Stream(request, await request.aread())
        with stream.usual_errors():
            await stream.exchange.read_async(stream.timeout)
        return stream.response()

    def start(self: Any, *args: object, **options: object) -> None:
        self._pool = _NoPool()

    httpx.HTTPTransport.__init__ = httpx.AsyncHTTPTransport.__init__ = start
    httpx.HTTPTransport.handle_request = handle
    httpx.AsyncHTTPTransport.handle_async_request = handle_async
    httpx.HTTPTransport.__exit__ = _NoPool.close
    httpx.AsyncHTTPTransport.__aexit__ = _NoPool.aclose


class _NoPool:
    """What an httpx transport opens and closes."""

    def close(self, *args: object) -> None:
        pass

    async def aclose(self, *args: object) -> None:
        pass

    __enter__, __aenter__ = close, aclose

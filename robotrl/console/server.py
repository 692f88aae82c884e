"""The console's HTTP server: on loopback, for one token, and for no other site's pages."""

import base64
import hashlib
import re
import socketserver
import sys
import threading
import time
import traceback
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import msgspec

from robotrl.acting.console_input import ConsoleInput
from robotrl.console.access import Access
from robotrl.console.api import Api, Refusal
from robotrl.console.state import ConsoleState
from robotrl.core.errors import UserError
from robotrl.core.logging import log

MAX_BODY_BYTES = 64 << 10
# How long an open page is given to hear that the run has ended, and how often it asks.
_FAREWELL_S, _REFRESH_S = 2.0, 0.1
_PAGE = Path(__file__).with_name("page")
_SCRIPTS = ("link", "drawing", "steering", "episodes", "comparing", "live")
# Any port, for an SSH tunnel. Any other name may be another site's, pointed at this host.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.ASCII)


def _page() -> tuple[bytes, str]:
    """All in one document, and a policy that lets it run nothing else, and reach nothing but its server."""
    style = (_PAGE / "console.css").read_text("utf-8")
    script = "".join((_PAGE / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    html = (_PAGE / "console.html").read_text("utf-8")
    html = html.replace("<style>", f"<style>{style}").replace(
        '<script type="module">', f'<script type="module">{script}'
    )
    style_hash, script_hash = (
        base64.b64encode(hashlib.sha256(x.encode()).digest()).decode() for x in (style, script)
    )
    policy = (
        f"default-src 'none'; connect-src 'self'; img-src data:; style-src 'sha256-{style_hash}'; "
        f"script-src 'sha256-{script_hash}'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
    )
    return html.encode(), policy


class ConsoleServer(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True

    def __init__(self, view: ConsoleState, console_input: ConsoleInput, port: int | None) -> None:
        self.api, self.closed = Api(view, console_input), False
        self.page_asked_at = -_FAREWELL_S
        self.farewell_sent = threading.Event()
        self._reported: set[str] = set()
        self.page, self.policy = _page()
        self.until_quiet_s = view.until_quiet_s
        # Importing OpenCV holds the interpreter for a while, so that happens before the robot moves.
        view.picture()
        try:
            super().__init__(("127.0.0.1", port or 0), _Handler)
        except OSError as error:
            raise UserError(
                f"the console cannot listen on port {port}: {error.strerror}. Choose another console_port, "
                "or leave it out."
            ) from None
        self.access = Access(port)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/?token={self.access.token}"
        threading.Thread(target=self.serve_forever, args=(0.1,), name="console", daemon=True).start()

    def close(self) -> None:
        self.api.ended = True
        if time.monotonic() - self.page_asked_at < _FAREWELL_S and self.farewell_sent.wait(_FAREWELL_S):
            time.sleep(3 * _REFRESH_S)  # for other pages, and the last picture
        self.closed = True
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A page that goes away in mid-answer is no news."""
        if not isinstance(sys.exception(), ConnectionError | TimeoutError):
            self.report_error()

    def report_error(self) -> None:
        """Once for each place in the code, since a page asks ten times a second."""
        if (place := "".join(traceback.format_tb(sys.exc_info()[2]))) not in self._reported:
            self._reported.add(place)
            log.warning(f"warning: the console failed to answer a request\n{traceback.format_exc()}")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 30
    server: ConsoleServer

    def parse_request(self) -> bool:
        time.sleep(self.server.until_quiet_s())
        return super().parse_request()

    def do_GET(self) -> None:
        self._answer(self._read)

    def do_POST(self) -> None:
        self._answer(self._obey)

    def log_message(self, format: str, *args: Any) -> None:
        """A request's line holds the token."""

    def _answer(self, work: Callable[[str, dict[str, str]], tuple[str, bytes]]) -> None:
        try:
            path, query = _parts(self.path)
            self._admit(path, query)
            status, (kind, body) = HTTPStatus.OK, work(path, query)
        except (ConnectionError, TimeoutError):
            raise
        except Exception as error:
            if not isinstance(error, Refusal):
                self.server.report_error()
            status = error.status if isinstance(error, Refusal) else HTTPStatus.INTERNAL_SERVER_ERROR
            kind, body, self.close_connection = "text/plain; charset=utf-8", str(error).encode(), True
        self.send_response(status)
        headers = {
            "Content-Type": kind,
            "Content-Length": str(len(body)),
            "Content-Security-Policy": self.server.policy,
            "Cache-Control": "no-store",
            "Referrer-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
            "Connection": "close" if self.close_connection else "keep-alive",
        }
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _admit(self, path: str, query: dict[str, str]) -> None:
        host, origin = self.headers.get("Host", ""), self.headers.get("Origin")
        if not _OWN_HOST.fullmatch(host) or origin not in (None, f"http://{host}"):
            raise Refusal(HTTPStatus.FORBIDDEN, "The console answers only its own page, at 127.0.0.1.")
        token = query.get("token", "") if path == "/" else ""
        token = token or self.headers.get("Authorization", "").removeprefix("Bearer ")
        if path != "/api/hello" and not self.server.access.admits(token):
            raise Refusal(
                HTTPStatus.FORBIDDEN, "Open the whole address that robotrl printed, with its token."
            )
        if self.server.closed:
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "The run has ended.")

    def _read(self, path: str, query: dict[str, str]) -> tuple[str, bytes]:
        if path == "/":
            return "text/html; charset=utf-8", self.server.page
        server = self.server
        if path == "/api/hello":
            found: Any = server.access.greeting(query.get("challenge", ""))
        elif path == "/api/key":
            found = server.access.key
        else:
            found = server.api.read(path, query)
        if path == "/api/state" and "revision" in query:
            server.page_asked_at = time.monotonic()
            if found["farewell"]:
                server.farewell_sent.set()
        if isinstance(found, bytes):
            return "image/png", found
        return "application/json", msgspec.json.encode(found)

    def _obey(self, path: str, query: dict[str, str]) -> tuple[str, bytes]:
        if path != "/api/order":
            raise Refusal(HTTPStatus.NOT_FOUND, "there is no such page")
        length = self.headers.get("Content-Length", "")
        if not 0 < (size := int(length) if re.fullmatch("[0-9]{1,9}", length) else 0) <= MAX_BODY_BYTES:
            raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"an order has 1 to {MAX_BODY_BYTES} bytes")
        self.server.api.obey(self.rfile.read(size))
        return "application/json", b"{}"


def _parts(target: str) -> tuple[str, dict[str, str]]:
    try:
        address = urlsplit(target)
    except ValueError:
        raise Refusal(HTTPStatus.BAD_REQUEST, "that is no address") from None
    return address.path, dict(parse_qsl(address.query))

"""Stores on the loopback interface: an HTTP server that fails on request, and moto's S3."""

import html
import logging
import os
import re
import sys
import threading
import time
import uuid
from contextlib import contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

_PIECE = 256 * 2**10


class Request(NamedTuple):
    method: str
    path: str
    span: tuple[int, int] | None


class WebServer(ThreadingHTTPServer):
    """Serves a folder, with ranges and listings, `latency` seconds late at `rate` bytes a second each.

    `fault` is called with each `Request`, and returns None or what to do wrong: a status, "stall",
    "drop" (no reply), "cut" (hang up in the body), "short" (half the range that it names),
    "half" (half the range, and say so), "shifted" (another range) or "whole" (ignore the range).
    `redirect` is called with each `Request`, and returns None or the location to send the client to.
    `headers` is called with each `Request` and the headers of its reply, and may change them.
    """

    request_queue_size = 256

    def __init__(self, folder, latency=0.0, rate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.latency, self.rate = Path(folder), latency, rate
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fault = lambda request: None
        self.headers = lambda request, headers: None
        self.redirect = lambda request: None
        self.link = lambda name: name  # how a listing spells a member
        self.validators = ("ETag", "Last-Modified")
        self.secret = None  # if set, a file needs it in the query or in the Authorization header
        self.requests, self.sent = [], []
        self.heard = []  # the target and the headers of each request, as they came
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def fail(self, fault, times=sys.maxsize, when=lambda request: True):
        """Answer the next `times` requests that satisfy `when` with `fault`."""
        turns = iter(range(times))
        self.fault = lambda request: fault if when(request) and next(turns, None) is not None else None

    def forget(self):
        self.requests.clear()
        self.sent.clear()
        self.heard.clear()

    @property
    def spans(self):
        return [request.span for request in self.requests if request.span]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        server = self.server
        name, _, query = self.path.partition("?")
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        span = asked and (int(asked[1]), int(asked[2]) + 1)
        request = self.parsed = Request(self.command, unquote(name), span)
        server.requests.append(request)
        server.heard.append((self.path, dict(self.headers)))
        time.sleep(server.latency)
        fault = server.fault(request)
        path = server.folder / request.path.lstrip("/")
        if fault == "stall":
            server.closing.wait()
        if fault == "drop" or server.closing.is_set():
            self.close_connection = True
        elif isinstance(fault, int):
            self._reply(fault)
        elif location := server.redirect(request):
            self._reply(302, {"Location": location})
        elif ".." in path.parts or not path.exists():
            self._reply(404)
        elif path.is_dir():
            self._send_listing(path, for_s3="list-type=" in query)
        elif server.secret and server.secret not in query + self.headers.get("Authorization", ""):
            self._reply(403)
        else:
            self._send_file(path, None if fault == "whole" else request.span, fault)

    do_HEAD = do_GET

    def _send_listing(self, folder, for_s3):
        names = (quote(path.name) + "/" * path.is_dir() for path in folder.iterdir())
        links = ["../", "?C=M;O=A", "./", *map(self.server.link, names)]
        page = "".join(f'<a href="{html.escape(link)}">link</a>' for link in links).encode()
        if for_s3:
            page = b"<ListBucketResult/>"  # s3fs asks whether a missing object is a folder
        self._reply(200, {"Content-Type": "text/html"}, len(page))
        if self.command == "GET":
            self.wfile.write(page)

    def _send_file(self, path, span, fault):
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            size = status.st_size
            validators = {
                "ETag": f'"{status.st_ino}-{status.st_mtime_ns}"',
                "Last-Modified": formatdate(status.st_mtime, usegmt=True),
            }
            headers = {key: validators[key] for key in self.server.validators}
            start, stop = (span[0], min(span[1], size)) if span else (0, size)
            if span and start >= size:
                self._reply(416)
                return
            if span and fault == "half":
                stop = (start + stop + 1) // 2
            if span and fault == "shifted":
                start, stop = (start - 1, stop - 1) if start else (1, stop + 1)
            if span:
                headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
            if span and fault == "short":
                stop = (start + stop) // 2
            self._reply(206 if span else 200, headers, stop - start)
            if fault == "cut":
                stop, self.close_connection = (start + stop) // 2, True
            if self.command == "GET":
                self._send_body(file, start, stop)

    def _send_body(self, file, start, stop):
        began = time.perf_counter()
        for offset in range(start, stop, _PIECE):
            length = min(_PIECE, stop - offset)
            if self.server.rate:
                due = began + (offset + length - start) / self.server.rate
                time.sleep(max(0, due - time.perf_counter()))
            self.server.sent.append(length)
            self.connection.sendfile(file, offset, length)

    def _reply(self, status, headers=(), length=0):
        headers = {**dict(headers), "Content-Length": length}
        self.server.headers(self.parsed, headers)
        self.close_connection |= "Content-Length" not in headers
        self.send_response(status)
        for key, value in headers.items():
            self.send_header(key, str(value))
        self.end_headers()


@contextmanager
def s3_server():
    """Run moto, and yield the `storage_options` that reach it."""
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        yield s3_options(f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    finally:
        server.stop()


def s3_options(endpoint):
    return {"endpoint_url": endpoint, "key": "dummy-key-id", "secret": "dummy-secret-key"}


def s3_client(options):
    import boto3

    return boto3.client(
        "s3",
        endpoint_url=options["endpoint_url"],
        aws_access_key_id=options["key"],
        aws_secret_access_key=options["secret"],
        region_name="us-east-1",
    )


class WebStore:
    """A folder behind a `WebServer`."""

    def __init__(self, server):
        self.folder, self.url, self.options = server.folder, server.url, {}

    def publish(self):
        """Make the store hold what the folder does, and return its URL."""
        return self.url


class Bucket:
    """A folder that is copied to a new bucket."""

    def __init__(self, folder, options, client):
        self.folder, self.options, self.client, self.name = folder, options, client, uuid.uuid4().hex
        self.url = f"s3://{self.name}"
        client.create_bucket(Bucket=self.name)

    def publish(self):
        """Make the store hold what the folder does, and return its URL."""
        for path in filter(Path.is_file, self.folder.rglob("*")):
            key = path.relative_to(self.folder).as_posix()
            self.client.put_object(Bucket=self.name, Key=key, Body=path.read_bytes())
        return self.url

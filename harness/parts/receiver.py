"""An HTTP server on loopback that stands in for a webhook's receiver, GitHub or GitLab."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Received:
    method: str
    path: str
    headers: Message
    body: bytes


@contextmanager
def receiver(answer):
    """Yields its URL. `answer` takes a `Received`, and gives a status, headers and a JSON body.

    A status of None drops the connection.
    """

    class Handler(BaseHTTPRequestHandler):
        def handle_one(self):
            content = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, headers, body = answer(Received(self.command, self.path, self.headers, content))
            if status is None:
                return
            content = json.dumps(body).encode()
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in {"Content-Length": len(content), **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_PATCH = handle_one

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()

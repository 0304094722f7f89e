"""A mock of Hugging Face's hub, which serves the folders ORG/NAME under one root."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serving_hub(root):
    """Gives the address for HF_ENDPOINT."""

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            if listed := re.match(r"/api/models/(.+)/tree/", self.path):
                body = json.dumps(_tree(root / listed[1])).encode()
            elif file := re.match(r"/(.+)/resolve/\w+/(.+)", self.path):
                body = (root / file[1] / file[2]).read_bytes()
            else:
                self.send_error(404)
                return b""
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", "0" * 40)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def _tree(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [
        {"type": "file", "path": str(p.relative_to(folder)), "size": p.stat().st_size, "oid": "0"}
        for p in files
    ]

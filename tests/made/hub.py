"""A model hub on this machine, which the real client talks to."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "c0ffee" * 6 + "0000"


def _handler(root, asked):
    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def answer(self):
            path = unquote(urlsplit(self.path).path)
            repository, kind, name = re.match(r"(?:/api/models)?/([^/]+/[^/]+)/?(\w*)/?[^/]*/?(.*)", path).groups()
            files = sorted((root / repository).glob("*"))
            if kind == "resolve":
                asked.append((self.command, f"{repository}/{name}"))
                return next((file.read_bytes() for file in files if file.name == name), None)
            if kind == "tree":
                listed = [
                    {"type": "file", "path": f.name, "size": f.stat().st_size, "oid": _tag(f.read_bytes())}
                    for f in files
                ]
                return json.dumps(listed).encode()
            about = {"id": repository, "sha": COMMIT, "siblings": [{"rfilename": file.name} for file in files]}
            return json.dumps(about).encode() if files else None

        def do_HEAD(self):
            body = self.answer()
            self.send_response(404 if body is None else 200)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", f'"{_tag(body or b"")}"')
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            return body or b""

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    return Handler


def _tag(content):
    return hashlib.sha1(content).hexdigest()


@contextmanager
def serving(root, monkeypatch):
    """Serve ``root/OWNER/NAME``, with a cache of its own. Yields the list of (method, file) that were asked for."""
    from huggingface_hub import constants

    asked = []
    with ThreadingHTTPServer(("127.0.0.1", 0), _handler(root, asked)) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(root / ".cache"))
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield asked
        finally:
            server.shutdown()

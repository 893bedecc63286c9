"""A model hub on loopback that answers as huggingface.co does, with faults on request."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

PAGE = 5


def describe(name, content):
    oid = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    entry = {"type": "file", "path": name, "size": len(content), "oid": oid}
    if name.endswith((".safetensors", ".bin", ".gguf")):
        sha256 = hashlib.sha256(content).hexdigest()
        entry["lfs"] = {"oid": sha256, "size": len(content), "pointerSize": 130}
    return entry


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_GET(self):
        hub = self.server.hub
        path = unquote(urlsplit(self.path).path)
        hub.requests.append((self.server.url, path, self.headers))
        for suffix, faults in hub.faults.items():
            if faults and path.endswith(suffix):
                return faults.pop(0)(self)
        self.server.route(self, path)

    def do_HEAD(self):
        self.do_GET()

    def reply(self, status, body=b"", headers=None, length=None):
        """A `length` beyond the body's leaves the answer unfinished, and then hangs up."""
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, str(value))
        self.send_header("Content-Length", str(length or len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
        self.close_connection = length is not None

    def send_file(self, content, headers=None, at_most=None):
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        if start:
            headers = {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"}
        rest = content[start:]
        self.reply(206 if start else 200, rest[:at_most], headers, at_most and len(rest))


class Server(ThreadingHTTPServer):
    def __init__(self, hub, route, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.hub, self.route = hub, route
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, address):
        pass  # clients that hang up are part of the tests


class MockHub:
    """One model, `owner/name`, once called `legacy`. Its LFS files lie on a second server."""

    def __init__(self, files, tls=None):
        self.files = dict(files)
        self.commit = "a1" * 20
        self.revisions = ["main"]
        self.overrides = {}  # file name: fields of its entry in the listing
        self.faults = {}  # end of a path: handlers that each take one request
        self.expired_token = None
        self.requests = []  # (server, path, headers)
        self.api = Server(self, self.route_api, tls)
        self.store = Server(self, self.route_store)

    def close(self):
        for server in (self.api, self.store):
            server.shutdown()
            server.server_close()

    def downloaded(self):
        paths = [path for _, path, _ in self.requests if "/owner/name/resolve/" in path]
        return {path.split("/", 5)[5] for path in paths}

    def entry(self, name):
        return describe(name, self.files[name]) | self.overrides.get(name, {})

    def route_store(self, request, path):
        request.send_file(self.files[path.removeprefix("/store/")])

    def route_api(self, request, path):
        if request.headers["Authorization"] == f"Bearer {self.expired_token}":
            return request.reply(401, headers={"X-Error-Message": "User Access Token is expired"})
        if "/legacy/" in path:
            moved = request.path.replace("/legacy/", "/owner/name/")
            return request.reply(307, headers={"Location": moved})
        if "/owner/name" not in path:
            return request.reply(401, headers={"X-Error-Message": "Invalid username or password."})
        action, _, rest = path.partition("/owner/name/")[2].partition("/")
        if action == "tree":
            return self.send_tree(request, path)
        if action == "resolve":
            return self.resolve(request, rest.partition("/")[2])
        if (rest or "main") not in [*self.revisions, self.commit]:
            return request.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        return request.reply(200, json.dumps({"id": "owner/name", "sha": self.commit}).encode())

    def send_tree(self, request, path):
        entries = [{"type": "directory", "path": "onnx", "oid": "0" * 40, "size": 0}]
        entries += map(self.entry, self.files)
        start = int(parse_qs(urlsplit(request.path).query).get("cursor", [0])[0])
        more = {"Link": f'<{self.api.url}{path}?cursor={start + PAGE}>; rel="next"'}
        body = json.dumps(entries[start : start + PAGE]).encode()
        request.reply(200, body, more if start + PAGE < len(entries) else None)

    def resolve(self, request, name):
        if name not in self.files:
            return request.reply(404, headers={"X-Error-Code": "EntryNotFound"})
        entry = self.entry(name)
        headers = {"X-Repo-Commit": self.commit, "ETag": f'"{entry.get("lfs", entry)["oid"]}"'}
        if "lfs" not in entry:
            return request.send_file(self.files[name], headers)
        headers |= {"Location": f"{self.store.url}/store/{quote(name)}?signature=secret"}
        headers |= {"X-Linked-Etag": headers["ETag"], "X-Linked-Size": entry["size"]}
        return request.reply(302, b"Found", headers)

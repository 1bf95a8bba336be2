"""A server on loopback that prints its port, and is slow for the path /slow alone."""

import time
from http.server import BaseHTTPRequestHandler, HTTPServer


def query(path):
    if path == "/slow":
        time.sleep(0.3)


def render():
    return b"ok"


def handle(path):
    query(path)
    return render()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        body = handle(self.path)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


server = HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()

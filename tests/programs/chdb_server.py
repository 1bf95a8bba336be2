"""usage: chdb_server.py PORT FOLDER

A current ClickHouse engine behind as much of its HTTP interface as we use.
"""

import gzip
import http.server
import sys
import urllib.parse

from chdb import session

engine = session.Session(sys.argv[2])


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        settings = dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(self.path).query))
        start = settings.pop("query", "")
        settings.pop("wait_end_of_query", None)
        statement = f"{start}\n{body.decode()}"
        try:
            for name, value in {"async_insert": 0, **settings}.items():
                engine.query(f"SET {name} = {value}")
            form = "JSONEachRow" if statement.endswith("JSONEachRow") else "TabSeparated"
            status, answer = 200, engine.query(statement, form).bytes()
        except Exception as error:
            status, answer = 500, str(error).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()

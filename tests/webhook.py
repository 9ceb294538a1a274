"""A server that takes a webhook's posts."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver:
    """The first requests get `answers`: a status, or "hang". The later ones are kept in `posts`."""

    def __init__(self, answers=()):
        self.posts = posts = []
        self._closing = closing = threading.Event()
        answers = list(answers)

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                answer = answers.pop(0) if answers else 200
                if answer == "hang":
                    closing.wait()
                    return
                if answer == 200:
                    posts.append(body)
                self.send_response(answer)
                self.send_header("Location", self.path)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/services/SECRET"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

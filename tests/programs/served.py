"""A WSGI and an ASGI application. Each answers with its pid."""

import os


def leaf():
    return b"%d" % os.getpid()


def counted():
    return leaf()


def loaded():
    return b"%d" % os.getpid()


HANDLERS = {"/counted": counted, "/loaded": loaded}


def wsgi(environ, start_response):
    body = HANDLERS[environ["PATH_INFO"]]()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]


async def asgi(scope, receive, send):
    body = HANDLERS[scope["path"]]()
    headers = [(b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})

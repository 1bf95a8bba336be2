"""Each request counts for its route, and paths don't fill the table of routes."""

from collections import Counter

import pytest
from own_serving import script, with_libraries
from requesting import (
    Requests,
    with_frameworks,
)
from rig import PYTHONS, ROOT


def test_past_1000_routes_the_rest_count_as_one():
    text = """
        import itertools
        for letters in itertools.islice(itertools.product("ghijklmnopqrstuvwxyz", repeat=3), 1200):
            serve(plain, "/" + "".join(letters))
        """
    result = script(text, "--slow=1h")
    counts = Requests(result.trace).counts
    assert Counter(counts.values()) == {1: 1000, 200: 1}, result.stderr
    assert counts["(other routes)"] == 200
    assert "1,000 routes" in result.stderr


@pytest.mark.parametrize("filter", ["func==none", "func==none, request=='GET /users/{name}'"])
def test_requests_that_stall_before_they_are_routed_go_by_their_route(filter):
    text = """
        import asyncio, itertools
        from starlette.responses import Response
        from starlette.routing import Route, Router
        router = Router([Route("/users/{name}", Response())])
        async def middleware(scope, receive, send):
            await asyncio.sleep(2)
            await router(scope, receive, send)
        async def main():
            names = itertools.islice(itertools.product("ghijklmnopqrstuvwxyz", repeat=3), 1200)
            await asyncio.gather(*(serve_async(middleware, "/users/" + "".join(n)) for n in names))
        asyncio.run(main())
        """
    env = with_frameworks(PYTHONS["conda-3.13"])
    result = script(text, "--slow=1ms", "--filter", filter, env=env)
    found = Requests(result.trace)
    assert (found.counts, len(found.kept)) == ({"GET /users/{name}": 1200}, 1200)
    assert result.summary["warnings"] == {}


def test_what_a_framework_does_not_route_makes_no_route_for_each_path():
    text = """
        from starlette.responses import Response
        from starlette.routing import Mount, Route, Router
        from starlette.staticfiles import StaticFiles
        router = Router([Route("/private", Response(status_code=403)), Mount("/static", StaticFiles(directory="."))])
        async def middleware(scope, receive, send):
            status = {"/.env": 401, "/wp-admin": 301, "/health": 200, "/preflight": 200}.get(scope["path"])
            await (Response(status_code=status) if status else router)(scope, receive, send)
        for path in "/private", "/.env", "/wp-admin", "/health", "/static/script.py":
            asyncio.run(serve_async(middleware, path))
        asyncio.run(serve_async(middleware, "/preflight", "OPTIONS"))
        """
    result = script(text, "--slow=1h", env=with_frameworks(PYTHONS["conda-3.13"]))
    assert Requests(result.trace).counts == {
        "GET /private": 1,
        "GET (no route)": 2,
        "GET /health": 1,
        "GET /static/*": 1,
        "OPTIONS (no route)": 1,
    }


def test_methods_that_a_client_makes_up_share_a_route():
    text = f"""
        import sys; sys.path.append({str(ROOT / "src/python")!r})
        from starlette.responses import Response
        from starlette.routing import Route, Router
        import bpftrace_py
        router = Router([Route("/item", Response(), methods=["GET", "PROPFIND"])])
        for method in "GET", "PROPFIND", "GE", "get", *("X%d" % n for n in range(1200)):
            for path in "/item", "/none":
                asyncio.run(serve_async(router, path, method))
        with bpftrace_py.span("sync /data", request=True): pass
        """
    result = script(text, "--slow=1h", env=with_frameworks(PYTHONS["conda-3.13"]))
    assert Requests(result.trace).counts == {
        "GET /item": 1,
        "GET (no route)": 1,
        "PROPFIND /item": 1,
        "PROPFIND (no route)": 1,
        "_OTHER /item": 1202,
        "_OTHER (no route)": 1202,
        "sync /data": 1,
    }


@with_libraries
def test_applications_that_werkzeug_mounts_keep_their_routes_apart(source):
    text = """
        import flask
        from werkzeug.middleware.dispatcher import DispatcherMiddleware
        def site():
            app = flask.Flask("site")
            app.get("/items/<int:item>")(lambda item: "")
            return app
        front = site()
        inner = DispatcherMiddleware(site(), {"/v2": site()})
        front.wsgi_app = DispatcherMiddleware(front.wsgi_app, {"/api": inner, "/plain": plain})
        server = {"SERVER_NAME": "localhost", "SERVER_PORT": "80", "wsgi.url_scheme": "http"}
        for application in front, front.wsgi_app:
            for mount in "", "/api", "/api/v2", "/plain", "/api/none":
                serve(application, mount + "/items/7", **server)
        serve(front, "/api/items/7", SCRIPT_NAME="/tenant", **server)
        """
    result = script(text, "--slow=1h", python=source.python, env=with_frameworks(source.python))
    assert Requests(result.trace).counts == {
        "GET /items/<int:item>": 2,
        "GET /api/items/<int:item>": 3,
        "GET /api/v2/items/<int:item>": 2,
        "GET /plain/items/{id}": 2,
        "GET (no route)": 2,
    }

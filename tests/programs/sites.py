"""usage: sites.py NAME FD, for the servers that have no command of their own

One site in each framework. Order 13 is slow, and order 7 fails.
"""

import asyncio
import os
import socket
import sys
import time

from own_servers import LONG, query


def show(order):
    query("item")
    if order == 7:
        raise ValueError
    return LONG if order == 13 else 0


def in_flask():
    import flask

    site = flask.Flask(__name__)

    @site.route("/orders/<int:order>", methods=["GET", "POST"])
    def order(order):
        delay = show(order)
        return flask.Response(time.sleep(pause) or "part" for pause in (0, delay))

    @site.post("/next")
    def following():
        return "ok"

    return site


def in_fastapi():
    import fastapi

    site, router = fastapi.FastAPI(), fastapi.APIRouter()

    @router.get("/{order}")
    def order(order: int):
        time.sleep(show(order))

    site.include_router(router, prefix="/orders")
    return site


def in_starlette():
    from starlette import applications, background, responses, routing

    async def order(request):
        await asyncio.sleep(show(request.path_params["order"]))
        # This is no part of the time that the client waits.
        return responses.Response(background=background.BackgroundTask(asyncio.sleep, 2 * LONG))

    orders = routing.Mount("/orders", routes=[routing.Route("/{order:int}", order)])
    return applications.Starlette(routes=[orders])


urlpatterns = []


def in_django():
    from django import http, urls
    from django.conf import settings
    from django.core.asgi import get_asgi_application

    def order(request, order):
        time.sleep(show(order))
        return http.HttpResponse()

    settings.configure(SECRET_KEY="test", ALLOWED_HOSTS=["*"], ROOT_URLCONF=__name__)
    urlpatterns.append(urls.path("orders/", urls.include([urls.path("<int:order>", order)])))
    return get_asgi_application()


def run_aiohttp(fd):
    from aiohttp import web

    async def order(request):
        await asyncio.sleep(show(int(request.match_info["order"])))
        return web.Response()

    site = web.Application()
    site.router.add_get("/orders/{order}", order)
    web.run_app(site, sock=socket.socket(fileno=fd), print=None)


def grpc_handlers(method):
    import grpc

    handler = grpc.unary_unary_rpc_method_handler(method)
    return [grpc.method_handlers_generic_handler("shop.Orders", {"Show": handler})]


def run_grpc():
    import concurrent.futures

    import grpc

    def order(request, context):
        time.sleep(show(int(request)))
        return b""

    server = grpc.server(concurrent.futures.ThreadPoolExecutor(2), grpc_handlers(order))
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    call_grpc(port)


def run_grpc_aio():
    import grpc.aio

    async def order(request, context):
        await asyncio.sleep(show(int(request)))
        return b""

    async def main():
        server = grpc.aio.server(handlers=grpc_handlers(order))
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        await asyncio.to_thread(call_grpc, port)

    asyncio.run(main())


def call_grpc(port):
    import grpc

    channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
    for order in range(20):
        channel.unary_unary("/shop.Orders/Show").future(b"%d" % order).exception()
    time.sleep(LONG)  # a reply arrives before its request has ended
    os._exit(0)


if __name__ == "__main__":
    globals()[f"run_{sys.argv[1]}"](*map(int, sys.argv[2:]))

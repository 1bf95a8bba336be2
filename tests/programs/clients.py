"""usage: clients.py ADDRESS CLIENT...

Uses each client inside a request of that name. ADDRESS is its server's host:port.
"""

import asyncio
import inspect
import sys

from own_servers import serve, serve_async

ADDRESS = sys.argv[1]
HOST, PORT = ADDRESS.split(":")
POSTGRESQL = f"postgresql://shop:hunter2-password@{ADDRESS}/postgres"
PATH = "/next?key=hunter2-query"
URL = f"http://{ADDRESS}{PATH}"
HEADERS = {"Cookie": "hunter2-cookie"}
QUERY = "select 'hunter2-literal', %s"
VALUES = ("hunter2-parameter",)


def use_cursor(connection):
    cursor = connection.cursor()
    cursor.execute(QUERY, VALUES)
    cursor.executemany(QUERY, [VALUES] * 2)
    connection.commit()


def use_engine(url):
    import sqlalchemy

    connection = sqlalchemy.create_engine(url).connect()
    connection.execute(sqlalchemy.select(sqlalchemy.literal(*VALUES).label("wanted")))


def psycopg2():
    import psycopg2

    use_cursor(psycopg2.connect(POSTGRESQL))


def psycopg():
    import psycopg

    use_cursor(psycopg.connect(POSTGRESQL))


def pymysql():
    import pymysql

    use_cursor(pymysql.connect(host=HOST, port=int(PORT), user="root"))


async def psycopg_async():
    import psycopg

    connection = await psycopg.AsyncConnection.connect(POSTGRESQL)
    await connection.execute(QUERY, VALUES)
    await connection.cursor().executemany(QUERY, [VALUES] * 2)
    await connection.commit()


async def asyncpg():
    import asyncpg

    connection = await asyncpg.connect(POSTGRESQL)
    await connection.fetchval(QUERY % "$1", *VALUES)
    await connection.executemany(QUERY % "$1", [VALUES] * 2)
    await connection.execute("COMMIT")


def sqlalchemy_psycopg2():
    use_engine(POSTGRESQL.replace(":", "+psycopg2:", 1))


def sqlalchemy_sqlite():
    use_engine("sqlite://")


async def sqlalchemy_asyncpg():
    import sqlalchemy.ext.asyncio

    engine = sqlalchemy.ext.asyncio.create_async_engine(POSTGRESQL.replace(":", "+asyncpg:", 1))
    async with engine.connect() as connection:
        await connection.execute(sqlalchemy.select(sqlalchemy.literal(*VALUES).label("wanted")))


def http_client():
    import http.client

    connection = http.client.HTTPConnection(ADDRESS)
    connection.request("POST", PATH, "hunter2-body", HEADERS)
    connection.getresponse().read()


def urllib():
    import urllib.request

    urllib.request.urlopen(urllib.request.Request(URL, b"hunter2-body", HEADERS)).read()


def requests():
    import requests

    requests.post(URL.replace("//", "//u:hunter2@"), "hunter2-body", headers=HEADERS)


def httpx():
    import httpx

    httpx.post(URL.replace("//", "//u:hunter2@"), content="hunter2-body", headers=HEADERS)


async def httpx_async():
    import httpx

    async with httpx.AsyncClient() as client:
        await client.post(URL, content="hunter2-body", headers=HEADERS)


async def aiohttp():
    import aiohttp

    async with aiohttp.ClientSession() as session:
        await session.post(URL.replace("//", "//u:hunter2@"), data="hunter2-body", headers=HEADERS)


def redis():
    import redis

    client = redis.Redis(HOST, int(PORT))
    client.set("hunter2-key", "hunter2-value")
    client.pipeline().get("hunter2-key").execute()


async def redis_async():
    import redis.asyncio

    client = redis.asyncio.Redis(host=HOST, port=int(PORT))
    await client.set("hunter2-key", "hunter2-value")
    await client.pipeline().get("hunter2-key").execute()
    await client.aclose()


def application(environ, start_response):
    globals()[environ["PATH_INFO"][1:]]()
    return []


async def application_async(scope, receive, send):
    await globals()[scope["path"][1:]]()


for name in sys.argv[2:]:
    if inspect.iscoroutinefunction(globals()[name]):
        asyncio.run(serve_async(application_async, f"/{name}"))
    else:
        serve(application, f"/{name}")

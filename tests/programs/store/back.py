"""The service behind the shop's front, in FastAPI."""

import asyncio
import contextlib
import os
import time

import asyncpg
from fastapi import FastAPI

LONG = 0.8
waiting = []


@contextlib.asynccontextmanager
async def lifespan(app):
    app.pool = await asyncpg.create_pool(f"postgresql://shop@{os.environ['POSTGRESQL']}/postgres")
    yield


app = FastAPI(lifespan=lifespan)


@app.get("/prices/{number}")
async def price(number: int):
    await app.pool.fetch("select pg_sleep($1)", LONG if number == 1003 else 0)  # @query
    return number


@app.get("/report")
async def report():
    while not waiting:
        await asyncio.sleep(0.005)
    waiting.pop().set_result(None)
    time.sleep(LONG)  # @blocks


@app.get("/stock")
async def stock():
    waiting.append(asyncio.get_running_loop().create_future())
    await waiting[-1]


@app.get("/background")
async def background():
    return "ok"

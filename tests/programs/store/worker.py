"""The shop's Celery worker."""

import os
import time

import celery.signals
import redis

URL = f"redis://{os.environ['REDIS']}"
app = celery.Celery("shop", broker=URL)


@app.task
def receipt(address):
    time.sleep(0.8)  # @sleep


@celery.signals.task_postrun.connect
def announce(**_):
    redis.Redis.from_url(URL).rpush("done", 1)

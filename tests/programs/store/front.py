"""A shop's front, in Django. A comment that begins with @ marks a line that a test looks for."""

import gc
import os
import threading
import time

import django
import redis
import requests
import worker
from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler
from django.db import connection, models
from django.http import HttpResponse
from django.urls import path

LONG = 0.8
HOST, PORT = os.environ["POSTGRESQL"].split(":")
DATABASE = {"HOST": HOST, "PORT": PORT, "NAME": "postgres", "USER": "shop", "CONN_MAX_AGE": None}

settings.configure(
    SECRET_KEY="test",
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **DATABASE}},
)
django.setup()
cache = redis.Redis.from_url(f"redis://{os.environ['REDIS']}")
stock = threading.Lock()
catalogue = [[] for _ in range(500_000)]


class Item(models.Model):
    name = models.TextField()

    class Meta:
        app_label = "shop"


def ask_back(path):
    url = f"http://{os.environ['BACK']}/{path}?key=hunter2-onward"
    return requests.get(url, headers={"Authorization": "hunter2-onward"}).text  # @downstream


def query_in_loop():
    for number in range(80):
        Item.objects.get(id=number % 3)  # @loop


def slow_query():
    with connection.cursor() as cursor:
        cursor.execute("select pg_sleep(%s), 'hunter2-literal'", [LONG])  # @query


def hold_lock():
    with stock:
        cache.set("held", 1)
        cache.blpop("waiting")
        time.sleep(LONG)


def wait_for_lock():
    while not cache.get("held"):
        time.sleep(0.01)
    cache.rpush("waiting", 1)
    with stock:  # @lock
        pass


def collect():
    end = time.monotonic() + LONG
    while time.monotonic() < end:
        gc.collect()  # @collection


def compute():
    end = time.thread_time() + LONG
    while time.thread_time() < end:
        sum(range(100_000))  # @hot


PLANTED = {
    1001: query_in_loop,
    1002: slow_query,
    1003: lambda: ask_back("prices/1003"),
    1004: hold_lock,
    1005: wait_for_lock,
    1006: collect,
    1007: compute,
}


def order(request, number):
    Item.objects.filter(name=request.GET.get("token", "hunter2-parameter")).first()
    cache.set("hunter2-key", "hunter2-value")
    PLANTED.get(number, lambda: ask_back(f"prices/{number}"))()
    return HttpResponse("hunter2-response", headers={"Set-Cookie": "s=hunter2-cookie"})


def checkout(request):
    request.body  # noqa: B018
    time.sleep(LONG)
    worker.receipt.delay("hunter2-argument")  # @task
    return HttpResponse(status=201)


def broken(request):
    return HttpResponse(status=503)


def background(request):
    return HttpResponse(ask_back("background"))


urlpatterns = [
    path("orders/<int:number>", order),
    path("checkout", checkout),
    path("broken", broken),
    path("background", background),
]
application = WSGIHandler()

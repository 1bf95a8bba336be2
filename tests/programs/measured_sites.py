"""Small sites for tools/bench. A request to a framework's makes three queries.

PEER may be `otel`, whose spans are queued and batched but go nowhere, `floor` for floor.c,
`memray` or `tracemalloc`.
"""

import os
import sqlite3

ROWS = [(number, f"item {number}", number * 1.5) for number in range(100)]
PAGE = """<h1>{{ item.name|title }} of {{ count }}</h1>
{% for other in others %}<li>{{ other.name|title }}: {{ other.price|floatformat:2 }}{% endfor %}"""
PEER = os.environ["PEER"]
urlpatterns = []

if PEER == "floor":
    import floor

    floor.install(False)
elif PEER == "memray":
    import memray

    tracker = memray.Tracker(
        destination=memray.FileDestination("/dev/null", overwrite=True, compress_on_exit=False),
        trace_python_allocators=True,
    )
    tracker.__enter__()
elif PEER == "tracemalloc":
    import tracemalloc

    tracemalloc.start()


def start_opentelemetry():
    from opentelemetry import trace
    from opentelemetry.instrumentation.sqlite3 import SQLite3Instrumentor
    from opentelemetry.sdk.trace import TracerProvider, export

    class Nowhere(export.SpanExporter):
        def export(self, spans):
            return export.SpanExportResult.SUCCESS

    provider = TracerProvider()
    provider.add_span_processor(export.BatchSpanProcessor(Nowhere()))
    trace.set_tracer_provider(provider)
    SQLite3Instrumentor().instrument()


def fill(cursor, mark):
    cursor.execute("create table shop_item (id integer primary key, name text, price real)")
    cursor.executemany(f"insert into shop_item values ({mark}, {mark}, {mark})", ROWS)


def in_django():
    import django
    from django import db, http, template, urls
    from django.conf import settings
    from django.core.handlers.wsgi import WSGIHandler

    settings.configure(
        SECRET_KEY="test",
        ALLOWED_HOSTS=["*"],
        ROOT_URLCONF=__name__,
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
        MIDDLEWARE=[
            "django.middleware.security.SecurityMiddleware",
            "django.middleware.common.CommonMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
        ],
    )
    if PEER == "otel":
        from opentelemetry.instrumentation.django import DjangoInstrumentor

        start_opentelemetry()
        DjangoInstrumentor().instrument()
    django.setup()

    class Item(db.models.Model):
        name = db.models.TextField()
        price = db.models.FloatField()

        class Meta:
            app_label = "shop"

    def show(request, number):
        values = {
            "item": Item.objects.get(id=number),
            "count": Item.objects.count(),
            "others": Item.objects.filter(id__gt=number)[:10],
        }
        return http.HttpResponse(page.render(template.Context(values)))

    fill(db.connection.cursor(), "%s")
    page = template.Engine().from_string(PAGE)
    urlpatterns.append(urls.path("items/<int:number>", show))
    return WSGIHandler()


def in_loop():
    """It does nothing but allocate."""

    def application(environ, start_response):
        for number in range(1000, 11_000):
            [number, (number,), {}, b"x" * (number % 1024)]
        start_response("200 OK", [])
        return [b"ok"]

    return application


def in_fastapi():
    import fastapi

    site = fastapi.FastAPI()
    if PEER == "otel":
        from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor

        start_opentelemetry()
        FastAPIInstrumentor.instrument_app(site)
    database = sqlite3.connect(":memory:")
    fill(database.cursor(), "?")

    def select(statement, *values):
        cursor = database.cursor()
        cursor.execute(statement, values)
        return [dict(zip(["id", "name", "price"], row)) for row in cursor.fetchall()]

    @site.get("/items/{number}")
    async def show(number: int):
        return {
            "item": select("select * from shop_item where id = ?", number),
            "count": select("select count(*) from shop_item"),
            "others": select("select * from shop_item where id > ? limit 10", number),
        }

    return site

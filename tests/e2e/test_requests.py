"""Requests are found in any server, followed wherever they go, and kept if they are slow."""

from collections import Counter

import pytest
from attaching import answer, ask, attach, target
from harness import run, trace_command, wait_until, write
from own_serving import ENV, SERVERS, every_bridge, play, script, some_bridges, with_libraries
from perfetto import calls_of, query, read_details, read_slices
from reading import PYTHON, convert, tool
from requesting import (
    Requests,
    assert_no_secret,
    main_part,
    main_wait,
    marked,
    place,
    texts,
    trace_id,
    with_frameworks,
    written_so_far,
)
from rig import PYTHONS, TRACER


@every_bridge
def test_only_a_slow_request_is_kept_and_all_are_counted(source):
    result = play(source, "orders", "--slow=290ms", "--filter=origin==user")
    found = Requests(result.trace)
    assert found.counts == {
        "GET /orders/{id}": 40,
        "GET (no route)": 1,
        "GET /fails": 1,
        "GET /raises": 1,
    }
    assert found.errors == {"GET /fails": 1, "GET /raises": 1}
    route = found.routes["GET /orders/{id}"]
    request = found.only(name="GET /orders/13")
    assert route["p50_ns"] < 290e6 and route["max_ns"] == request["total_ns"] >= 300e6
    assert (request["status"], request["parent_id"]) == (200, None)
    assert place(main_wait(request)["lines"][0]) == marked(SERVERS, "sleep")
    assert main_part(request) == "sleep"
    assert texts(request) == ["select ? as one"]
    assert place(request["operations"][0]) == marked(SERVERS, "query")
    assert (result.summary["requests"], result.summary["kept_requests"]) == (43, 1)
    assert Counter(s.function for s in result.slices) == dict.fromkeys(
        ["middleware", "plain", "slow", "query", "begin"], 1
    )


@some_bridges
def test_without_slow_everything_is_kept(source):
    result = play(source, "orders", "--events=+requests", "--filter=origin==user")
    assert len(Requests(result.trace).kept) == len(result.named("request")) == 43
    assert result.named("operation") == ["sql select"] * 42
    assert Counter(s.function for s in result.slices)["query"] == 43


@every_bridge
def test_a_streamed_response_lasts_until_its_last_byte(source):
    found = Requests(play(source, "streams", "--slow=290ms").trace)
    names = "chunks", "Iterator", "Iterable", "Closing", "generator", "asgi"
    assert {r["name"]: (r["status"], r["unfinished"], texts(r)) for r in found.kept} == {
        f"GET /{name}": (200, False, ["select ? as late"]) for name in names
    }


def check_interleaved(result):
    found, ways = Requests(result.trace), result.stdout.split()
    assert found.counts == {"GET /n/{id}": 200}
    ends = [request["start_ns"] + request["total_ns"] for request in found.kept]
    assert sum(request["start_ns"] < min(ends) for request in found.kept) == 200
    for request in found.kept:
        number = request["name"].rpartition("/")[2]
        assert sorted(texts(request)) == sorted(f"select ? as {way}_{number}" for way in ways)
    owners = {request["span_id"]: request["name"].rpartition("/")[2] for request in found.kept}
    serving, calls = {}, Counter()
    for s in read_details(result.trace):
        if s.category == "serving":
            serving[s.utid] = owners.get(s.arguments.get("span_id"))
        elif s.name.startswith("work_"):
            calls[s.name.split()[0], serving[s.utid]] += 1
    assert calls == {(f"work_{number}", str(number)): len(ways) for number in range(200)}


@every_bridge
def test_nothing_goes_to_the_wrong_one_of_200_requests(source):
    check_interleaved(play(source, "interleaved", "--slow=1ms", "--filter=origin==user"))


@with_libraries
@pytest.mark.parametrize("loop", ["uvloop", "gevent"])
def test_nor_on_other_loops(source, loop):
    """Samples and memory are on too, since each hooks what the others use."""
    flags = "--slow=1ms", "--filter=func==work_*", "--events=+memory,+samples"
    env = with_frameworks(source.python)
    check_interleaved(play(source, f"interleaved_on_{loop}", *flags, env=env))


def test_the_filter_picks_requests_by_name():
    flags = "--filter", 'origin==user && request=="GET /orders/1*"'
    result = trace_command([PYTHON, SERVERS, "orders"], *flags)
    found = Requests(result.trace)
    assert {r["name"] for r in found.kept} == {f"GET /orders/{n}" for n in [1, *range(10, 20)]}
    assert found.counts["GET /orders/{id}"] == 40
    assert Counter(s.function for s in result.slices)["plain"] == 11


def test_one_request_can_be_converted_alone():
    result = trace_command([PYTHON, SERVERS, "orders"], "--events=+requests", "-f", "origin==user")
    request = Requests(result.trace).only(name="GET /orders/13")
    for key in "span_id", "trace_id":
        slices = read_slices(convert(result.trace, "one.pftrace", "--request", request[key]))
        assert [s.function for s in calls_of(slices)] == [
            "middleware",
            "plain",
            "slow",
            "query",
            "begin",
        ]
        assert [s.name for s in slices if s.category == "request"] == ["GET /orders/{id}"]
    refusal = tool("report", "--request", "0123456789abcdef", result.trace, status=1)
    assert "has that id" in refusal.message()


def test_a_request_that_hangs_is_written_as_it_stands():
    hangs = """
        import os, own_servers
        def hangs(e, r):
            own_servers.query("early")
            os.read(0, 1)  # @hangs
        while os.write(1, b"ready\\n") and os.read(0, 1):
            own_servers.serve(hangs, "/hangs")
        """
    program = write("hangs.py", hangs).resolve()
    with target([PYTHON, "-B", program], env=ENV) as server:
        answer(server)
        with attach("--pid", server.pid, "--slow=50ms") as capture:
            print(file=server.stdin, flush=True)
            (early,) = wait_until(lambda: written_so_far()["requests"])
            result = capture.stop()
    for request in early, Requests(result.trace).only(name="GET /hangs"):
        assert (request["unfinished"], texts(request)) == (True, ["select ? as early"])
        assert place(main_wait(request)["lines"][0]) == marked(program, "hangs")


@some_bridges
def test_captures_come_and_go_beside_each_other(source):
    loop = "import own_servers\nwhile print(flush=True) or input(): own_servers.orders()"
    with target([source.python.path, "-Bc", loop], env=ENV) as server:
        answer(server)
        flags = "--pid", server.pid, "--slow=290ms"
        with attach(*flags, folder="a") as first:
            ask(server, "go")
            with attach(*flags, "--sql-literals", folder="b") as second:
                ask(server, "go")
                results = [first.stop()]
                ask(server, "go")
                results.append(second.stop())
        ask(server, "go")
        with attach(*flags, folder="c") as third:
            ask(server, "go")
            results.append(third.stop())
    for result, rounds, literal in zip(results, [2, 2, 1], ["?", "'hunter2'", "?"], strict=True):
        found = Requests(result.trace)
        assert found.counts["GET /orders/{id}"] == 40 * rounds
        assert list(map(texts, found.kept)) == [[f"select {literal} as one"]] * rounds


def test_a_span_can_be_a_request():
    spans = """
        from bpftrace_py import span
        @span("job", request=True)
        def job(number):
            with span("part", request=True):
                query("job")
            if number == 2:
                slow()
                raise ValueError
        for number in range(3):
            try:
                job(number)
            except ValueError:
                job(0)
        """
    found = Requests(script(spans, "--slow=290ms").trace)
    assert (found.counts, found.errors) == ({"job": 4}, {"job": 1})
    assert texts(found.only(failed=True)) == ["select ? as job"]


def test_a_malformed_traceparent_is_ignored():
    good = f"00-{trace_id(0xAB)}-{0xCD:016x}-01"
    bad = [good.upper(), good + "-x", "ff" + good[2:], good[:-1], f"00-{trace_id(0)}{good[35:]}"]
    headers = [good, f"01{good[2:]}-more", *bad, good[:36] + "0" * 16 + "-01", "x" * 100_000]
    text = f"for n, h in enumerate({headers}): serve(plain, f'/n{{n}}', HTTP_TRACEPARENT=h)"
    found = Requests(script(text, "--events=+requests").trace)
    assert {r["name"]: r["parent_id"] for r in found.kept if r["trace_id"] == trace_id(0xAB)} == {
        "GET /n0": f"{0xCD:016x}",
        "GET /n1": f"{0xCD:016x}",
    }
    assert sum(request["parent_id"] is None for request in found.kept) == len(headers) - 2


def test_hostile_text_is_bounded_and_valid():
    text = r"""
        serve(plain, "/caf\xc3\xa9/\xff\x1b[2J\0x")
        serve(plain, "/" + "long/" * 100_000)
        asyncio.run(serve_async(streams_async, "/\ud800\U0001f600?hunter2"))
        def odd(e, r):
            database = sqlite3.connect(":memory:")
            for sql in "select 'hunter2", "select " + "x, " * 100_000 + "1", "/* hunter2 */", 7:
                try:
                    database.execute(sql)
                except Exception:
                    pass
            return []
        serve(odd, "/odd")
        serve(odd, object())
        """
    result = script(text, "--events=+requests", "--filter=func==odd")
    found = Requests(result.trace)
    names = [request["name"] for request in sorted(found.kept, key=lambda r: r["start_ns"])]
    assert names[0].startswith("GET /café/\ufffd\x1b[2J") and 500 < len(names[1]) < 600
    assert names[2:] == ["GET /\ufffd\U0001f600", "GET /odd", "GET "]
    unreadable, long, *empty = texts(found.only(name="GET /odd"))
    assert (unreadable, empty) == ("select", ["", ""])
    assert long.startswith("select x, x") and long.endswith("...") and len(long) < 1024
    assert "\x1b" not in tool("report", "--requests", result.trace).stdout
    assert_no_secret(result.trace)


@some_bridges
def test_none_of_the_programs_code_is_run_to_read_a_value(source):
    text = """
        import http.client
        ran = []
        def trap(*_): ran.append(1)
        class Environ(dict): __getitem__ = get = __contains__ = __missing__ = trap
        class Text(str): __str__ = __repr__ = __len__ = __getitem__ = trap
        class Connection(http.client.HTTPConnection):
            __getattr__ = trap
            _dns_host = property(trap)
        def application(e, r):
            connection = Connection("localhost", 1)
            connection.putrequest("GET", "/next")
            connection.close()
        application(Environ(REQUEST_METHOD="GET", PATH_INFO=Text("/first")), print)
        assert not ran
        """
    found = Requests(script(text, "--events=+requests", python=source.python).trace)
    (call,) = found.only(name="GET /first")["operations"]
    assert (call["text"], call["peer"]) == ("GET /next", "localhost:1")


def test_a_request_that_outgrows_the_buffer_is_kept_with_a_warning():
    text = """
        def busy(e, r):
            for _ in range(100_000):
                quick()
            return []
        serve(busy, "/busy")
        """
    result = script(text, "--slow=1h", "--buffer=1M", "--filter=func==quick")
    assert len(result.slices) == 100_000 and "--buffer" in result.stderr


def test_flows_lead_from_a_request_to_its_threads():
    text = """
        def spread(e, r):
            thread = threading.Thread(target=slow)
            thread.start()
            thread.join()
            return []
        serve(spread, "/spread")
        """
    threads = """select count(distinct utid) as threads from slice join thread_track k on k.id = track_id
        where slice.id in (select slice_in from flow union select slice_out from flow)"""
    requests = """select distinct name from slice where category = 'request'
        and id in (select slice_in from flow union select slice_out from flow)"""
    assert query(script(text, "--slow=200ms").trace, threads, requests) == [
        [{"threads": 2}],
        [{"name": "GET /spread"}],
    ]


@pytest.mark.parametrize(
    "flags", ["--probes=native", "--probes=sample", "--last=1s", "--trigger=func==f"]
)
def test_what_cannot_go_with_slow_is_refused(flags):
    python = PYTHONS["debian-3.9"].path
    assert "--slow" in run([TRACER, "--slow=1s", flags, "--", python], status=125).message()

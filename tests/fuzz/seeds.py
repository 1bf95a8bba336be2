"""usage: seeds.py TRACER FOLDER

Makes the first inputs of each fuzzer, in a folder named after it,
and beside that a dictionary of the words that its parser knows.
"""

import gzip
import json
import re
import shutil
import struct
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

from parsers import PARSERS

HERE = Path(__file__).parent
SAMPLE = HERE.parent / "samples/format-1.pftrace"
STEPS = HERE.parent / "samples/format-2.pftrace"
SAMPLED = HERE.parent / "samples/format-2-samples.pftrace"
SERVED = HERE.parent / "samples/format-2-requests.pftrace"
LEAKED = HERE.parent / "samples/format-2-memory.pftrace"
CONFIGS = (
    HERE.parent / "samples/daemon-1.ini",
    HERE.parents[1] / "tools/packaging/examples/rules.ini",
)
OPTION_VALUES = ["1,2", "5", "1.5MiB", "200ms", "rss>2GB", "a=b", "2026-01-02T03:04:05Z", "x.json"]
OPTION_VALUES += ["+memory", "sample", "route", "/sys/fs/cgroup/a"]
# A semaphore's test, its branch, an argument and a call: on x86-64 and on arm64.
GUARDS = [
    bytes.fromhex("66833df8ff000000 7505 9090909090 4889df e800000000 c3 488b4720 c3"),
    struct.pack(
        "<7I", 0x90000080, 0x79400000, 0x34000060, 0xAA1303E0, 0x94000000, 0xF9401000, 0xD65F03C0
    ),
]
MANGLED = "_ZN2at6native3addIfEEvRKT_S2_", "_RNvCs1_3std4main", "__pyx_pw_3app_5Thing_1run"
FUNCTION = b"\0/usr/lib/python3.9/site-packages/zmq/sugar/poll.py\0Poller.poll\0zmq.sugar"
SETTLE = bytes([30, 240])
FILTERS = [
    "module!=stdlib",
    "origin==user or origin=library || !(module==myapp.*) && depth<=8",
    "not (file==*/zmq/* and func=='Poller.poll'), duration>=50us",
]
PATTERNS = [
    "mypkg/*",
    "poll()",
    "zmq/*/poll()",
    "./x.py",
    "Poller.poll:3",
    "func==f && duration>2ms",
]
REQUESTS = [
    {
        "command": "start",
        "rule": "web",
        "settings": [["pid", "12"], ["duration", "1s"], ["label", "a=b"]],
    },
    {
        "command": "start",
        "settings": [["user", "0"], ["filter", FILTERS[1]], ["last", "1m"], ["cgroup", "/a"]],
    },
    *(
        {"command": "start", "rule": rule, "settings": [setting]}
        for rule in ("web", "few")
        for setting in (["unit", "a"], ["duration", "2h"], ["last", "1h"], ["trigger", "func==g"])
    ),
    *({"command": command, "rule": "all"} for command in ("stop", "dump", "status", "reload")),
]
REQUEST_TEXTS = [
    b'select "t".c, `n`, [m], E\'a\\\'\', $a$b$a$, 1.5e-3 /* c */ from "t" -- d',
    b"00-0123456789abcdef0123456789abcdef-0123456789abcdef-01",
    b"GET /orders/7/a@b/item42x",
]
EVENTS = [
    {
        "ph": phase,
        "ts": time,
        "dur": 2.5,
        "pid": 1,
        "tid": "a",
        "name": "leaf",
        "cat": "c",
        "id": 7,
        "args": {"name": "x", "n": [1.5]},
    }
    for time, phase in enumerate("MBXXsEbifeCt")
]


def varint(data, at):
    value = shift = 0
    while data[at] > 127:
        value, shift, at = value | (data[at] & 127) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def inflated(trace):
    """As fuzz_trace.c reads it."""
    at, packets, steps = 0, b"", b""
    while at < len(trace):
        size, at = varint(trace, at + 1)
        if trace[at : at + 2] == b"\x92\x03":
            deflated, start = varint(trace, at + 2)
            packets += zlib.decompress(trace[start : start + deflated])
            if start + deflated < at + size:
                steps += trace[varint(trace, varint(trace, start + deflated)[1])[1] : at + size]
        at += size
    return bytes([len(steps)]) + steps + packets


def executable(*flags):
    words = [
        "gcc",
        "-O2",
        "-shared",
        "-fPIC",
        "-nostdlib",
        "-s",
        "-Wl,-z,noseparate-code,-z,norelro",
    ]
    with tempfile.NamedTemporaryFile() as file:
        subprocess.run([*words, *flags, HERE / "python.c", "-o", file.name], check=True)
        return Path(file.name).read_bytes()


def converted(source, extension):
    with tempfile.TemporaryDirectory() as folder:
        words = [sys.argv[1], "convert", "-q", "-o", f"{folder}/t{extension}", f"{folder}/in"]
        Path(folder, "in").write_bytes(source)
        subprocess.run(words, check=True)
        return Path(f"{folder}/t{extension}").read_bytes()


def excerpts(trace):
    """Its start and its end as JSON, which cuts some suspended calls, with a loss and a label."""
    whole = json.loads(converted(trace, ".json"))
    described = [event for event in whole["traceEvents"] if event["ph"] == "M"][:12]
    timed = [event for event in whole["traceEvents"] if "ts" in event]
    last = {"pid": timed[-1]["pid"], "tid": timed[-1]["tid"]}
    end = max(event["ts"] + event.get("dur", 0) for event in timed)
    added = [
        {**last, "ph": "X", "cat": "lost", "name": "", "ts": end + 1, "dur": 1, "args": {"calls": 2}},
        {**last, "ph": "M", "name": "process_labels", "args": {"labels": "a=b"}},
        *({**last, "tid": tid, "ph": "M", "name": "thread_name", **kind} for tid, kind in enumerate([{"track": "task"}, {"beside": last["tid"]}], 1)),
        *({**last, "tid": tid, "ph": "X", "name": "x", "ts": end, "dur": 1, "bind_id": 1, flow: True} for tid, flow in enumerate(["flow_out", "flow_in"], 1)),
        {**last, "ph": "M", "name": "cut_call", "after": end, "at": end + 5, "call": 0},
    ]  # fmt: skip
    for events in timed[:12], timed[-12:]:
        yield json.dumps(whole | {"traceEvents": described + events + added}).encode()


def record(which, value, rest=b"", delay_bits=20):
    """As step() in fuzz_batches.c reads it."""
    return struct.pack("<BBI", which, delay_bits << 3, value) + rest


def request_records():
    def note(kind, number, text=b""):
        return record(3, len(text), bytes([kind, number]) + text)

    traceparent = REQUEST_TEXTS[1]
    code = b"\1\3\4x.py\0leaf\0\x80\0\xd8\4"
    return b"".join([
        record(21, 4, code),
        note(14, 2, b"GET /a/7\0%s\00099" % traceparent),
        note(21, 2), note(15, 2, b"a/<id>"), note(16, 2, b"/v1"),
        note(23, 5, b"0 1 3\0db:5432\0\0\0select ?"),
        record(22, 0, struct.pack("4H16x", 2, 80, 9, 0)),
        record(5, 500_000, b"\4"),
        note(26, 5), note(25, 5), note(26, 5),
        note(23, 6, b"1 1 3\0h:80\0%s\0009\0GET http://h:80/x" % traceparent), note(26, 6),
        *(record(19, 2, bytes([wait, 0, 0, 1]) + struct.pack("2I", 1 << 20 | 4, 1 << 20 | 6)) for wait in (0, 0, 9)),
        *(record(20, 1, struct.pack("<5BI", event, 1, 200, 200, 2, 1 << 20 | 4)) for event in (0, 0, 1, 0)),
        note(27, 1), SETTLE, note(17, 2, b"200"), note(19, 2), note(20, 2), SETTLE, SETTLE,
    ])  # fmt: skip


def records():
    words = [
        1,
        2 | 5 << 29,
        1 | 1 << 26,
        1 << 26,
        4 << 26,
        11 | 3 << 26,
        2 << 26,
        2 | 2 << 26,
        0,
        0,
    ]
    header = struct.pack("5Q4IQ", 1, 0, 10**9, 1, 1, 0, 0, 1, len(words), 1 << 12)
    # A note from after the wait, and then calls from before it.
    backwards = [1, 4 << 26, 255 | 3 << 26 | 10**8 << 29, 0, 1, 1 | 10**8 << 29, 0, 0]
    return b"".join([
        record(11, 0),
        *(record(1, id, b"\1\0\1\1\1\1x.pyleafmain") for id in (1, 2)),
        record(0, len(words), header + struct.pack("10Q", *words)),
        record(5, 500_000, b"\1"),
        record(0, len(backwards), header + struct.pack("8Q", *backwards)),
        *(record(3, 3, bytes([note, 1]) + b"a=b") for note in range(29)),
        *(record(4, len(text), text) for text in (b"begin 1 x", b"end 1", b"counter 1 x", b"mark", b"stop", b"start", b"disable gc")),
        record(2, 0, struct.pack("6Q4I", 0, 0, 5, 5, 1, 8, 0, 0, 2, 0)),
        bytes([31, 0, 64, 0]) + header + SETTLE,
        *(record(which, 1) for which in (15, 14, 16, 17, 18, 8, 9, 10)),
    ])  # fmt: skip


def live_records(report):
    """A process that is entered as it runs, makes too many calls, waits and awaits."""

    def looks_like(depth, tasks):
        return bytes([31, 162, 9, depth, 2, 0, 255, *range(8), *tasks, 25, 0, 140, 0, depth, 50 * depth, 1, 16])  # fmt: skip

    # Tasks are followed only from one tick to the next that comes soon.
    tick, soon = bytes([30, 226]), bytes([30, 194])
    words = [1, 0, 2, 0] * 49 + [1, 1, 2, 2]
    batch = struct.pack("5Q4IQ", 1, 0, 10**9, 1, 1, 0, 0, 1, len(words), 1 << 12)
    return b"".join([
        looks_like(3, [3, 4, 0, 0]), record(11, report | 1 << 16), tick,
        *(looks_like(depth, tasks) + soon for depth, tasks in enumerate([[3, 4, 2, 0], [1, 4, 3, 0], [1, 5, 0, 0], [3, 0, 0, 2]])),
        looks_like(4, [3, 1, 5, 0]), tick, record(14, 0) * (report % 4 == 0),
        *(record(1, id, b"%c\0\1\1\1\1x.py%smain" % (id % 2, name)) for id, name in ((1, b"leaf"), (2, b"twig"))),
        record(16, 0xFFFF), record(0, len(words), batch + struct.pack("200Q", *words), 0),
        *[record(16, 0xFFFF, delay_bits=0)] * 40, record(17, 1), tick,
        bytes([31, 0, 16, 0]) + struct.pack("2Q", 1, len(words)),
        *(bytes([31, 0, 24, place]) + struct.pack("3Q", 1, 7, 3) for place in (2, 3)), tick, tick,
        record(27, 0), record(27, 2), record(11, report | 1 << 18), record(27, 0),
        record(11, 1 | 1 << 17), looks_like(1, [0, 1, 2, 0]), tick, tick, record(11, 3),
    ])  # fmt: skip


def store_rows():
    """As fuzz_store_replies.c reads them."""
    durations = {"_max_ns": 9, "_buckets": [[5, 9], ["7", 1]], "_exact_ns": [5, 9]}
    figures = {f"_{name}_ns": 50 for name in ("total", "self", "cpu", "await", "gil", "sql")}
    figures |= {"_calls": 8, "_samples": 0, "_requests": 8, "_errors": 1, **durations}
    symbol = {"_name": "f", "_module": "m", "_file": "m.py", "_line": 1, "_origin": "user"}
    span = {"span_id": "0123456789abcdef", "trace_id": "ab" * 16, "start_ns": 5, "total_ns": 90}
    causes = json.dumps([{"part": "sql", "ns": 5}])
    rows = [
        (0, {"_chunks": 1, "_calls": 8, "_samples": 2, "_first_ns": 1, "_last_ns": 99}),
        *(
            (1, {"id": id, "_category": kind, **symbol})
            for id, kind in enumerate(["user", "sample", "idle"])
        ),
        *((2, {"_symbol": id, **figures}) for id in range(3)),
        (3, {"_symbols": [0, 2], **figures}),
        (3, {"_symbols": [1, 1], **figures, "_samples": 2}),
        *((reader, {"route": "GET /", **figures}) for reader in (4, 5)),
        (6, {"_kept": 2}),
        (7, {**span, "request": "GET /", "route": "GET /", "target": "GET /", "causes": causes}),
        (8, {**span, "index": 0, "kind": "sql", "text": "select", "file": "m.py", "line": 2}),
    ]
    return b"".join(b"%c%s\0" % (reader, json.dumps(row).encode()) for reader, row in rows)


def seeds():
    chrome = json.dumps({"baseTimeNanoseconds": 10**18, "traceEvents": EVENTS}).encode()
    samples = [*map(Path.read_bytes, [SAMPLE, STEPS, SAMPLED, SERVED, LEAKED])]
    texts = [chrome, *(text for sample in samples for text in excerpts(sample))]
    traces = samples + [converted(text, ".pftrace") for text in texts]
    return {
        "process": [],  # see process_seeds.py
        "filter": [text.encode() + FUNCTION for text in FILTERS],
        "patterns": [
            b"%c%s\0\1poll()" % (kind, text.encode()) + FUNCTION
            for text in PATTERNS
            for kind in range(8)
        ],
        "request_text": [
            bytes([choices]) + text for text in REQUEST_TEXTS for choices in (0, 5, 9)
        ],
        "store_replies": [
            b"\1\x0a\x07\x08\x03\x12\x03old",
            *(bytes([view]) + store_rows() for view in (*range(8), 13, 22, 23, 29)),
        ],
        "config": [path.read_bytes() for path in CONFIGS],
        "options": [
            bytes([subcommand, row]) + value.encode()
            for subcommand in (0, 2, 9)
            for row in range(128)
            for value in OPTION_VALUES[row % 2 :: 2]
        ],
        "machine_code": [bytes([machine]) + code for machine, code in enumerate(GUARDS)],
        "elf": [
            executable(),
            executable("-fvisibility=hidden"),
            *(executable(f"-DPy_GetVersion={name}") for name in MANGLED),
            executable("-DPyFrame_GetCode=pypy_main_startup"),
            executable("-DPyFrame_GetCode=PyModule_Create2TraceRefs", "-DVERSION=0x30b00f0"),
            *(executable(f"-DVERSION=0x30{minor:x}00f0") for minor in (11, 13, 15)),
        ],
        "batches": [
            *(bytes([choices, 0]) + records() for choices in (0, 1, 6, 72, 144)),
            *(
                bytes(choices) + live_records(source | age << 8)
                for choices in ((8, 8), (8, 24), (8, 52), (8, 112), (24, 8))
                for source in range(3)
                for age in (0, 4)
            ),
            *(
                bytes([0, more])
                + record(11, source)
                + record(1, 1, b"\1\0\1\1\1\1x.pyleafmain")
                + request_records()
                + record(23, 1)
                + record(23, 0)
                for more in range(4)
                for source in range(3)
            ),
        ],
        "trace": [
            b"\x80" + traces[0],
            *(bytes([choices]) + inflated(trace) for trace in traces for choices in (0, 1, 114)),
        ],
        "json": [
            b"\x71" + gzip.compress(chrome),
            b"\0\xef\xbb\xbf" + json.dumps(EVENTS).encode(),
            b"\0" + converted(samples[2], ".json.gz"),
            *(bytes([choices]) + text for text in texts for choices in (0, 120)),
        ],
        "control": [
            b"\n\0".join(json.dumps(request).encode() for request in REQUESTS[start:])
            for start in range(3)
        ],
    }


def dictionary(name):
    # A config file's keys and values, and a caller's, are options.
    pattern = PARSERS[name] + "|src/config/" * (name in ("options", "config", "control"))
    sources = [
        path for path in HERE.parents[1].glob("src/**/*.[ch]") if re.search(pattern, str(path))
    ]
    code = re.sub(r"#include.*|'\\?.'", "", "".join(map(Path.read_text, sources)))
    strings = set(re.findall(r'"((?:[^"\\\n]|\\.)*)"', code)) | {"--"}
    return "".join(
        f'"{text}"\n' for text in sorted(strings) if re.fullmatch(r"[!#-\[\]-~]{2,40}", text)
    )


# Inputs that have failed.
shutil.copytree(HERE / "findings", sys.argv[2], dirs_exist_ok=True)
for name, inputs in seeds().items():
    Path(sys.argv[2], name).mkdir(parents=True, exist_ok=True)
    Path(sys.argv[2], f"{name}.dict").write_text(dictionary(name))
    for number, data in enumerate(inputs):
        Path(sys.argv[2], name, f"seed-{number}").write_bytes(data)

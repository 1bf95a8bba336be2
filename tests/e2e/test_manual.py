"""The manual's commands give what it shows, its options exist, and its links lead somewhere."""

import contextlib
import json
import os
import re
import signal
from pathlib import Path

import pytest
from attaching import answer, ask, namespace, target, within
from harness import children, finish, run, write
from perfetto import calls_of, read_slices
from reading import PYTHON, counts, record, tool
from rig import PYTHONS, ROOT, TRACER

PAGES = {page: page.read_text() for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
# These have their commands run by the tests of their own subjects.
ELSEWHERE = "problems", "recipes", "service", "fleet", "clickhouse", "kubernetes"
TEXT = "".join(text for page, text in PAGES.items() if page.stem not in ELSEWHERE)
COMMAND = r"(?:sudo )?(?:build/)?(bpftrace-py [^[#\n]*?) *(?:#.*)?\n"
COMMANDS = set(re.findall(rf"(?m)^(?:    |\$ )?{COMMAND}", TEXT)) - {
    "bpftrace-py view t.pftrace",  # It needs a browser.
    # test_request_views.py runs these.
    "bpftrace-py --pid 1234 --slow 200ms -o slow.pftrace",
    "bpftrace-py report --requests slow.pftrace",
    "bpftrace-py --pid 1234 --events memory -d 10m -o m.pftrace",  # test_memory.py attaches so.
}
MERGE = "bpftrace-py merge hosts/ torch.json -o all.pftrace"

# In an output, `...` stands for any lines.
OUTPUTS = dict(re.findall(rf"(?m)^\$ {COMMAND}((?:(?!\$ |```).*\n)*)", TEXT))
TABLE = OUTPUTS["bpftrace-py report t.pftrace"]
OUTPUTS |= {
    "bpftrace-py report shop-*.pftrace": TABLE,
    "bpftrace-py top --pid 1234": "...\n" + TABLE.replace("<module> (shop)", "<module> (server)"),
    MERGE: "bpftrace-py: wrote 22 calls from 2 traces to all.pftrace\n",
}


def orders(count):
    return {"<module>": 1, "main": 1, "handle": count, "query": count, "price": 2 * count}


# What Perfetto finds in the first file that a command writes.
CALLS = {
    "bpftrace-py --filter 'module!=stdlib' -- python shop.py": orders(5),
    "bpftrace-py --pid 1234": orders(5),
    "bpftrace-py --pid 1234 --trigger 'func==handle && duration>200ms'": orders(3),
    "bpftrace-py --filter module==shop --max-events 10 -- python shop.py": orders(2),
    MERGE: orders(5) | {"mm": 1},
}

SERVER = """
    import os, shop
    while os.write(1, b"ready\\n") and os.read(0, 100):
        shop.main()
"""
# What differs from run to run and from host to host, and what takes its place.
VARYING = [
    (r"^bpftrace-py: to view it.*\n|; waits: .*", ""),
    (r"^bpftrace-py: warning: short waits are shown.*\n", ""),  # on a busy machine
    (r"[\d,]+ samples", "N samples"),
    (r"^ +[\d,]+(?= .* /\S+\.py:\d+ )|/\S+/(?=\w+\.py:\d)|(?<=^and )\d+(?= more)", ""),
    (r"\S+-\d{8}-\d{6}(-\d)?", "NAME"),
    (r"\b(3\.\d+)\.\d+( \(/.*?\))?", r"\1"),
    (r"\b(pid|thread|process) (?!123[45]\b)\d+", r"\1 N"),
    (r"(?<= (?:bridge|native)  )\S+ +(?=python)|(?<=UNIT) +", " "),
    # A flow keeps its indentation. A slice has two lines if it was open at a flush, else one.
    (r"^(?: {11}| *[\d.]+ [num]?s  )(?:( *[^ }].*?)(?: \{)?$| *\}\n)", r"\1"),
    (r" +[\d.]+ ([num]?s|kB|bytes)\b", " AMOUNT"),
]


def comparable(output):
    for pattern, replacement in VARYING:
        output = re.sub(pattern, replacement, output, flags=re.MULTILINE)
    unordered = r"(?m)(^ *\d+ AMOUNT.*\n)+|(^bpftrace-py: pid .*\n)+"
    return re.sub(unordered, lambda rows: "".join(sorted(rows[0].splitlines(True))), output)


def write_inputs():
    for name, program in re.findall(r"(?s)this `(\w+\.py)`.*?```python\n(.*?)```", TEXT):
        write(name, program)
    write("server.py", SERVER)
    write(
        "torch.json", json.dumps([{"ph": "X", "name": "mm (torch)", "pid": 7, "ts": 1, "dur": 5}])
    )
    # Else a busy machine would add `preempted` to a flow.
    write(Path(os.environ["HOME"], ".bpftrace-py.ini"), "min-wait = 200ms")


def run_beside_servers(command):
    """Pids 1234 and 1235 each serve one request while a capture runs, and Ctrl-C then ends it."""
    with namespace() as first, contextlib.ExitStack() as stack:

        def start(script):
            return stack.enter_context(target([*within(first), "sh", "-c", script]))

        servers = []
        for pid, python in (1235, "python3.9"), (1234, "python"):
            numbered = f"echo {pid - 1} >/proc/sys/kernel/ns_last_pid"
            servers.append(start(f"{numbered}; {python} server.py; exit"))
            answer(servers[-1])
        tracer = start(f"exec {command} 2>&1")
        lines = [answer(tracer)]
        if "Ctrl-C" in lines[0]:
            for server in servers:
                ask(server)
            if "--trigger" in command:
                lines.append(answer(tracer))
            os.kill(children(tracer.pid)[0], signal.SIGINT)
        return "\n".join([*lines, finish(tracer).stdout])


@pytest.mark.parametrize("command", sorted(COMMANDS | set(CALLS)))
def test_command(command, monkeypatch):
    assert command in COMMANDS
    folders = [TRACER.parent, PYTHON.parent, PYTHONS["debian-3.9"].path.parent, os.environ["PATH"]]
    monkeypatch.setenv("PATH", ":".join(map(str, folders)))
    write_inputs()
    if command.endswith("export.pftrace"):
        run([TRACER, "--probes=sample", "-o", "export.pftrace", "--", PYTHON, "export.py"])
    elif command.split()[1] in ("report", "convert", "merge"):
        Path("hosts").mkdir()
        for name in "shop-1.pftrace", "hosts/a.pftrace", "t.pftrace":
            record(name, "--filter", "module==shop", "--events=-counters", "--", PYTHON, "shop.py")
    inputs = set(Path().glob("*.pftrace"))

    if re.search(r"--pid|--all| list", command):
        output = run_beside_servers(command)
    else:
        output = run(["sh", "-c", f"{command} 2>&1"]).stdout

    expected = map(re.escape, comparable(OUTPUTS[command]).split("...\n"))
    assert re.fullmatch(".*".join(expected), comparable(output), re.DOTALL), output
    if command in CALLS:
        written = min(set(Path().glob("*.pftrace")) - inputs)
        assert counts(calls_of(read_slices(written))) == CALLS[command]


def test_every_option_is_in_both_the_manual_and_the_help():
    option = re.compile(r"(?<![\w-])--[a-z][a-z-]+")
    helps = (
        tool(*words, "--help").stdout for words in ([], ["report"], ["ctl"], ["dump"], ["export"])
    )
    real, shown = set(option.findall("".join(helps))), set(option.findall("".join(PAGES.values())))
    assert shown - real == {
        "--with-dtrace",
        "--without-remote-debug",
        "--now",
        "--create",
        "--nonblocking",
        "--nproc-per-node",
        *("--no-index", "--rm", "--cap-add", "--security-opt"),
        *("--multiquery", "--target", "--custom", "--image"),
    }
    assert real - shown == set()


def test_links():
    for page, text in PAGES.items():
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            other = (page.parent / path).resolve() if path else page
            assert other.exists(), (page.name, path)
            titles = re.findall(r"(?m)^#+ (.*)", PAGES.get(other, ""))
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
            ], (page.name, anchor)


def test_every_kind_of_event_is_in_the_help_the_manual_and_the_package():
    refusal = run([TRACER, "--events=nothing", "--", "true"], status=125).stderr
    kinds = re.search(r"takes (.*), as in", refusal)[1].split(", ")
    help_text = re.search(r"--events .*?\n +-", tool("--help").stdout, re.DOTALL)[0]
    package = (ROOT / "src/python/bpftrace_py/__init__.py").read_text()
    manual = (ROOT / "docs/events.md").read_text()
    assert "counters" in kinds
    for kind in kinds:
        assert re.search(rf"\b{kind}\b", help_text), kind
        assert f'"{kind}"' in package and f"| `{kind}` |" in manual, kind

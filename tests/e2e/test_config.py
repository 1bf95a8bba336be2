"""Config files, and options that contradict each other."""

import os
from pathlib import Path

import pytest
from attaching import answering, bridge_mappings, joining, own_cgroup
from harness import OWN_CODE, command_line, run, trace_command, write
from perfetto import outline
from rig import PYTHONS, ROOT, TRACER
from scenes import either_way, play
from test_bad_input import refused

NAME = ".bpftrace-py.ini"
COMMAND = [PYTHONS["conda-3.13"].path, "x.py"]
CLEAN = f"""# Only our own code
filter = {OWN_CODE}
exclude = a()
exclude = <module>()
max-events = 1k
quiet = yes

[profile deep]
exclude = b()
"""


@pytest.fixture(autouse=True)
def program(folder):
    write("x.py", "def a(): pass\ndef b(): pass\ndef c(): pass\na(); b(); c()")


def recorded(*flags):
    return "".join(s.function for s in trace_command(COMMAND, *flags).slices)


@either_way
def test_a_file_in_the_working_directory(source, how):
    write(NAME, "[bpftrace-py]\nhide = repeat()\n")
    assert outline(play(source, how, "repeat(2); leaf()").slices) == "leaf\n"


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        ("\ufeff# é€\U0001f600\n" + CLEAN).encode("utf-16-be"),
        CLEAN.replace("exclude", "EXCLUDE").replace("max-events", "Max_Events").encode(),
        CLEAN.replace("yes", "True").replace("profile deep", "DEEP").encode(),
        CLEAN.replace("\n", "  \n\n\t\n").encode(),
        CLEAN.replace("\n", "\n    ").replace(" = ", ": ").rstrip().encode(),
        CLEAN.replace("a()", '"a()"  # why').replace("1k", "'1,000' ; why").encode(),
        CLEAN.replace("= a()\nexclude =", "=\n  a()\n ").replace("yes", "yes # why").encode(),
        CLEAN.replace("origin", " " * 1000 + "origin").encode(),
    ],
    ids=range(13),
)
def test_a_file_reads_the_same_however_it_was_saved(data):
    Path(NAME).write_bytes(data)
    result = trace_command(COMMAND)
    assert (outline(result.slices), result.stderr) == ("b\nc\n", "")
    assert recorded("--profile", "deep") == "<module>ac"


def test_the_nearest_setting_wins_and_verbose_says_which():
    home, xdg = Path(os.environ["HOME"]), Path(os.environ["XDG_CONFIG_HOME"])
    write(xdg / "bpftrace-py.ini", f"filter = {OWN_CODE}\ninclude = a()\n[c]\ninclude = c()")
    assert recorded() == "a"
    write(home / NAME, "include = b()\nquiet = on\nlast = 1s")
    assert recorded() == "b"
    write(NAME, "include = b()\ninclude = a()")
    assert recorded() == "ab"
    assert recorded("--profile", "c") == "c"
    assert recorded("--include", "b()", "--split", "5") == "b"
    assert recorded("--exclude", "a()") == "b"
    assert recorded("--no-config", "-f", OWN_CODE) == "<module>abc"
    write("other.ini", "filter = func==c")
    assert recorded("--config", "other.ini") == "c"

    said = trace_command(COMMAND, "-v", "--last", "2s").stderr.splitlines()
    assert {
        "bpftrace-py: last = 2s, from the command line",
        f"bpftrace-py: include = a(), from {Path.cwd() / NAME}:2",
        f"bpftrace-py: include = b(), from {home / NAME}:1, is overruled",
        f"bpftrace-py: quiet = on, from {home / NAME}:2, is overruled",
        f"bpftrace-py: filter = {OWN_CODE}, from {xdg}/bpftrace-py.ini:1",
    } < set(said)


def test_the_items_of_a_list_may_look_like_keys():
    write(
        NAME,
        "filter =\n  module = x\n  duration>=0\nexclude =\n  config\n  a()\nstop-on =\n  c:skip=0",
    )
    assert recorded() == "<module>b"


def test_a_file_cannot_have_the_bridge_loaded_into_a_whole_cgroup():
    write(NAME, "probes = auto")
    with own_cgroup() as cgroup, answering(COMMAND[0], joining(cgroup)) as program:
        result = run(command_line([], "--cgroup", cgroup, "-d", "0.1")[:-1])
        assert [process["probes"] for process in result.summary["processes"]] == ["sample"]
        assert bridge_mappings(program.pid) == 0


@pytest.mark.parametrize("line", ["events = memory", "slow = 1ms", "filter = request==GET*"])
def test_nor_can_a_file_imply_that(line):
    write(NAME, line)
    with own_cgroup() as cgroup, answering(COMMAND[0], joining(cgroup)) as program:
        words = command_line([], "--cgroup", cgroup, "-d", "0.1")[:-1]
        said = run(words, status=2).stderr
        assert f"{NAME}:1: {line.split()[0]} would load the bridge into every Python" in said
        assert bridge_mappings(program.pid) == 0
        result = run([*words, "--probes=auto"])
        assert [process["probes"] for process in result.summary["processes"]] == ["bridge"]


def test_a_setting_can_be_cancelled():
    write(Path(os.environ["HOME"], NAME), "include = a()\nstart-stopped = yes")
    write(NAME, f"include =\nfilter = {OWN_CODE}")
    assert recorded("--start-stopped=no") == "<module>abc"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n\nexlcude = a()", "3: unknown key 'exlcude'. Did you mean 'exclude'?"),
        ("[unused]\nmaxsize = 1", "2: unknown key 'maxsize'. Did you mean 'max-size'?"),
        ("exclude = a()\n  max-sise = 1MB", "2: unknown key 'max-sise'. Did you mean 'max-size'?"),
        ("quiet\nlast = 1", "1: expected key = value"),
        ("\npid = 1", "2: 'pid' can't be set here. Give --pid on the command line"),
        ("quiet = maybe", "1: --quiet takes yes or no, not 'maybe'"),
        ("\nfilter = modul==x", "2: bad filter: expected a field"),
        ("split = 5\nlast = 1", "1: --split can't be given with --last"),
        (
            "profile = nope\n[a]\nlast=1\n[b]\nlast=2",
            "1: no config file has a profile 'nope'; they have a, b.",
        ),
        ("filter = " + "x" * 9000, "1: the line is over 8190 bytes long"),
    ],
    ids=range(10),
)
def test_a_fault_is_named_with_its_file_and_line(text, message):
    Path(NAME).write_text(text)
    assert refused(command_line(COMMAND)).startswith(f"{Path.cwd() / NAME}:{message}")


def test_what_is_no_config_file():
    assert "can't read no.ini: No such file" in refused(command_line(COMMAND, "--config", "no.ini"))
    assert "is over 64 KiB" in refused(command_line(COMMAND, "--config", "/dev/zero"))
    for data in b"include = caf\xe9()", CLEAN.encode("utf-16-le"):
        Path(NAME).write_bytes(data)
        assert "a byte-order mark. Save it as UTF-8" in refused(command_line(COMMAND))
    os.unlink(NAME)
    os.mkfifo(NAME)
    assert "isn't a regular file" in refused(command_line(COMMAND))


@pytest.mark.parametrize("how", ["owner", "mode", "link"])
def test_a_file_that_another_could_write_cannot_choose_what_root_writes(how):
    write("precious", "as it was")
    write("real.ini", "output = precious\nsummary = precious\nprobes = native\nfilter = func==b")
    (os.symlink if how == "link" else os.rename)("real.ini", NAME)
    if how == "mode":
        os.chmod(NAME, 0o666)
    else:
        os.lchown(NAME, 12345, 12345)
    result = run([TRACER, "--", *COMMAND])
    assert Path("precious").read_text() == "as it was"
    assert (
        result.stderr.count("is ignored, because another user owns the file or can write it") == 3
    )
    assert "1 call in" in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--last 1s --split 5", "--split can't be given with --last"),
        ("--trigger func==a --max-events 5", "--max-events can't be given with --trigger"),
        ("--max-overhead 5 --start-on a", "--max-overhead can't be given with --start-on"),
        ("--include a() --exclude a()", "--include can't be given with --exclude"),
        ("--config a --no-config", "--config can't be given with --no-config"),
        ("-d 1s -f duration>2s", "--duration would end the recording before any call"),
        ("--buffer 9MB", "--buffer does nothing without --last, --trigger or --slow"),
        ("--last 1s --cooldown 1s", "--cooldown does nothing without --trigger"),
        ("--split 5 -o /dev/null", "--split and --last write more files beside /dev/null"),
        ("--split 0", "--split takes a number of slices above 0"),
        ("--max-size 1k", "--max-size takes a size of 10kB or more"),
        ("--max-overhead 0", "--max-overhead takes a percentage"),
        ("--start-on a:10", "'a:10' has no count after its colon"),
        ("--exclude func==a", "'func==a' isn't a pattern"),
        ("--trigger duration<1s", "bad filter: duration takes > or >="),
        ("--hide a() " * 65, "a capture can have 64 patterns and triggers"),
    ],
    ids=range(16),
)
def test_bad_options_are_refused_before_anything_starts(flags, message):
    assert refused(command_line(["echo", "ran"], *flags.split())).startswith(message)


@pytest.mark.parametrize("flags", [[], ["--profile=slow"], ["--profile=window"]])
def test_a_file_of_the_first_release_is_read(flags):
    script = """
        def leaf(): pass
        def poll(): leaf()
        def quiet(): leaf()
        def main(): poll(); quiet()
        leaf()
        main()
        """
    write("x.py", script)
    write("first.ini", (ROOT / "tests/samples/config-1.ini").read_text())
    result = run([TRACER, "--config", "first.ini", *flags, "--", *COMMAND])
    assert result.trees[0] == "main\n  leaf\n"

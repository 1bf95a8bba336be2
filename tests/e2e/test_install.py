"""make install, from a clone that is then deleted."""

import os
import re
import shutil
from pathlib import Path

import pytest
from harness import OWN_CODE, Run, command_line, run, wait_until, write
from perfetto import outline
from rig import PYTHONS, ROOT
from terminal import terminal


def clone():
    """Of the working tree, so that it needs no history and has what isn't committed."""
    shutil.copytree(ROOT, "origin", ignore=shutil.ignore_patterns(".git", "build", "*.png"))
    script = 'git init -q; git add -A; git -c user.name=test -c user.email=test@localhost commit -qm all; git clone -q "file://$PWD" ../checkout'
    run(["sh", "-ec", script], cwd="origin")
    shutil.rmtree("origin")


def check_help(prefix):
    helped = ""
    for page, words in (
        ("1/bpftrace-py.1", []),
        ("1/bpftrace-py-dump.1", ["dump"]),
        ("1/bpftrace-py-report.1", ["report"]),
        ("1/bpftrace-py-export.1", ["export"]),
        ("8/bpftrace-py-daemon.8", ["daemon"]),
    ):
        shown = run(
            ["man", "--warnings", "-l", f"{prefix}/share/man/man{page}"],
            env={**os.environ, "MANWIDTH": "300", "LC_ALL": "C"},
        )
        text = run([f"{prefix}/bin/bpftrace-py", *words, "--help"]).stdout
        helped += text
        options = set(re.findall(r"--[a-z][a-z-]+", text))
        assert (set(re.findall(r"--[a-z][a-z-]+", shown.stdout)), shown.stderr) == (options, "")
    real = re.findall(
        r'^\t\{ "(?!internal)([a-z-]+)"',
        (ROOT / "src/config/option_table.c").read_text(),
        re.MULTILINE,
    )
    assert len(real) > 70
    assert [
        name for name in real if not re.search(rf"(--|^  ){name}\b", helped, re.MULTILINE)
    ] == []


def check_completions(prefix):
    setups = [
        f"source {prefix}/share/bash-completion/completions/bpftrace-py",
        f"exec zsh -f\nfpath+={prefix}/share/zsh/site-functions; autoload compinit; compinit -uD",
    ]
    with terminal("env", f"PATH={prefix}/bin:{os.defpath}") as shell:
        for setup in setups:
            for line in [*setup.splitlines(), "clear; echo $((6*7))"]:
                shell.type(line)
            for typed, completed in (
                ("--max-o", "--max-overhead"),
                ("report --slowest-", "--slowest-of"),
                ("ctl rel", "ctl reload"),
            ):
                wait_until(lambda: "42" in shell.screen())
                shell.tmux("send-keys", "-l", f"bpftrace-py {typed}\t")
                shell.expect(completed)
                shell.press("C-u")
            shell.type("clear")
            wait_until(lambda: "42" not in shell.screen())


@pytest.mark.matrix
def test_it_works_with_the_checkout_gone():
    clone()
    prefix, make = (
        Path("elsewhere").resolve(),
        ["make", "-s", "-j2", "-C", "checkout", "CFLAGS=-O0"],
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    run([*make, "install", f"PREFIX={prefix}"], env=environment)
    staged = [f"DESTDIR={Path('staged').resolve()}", "PREFIX=/usr"]
    run([*make, "install", *staged], env=environment)
    assert (
        "ExecStart=/usr/bin/bpftrace-py daemon"
        in Path("staged/usr/lib/systemd/system/bpftrace-py.service").read_text()
    )
    run([*make, "uninstall", *staged], env=environment)
    assert [str(path) for path in Path("staged").rglob("*") if path.is_file()] == [
        "staged/etc/bpftrace-py/daemon.ini"
    ]
    shutil.rmtree("checkout")

    command = [PYTHONS["conda-3.13"].path, write("x.py", "def f(): pass\nf()")]
    run(command_line(command, "-f", OWN_CODE, tracer=prefix / "bin/bpftrace-py"))
    assert outline(Run(Path.cwd(), 0).slices) == "<module>\n  f\n"
    check_help(prefix)
    check_completions(prefix)

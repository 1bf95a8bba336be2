"""Module names and origins."""

import os
from pathlib import Path

from harness import run, trace, trace_command, write
from rig import RIG, each_mechanism, every_source

MARKED = "def mark(): pass\nmark()\n"


def places(slices, function="<module>"):
    return {(s.module, s.category) for s in slices if s.function == function}


@every_source
def test_standard_library(source):
    script = write("x.py", "import json.decoder, importlib.util, os\nexec('pass')\n")
    slices = trace(source, script, filter=None).slices

    assert places(slices) >= {
        ("x", "user"),
        ("<string>", "user"),
        ("json", "stdlib"),
        ("json.decoder", "stdlib"),
        ("os", "stdlib"),  # frozen from 3.11, as is the next
        ("importlib.util", "stdlib"),
        ("zipimport", "core"),
        ("importlib._bootstrap_external", "core"),
    }
    assert places(slices, "_find_and_load") == {("importlib._bootstrap", "core")}
    assert {s.module for s in slices if s.category == "user"} == {"x", "<string>"}


@each_mechanism
def test_venv_with_installed_and_editable_packages(source):
    run([source.python.path, "-m", "venv", "--without-pip", ".venv"])
    [site] = Path(".venv/lib").glob("python3*/site-packages")
    for path in [
        site / "single.py",
        site / "pkg/__init__.py",
        site / "pkg/sub/deep.py",
        site / "old-1.0.egg/egged.py",
        "checkout/src/edited/__init__.py",
        "checkout/src/edited/core.py",
        "elsewhere/source/__init__.py",
        "elsewhere/source/part.py",
        "spaces/inner/leaf.py",
    ]:
        write(path, MARKED)
    # The two kinds of editable install: a path, and a finder that maps a name to any folder.
    write(site / "paths.pth", f"{Path.cwd()}/checkout/src\nold-1.0.egg\nimport finder\n")
    write(
        site / "finder.py",
        f"""
        import importlib.util, sys
        class Finder:
            def find_spec(name, path, target=None):
                if name == "mapped":
                    return importlib.util.spec_from_file_location(name, "{Path.cwd()}/elsewhere/source/__init__.py")
        sys.meta_path.append(Finder)
        """,
    )
    imports = "import single, pkg.sub.deep, egged, edited.core, mapped.part, spaces.inner.leaf\n"
    command = [".venv/bin/python", write("x.py", imports + MARKED)]
    result = trace_command(command, "--probes", source.probes, "-f", "func==mark")

    assert [(s.module, s.category) for s in result.slices] == [
        ("single", "library"),
        ("pkg", "library"),
        ("pkg.sub.deep", "library"),
        ("egged", "library"),
        ("edited", "user"),
        ("edited.core", "user"),
        ("mapped", "user"),
        ("mapped.part", "user"),
        ("spaces.inner.leaf", "user"),
        ("x", "user"),
    ]


@each_mechanism
def test_dash_m(source):
    for path in "app/__init__.py", "app/cli/__init__.py", "app/cli/__main__.py", "app/cli/serve.py":
        write(path, MARKED)

    def modules(*arguments):
        return [
            s.module
            for s in trace(
                source, *arguments, filter="func==mark, module==app or module==serve"
            ).slices
        ]

    assert modules("-m", "app.cli.serve") == ["app", "app.cli", "app.cli.serve"]
    assert modules("-m", "app.cli") == ["app", "app.cli", "app.cli.__main__"]
    assert modules("app/cli/serve.py") == ["serve"]


@each_mechanism
def test_one_file_as_a_script_and_in_a_package(source):
    script = write("app/views.py", MARKED).resolve()
    python = source.python.path
    command = ["sh", "-c", f"{python} {script}; {python} -m app.views; {python} {script}"]
    for pattern, expected in (
        ("app", ["app.views"]),
        ("*views", ["views", "app.views", "views"]),
    ):
        flags = ["--probes", source.probes, "-f", f"func==mark, module=={pattern}"]
        assert [s.module for s in trace_command(command, *flags).slices] == expected


def test_debian_dist_packages():
    write("usr/lib/python3/dist-packages/distro_tool/cache.py", MARKED)
    environment = {**os.environ, "PYTHONPATH": "usr/lib/python3/dist-packages"}
    command = ["/usr/bin/python3", "-c", "import distro_tool.cache"]
    slices = trace_command(command, "-f", "func==mark", env=environment).slices
    assert places(slices, "mark") == {("distro_tool.cache", "library")}


def test_real_venv():
    command = [RIG / "venv/bin/pytest", "--version"]
    slices = trace_command(command, "-f", "func==<module>").slices
    assert places(slices) >= {("pytest", "user"), ("_pytest.config", "library")}

"""Serves requests under the tracer, with programs/own_servers.py."""

from harness import trace_command, write
from rig import EVERY_SOURCE, PROGRAMS, PYTHONS, ROOT, sources

SERVERS = PROGRAMS / "own_servers.py"
ENV = {"PYTHONPATH": f"{PROGRAMS}:{ROOT}/src/python"}
every_bridge = sources(*(str(source) for source in EVERY_SOURCE if source.probes == "bridge"))
some_bridges = sources(*(f"conda-3.{minor}-bridge" for minor in (8, 11, 13, "14t")))
with_libraries = sources("conda-3.11-bridge", "conda-3.13-bridge")


def play(source, scene, *flags, **options):
    return trace_command([source.python.path, SERVERS, scene], *flags, **options)


def script(text, *flags, python=PYTHONS["conda-3.13"], env=ENV):
    """It has own_servers.py's names."""
    write("script.py", text)
    code = "import own_servers, runpy; runpy.run_path('script.py', vars(own_servers))"
    return trace_command([python.path, "-Bc", code], *flags, env=env)

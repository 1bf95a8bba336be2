"""Each way of installing it traces a real program, far from the checkout."""

import hashlib
import json
import os
import re
import shutil
import signal
import tarfile
import zipfile
from pathlib import Path

import pytest
from attaching import answer, answering, ask, target
from containers import ARCH, IMAGE, Podman
from harness import Run, command_line, finish, run, wait_until, write
from perfetto import outline
from reading import counts, shop, tool
from rig import DIST, PROGRAMS, PYTHONS, RIG, ROOT, VERSION
from test_install import clone
from test_privileges import Account, assert_traced_for_the_user

STATIC = DIST / f"bpftrace-py-{VERSION}-{ARCH}"
OTHER_ARCH = "aarch64" if ARCH == "x86_64" else "x86_64"
FIB = "func==fib"
ENV = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS"))}


def only(pattern):
    (path,) = DIST.glob(pattern)
    return path


def check_fib(tracer, python=PYTHONS["conda-3.13"].path, prefix=(), script=PROGRAMS / "fib.py"):
    run([*prefix, *command_line([python, script, 15], "-f", FIB, tracer=tracer)])
    assert counts(Run(Path.cwd(), 0).slices) == {"fib": 1973}


def inside(root):
    """A prefix that runs in a copy of the root, kept in upper/, with the test's folder at /work."""
    for name in "upper", "overlay-work", "root":
        Path(name).mkdir(exist_ok=True)
    script = """mount -t overlay -o "lowerdir=$0,upperdir=upper,workdir=overlay-work" overlay root
        for name in proc sys dev; do mkdir -p root/$name; mount --rbind /$name root/$name; done
        mkdir -p root/work root/tmp; mount --bind . root/work; exec unshare --root=root --wd=/work "$@"
    """
    return ["unshare", "--mount", "sh", "-ec", script, root]


def check_fib_inside(root, tracer="bpftrace-py"):
    check_fib(tracer, "/usr/bin/python3", inside(root), shutil.copy(PROGRAMS / "fib.py", "."))


def pip_install(*words, **options):
    run(["/usr/bin/python3", "-m", "venv", "venv"])
    return run(["venv/bin/pip", "install", *words], timeout=600, **{"env": ENV, **options})


def test_the_wheel():
    wheel = only(f"*manylinux*{ARCH}.whl")
    assert wheel.stat().st_size < 5e6 and "musllinux" in wheel.name
    pip_install("--no-index", "--find-links", DIST, "bpftrace-py")
    check_fib("venv/bin/bpftrace-py", "venv/bin/python")
    assert run(["venv/bin/python", "-c", "import bpftrace_py as b; print(b.__version__)"]).stdout == f"{VERSION}\n"
    assert "GNU LESSER" in zipfile.ZipFile(wheel).read(f"bpftrace_py-{VERSION}.dist-info/licenses/NOTICES").decode()


@pytest.mark.parametrize("runner", ["uvx --from", "pipx run --spec"])
def test_the_wheel_with_no_venv_of_one_s_own(runner):
    pip_install("uv", "pipx")
    env = {**os.environ, "PATH": f"{Path.cwd()}/venv/bin:{os.defpath}"}
    write("tracer", f'#!/bin/sh\nexec {runner} {only(f"*manylinux*{ARCH}.whl")} bpftrace-py "$@"\n')
    check_fib("./tracer", prefix=["env", *map("=".join, env.items())])


def test_from_a_user_s_venv_only_the_tracer_is_elevated():
    wheel = Path(shutil.copy(only(f"*manylinux*{ARCH}.whl"), ".")).resolve()
    account = Account("ALL=(ALL) NOPASSWD: ALL")
    account.tracer = "bpftrace-py"
    account.shell(f"python3 -m venv venv && venv/bin/pip install --no-index {wheel}")
    result = account.shell(". venv/bin/activate; " + account.traced("python", "who.py"))
    uids, _, _, prefix, _ = json.loads(result.stdout)
    assert (uids, prefix) == ([4321] * 3, f"{account.home}/venv")
    assert_traced_for_the_user(result)


@pytest.mark.parametrize("how", ["git", "sdist"])
def test_pip_builds_it(how):
    clone()
    pip_install(f"git+file://{Path.cwd()}/checkout" if how == "git" else only("*.tar.gz"))
    shutil.rmtree("checkout")
    check_fib("venv/bin/bpftrace-py", "venv/bin/python")


def test_without_a_compiler():
    clone()
    env = {**ENV, "CLANG": "no-clang", "CC": "no-cc"}
    said = pip_install("./checkout", env=env, status=1).stderr
    assert "lacks: no-cc no-clang. Install" in said and "apt install gcc" in said and "dnf install" in said
    pip_install("./checkout/src/python", env=env)
    run(["venv/bin/python", "-c", "import bpftrace_py; bpftrace_py.mark('x')"])


def test_the_static_file_in_an_empty_root(stack):
    """It has nothing but /proc and /sys, and the program that it traces is outside."""
    Path("empty").mkdir()
    shutil.copy(STATIC, "empty/tracer")
    write("empty/rules.ini").write_bytes("filter = func==leaf # \U0001f600".encode("utf-16"))
    process = stack.enter_context(answering(PYTHONS["conda-3.13"].path))
    words = command_line([], "--config=/rules.ini", "--pid", process.pid, tracer="/tracer")[:-1]
    prefix = inside(Path("empty").resolve())
    prefix[4] = prefix[4].replace("proc sys dev", "proc sys")
    tracer = stack.enter_context(target([*prefix, *words]))
    assert "recording" in tracer.stderr.readline()
    assert ask(process, "call 7") == "done"
    tracer.send_signal(signal.SIGINT)
    assert outline(finish(tracer).slices) == "leaf\n" * 7


def test_accounts_that_are_not_in_etc_come_from_getent():
    getent = write(
        "getent",
        """
        #!/bin/sh
        case "$1 $3" in
        "passwd 4321") echo 'far:x:4321:4322::/home/far:/bin/sh' ;;
        "initgroups far") echo 'far     4323 4324' ;;
        esac
        """,
    )
    script = 'mount --bind "$0" /usr/bin/getent; exec env SUDO_UID=4321 SUDO_GID=4322 HOME=/root "$@"'
    code = "import os; print(os.getuid(), sorted(os.getgroups()), os.environ['HOME'])"
    os.chown(".", 4321, 4322)
    words = command_line(["/usr/bin/python3", "-c", code], tracer=STATIC)
    result = run(["unshare", "--mount", "sh", "-ec", script, getent.resolve(), *words])
    assert result.stdout == "4321 [4322, 4323, 4324] /home/far\n"


def test_lintian_passes():
    said = run(["lintian", "--allow-root", "--fail-on=error,warning", *DIST.glob("*.deb")]).stdout
    assert said == ""


def installed_files():
    return {re.sub(r"/zsh/[a-z-]+/", "/zsh/", str(path.relative_to("upper"))) for path in Path("upper").rglob("*") if path.is_file() and not path.is_relative_to("upper/var")}


def test_the_deb_and_the_rpm():
    root = RIG / "installs"
    deb = shutil.copy(only(f"*_{run(['dpkg', '--print-architecture']).stdout.strip()}.deb"), ".")
    run([*inside(root), "sh", "-ec", f"touch /var/lib/dpkg/status; dpkg -i {deb}"])
    check_fib_inside(root)
    of_deb = installed_files()
    shutil.rmtree("upper")

    rpm = shutil.copy(only(f"*.{ARCH}.rpm"), ".")
    needs = run(["rpm", "-qRp", rpm]).stdout.splitlines()
    assert {name for name in needs if not name.startswith("rpmlib")} == {"/bin/sh"}
    run([*inside(root), "rpm", "--dbpath=/var/rpm", "--nodeps", "-i", rpm])
    check_fib_inside(root)
    assert {re.sub(r"CHANGELOG.md$", "CHANGELOG.md.gz", name) for name in installed_files()} == {name for name in of_deb if not re.search(r"changelog.gz|lintian|^etc/systemd", name)}
    run([*inside(root), "rpm", "--dbpath=/var/rpm", "-e", "bpftrace-py"])
    assert installed_files() == set()


def test_the_image_attaches_to_another_container(stack):
    podman = Podman(stack)
    shutil.copytree(RIG / "debian-3.13", "root", symlinks=True)
    shutil.copy(PROGRAMS / "answers.py", "root")
    program = podman.start("--name=app", "--rootfs", Path("root").resolve(), "python3.13", "/answers.py")
    assert answer(program) == "ready"
    flags = ["--name=tracer", "--pid=container:app", f"--volume={Path.cwd()}:/tmp"]

    refusal = run(podman.command(*flags[1:], IMAGE, "--pid=1"), status=1).stderr
    assert "--cap-add SYS_ADMIN --cap-add SYS_PTRACE" in refusal
    found = json.loads(run(podman.command(IMAGE, "doctor", "--json"), status=1).stdout)
    assert {"seccomp", "pid_namespace"} <= {obstacle["name"] for obstacle in found["obstacles"]}

    flags += ["--cap-add=SYS_ADMIN,SYS_PTRACE", "--security-opt=seccomp=unconfined", "--security-opt=apparmor=unconfined"]
    tracer = podman.start(*flags, *command_line([], "--pid=1", "-f", "func==leaf", tracer=IMAGE)[:-1])
    assert "recording" in tracer.stderr.readline()
    assert ask(program, "call 7") == "done"
    podman("kill", "--signal=INT", "tracer")
    assert outline(finish(tracer).slices) == "leaf\n" * 7


@pytest.mark.parametrize(
    ("prefix", "program", "name", "remedy"),
    [
        (["runsc", "--network=none", "--ignore-cgroups", "--root=runsc", "do"], STATIC, "gvisor", "under runc"),
        ([f"qemu-{OTHER_ARCH}-static"], DIST / f"bpftrace-py-{VERSION}-{OTHER_ARCH}", "emulation", "for that CPU"),
    ],
    ids=["gvisor", "emulation"],
)
def test_where_it_can_t_trace_it_says_why_and_still_reports(prefix, program, name, remedy):
    """Its input is a pipe, since runsc would change the owner of /dev/null."""
    words, trace = [*prefix, Path(shutil.copy(program, ".")).resolve()], Path(shop()).resolve()
    found = json.loads(run([*words, "doctor", "--json"], status=1, input="").stdout)["obstacles"][0]
    assert (found["name"], found["prevents_tracing"]) == (name, True)
    assert remedy in run([*words, "--", "true"], status=125, input="").message()
    assert run([*words, "report", trace], input="").stdout == tool("report", trace).stdout


@pytest.mark.parametrize("suite", ["trixie", "sid"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_it_builds_on_the_newest_debian(suite, compiler):
    clone()
    root = RIG / f"builds-{suite}"
    run([*inside(root), "make", "-sj2", "-C", "checkout", f"CC={compiler}", "WERROR=-Werror"], env=ENV, timeout=600)
    check_fib_inside(root, "checkout/build/bpftrace-py")


def test_the_checksums_and_the_sources():
    sums = dict(line.split()[::-1] for line in (DIST / "SHA256SUMS").read_text().splitlines())
    assert sums == {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in DIST.glob("bpftrace*")}
    sources = tarfile.open(only("*library-sources.tar")).getnames()
    lesser = re.findall(r"(?m)^  (\S+) (?:\d+:)?(\S+): LGPL", only(f"*{ARCH}.NOTICES.txt").read_text())
    assert len(lesser) == 4
    assert {f"sources/{name}_{version}.dsc" for name, version in lesser} <= set(sources)


def test_another_checkout_builds_the_same_bytes():
    shutil.copytree(ROOT, "elsewhere", ignore=shutil.ignore_patterns("build", "__pycache__"), symlinks=True)
    run(["make", "-s", "-C", "elsewhere", "dist"], env=ENV, timeout=1200)
    assert Path("elsewhere/build/dist/SHA256SUMS").read_text() == (DIST / "SHA256SUMS").read_text()

"""The package, on Debian 12 with its own kernel and systemd."""

import re
import shutil
import subprocess
from pathlib import Path

from perfetto import calls_of, outline, read_slices
from rig import RIG, ROOT
from test_kernels import run_guest

UNIT = "[Unit]\nAfter=basic.target\n[Service]\nExecStart=/test.sh\n"


def test_the_package(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run(["make", "-s", "-C", ROOT, "deb"], check=True)
    subprocess.run(["cp", "-a", RIG / "guest-systemd", "root"], check=True)
    (package,) = ROOT.glob("build/dist/bpftrace-py_*_amd64.deb")
    shutil.copy(package, "root/bpftrace-py.deb")
    shutil.copy(Path(__file__).with_name("systemd.sh"), "root/test.sh")
    Path("root/etc/systemd/system/test.service").write_text(UNIT)
    assert not Path("root/usr/bin/cc").exists()
    run_guest("amd64", "bookworm", "root", Path.cwd(), "init=/sbin/init systemd.unit=test.service")

    def read(name):
        return Path("out", name).read_text()

    assert Path("out/finished").exists(), read("log")[-3000:] + read("journal")[-3000:]
    print(read("rating").splitlines()[-1], read("unit"))
    assert float(re.search(r"Overall exposure level.*: ([\d.]+)", read("rating"))[1]) <= 6.0
    assert read("faults") == read("left") == ""
    first, second, last = read("pids").split()
    assert first != second == last
    assert "only root and the group bpftrace-py" in read("refusal")
    assert "the old rules go on" in read("journal") and "not traced" not in read("journal")
    assert read("modes") == "2750 root bpftrace-py-upload\n" + "640 root bpftrace-py-upload\n" * 6

    traces = sorted(Path("out/spool").glob("*.pftrace"))
    assert (
        sorted(read("uploaded").split()) == read("sent").split() == [trace.name for trace in traces]
    )
    # Each slow call has a file from while it ran, and one from when it ended.
    slices = list(map(read_slices, traces[1::2]))
    assert [outline(calls_of(own)) for own in slices] == ["handle\n  query\n"] * 3
    assert all(any(s.name.startswith("sleep") and s.dur > 1.9e9 for s in own) for own in slices)
    assert slices[0][0].pid != slices[1][0].pid == slices[2][0].pid
    for name in "unit", "all":
        assert outline(calls_of(read_slices(f"out/{name}.pftrace"))) == "handle\n  query\n" * 2

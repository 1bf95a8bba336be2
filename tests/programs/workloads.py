"""usage: workloads.py NAME [NUMBER...]

What the benchmark runs. Each workload sets itself up and yields the work that is timed, whose
nanoseconds go in the file `result`. With COUNT set, its Python calls go there instead.
"""

import os
import sys
import time

CHILDREN = 50
CORES = len(os.sched_getaffinity(0))


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def fib_calls(n):
    return 1 if n < 2 else 1 + fib_calls(n - 1) + fib_calls(n - 2)


def recursion(n, times=1):
    yield lambda: list(map(fib, [n] * times))


# Of pyperformance: each one's work, given its module's names.
SUITE = {
    "comprehensions": lambda names: names["bench_comprehensions"](3000),
    "coroutines": lambda names: names["bench_coroutines"](2),
    "deepcopy": lambda names: names["benchmark"](300),
    "deltablue": lambda names: names["delta_blue"](1500),
    "float": lambda names: names["benchmark"](100_000),
    "generators": lambda names: names["bench_generators"](1),
    "go": lambda names: names["versus_cpu"](),
    "hexiom": lambda names: names["main"](10, 25),
    "nbody": lambda names: names["bench_nbody"](2, "sun", 20_000),
    "nqueens": lambda names: names["bench_n_queens"](8),
    "raytrace": lambda names: names["bench_raytrace"](1, 60, 60, None),
    "richards": lambda names: names["Richards"]().run(2),
    "spectral_norm": lambda names: names["bench_spectral_norm"](1),
}


def suite(name):
    import runpy

    names = runpy.run_path(f"{os.environ['SUITE']}/bm_{name}/run_benchmark.py")
    yield lambda: SUITE[name](names)


def django():
    import subprocess
    from wsgiref.simple_server import WSGIRequestHandler, make_server

    sys.path.insert(0, os.path.dirname(__file__))  # not every tracer does
    import django_site

    def serve(requests):
        for _ in range(requests):
            server.handle_request()

    WSGIRequestHandler.log_request = lambda *arguments: None
    server = make_server("127.0.0.1", 0, django_site.application)
    words = ["wrk", "-t1", "-c2", "-d600", f"http://127.0.0.1:{server.server_port}/shelf/1/"]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL) as load:
        serve(10)
        yield lambda: serve(400)
        load.kill()


def tasks():
    import asyncio

    async def step():
        for _ in range(10):
            await asyncio.sleep(0)

    async def main():
        await asyncio.gather(*(step() for _ in range(4000)))

    yield lambda: asyncio.run(main())


def training():
    import torch
    from torch import nn

    def train(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(inputs), inputs).backward()
            optimizer.step()

    torch.set_num_threads(1)
    model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 32))
    optimizer, inputs = torch.optim.Adam(model.parameters()), torch.rand(16, 32)
    train(3)
    yield lambda: train(500)


def threads(n, times=1):
    import threading

    def work():
        each = [threading.Thread(target=list, args=[map(fib, [n] * times)]) for _ in range(CORES)]
        for act in threading.Thread.start, threading.Thread.join:
            list(map(act, each))

    yield work


def processes():
    import subprocess

    words = [sys.executable, __file__, "recursion", "15"]
    yield lambda: [subprocess.run(words, check=True) for _ in range(CHILDREN)]


def against_c():
    """Gives its time in millionths of that of C code, which cancels the machine's drift."""
    clock, calls, reference = time.perf_counter, 0, 0
    for _ in range(1500):
        start = clock()
        fib(20)
        middle = clock()
        sum(range(10_000))
        calls += middle - start
        reference += clock() - middle
    return round(1e6 * calls / reference)


def count_calls(work):
    import itertools
    import threading

    def hear(frame, event, argument):
        if event == "call":
            next(counters.setdefault(threading.get_ident(), itertools.count()))

    counters = {}
    threading.setprofile(hear)
    sys.setprofile(hear)
    work()
    sys.setprofile(None)
    return sum(map(next, counters.values()))


def measure(name, *numbers):
    if name == "against_c":
        return 1500 * fib_calls(20) if "COUNT" in os.environ else against_c()
    if "COUNT" in os.environ and name in ("recursion", "threads"):
        n, times = (*map(int, numbers), 1)[:2]
        return fib_calls(n) * times * (CORES if name == "threads" else 1)
    if "COUNT" in os.environ and name == "processes":
        return CHILDREN * fib_calls(15)
    for work in suite(name) if name in SUITE else globals()[name](*map(int, numbers)):
        start = time.perf_counter_ns()
        result = count_calls(work) if "COUNT" in os.environ else work()
        elapsed = time.perf_counter_ns() - start
    return result if "COUNT" in os.environ else elapsed


if __name__ == "__main__":
    if "FLOOR" in os.environ:
        import floor

        floor.install(os.environ["FLOOR"] == "clock")
    figure = measure(*sys.argv[1:])
    with open("result", "w") as file:
        print(figure, file=file)

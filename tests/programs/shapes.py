"""Every way to enter and leave a function. Each case runs many times, so that it is specialised."""

import contextlib
import sys

ROUNDS = 40


def leaf():
    pass


def calls():
    def twice():
        leaf()
        leaf()

    twice()
    sorted([2, 1], key=lambda n: leaf() or n)


def exceptions():
    def fails():
        raise KeyError

    def tidies():
        try:
            fails()
        finally:
            leaf()

    try:
        tidies()
    except KeyError:
        leaf()


def numbers():
    yield 1
    leaf()
    yield 2


def generators():
    made = numbers()
    leaf()
    for _ in made:
        leaf()


def guarded():
    while True:
        try:
            yield
        except KeyError:
            leaf()
        except GeneratorExit:
            leaf()
            return


def throwing():
    generator = guarded()
    next(generator)
    generator.throw(KeyError)
    with contextlib.suppress(ValueError):
        generator.throw(ValueError)
    with contextlib.suppress(ValueError):
        guarded().throw(ValueError)


def closing():
    generator = guarded()
    next(generator)
    generator.close()
    leaf()


def abandoning():
    numbers()
    leaf()


def dropping():
    next(numbers())
    leaf()


def delegating():
    def outer(inner):
        try:
            yield from inner
        except ValueError:
            leaf()

    list(outer(numbers()))
    generator = outer(guarded())
    next(generator)
    generator.throw(KeyError)
    with contextlib.suppress(StopIteration):
        generator.throw(ValueError)


class Pause:
    def __await__(self):
        yield


def coroutines():
    async def stream():
        yield 1

    async def inner():
        await Pause()
        leaf()

    async def main():
        await inner()
        async for _ in stream():
            leaf()

    coroutine = main()
    coroutine.send(None)
    with contextlib.suppress(StopIteration):
        coroutine.send(None)


class Point:
    def __init__(self, x):
        self.x = 1 / x
        leaf()

    @property
    def size(self):
        return self.x

    def __getitem__(self, index):
        return self.size


def constructors():
    Point(1)[0]
    try:
        Point(0)
    except ZeroDivisionError:
        leaf()


def definitions():
    class Local:
        leaf()

    list(leaf() for _ in range(1))  # noqa: C400
    [leaf() for _ in range(1)]


for name in sys.argv[1:]:
    for _ in range(ROUNDS):
        globals()[name]()

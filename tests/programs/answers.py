"""Waits in serve(), and makes calls on request: `call 3`, `thread 3` or `fork 3`."""

import os
import threading
import warnings

# fork() warns of a thread that has been joined but has yet to exit.
warnings.simplefilter("ignore", DeprecationWarning)


def leaf():
    pass


def work(count):
    for _ in range(count):
        leaf()


def serve():
    os.write(1, b"ready\n")
    while request := os.read(0, 100):
        how, count = request.split()
        if how == b"call":
            work(int(count))
        elif how == b"thread":
            thread = threading.Thread(target=work, args=[int(count)])
            thread.start()
            thread.join()
        elif child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        else:
            work(int(count))
            os._exit(0)
        os.write(1, b"done\n")


serve()

import os


def leaf():
    pass


def split(inner):
    if not os.fork():
        inner()
        os._exit(0)
    os.wait()


def child():
    leaf()
    split(grandchild)


def grandchild():
    for _ in range(2500):
        leaf()


leaf()
split(child)
leaf()

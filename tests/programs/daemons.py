import os


def leaf():
    pass


def detach():
    if os.fork():
        os.wait()
        return False
    if os.fork():
        os._exit(0)
    return True


reader, writer = os.pipe()
for _ in range(50):
    if detach():
        for _ in range(200):
            leaf()
        os._exit(0)
os.close(writer)
os.read(reader, 1)

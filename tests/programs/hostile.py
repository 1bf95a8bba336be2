"""usage: hostile.py WAY VICTIM_PID SEED. Speaks to the tracer as a corrupted bridge might."""

import ctypes
import mmap
import os
import random
import signal
import struct
import sys
import time

BATCH, FUNCTION, SCRIPT, NOTE, ALLOCATION, MESSAGES = 0, 1, 9, 10, 11, 12
CALL, C_CALL, SHORT_STEP, NOTE_WORD, PAYLOAD, STEP = (sort << 26 for sort in range(6))
NOTES, FIRST_BASE = 29, 4168
FUNCTIONS = range(500, 520)  # the real bridge gives out lower numbers
TEXTS = [b"", b"200", b"a/<id>", b"GET /a/7\0\0009", b"0 1 3\0db:1\0\0\0select ?", b"a=b\0c"]
SLOTS_BYTES = 60_000
way, victim, chance = sys.argv[1], int(sys.argv[2]), random.Random(sys.argv[3])


def mappings(name, mode):
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0] for line in maps if name in line and mode in line]
    return [[int(address, 16) for address in span.split("-")] for span in spans]


port = mappings("bpftrace-py-bridge", "r-xp")[1][0]
send = ctypes.PYFUNCTYPE(None, ctypes.c_int, ctypes.c_uint64)(port)


def tell(message, data):
    room = ctypes.create_string_buffer(data, 16384)
    send(message, ctypes.addressof(room))


def number(bits):
    return (
        chance.choice([0, 1, 2, 255, 256, 1024, 1025, victim, -1, chance.getrandbits(bits)])
        % 2**bits
    )


def batch():
    header = struct.pack(
        "5Q4IQ", *(number(64) for _ in range(5)), *(number(32) for _ in range(4)), number(64)
    )
    words = [chance.getrandbits(39) << 25 | number(25) for _ in range(1024)]
    return header + struct.pack("1024Q", *words)


def function():
    texts = b"".join(struct.pack("II", number(32), 0) + chance.randbytes(1040) for _ in range(3))
    return (
        struct.pack("Q", number(64))
        + texts
        + struct.pack("IHHQI", 1, number(3), 1, number(64), number(32))
    )


def messages():
    for _ in range(400):
        time.sleep(0.002)  # the kernel's true waits must find a place among the lies
        tell(BATCH, batch())
        tell(FUNCTION, function())
        tell(
            NOTE,
            struct.pack("QII", number(64), chance.randrange(NOTES + 1), number(32))
            + chance.randbytes(1024),
        )
        verb = chance.choice([b"begin 1 ", b"end 1", b"mark ", b"counter 1 ", b"start", b""])
        tell(SCRIPT, b"bpftrace_py." + verb + chance.randbytes(chance.choice([0, 9, 2000])))
        send(chance.randrange(MESSAGES + 2), number(64))


def payload(sort, value):
    return value & 0xFFFFFF | sort | value >> 24 << 32


def event_words(ticks):
    """Well-formed but for one in fifty, so that what lies behind the first checks is reached."""
    call = chance.choice([0, chance.choice(FUNCTIONS)]) | ticks << 29
    text = chance.choice(TEXTS)
    parts = [int.from_bytes(text[at : at + 7], "little") for at in range(0, len(text), 7)]
    note = [payload(PAYLOAD, value) for value in (chance.randrange(4), *parts)]
    note.append(chance.randrange(NOTES) | len(text) << 8 | NOTE_WORD | ticks << 29)
    step = [payload(STEP, chance.randrange(4)), call]
    choices = [[call], note, step, [call | C_CALL], [call | SHORT_STEP], [number(64)]]
    return chance.choices(choices, [35, 8, 3, 2, 1, 1])[0]


def streams():
    [(area, _)] = mappings("/dev/zero", "rw-s")
    base, first, ticks = ctypes.c_uint64.from_address(area + FIRST_BASE).value, 0, 0
    assert base
    for id in FUNCTIONS:
        texts = [b"/lie.py", b"lie%d" % id, b"lie"]
        texts = b"".join(struct.pack("II1040s", len(text), 0, text) for text in texts)
        tell(FUNCTION, struct.pack("Q", id) + texts + struct.pack("I20xI", id, 1 << 24))
    for _ in range(300):
        time.sleep(0.002)
        words = []
        for _ in range(chance.randrange(200)):
            words += event_words(ticks := ticks + chance.randrange(50_000))
        header = struct.pack("5Q4IQ", 99, first, base, 0, 0, 0, 0, 0, len(words), 0)
        tell(BATCH, header + struct.pack(f"{len(words)}Q", *words))
        first += len(words)
        block = [chance.randrange(9) << 12, number(64), number(64), chance.randrange(4)]
        tell(ALLOCATION, struct.pack("5Q", *block, chance.choice([0, 0, 0, 1, 1, number(3)])))


def depths():
    """Overflows the ring with batches that claim billions of open calls, and then starts afresh."""
    [recorder] = (pid for pid in children(parent(victim)) if os.getsid(pid) == pid)
    for stream in range(1, 21):
        lie = struct.pack(
            "5Q4IQ1024Q", stream, 0, 0, 0, 0, 0, 2**31 - 50_000, 0, 1024, 0, *[1] * 1024
        )
        os.kill(recorder, signal.SIGSTOP)
        for _ in range(40):
            tell(BATCH, lie)
        os.kill(recorder, signal.SIGCONT)
        time.sleep(0.03)


def parent(pid):
    with open(f"/proc/{pid}/stat") as file:
        return int(file.read().rpartition(")")[2].split()[1])


def children(pid):
    with open(f"/proc/{pid}/task/{pid}/children") as file:
        return list(map(int, file.read().split()))


def buffers():
    [(area, _)] = mappings("/dev/zero", "rw-s")
    for _ in range(20):
        for at in range(0, 400, 8):
            ctypes.memmove(area + at, struct.pack("Q", number(64)), 8)
        ctypes.memmove(area + 400, chance.randbytes(SLOTS_BYTES), SLOTS_BYTES)
        time.sleep(0.05)


def borrows():
    """Before it has buffers of its own, names as those some memory that it may only read."""
    path, size = input().split()
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_uint64
    libc.mmap.argtypes = [ctypes.c_long] * 6
    address = libc.mmap(
        0, int(size), mmap.PROT_READ, mmap.MAP_SHARED, os.open(path, os.O_RDONLY), 0
    )
    tell(BATCH, struct.pack("5Q4IQ", 1, 0, 0, address, 0, 0, 0, 2, 0, 0))
    time.sleep(0.5)


def shrinks():
    [(area, area_end)] = mappings("/dev/zero", "rw-s")
    os.truncate(f"/proc/self/map_files/{area:x}-{area_end:x}", 0)
    time.sleep(0.6)
    os._exit(0)


time.sleep(0.3)  # for the tracer to find the buffers
globals()[way]()
os._exit(0)

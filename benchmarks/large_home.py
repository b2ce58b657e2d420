"""Time and peak memory of `turnlog doctor` on a large home: python benchmarks/large_home.py"""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path[:0] = [str(Path(__file__).parents[1] / folder) for folder in ("tests", "tests/doctor")]

from shapes import at, put, turn  # noqa: E402
from support import logs  # noqa: E402

SESSIONS, LARGE_BYTES = 1000, 50_000_000


def fill(home):
    """The large log is like those seen in use: v0, and nearly all small frames of deltas."""
    for number in range(SESSIONS - 1):
        stored = logs.lines(*turn(4, 1), cwd="/w", id=f"s{number}")
        put(home, 4, stored, f"--w--/s{number}")
    log = put(home, 0, [logs.line(logs.header(0, cwd="/w"))])
    chance, seq, number = random.Random(0), 0, 0
    with log.open("ab") as stream:
        while stream.tell() < LARGE_BYTES:
            rows = turn(0, number := number + 1)
            reply = at(rows, "assistant/message", 1)
            rows[reply]["sourceEventSeqs"] = []
            for index, row in enumerate(rows):
                for _ in range(500 if index == reply else 0):
                    texts = [chance.randbytes(28).hex() for _ in range(10)]
                    data = {"turn": number, "step": 2, "index": 0, "dt": [1] * 9, "texts": texts}
                    run = {"type": "text-chunks", "seq0": seq, "time0": 5, "data": data}
                    stream.write(logs.frame(logs.line(run)))
                    seq += 10
                stream.write(logs.frame(logs.line({"seq": seq, "time": 5} | row)))
                seq += 1
    print(f"{SESSIONS:,} sessions; the largest has {seq:,} events")
    return log


def measure(home, label, *words):
    start = time.monotonic()
    child = subprocess.Popen([sys.executable, "-m", "turnlog", "--store", home, "doctor", *words])
    usage = os.wait4(child.pid, 0)[2]
    seconds, cpu = time.monotonic() - start, usage.ru_utime + usage.ru_stime
    print(f"{label}: {seconds:.1f} s, {cpu:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MiB")


with tempfile.TemporaryDirectory() as home:
    log = fill(Path(home))
    measure(home, "Examining it healthy")
    with log.open("ab") as stream:
        stream.write(bytes(4096))
    measure(home, "Examining it damaged")
    measure(home, "Mending", "s", "--fix", "--yes")

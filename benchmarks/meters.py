"""What the probes of turnlog and of its peers share: the workload, and ways to measure."""

import itertools
import json
import statistics
import sys
from pathlib import Path

POINTS = 6  # Durable points in a turn: three model requests, two tools and the end.


def turns(workload, count):
    with open(workload) as lines:
        sample = [json.loads(line) for line in itertools.islice(lines, int(count))]
    return itertools.islice(itertools.cycle(sample), int(count))


def per_step(seconds):
    """From the time of each turn to milliseconds for a durable step."""
    return 1000 * statistics.median(seconds) / POINTS


def size_of(*paths):
    found = [each for path in map(Path, paths) for each in (path, *path.rglob("*"))]
    return sum(path.stat().st_size for path in found if path.is_file())


def peak_mb():
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM"))


def serve(probes):
    """`NAME ARGS...` on the command line runs that probe, and prints a line of JSON."""
    print(json.dumps(probes[sys.argv[1]](*sys.argv[2:])))

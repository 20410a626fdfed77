"""Targets, and commands measured in a process of their own."""

import json
import operator
import os
import subprocess
import sys
import time

_COMPARISONS = {">=": operator.ge, "<=": operator.le}


class Targets:
    """Prints each figure beside its target, and exits 1 at the end if one was missed."""

    def __enter__(self):
        self.missed = False
        return self

    def check(self, what, value, comparison, target):
        met = _COMPARISONS[comparison](value, target)
        self.missed |= not met
        print(f"{what}: {value:.2f} (target {comparison} {target:.4g}){'' if met else '  MISSED'}", flush=True)

    def __exit__(self, error, *_):
        if self.missed and not error:
            sys.exit(1)


def command(*arguments):
    return [sys.executable, "-m", "transom", *map(str, arguments), "--json"]


def measured(*arguments):
    """A verb's result, its seconds and its peak resident gigabytes (on Linux)."""
    start = time.perf_counter()
    process = subprocess.Popen(command(*arguments), stdout=subprocess.PIPE)
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command(*arguments)}")
    return json.loads(printed), time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9

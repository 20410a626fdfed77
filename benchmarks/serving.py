"""The server's speed beside `predict`'s, and its memory under bad requests. Linux only.

python -m benchmarks.serving speed MODEL IMAGES
python -m benchmarks.serving soak MODEL IMAGES
"""

import http.client
import itertools
import json
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from cyclopts import App

import transom
from benchmarks.common import Targets
from transom.data.listing import walk

CLIENTS = 8
_FORM = {"Content-Type": "multipart/form-data; boundary=transom-benchmark"}

app = App()


@contextmanager
def server(model):
    """Yield the process and its port. It must log nothing more, and end well on SIGTERM."""
    command = [sys.executable, "-m", "transom", "serve", model, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process, ThreadPoolExecutor(1) as reader:
        try:
            port = next(int(found[1]) for line in process.stderr if (found := re.search(r"http://\S+:(\d+)", line)))
            logged = reader.submit(process.stderr.read)
            yield process, port
        finally:
            process.terminate()
    if process.returncode or logged.result():
        sys.exit(f"the server ended with {process.returncode}:\n{logged.result()}")


def form(content):
    head = b'--transom-benchmark\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
    return head + content + b"\r\n--transom-benchmark--\r\n"


def post(port, body, drop=False):
    """The status and the answer. The standard library's client leaves the most of the cores to the server."""
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        sent = body[: len(body) // 2] if drop else body
        connection.request("POST", "/predict", sent, _FORM | {"Content-Length": str(len(body))})
        if drop:
            return "dropped", None
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def largest_change(ours, theirs):
    """Between the numbers of two answers. Any other difference counts as infinite."""
    if isinstance(ours, dict) and ours.keys() == theirs.keys():
        return max(largest_change(ours[key], theirs[key]) for key in ours.keys() - {"image"})
    if isinstance(ours, list) and len(ours) == len(theirs):
        return max(map(largest_change, ours, theirs), default=0)
    return abs(ours - theirs) if isinstance(ours, float) else 0 if ours == theirs else float("inf")


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


@app.command
def speed(model: str, images: Path, count: int = 96, rounds: int = 3):
    """Images a second under 8 clients on this machine, and from `Model.predict` on the same files, in turns."""
    files = list(itertools.islice(walk(images), count))
    bodies = [form(Path(file).read_bytes()) for file in files]
    loaded = transom.load(model)
    loaded.predict(files[:CLIENTS])
    with server(model) as (_, port), ThreadPoolExecutor(CLIENTS) as clients, Targets() as targets:
        ratios, changes = [], []
        for _ in range(rounds):
            results, direct = timed(lambda: loaded.predict(files))
            answers, served = timed(lambda: list(clients.map(lambda body: post(port, body)[1], bodies)))
            print(f"images a second: predict {len(files) / direct:.1f}, server {len(files) / served:.1f}")
            ratios.append(direct / served)
            changes.append(largest_change(answers, results))
        targets.check("the server's share of predict's speed", statistics.median(ratios), ">=", 0.8)
        targets.check("the largest change in an answer, in millionths", max(changes) * 1e6, "<=", 1000)


def resident_megabytes(process):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1000


@app.command
def soak(model: str, images: Path, count: int = 2000):
    """Statuses and memory over `count` requests, a fifth of them bad, oversized or dropped half-way."""
    contents = [Path(file).read_bytes() for file in itertools.islice(walk(images), 200)]
    good = itertools.cycle([(form(content), 200) for content in contents])
    bad = itertools.cycle(
        [
            (form(b"not an image"), 422),
            (form(contents[0][: len(contents[0]) // 2]), 422),
            (form(b"P6 10000 10000 255\n"), 413),
            (form(bytes(51 * 10**6)), 413),
            (form(contents[0]), "dropped"),
            (form(bytes(8 * 10**6)), "dropped"),
        ]
    )
    requests = [next(bad if index % 5 == 4 else good) for index in range(count)]
    with server(model) as (process, port), ThreadPoolExecutor(CLIENTS) as clients, Targets() as targets:

        def send(request):
            body, expected = request
            return post(port, body, drop=expected == "dropped")[0], resident_megabytes(process)

        statuses, memory = zip(*clients.map(send, requests), strict=True)
        fifths = [statistics.median(memory[part * count // 5 : (part + 1) * count // 5]) for part in range(5)]
        print("statuses:", dict(Counter(statuses)))
        print("resident MB, the median in each fifth of the run:", *(f"{each:.0f}" for each in fifths))
        wrong = sum(status != expected for status, (_, expected) in zip(statuses, requests, strict=True))
        targets.check("requests with the wrong status", wrong, "<=", 0)
        targets.check("memory in the last fifth, over that in the second", fifths[4] / fifths[1], "<=", 1.05)


if __name__ == "__main__":
    app()

"""`predict` and `eval` from files to answers, in Python and in the shell. Run it on an idle machine.

Give a trained model of each task with its data, as MODEL=DATA. With none, only the start-up is timed.
"""

import argparse
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from PIL import Image

import transom
from benchmarks.common import Targets, command
from transom.api.predicting.predict import DEMO_PHOTO
from transom.data.listing import walk
from transom.fast import compile_kernels

FOLDER_IMAGES = 16


def seconds(job, *arguments, **options):
    start = time.perf_counter()
    job(*arguments, **options)
    return time.perf_counter() - start


in_shell = partial(seconds, subprocess.run, check=True, stdout=subprocess.DEVNULL)


def start_up(targets, rounds):
    commands = [sys.executable, "-c", "import timm"], command("predict", "win_tiny", DEMO_PHOTO)
    pairs = [[in_shell(each) for each in commands] for _ in range(1 + rounds)][1:]
    timm, ours = map(median, zip(*pairs, strict=True))
    ratio = median(ours / timm for timm, ours in pairs)
    targets.check(f"one prediction ({ours:.2f} s), over `import timm` ({timm:.2f} s)", ratio, "<=", 1.25)


def sources(data, scratch):
    photos = [file for file in walk(data) if "mask" not in file][-FOLDER_IMAGES:]
    (folder := scratch / "folder").mkdir()
    for index, file in enumerate(photos):
        shutil.copy(file, folder / f"{index}{Path(file).suffix}")
    Image.open(photos[0]).convert("RGB").resize((4000, 3000)).save(large := scratch / "large.jpg", quality=92)
    return {"one image": photos[0], f"{len(photos)} images": folder, "12 megapixels": large}


def whole_path(name, data, scratch, shell, evaluate):
    """Seconds. In Python, `predict` is on a loaded model, and `--out` includes loading it."""
    model, out = transom.load(name), scratch / "out"
    print(f"{model.task.name}: load {seconds(transom.load, name):.2f}")
    for label, source in sources(data, scratch).items():
        model.predict(source if label == "one image" else [])
        times = {"Python": seconds(model.predict, source), "with out": seconds(transom.predict, name, source, out=out)}
        if shell:
            times["shell"] = in_shell(command("predict", name, source))
        print(f"  predict, {label}:", ", ".join(f"{way} {value:.2f}" for way, value in times.items()), flush=True)
    if evaluate:
        by_command = f", shell {in_shell(command('eval', name, data)):.2f}" if shell else ""
        print(f"  eval: Python {seconds(transom.evaluate, name, data):.2f}{by_command}", flush=True)


if __name__ == "__main__":
    parts = ["start-up", "shell", "eval"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="*", metavar="MODEL=DATA")
    parser.add_argument("--skip", nargs="+", choices=parts, default=[])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    compile_kernels()
    with Targets() as targets:
        if "start-up" not in arguments.skip:
            start_up(targets, arguments.rounds)
        for pair in arguments.pairs:
            with TemporaryDirectory() as scratch:
                whole_path(*pair.split("="), Path(scratch), "shell" not in arguments.skip, "eval" not in arguments.skip)

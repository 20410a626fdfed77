"""`shrink` on real data: speed from files to answers, score, size and time, each against the parent.

DATA holds the sets that docs/figures.md describes. Every parent is trained afresh with the default recipe, unless
--parents names a folder of runs. Run it on an idle machine. The peer needs `pip install --no-deps openvino`.
"""

import argparse
import shutil
from functools import partial
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image

import transom
from benchmarks.common import Targets, measured
from transom.data.loading import load_for_training
from transom.engine.measure import take_turns
from transom.fast import compile_kernels

# Each set's task, speedup, the points that it may lose, and its seeds.
SETS = {
    "trash": ("classify", 3, 1.5, 2),
    "clothing": ("classify", 3, 1.5, 2),
    "pedestrians": ("detect", 2.5, 2, 1),
    "cells": ("detect", 2.5, 2, 1),
    "camvid": ("segment", 2.5, 2, 1),
}
CPU = torch.device("cpu")


def some_files(data, count):
    return [sample.file for sample in load_for_training(data).splits["val"][:count]]


def times_as_fast(slow, fast, rounds):
    compile_kernels()
    times = take_turns({"slow": slow, "fast": fast}, rounds, CPU)
    return median(np.array(times["slow"]) / np.array(times["fast"]))


def speedup(parent, shrunk, files, rounds):
    jobs = [partial(transom.load(each, device="cpu").predict, files) for each in (parent, shrunk)]
    return times_as_fast(*jobs, rounds)


def folder_against_peer(shrunk, files, rounds):
    from benchmarks.peers import peers

    with TemporaryDirectory() as folder:
        copies = [shutil.copy(file, Path(folder, f"{index}.jpg")) for index, file in enumerate(files)]
        ours = partial(transom.load(shrunk, device="cpu", precision="int8").predict, folder)
        return min(times_as_fast(peer, ours, rounds) for _, peer in peers(copies, INFERENCE_PRECISION_HINT="f32"))


def frame_against_peer(shrunk, files, rounds):
    """Our time for one frame, from its pixels to its answer, over Swin-T's for its network alone."""
    import openvino
    import timm

    example = torch.zeros(1, 3, 224, 224)
    swin = timm.create_model("swin_tiny_patch4_window7_224").eval()
    graph = openvino.convert_model(swin, example_input=example, input=list(example.shape))
    peer = openvino.compile_model(graph, "CPU", {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"})
    frames = [np.asarray(Image.open(file).convert("RGB").resize((640, 480))) for file in files]
    model = transom.load(shrunk, device="cpu", precision="int8")
    return times_as_fast(
        lambda: [model.predict(frame) for frame in frames], lambda: [peer(example.numpy()) for _ in frames], rounds
    )


def check_set(targets, name, data, runs, arguments):
    task, wanted, allowed, seeds = SETS[name]
    files, losses = some_files(data, 64 if task == "classify" else 12), []
    for seed in range(seeds):
        parent, shrunk, what = runs / f"{name}-{seed}", runs / f"{name}-{seed}-shrunk", f"{name}, seed {seed}"
        if arguments.parents:
            parent, training = arguments.parents / name, None
        else:
            flags = "--task", task, "--model", arguments.model, "--seed", seed
            training = measured("train", data, "--out", parent, *flags)[1]
        result, seconds, _ = measured("shrink", parent, data, "--out", shrunk, "--speedup", wanted, "--seed", seed)
        before, after = result["before"], result["after"]
        print(f"{what}: {before['score']:.1f} -> {result['cut']['score']:.1f} -> {after['score']:.1f}, {seconds:.0f} s")
        losses.append(before["score"] - after["score"])
        targets.check(f"{what}, times as fast", speedup(parent, shrunk, files, arguments.rounds), ">=", wanted)
        targets.check(f"{what}, share of the size", after["megabytes"] / before["megabytes"], "<=", 0.35)
        if training:
            targets.check(f"{what}, share of the training time", seconds / training, "<=", 1)
    targets.check(f"{name}, points lost", fmean(losses), "<=", allowed)
    if arguments.no_peer:
        return
    if task == "classify":
        ratio = folder_against_peer(shrunk, files, arguments.rounds)
        targets.check(f"{name} in int8, images a second over Swin-T's in OpenVINO", ratio, ">=", 4)
    elif name == "pedestrians":
        ratio = frame_against_peer(shrunk, files, arguments.rounds)
        targets.check(f"{name} in int8, a frame's time over Swin-T's in OpenVINO", ratio, "<=", 0.6)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--model", default="lgvit_tiny")
    parser.add_argument("--parents", type=Path, help="a folder with a run for each set, named as the set is")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    with Targets() as targets, TemporaryDirectory() as runs:
        for name in arguments.only:
            check_set(targets, name, arguments.data / name, Path(runs), arguments)

"""`predict` on a folder, beside Pillow feeding timm's Swin-T in OpenVINO. Run it on an idle machine.

Install the peer with `pip install --no-deps openvino`: its telemetry package reports on import.
"""

import argparse
import shutil
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import openvino
import timm
import torch
from PIL import Image

import transom
from benchmarks.common import Targets
from transom.data.listing import walk
from transom.engine.measure import take_turns
from transom.fast import compile_kernels, cpu_has_bf16
from transom.models.swin_weights import public_swin

FLOORS = {"win_tiny": (0.95, 1.4), "lgvit_tiny": (0.85, 1.2)}  # for `auto`, and for int8 on a CPU with bf16
PEER_SETTINGS = {"one image a core": (1, "THROUGHPUT"), "batches of 8": (8, "LATENCY")}


def peers(files, **settings):
    """Each way to run OpenVINO on `files`. In both, Pillow decodes the next images while the model runs."""
    swin = timm.create_model(public_swin("tiny"), pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(swin))

    def classify(compiled, batch):
        queue, answers = openvino.AsyncInferQueue(compiled), []
        queue.set_callback(lambda request, _: answers.extend(request.get_output_tensor().data.argmax(1)))
        for start in range(0, len(files), batch):
            images = [transform(Image.open(file).convert("RGB")).numpy() for file in files[start : start + batch]]
            queue.start_async(np.stack(images))
        queue.wait_all()
        assert len(answers) == len(files)

    for name, (batch, hint) in PEER_SETTINGS.items():
        example = torch.zeros(batch, 3, 224, 224)
        graph = openvino.convert_model(swin, example_input=example, input=list(example.shape))
        compiled = openvino.compile_model(graph, "CPU", {"PERFORMANCE_HINT": hint} | settings)
        yield name, partial(classify, compiled, batch)


def speed(targets, data, images, rounds):
    with TemporaryDirectory() as folder:
        chosen = list(walk(data))[: images // 8 * 8]
        jobs = dict(peers([shutil.copy(file, Path(folder, f"{index}.jpg")) for index, file in enumerate(chosen)]))
        for name in FLOORS:
            for precision in ("auto", "int8"):
                jobs[name, precision] = partial(transom.load(name, device="cpu", precision=precision).predict, folder)
        compile_kernels()
        times = take_turns(jobs, rounds, torch.device("cpu"))
    rates = {name: len(chosen) / np.array(each) for name, each in times.items()}
    print(*(f"{name}: {median(each):.1f} images/s" for name, each in rates.items()), sep="\n")
    peer = max((rates[name] for name in PEER_SETTINGS), key=median)
    for name, (floor, int8_floor) in FLOORS.items():
        auto, int8 = (median(rates[name, precision] / peer) for precision in ("auto", "int8"))
        targets.check(f"{name}, over the faster peer", auto, ">=", floor)
        targets.check(f"{name} in int8, over the faster peer", int8, ">=", int8_floor if cpu_has_bf16() else auto)


def accuracy(targets, data):
    for name in FLOORS:
        precisions = {"int8": 1, "auto": 0.5} if cpu_has_bf16() else {"int8": 1}
        exact = transom.evaluate(name, data, device="cpu", precision="fp32")["top1"]
        for precision, allowed in precisions.items():
            top1 = transom.evaluate(name, data, device="cpu", precision=precision)["top1"]
            targets.check(
                f"{name}, top-1 {exact:.1f} in fp32, {top1:.1f} in {precision}", abs(top1 - exact), "<=", allowed
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="ImageNet's validation photos, in synset folders")
    parser.add_argument("--only", nargs="+", choices=["speed", "accuracy"], default=["speed", "accuracy"])
    parser.add_argument("--images", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with Targets() as targets:
        if "speed" in arguments.only:
            speed(targets, arguments.data, arguments.images, arguments.rounds)
        if "accuracy" in arguments.only:
            accuracy(targets, arguments.data)

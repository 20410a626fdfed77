"""Speed and memory beside timm's Swin-T. Run it on an idle machine."""

import argparse
import os
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import timm
import torch

import transom
from benchmarks.common import Targets
from transom.deploy.runtime import open_session, run_session
from transom.engine.measure import peak_mib, take_turns
from transom.fast import compile_kernels, cpu_has_bf16
from transom.fast.hardware import cpu_has_vnni

MODELS = ("win_tiny", "lgvit_tiny")
LARGE = {"size": "800x1280", "batch_size": 1}
# Each case's floors for the two models: with AVX-512 and bf16, then with AVX2 only.
CPU_CASES = [
    ({"precision": "fp32"}, (1.7, 1.6), (1.15, 1.05)),
    ({"precision": "fp32", **LARGE}, (2.0, 1.7), (1.15, 1.05)),
    ({"precision": "bf16"}, (1.25, 1.1), None),
    ({"precision": "bf16", **LARGE}, (1.4, 1.25), None),
    ({"train": True}, (1.15, 1.0), (1.1, 1.0)),
]


def row(result, name):
    return next(each for each in result["models"] if each["name"] == name)


def describe(result):
    ours, swin = result["models"][0], row(result, "timm swin_tiny")
    spread = "{:.2f}-{:.2f}".format(*ours["spread"])
    memory = f"peak {ours['peak_mib']:.0f} against {swin['peak_mib']:.0f} MiB"
    return (
        f"{spread}, {ours['images_per_second']:.1f} images/s, {ours['matmul_share']:.0%} of the matmul rate, {memory}"
    )


def cpu(targets, rounds):
    for case, *columns in CPU_CASES:
        for model, floor in zip(MODELS, columns[0 if cpu_has_bf16() else 1] or (), strict=False):
            result = transom.bench(model, device="cpu", rounds=rounds, **case)
            targets.check(f"{model}, {case} [{describe(result)}]", result["speed"], ">=", floor)


def memory(targets, rounds):
    for name in MODELS:
        result = transom.bench(name, device="cpu", train=True, precision="fp32", batch_size=2, rounds=1)
        ours, swin = (row(result, key)["kept_mib_per_image"] for key in (name, "timm swin_tiny"))
        targets.check(f"{name}, activations kept ({ours:.0f} against {swin:.0f} MiB an image)", ours / swin, "<=", 0.8)
        model = transom.create_model(name).eval()
        jobs = {side: partial(model, torch.randn(1, 3, side, side)) for side in (448, 1417)}
        with torch.no_grad():
            times = take_turns(jobs, rounds, torch.device("cpu"))
            peaks = {side: peak_mib(job) for side, job in jobs.items()}
        targets.check(f"{name}, time for ten times the pixels", median(times[1417]) / median(times[448]), "<=", 12)
        targets.check(f"{name}, memory for ten times the pixels", peaks[1417] / peaks[448], "<=", 12)


def int8(targets, rounds):
    for model in MODELS:
        auto, quantised = (transom.bench(model, device="cpu", rounds=rounds, precision=p) for p in ("auto", "int8"))
        targets.check(f"{model} in int8, against auto [{describe(quantised)}]", quantised["speed"], ">=", auto["speed"])


def fixed_size(targets, rounds):
    """`export --size 224x224` files beside timm's Swin-T, all in ONNX Runtime, one image at a time."""
    image = torch.randn(1, 3, 224, 224)
    with TemporaryDirectory() as scratch:
        files = {name: Path(scratch, f"{name}.onnx") for name in (*MODELS, "swin")}
        swin = timm.create_model("swin_tiny_patch4_window7_224").eval()
        torch.onnx.export(swin, (image,), files["swin"], opset_version=20, external_data=False, verbose=False)
        for model in MODELS:
            transom.export(model, files[model], size=224)
        jobs = {name: partial(run_session, open_session(file.read_bytes()), image) for name, file in files.items()}
    times = take_turns(jobs, 5 * rounds, torch.device("cpu"))
    for model, floor in zip(MODELS, (1.1, 0.95), strict=True):
        ratio = median(theirs / ours for theirs, ours in zip(times["swin"], times[model], strict=True))
        targets.check(f"{model} at a fixed size ({1000 * median(times[model]):.0f} ms)", ratio, ">=", floor)


def onnx(targets, rounds):
    with TemporaryDirectory() as scratch:

        def speed(model, **options):
            transom.export(model, file := Path(scratch, "model.onnx"), **options)
            return transom.bench(file, device="cpu", precision="fp32", rounds=rounds)["speed"]

        exact, quantised = speed("win_tiny"), speed("win_tiny", int8=True)
    targets.check("win_tiny's int8 file, against its float file", quantised, ">=", exact)
    if cpu_has_vnni():
        targets.check("win_tiny's int8 file, with VNNI", quantised, ">=", 2.5)


def gpu(targets, rounds):
    for kernel in ("sdpa", "triton"):
        os.environ["TRANSOM_TRITON"] = str(int(kernel == "triton"))
        for train in (False, True):
            for model, floor in zip(MODELS, (1.3, 1.0), strict=True):
                torch.compiler.reset()
                result = transom.bench(
                    model, device="cuda", batch_size=128, precision="bf16", train=train, rounds=rounds
                )
                base = row(result, "timm swin_tiny, compiled")["speed"]
                print(f"{model}, compiled: {row(result, f'{model}, compiled')['speed'] / base:.2f}")
                targets.check(
                    f"{model}, {kernel}, {result['mode']}, over compiled Swin-T", result["speed"] / base, ">=", floor
                )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cpu, memory, int8, fixed_size, onnx, gpu)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=["cpu", "memory", "int8", "fixed_size", "onnx"])
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    compile_kernels()
    with Targets() as targets:
        for name in arguments.only:
            parts[name](targets, arguments.rounds)

"""`bench`."""

import copy
from pathlib import Path
from statistics import median
from typing import Any

import timm
import torch
from torch import Tensor, nn

from transom.api.info import Size, parse_size
from transom.api.sources import is_onnx, spec_for
from transom.console import log
from transom.engine.devices import pick_device, training_precision
from transom.engine.measure import Contender, count_macs, kept_mib, matmul_rate, peak_mib, take_turns
from transom.errors import InputError, require_extra
from transom.fast import DTYPES, autocast, compile_kernels, for_inference, resolve_precision
from transom.models.architectures import build_backbone
from transom.tasks.task import Task

SWIN, CONVNEXT = "timm swin_tiny", "timm convnext_tiny"


def _timm_swin(size: tuple[int, int], fused: bool) -> nn.Module:
    model = timm.create_model("swin_tiny_patch4_window7_224", img_size=size)
    for module in model.modules():
        if hasattr(module, "fused_attn"):
            module.fused_attn = fused  # type: ignore[assignment]
    return model


def _job(model: nn.Module, images: Tensor, precision: str, train: bool) -> Contender:
    """Inference, or a whole step: forward, backward and AdamW."""
    model.to(images.device).train(train)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-6, fused=True)

    def job() -> None:
        with torch.set_grad_enabled(train), autocast(images.device, precision):
            logits = model(images)
        if train:
            logits.float().square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()

    return job


def _compiled_jobs(models: dict[str, nn.Module], images: Tensor, precision: str, train: bool) -> dict[str, Contender]:
    jobs = {}
    for name, model in models.items():
        log.info("compiling %s", name)
        twin = copy.deepcopy(model)
        twin.compile()
        try:
            (job := _job(twin, images, precision, train))()
            jobs[f"{name}, compiled"] = job
        except torch._dynamo.exc.TorchDynamoException as error:
            log.warning("warning: %s cannot be compiled here: %s", name, str(error).partition("\n")[0])
    return jobs


def bench(
    model: str | Path,
    *,
    size: Size = 224,
    batch_size: int = 8,
    precision: str = "auto",
    train: bool = False,
    compile: bool | None = None,
    rounds: int = 7,
    device: str = "auto",
) -> dict[str, Any]:
    """Time `model`'s backbone, or an ONNX file, beside timm's Swin-T and ConvNeXt-T. Weights are random.

    `precision` defaults to what `predict` or `train` would use, and `compile` to true on CUDA. Beside int8, the
    others run as with `auto`.
    """
    where = pick_device("cpu" if is_onnx(model) and device == "auto" else device)
    shape, name = parse_size(size), str(model)
    if batch_size < 1 or rounds < 1 or min(shape) < 32:
        raise InputError("the batch size and the rounds must be at least 1, and the size at least 32")
    if train and precision == "int8":
        raise InputError("int8 is for inference; leave out --train, or choose another precision")
    precision = training_precision(where) if train and precision == "auto" else resolve_precision(precision, where)
    if where.type == "cpu":
        compile_kernels()
    images = torch.randn(batch_size, 3, *shape, device=where)
    models = {SWIN: _timm_swin(shape, False), f"{SWIN}, fused": _timm_swin(shape, True)}
    models[CONVNEXT] = timm.create_model("convnext_tiny").to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    jobs: dict[str, Contender] = {}
    if is_onnx(model):
        require_extra("onnx", "onnxruntime")
        from transom.deploy.runtime import open_onnx

        if train:
            raise InputError("an ONNX file cannot be trained; leave out --train")
        spec, run = open_onnx(Path(model), str(where))
        batches = [images.cpu()] if Task(spec).export.takes_batches else images.cpu().split(1)
        jobs[name] = lambda: [run(batch) for batch in batches]
    else:
        spec = spec_for(model)
        options = {"num_classes": len(spec.classes), **spec.options, "in_chans": 3}
        models = {name: for_inference(build_backbone(spec.architecture, **options), precision)} | models
    macs_of = {key: count_macs(each, images.shape) for key, each in models.items() if "fused" not in key}
    jobs |= {key: _job(each, images, precision, train) for key, each in models.items()}
    if where.type == "cuda" if compile is None else compile:
        jobs |= _compiled_jobs({k: v for k, v in models.items() if k != CONVNEXT}, images, precision, train)
    times = take_turns(jobs, rounds, where)
    for ending in ("", ", compiled"):  # of Swin's two kinds of attention, only the faster is reported
        if kinds := [times.pop(key) for key in (SWIN + ending, f"{SWIN}, fused{ending}") if key in times]:
            best = min(kinds, key=median)
            if not ending and best is kinds[-1]:
                jobs[SWIN], models[SWIN] = jobs[f"{SWIN}, fused"], models[f"{SWIN}, fused"]
            times[SWIN + ending] = best
    floats = resolve_precision("auto", where) if precision == "int8" else precision
    rate, rows = matmul_rate(where, DTYPES[floats]), []
    for key, seconds in times.items():
        ratios = [base / own for base, own in zip(times[SWIN], seconds, strict=True)]
        row = {"name": key, "images_per_second": batch_size / median(seconds), "speed": median(ratios)}
        row["spread"] = [min(ratios), max(ratios)]
        if key.removesuffix(", compiled") in macs_of:
            macs = macs_of[key.removesuffix(", compiled")] * (3 if train else 1)
            row["matmul_share"] = macs / median(seconds) / rate
        if key in models:
            row["peak_mib"] = peak_mib(jobs[key])
            if train:
                with autocast(where, precision):
                    row["kept_mib_per_image"] = kept_mib(models[key], images)
        rows.append(row)
    hardware = torch.cuda.get_device_name(where) if where.type == "cuda" else torch.backends.cpu.get_cpu_capability()
    about = {"device": f"{where.type} {hardware}", "threads": torch.get_num_threads(), "precision": precision}
    about |= {"mode": "training" if train else "inference", "batch_size": batch_size, "size": list(shape)}
    return about | {"matmul_gmacs_per_second": rate / 1e9, "speed": rows[0]["speed"], "models": rows}

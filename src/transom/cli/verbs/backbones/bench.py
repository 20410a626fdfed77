from typing import Annotated, Any

from cyclopts import Parameter

import transom
from transom.cli.output import Device, Json, ModelName, show, table


def _print(result: dict[str, Any]) -> None:
    print(
        "{mode}, {batch_size} x {size[0]}x{size[1]}, {precision}, on {device} with {threads} threads\n".format(**result)
    )
    rows: list[list[Any]] = [
        ["model", "images/s", "x Swin-T", "spread", "peak MiB", "kept MiB/image", "of matmul rate"]
    ]
    for row in result["models"]:
        share = f"{row['matmul_share']:.0%}" if "matmul_share" in row else None
        memory = row.get("peak_mib"), row.get("kept_mib_per_image")
        rows.append(
            [
                row["name"],
                row["images_per_second"],
                row["speed"],
                "{:.2f}-{:.2f}".format(*row["spread"]),
                *memory,
                share,
            ]
        )
    table(rows)
    print(f"\nmatmul rate: {result['matmul_gmacs_per_second']:.0f} G multiply-accumulates a second")


def run(
    model: ModelName,
    /,
    *,
    size: str = "224",
    batch_size: int = 8,
    precision: str = "auto",
    train: bool = False,
    compile: Annotated[bool | None, Parameter(negative="--no-compile")] = None,
    rounds: int = 7,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Time a model beside timm's Swin-T and ConvNeXt-T.

    Args:
        size: HEIGHTxWIDTH.
        batch_size: Images at a time.
        precision: fp32, bf16, fp16 or int8. By default, what predict or train would use.
        train: Time a training step.
        compile: Also time compiled models. The default on CUDA.
        rounds: Turns that each model takes.
    """
    result = transom.bench(
        model,
        size=size,
        batch_size=batch_size,
        precision=precision,
        train=train,
        compile=compile,
        rounds=rounds,
        device=device,
    )
    show(result, json, _print)

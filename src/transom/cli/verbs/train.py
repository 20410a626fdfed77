import transom
from transom.cli.memory import keep_freed_memory
from transom.cli.output import Json, Settings, TaskName, print_scores, show


def run(
    *data: str,
    out: str,
    model: str | None = None,
    task: TaskName = None,
    images: str | None = None,
    labels: str | None = None,
    column: str | None = None,
    group: str | None = None,
    recipe: str | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    image_size: int | None = None,
    lr: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    from_scratch: bool = False,
    compile: bool = False,
    device: str | None = None,
    set: Settings = None,
    json: Json = False,
) -> None:
    """Train on labelled images. The same command resumes.

    Args:
        data: A folder, or its CSV, JSON, YAML or Parquet file. Several are one set.
        out: The run folder.
        model: A name, a model folder or a run folder to start from. The default is lgvit_tiny.
        images: Where the images lie within DATA: a file, a folder or a glob.
        labels: Where the labels lie within DATA: a file, a folder or a glob.
        column: A table's label column.
        group: What must stay on one side of the split: a table's column, or a pattern such as 'patient_(\\d+)'.
        recipe: A YAML file, or one of win-imagenet, win-ade20k, win-coco and the same three for lgvit.
        epochs: By default, suited to the size of the data.
        minutes: End in about this time. It picks the length, and which stages to freeze.
        batch_size: The total over all devices.
        image_size: The side of a training crop; for a detector, the short side.
        lr: The peak learning rate.
        seed: Of the initial weights, the order and the augmentation.
        workers: Loader processes for each device.
        from_scratch: Start from random weights.
        compile: Use torch.compile on the backbone.
        device: auto, cuda, cuda:N, mps or cpu.
    """
    keep_freed_memory()
    result = transom.train(
        data,
        out,
        model=model,
        task=task,
        images=images,
        labels=labels,
        column=column,
        group=group,
        recipe=recipe,
        epochs=epochs,
        minutes=minutes,
        batch_size=batch_size,
        image_size=image_size,
        lr=lr,
        seed=seed,
        workers=workers,
        from_scratch=from_scratch,
        compile=compile,
        device=device,
        set=set,
    )
    show(result, json, print_scores)

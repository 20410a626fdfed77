"""TensorBoard, where the extra is installed and the recipe asks for it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from transom.engine.trainer import Tracker


@contextmanager
def tracker(out: Path, enabled: bool) -> Iterator[Tracker]:
    if not enabled:
        yield lambda values, step: None
        return
    from torch.utils.tensorboard import SummaryWriter

    with closing(SummaryWriter(str(out / "tensorboard"))) as writer:

        def track(values: dict[str, float], step: int) -> None:
            for key, value in values.items():
                writer.add_scalar(key, value, step)

        yield track

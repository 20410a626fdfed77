"""`graft`: pretrained weights for one of our backbones, from Swin's."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from transom.api.overrides import Overrides, parse_overrides
from transom.data.photos import readable_photos
from transom.engine.devices import pick_device
from transom.engine.graft.grafter import Grafter
from transom.engine.graft.plan import GraftRequest, Photos, plan_graft, split_values
from transom.engine.runs.folder import RunFolder
from transom.engine.runs.lifecycle import carry_out
from transom.engine.runs.ranks import Ranks
from transom.errors import InputError
from transom.models.spec import Preprocessing

Paths = str | Path | Sequence[str | Path]


def _as_paths(paths: Paths) -> list[Path]:
    return [Path(each) for each in ([paths] if isinstance(paths, str | Path) else paths)]


def _photos_in(folders: list[Path]) -> Photos:
    if not folders:
        raise InputError("give --photos a folder of photos")
    samples = [photo for folder in folders for photo in readable_photos(folder)]
    root = Path(os.path.commonpath([folder.absolute() for folder in folders]))
    return Photos(root, samples, Preprocessing(), [folder.name for folder in folders])


def graft(
    swin: str | Path,
    to: str,
    photos: Paths,
    out: str | Path,
    *,
    start: Paths = (),
    set: Overrides = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Copy `swin` into the backbone `to`, fit what is new on `photos`, and write a model folder and its patch.

    `photos` is one folder or several. `start` lists earlier grafts' folders or patches, whose average is fitted
    further. Calling it again resumes. The result gives the agreement with Swin on photos that were set aside.
    """
    values, ranks = parse_overrides(set), Ranks(pick_device(device))
    split_values(to, values)  # a bad setting is refused before the photos are read
    request = GraftRequest(swin, to, _photos_in(_as_paths(photos)), values, _as_paths(start))
    return carry_out(Grafter(plan_graft(request, RunFolder(Path(out), "graft"), ranks.device), ranks))

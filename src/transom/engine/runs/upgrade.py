"""What runs of format version 1 recorded in place of fingerprints. Resuming one records it as the present version."""

import hashlib
import json
import os
from typing import Any

from transom.data.dataset import DataSet
from transom.engine.runs.folder import LAST, RunFolder
from transom.models.folder import CONFIG, read_spec
from transom.models.spec import ModelSpec


def stored_spec(folder: RunFolder) -> ModelSpec | None:
    """Only its models hold the spec, once it has saved one."""
    return read_spec(folder.path / LAST) if (folder.path / LAST / CONFIG).exists() else None


def check_same_data(folder: RunFolder, stored: dict[str, Any], data: DataSet) -> None:
    """It has one digest, of the images' names, sizes and labels."""
    digest = hashlib.sha256(json.dumps(data.classes).encode())
    for sample in (*data.splits["train"], *data.splits["val"]):
        labels = sample.label, sample.pixels, [(each.label, each.box) for each in sample.objects]
        digest.update(os.fsencode(sample.name.rpartition(os.sep)[2]) + repr((sample.shape, labels)).encode())
    if digest.hexdigest() != stored["request"]["data"]:
        mend = f"To go on from its weights, give --model {folder.path} with another --out"
        raise folder.holds_another(f"other images or labels. {mend}")

"""A head's stored weights, and starting a new head from them."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

from transom.console import log
from transom.errors import FileError
from transom.models.weights import read_tensors
from transom.tasks.detect.anchor_free.network import AnchorFree

HEAD_VERSION = 1
SHIPPED = {"coco": Path(__file__).with_name("coco.safetensors")}
HEAD_KEY, _CLASS_ROWS = "transom_head", ("class_logits.weight", "class_logits.bias")
_START_SILENT = ("refiner.", "mask.shortcut.", "mask.overview.")  # so a stored head may lack them
_READS_BACKBONE = re.compile(r"\.(norms|laterals?|detail)\.")
# Other data sets' words for COCO's classes.
_SYNONYMS = {"pedestrian": "person", "people": "person", "aeroplane": "airplane", "motorbike": "motorcycle"}
_SYNONYMS |= {"sofa": "couch", "tvmonitor": "tv"}


def _read_head(path: Path) -> tuple[dict[str, Tensor], list[str]]:
    tensors = read_tensors(path)
    with safe_open(path, "pt") as file:
        about = json.loads((file.metadata() or {}).get(HEAD_KEY, "{}"))
    if about.get("version") != HEAD_VERSION:
        raise FileError(path, f"head version {about.get('version')}; this transom reads version {HEAD_VERSION}")
    return {name: x.float() for name, x in tensors.items()}, about["classes"]


def _row_of(name: str, known: Sequence[str]) -> int | None:
    """Letter case, spacing and a plural's s do not count."""

    def letters(text: str) -> str:
        return "".join(filter(str.isalnum, text.casefold()))

    rows = {letters(each): row for row, each in enumerate(known)}
    forms = [letters(name), letters(name).removesuffix("s")]
    return next((rows[form] for form in (*forms, *map(_SYNONYMS.get, forms)) if form in rows), None)


def start_from(network: AnchorFree, classes: Sequence[str], source: str) -> None:
    """Take all of a stored head that fits. Only the layers that read the backbone may differ, and those stay new.

    A class that the stored head knows starts from its row, and any other from the mean of all rows.
    """
    tensors, known = _read_head(SHIPPED.get(source, Path(source)))
    rows, own = [_row_of(name, known) for name in classes], network.state_dict()
    for name in _CLASS_ROWS:
        stored = tensors[name]
        if len(stored) == 1:  # it finds objects of any class
            rows = [None for _ in rows]
        chosen = torch.stack([stored.mean(0) if row is None else stored[row] for row in rows])
        tensors[name] = chosen.mean(0, keepdim=True) if network.namer else chosen
    head = {name: x for name, x in own.items() if not name.startswith(("backbone.", "namer."))}
    fitting = {name: tensors[name] for name, x in head.items() if name in tensors and tensors[name].shape == x.shape}
    absent = {name for name in head if name not in tensors and name.startswith(_START_SILENT)}
    if any(not _READS_BACKBONE.search(name) for name in head.keys() - fitting.keys() - absent):
        if source not in SHIPPED:
            raise FileError(source, "holds a head of another shape; give its head_width, head_convs and group_norm")
        log.info("the head starts from random weights: the pretrained one has another shape")
        return
    network.load_state_dict(own | fitting)
    log.info("the head starts from the %s weights", source)

import os
from functools import partial

import pytest
import torch
from filelock import FileLock
from hypothesis import settings

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # before Triton is first imported

import transom
from tests.helpers import TINY, class_folders, coco_set, mask_folders, striped_set, train_tiny, write
from transom.fast import compile_kernels
from transom.files import read_json

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def compiled():
    """With a cold cache, the first small passes would take the plain layers, and results would depend on the order."""
    compile_kernels()


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch):
    torch.manual_seed(0)
    cache = tmp_path_factory.getbasetemp() / "cache"
    monkeypatch.setattr("transom.data.formats.parquet.cache_folder", lambda: cache)


@pytest.fixture(scope="session")
def small_backbone(tmp_path_factory):
    """A model folder to start from, as from pretrained weights. Its random features tell colours apart."""
    folder = tmp_path_factory.mktemp("backbone") / "model"
    torch.manual_seed(0)
    transom.save_model(transom.create_model("win_tiny", num_classes=0, **TINY), folder)
    return folder


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """`trained(task)` gives the data, run folder and result of a small model that has learnt that task.

    `retinanet` and `mask_rcnn` are the detection tasks with the papers' heads.
    """
    detector = {"image_size": 64, "epochs": 35, "batch_size": 2, "photometric": 0, "lr": 1e-3}
    detector |= {"head_width": 32, "head_convs": 1}
    boxes = partial(coco_set, masks=False)
    plans = {
        "classify": (class_folders, {"epochs": 6}),
        "tag": (striped_set, {"task": "tag", "epochs": 10, "lr": 3e-4}),
        "segment": (
            mask_folders,
            {"model": "lgvit_tiny", "image_size": 64, "epochs": 20, "head_width": 48, "lr": 2e-3, "head_lr_scale": 10},
        ),
        "detect": (boxes, detector | {"model": "lgvit_tiny", "head_lr_scale": 8}),
        "instances": (coco_set, detector | {"regions": 16, "head_lr_scale": 3}),
        "retinanet": (boxes, detector | {"head_kind": "anchors"}),
        "mask_rcnn": (coco_set, detector | {"head_kind": "anchors", "regions": 32, "proposals": 100}),
    }
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared

    def get(task):
        (make, values), root = plans[task], shared / f"trained-{task}"
        with FileLock(shared / f"{task}.lock"):  # the first worker trains it for all
            if not (root / "result.json").exists():
                result = train_tiny(make(root / "data"), root / "run", **{"evaluations": 2} | values)
                write(root / "result.json", result)
        return root / "data", root / "run", read_json(root / "result.json")

    return get

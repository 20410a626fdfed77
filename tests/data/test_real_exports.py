import math

import pytest

import transom
from tests.helpers import SHARED, needs_real_data, train_tiny


@needs_real_data
@pytest.mark.parametrize(
    "folder, task, classes, images",
    [
        ("ADEChallengeData2016", "segment", 150, 6),
        ("voc-masks", "segment", 21, 8),
        ("coco", "instances", 80, 9),  # the shipped head saw 7 of its 10 validation photos, so one more is set aside
        ("roboflow-coco", "instances", 10, 4),
        ("roboflow-yolo", "instances", 1, 4),  # its validation images are copies of training ones
        ("labelstudio-coco", "detect", 6, 8),
        ("voc-boxes", "detect", 3, 16),
    ],
)
def test_check_and_train_read_it_as_it_lies(folder, task, classes, images, tmp_path):
    data = SHARED / "formats" / folder
    found = transom.check(data)
    assert (found["task"], len(found["classes"]), found["splits"]["train"]["images"]) == (task, classes, images)
    smaller = {"short_side": 64} if task == "segment" else {}
    result = train_tiny(data, tmp_path, image_size=64, epochs=None, steps=2, batch_size=2, head_width=16, **smaller)
    # Random weights have seen none of COCO's photos.
    assert result["images"] == (10 if folder == "coco" else found["splits"]["val"]["images"])
    assert math.isfinite(result["miou" if task == "segment" else "box_ap"])

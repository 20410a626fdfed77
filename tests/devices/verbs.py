"""The verbs that follow training, on a card. The fake card and a real one go through the same calls."""

import pytest

import transom
from tests.helpers import class_folders, coco_set, mask_folders, noise, striped_set
from tests.inspection.parts import mvtec
from tests.tracking.clips import clip, square, steady

DATA = {
    "classify": class_folders,
    "tag": striped_set,
    "segment": mask_folders,
    "detect": coco_set,
    "instances": coco_set,
    "anomaly": mvtec,
}
ON_CARD = {"device": "cuda", "precision": "fp32"}
ON_CPU = {"device": "cpu", "precision": "fp32"}


def compare_shrink_and_explain(data, run, out):
    on_cpu = transom.evaluate(run, data, **ON_CPU)
    score = pytest.approx(on_cpu[on_cpu["metric"]], abs=2)
    values = {"steps": 1, "views": 12, "speedup": 1.2, "workers": 0}
    assert transom.shrink(run, data, out / "small", set=values | ON_CARD)["before"]["score"] == score
    assert transom.compare([run, out / "small"], data, **ON_CARD)["models"][0]["score"] == score
    assert len(transom.explain(run, noise(), out=out / "why", device="cuda")["explanations"]) == 1


def track(run, out):
    video = clip(out / "clip.mov", lambda seconds: [square(40 + 80 * seconds, 45)], steady(0.5))
    on_card, on_cpu = (transom.predict(run, video, track=True, **place) for place in (ON_CARD, ON_CPU))
    assert [len(frame.objects) for frame in on_card] == [len(frame.objects) for frame in on_cpu]
    assert len(on_card) == 5

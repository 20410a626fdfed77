"""Models with a bank, as ONNX files."""

import pytest

import transom
from tests.inspection.parts import draw, part


def test_an_end_to_end_file_on_a_timm_backbone_finds_a_defect_in_tiles(tmp_path):
    onnxruntime, shape = pytest.importorskip("onnxruntime"), (96, 700)
    good, values = draw(tmp_path / "good", 8, 0, shape=shape), {"bank_size": 256, "scale": 1}
    transom.train(good, tmp_path / "run", model="test_resnet", from_scratch=True, task="anomaly", set=values)
    transom.export(tmp_path / "run", file := tmp_path / "model.onnx", end_to_end=True)
    for spot in (None, (40, 600)):
        pixels, _ = part(9, shape, spot)
        ours, theirs = (transom.load(each).predict([pixels])[0] for each in (tmp_path / "run", file))
        score, anomalous, heat = onnxruntime.InferenceSession(file).run(None, {"image": pixels})
        assert ours.anomalous == theirs.anomalous == anomalous == bool(spot) and heat.shape == (6, 44)
        assert [theirs.score, score] == pytest.approx([ours.score] * 2, abs=0.02)

"""Models with a bank, as ONNX files."""

import pytest
import torch

import transom
from tests.inspection.parts import draw, part
from transom.api.sources import blank_network
from transom.models.folder import write_folder
from transom.models.spec import ModelSpec


def test_an_end_to_end_file_on_a_timm_backbone_finds_a_defect_in_tiles(tmp_path):
    onnxruntime, shape = pytest.importorskip("onnxruntime"), (96, 700)
    good, values = draw(tmp_path / "good", 8, 0, shape=shape), {"bank_size": 256, "scale": 1}
    transom.train(good, tmp_path / "run", model="test_resnet", from_scratch=True, task="anomaly", set=values)
    transom.export(tmp_path / "run", file := tmp_path / "model.onnx", end_to_end=True)
    for spot in (None, (40, 600)):
        pixels, _ = part(9, shape, spot)
        ours = transom.load(tmp_path / "run", precision="fp32").predict([pixels])[0]  # as the file computes
        theirs = transom.load(file).predict([pixels])[0]
        score, anomalous, heat = onnxruntime.InferenceSession(file).run(None, {"image": pixels})
        assert ours.anomalous == theirs.anomalous == anomalous == bool(spot) and heat.shape == (6, 44)
        assert [theirs.score, score] == pytest.approx([ours.score] * 2, abs=0.02)


def test_a_classifier_with_a_bank_keeps_its_answers_in_a_file(tmp_path):
    pytest.importorskip("onnxruntime")
    spec = ModelSpec(architecture="test_resnet", classes=["whole", "worn"], head={"rare_class": 1})
    _, network = blank_network(spec)
    network.bank.fill(list(torch.randn(8, 4, 4, network.backbone.widths[2])), range(8))
    network.gain.fill_(1), network.weight.normal_(0, 0.1)
    write_folder(tmp_path / "model", spec, network.state_dict())
    transom.export(tmp_path / "model", tmp_path / "model.onnx", size=224)
    ours, theirs = (transom.load(tmp_path / name).predict([part(0)[0]])[0] for name in ("model", "model.onnx"))
    assert ours.prediction.scores == pytest.approx(theirs.prediction.scores, abs=0.02)
    assert 0.51 < ours.prediction.scores[0] < 0.9999

"""Exporting timm's backbones."""

import pytest
import torch

import transom
from tests.helpers import noise
from transom.api.sources import blank_network
from transom.models.folder import write_folder
from transom.models.spec import ModelSpec, Preprocessing


def stored(folder, architecture, task="classify", size=64, **head):
    """A model folder whose every weight matters: timm starts the last norm of each branch at zero."""
    preprocessing = Preprocessing(size=size)
    spec = ModelSpec(architecture=architecture, task=task, classes=["a", "b"], head=head, preprocessing=preprocessing)
    _, network = blank_network(spec)
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    write_folder(folder, spec, network.state_dict())
    return folder


@pytest.mark.parametrize("architecture, task", [("test_vit", "classify"), ("test_resnet", "segment")])
@torch.no_grad()
def test_a_file_takes_every_size(architecture, task, tmp_path):
    model = stored(tmp_path / "model", architecture, task, **{"head_width": 8} if task == "segment" else {})
    transom.export(model, path := tmp_path / "model.onnx")
    images = torch.randn(2, 3, 75, 130)
    ours, theirs = transom.load(model, device="cpu", precision="fp32").run(images), transom.load(path).run(images)
    torch.testing.assert_close(ours, {name: theirs[name] for name in ours}, atol=1e-3, rtol=0)


def test_a_model_of_one_size_is_told_to_fix_it_and_then_exports(tmp_path):
    model, path = stored(tmp_path / "model", "test_vit", size=160), tmp_path / "model.onnx"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("transom.models.timm_models._ANY_SIZE", ())  # as for a ViT that cannot pad its input
        with pytest.raises(transom.InputError, match=r"test_vit cannot be exported for .* every size .*--size 160x160"):
            transom.export(model, path)
        with pytest.raises(transom.InputError, match="cannot be exported at --size 70x70"):
            transom.export(model, path, size=70)
        assert not path.exists()
        transom.export(model, path, size="160x160")
    ours, theirs = (each.predict([noise()])[0] for each in (transom.load(model, precision="fp32"), transom.load(path)))
    assert ours.prediction.scores == pytest.approx(theirs.prediction.scores, abs=1e-3)


def test_int8_is_refused_where_it_would_change_nothing(tmp_path):
    with pytest.raises(transom.InputError, match=r"--int8 .* has none"):
        transom.export(stored(tmp_path / "model", "test_efficientnet"), tmp_path / "model.onnx", size=64, int8=True)

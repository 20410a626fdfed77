import runpy

import pytest

from tests.helpers import ROOT


@pytest.mark.parametrize(
    "name, printed",
    [
        ("timm_models", "['glass', 'metal', 'paper'] True"),
        ("smp_encoder", "(2, 4, 96, 128)"),
        ("transformers_backbone", "[(1, 192, 12, 16), (1, 384, 6, 8), (1, 768, 3, 4)]"),
        ("torchvision_detector", "['loss_box_reg', 'loss_classifier', 'loss_objectness', 'loss_rpn_box_reg']"),
    ],
)
def test_example_runs_on_pretrained_weights(name, printed, capsys, monkeypatch):
    from transom.models import registration

    loaded, load = [], registration.pretrained_backbone
    monkeypatch.setattr(registration, "pretrained_backbone", lambda *a, **k: loaded.append(1) or load(*a, **k))
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert capsys.readouterr().out.strip() == printed and loaded

"""What recipe keys do to the weights, against the arithmetic that defines them."""

import pytest
import torch
import torch.nn.functional as F

from tests.engine.helpers import history, on_call
from tests.helpers import class_folders, mask_folders, train_tiny, weights
from transom.engine.steps.stepper import Stepper
from transom.tasks.segment.objective import MaskObjective

PLAIN = {"epochs": None, "warmup_share": 0, "weight_decay": 0, "clip": None, "precision": "fp32", "device": "cpu"}
UPERNET = PLAIN | {"head_kind": "upernet", "head_width": 16}


@pytest.fixture
def states(monkeypatch):
    """The trained network's state before the first step, and after each."""
    seen, step = [], Stepper.step

    def recorded(stepper, *arguments, **keywords):
        if not seen:
            seen.append({name: x.clone() for name, x in stepper.network.state_dict().items()})
        loss = step(stepper, *arguments, **keywords)
        seen.append({name: x.clone() for name, x in stepper.network.state_dict().items()})
        return loss

    monkeypatch.setattr(Stepper, "step", recorded)
    return seen


def test_layer_decay_and_head_lr_scale_set_each_layers_rate(states, tmp_path):
    """Adam's first step moves a weight by its rate."""
    values = PLAIN | {"steps": 1, "lr": 1e-2, "layer_decay": 0.5, "head_lr_scale": 3}
    train_tiny(class_folders(tmp_path / "data"), tmp_path / "run", **values)
    blocks = ["layers.3.blocks.0", "layers.2.blocks.0", "layers.1.blocks.0", "layers.0.blocks.1", "layers.0.blocks.0"]
    rates = {f"{block}.mlp.fc2.weight": 1e-2 * 0.5**above for above, block in enumerate(blocks)}
    rates |= {"patch_embed.proj.weight": 1e-2 / 32, "norm.weight": 1e-2, "head.fc.weight": 3e-2}
    moved = {name: float((states[1][name] - states[0][name]).abs().max()) for name in rates}
    assert moved == pytest.approx(rates, rel=1e-2)


@pytest.mark.parametrize("head_optimizer", ["adamw", "muon"])
def test_muon_takes_the_heads_hidden_kernels_and_adamw_the_rest(head_optimizer, states, tmp_path):
    values = UPERNET | {"steps": 1, "lr": 1e-3, "head_lr_scale": 4, "image_size": 64}
    train_tiny(mask_folders(tmp_path / "data"), tmp_path / "run", head_optimizer=head_optimizer, **values)
    moved = {name: (states[1][name] - x) / 4e-3 for name, x in states[0].items() if name.startswith("head.")}
    for name in ("head.classifier.1.weight", "head.fuse.1.bias"):
        assert float(moved[name].abs().max()) == pytest.approx(1, rel=1e-2)
    kernel = moved["head.fuse.0.weight"].flatten(1)
    if head_optimizer == "adamw":
        assert float(kernel.abs().median()) == pytest.approx(1, rel=1e-2)
    else:
        spectrum = torch.linalg.svdvals(kernel) / (0.2 * kernel.shape[1] ** 0.5)
        assert 0.6 < spectrum.min() < spectrum.max() < 1.3


def test_in_fp16_an_overflow_in_one_optimisers_gradients_stops_both(tmp_path, monkeypatch):
    steps, accumulate = [], Stepper.accumulate

    def overflowing(stepper, index, *arguments):
        stepper.precision = "fp32"  # the scaler is what is tested, and a CPU's fp16 is slow
        steps.append((stepper.scaler.get_scale(), [x.clone() for x in stepper.network.parameters()]))
        loss = accumulate(stepper, index, *arguments)
        if index == 0:
            stepper.network.head.classifier[1].bias.grad.fill_(torch.inf)
        return loss

    monkeypatch.setattr(Stepper, "accumulate", overflowing)
    values = UPERNET | {"steps": 3, "clip": 5, "precision": "fp16", "head_optimizer": "muon"}
    train_tiny(mask_folders(tmp_path / "data"), tmp_path / "run", **values)
    (scale, first), (lowered, second), (_, third) = steps
    assert lowered == scale / 2 and all(map(torch.equal, first, second)) and not all(map(torch.equal, second, third))


def test_with_ema_the_saved_weights_are_the_moving_average(states, tmp_path):
    train_tiny(mask_folders(tmp_path / "data"), tmp_path / "run", **UPERNET, steps=4, ema=0.2)
    average = {name: x.double() for name, x in states[0].items() if x.is_floating_point()}
    for decay, state in zip((1 / 10, 2 / 11, 0.2, 0.2), states[1:], strict=True):
        average = {name: decay * x + (1 - decay) * state[name] for name, x in average.items()}
    saved = {name: x.double() for name, x in weights(tmp_path / "run/last").items() if name in average}
    torch.testing.assert_close(saved, average, atol=1e-6, rtol=1e-5)
    assert not torch.allclose(saved["head.fuse.0.weight"], states[-1]["head.fuse.0.weight"].double(), atol=1e-6)


@pytest.mark.parametrize("spacing", [1, 3])
def test_class_weights_weigh_each_pixels_loss(spacing, tmp_path, monkeypatch):
    outputs, loss = [], MaskObjective.loss

    def watched(objective, network, backbone, batch):
        with network.head.register_forward_hook(lambda _, __, out: outputs.append(out.detach())):
            return loss(objective, network, backbone, batch)

    monkeypatch.setattr(MaskObjective, "loss", watched)
    calls = on_call(monkeypatch, MaskObjective, "loss")
    values = UPERNET | {"steps": 1, "auxiliary_weight": 0, "dice_weight": 0, "class_weights": [1, 9, 2]}
    train_tiny(mask_folders(tmp_path / "data"), tmp_path / "run", loss_spacing=spacing, **values)
    ids, logits = calls[0][3][1].long(), F.interpolate(outputs[0], scale_factor=4, mode="bilinear")
    centres = torch.arange(ids.shape[1] // spacing) * spacing + spacing // 2
    ids, logits = (x[..., centres, :][..., centres] for x in (ids, logits))
    each = F.cross_entropy(logits, ids, ignore_index=255, reduction="none")
    expected = (each[ids == 0].sum() + 9 * each[ids == 1].sum() + 2 * each[ids == 2].sum()) / ids.numel()
    assert history(tmp_path / "run")[1]["loss"] == pytest.approx(float(expected), rel=1e-4)


@pytest.mark.parametrize("stages", range(5))
def test_frozen_stages_stay_as_they_were_and_the_rest_trains(stages, states, tmp_path):
    train_tiny(class_folders(tmp_path / "data"), tmp_path / "run", epochs=None, steps=2, frozen_stages=stages)
    parts = ["patch_embed", *(f"layers.{stage}" for stage in range(4)), "norm", "head"]
    changed = [name for name, x in states[0].items() if not torch.equal(x, states[-1][name])]
    assert [part for part in parts if any(name.startswith(part) for name in changed)] == parts[stages + bool(stages) :]

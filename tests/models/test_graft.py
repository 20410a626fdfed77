import shutil

import pytest
import timm
import torch
from safetensors.torch import save_file

import transom
from tests.helpers import noise, save, snapshot, weights
from transom.api import graft as graft_module
from transom.models import pretrained, swin_weights
from transom.models.attention_probe import attention_shares, recorded_qkv
from transom.models.graft.copying import copy_swin
from transom.models.graft.fit import Fit
from transom.models.graft.patch import apply_patch, read_patch, write_patch

SIZE = {"embed_dim": 32, "depths": [2, 1, 1, 1]}
QUICK = {"steps": 4, "batch_size": 2, "image_size": 64, "rank": 4}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    root = tmp_path_factory.mktemp("graft")
    torch.manual_seed(0)
    swin = timm.create_model("swin_tiny_patch4_window7_224", **SIZE, num_heads=(1, 2, 4, 8), num_classes=5)
    for name, parameter in swin.named_parameters():  # as it starts, a Swin hardly uses its attention
        parameter.data *= 100 if "table" in name else 3 if parameter.ndim == 2 else 1
    save_file(swin.state_dict(), root / "swin.safetensors")
    for index in range(10):
        save(root / "photos" / f"{index}.jpg", noise(70, 80, index, colour=(25 * index, 90, 250 - 25 * index)))
    return root / "swin.safetensors", root / "photos"


@pytest.mark.parametrize(
    "name, options",
    [
        ("win_small", {"conv": "plain", "kernel_size": 3}),
        ("win_base", {"conv": "early", "pos": "rpe", "shift": True}),
        ("lgvit_tiny", {}),
        ("lgvit_tiny", {"pos": "rpb", "geometry": "coco", "blocks": ["global", "local"]}),
    ],
)
def test_the_patch_rebuilds_the_folders_weights(name, options, inputs, tmp_path):
    with torch.no_grad():  # as a notebook may have left it
        result = transom.graft(inputs[0], name, inputs[1], tmp_path, set=SIZE | QUICK | options)
    model, patch = transom.create_model(tmp_path), read_patch(tmp_path / "patch.safetensors")
    swin = swin_weights.read_swin(inputs[0])
    torch.testing.assert_close(apply_patch(copy_swin(swin.tensors, model), patch.tensors), weights(tmp_path))
    assert patch.about["swin_sha256"] == swin.sha256
    assert result["kl"] < 0.1


def test_fitting_helps_and_resumes_exactly(inputs, tmp_path, monkeypatch):
    def graft(out, **values):
        return transom.graft(
            inputs[0], "win_tiny", inputs[1], tmp_path / out, set=SIZE | QUICK | {"steps": 30} | values
        )

    assert graft("whole")["kl"] < 0.7 * graft("unfitted", steps=0)["kl"]
    further = transom.graft(
        inputs[0], "win_tiny", inputs[1], tmp_path / "more", start=tmp_path / "whole", set=SIZE | QUICK | {"steps": 0}
    )
    assert further["kl"] == graft("whole")["kl"]
    advance = Fit.advance

    def interrupted(fit, photos):
        if fit.step == 11:
            raise KeyboardInterrupt
        return advance(fit, photos)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Fit, "advance", interrupted)
        patch.setattr(graft_module, "_CHECKPOINT_SECONDS", 0)
        graft("broken")
    assert graft("broken")["resumed_from"] == 11
    torch.testing.assert_close(weights(tmp_path / "broken"), weights(tmp_path / "whole"), atol=0, rtol=0)
    before = snapshot(tmp_path / "whole")
    with pytest.raises(transom.InputError, match="another graft"):
        graft("whole", pos="none")
    assert {p: v[0] for p, v in snapshot(tmp_path / "whole").items()} == {p: v[0] for p, v in before.items()}


def test_the_fit_keeps_pooled_keys_in_use(inputs, tmp_path):
    def share(wanted):
        values = SIZE | QUICK | {"steps": 30, "lr": 0.01, "pooled_share": wanted}
        transom.graft(inputs[0], "lgvit_tiny", inputs[1], tmp_path / str(wanted), set=values)
        model = transom.create_model(tmp_path / str(wanted)).eval()
        with recorded_qkv(model) as recorded:
            model(next(graft_module.centre_crops(sorted(inputs[1].iterdir()), 64)))
        return max(attention_shares(layer, qkv)["pooled"] for layer, qkv in recorded.items())

    assert share(0.9) > share(0) + 0.2


@torch.no_grad()
def test_the_convolution_takes_swins_neighbour_order(inputs):
    swin, student = (
        transom.create_model("swin_tiny", **SIZE, num_classes=5),
        transom.create_model("lgvit_tiny", **SIZE, num_classes=5),
    )
    for parameter in swin.layers[1].downsample.parameters():
        parameter.normal_()
    student.load_state_dict(copy_swin(swin.state_dict(), student), strict=False)
    x = torch.nn.functional.layer_norm(torch.randn(1, 6, 8, 32), [32])  # here the two norms agree
    torch.testing.assert_close(student.layers[1].downsample(x), swin.layers[1].downsample(x), atol=1e-3, rtol=1e-3)


def test_microsofts_checkpoint_layout_reads_the_same(inputs, tmp_path):
    from safetensors.torch import load_file

    original = {"layers.0.blocks.0.attn.relative_position_index": torch.zeros(49, 49)}
    for name, tensor in load_file(inputs[0]).items():
        if "downsample" in name:
            name = f"layers.{int(name[7]) - 1}{name[8:]}"
        original[name.replace("head.fc", "head")] = tensor
    torch.save({"model": original}, tmp_path / "swin.pth")
    torch.testing.assert_close(*(swin_weights.read_swin(path).tensors for path in (tmp_path / "swin.pth", inputs[0])))


@pytest.mark.parametrize(
    "name, options, command",
    [
        ("win_small", {}, "transom graft swin_small_patch4_window7_224.ms_in1k --to win_small --photos PHOTOS"),
        ("win_tiny", {"pos": "rpe"}, "--out win_tiny --set pos=rpe"),
        ("lgvit_tiny", {"blocks": ("local", "local")}, "--set blocks=local,local"),
    ],
)
def test_missing_weights_give_the_graft_command(name, options, command):
    with pytest.raises(transom.InputError, match=command):
        transom.create_model(name, pretrained=True, **options)


def test_no_network_and_no_cache_gives_one_message(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(transom.InputError, match=r"Download https://huggingface.co/timm/.* save it as") as error:
        transom.create_model("win_tiny", pretrained=True, cache_dir=tmp_path)
    assert str(tmp_path) in str(error.value)


def test_another_swin_file_or_patch_version_is_refused(inputs, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (folder := tmp_path / "hub" / "checkpoints").mkdir(parents=True)
    shutil.copy(inputs[0], folder / "swin_tiny_patch4_window7_224.ms_in1k.safetensors")
    with pytest.raises(transom.InputError, match="SHA-256"):
        transom.create_model("win_tiny", pretrained=True)
    patch = read_patch(pretrained.PATCHES / "win_tiny.safetensors")
    write_patch(tmp_path / "newer", patch._replace(about={"version": 2}))
    with pytest.raises(transom.InputError, match="version 2"):
        read_patch(tmp_path / "newer")


@pytest.mark.parametrize("name", ["win_tiny", "lgvit_tiny"])
def test_shipped_weights_name_the_cat(name):
    assert (pretrained.PATCHES / f"{name}.safetensors").stat().st_size <= 8_000_000
    best = transom.demo(name).top[0]
    assert "cat" in best["label"] and best["score"] > 0.3
    options = {"geometry": "coco"} if name == "lgvit_tiny" else {}
    model = transom.create_model(name, pretrained=True, num_classes=2, in_chans=1, drop_path_rate=0.3, **options)
    assert model(torch.randn(1, 1, 64, 64)).shape == (1, 2)

import shutil
import signal
from pathlib import Path

import pytest
import torch

import transom
from benchmarks.attention import attention_shares
from tests.engine.helpers import on_call, random_swin
from tests.helpers import class_folders, noise, save, snapshot, weights
from transom.data.photos import readable_photos
from transom.engine.graft.views import centre_crops, varied_batch
from transom.files import read_json
from transom.models import pretrained, swin_weights
from transom.models.attention_probe import recorded_qkv
from transom.models.graft.copying import copy_swin
from transom.models.graft.dino import DinoMatch, Readout
from transom.models.graft.fit import Fit
from transom.models.graft.patch import apply_patch, read_patch, write_patch
from transom.models.graft.settings import FitSettings
from transom.models.spec import Preprocessing
from transom.tasks.pixels import seed_everything

SIZE = {"embed_dim": 32, "depths": [2, 1, 1, 1]}
QUICK = {"steps": 4, "batch_size": 2, "image_size": 64, "rank": 4}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    root = tmp_path_factory.mktemp("graft")
    random_swin(root / "swin.safetensors")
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
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        on_call(patch, Fit, "advance", {11: lambda: signal.raise_signal(signal.SIGINT)})
        graft("broken")
    assert graft("broken", workers=1)["resumed_from"] == 11
    torch.testing.assert_close(weights(tmp_path / "broken"), weights(tmp_path / "whole"), atol=0, rtol=0)
    before = snapshot(tmp_path / "whole")
    with pytest.raises(transom.InputError, match="another graft"):
        graft("whole", pos="none")
    assert {p: v[0] for p, v in snapshot(tmp_path / "whole").items()} == {p: v[0] for p, v in before.items()}


def test_a_patch_is_fitted_further_at_a_higher_rank_with_its_first_stages_kept(inputs, tmp_path):
    def graft(out, start=(), **values):
        earlier = [tmp_path / name for name in start]
        transom.graft(inputs[0], "win_tiny", inputs[1], tmp_path / out, start=earlier, set=SIZE | QUICK | values)
        return weights(tmp_path / out)

    first = graft("first")
    torch.testing.assert_close(graft("wide", ["first"], rank=8, steps=0), first)
    torch.testing.assert_close(graft("mean", ["first", "wide"], steps=0), first)
    further = graft("further", ["first"], rank=8, frozen_stages=2)
    changed = {name.split(".blocks")[0] for name in first if "blocks" in name and not first[name].equal(further[name])}
    assert changed == {"layers.2", "layers.3"} and first["patch_embed.proj.weight"].equal(
        further["patch_embed.proj.weight"]
    )
    patch = read_patch(tmp_path / "further/patch.safetensors").tensors
    ups = [patch[f"layers.{stage}.blocks.0.mlp.fc1.weight:up"] for stage in range(4)]
    assert [int(up.any(0).sum()) for up in ups] == [up.shape[1] for up in ups] == [4, 4, 8, 8]


def test_a_readout_finds_a_linear_map():
    torch.manual_seed(0)
    readout, true = Readout(6, 3), torch.nn.Linear(6, 3).requires_grad_(False)
    assert not readout(torch.randn(4, 6)).any()
    for x in torch.randn(10, 200, 6):
        readout.note(x, true(x))
    x = torch.randn(50, 6)
    assert (readout(x) - true(x)).norm() < 0.05 * true(x).norm()


def test_changed_photos_are_another_graft_and_a_lost_one_is_done_without(inputs, tmp_path, monkeypatch):
    folders = [shutil.copytree(inputs[1], tmp_path / name) for name in ("first", "second")]

    def graft():
        return transom.graft(inputs[0], "win_tiny", folders, tmp_path / "out", set=SIZE | QUICK)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        on_call(patch, Fit, "advance", {2: lambda: signal.raise_signal(signal.SIGTERM)})
        graft()
    (folders[0] / "3.jpg").unlink()
    assert graft() | {"agreement": 0, "kl": 0} == {"images": 2, "agreement": 0, "kl": 0, "steps": 4, "resumed_from": 2}
    assert "--photos first --photos second" in read_patch(tmp_path / "out/patch.safetensors").about["command"]
    save(folders[1] / "4.jpg", noise(70, 80, seed=99))
    with pytest.raises(transom.InputError, match=r"another graft, .* second/4\.jpg has changed"):
        graft()


def test_varied_input_has_the_sizes_and_the_grey_that_were_asked_for():
    photos = [torch.from_numpy(noise(seed=seed, colour=(200, 30, 30))).permute(2, 0, 1) for seed in range(8)]
    settings, statistics = FitSettings(image_size=32, max_size=96, grey=1, mosaics=0.5), Preprocessing()
    seed_everything(0)
    batches = [varied_batch(photos, settings) for _ in range(20)]
    assert {tuple(batch.shape) for batch in batches} == {(8, 3, 32, 32), (2, 3, 64, 64), (1, 3, 96, 96)}
    for batch in batches:
        pixels = batch.permute(0, 2, 3, 1) * torch.tensor(statistics.std) + torch.tensor(statistics.mean)
        assert pixels.std(3).max() < 1e-5


def test_a_second_teacher_is_learnt_from_and_resumes_exactly(inputs, tmp_path, monkeypatch):
    from transformers import Dinov2Config, Dinov2Model

    config = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=56)
    Dinov2Model(config).save_pretrained(tmp_path / "dino")
    losses, forward = [], DinoMatch.forward
    monkeypatch.setattr(DinoMatch, "forward", lambda *arguments: losses.append(forward(*arguments)) or losses[-1])

    def graft(out, weight=1):
        values = SIZE | QUICK | {"steps": 12, "dino": str(tmp_path / "dino"), "dino_weight": weight}
        transom.graft(inputs[0], "win_tiny", inputs[1], tmp_path / out, set=values)
        return (tmp_path / out / "model.safetensors").read_bytes()

    whole = graft("whole")
    assert losses[-1] < 0.9 * losses[0] and whole != graft("swin-alone", 0)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        on_call(patch, Fit, "advance", {5: lambda: signal.raise_signal(signal.SIGTERM)})
        graft("broken")
    assert graft("broken") == whole


@pytest.fixture
def small_swins(inputs, tmp_path, monkeypatch):
    """Random teachers, where the public ones would be."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (folder := tmp_path / "hub" / "checkpoints").mkdir(parents=True)
    for size in ("tiny", "small"):
        shutil.copy(inputs[0], folder / f"swin_{size}_patch4_window7_224.ms_in1k.safetensors")


@pytest.mark.parametrize("model, options", [("win_small", {}), ("win_tiny", {"pos": "rpe"})])
def test_train_grafts_by_itself_where_no_weights_ship(model, options, small_swins, tmp_path, capsys):
    data, values = class_folders(tmp_path / "data"), SIZE | options | {"graft_steps": 2, "steps": 1, "lr": 1e-12}
    values |= {"shortcut": False}  # a part of the head
    assert transom.train(data, tmp_path / "run", model=model, image_size=32, set=values)["top1"] > 85
    assert "first grafted from Swin on the training images" in capsys.readouterr().err
    grafted, trained = weights(tmp_path / "run/graft"), weights(tmp_path / "run/last")
    torch.testing.assert_close(*({k: x for k, x in each.items() if "head." not in k} for each in (grafted, trained)))
    record = read_json(tmp_path / "run/graft/graft.json")
    assert record["request"]["photos"] + record["result"]["images"] == 18  # and no validation image


@pytest.mark.parametrize("damage, is_used", [(0, True), (3, False)])
def test_trains_own_graft_starts_from_the_shipped_patch_only_where_that_helps(
    damage, is_used, inputs, small_swins, tmp_path, monkeypatch, capsys
):
    data = class_folders(tmp_path / "data")
    fit = SIZE | QUICK | {"steps": 30 * is_used, "image_size": 32, "batch_size": 4}
    transom.graft(inputs[0], "win_tiny", data / "train", tmp_path / "shipped", set=fit)
    patch = read_patch(tmp_path / "shipped/patch.safetensors")
    tensors = {name: x + damage * torch.randn_like(x) for name, x in patch.tensors.items()}
    write_patch(tmp_path / "win_tiny.safetensors", patch._replace(tensors=tensors))
    monkeypatch.setattr("transom.engine.graft.plan.PATCHES", tmp_path)
    values = SIZE | {"kernel_size": 5, "graft_steps": 1, "steps": 1}
    transom.train(data, tmp_path / "run", image_size=32, set=values)
    assert ("starts from the patch that ships" in capsys.readouterr().err) == is_used


def test_the_fit_keeps_pooled_keys_in_use(inputs, tmp_path):
    def share(wanted):
        values = SIZE | QUICK | {"steps": 30, "lr": 0.01, "pooled_share": wanted}
        transom.graft(inputs[0], "lgvit_tiny", inputs[1], tmp_path / str(wanted), set=values)
        model = transom.create_model(tmp_path / str(wanted)).eval()
        with recorded_qkv(model) as recorded:
            model(next(centre_crops(readable_photos(inputs[1]), Preprocessing(size=64))))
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


def test_another_swin_file_or_patch_version_is_refused(small_swins, tmp_path):
    with pytest.raises(transom.InputError, match="SHA-256"):
        transom.create_model("win_tiny", pretrained=True)
    patch = read_patch(pretrained.PATCHES / "win_tiny.safetensors")
    write_patch(tmp_path / "newer", patch._replace(about={"version": 2}))
    with pytest.raises(transom.InputError, match="version 2"):
        read_patch(tmp_path / "newer")


@pytest.mark.parametrize("name", ["win_tiny", "lgvit_tiny"])
def test_shipped_weights_name_the_cat(name):
    best = transom.demo(name).top[0]
    assert "cat" in best["label"] and best["score"] > 0.3
    options = {"geometry": "coco"} if name == "lgvit_tiny" else {}
    model = transom.create_model(name, pretrained=True, num_classes=2, in_chans=1, drop_path_rate=0.3, **options)
    assert model(torch.randn(1, 1, 64, 64)).shape == (1, 2)


def test_the_shipped_patches_and_heads_stay_under_40_megabytes():
    files = list(Path(transom.__file__).parent.rglob("*.safetensors"))
    assert len(files) == 3 and sum(file.stat().st_size for file in files) < 40_000_000

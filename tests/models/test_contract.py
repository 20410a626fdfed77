"""What every backbone promises."""

import math

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from timm.models import group_parameters
from torchvision.models.feature_extraction import create_feature_extractor

import transom
from tests.helpers import tiny, write
from transom.engine.measure import kept_mib
from transom.files import read_json
from transom.models.swin_weights import read_swin

VARIANTS = [
    ("win_tiny", {}),
    ("swin_tiny", {}),
    ("win_tiny", {"shift": True, "conv": "plain"}),
    ("lgvit_tiny", {}),
    ("lgvit_tiny", {"pos": "rpb", "geometry": "coco"}),
]
every_variant = pytest.mark.parametrize("name, options", VARIANTS)
both = pytest.mark.parametrize("name", ["win_tiny", "lgvit_tiny"])


def test_names_are_registered_with_timm():
    assert all(map(timm.is_model, ["win_tiny", "win_small", "win_base", "lgvit_tiny", "swin_tiny"]))
    assert timm.list_models(module="registration", pretrained=True) == ["lgvit_tiny", "swin_tiny", "win_tiny"]


@pytest.mark.parametrize("size", [(224, 224), (448, 224)])
@torch.no_grad()
def test_swin_gives_timms_logits(size, tmp_path):
    theirs = timm.create_model("swin_tiny_patch4_window7_224", img_size=size).eval()
    for name, parameter in theirs.named_parameters():
        parameter.add_(torch.randn_like(parameter) * (1 if "table" in name else 0.02))
    save_file(theirs.state_dict(), tmp_path / "swin.safetensors")
    ours = transom.create_model("swin_tiny").eval()
    ours.load_state_dict(read_swin(tmp_path / "swin.safetensors").tensors)
    images = torch.randn(1, 3, *size)
    assert (ours(images) - theirs(images)).abs().max() < 1e-4


@every_variant
@pytest.mark.parametrize("size", [(225, 223), (33, 47), (32, 1333), (1, 1)])
@torch.no_grad()
def test_feature_maps_at_any_size(name, options, size):
    model = tiny(name, features_only=True, **options)
    maps = model(torch.randn(1, 3, *size))
    strides, widths = model.feature_info.reduction(), model.feature_info.channels()
    assert (strides, widths) == ([4, 8, 16, 32], [32, 64, 128, 256])
    for x, stride, width in zip(maps, strides, widths, strict=True):
        assert x.shape == (1, width, math.ceil(size[0] / stride), math.ceil(size[1] / stride))
        assert x.isfinite().all()


@both
def test_no_size_mode_or_stale_weight_lingers(name):
    model, large = tiny(name), torch.randn(1, 3, 448, 448)
    with torch.inference_mode():
        first, _, third = model(large), model(torch.randn(1, 3, 64, 64)), model(large)
    assert torch.equal(first, third)
    for parameter in model.parameters():
        parameter.data.mul_(0.9)
    changed = model(large)
    changed.sum().backward()
    with transom.reference_path(), torch.no_grad():
        torch.testing.assert_close(changed, model(large), atol=1e-4, rtol=1e-4)


@every_variant
@torch.no_grad()
def test_fp16_stays_finite_with_large_activations_and_nearly_empty_windows(name, options):
    model = tiny(name, **options)
    model.layers[0].blocks[1].attn.qkv.weight[:64] *= 300
    images = torch.randn(1, 3, 33, 33).half() * 100
    assert model.half()(images).isfinite().all()
    with transom.reference_path():
        assert model(images).isfinite().all()


@both
def test_classifier_and_groups(name):
    model, images = tiny(name), torch.randn(2, 3, 40, 40)
    model.reset_classifier(7)
    assert model(images).shape == (2, 7) and model.get_classifier().out_features == 7
    model.reset_classifier(0)
    assert model(images).shape == (2, model.num_features)
    depth = group_parameters(model, model.group_matcher(), reverse=True)
    order = ["patch_embed.proj", "layers.0.blocks.0.norm1", "layers.0.blocks.1.norm1", "layers.3.blocks.0.norm1"]
    assert [depth[f"{each}.weight"] for each in order] == [0, 1, 2, 5]
    assert model.no_weight_decay() == {key for key, _ in model.named_parameters() if ".pos." in key} != set()


def test_stochastic_depth_never_drops_the_stream():
    for conv in ("late", "plain"):
        block = tiny("win_tiny", conv=conv).layers[0].blocks[1].train()
        block.drop_path.drop_prob = 1 - 1e-9
        x = torch.randn(1, 7, 7, 32)
        normed = block.conv_norm(x)
        expected = normed if conv == "late" else block.conv(normed.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        torch.testing.assert_close(block(x), expected)


@every_variant
@torch.no_grad()
def test_model_folders_round_trip_here_and_through_timm(name, options, tmp_path):
    model, images = tiny(name, num_classes=3, **options), torch.randn(1, 3, 70, 70)
    if name == "lgvit_tiny":
        model.set_geometry("ade20k", window=6)
    transom.save_model(model, tmp_path, ["a", "b", "c"])
    for loaded in (transom.create_model(tmp_path), timm.create_model(f"local-dir:{tmp_path}", pretrained=True)):
        assert torch.equal(loaded.eval()(images), model(images))
    assert transom.load(tmp_path).classes == ["a", "b", "c"]


@torch.no_grad()
def test_geometry_changes_on_trained_weights():
    model, images = tiny("lgvit_tiny", features_only=True), torch.randn(1, 3, 160, 160)
    before = model(images)[0]
    model.set_geometry("coco")
    assert not torch.allclose(model(images)[0], before, atol=1e-3)
    assert torch.equal(model(images)[0], tiny("lgvit_tiny", features_only=True, geometry="coco")(images)[0])


@pytest.mark.parametrize("channels", [1, 4, 13])
@torch.no_grad()
def test_the_stem_is_adapted_to_other_channels(channels, tmp_path):
    model, grey = tiny("win_tiny"), torch.randn(1, 1, 40, 40)
    adapted = transom.create_model(transom.save_model(model, tmp_path), in_chans=channels).eval()
    torch.testing.assert_close(
        adapted(grey.repeat(1, channels, 1, 1)), model(grey.repeat(1, 3, 1, 1)), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    "edit, word",
    [
        (lambda t: t.pop("norm.bias"), "missing"),
        (lambda t: t.pop("head.fc.weight"), "missing"),
        (lambda t: t.update(extra=torch.zeros(1)), "unexpected"),
        (lambda t: t.update({"norm.gamma": t.pop("norm.weight")}), "norm.gamma"),
    ],
)
def test_partial_weights_are_refused(edit, word, tmp_path):
    file = transom.save_model(tiny("win_tiny"), tmp_path) / "model.safetensors"
    edit(tensors := {name: x.clone() for name, x in load_file(file).items()})
    save_file(tensors, file)
    for load in (
        transom.load,
        transom.create_model,
        lambda p: timm.create_model(f"local-dir:{p}", True, num_classes=2),
    ):
        with pytest.raises(transom.InputError, match=word):
            load(tmp_path)


def test_a_newer_format_is_refused(tmp_path):
    config = transom.save_model(tiny("win_tiny"), tmp_path) / "config.json"
    write(config, read_json(config) | {"format_version": 99})
    with pytest.raises(transom.InputError, match="upgrade"):
        transom.load(tmp_path)


@pytest.mark.parametrize(
    "options, word", [({"kernel": 3}, "kernel_size"), ({"pos": "dcpe"}, "lepe"), ({"shift": "maybe"}, "shift")]
)
def test_unknown_options_are_errors(options, word):
    with pytest.raises(transom.InputError, match=word):
        transom.create_model("win_tiny", **options)


@pytest.mark.parametrize(
    "options, limit",
    [
        ({"depths": [1, 1, 100_000, 1]}, "from 1 to 100"),
        ({"embed_dim": 32_000}, "up to 512"),
        ({"embed_dim": 512, "depths": [2, 2, 2, 50]}, "limit is 1,000,000,000"),
        ({"num_classes": 10**9}, "limit is 1,000,000,000"),
        ({"num_classes": -1}, "at least 0"),
        ({"in_chans": 10**7}, "from 1 to 1024"),
        ({"drop_rate": 5}, "less than 1"),
        ({"drop_path_rate": math.nan}, "less than 1"),
        ({"global_pool": "mean"}, "avg"),
        ({"geometry": {"window": 7000, "halos": [0] * 4, "pools": [[]] * 4}}, "32"),
        ({"geometry": {"window": 7, "halos": [9999] * 4, "pools": [[]] * 4}}, "32"),
        ({"geometry": {"window": 7, "halos": [0] * 4, "pools": [[(1, 1, 1)] * 99] * 4}}, "at most 8"),
        ({"geometry": {"window": 7, "halos": [0] * 4, "pools": [[]] * 4, "taps": [10**9] * 4}}, "256"),
    ],
)
def test_absurd_options_are_refused_with_their_limit(options, limit):
    with torch.device("meta"), pytest.raises(transom.InputError, match=limit):
        transom.create_model("lgvit_tiny", **options)


@pytest.mark.filterwarnings("ignore:`torch.jit.trace", "ignore:NOTE", "error::torch.jit.TracerWarning")
@pytest.mark.parametrize("name", ["win_tiny", "lgvit_tiny", "swin_tiny"])
@torch.no_grad()
def test_traces_and_fx_graphs_serve_other_sizes(name):
    model = tiny(name)
    traced = torch.jit.trace(model, torch.randn(1, 3, 56, 56), check_trace=False)
    extractor = create_feature_extractor(model, {"layers.1": "map", "head.fc": "logits"})
    by_timm = tiny(name, features_only=True, feature_cls="fx")
    images = torch.randn(2, 3, 75, 130)
    maps, logits, found = model.forward_stages(images), model(images), extractor(images)
    actual, expected = (traced(images), found["logits"], found["map"]), (logits, logits, maps[1])
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    assert [x.shape for x in by_timm(images)] == [x.shape for x in maps] and by_timm.output_fmt == "NHWC"


@pytest.mark.parametrize("name", ["win_tiny", "lgvit_tiny", "swin_tiny"])
def test_compiles_with_no_graph_break(name):
    def backend(graph, inputs):
        assert not any(isinstance(each, torch.SymInt) for each in inputs)  # Inductor fails on these
        return graph

    torch.compiler.reset()
    model = tiny(name)
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    for images in (torch.randn(2, 3, 70, 45), torch.randn(3, 3, 64, 50)):
        torch.testing.assert_close(compiled(images), model(images), atol=1e-4, rtol=1e-4)


@both
def test_keeps_at_most_four_fifths_of_swins_activations(name):
    images = torch.randn(2, 3, 224, 224)
    swin = kept_mib(timm.create_model("swin_tiny_patch4_window7_224"), images)
    assert kept_mib(transom.create_model(name), images) <= 0.8 * swin


@pytest.mark.gpu
@every_variant
@pytest.mark.parametrize("triton", ["0", "1"])
def test_cuda_equals_cpu(name, options, triton, monkeypatch):
    monkeypatch.setenv("TRANSOM_TRITON", triton)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model, images = tiny(name, **options), torch.randn(2, 3, 131, 77)
    results = []
    for device in ("cpu", "cuda"):
        logits = model.to(device)(images.to(device))
        results.append(
            [x.cpu() for x in (logits, *torch.autograd.grad(logits.square().mean(), list(model.parameters())))]
        )
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)
    with torch.autocast("cuda"):
        model.train()(images.cuda()).float().square().mean().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())

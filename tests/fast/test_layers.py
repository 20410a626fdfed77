"""The fused layers as a whole: they equal the plain ones, and step aside for whatever they would otherwise ignore."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad

import transom
from tests.helpers import tiny
from transom import fast
from transom.backbones.position import DCPE
from transom.fast import hardware
from transom.fast.cpu import inference, launch, products

needs_int8 = pytest.mark.skipif(not hardware.cpu_has_int8(), reason="int8 needs an x86 CPU with AVX2")
both = pytest.mark.parametrize("name", ["win_tiny", "lgvit_tiny"])
packing_precisions = pytest.mark.parametrize("precision", ["bf16", pytest.param("int8", marks=needs_int8)])
CUT = {"heads": [0, 1, 1, 0, 3], "mlp_widths": [32, 0, 96, 0, 160], "merge_ranks": [32, 128, 96]}
VARIANTS = [
    ("win_tiny", {}),
    ("win_tiny", {"pos": "rpe", "conv": "early", "kernel_size": 5}),
    ("win_tiny", {"shift": True, "conv": "plain", "kernel_size": 3}),
    ("swin_tiny", {}),
    ("lgvit_tiny", {}),
    ("lgvit_tiny", {"pos": "rpb", "geometry": "coco"}),
    ("lgvit_tiny", {"pos": "none", "blocks": ["window", "global"]}),
    ("win_tiny", CUT),
    ("lgvit_tiny", CUT),
]


def plainly(model, images):
    with transom.reference_path():
        return model(images)


def predict(model, images, precision):
    with torch.inference_mode(), fast.autocast("cpu", precision):
        return model(images).float()


def error(actual, expected):
    return float((actual - expected).detach().norm() / expected.detach().norm())


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@pytest.fixture
def launched(monkeypatch):
    """The names of the kernels that have run."""
    names, stock = [], launch.kernel
    monkeypatch.setattr(launch, "kernel", lambda name: names.append(name) or stock(name))
    return names


@pytest.mark.parametrize("name, options", VARIANTS)
@pytest.mark.parametrize("band", [3000, 1 << 20])
def test_inference_and_gradients_equal_the_plain_layers_in_bands_of_any_size(
    name, options, band, monkeypatch, launched
):
    monkeypatch.setattr(inference, "BAND", band)
    model, images = tiny(name, **options), torch.randn(2, 3, 131, 77, requires_grad=True)
    expected, leaves = plainly(model, images), [images, *model.parameters()]
    assert not launched
    torch.testing.assert_close(predict(model, images, "fp32"), expected, atol=1e-4, rtol=1e-4)
    assert {"attend", "add_norm", "gelu"} <= set(launched)
    results = ((out, *torch.autograd.grad(out.square().mean(), leaves)) for out in (model(images), expected))
    torch.testing.assert_close(*results, atol=2e-4, rtol=1e-3)
    assert {"attend_backward", "norm_backward", "gelu_backward"} <= set(launched)


@both
@pytest.mark.parametrize("batch, frozen", [(1, False), (4, False), (4, True)])
def test_stochastic_depth_drops_what_the_plain_layers_drop(name, batch, frozen):
    model, images = tiny(name, drop_path_rate=0.8).train(), torch.randn(batch, 3, 40, 40)
    model.layers.requires_grad_(not frozen), model.patch_embed.requires_grad_(not frozen)
    results, leaves = [], [each for each in model.parameters() if each.requires_grad]
    for run in (model, lambda x: plainly(model, x)):
        torch.manual_seed(1)
        results.append((out := run(images), *torch.autograd.grad(out.square().mean(), leaves)))
    torch.testing.assert_close(*results, atol=2e-4, rtol=1e-3)


@both
@packing_precisions
@pytest.mark.parametrize("options", [{}, CUT])
def test_low_precisions_are_close_and_no_image_affects_another(name, precision, options):
    model, images = fast.for_inference(tiny(name, **options), precision), torch.randn(2, 3, 61, 45)
    logits = predict(model, images, precision)
    assert 1e-4 < error(logits, plainly(model, images)) < 0.05
    images[1] *= 1000
    assert torch.equal(predict(model, images, precision)[0], logits[0])


@pytest.mark.parametrize("options", [{"heads": [1, 1, 3, 4, 8]}, {"heads": [1]}, {"mlp_widths": [32, 32, 32, 32, 33]}])
def test_a_block_cannot_have_any_size(options):
    with pytest.raises(transom.InputError, match="for each block"):
        tiny("win_tiny", **options)


@pytest.mark.parametrize("ranks", [[64, 128], [0, 32, 32], [96, 32, 32], [32, 32, 40]])
def test_a_merge_cannot_have_any_rank(ranks):
    with pytest.raises(transom.InputError, match="for each merge"):
        tiny("lgvit_tiny", merge_ranks=ranks)


@both
def test_training_in_bf16_is_close(name):
    model, images = tiny(name), torch.randn(2, 3, 45, 33)
    with fast.autocast("cpu", "bf16"):
        mixed = model(images).float()
    gradients = (torch.autograd.grad(out.square().mean(), model.parameters()) for out in (mixed, model(images)))
    assert error(*(torch.cat([each.flatten() for each in found]) for found in gradients)) < 0.05
    assert error(predict(model.bfloat16(), images.bfloat16(), "fp32"), mixed) < 0.05


@both
@pytest.mark.skipif(not hardware.cpu_has_onednn(), reason="needs oneDNN")
def test_the_products_for_avx512_are_right(name, monkeypatch):
    monkeypatch.setattr(hardware, "cpu_has_avx512", lambda: True)
    monkeypatch.setattr(hardware, "cpu_has_bf16", lambda: False)
    monkeypatch.setattr(hardware, "cpu_has_vnni", lambda: False)
    model, images = tiny(name), torch.randn(2, 3, 61, 45)
    expected = plainly(model, images)
    torch.testing.assert_close(predict(model, images, "fp32"), expected, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(out.square().mean(), model.parameters()) for out in (model(images), expected))
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=1e-3)


def step_fused_adam(weight):
    weight.grad = torch.randn_like(weight)
    torch.optim.Adam([weight], 0.1, fused=True).step()


WRITES = {
    "in place": lambda weight: weight.detach().neg_(),
    "through data": lambda weight: weight.data.neg_(),
    "one number": lambda weight: weight.data[3, 5].fill_(30),
    "new data": lambda weight: setattr(weight, "data", -weight.data),
    "NumPy": lambda weight: weight.detach().numpy().fill(0.1),
    "foreach": lambda weight: torch._foreach_mul_([weight.data], -1),
    "optimiser": step_fused_adam,
}


@packing_precisions
@pytest.mark.parametrize("write", WRITES)
def test_no_write_to_a_packed_weight_is_ignored(precision, write):
    model, images = fast.for_inference(tiny("win_tiny"), precision), torch.randn(1, 3, 32, 32)
    for _ in range(2 if write != "one number" and write != "NumPy" else 1):
        before = predict(model, images, precision)
        WRITES[write](model.layers[0].blocks[0].mlp.fc2.weight)
        after = predict(model, images, precision)
        assert torch.equal(after, predict(copy.deepcopy(model), images, precision)) and not torch.equal(after, before)


def test_dcpes_vectors_are_kept_until_a_weight_is_written(monkeypatch):
    model, images, calls, stock = tiny("lgvit_tiny"), torch.randn(1, 3, 64, 64), [], DCPE.vectors
    monkeypatch.setattr(DCPE, "vectors", lambda self, offsets: calls.append(self) or stock(self, offsets))
    before, pos = predict(model, images, "fp32"), model.layers[0].blocks[1].attn.pos
    calls.clear()
    assert torch.equal(predict(model, images, "fp32"), before) and not calls
    pos.net[4].bias.data.add_(1)
    after = predict(model, images, "fp32")
    assert calls == [pos, pos] and not torch.equal(after, before)
    torch.testing.assert_close(after, plainly(model, images), atol=1e-4, rtol=1e-4)


@packing_precisions
def test_a_numpy_view_from_before_the_packing_still_writes(precision):
    model, images = fast.for_inference(tiny("win_tiny"), precision), torch.randn(1, 3, 32, 32)
    view = model.layers[0].blocks[0].mlp.fc2.weight.detach().numpy()
    before = predict(model, images, precision)
    view *= -1
    assert not torch.equal(predict(model, images, precision), before)


@packing_precisions
def test_weights_are_packed_once_and_the_model_still_pickles(precision, monkeypatch):
    model, images = fast.for_inference(tiny("lgvit_tiny"), precision), torch.randn(1, 3, 32, 32)
    first = predict(model, images, precision)
    assert torch.equal(predict(pickle.loads(pickle.dumps(model)), images, precision), first)
    predict(model, images, precision)
    monkeypatch.setattr(products, "as_matrix", lambda _: pytest.fail("packed again"))
    assert torch.equal(predict(model, images, precision), first)


class Negated(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, *inputs):
        return -self.inner(*inputs)


def replace_forward(model, path):
    layer = model.get_submodule(path)
    stock = layer.forward
    layer.forward = lambda *inputs: -stock(*inputs)


CHANGES = {
    "hook": lambda model, path: model.get_submodule(path).register_forward_hook(lambda _, __, out: -out),
    "pre-hook": lambda model, path: model.get_submodule(path).register_forward_pre_hook(lambda _, x: (-x[0], *x[1:])),
    "adapter": lambda model, path: model.set_submodule(path, Negated(model.get_submodule(path))),
    "forward": replace_forward,
}
IN_A_BLOCK = "norm1 attn attn.qkv attn.pos attn.pos.conv attn.proj conv_norm conv norm2 mlp mlp.fc1 mlp.act drop_path"
PATHS = [f"layers.0.blocks.0.{path}" for path in IN_A_BLOCK.split()]
PATHS += ["patch_embed.proj", "patch_embed.norm", "layers.1.downsample.norm", "layers.1.downsample.reduction"]


@pytest.mark.parametrize("change", CHANGES)
def test_no_hook_adapter_or_replaced_forward_is_ignored(change):
    stock, images = tiny("win_tiny", depths=[1, 1, 1, 1]), torch.randn(1, 3, 32, 32)
    before = predict(stock, images, "fp32")
    for path in PATHS:
        CHANGES[change](model := copy.deepcopy(stock), path)
        expected = plainly(model, images)
        assert not torch.allclose(expected, before, atol=1e-3), path
        for actual in (predict(model, images, "fp32"), model(images)):
            torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4, msg=path)


@torch.no_grad()
def test_changed_settings_and_global_hooks_are_not_ignored():
    model, images = tiny("win_tiny"), torch.randn(1, 3, 40, 40)
    model.layers[0].blocks[0].conv.padding_mode = "circular"
    model.layers[0].blocks[1].mlp.act = nn.ReLU()
    nn.utils.parametrizations.spectral_norm(model.layers[1].blocks[0].attn.proj).eval()
    torch.testing.assert_close(model(images), plainly(model, images), atol=1e-4, rtol=1e-4)
    called = set()
    with nn.modules.module.register_module_forward_hook(lambda module, *_: called.add(module)):
        assert fast.has_hooks(model)
        model(images)
    assert model.layers[3].blocks[0].mlp.fc1 in called and not fast.has_hooks(model)


@both
def test_hooks_see_whole_maps(name, monkeypatch):
    monkeypatch.setattr(inference, "BAND", 64)
    model, shapes = tiny(name), []
    model.layers[0].blocks[0].attn.qkv.register_forward_hook(lambda _, __, out: shapes.append(out.shape))
    predict(model, torch.randn(2, 3, 131, 77), "fp32")
    assert shapes == [(2, 33, 20, 96)]


@torch.no_grad()
def test_forward_mode_derivatives_pass_through():
    model, images, direction = tiny("win_tiny"), *torch.randn(2, 1, 3, 32, 32)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(model(forward_ad.make_dual(images, direction))).tangent
    torch.testing.assert_close(tangent, torch.func.jvp(model, (images,), (direction,))[1])


@both
def test_frozen_stages_take_the_inference_path(name, monkeypatch):
    model, blocks, stock = tiny(name, drop_path_rate=0).train(), [], inference.run_block
    monkeypatch.setattr(inference, "run_block", lambda block, *rest: blocks.append(block) or stock(block, *rest))
    for part in (model.patch_embed, *model.layers[:2]):
        part.requires_grad_(False)
    images, weight = torch.randn(2, 3, 40, 40), model.layers[2].downsample.reduction.weight
    gradients = [torch.autograd.grad(out.square().mean(), weight) for out in (model(images), plainly(model, images))]
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=1e-3)
    assert blocks == [*model.layers[0].blocks, *model.layers[1].blocks]


@both
def test_results_do_not_depend_on_other_callers(name):
    model, batches = tiny(name), torch.randn(6, 2, 3, 70, 70)

    def step(images):
        return predict(model, images, "fp32"), *torch.autograd.grad(model(images).square().mean(), model.parameters())

    with threads(2), ThreadPoolExecutor(3, initializer=torch.set_num_threads, initargs=[2]) as pool:
        torch.testing.assert_close(list(pool.map(step, batches)), list(map(step, batches)), atol=0, rtol=0)


@both
def test_a_nan_is_never_hidden(name):
    model, images = tiny(name), torch.randn(2, 3, 40, 40)
    images[0, 0, 5, 5] = torch.nan
    for precision in ("fp32", "bf16", "int8")[: 2 + hardware.cpu_has_int8()]:
        logits = predict(fast.for_inference(model, precision), images, precision)
        assert logits[0].isnan().all() and logits[1].isfinite().all()


def test_the_reference_path_is_each_threads_own(launched):
    model, images = tiny("win_tiny"), torch.randn(1, 3, 32, 32)
    with transom.reference_path(), ThreadPoolExecutor(1) as pool:
        model(images)
        assert not launched
        pool.submit(model, images).result()
    assert launched


@both
def test_checkpointing_recomputes_on_the_path_of_the_forward_pass(name):
    model, images = tiny(name), torch.randn(1, 3, 40, 40, requires_grad=True)
    weight = model.layers[0].blocks[0].attn.qkv.weight

    def gradients():
        (slope,) = torch.autograd.grad(plainly(model, images).square().mean(), images, create_graph=True)
        fused = model(images).square().mean()
        with transom.reference_path():
            first = torch.autograd.grad(fused, weight)
        return first, torch.autograd.grad(slope.square().sum(), weight)

    expected = gradients()
    model.set_grad_checkpointing()
    torch.testing.assert_close(gradients(), expected)


@both
def test_everything_runs_on_the_meta_device(name):
    with torch.device("meta"):
        model, images = transom.create_model(name), torch.empty(2, 3, 230, 200)
    model(images).sum().backward()
    assert all(each.grad.shape == each.shape for each in model.parameters())
    with torch.no_grad():
        assert model.eval()(images).shape == (2, 1000)


@both
@pytest.mark.parametrize("private", ["_C._are_functorch_transforms_active", "_C._is_cow_tensor", "_lazy_clone"])
@torch.no_grad()
def test_a_missing_private_name_costs_only_speed(name, private, monkeypatch):
    model, images = tiny(name), torch.randn(1, 3, 32, 32)
    expected = model(images)
    monkeypatch.delattr(f"torch.{private}")
    assert error(predict(fast.for_inference(model, "bf16"), images, "bf16"), expected) < 0.05


def test_precisions_are_checked_against_the_device(monkeypatch):
    for has_bf16, expected in ((False, "fp32"), (True, "bf16")):
        monkeypatch.setattr(hardware, "cpu_has_bf16", lambda has_bf16=has_bf16: has_bf16)
        assert fast.resolve_precision("auto", "cpu") == expected
    for version, expected in ((6, "fp32"), (7, "fp16"), (9, "bf16")):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _, version=version: (version, 0))
        assert fast.resolve_precision("auto", "cuda:1") == expected
    for name, word in (("int8", "--device cpu"), ("fp23", "fp32")):
        with pytest.raises(transom.InputError, match=word):
            fast.resolve_precision(name, "cuda")

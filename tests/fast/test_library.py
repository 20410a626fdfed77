"""Compiling, caching and launching the kernels."""

import ctypes
import multiprocessing
import os
import platform
import sys
import threading
from functools import cache

import pytest
import torch

from tests.helpers import ROOT, run, tiny
from transom.fast.cpu import launch, library
from transom.fast.cpu.depthwise import Depthwise


@pytest.fixture
def cold(monkeypatch, tmp_path):
    """A new process's state, with an empty cache. It gives the kernels that get compiled, which cost nothing here."""
    codes = {name: library._read(name) or library._compile(name) for name in library._INFERENCE_KERNELS}
    compiled = []
    monkeypatch.setattr("transom.fast.cpu.compiler.compile_kernel", lambda name: compiled.append(name) or codes[name])
    monkeypatch.setattr(library, "_folder", lambda: tmp_path / "kernels")
    monkeypatch.setattr(library, "_loaded", {})
    monkeypatch.setattr(library, "_pixels_seen", 0)
    for name in ("_linker", "_were_cached"):
        monkeypatch.setattr(library, name, cache(getattr(library, name).__wrapped__))
    return compiled


@torch.no_grad()
def test_small_predictions_do_not_wait_for_the_compiler_but_many_do(cold, monkeypatch):
    monkeypatch.setattr(library, "_PIXELS_BEFORE_COMPILING", 5000)
    model, images = tiny("win_tiny"), torch.randn(1, 3, 64, 64)
    plain = model(images)
    assert not cold
    torch.testing.assert_close(model(images), plain, atol=1e-4, rtol=1e-4)
    assert sorted(cold) == sorted(library._INFERENCE_KERNELS)


@pytest.mark.parametrize("frozen", [False, True])
def test_training_takes_the_same_kernels_with_a_cold_cache(frozen, request):
    model, images = tiny("win_tiny").requires_grad_(not frozen), torch.randn(1, 3, 40, 40)
    warm = model(images)
    request.getfixturevalue("cold")
    assert torch.equal(model(images), warm)


def test_the_cache_is_used_and_a_damaged_file_is_made_again(cold, tmp_path):
    library.compile_kernels()
    file = tmp_path / "kernels" / "gelu"
    whole = file.read_bytes()
    file.write_bytes(whole[:-100])
    library._loaded.clear(), cold.clear(), library._linker.cache_clear()
    library.compile_kernels()
    assert cold == ["gelu"] and file.read_bytes() == whole
    assert {each.name for each in file.parent.iterdir()} == set(library._INFERENCE_KERNELS)


def test_kernels_work_where_nothing_can_be_written(cold, tmp_path):
    (tmp_path / "kernels").touch()  # a file in the folder's place stops even the superuser
    assert tiny("win_tiny")(torch.randn(1, 3, 32, 32)).isfinite().all() and cold


FRESH_PROCESS = """
import sys, torch, transom
with torch.no_grad():
    transom.create_model("win_tiny", embed_dim=32, depths=[1, 1, 1, 1]).eval()(torch.randn(1, 3, 32, 32))
from transom.fast.cpu import library
assert "attend" in library._loaded and "numba" not in sys.modules
"""


def test_a_new_process_loads_cached_kernels_without_numba():
    if not all(map(library._read, library._INFERENCE_KERNELS)):
        pytest.skip("the kernel cache cannot be written here")
    run([sys.executable, "-c", FRESH_PROCESS])


PAGE_FAULTS = """
import os, resource, torch
from transom import fast
def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    maps = [torch.ones(1 << 18) for _ in range(48)]
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
fast.for_inference(torch.nn.Identity(), "fp32")
counts = [faults() for _ in range(12)]
assert sum(counts[6:]) < counts[0], counts
assert os.environ["ONEDNN_PRIMITIVE_CACHE_CAPACITY"] == "7"
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's allocator")
def test_inference_reuses_an_images_memory_and_keeps_the_users_setting():
    run([sys.executable, "-c", PAGE_FAULTS], env=os.environ | {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "7"})


WITH_THE_OTHER_REGISTERS = """
from transom.fast.cpu import target
wide = target.has_wide_registers()
target.has_wide_registers = lambda: not wide
from tests.fast.test_attention import KINDS, attend_cpu, compare
for windows in KINDS:
    compare(attend_cpu, 16, 13, windows, "each", 70)
"""


def test_attention_is_right_with_the_tiles_of_both_avx2_and_avx512(tmp_path):
    run([sys.executable, "-c", WITH_THE_OTHER_REGISTERS], env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, cwd=ROOT)


def convolve_with_gradients(threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    leaves = [torch.randn(shape, requires_grad=True) for shape in ((2, 31, 9, 64), (64, 1, 7, 7), (64,))]
    out = Depthwise.apply(*leaves)
    results = [each.detach().numpy().tobytes() for each in (out, *torch.autograd.grad(out, leaves[:2], out))]
    torch.set_num_threads(before)
    return results


def test_results_do_not_depend_on_the_threads(monkeypatch):
    alone = convolve_with_gradients(1)
    assert convolve_with_gradients(3) == alone
    monkeypatch.setattr(launch, "_in_parallel", lambda: launch._on_own_threads)
    assert convolve_with_gradients(3) == alone


@pytest.mark.skipif(not torch.backends.openmp.is_available(), reason="this PyTorch has no OpenMP")
def test_kernels_run_on_pytorchs_threads():
    assert launch._in_parallel() is not launch._on_own_threads
    seen = []
    note = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda call: seen.append((threading.get_native_id(), call)))
    for _ in range(2):
        launch._in_parallel()(note, 1 << 40, 3)
    assert len(seen) == 6 and len(set(seen)) == 3 and (threading.get_native_id(), 1 << 40) in seen


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_kernels_survive_a_fork():
    expected = convolve_with_gradients(2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(convolve_with_gradients, [1]).get(timeout=120) == expected

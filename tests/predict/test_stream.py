"""The order, laziness and threads of `Model.stream`."""

import itertools
import multiprocessing
import sys
import threading

import numpy as np
import pytest
import torch
from PIL import Image

import transom
from tests.helpers import noise, save, tiny
from tests.predict.scripted import painted, scripted
from transom.engine.inference import CPU, infer
from transom.fast.hardware import cpu_has_int8

pytestmark = pytest.mark.usefixtures("three_cores")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return transom.save_model(tiny("win_tiny", num_classes=7), tmp_path_factory.mktemp("model"))


def scores(results):
    return np.array(
        [[each["score"] for each in sorted(result.top, key=lambda row: row["index"])] for result in results]
    )


@pytest.mark.parametrize("wrap", [lambda array: array, lambda array: torch.from_numpy(array).permute(2, 0, 1)])
def test_a_reused_buffer_gives_each_frame_its_own_result(wrap):
    model, buffer, frames = scripted("detect"), painted()[0], [painted(seed)[0] for seed in range(30)]

    def reusing():
        for frame in frames:
            buffer[:] = frame
            yield wrap(buffer)

    for frame, result in zip(frames, list(model.stream(reusing())), strict=True):
        assert result == model.predict(frame)[0] and np.array_equal(result.picture(), frame)


def test_an_endless_generator_is_read_only_a_little_ahead():
    pulled = itertools.count()
    results = scripted("detect").stream(painted(seed)[0] for seed in pulled)
    next(results)
    assert next(pulled) <= 5
    assert len(list(itertools.islice(results, 100))) == 100 and next(pulled) < 125


def test_a_bad_image_keeps_its_place(tmp_path):
    good, cut = painted()[0], save(tmp_path / "cut.png", noise())
    cut.write_bytes(cut.read_bytes()[:-500])
    images = [good, "missing.jpg", good, np.zeros((4, 4, 7)), Image.open(cut), good, None, b"text", good]
    for given in (images, iter(images)):
        kinds = [isinstance(each, transom.Result) for each in scripted("classify").stream(given)]
        assert kinds == [each is good for each in images]


@pytest.mark.parametrize("device, most_at_once", [(CPU, 3), (torch.device("meta"), 1)])
def test_cores_are_shared_between_batches_and_a_gpu_takes_one_at_a_time(device, most_at_once):
    all_decoding, together, inside, seen = threading.Barrier(3), threading.Barrier(most_at_once), [], []

    def compute(batch):
        inside.append(0)
        together.wait(30)
        seen.append((len(inside), torch.get_num_threads(), torch.is_grad_enabled()))
        together.wait(30)
        inside.pop()
        return batch

    options = {"batch_size": 8, "device": device, "total": 3}
    assert list(infer("abc", lambda _: all_decoding.wait(30), compute, lambda item, _: item, **options)) == list("abc")
    assert seen == [(most_at_once, 1, False)] * 3 and torch.get_num_threads() == 3


def test_a_fault_in_the_network_is_raised_as_it_is(folder):
    model = transom.load(folder)
    model.network.head.fc.forward = lambda x: 1 / 0
    with pytest.raises(ZeroDivisionError):
        model.predict([noise()] * 5)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_result_does_not_depend_on_its_batch(precision, folder):
    if precision == "int8" and not cpu_has_int8():
        pytest.skip("int8 needs AVX2")
    model, image, batches = transom.load(folder, precision=precision), noise(), []
    predict = model.task.predictor.predict
    model.task.predictor.predict = lambda run, prepared: batches.append(len(prepared)) or predict(run, prepared)
    extremes = [np.zeros((300, 20, 3), np.uint8), np.full((9, 9, 3), 255, np.uint8)]
    among = model.predict([image, *extremes] * 3)[::3] + model.predict([image] * 9)[:1]
    assert batches == [3] * 6
    assert np.allclose(scores(among), scores(model.predict(image)), atol=1e-5 if precision == "fp32" else 2e-3)


def test_the_precision_is_applied_on_every_thread(folder):
    images = [noise(seed=seed) for seed in range(3)]
    exact, rounded = (transom.load(folder, precision=name).predict(images) for name in ("fp32", "bf16"))
    differences = np.abs(np.subtract(*([result.top[0]["score"] for result in each] for each in (exact, rounded))))
    assert (differences > 1e-6).all() and (differences < 0.1).all()
    with pytest.raises(transom.InputError, match="Did you mean 'fp16'"):
        transom.load(folder, precision="f16")


def test_hooks_see_the_images_in_order_and_a_new_network_is_used(folder):
    model, images, seen = transom.load(folder, precision="fp32"), [noise(seed=seed) for seed in range(7)], []
    model.network.head.register_forward_hook(lambda module, inputs, logits: seen.append(logits.softmax(1).amax(1)))
    assert np.allclose([result.top[0]["score"] for result in model.predict(images)], torch.cat(seen))
    assert len(seen) == 1
    model.network = tiny("win_tiny", num_classes=7)
    model.network.head.fc.bias.data[4] = 1000
    assert model.predict(images[0])[0].top[0]["index"] == 4


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_gets_threads_of_its_own():
    def work():
        assert list(infer(range(9), abs, list, max, batch_size=2, device=CPU, total=9)) == list(range(9))

    work()
    (child := multiprocessing.get_context("fork").Process(target=work)).start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0

"""GPUs, without one: stand-in cards, the meta device, and allocations that fail."""

from contextlib import contextmanager

import pytest
import torch

import transom
from tests.engine.helpers import interrupt
from tests.helpers import TINY, class_folders, mask_folders, train_tiny, weights
from transom.data.dataset import DataSet, Instance, Sample
from transom.engine import devices
from transom.engine.devices import pick_device, training_precision
from transom.engine.recipe import Running, build_recipe, with_defaults
from transom.engine.runs import machine
from transom.engine.runs.folder import RunFolder
from transom.engine.runs.ranks import Ranks, join_ranks
from transom.engine.steps.stepper import Stepper
from transom.engine.training import memory
from transom.engine.training.memory import GIB, fitting_batch, memory_need
from transom.engine.training.plan import plan_training
from transom.engine.training.request import Request
from transom.engine.training.start import Start, random_network
from transom.files import read_json
from transom.models.spec import ModelSpec, pretrained_spec
from transom.tasks.classify.task import ClassObjective
from transom.tasks.task import Task, parts_of


@pytest.fixture
def cards(monkeypatch):
    """Two cards. PyTorch has no kernels for those whose numbers are put in the list that this gives."""
    unusable, ones = [], torch.ones

    def on_a_card(*size, device=None, **options):
        if str(device) in [f"cuda:{index}" for index in unusable]:
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nmore")
        return ones(*size, **options)

    monkeypatch.setattr(torch, "ones", on_a_card)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(devices, "_cuda_fault", devices._cuda_fault.__wrapped__)
    return unusable


def test_a_named_card_is_that_card_or_an_error(cards):
    assert [str(join_ranks(name).device) for name in ("auto", "cuda", "cuda:1")] == ["cuda:0", "cuda:0", "cuda:1"]
    for name in ("cuda:2", "cuda:x", "cpu:1", "mps"):
        with pytest.raises(transom.InputError, match="no device"):
            pick_device(name)


def test_auto_passes_over_a_card_that_pytorch_cannot_use(cards, capsys):
    cards.append(0)
    assert str(pick_device()) == "cuda:1"
    assert "no kernel image" in (said := capsys.readouterr().err) and "pytorch.org" in said
    cards.append(1)
    assert str(pick_device()) == "cpu"
    with pytest.raises(transom.InputError, match=r"cannot use device 'cuda:1'.*pytorch\.org"):
        pick_device("cuda:1")


def test_a_pytorch_for_the_cpu_beside_a_card_says_how_to_get_another(cards, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(devices.shutil, "which", lambda name: name)
    assert str(pick_device()) == "cpu" and "a build for the CPU" in capsys.readouterr().err


def test_a_run_makes_its_card_the_current_one_and_takes_that_cards_precision(monkeypatch):
    current = []

    @contextmanager
    def make_current(device):
        current.append(device.index)
        yield

    monkeypatch.setattr(torch.cuda, "device", make_current)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda device: None)
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, device: None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: [(7, 5), (8, 6)][device.index])
    with machine.using_machine(Running(), torch.device("cuda:1")):
        assert current == [1]
    assert [training_precision(torch.device("cuda", index)) for index in (0, 1)] == ["fp16", "bf16"]


@pytest.mark.parametrize("has_bf16, precision", [(True, "bf16"), (False, "fp32")])
def test_bf16_only_where_the_cpu_has_it(has_bf16, precision, monkeypatch):
    monkeypatch.setattr(devices, "cpu_has_bf16", lambda: has_bf16)
    assert training_precision(torch.device("cpu")) == precision
    assert training_precision(torch.device("mps")) == "fp32"


@pytest.mark.parametrize("make, values", [(class_folders, {"mixup": 1}), (mask_folders, {"head_width": 16})])
def test_the_passes_of_a_step_stay_on_their_device_and_never_wait_for_it(make, values, tmp_path, monkeypatch):
    """The meta device refuses both a tensor from the CPU and the reading of a value."""
    start, values = (
        Start("lgvit_tiny", pretrained_spec("lgvit_tiny", {}), None, True),
        TINY | values | {"image_size": 32},
    )
    request = Request(make(tmp_path), start, None, {}, None, values | {"precision": "fp32"}, 0)
    plan, meta = (
        plan_training(request, RunFolder(tmp_path / "run"), Ranks(torch.device("cpu"))),
        Ranks(torch.device("meta")),
    )
    monkeypatch.setattr("transom.engine.steps.stepper.autocast", lambda *_: torch.enable_grad())  # it has no meta form
    network = random_network(plan.task, plan.recipe.options)
    stepper = Stepper(plan.objective, network, plan.recipe, plan.running, meta)
    assert stepper.accumulate(0, iter([plan.micro_batches(meta, plan.running)[0]]), 1).is_meta
    assert all(parameter.grad.is_meta for parameter in network.parameters())


def test_the_default_instances_recipe_plans_under_7_gib_for_an_8_gib_card(tmp_path):
    kind, running = "instances", Running(precision="bf16")
    values = with_defaults(kind, {"image_size": 800, "long_side": 1344}, False)
    recipe = build_recipe(kind, "win_tiny", values).sized_for(118_000, 1, ())
    samples = [Sample("", shape=(800, 1344), objects=[Instance(0, (0, 0, 200, 200))])]
    data = DataSet(tmp_path, "outlines", "coco", [str(index) for index in range(80)], {"train": samples})
    settings, preprocessing, _ = parts_of(kind).objective.resolve(recipe.settings, data)
    head = settings.model_dump(include=set(parts_of(kind).predictor.head_type.model_fields))
    spec = ModelSpec(architecture="win_tiny", task=kind, classes=data.classes, head=head, preprocessing=preprocessing)
    shape, share = Task(spec).objective(settings, None).example_shape(samples), recipe.training.batch_size
    images = fitting_batch(Task(spec), recipe, running, shape, share, 8 * GIB)
    need = memory_need(Task(spec), recipe, running, shape)
    assert shape == (800, 1344) and 2 <= images < share
    assert need.fixed + images * need.an_image < 7 * GIB < need.fixed + (images + 2) * need.an_image
    assert need.an_image > 0.7 * GIB  # a backbone keeps about 75 MiB for 224x224 pixels in fp32


def test_a_run_takes_what_its_device_holds_and_keeps_that_when_resumed(tmp_path, monkeypatch):
    data, values = class_folders(tmp_path / "data"), {"batch_size": 9, "image_size": 64, "device": "cpu"}
    monkeypatch.setattr(memory, "_CPU_MEMORY", 50 << 20)
    interrupt(monkeypatch, 1, data, tmp_path / "run", **values)
    planned = read_json(tmp_path / "run/run.json")["machine"]["device_batch"]
    monkeypatch.undo()
    train_tiny(data, tmp_path / "run", **values)
    assert 1 <= planned == read_json(tmp_path / "run/run.json")["machine"]["device_batch"] < 9


def with_room_for(images, monkeypatch):
    """Fail in the backward pass, when some gradients are already there."""
    loss = ClassObjective.loss

    def fail(_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    def cramped(objective, network, backbone, batch):
        if len(batch[0]) > images:
            batch[0].requires_grad_().register_hook(fail)
        return loss(objective, network, backbone, batch)

    monkeypatch.setattr(ClassObjective, "loss", cramped)


def test_out_of_memory_halves_the_micro_batch_and_repeats_the_step(tmp_path, monkeypatch, capsys):
    data, values = class_folders(tmp_path / "data"), {"batch_size": 8, "device": "cpu"}
    train_tiny(data, tmp_path / "planned", device_batch=2, **values)
    with_room_for(2, monkeypatch)
    train_tiny(data, tmp_path / "shrunk", **values)
    torch.testing.assert_close(weights(tmp_path / "shrunk/last"), weights(tmp_path / "planned/last"), atol=0, rtol=0)
    assert capsys.readouterr().err.count("ran out of memory") == 2
    assert read_json(tmp_path / "shrunk/run.json")["machine"]["device_batch"] == 2


def test_out_of_memory_at_one_image_gives_the_mend(tmp_path, monkeypatch):
    with_room_for(0, monkeypatch)
    with pytest.raises(transom.InputError, match=r"out of memory.*grad_checkpointing=true.*--image-size"):
        train_tiny(class_folders(tmp_path / "data"), tmp_path / "run")

import json
import sys

import pytest

import transom
from tests.helpers import TINY, class_folders, coco_set, mask_folders, run, tiny, train_tiny, write
from transom.engine.recipe import build_recipe, read_recipe, with_defaults
from transom.engine.steps.optimizer import build_optimizers, learning_rate, total_steps
from transom.models.architectures import default_options


def resolved(name, images=100_000, **changes):
    values = read_recipe(name) | changes
    kind, model = values.pop("task"), values.pop("model", "win_tiny")
    recipe = build_recipe(kind, model, with_defaults(kind, values, values.pop("from_scratch", False)))
    return recipe.sized_for(images, 1, changes)


PAPERS = [f"{model}-{data}" for model in ("win", "lgvit") for data in ("imagenet", "ade20k", "coco")]


@pytest.mark.parametrize("name", PAPERS)
def test_a_papers_recipe_does_not_follow_a_change_to_our_defaults(name):
    own = read_recipe(name)
    assert read_recipe(own["task"]).keys() - own.keys() <= {"samples", "epoch_range"}  # it has a length of its own


def test_win_imagenet_leaves_stochastic_depth_to_the_size():
    assert "drop_path_rate" not in resolved("win-imagenet").options
    assert [default_options(f"win_{size}")["drop_path_rate"] for size in ("tiny", "small", "base")] == [0.1, 0.3, 0.5]


@pytest.mark.parametrize(
    "name, rates",
    [
        ("win-imagenet", {0: 1e-6, 10_000: 5.005e-4, 20_000: 1e-3, 160_000: 5.05e-4, 299_999: 1e-5}),
        ("lgvit-ade20k", {750: 5e-5, 1500: 1e-4, 80_750: 5e-5}),
        ("win-coco", {500: 1e-4, 26_999: 1e-4, 27_000: 1e-5, 33_000: 1e-6}),
        ("lgvit-coco", {7999: 1e-4, 8000: 1e-5, 11_000: 1e-6}),
    ],
)
def test_schedules_at_1000_steps_an_epoch(name, rates):
    assert {step: learning_rate(resolved(name).training, step, 1000) for step in rates} == pytest.approx(
        rates, rel=1e-4
    )


@pytest.mark.parametrize("name, options", [("win_tiny", {}), ("win_tiny", {"pos": "rpe"}), ("lgvit_tiny", {})])
def test_norms_biases_and_positions_do_not_decay(name, options):
    model = tiny(name, **options)
    groups = build_optimizers(model, resolved("win-imagenet").training)["optimizer"].param_groups
    decay = {parameter: group["weight_decay"] for group in groups for parameter in group["params"]}
    for key, parameter in model.named_parameters():
        assert decay[parameter] == (0 if "norm" in key or ".pos." in key or key.endswith("bias") else 0.05), key
    assert {group["scale"] for group in groups} == {1}


def test_the_default_suits_its_length_and_batch_to_the_data():
    small, medium, large = (resolved("classify", images).training for images in (5, 200, 1_000_000))
    assert (small.batch_size, medium.batch_size, large.batch_size) == (5, 8, 128)
    assert small.epochs > medium.epochs > large.epochs and large.lr == pytest.approx(4 * medium.lr)
    assert resolved("classify", 1_000_000, batch_size=4).training.batch_size == 4


@pytest.mark.parametrize("name", PAPERS)
def test_each_papers_recipe_runs(name, tmp_path):
    make = class_folders if "imagenet" in name else mask_folders if "ade" in name else coco_set
    small = {"short_side": 64} if "ade" in name else {"regions": 16, "proposals": 20} if name == "win-coco" else {}
    values = TINY | small | {"steps": 2} | ({} if "imagenet" in name else {"head_width": 16})
    result = transom.train(
        make(tmp_path / "data"),
        tmp_path / "run",
        recipe=name,
        from_scratch=True,
        batch_size=3,
        image_size=64,
        set=values,
    )
    line = json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[-1])
    assert result["steps"] == 2 and 0 < line["loss"] < 100


def test_epochs_displace_a_recipes_steps():
    kind = "segment"
    assert total_steps(build_recipe(kind, "win_tiny", with_defaults(kind, {"epochs": 2}, False)).training, 5) == 10


@pytest.mark.parametrize(
    "text, cause",
    [
        ("wieght_decay: 0", "Did you mean 'weight_decay'"),
        ("lr: -1", "lr=-1"),
        ("- 1", "key: value"),
        ("a: !!python/name:os.mkdir", "YAML"),
        ("rand_augment: x", "rand-m9"),
    ],
)
def test_a_bad_recipe_is_an_error_and_leaves_nothing(text, cause, tmp_path):
    with pytest.raises(transom.InputError, match=cause):
        transom.train(class_folders(tmp_path / "data"), tmp_path / "run", recipe=write(tmp_path / "r.yaml", text))
    assert not (tmp_path / "run").exists()


ALIASES = ", ".join(f"&a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(12))  # 9 ** 12 numbers, if spelt out
PAST_A_LIMIT = {
    "depths: [1, 1, 100000, 1]": "depths",
    "image_size: 22400": "8192",
    f"evaluations: {10**12}": "10000",
    f"epochs: {10**12}": "100000",
    f"batch_size: {10**9}": "65536",
    "workers: 100000": "256",
    "threads: 100000": "1024",
    "frozen_stages: 5": "equal to 4",
    "minutes: 0": "greater than 0",
    "drop_rate: 5": "drop_rate",
    "head_width: 1000000": "head_width",
    "seed: a": "seed",
    "bands: [a, b]": "bands",
    f"milestones: [[&a0 [1], {ALIASES}]]": "aliases",
    f"depths: [[&a0 [1], {ALIASES}]]": "aliases",
    "lr: " + "[" * 100_000: "YAML",
}
UNDER_A_CAP = """
import resource, sys, transom
from pathlib import Path
transom.train
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
for recipe in map(Path, sys.argv[1:]):
    try:
        transom.train(recipe.parent / "absent", recipe.parent / "run", recipe=recipe)
    except transom.InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_a_setting_past_its_limit_is_refused_before_the_data_is_read(tmp_path):
    recipes = [write(tmp_path / f"{number}.yaml", text) for number, text in enumerate(PAST_A_LIMIT)]
    said = run([sys.executable, "-c", UNDER_A_CAP, *recipes]).stdout.splitlines()
    for message, limit in zip(said, PAST_A_LIMIT.values(), strict=True):
        assert limit in message and "absent" not in message
    assert not (tmp_path / "run").exists()


def test_a_runs_recipe_repeats_it(tmp_path):
    first = train_tiny(class_folders(tmp_path / "data"), tmp_path / "a")
    assert transom.train(tmp_path / "data", tmp_path / "b", recipe=tmp_path / "a/recipe.yaml") == first
    assert (tmp_path / "a/last/model.safetensors").read_bytes() == (tmp_path / "b/last/model.safetensors").read_bytes()

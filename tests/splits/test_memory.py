"""A model remembers its photos, from round to round."""

import hashlib
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

import transom
from tests.helpers import SHARED, class_folders, coco_set, needs_real_data, save, train_tiny, weights
from tests.splits.rounds import add, next_round, numbers, photo, rewrite, scored, sides, turned
from transom.data.dataset import Sample
from transom.data.loading import load_for_training
from transom.data.media.scan import identities_of
from transom.data.splits import memory
from transom.data.splits.memory import Memory
from transom.data.unlabelled import load_unlabelled
from transom.files import read_json, write_json

CHANGES = {
    "saved again": lambda file, n: rewrite(file, quality=60),
    "turned upright": lambda file, n: rewrite(file, turned, quality=80),
    "renamed": lambda file, n: file.rename(file.with_name(f"other {n}.jpg")),
    "mirrored, as a PNG of another name": lambda file, n: rewrite(file, ImageOps.mirror, f"other {n}.png"),
    "enlarged and renamed": lambda file, n: rewrite(file, lambda x: x.resize((333, 250)), f"other {n}.webp"),
    "copied": lambda file, n: shutil.copy(file, file.with_name(f"other {n}.jpg")),
}


def test_validation_grows_with_the_data_and_covers_a_new_class(tmp_path):
    train, val = sides(first := load_for_training(add(tmp_path, range(40))))
    add(add(tmp_path, range(40, 200)), range(200, 207), "c")
    later_train, later_val = sides(later := next_round(tmp_path, first, seed=5))
    assert val < later_val and train < later_train and not later_train & later_val
    assert (len(val), len(later_val), len(later_train)) == (8, 41, 166)
    assert {later.classes[sample.label] for sample in later.splits["val"]} == {"a", "b", "c"}


def test_the_same_data_keeps_its_validation_photos_under_any_seed(tmp_path):
    first = load_for_training(add(tmp_path, range(20)))
    assert sides(next_round(tmp_path, first, seed=1)) == sides(first) != sides(load_for_training(tmp_path, seed=1))


@pytest.mark.parametrize("change", CHANGES)
def test_a_trained_photo_never_validates_whatever_was_done_to_it(change, tmp_path):
    train, val = sides(first := load_for_training(add(tmp_path, range(30))))
    for number, file in enumerate(sorted(tmp_path.glob("*/*"))):
        CHANGES[change](file, number)
    assert numbers(scored(tmp_path, first)) == val
    later_train, later_val = sides(next_round(add(tmp_path, range(30, 40)), first, seed=3))
    assert val < later_val and not later_val & (train | later_train)


def test_a_model_remembers_the_photos_of_the_models_that_it_started_from(tmp_path):
    first = load_for_training(add(tmp_path / "one", range(20)))
    second = next_round(add(tmp_path / "two", range(20, 40)), first)
    both = [tmp_path / "one", tmp_path / "two"]
    assert sides(next_round(both, second, seed=7))[1] == sides(first)[1] | sides(second)[1]
    assert numbers(scored(tmp_path / "one", second)) == sides(first)[1]


def test_a_given_validation_split_loses_the_photos_that_the_starting_model_trained_on(tmp_path, capsys):
    train, _ = sides(first := load_for_training(add(tmp_path / "one", range(20))))
    add(tmp_path / "two/train", range(40, 50))
    add(tmp_path / "two/val", [*sorted(train)[:3], *range(50, 56)])
    assert sides(later := next_round(tmp_path / "two", first))[1] == set(range(50, 56))
    assert later.left_out == {"trained": 3} and "3 images that were trained on" in capsys.readouterr().err


def test_a_new_augmented_copy_of_a_trained_photo_is_not_scored(tmp_path):
    first = load_for_training(add(tmp_path, range(20)))
    for number in range(20):
        save(tmp_path / "ab"[number % 2] / f"photo-{number}_aug1.jpg", photo(number).rotate(25))
    assert len(scored(tmp_path, first)) == 8 == len(next_round(tmp_path, first).splits["val"])


def test_two_models_are_compared_on_photos_that_neither_trained_on(tmp_path):
    one, other = (load_for_training(add(tmp_path, range(count)), seed=count) for count in (40, 100))
    assert numbers(scored(tmp_path, one, other)) == sides(other)[1] - sides(one)[0] != sides(other)[1]


def test_data_that_was_all_trained_on_is_refused_with_the_mend(tmp_path):
    train, _ = sides(first := load_for_training(add(tmp_path / "one", range(20))))
    with pytest.raises(transom.InputError, match="label some new images"):
        next_round(add(tmp_path / "two", train), first)
    with pytest.raises(transom.InputError, match=r"16 were trained on.*--split train"):
        scored(tmp_path / "two", first)


def test_the_validation_split_of_one_data_set_is_joined_by_a_share_of_another(tmp_path):
    add(tmp_path / "one/train", range(20)), add(tmp_path / "one/val", range(20, 26))
    both = [tmp_path / "one", add(tmp_path / "two", range(30, 60), "bc")]
    train, val = sides(data := load_for_training(both))
    assert data.classes == ["a", "b", "c"] and set(range(20)) < train
    assert val > set(range(20, 26)) and len(val) == 12 and numbers(scored(both, data)) == val


def test_photos_that_the_shipped_weights_were_fitted_on_are_not_scored(tmp_path, monkeypatch):
    data = coco_set(tmp_path / "data", counts=(("train", 6), ("val", 5)))
    fitted = [save(tmp_path / f"{n}.jpg", Image.open(data / f"val/{n}.png").resize((120, 96))) for n in (0, 3)]
    identities_of([Sample(str(file)) for file in fitted]).tofile(tmp_path / "coco-train.bin")
    (tmp_path / "photos.bin").touch()
    monkeypatch.setattr(memory, "SHIPPED", tmp_path)
    found = transom.check(data)
    assert (found["left_out"], found["splits"]["val"]["images"]) == ({"pretrained": 2}, 3)
    assert load_for_training(data).left_out == {}


@needs_real_data
def test_the_shipped_lists_know_cocos_own_files():
    assert transom.check(SHARED / "formats/coco")["left_out"] == {"pretrained": 7}


def released_memory(data):
    digests = [hashlib.sha1(sample.content()).hexdigest()[:16] for sample in data.splits["val"]]
    return Memory(held_out=digests)


def test_a_released_model_keeps_its_validation_photos_and_its_child_lets_them_grow(tmp_path):
    _, val = sides(first := load_for_training(add(tmp_path, range(30))))
    second = load_for_training(add(tmp_path, range(30, 40)), seed=1, memory=released_memory(first))
    assert sides(second)[1] == val
    grown = sides(next_round(add(tmp_path, range(40, 70)), second))[1]
    assert val < grown and not grown & set(range(40)) - val


def test_a_released_models_digests_outlast_a_round_on_other_data(tmp_path, capsys):
    first = load_for_training(add(tmp_path / "one", range(30)))
    second = load_for_training(add(tmp_path / "two", range(30, 50)), memory=released_memory(first))
    assert "only by their bytes" in capsys.readouterr().err
    assert numbers(scored(tmp_path / "one", second)) == sides(first)[1]


def test_photos_without_labels_never_include_one_that_validates(tmp_path):
    _, val = sides(first := load_for_training(add(tmp_path / "labelled", range(20))))
    for number in range(40):
        save(tmp_path / f"photos/{number}.png", turned(photo(number)))
    data = load_unlabelled([tmp_path / "photos"], Memory(**first.seen), 0, hold_out=False)
    assert numbers(data.splits["train"]) == set(range(40)) - val
    assert numbers(scored(add(tmp_path / "labelled", range(20, 40)), data)) == val
    train, aside = sides(load_unlabelled([tmp_path / "photos", tmp_path / "labelled"], Memory(), 0, hold_out=True))
    assert aside and train == set(range(40)) - aside


def test_the_second_round_learns_from_the_new_labels_and_every_verb_agrees_on_its_images(tmp_path):
    data = class_folders(tmp_path / "data", [("", 5)], ["blue", "green"])
    first = train_tiny(data, tmp_path / "first")
    class_folders(data, [("", 15)])
    second = transom.train(data, tmp_path / "second", model=tmp_path / "first", epochs=1)
    assert (first["images"], second["images"]) == (2, 9) and len(second["interval"]) == 2
    assert transom.check(data, model=tmp_path / "first")["splits"]["val"]["images"] == 9
    assert transom.evaluate(tmp_path / "second", data)["images"] == 9
    assert transom.compare([tmp_path / "first", tmp_path / "second"], data)["images"] == 6  # of the shared classes
    before, after = (weights(tmp_path / name / "model") for name in ("first", "second"))
    assert not np.array_equal(before["head.fc.weight"], after["head.fc.weight"][:2])


def test_a_memory_that_is_cut_short_is_refused(trained, tmp_path):
    model = shutil.copytree(trained("classify")[1] / "model", tmp_path / "model")
    config = read_json(model / "config.json")
    write_json(model / "config.json", config | {"seen": {"trained": config["seen"]["trained"][:16]}})
    with pytest.raises(transom.InputError, match=r"config\.json.*cut short"):
        transom.load(model)

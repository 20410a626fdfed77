"""Pre-labels that nobody has checked."""

import pytest

import transom
from tests.helpers import COLOURS, class_folders, noise, save
from transom.data.loading import load_for_training


@pytest.fixture
def loop(trained, tmp_path):
    """A model, 15 labelled photos, and its guesses for 30 others."""
    model = trained("classify")[1]
    for number in range(30):
        save(tmp_path / f"card/{number}-x.png", noise(seed=[9, number], colour=list(COLOURS.values())[number % 3]))
    transom.predict(model, tmp_path / "card", out=tmp_path / "guesses", format="folders")
    return model, class_folders(tmp_path / "own", [("", 5)]), tmp_path / "guesses"


def test_guesses_train_and_never_validate_and_both_are_said(loop, capsys):
    _, own, guesses = loop
    data = load_for_training([own, guesses])
    assert [sum(sample.guessed for sample in data.splits[side]) for side in ("train", "val")] == [24, 0]
    assert "30 images have a model's guesses for labels. 24 of them train" in capsys.readouterr().err
    assert transom.check([own, guesses])["guessed"] == 30


@pytest.mark.parametrize("with_own, training", [(True, 0), (False, 19)])
def test_once_some_are_confirmed_the_others_train_only_if_few_images_are_checked(with_own, training, loop):
    _, own, guesses = loop
    transom.confirm(guesses, [f"{number}-x.png" for number in range(6)])
    data = load_for_training(given := [own, guesses] if with_own else [guesses])
    assert sum(sample.guessed for sample in data.splits["train"]) == training
    assert transom.check(given)["guessed"] == 24


def test_guesses_alone_are_described_but_neither_trained_on_nor_scored(loop, tmp_path):
    model, _, guesses = loop
    found = transom.check(guesses)
    assert found["guessed"] == 30 and "transom confirm" in found["problems"][0]["cause"]
    with pytest.raises(transom.InputError, match="transom confirm"):
        transom.train(guesses, tmp_path / "run", model=model)
    with pytest.raises(transom.InputError, match="transom confirm"):
        transom.evaluate(model, guesses)
    transom.confirm(guesses)
    assert transom.evaluate(model, guesses)["images"] == 30


def test_a_guess_gives_way_to_a_persons_label_of_the_same_photo(loop):
    _, own, guesses = loop
    for number in range(0, 30, 3):
        save(own / f"red/again-{number}-x.jpg", noise(seed=[9, number], colour=COLOURS["blue"]), quality=95)
    found = transom.check([own, guesses])
    assert found["guessed"] == 20 and sum(side["per_class"]["blue"] for side in found["splits"].values()) == 5

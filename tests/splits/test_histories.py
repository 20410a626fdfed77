"""Random histories of labelling and training, played through the verbs themselves."""

import random
import shutil
from contextlib import suppress

import pytest

import transom
from tests.helpers import TINY, save
from tests.splits.rounds import number_of, numbers, photo, rewrite, sides, turned
from transom.api.scoring.unseen import data_to_score
from transom.api.sources import spec_for
from transom.data.reading import read_data
from transom.engine.steps.stepper import Stepper
from transom.engine.training import request
from transom.files import read_json, write_json
from transom.record import Record

QUICK = {"steps": 2, "batch_size": 2, "evaluations": 1, "checkpoint_minutes": 0, "probe_images": 0}


class Killed(BaseException):
    pass


def until_killed(work, owner, method, calls):
    """Do `work`, but from its nth call on, the method fails, so that nothing is finished as after `kill -9`."""
    real, left = getattr(owner, method), iter(range(calls))

    def dying(*arguments, **keywords):
        if next(left, None) is None:
            raise Killed
        return real(*arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        patch.setattr(owner, method, dying)
        work()


class History:
    """A person's folder of labels, a folder of pre-labels, and what an onlooker knows of both."""

    def __init__(self, root, seed, format):
        self.root, self.random, self.format = root, random.Random(seed), format
        self.own, self.guesses = root / "own", root / "guesses"
        self.classes, self.truth, self.model, self.runs = ["cat", "dog"], [], None, 0
        self.trained, self.validated, self.checked, self.kept = set(), set(), set(), set()

    def new_photos(self, least, most):
        first = len(self.truth)
        self.truth += [self.classes[n % len(self.classes)] for n in range(self.random.randint(least, most))]
        return range(first, len(self.truth))

    def data(self):
        return [self.own, self.guesses] if self.guesses.exists() else [self.own]

    def some_files(self):
        files = sorted(self.own.glob("*/*"))
        return self.random.sample(files, self.random.randint(1, len(files)))

    def any_name(self):
        return f"{self.random.getrandbits(40):x}x.jpg"

    def add(self):
        for number in (added := self.new_photos(8, 14)):
            save(self.own / self.truth[number] / self.any_name(), photo(number), quality=92)
        self.checked.update(added), self.kept.update(added)

    def add_a_class(self):
        self.classes = ["cat", "dog", "owl"]
        self.add()

    def save_again(self):
        change = self.random.choice([turned, lambda image: image])
        for file in self.some_files():
            rewrite(file, change, quality=self.random.randint(70, 95))

    def rename(self):
        for file in self.some_files():
            self.random.choice([shutil.move, shutil.copy])(file, file.with_name(self.any_name()))

    def prelabel(self):
        """New photos, and some that are labelled already. Some need turning, so `predict` saves them again."""
        card = self.root / f"card-{len(self.truth)}"
        for number in (batch := [*self.new_photos(5, 9), *self.random.sample(sorted(self.checked), 4)]):
            turn = self.random.random() < 0.5
            save(card / self.any_name(), turned(photo(number)) if turn else photo(number), 6 if turn else None)

        def predict():
            transom.predict(self.model, card, out=self.guesses, format=self.format)

        until_killed(predict, Record, "set", self.random.randint(1, 40))
        predict()
        self.kept.update(batch)

    def correct(self):
        data = read_data(self.guesses)
        for sample in data.samples():
            number, file = number_of(sample.file), self.guesses / sample.file
            if not sample.guessed or self.random.random() < 0.4:
                continue
            if data.classes[sample.label] == (name := self.truth[number]):
                transom.confirm(self.guesses, file)
            elif self.format == "folders":
                (self.guesses / name).mkdir(exist_ok=True)
                file.rename(self.guesses / name / file.name)
            else:
                document = read_json(file.with_suffix(".json"))
                flags = dict.fromkeys(document["flags"], False) | {name: True}
                write_json(file.with_suffix(".json"), document | {"flags": flags})
            self.checked.add(number)

    def train(self):
        self.runs += 1
        out, loaded, load = self.root / f"run-{self.runs}", [], request.load_for_training
        start = {"model": self.model, "set": QUICK}
        if self.model is None:
            start = {"model": "win_tiny", "from_scratch": True, "image_size": 32, "set": TINY | QUICK}

        def train():
            return transom.train(self.data(), out, seed=self.runs, **start)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(request, "load_for_training", lambda *a, **k: loaded.append(load(*a, **k)) or loaded[-1])
            until_killed(train, Stepper, "step", 1)
            result = train()
        (train_side, val), resumed = map(sides, loaded)
        self.model, self.trained = out, self.trained | train_side
        assert resumed == (train_side, val) and result["images"] == len(loaded[0].splits["val"])
        assert not val & self.trained
        assert self.validated <= val <= self.checked <= val | self.trained
        assert not any(sample.guessed for sample in loaded[0].splits["val"])
        self.validated = val

    def assert_sound(self):
        data = read_data(self.data())
        by_people = [sample for sample in data.samples() if not sample.guessed]
        assert numbers(data.samples()) == self.kept and numbers(by_people) == self.checked
        assert all(data.classes[sample.label] == self.truth[number_of(sample.file)] for sample in by_people)
        scored, split = data_to_score(self.data(), [spec_for(self.model)])
        assert self.validated <= numbers(scored.splits[split]) == self.checked - self.trained


@pytest.mark.parametrize("seed, format", list(enumerate(["folders", "labelme"] * 2)))
def test_no_scored_photo_was_trained_on_no_label_changes_and_no_photo_is_lost(seed, format, tmp_path):
    history = History(tmp_path, seed, format)
    history.add()
    history.train()
    history.prelabel()
    events = ["add", "add_a_class", "save_again", "save_again", "rename", "prelabel", "correct", "correct", "train"]
    for event in [*history.random.sample(events, len(events)), "train"]:
        getattr(history, event)()
        history.assert_sound()

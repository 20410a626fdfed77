"""How often the 95% intervals of `eval` and `compare` hold the truth, in simulated trials.

A case makes up two models' answers to a large population of images, whose scores are the truth. Each trial draws a few
of its images, or of its groups, and goes through the same evaluators and intervals as `compare`.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.common import Targets
from transom.data.dataset import Instance, Sample
from transom.models.spec import ModelSpec
from transom.tasks.answers.classes import Ranking
from transom.tasks.answers.objects import Objects
from transom.tasks.parts import ClassMapping
from transom.tasks.scoring.interval import difference_interval, score_interval
from transom.tasks.task import Task


def classified(generator, ease, shares, skill=1.1):
    """An image, and each model's measure of it. `ease` is its group's, and the second model is a little better."""
    label, own = generator.choice(len(shares), p=shares), generator.normal(ease + skill, 0.8)
    right = own + 0.4 * np.cos(2 * label) + generator.normal([0, 0.15], 0.5) > 0
    return Sample("", label), [Ranking([(label + (not each)) % len(shares)], [1.0]) for each in right]


def tagged(generator, ease):
    truth = generator.random(4) < [0.5, 0.3, 0.2, 0.2]
    logits = (2 + ease) * truth + generator.normal(0, 0.9, 4) + generator.normal(0, 0.5, (2, 4)) + [[0], [0.2]] * truth
    return Sample("", tags=tuple(np.flatnonzero(truth))), list(1 / (1 + np.exp(-logits)))


def segmented(generator, ease):
    pixels = generator.lognormal([11, 9, 8], 0.6) * [1, 1, generator.random() < 0.7]
    hardness = generator.normal(-ease, 0.5, 3) + np.array([-4, -1.5, -1]) + generator.normal([[0], [-0.1]], 0.3, (2, 3))
    measures = []
    for wrong in pixels / (1 + np.exp(-hardness)):
        pairs = {(label, label): pixels[label] - wrong[label] for label in range(3)}
        pairs |= {(label, int(not label)): wrong[label] for label in range(3)}
        measures.append({pair: int(count) for pair, count in pairs.items() if count >= 1})
    return Sample(""), measures


def detected(generator, ease, shares=(0.5, 0.5)):
    count = 1 + generator.poisson(3)
    corners, labels = generator.uniform(0, 400, (count + 2, 2)), generator.choice(len(shares), count + 2, p=shares)
    boxes = np.hstack([corners, corners + 50])  # the last two are not objects
    blur = generator.lognormal(generator.normal(1 - ease / 2, 0.2), 0.4, count + 2)
    error, measures = generator.normal(0, 0.8, boxes.shape), []
    for gain in (1, 0.93):
        guesses = boxes + gain * blur[:, None] * (error + generator.normal(0, 0.6, boxes.shape))
        logits = generator.normal(2 - blur / 3 - 2 * (np.arange(count + 2) >= count))
        measures.append(Objects.of(guesses, labels, 1 / (1 + np.exp(-logits))))
    objects = [Instance(int(label), tuple(box)) for label, box in zip(labels[:count], boxes[:count], strict=True)]
    return Sample("", objects=objects, shape=(500, 500)), measures


class Case(NamedTuple):
    task: str
    classes: int
    image: Callable
    groups: int  # in a trial
    group_size: int = 1


_ZIPF = 1 / np.arange(1, 21)
CASES = {
    "3 classes, 9 images": Case("classify", 3, partial(classified, shares=[1 / 3] * 3), 9),
    "2 classes, 30 images": Case("classify", 2, partial(classified, shares=[0.5] * 2), 30),
    "10 classes, 100 images": Case("classify", 10, partial(classified, shares=[0.1] * 10), 100),
    "10 uneven classes, 340 images": Case("classify", 10, partial(classified, shares=np.arange(2, 12) / 65), 340),
    "a class of 10%, 120 images": Case("classify", 2, partial(classified, shares=[0.9, 0.1]), 120),
    "3 classes, 15 groups of 8": Case("classify", 3, partial(classified, shares=[1 / 3] * 3), 15, 8),
    "tags, 60 images": Case("tag", 4, tagged, 60),
    "masks, 9 images": Case("segment", 3, segmented, 9),
    "masks, 50 images": Case("segment", 3, segmented, 50),
    "masks, 10 groups of 5": Case("segment", 3, segmented, 10, 5),
    "boxes, 9 images": Case("detect", 2, detected, 9),
    "boxes, 40 images": Case("detect", 2, detected, 40),
    "20 uneven classes of boxes, 60 images": Case("detect", 20, partial(detected, shares=_ZIPF / _ZIPF.sum()), 60),
}


def coverage(case, trials, population=6000, seed=0):
    """The percentages of trials in which the interval of a score, and of the difference, holds the true one."""
    generator, names = np.random.default_rng(seed), list(map(str, range(case.classes)))
    task = Task(ModelSpec(architecture="win_tiny", task=case.task, classes=names))
    evaluator = task.evaluator(ClassMapping(list(range(case.classes)), {}, False))
    eases = generator.normal(0, 0.6, population // case.group_size)
    groups = [[case.image(generator, ease) for _ in range(case.group_size)] for ease in eases]

    def weighables(chosen):
        samples, measures = zip(*(image for index in chosen for image in groups[index]), strict=True)
        return [evaluator.weighable(samples, own) for own in zip(*measures, strict=True)]

    truths = [each.score(np.ones((1, len(groups) * case.group_size)))[0] for each in weighables(range(len(groups)))]
    numbers, held = np.repeat(np.arange(case.groups), case.group_size), []
    for _ in range(trials):
        models = weighables(generator.integers(0, len(groups), case.groups))
        intervals = [*(score_interval(each, numbers) for each in models), difference_interval(*models, numbers)]
        values = [*truths, truths[1] - truths[0]]
        held.append([low <= value <= high for (low, high), value in zip(intervals, values, strict=True)])
    shares = 100 * np.mean(held, 0)
    return shares[:2].mean(), shares[2]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices={case.task for case in CASES.values()})
    arguments = parser.parse_args()
    with Targets() as targets:
        for name, case in CASES.items():
            if arguments.only and case.task not in arguments.only:
                continue
            found = coverage(case, arguments.trials, seed=arguments.seed)
            for what, share in zip(("score", "difference"), found, strict=True):
                targets.check(f"{name}: % of trials that hold the {what}", share, ">=", 93)
                targets.check(f"{name}: % of trials that hold the {what}", share, "<=", 97)

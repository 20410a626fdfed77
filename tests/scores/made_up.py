"""Evaluators and answers that need no network."""

from transom.data.dataset import Sample
from transom.models.spec import ModelSpec
from transom.tasks.answers.classes import Ranking
from transom.tasks.parts import ClassMapping
from transom.tasks.task import Task


def task_of(task, classes, **calibration):
    names = list(map(str, range(classes)))
    return Task(ModelSpec(architecture="win_tiny", task=task, classes=names, calibration=calibration))


def evaluator_of(task, classes, shared=None):
    return task_of(task, classes).evaluator(ClassMapping(shared or list(range(classes)), {}, False))


def rankings(chances):
    """Of two classes, from the second one's scores."""
    return [Ranking([1, 0], [p, 1 - p]) if p > 0.5 else Ranking([0, 1], [1 - p, p]) for p in map(float, chances)]


def answered(truths, guesses):
    return [Sample("", int(label)) for label in truths], [Ranking([int(label)], [0.9]) for label in guesses]


def appraised(evaluator, truths, guesses):
    samples, measures = answered(truths, guesses)
    return evaluator.appraise(samples, measures, evaluator.summarise(samples, measures))

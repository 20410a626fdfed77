"""How a run with `minutes` shares out its time, and keeps to it."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import nn

from transom.console import command_started, log, rough_duration
from transom.data.dataset import Sample
from transom.engine.recipe import usual_epochs
from transom.engine.training.plan import TrainingPlan
from transom.tasks.parts.fitting import HeadFit
from transom.tasks.scale import working_scale, working_shape

_SCORING_SHARE = 0.22  # of the whole time
_FIT_SHARE = 0.3  # at most, where fine-tuning follows
_LEAST_TUNING = 0.25  # of the images that the recipe shows. With time for fewer, fitting the head gains more
_TUNING_COST, _EXACT_COST = 4, 2  # beside quick scoring: of training on the same pixels, and of scoring them in fp32
_ENDING_SECONDS, _ENDING_IMAGES = 2.5, 20  # to write the models and the report: fixed, and in 224-pixel images scored
_OVERRUN = 0.04  # of the whole time, that scoring may take beyond its estimate
LEAST_STEPS = 20


@dataclass(frozen=True)
class Budget:
    """Times are by the first rank's `time.monotonic`."""

    ends_at: float  # the last scoring must
    scoring: float  # the seconds that each should take,
    longest_scoring: float  # and after which the first leaves the other images out
    scored_images: int
    quick: bool  # whether scoring is in the fit's precision
    evaluations: int  # after step 0; none means no fine-tuning
    step_seconds: float  # a first guess

    def fit_ends_at(self) -> float:
        now = time.monotonic()
        return now + _FIT_SHARE * (self.ends_at - now) if self.evaluations else self.ends_at - self.scoring

    def tuning_left(self, scorings: int) -> float:
        return self.ends_at - scorings * self.scoring - time.monotonic()


@torch.no_grad()
def _time_scoring(plan: TrainingPlan, network: nn.Module, sample: Sample) -> tuple[float, float]:
    """The seconds that reading an image takes, and that answering takes for each pixel at the working scale."""
    predictor, preprocessing = plan.task.predictor, plan.task.spec.preprocessing
    run, started = predictor.runner(network.eval()), time.monotonic()
    image = sample.image(preprocessing)
    reading = time.monotonic() - started
    if preprocessing.tile:
        side = max(1, int(preprocessing.tile / working_scale(sample.shape, preprocessing)))
        unscaled = preprocessing.model_copy(update={"trained_sizes": None})
        predictor = type(predictor)(predictor.spec.model_copy(update={"preprocessing": unscaled}))
        image = image[:, :side, :side]
    pixels = math.prod(working_shape((image.shape[1], image.shape[2]), predictor.spec.preprocessing))
    for count in (1, math.ceil(predictor.batch_size / 2)):  # the first packs the weights
        started = time.monotonic()
        predictor.predict(run, [predictor.prepare(image) for _ in range(count)])
    return reading, max(time.monotonic() - started, 1e-6) / count / pixels


def plan_budget(plan: TrainingPlan, network: nn.Module, fit: HeadFit | None, samples: Sequence[Sample]) -> Budget:
    """Call it in the fit's precision. `samples` are readable training images."""
    training, preprocessing = plan.recipe.training, plan.task.spec.preprocessing
    whole = 60 * (training.minutes or 0)
    reading, pixel = _time_scoring(plan, network, samples[0])

    def seconds_each(images: Sequence[Sample]) -> float:
        some = (images[index] for index in range(0, len(images), math.ceil(len(images) / 100)))
        return reading + pixel * fmean(math.prod(working_shape(each.shape, preprocessing)) for each in some)

    started = min(plan.request.asked_at, command_started.get(math.inf))
    ends_at = started + whole - _ENDING_SECONDS - _ENDING_IMAGES * 224**2 * pixel
    left, share, an_image = ends_at - time.monotonic(), _SCORING_SHARE * whole, seconds_each(plan.validation)
    all_images, example = an_image * len(plan.validation), pixel * math.prod(plan.example_shape)
    step_seconds = training.batch_size * (reading + _TUNING_COST * example)
    usual_steps = min(training.samples, usual_epochs(training, len(samples)) * len(samples)) / training.batch_size
    fitting = min(training.probe_images, len(samples)) * seconds_each(samples) / fit.pass_share if fit else 0
    tuning = left - min(_FIT_SHARE * left, fitting) - min(share, (2 + training.blends) * all_images)
    tunes = fit is None or (plan.objective.tunes and tuning >= _LEAST_TUNING * usual_steps * step_seconds)

    scorings = 2 + training.blends if tunes else 1 + plan.keeps_head
    quick = _EXACT_COST * scorings * all_images > share / 2
    scoring = max(an_image, min(all_images, share / scorings)) if quick else _EXACT_COST * all_images
    learning = fit.least_views() * (reading + example) / fit.pass_share if fit else LEAST_STEPS * step_seconds
    if (least := scorings * scoring + learning) > left:
        needed = rough_duration(whole - left + least)
        log.warning(
            "warning: no head can learn in %g minutes here, so this run will take about %s", training.minutes, needed
        )
    evaluations = max(1, min(training.evaluations, int(share / scoring) - 1 - training.blends)) if tunes else 0
    scored = min(len(plan.validation), round(scoring / an_image))
    longest = max(scoring, min(share / scorings, scoring + _OVERRUN * whole))
    return Budget(ends_at, scoring, longest, scored, quick, evaluations, step_seconds)

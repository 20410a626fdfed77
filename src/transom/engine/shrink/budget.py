"""How many images each part of a shrink takes, and how a run with `minutes` shares out its time."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from transom.console import command_started, log, rough_duration
from transom.data.dataset import Sample
from transom.engine.shrink.answers import has_thresholds
from transom.engine.shrink.plan import ShrinkPlan, default_samples
from transom.engine.shrink.views import input_shape

_LEAST_VIEWS, _LEAST_USUAL_VIEWS, _MOST_VIEWS = 18, 64, 480
_MOST_PIXELS = _MOST_VIEWS * 224**2
_VIEWS_SHARE = 0.5  # of the samples that default training sees
_HEAD_VIEWS = 3  # at most, for each of the cut's, that a classifier is fitted on at the end
_TRIED, _CALIBRATED, _LEAST_IMAGES = 0.12, 0.45, 4  # whole images, as shares of the views' pixels
_CUT_SHARE, _SCORING_SHARE, _LEAST_SCORED = 0.45, 0.2, 12
# In the parent's passes: for each view, for each scored image, and for the timing of a batch.
_PASSES_A_VIEW, _PASSES_A_SCORE, _TIMING_PASSES = 3.5, 1.9, 11
_FIXED_VIEWS, _ENDING_SECONDS = 18, 3  # solving takes as long as so many more views


class Allowance(NamedTuple):
    views: int
    scored_images: int
    ending: float = 0  # the seconds that follow the last step
    ends_at: float = math.inf  # by `time.monotonic`


def _pixels(plan: ShrinkPlan) -> int:
    return math.prod(input_shape(plan.parent.task.predictor, plan.views.usual))


def tried_images(plan: ShrinkPlan, views: int) -> int:
    return max(_LEAST_IMAGES, round(_TRIED * views * plan.views.side**2 / _pixels(plan)))


def calibrated_images(plan: ShrinkPlan, views: int) -> int:
    return max(2 * _LEAST_IMAGES, round(_CALIBRATED * views * plan.views.side**2 / _pixels(plan)))


def last_views(plan: ShrinkPlan, views: int) -> int:
    """That a classifier's head is fitted on, once its features have settled."""
    return max(views, min(len(plan.samples), _HEAD_VIEWS * views, _MOST_VIEWS)) if plan.imitation.has_linear_head else 0


def _pass_seconds(plan: ShrinkPlan, samples: Sequence[Sample]) -> float:
    """What the parent takes for an image of the usual size."""
    some = samples[: math.ceil(plan.parent.task.predictor.batch_size / 2)]
    plan.parent.answers(some[:1])
    started = time.monotonic()
    plan.parent.answers(some)
    pixels = sum(math.prod(input_shape(plan.parent.task.predictor, each.shape)) for each in some)
    return (time.monotonic() - started) * _pixels(plan) / pixels


def _usual_views(plan: ShrinkPlan) -> int:
    afforded = round(_VIEWS_SHARE * default_samples(plan.parent.task.name, plan.recipe.settings, len(plan.samples)))
    return max(_LEAST_VIEWS, min(_MOST_VIEWS, _MOST_PIXELS // plan.views.side**2, max(_LEAST_USUAL_VIEWS, afforded)))


def plan_budget(plan: ShrinkPlan, samples: Sequence[Sample]) -> Allowance:
    """`samples` are readable training images."""
    training, side = plan.recipe.training, plan.views.side
    views = plan.settings.views or _usual_views(plan)
    if training.paced:
        return Allowance(training.paced.views, training.paced.scored_images)
    if not training.is_timed:
        return Allowance(views, len(plan.scored))
    an_image, whole = _pass_seconds(plan, samples), 60 * (training.minutes or 0)
    ends_at = min(plan.request.asked_at, command_started.get(math.inf)) + whole
    left, a_view = ends_at - time.monotonic(), an_image * side**2 / _pixels(plan)
    fitting = int(_CUT_SHARE * left / (_PASSES_A_VIEW * a_view)) - _FIXED_VIEWS
    views = plan.settings.views or max(_LEAST_VIEWS, min(views, fitting))
    scored = min(len(plan.scored), max(_LEAST_SCORED, int(_SCORING_SHARE * left / (_PASSES_A_SCORE * an_image))))
    passes = _PASSES_A_SCORE * scored + _TIMING_PASSES * min(scored, plan.parent.task.predictor.batch_size)
    passes += calibrated_images(plan, views) if has_thresholds(plan.parent.task.predictor) else 0
    passes += last_views(plan, views)
    ending = _ENDING_SECONDS + an_image * passes
    if (least := ending + (views + _FIXED_VIEWS) * _PASSES_A_VIEW * a_view) > left:
        needed = rough_duration(whole - left + least)
        log.warning("warning: no cut fits in %g minutes here, so this run will take about %s", training.minutes, needed)
    return Allowance(views, scored, ending, ends_at)

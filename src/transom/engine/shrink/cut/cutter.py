"""From a parent to a student that has had no gradient step."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from transom.backbones.protocol import backbone_of
from transom.backbones.pyramid import Pyramid
from transom.console import log
from transom.data.dataset import Sample
from transom.engine.shrink.answers import agreement
from transom.engine.shrink.classifier import refit_classifier
from transom.engine.shrink.cut.branches import branches_of, copy_cut
from transom.engine.shrink.cut.choice import Option, choose
from transom.engine.shrink.cut.costs import Costs, head_cost
from transom.engine.shrink.cut.heads import HeadLesson, Thinning, copy_head, said_of_maps, thinner_widths
from transom.engine.shrink.cut.merges import Narrowing, copy_narrowed, merge_weights, merges_of
from transom.engine.shrink.cut.refit import refit_backbone
from transom.engine.shrink.cut.survey import Rung, survey
from transom.engine.shrink.imitation import divergence
from transom.engine.shrink.plan import Member, ShrinkPlan
from transom.engine.shrink.views import input_shape, renormalised, resized, zoom_between, zoomed
from transom.engine.training.head_fit import in_precision
from transom.engine.training.start import random_network
from transom.models.pretrained import named_spec, pretrained_backbone
from transom.models.spec import ModelSpec
from transom.models.weights import Undrawn
from transom.ops.attention import HEAD_DIM
from transom.tasks.classify.whole_image import WholeImagePredictor
from transom.tasks.task import Task

_ZOOMS = (1, 7 / 8, 3 / 4, 5 / 8, 1 / 2)
_SURVEY_ZOOM = 3 / 4
_MARGIN = 1.1  # on the speedup, for what the costs leave out
_LEAST_TIME_SHARE = 0.9
_LEAST_LEFT = 0.1  # of the branches' fair share of the time: no speedup is worth cutting further
_HEAD_VIEWS = 96
_HEAD_NUMBERS = 80 * 128 * 448**2  # views x width x pixels: a head takes its views in one batch
_COSTED_VIEWS = 4
_LEAST_TRIAL_VIEWS, _TRIAL_SHARE = 12, 1 / 8


def blank(spec: ModelSpec, device: torch.device) -> Member:
    with Undrawn():
        return Member(task := Task(spec), random_network(task, {"drop_path_rate": 0}).to(device).eval())


def _weights(module: nn.Module) -> int:
    return sum(each.numel() for each in module.state_dict().values())


class _Head(NamedTuple):
    """One width of the head, on the parent's backbone."""

    network: nn.Module
    keys: dict[str, Any]  # of `spec.head`
    thinning: Thinning | None
    error: float
    cost: float  # for each pixel


class _Cut(NamedTuple):
    zoom: float
    rungs: list[Rung]
    merges: list[Narrowing]
    head: _Head
    is_fast_enough: bool
    time_share: float  # of the time that it may take


class Cutter:
    """`views` (n, 3, S, S) are at the parent's scale, and those after the first `distinct` repeat their images."""

    def __init__(self, plan: ShrinkPlan, views: Tensor, distinct: int) -> None:
        self.plan, self.parent, self.views, self.distinct = plan, plan.parent, views, distinct
        self.spec, self.device = self.parent.task.spec, views.device
        self.precision = "bf16" if plan.running.precision == "bf16" else "fp32"  # slopes would vanish in fp16
        self.backbone = cast(Pyramid, backbone_of(self.parent.network))
        self.head_views = min(_HEAD_VIEWS, _HEAD_NUMBERS // (self.spec.head.get("head_width", 1) * views[0, 0].numel()))

    def _head_cost(self, network: nn.Module) -> float:
        some = self.views[:_COSTED_VIEWS]
        with head_cost(network) as costs:
            self.parent.task.predictor.runner(network)(some)
        return sum(costs) / some[:, 0].numel()

    def _heads(self, maps: list[Tensor], probed: int) -> list[_Head]:
        """Each is fitted on the parent's `maps` after the first `probed`, and tried on those."""
        parent, imitation = self.parent.network, self.plan.imitation
        heads = [_Head(parent, self.spec.head, None, 0, self._head_cost(parent))]
        if not (imitation.can_thin and thinner_widths(width := self.parent.task.predictor.head.head_width)):
            return heads
        fitted = [x[probed : probed + self.head_views] for x in maps]
        tried = [x[: min(probed, self.head_views)] for x in maps]
        lesson, wanted = HeadLesson(imitation, parent, fitted), said_of_maps(imitation, parent, tried)
        for new_width in thinner_widths(width):
            keys, thinning = self.spec.head | {"head_width": new_width}, Thinning(parent, width, new_width)
            thin = blank(self.spec.model_copy(update={"head": keys}), self.device).network
            thin.backbone = self.backbone
            copy_head(thin, parent, thinning)
            lesson.refit(thin, fitted, thinning)
            error = float(divergence(said_of_maps(imitation, thin, tried, wanted), wanted)) / len(tried[0])
            heads.append(_Head(thin, keys, thinning, max(error, heads[-1].error), self._head_cost(thin)))
        return heads

    def weigh(self) -> None:
        views = resized(self.views[: 2 * len(self.views) // 3], _SURVEY_ZOOM)
        probed = len(views) // 3
        self.ladders, self.merges, maps = survey(
            self.parent.network, self.plan.imitation, views, probed, self.precision
        )
        self.heads = self._heads(maps, probed)

    def _zoomed(self, zoom: float) -> ModelSpec:
        return self.spec.model_copy(update={"preprocessing": zoomed(self.spec.preprocessing, zoom)})

    def _options(self, zoom: float) -> tuple[list[list[Option]], float]:
        """Those of each branch, each merge and the head, and the time that nothing but the zoom can lower."""
        task = Task(self._zoomed(zoom))
        shape = input_shape(task.predictor, self.plan.views.usual)
        if tiles := task.export.tiles:  # as if they lay side by side, with what they share twice
            starts, ends = tiles.windows(shape)
            shape = shape[0], int((ends - starts).prod(1).sum()) // shape[0]
        costs = Costs(shape, task.predictor.batch_size if isinstance(task.predictor, WholeImagePredictor) else 1)
        stages = [stage for stage, depth in enumerate(self.backbone.options["depths"]) for _ in range(2 * depth)]
        parts = []
        for stage, branch, ladder in zip(stages, branches_of(self.backbone), self.ladders, strict=True):
            weights = _weights(branch.body) / max(1, branch.width)
            widths = [len(rung.kept) for rung in ladder]
            pairs = zip(ladder, widths, strict=True)
            parts.append([Option(rung.error, costs.branch(stage, branch, n), weights * n) for rung, n in pairs])
        for stage, (merge, narrowed) in enumerate(zip(merges_of(self.backbone), self.merges, strict=True), 1):
            sizes = [(merge, self.backbone.widths[stage], each.rank) for each in narrowed]
            ways = zip(narrowed, sizes, strict=True)
            parts.append([Option(each.error, costs.merge(stage, *size), merge_weights(*size)) for each, size in ways])
        pixels, shared = math.prod(costs.shape), _weights(self.backbone)
        parts.append([Option(each.error, each.cost * pixels, _weights(each.network) - shared) for each in self.heads])
        return parts, costs.rest(self.backbone)

    def cut_at(self, zoom: float) -> _Cut:
        settings, (whole, rest) = self.plan.settings, self._options(1)
        allowed = (rest + sum(options[0].time for options in whole)) / (_MARGIN * settings.speedup)
        weights = sum(options[0].weights for options in whole)
        weights -= (1 - settings.weights_allowed) * _weights(self.parent.network)
        parts, rest = self._options(zoom)
        least_time, least_weights = (
            parts[-1][-1][field] + _LEAST_LEFT / settings.speedup * sum(options[0][field] for options in whole[:-1])
            for field in (1, 2)
        )
        indices = choose(parts, max(allowed - rest, least_time), max(weights, least_weights))
        ladders: list[Any] = [*self.ladders, *self.merges, self.heads]
        *chosen, head = (ladder[index] for ladder, index in zip(ladders, indices, strict=True))
        taken = rest + sum(options[index].time for options, index in zip(parts, indices, strict=True))
        return _Cut(zoom, chosen[:-3], chosen[-3:], head, allowed - rest >= least_time, taken / allowed)

    def build(self, cut: _Cut) -> Member:
        widths = [len(rung.kept) for rung in cut.rungs]
        sizes = {"heads": [width // HEAD_DIM for width in widths[::2]], "mlp_widths": widths[1::2]}
        sizes["merge_ranks"] = [each.rank for each in cut.merges]
        changes = {"options": self.spec.options | sizes, "head": cut.head.keys}
        student = blank(self._zoomed(cut.zoom).model_copy(update=changes), self.device)
        own, stored = student.network.state_dict(), cut.head.network.state_dict()
        student.network.load_state_dict(
            own | {k: stored[k] for k, x in own.items() if k in stored and stored[k].shape == x.shape}
        )
        backbones = self.backbone, cast(Pyramid, backbone_of(student.network))
        for old, new, rung in zip(*map(branches_of, backbones), cut.rungs, strict=True):
            copy_cut(old, new, rung.kept, rung.weight, rung.bias)
        for old, new, narrowing in zip(*map(merges_of, backbones), cut.merges, strict=True):
            copy_narrowed(old, new, narrowing)
        return student

    def best_cut(self, samples: Sequence[Sample]) -> _Cut:
        """Of the cuts at each input size, the one whose answers for `samples` will be most like the parent's."""
        zooms = [self.plan.settings.zoom] if self.plan.settings.zoom else _ZOOMS
        distinct = {repr(self._zoomed(zoom).preprocessing): zoom for zoom in reversed(zooms)}
        cuts = [self.cut_at(zoom) for zoom in sorted(distinct.values(), reverse=True)]
        cuts = [cut for cut in cuts if cut.is_fast_enough] or cuts[-1:]
        # Once the limit on the weights makes it fast enough, fewer pixels buy no neurons, and only lose detail.
        cuts = cuts[:1] + [cut for cut in cuts[1:] if cut.time_share >= _LEAST_TIME_SHARE]
        if len(cuts) == 1:
            return cuts[0]
        wanted = self._parents_answers(samples, 1)
        hopes: list[float] = []
        views = self.views[: max(_LEAST_TRIAL_VIEWS, round(_TRIAL_SHARE * len(self.views)))]
        for cut in cuts:
            student = self.refitted(cut, views)  # a deep cut gives no answers at all until then
            hope = fmean(map(agreement, student.answers(samples), wanted))
            log.info("with %.0f%% of the input's sides, %.0f%% of a trial's answers agree", 100 * cut.zoom, 100 * hope)
            if mended := self.plan.imitation.mended_share:
                uncut = wanted if cut.zoom == 1 else self._parents_answers(samples, cut.zoom)
                hope += mended * (fmean(map(agreement, uncut, wanted)) - hope)
            hopes.append(hope)
            if hope < max(hopes) and len(hopes) > 2:
                break
        return cuts[hopes.index(max(hopes))]

    def _parents_answers(self, samples: Sequence[Sample], zoom: float) -> list[Any]:
        with in_precision(self.parent.network, self.plan.running.probe_precision):
            return Member(Task(self._zoomed(zoom)), self.parent.network).answers(samples)

    def refitted(self, cut: _Cut, views: Tensor) -> Member:
        student = self.build(cut)
        views = resized(views, zoom_between(self.spec.preprocessing, student.task.spec.preprocessing))
        maps = refit_backbone(cast(Pyramid, backbone_of(student.network)), self.backbone, views, self.precision)
        if not self.plan.imitation.has_linear_head:
            ours, wanted = ([x[: self.head_views] for x in each] for each in maps)
            HeadLesson(self.plan.imitation, self.parent.network, wanted).refit(student.network, ours, cut.head.thinning)
        return student

    @torch.no_grad()
    def cut(self, samples: Sequence[Sample]) -> Member:
        self.weigh()
        student = self.refitted(self.best_cut(samples), self.views)
        kept = map(student.task.spec.options.get, ("heads", "mlp_widths", "merge_ranks"))
        log.info("it keeps the heads %s, the MLP widths %s and the merges' ranks %s", *kept)
        return student

    @torch.no_grad()
    def move_to(self, name: str) -> Member:
        """The parent's head on the pretrained backbone of that name."""
        backbone, theirs = pretrained_backbone(name, drop_path_rate=0), self.spec.preprocessing
        backbone.reset_classifier(len(self.spec.classes))
        for parameter in backbone.get_classifier().parameters():
            parameter.zero_()
        kept = {"mean", "std"} | (set() if getattr(backbone, "takes_any_size", True) else {"size"})
        own = zoomed(theirs, self.plan.settings.zoom or 1)
        own = own.model_copy(update=named_spec(name).preprocessing.model_dump(include=kept))
        task = Task(
            self.spec.model_copy(update={"architecture": name, "options": backbone.options, "preprocessing": own})
        )
        student = Member(task, task.predictor.build(backbone).to(self.device).eval())
        if self.plan.imitation.has_linear_head:
            refit_classifier(self.plan, student, self.views, self.distinct)
            return student
        copy_head(student.network, self.parent.network)
        chunks = resized(self.views[: self.head_views], zoom_between(theirs, own)).split(8)
        wanted = _joined([self.backbone.forward_stages(chunk) for chunk in chunks])
        ours = _joined([backbone.forward_stages(renormalised(chunk, theirs, own)) for chunk in chunks])
        HeadLesson(self.plan.imitation, self.parent.network, wanted).refit(student.network, ours)
        return student


def _joined(chunks: list[list[Tensor]]) -> list[Tensor]:
    return [torch.cat(stage) for stage in zip(*chunks, strict=True)]

"""The parts of a cut, against plain reference code."""

import itertools
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression
from torch import nn

from tests.helpers import tiny
from transom.engine.shrink.answers import agreement, matching_calibration
from transom.engine.shrink.cut.branches import branches_of, copy_cut
from transom.engine.shrink.cut.choice import Option, choose
from transom.engine.shrink.cut.costs import Costs
from transom.engine.shrink.cut.merges import copy_narrowed, merges_of, narrowings
from transom.engine.shrink.cut.refit import recorded, refit_backbone, solving
from transom.engine.shrink.cut.regression import eliminate
from transom.engine.shrink.cut.survey import survey
from transom.engine.shrink.imitation import LogitImitation, Output, Said, divergence, map_error, probe
from transom.models.spec import Calibration, ModelSpec
from transom.tasks.answers.classes import Ranking, Tags
from transom.tasks.answers.label_map import LabelMap
from transom.tasks.answers.objects import Objects
from transom.tasks.task import Task

SIZES = {"heads": [1, 0, 1, 3, 2], "mlp_widths": [64, 32, 0, 96, 32]}


@pytest.mark.parametrize("group", [1, 2])
def test_elimination_drops_copies_and_what_does_not_matter_and_solves_for_the_rest(group):
    a, b, c = torch.randn(3, 2000, group)
    inputs = torch.cat([a, b, a, c], 1)
    weight = torch.block_diag(torch.ones(3 * group, 1), 9 * torch.ones(group, 1))
    only_first = torch.diag(torch.tensor([1, 1e-3]))
    (subset,) = eliminate(inputs - inputs.mean(0), weight, only_first, [2], group)
    assert (subset.kept[::group] // group).tolist() in ([0, 1], [1, 2])
    expected = LinearRegression().fit(inputs[:, subset.kept], inputs @ weight).coef_.T
    np.testing.assert_allclose(subset.weight, expected, atol=0.05)


@pytest.mark.parametrize("name", ["win_tiny", "swin_tiny", "lgvit_tiny"])
@torch.no_grad()
def test_a_cut_model_is_its_parent_with_the_other_heads_and_neurons_silenced(name):
    parent, student = tiny(name), tiny(name, **SIZES)
    own = student.state_dict()
    student.load_state_dict(
        own | {k: x for k, x in parent.state_dict().items() if k in own and own[k].shape == x.shape}
    )
    for old, new in zip(branches_of(parent), branches_of(student), strict=True):
        groups = torch.arange(old.width).view(-1, old.group)
        kept = groups[torch.randperm(len(groups))[: new.width // old.group].sort().values].flatten()
        copy_cut(old, new, kept, old.last.weight.T[kept], old.last.bias)
        old.last.weight *= torch.zeros(old.width).index_fill(0, kept, 1)
    images = torch.randn(2, 3, 70, 45)
    torch.testing.assert_close(student(images), parent(images), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("are_logits", [True, False])
def test_a_probe_measures_the_divergence(are_logits):
    values, change, weights = torch.randn(6, 4), 0.05 * torch.randn(6, 4), torch.rand(6)
    before, after = (Said([Output(x, weights, are_logits)]) for x in (values.requires_grad_(), values + change))
    slopes = torch.stack([torch.autograd.grad(probe(before), values)[0] for _ in range(600)])
    measured = (slopes * change).sum((1, 2)).square().mean().item() / 2
    assert measured == pytest.approx(divergence(after, before).item(), rel=0.2)


@torch.no_grad()
def test_the_survey_foretells_what_a_cut_does_and_refitting_mends_some():
    parent, views = tiny("win_tiny", num_classes=5), torch.randn(96, 3, 32, 32)
    for branch in branches_of(parent):
        branch.last.weight *= 0.3
    imitation, cut = LogitImitation(), {"mlp_widths": [32, 128, 256, 512, 1024]}
    ladders, _, maps = survey(parent, imitation, views, 64)
    torch.testing.assert_close(maps, parent.forward_stages(views), atol=1e-4, rtol=1e-4)
    student, rung = tiny("win_tiny", num_classes=5, **cut), ladders[1][-2]
    own = student.state_dict()
    student.load_state_dict(own | {k: x for k, x in parent.state_dict().items() if own[k].shape == x.shape})
    copy_cut(branches_of(parent)[1], branches_of(student)[1], rung.kept, rung.weight, rung.bias)

    def error():
        return float(divergence(*(imitation.said(each, each, views[:64]) for each in (student, parent)))) / 64

    assert 0.5 < (before := error()) / rung.error < 2
    refit_backbone(student, parent, views)
    assert error() < 0.9 * before


@torch.no_grad()
def test_a_refit_in_bf16_mends_as_much_as_one_in_fp32():
    parent, views = tiny("lgvit_tiny"), torch.randn(16, 3, 32, 32)
    start, errors = tiny("lgvit_tiny", **SIZES), []
    start.patch_embed = parent.patch_embed
    for precision in ("fp32", "bf16"):
        refit_backbone(student := deepcopy(start), parent, views, precision)
        errors.append(float(map_error(student.forward_stages(views), parent.forward_stages(views))))
    assert errors[0] != errors[1] == pytest.approx(errors[0], rel=0.05)
    assert errors[1] < 0.8 * map_error(start.forward_stages(views), parent.forward_stages(views))


def test_blocks_are_less_of_the_cost_on_a_cpu_that_multiplies_faster(monkeypatch):
    backbone, costs, shares = tiny("win_tiny"), Costs((224, 224), 1), []
    for has_avx512, has_bf16 in ((False, False), (True, False), (True, True)):
        monkeypatch.setattr("transom.fast.hardware.cpu_has_avx512", partial(bool, has_avx512))
        monkeypatch.setattr("transom.fast.hardware.cpu_has_bf16", partial(bool, has_bf16))
        mlp = branches_of(backbone)[1]
        shares.append(costs.branch(0, mlp, mlp.width) / costs.rest(backbone))
    assert shares[0] > shares[1] > shares[2]


def test_a_narrowing_keeps_what_varies_and_matters_and_foretells_the_rest():
    spread, matters = torch.tensor([9.0, 3, 3, 1, 0.01]), torch.tensor([0.001, 1, 1, 1, 1])
    rows, tested = torch.randn(4000, 5) * spread + 7, torch.randn(30, 2, 3, 5) * spread + 7
    slopes = torch.randn(30, 2, 3, 5) * matters
    whole, *_, (down, up, mean, error) = narrowings(rows, matters.diag(), tested, slopes, [5, 3, 2])
    torch.testing.assert_close(down @ up * matters, torch.tensor([0.0, 1, 1, 0, 0]).diag(), atol=0.1, rtol=0)
    changes = (((tested - mean) @ down @ up + mean - tested) * slopes).sum((1, 2, 3))
    assert whole.error == 0 and error == pytest.approx(float(changes.square().mean()) / 2, rel=1e-3)


@pytest.mark.parametrize("name", ["win_tiny", "lgvit_tiny"])
@pytest.mark.parametrize("rank", [128, 96])
@torch.no_grad()
def test_a_merge_of_lower_rank_gives_its_parents_output_in_the_directions_that_are_kept(name, rank):
    old, new = (merges_of(tiny(name, merge_ranks=[64, each, 256]))[1] for each in (rank, 32))
    outputs = old(maps := torch.randn(9, 11, 8, 64))
    (narrowing,) = narrowings(
        outputs.flatten(0, 2), torch.randn(128, 128) / 20 + torch.eye(128), outputs, outputs, [32]
    )
    copy_narrowed(old, new, narrowing)
    down, up, mean, _ = narrowing
    torch.testing.assert_close(new(maps), mean + (outputs - mean) @ down @ up, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("shape", [{"padding": 1}, {"stride": 2, "padding": 1}, {"dilation": 2, "padding": 2}])
@torch.no_grad()
def test_a_convolution_is_solved_for_its_teachers_output(shape):
    teacher, student, maps = nn.Conv2d(4, 5, 3, **shape), nn.Conv2d(4, 5, 3, **shape), torch.randn(9, 4, 21, 18)
    with recorded({"": teacher}) as outputs:
        wanted = teacher(maps)
    with solving({"": student}, outputs):
        assert (student(maps.flip(1)) - wanted).norm() < 0.05 * wanted.norm()


def test_the_choice_fits_both_limits_and_is_near_the_best():
    random = np.random.default_rng(0)
    for _ in range(20):
        scales = random.uniform(0.2, 2, (4, 3))
        parts = [[Option(e * (1 - n) ** 2, t * n, w * n) for n in np.linspace(1, 0, 6)] for e, t, w in scales]
        time, weights = scales[:, 1:].sum(0) * random.uniform(0.3, 0.6, 2)
        totals = np.array([np.sum(each, 0) for each in itertools.product(*parts)])
        best = totals[(totals[:, 1] <= time) & (totals[:, 2] <= weights), 0].min()
        found = np.sum([options[i] for options, i in zip(parts, choose(parts, time, weights), strict=True)], 0)
        assert found[1] <= time and found[2] <= weights and found[0] <= 1.35 * best


def objects(scores, shift=0):
    boxes = torch.tensor([[20.0 * n + shift, 0, 20 * n + 10 + shift, 10] for n in range(len(scores))]).view(-1, 4)
    return Objects.of(boxes, torch.zeros(len(scores), dtype=torch.long), torch.tensor(scores))


def test_agreement_runs_from_nothing_alike_to_the_same():
    ids = np.arange(4, dtype=np.uint8).reshape(2, 2)
    pairs = [(Ranking([0, 1], [1, 0]), Ranking([1, 0], [1, 0])), (LabelMap(ids), LabelMap(3 - ids))]
    pairs += [(objects([0.9, 0.5]), objects([0.9, 0.5], 10)), (objects([]), objects([0.9]))]
    for one, other in pairs:
        assert agreement(one, one) == pytest.approx(1) and agreement(one, other) == pytest.approx(0)


def predictor(task, **calibration):
    spec = ModelSpec(architecture="win_tiny", task=task, classes=["a", "b"], calibration=Calibration(**calibration))
    return Task(spec).predictor


def test_a_less_sure_student_gets_thresholds_that_give_its_parents_answers():
    scores = np.random.default_rng(0).uniform(0.05, 0.95, 300)
    ours, theirs = [objects((scores / 2).tolist())], [objects(scores.tolist())]
    assert matching_calibration(predictor("detect", threshold=0.6), ours, theirs).threshold == pytest.approx(0.3)

    ours, theirs = ([Tags([0, 1], [each * share, each]) for each in scores] for share in (0.5, 1))
    fitted = matching_calibration(predictor("tag", class_thresholds=[0.6, 0.4]), ours, theirs)
    assert fitted.class_thresholds == pytest.approx([0.3, 0.4])

    ours, theirs = ([Ranking([1, 0], [each * share, 1 - each * share]) for each in scores] for share in (0.5, 1))
    fitted = matching_calibration(predictor("classify", temperature=0.8, class_thresholds=[0, 0.2]), ours, theirs)
    assert [fitted.temperature, *fitted.class_thresholds] == pytest.approx([0.8, 0, 0.1])


def test_maps_are_compared_whatever_their_size_and_gain():
    rows = torch.linspace(0, 3, 32)[None, :, None, None] + torch.arange(8.0)
    fine = rows.sin().expand(2, 32, 32, 8)
    coarse = 5 * fine.unflatten(1, (16, 2)).mean(2)[:, :, ::2]
    assert map_error([coarse], [fine]) < 0.01 < 1 < map_error([coarse.flip(1)], [fine])

"""Grafting, as a job of the run lifecycle."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from transom.console import log, progress
from transom.data.dataset import Sample
from transom.data.sampler import Sampler
from transom.engine.graft.plan import PATCH, GraftPlan
from transom.engine.graft.views import centre_crops, varied_batch
from transom.engine.runs.lifecycle import Job
from transom.engine.runs.loader import MicroBatches
from transom.engine.runs.ranks import Ranks
from transom.fast import autocast
from transom.models.architectures import build_backbone
from transom.models.folder import write_folder
from transom.models.graft.agreement import agreement, logits_of
from transom.models.graft.copying import copy_swin, swin_size
from transom.models.graft.dino import DinoMatch, load_dino
from transom.models.graft.fit import Fit, closest_patch
from transom.models.graft.patch import Patch, apply_patch, average_patches, borrowing, for_storage, widened, write_patch
from transom.models.graft.start import start_patch
from transom.models.spec import pretrained_spec
from transom.models.weights import load_whole
from transom.tasks.pixels import seed_everything

_START_PHOTOS, _JUDGING_PHOTOS = 32, 8


class Grafter(Job):
    title = "grafting"
    rate_mend = "a lower lr and matrix_lr"
    memory_mend = "start a new graft with a smaller batch_size"
    plan: GraftPlan
    fit: Fit

    def __init__(self, plan: GraftPlan, ranks: Ranks) -> None:
        settings = plan.settings
        sampler = Sampler(torch.zeros(len(plan.fitted)), settings.batch_size, settings.seed)
        super().__init__(plan, ranks, sampler.epoch_steps)
        self.device = ranks.device
        read, collate = partial(Sample.image, settings=plan.preprocessing), partial(varied_batch, settings=settings)
        self._batches = MicroBatches(read, collate, plan.fitted, sampler, settings.batch_size)

    @property
    def step(self) -> int:
        return self.fit.step

    @property
    def total(self) -> int:
        return self.plan.settings.steps

    def _build_models(self) -> None:
        plan = self.plan
        dino = load_dino(plan.settings.dino) if plan.settings.dino_weight else None
        seed_everything(plan.settings.seed)
        self.student = build_backbone(plan.about["architecture"], **plan.options).to(self.device)
        self.teacher = build_backbone("swin_tiny", **swin_size(plan.swin.tensors)).to(self.device)
        load_whole(self.teacher, plan.swin.tensors, "Swin's weights")
        self.copied = copy_swin(self.teacher.state_dict(), self.student)
        self.dino = DinoMatch(dino, self.student.num_features).to(self.device) if dino else None

    def _fit_from(self, patch: dict[str, Tensor]) -> None:
        on_device = {name: tensor.to(self.device) for name, tensor in patch.items()}
        self.fit = Fit(self.student, self.teacher, self.copied, on_device, self.plan.settings, self.dino)

    def _first_patch(self) -> dict[str, Tensor]:
        plan = self.plan
        some = [plan.fitted[index] for index in range(min(_START_PHOTOS, len(plan.fitted)))]
        photos = self.skipped.around(lambda photos: torch.cat(list(centre_crops(photos, plan.preprocessing))), some)
        photos = photos.to(self.device)
        with progress("starting blocks", sum(self.student.options["depths"])) as advance:
            fresh = start_patch(self.student, self.teacher.state_dict(), photos, plan.settings.rank, advance)
        if plan.shipped is None:
            return fresh
        choices = [fresh, *borrowing(fresh, plan.shipped.tensors)]
        chosen = closest_patch(self.student, self.teacher, self.copied, choices, photos[:_JUDGING_PHOTOS])
        if chosen is not fresh:
            log.info("the graft starts from the patch that ships for %s", plan.about["architecture"])
        return chosen

    def begin(self) -> None:
        self._build_models()
        patch = average_patches(self.plan.earlier) if self.plan.earlier else self._first_patch()
        self._fit_from(widened(patch, self.plan.settings.rank, self.plan.settings.frozen_stages))

    def resume(self, state: dict[str, Any]) -> None:
        self._build_models()
        self._fit_from(state["patch"])
        self.fit.load_progress(state)

    def advance(self) -> float:
        photos = next(self.stream(self._batches)).batch.to(self.device, non_blocking=self.device.type == "cuda")
        with autocast(self.device, self.plan.running.precision):
            return self.fit.advance(photos)

    def state_dict(self) -> dict[str, Any]:
        return self.fit.state_dict()

    def conclude(self) -> dict[str, Any]:
        plan, student, patch = self.plan, self.student, for_storage(self.fit.patch)
        load_whole(student, apply_patch(copy_swin(plan.swin.tensors, student), patch), "the patch")
        write_patch(plan.folder.path / PATCH, Patch(patch, plan.about | {"command": plan.command}))
        spec = pretrained_spec(plan.about["architecture"], student.options, student.num_classes)
        write_folder(plan.folder.path, spec, student.state_dict())

        def compare(photos: Sequence[Sample]) -> dict[str, Any]:
            logits = (logits_of(model, centre_crops(photos, plan.preprocessing)) for model in (student, self.teacher))
            return {"images": len(photos), **agreement(*logits)}

        return self.skipped.around(compare, plan.aside)

"""The training loop: when to evaluate, when to save, and when to stop."""

import math
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object

from transom.console import log, progress
from transom.data.dataset import Sample
from transom.engine import run_folder
from transom.engine.checkpoint import read_checkpoint, write_checkpoint
from transom.engine.evaluation import interleave, measure_samples
from transom.engine.loader import MicroBatches, load_pieces
from transom.engine.machine import caught_signals
from transom.engine.optimizer import evaluation_steps, learning_rate, total_steps
from transom.engine.stepper import Stepper
from transom.errors import FileError
from transom.tasks.base import ClassMapping

_PATIENCE = 10  # non-finite steps in a row
_SHORT_EPOCH_SECONDS = 30  # epochs shorter than this share a checkpoint

Tracker = Callable[[dict[str, float], int], None]


@dataclass
class Progress:
    step: int = 0
    loss_sum: float = 0.0  # since the last evaluation
    loss_steps: int = 0
    losses: list[tuple[int, float]] = field(default_factory=list)  # at most about 200 points, for the report
    history: list[dict[str, Any]] = field(default_factory=list)
    best_step: int = 0
    best: dict[str, Any] | None = None  # the best model's `Scores`


class Trainer:
    def __init__(
        self,
        stepper: Stepper,
        pieces: MicroBatches,
        validation: Sequence[Sample],
        mapping: ClassMapping,
        out: Path,
        track: Tracker,
    ) -> None:
        self.stepper, self.pieces, self.validation, self.mapping = stepper, pieces, validation, mapping
        self.out, self.track = out, track
        self.task, self.recipe, self.accelerator = stepper.task, stepper.recipe, stepper.accelerator
        self.epoch_steps = pieces.sampler.epoch_steps
        self.total = total_steps(self.recipe.training, self.epoch_steps)
        self.progress = Progress()

    def resume(self) -> None:
        if saved := read_checkpoint(self.out):
            self.stepper.load_state_dict(saved)
            self.progress = Progress(**saved["progress"])
            log.info("resuming from step %d of %d", self.progress.step, self.total)
            self._publish()
        self.accelerator.wait_for_everyone()

    def start_head(self) -> None:
        with self._uncompiled():
            self.task.start_head(self.stepper.network, self.pieces.samples, self.mapping, self.recipe.settings)
        self.stepper.share_weights()

    def _uncompiled(self) -> AbstractContextManager[Any]:
        """Inference would otherwise be compiled too, for each shape."""
        return torch.compiler.set_stance("force_eager") if self.recipe.running.compile else nullcontext()

    def run(self) -> None:
        state, running, device = self.progress, self.recipe.running, self.accelerator.device
        evaluate_at = evaluation_steps(self.recipe.training, self.epoch_steps)
        pieces = load_pieces(self.pieces, range(state.step, self.total), running.workers or 0, device.type == "cuda")
        saved_at, failures = time.monotonic(), 0
        recent: list[float] = []
        with caught_signals() as caught, progress("training", self.total, state.step) as advance:
            while state.step < self.total:
                lr = learning_rate(self.recipe.training, state.step, self.epoch_steps)
                loss = self.stepper.step(state.step, pieces, self.pieces.per_step, lr)
                state.step += 1
                failures = 0 if math.isfinite(loss) else failures + 1
                if failures >= _PATIENCE or (failures and state.step == self.total):
                    raise FileError(
                        self.out,
                        f"stopped at step {state.step}: the loss is non-finite. What was saved before is kept; "
                        "start a new run with a lower --lr",
                    )
                advance(note=f"loss {loss:.3f}")
                if not failures:
                    self._note_loss(loss, lr, recent)
                waited = time.monotonic() - saved_at
                epoch_ended = state.step % self.epoch_steps == 0 and waited > _SHORT_EPOCH_SECONDS
                due, stopping = self._anywhere(epoch_ended or waited > 60 * running.checkpoint_minutes, bool(caught))
                evaluating = state.step in evaluate_at and not failures
                if evaluating:
                    self._evaluate(lr)
                if (evaluating or due or stopping) and not failures:
                    self._save()
                    saved_at = time.monotonic()
                if stopping:
                    log.info("stopped at step %d; the same command resumes", state.step)
                    self.accelerator.wait_for_everyone()
                    raise KeyboardInterrupt if signal.SIGINT in caught else SystemExit(128 + signal.SIGTERM)

    def _anywhere(self, *flags: bool) -> list[bool]:
        """Clocks and signals differ between ranks, but all must act together."""
        votes = torch.tensor(flags, dtype=torch.float32, device=self.accelerator.device)
        return (self.accelerator.reduce(votes, "sum") > 0).tolist()

    def _note_loss(self, loss: float, lr: float, recent: list[float]) -> None:
        state = self.progress
        state.loss_sum, state.loss_steps = state.loss_sum + loss, state.loss_steps + 1
        recent.append(loss)
        if state.step % -(-self.total // 200) == 0:
            state.losses.append((state.step, sum(recent) / len(recent)))
            recent.clear()
        self.track({"train/loss": loss, "train/lr": lr}, state.step)

    def _evaluate(self, lr: float) -> None:
        state, task = self.progress, self.task
        share = self.validation[self.accelerator.process_index :: self.accelerator.num_processes]
        with self._uncompiled():
            measures = measure_samples(task, task.runner(self.stepper.result.eval()), share, self.mapping)
        shares = gather_object([measures])
        if not self.accelerator.is_main_process:
            return
        scores = task.summarise(self.validation, self.mapping, interleave(shares))
        line = {"step": state.step, "epoch": state.step / self.epoch_steps, "loss": state.loss_sum / state.loss_steps}
        state.history.append(line | {"lr": lr, "images": len(self.validation)} | scores.metrics)
        state.loss_sum, state.loss_steps = 0.0, 0
        score = scores.metrics[task.score_key]
        if state.best is None or score >= state.best["metrics"][task.score_key]:
            state.best, state.best_step = asdict(scores), state.step
        self.track({f"val/{key}": value for key, value in scores.metrics.items() if value is not None}, state.step)
        log.info("epoch %.4g: loss %.3f, %s %.2f", line["epoch"], line["loss"], task.score_key, score)

    def _save(self) -> None:
        if self.accelerator.is_main_process:
            write_checkpoint(self.out, self.stepper.state_dict() | {"progress": asdict(self.progress)})
        self._publish()

    def _publish(self) -> None:
        if self.accelerator.is_main_process:
            state, weights = self.progress, self.stepper.result.state_dict()
            run_folder.publish(self.out, self.task.spec, weights, state.history, state.best_step == state.step)

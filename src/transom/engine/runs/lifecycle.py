"""The life of every run: lock the folder, begin or resume, step, save, finish."""

import math
import signal
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

from transom.console import log, progress, rough_duration
from transom.engine.devices import is_out_of_memory
from transom.engine.recipe import Running
from transom.engine.runs.fingerprints import Fingerprints, Skipped, may_be_skipped, names_within
from transom.engine.runs.folder import CHECKPOINT, INPUTS, RunFolder
from transom.engine.runs.loader import MicroBatch, MicroBatches, load_batches
from transom.engine.runs.machine import announce_changes, describe_machine, using_machine
from transom.engine.runs.ranks import Ranks
from transom.errors import FileError, InputError
from transom.files import lock_folder

_PATIENCE = 10  # non-finite steps in a row
_SHORT_EPOCH_SECONDS = 30  # epochs shorter than this share a checkpoint
_STEPS_TIMED = 3  # to say how long the run will take


@dataclass(frozen=True, kw_only=True)
class Plan(ABC):
    """A request with nothing left open. Making one writes nothing."""

    folder: RunFolder
    stored: dict[str, Any]  # the record that the folder held, if any, which is of this same run
    inputs: Fingerprints
    lost: list[str]  # inputs that the run began with, and that are now gone
    running: Running

    @abstractmethod
    def record(self) -> dict[str, Any]:
        """The `request`, and all that a resumed run must not work out anew."""


def check_same_settings(folder: RunFolder, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    if changed := [key for key in {**before, **now} if before.get(key) != now.get(key)]:
        raise folder.holds_another(f"{changed[0]} {before.get(changed[0])}")


def check_same_outline(folder: RunFolder, stored: Mapping[str, Any], outline: Callable[[], object]) -> None:
    """For a record that holds no fingerprints."""
    if "outline" in stored and stored["outline"] != outline():
        mend = f"To go on from its weights, give --model {folder.path} with another --out"
        raise folder.holds_another(f"other images or labels. {mend}")


def check_same_inputs(folder: RunFolder, stored: Mapping[str, Any], inputs: Fingerprints) -> list[str]:
    """Refuse inputs that are not the stored run's, and name those that are gone. A few may be, until it finishes."""
    if not stored.get("inputs") or stored["inputs"] == inputs.summary():
        return []
    if (before := folder.read_inputs()) is None:
        raise folder.holds_another("other images, labels or starting weights")
    if change := inputs.change_from(before, mended=() if "result" in stored else stored["skipped"]):
        raise folder.holds_another(f"other images, labels or starting weights: {change}")
    lost = [name for name in before if name not in inputs.files]
    used = sorted(set(lost) - set(stored["skipped"]))
    if used and ("result" in stored or len(lost) > may_be_skipped(len(before))):
        more = f", as are {len(used) - 1} more" * (len(used) > 1)
        raise folder.holds_another(f"other images: {used[0]} is missing or unreadable{more}")
    return lost


class Job(ABC):
    """The work of a run. Each step depends only on the plan, the saved state and the step's number."""

    title: str
    rate_mend: str  # what to change where the loss is not finite

    def __init__(self, plan: Plan, ranks: Ranks, epoch_steps: int) -> None:
        self.plan, self.ranks, self.epoch_steps = plan, ranks, epoch_steps
        self.running = plan.running  # it changes where memory runs out
        self._stream: Generator[MicroBatch, None, None] | None = None
        self.skipped = Skipped(len(plan.inputs.files) + len(plan.lost), len(plan.lost))

    @property
    @abstractmethod
    def step(self) -> int:
        """How many are done."""

    @property
    @abstractmethod
    def total(self) -> int: ...

    @property
    @abstractmethod
    def memory_mend(self) -> str: ...

    @abstractmethod
    def begin(self) -> None:
        """Make the state of step 0."""

    @abstractmethod
    def resume(self, state: dict[str, Any]) -> None: ...

    @abstractmethod
    def advance(self) -> float:
        """Take one step, and give its loss. One that is not finite is counted, and changes nothing else."""

    def record(self) -> dict[str, Any]:
        """The plan's, with all that the run has settled since."""
        return self.plan.record()

    def review(self, stopping: Callable[[], bool]) -> bool:
        """Score this step, if that is due, and say whether it was scored. Once `stopping()`, leave it for later."""
        return False

    def seconds_left(self, step_seconds: float) -> float:
        return step_seconds * (self.total - self.step)

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    def publish(self) -> None:
        """On the first rank: write what follows from the checkpoint."""
        return

    @abstractmethod
    def conclude(self) -> dict[str, Any]:
        """On the first rank: write the last files, and give the result."""

    def stream(self, batches: MicroBatches) -> Iterator[MicroBatch]:
        """`batches` from this step on. It is the same stream until it is closed."""
        if self._stream is None:
            steps, pinned = range(self.step, self.total), self.ranks.device.type == "cuda"
            self._stream = load_batches(batches, steps, self.running.workers, pinned, self.skipped)
        return self._stream

    def close_stream(self) -> None:
        if self._stream is not None:
            self._stream.close()
        self._stream = None

    def close(self) -> None:
        self.close_stream()


@contextmanager
def _caught_signals() -> Iterator[list[int]]:
    """Yield a list that gains each SIGTERM or Ctrl-C, so that the step can end. A second Ctrl-C acts at once."""
    caught: list[int] = []
    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()

    def note(number: int, _: Any) -> None:
        caught.append(number)
        if number == signal.SIGINT:  # SIGTERM often comes twice: from a scheduler, and passed on by torchrun
            signal.signal(number, before[number])

    before: dict[int, Any] = {number: signal.signal(number, note) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class _Run:
    def __init__(self, job: Job) -> None:
        self.job, self.ranks, self.folder, self.stored = job, job.ranks, job.plan.folder, job.plan.stored
        self.inputs = self.stored.get("inputs") or job.plan.inputs.summary()
        self.saved_at = time.monotonic()

    def write_record(self, **more: Any) -> None:
        plan = self.job.plan
        met = map(names_within(plan.inputs.root), self.job.skipped.faults)
        skipped = sorted({*self.stored.get("skipped", ()), *plan.lost, *met})
        machine = describe_machine(self.job.running, self.ranks)
        self.folder.write_record(
            self.job.record() | {"machine": machine, "inputs": self.inputs, "skipped": skipped} | more
        )

    def take_folder(self, held: ExitStack) -> None:
        held.enter_context(lock_folder(self.folder.path, self.folder.record.name))
        if self.folder.read_record() != self.stored:
            raise FileError(self.folder.path, "another process has just written here; run the command again")
        self.write_record()
        if not (self.folder.path / INPUTS).exists():
            self.folder.write_inputs(self.job.plan.inputs.files)

    def withdraw(self) -> None:
        """A run that could not begin leaves the folder free for a mended command."""
        own = {self.folder.path / INPUTS, self.folder.record}
        if own.issuperset(self.folder.path.glob("[!.]*")):
            for path in sorted(own, key=lambda path: path == self.folder.record):
                path.unlink(missing_ok=True)

    def begin_or_resume(self) -> None:
        job = self.job
        if (saved := self.folder.read_checkpoint()) is None:
            try:
                job.begin()
            except InputError:
                if self.ranks.first:
                    self.withdraw()
                raise
            self.ranks.from_first(self.write_record)
            return
        announce_changes(self.stored.get("machine", {}), describe_machine(job.running, self.ranks))
        if lost := job.plan.lost:
            log.warning("warning: the run goes on without %s, so no longer bit for bit", ", ".join(lost[:10]))
        job.resume(saved)
        log.info("resuming from step %d of %d", job.step, job.total)
        self.ranks.from_first(job.publish)

    def save(self) -> None:
        def write() -> None:
            self.write_record()
            self.folder.write_checkpoint(self.job.state_dict())
            self.job.publish()

        for faults in self.ranks.gather(self.job.skipped.faults):
            self.job.skipped.add(faults.items())
        self.ranks.from_first(write)
        self.saved_at = time.monotonic()

    def between_steps(self, caught: list[int], sound: bool) -> None:
        """Score, save and stop, as each is due. Weights that may be what made the loss non-finite are not saved."""
        job = self.job
        reviewed = sound and job.review(lambda: bool(caught))
        waited = time.monotonic() - self.saved_at
        epoch_ended = job.step % job.epoch_steps == 0 and waited > _SHORT_EPOCH_SECONDS
        due = epoch_ended or waited > 60 * job.running.checkpoint_minutes
        due, stopping = self.ranks.anywhere(due, bool(caught))
        if sound and (reviewed or due or stopping):
            self.save()
        if stopping:
            log.info("stopped at step %d; the same command resumes", job.step)
            raise KeyboardInterrupt if signal.SIGINT in caught else SystemExit(128 + signal.SIGTERM)

    def take_steps(self) -> None:
        job, failures, seconds = self.job, 0, list[float]()
        timed = min(1 + _STEPS_TIMED, job.total - job.step)
        with _caught_signals() as caught, progress(job.title, job.total, job.step) as advance:
            if job.total:  # it may have been stopped while it was scoring, or have taken long to begin
                self.between_steps(caught, sound=True)
            while job.step < job.total:
                started = time.monotonic()
                loss = job.advance()
                advance(note=f"loss {loss:.3f}", new_total=job.total)
                if len(seconds) < timed:
                    seconds.append(time.monotonic() - started)
                    if len(seconds) == timed:
                        usual = seconds[1:] or seconds  # the first step also starts workers and kernels
                        left = job.seconds_left(sum(usual) / len(usual))
                        log.info("%s will take about %s", job.title, rough_duration(left))
                failures = 0 if math.isfinite(loss) else failures + 1
                last = job.step == job.total
                if failures >= (2 if last else _PATIENCE):
                    cause = f"stopped at step {job.step}: the loss is non-finite. What was saved before is kept"
                    raise FileError(self.folder.path, f"{cause}; start again in a new folder with {job.rate_mend}")
                self.between_steps(caught, sound=last or not failures)

    def finish(self) -> dict[str, Any]:
        result = self.job.conclude() | {"steps": self.job.total}
        self.write_record(result=result)
        (self.folder.path / CHECKPOINT).unlink(missing_ok=True)
        return result


def carry_out(job: Job) -> dict[str, Any]:
    """Take `job` to its end from wherever its folder left off, and give its result."""
    if result := job.plan.stored.get("result"):
        log.info("this %s is finished", job.plan.folder.kind)
        return result | {"resumed_from": result["steps"]}
    run, ranks = _Run(job), job.ranks
    with ExitStack() as held, using_machine(job.running, ranks.device), closing(job):
        ranks.from_first(lambda: run.take_folder(held))
        try:
            run.begin_or_resume()
            resumed_from = job.step
            run.take_steps()
            return ranks.from_first(run.finish) | {"resumed_from": resumed_from}
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise InputError(f"{ranks.device} is out of memory; {job.memory_mend}") from None
            raise

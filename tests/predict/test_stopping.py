"""Runs that are stopped, or that share a folder."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

import transom
from tests.helpers import ROOT, write
from tests.predict.scripted import CLASSES, film, guesses_in, labels_read, photo, photos_in, visible
from transom.api.predicting.predict import Predicting
from transom.record import Record

pytestmark = pytest.mark.usefixtures("by_task_name")
EVERY_FORMAT = ["overlay", "csv", "regions", "coco", "yolo", "labelme", "label-studio"]


def contents(out):
    """Results name the folder that they lie in."""
    return {path.relative_to(out): content.replace(out.name.encode(), b"") for path, content in visible(out).items()}


def leftovers(out):
    return [*out.rglob("*.partial"), *out.rglob("*.running")]


def fill_the_disk(patch, after):
    """From then on nothing can be written. The line that the record was to get is cut short."""
    calls, set_entry, replace = itertools.count(), Record.set, Path.replace

    def check_room(journals=()):
        if next(calls) >= after:
            for journal in journals:
                journal.write_bytes(journal.read_bytes() + b'\n["guesses in yolo","ima')
            raise OSError(errno.ENOSPC, "No space left on device")

    patch.setattr(Record, "set", lambda self, *line: check_room(self.folder.glob("*.record")) or set_entry(self, *line))
    patch.setattr(Path, "replace", lambda *paths: check_room() or replace(*paths))


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize(
    "task, formats", [("detect", ["yolo", "overlay"]), ("detect", ["coco", "csv"]), ("classify", ["folders"])]
)
def test_a_full_disk_at_any_moment_makes_no_guess_a_persons_and_the_same_command_goes_on(
    task, formats, again, tmp_path
):
    photos, start = photos_in(tmp_path / "photos", 2), tmp_path / "start-folder"
    start.mkdir()
    if again:
        transom.predict(task, photos, out=start, format=formats)

    def run(name):
        out = tmp_path / name if (tmp_path / name).exists() else shutil.copytree(start, tmp_path / name)
        transom.predict(f"{task} 2", photos, out=out, format=formats)
        return contents(out)

    expected = run("whole-folder")
    for moment in itertools.count():
        with pytest.MonkeyPatch.context() as patch, suppress(OSError):
            fill_the_disk(patch, moment)
            run((out := tmp_path / f"folder-{moment}").name)
            break
        with suppress(transom.InputError):  # there may be no labels yet
            assert all(guessed for _, guessed, _ in labels_read(out).values()), moment
        assert not leftovers(out) and run(out.name) == expected and guesses_in(out) == ["0", "1"], moment
    assert moment > 10


def test_images_that_a_stopped_run_did_not_reach_are_not_background(tmp_path):
    photos_in(tmp_path / "images"), write(tmp_path / "labels/0.txt", "0 0.5 0.5 0.2 0.2")
    write(tmp_path / "classes.txt", "\n".join(CLASSES))
    outcomes = iter(Predicting("detect", [tmp_path / "images"], tmp_path, "yolo", None))
    next(outcomes), next(outcomes), outcomes.close()
    assert list(labels_read(tmp_path)) == ["0", "1"]
    transom.predict("detect", tmp_path / "images", out=tmp_path, format="yolo")
    assert guesses_in(tmp_path) == ["1", "2", "3"]


def test_a_stopped_run_never_replaces_a_finished_result(tmp_path):
    job = "detect", [film(tmp_path / "a.avi", 6)], tmp_path / "out", ["overlay", "csv"], None
    assert len(list(Predicting(*job))) == 6
    before = visible(tmp_path / "out")
    outcomes = iter(Predicting(*job))
    next(outcomes), next(outcomes), outcomes.close()
    lines = [
        {path: sorted(content.splitlines()) for path, content in each.items()} for each in (before, visible(job[2]))
    ]
    assert lines[0] == lines[1] and len(before) == 3 and not leftovers(tmp_path / "out")


def test_sigterm_in_the_middle_of_a_file_finishes_the_files(tmp_path, monkeypatch):
    photos, out, calls, fsync = photos_in(tmp_path / "photos", 6), tmp_path / "out", itertools.count(), os.fsync
    with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(
            os, "fsync", lambda file: signal.raise_signal(signal.SIGTERM) if next(calls) == 9 else fsync(file)
        )
        transom.predict("instances", photos, out=out, format=EVERY_FORMAT)
    assert stop.value.code == 128 + signal.SIGTERM and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert not leftovers(out) and len(list(out.glob("*.overlay.jpg"))) == 2
    for labels in ("annotations.json", "predictions.csv", "labels"):
        assert guesses_in(out, labels=labels) == ["0", "1"]


KILLED = """
import itertools, os, sys, transom
from unittest import mock
from tests.predict.scripted import scripted
calls = itertools.count()
os.fsync = lambda _: next(calls) == 10 and os._exit(9)
with mock.patch("transom.api.predicting.predict.load", scripted):
    transom.predict("instances", sys.argv[1], out=sys.argv[2], format=sys.argv[3:])
"""


def test_after_a_kill_the_same_command_goes_on_and_clears_what_was_left(tmp_path):
    photos, out = photos_in(tmp_path / "photos"), tmp_path / "killed-folder"
    killed = subprocess.run([sys.executable, "-c", KILLED, photos, out, *EVERY_FORMAT], cwd=ROOT, timeout=300)
    assert killed.returncode == 9 and list(out.rglob("*.partial"))
    for folder in (out, tmp_path / "whole-folder"):
        transom.predict("instances", photos, out=folder, format=EVERY_FORMAT)
    assert contents(out) == contents(folder) and not leftovers(out)


@pytest.mark.parametrize("task, formats", [("instances", EVERY_FORMAT), ("classify", ["folders", "csv"])])
def test_two_runs_on_the_same_images_and_folder_both_succeed(task, formats, tmp_path):
    photos, both_started = photos_in(tmp_path / "photos", 8), threading.Barrier(2)
    photo(photos / "deep/0.png", 9)

    def work(_):
        job = Predicting(task, [photos], tmp_path / "shared-folder", formats, None)
        both_started.wait(30)
        return [isinstance(outcome, transom.Result) for outcome in job]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, range(2))) == [[True] * 9] * 2
    transom.predict(task, photos, out=tmp_path / "own-folder", format=formats)
    assert contents(tmp_path / "shared-folder") == contents(tmp_path / "own-folder")

"""`label`, used through its own routes by a player who answers from a set's published labels.

python -m benchmarks.features.labelling DATA [--only start classes masks boxes choosing kills] [--seeds 10]

DATA holds photos/, clothing/, camvid/ and pedestrians/. `start`, `classes`, `masks` and `boxes` are timed.
"""

import argparse
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import torch
from PIL import Image
from scipy.optimize import linear_sum_assignment
from starlette.testclient import TestClient
from torchvision.ops import box_iou

import transom
from benchmarks.common import Targets
from transom.data.dataset import IGNORE
from transom.data.labels.masks import read_mask
from transom.data.loading import load_for_training
from transom.web.label.opening import Options, open_project
from transom.web.label.saving.labels import ImageLabel
from transom.web.label.saving.record import HIDDEN, ProjectRecord

STROKE_RADIUS, STROKE_LENGTH = 4, 60


class Player:
    def __init__(self, client):
        self.client, self.to_next, self.to_learn = client, [], []

    def get(self, path, **options):
        return self.client.get(path, params=options).raise_for_status().json()

    def wait(self, condition=lambda model: model["idle"]):
        while not condition((status := self.get("/status"))["model"]):
            if status["model"]["error"]:
                sys.exit(status["model"]["error"])
            time.sleep(0.05)
        return status

    def next_image(self, **options):
        image = self.get("/next", **options)["image"]
        self.client.get(f"/images/{image['id']}/picture").raise_for_status()
        return image

    def save(self, image, label):
        change = {"label": label.model_dump(), "base": image["version"]}
        self.client.put(f"/images/{image['id']}/label", json=change).raise_for_status()

    def label(self, count, answer, at_once=1):
        """It waits for the model only after every `at_once` labels, so that the others arrive in mid-fit."""
        image = self.next_image()
        for number in range(1, count + 1):
            label, started = answer(image["name"]), time.perf_counter()
            self.save(image, label)
            image = self.next_image()
            self.to_next.append(time.perf_counter() - started)
            if number % at_once == 0:
                self.wait(lambda model: not model["behind"])
                self.to_learn.append(time.perf_counter() - started)

    def check_times(self, targets, kind, most_to_learn):
        targets.check(f"{kind}: longest s from saving to the next image", max(self.to_next), "<=", 0.5)
        targets.check(f"{kind}: longest s from a label to its model", max(self.to_learn), "<=", most_to_learn)
        print(f"  medians: {np.median(self.to_next):.2f} and {np.median(self.to_learn):.2f}")


@contextmanager
def command(photos, out, *flags):
    """The command's process, and a player at it."""
    line = [sys.executable, "-m", "transom", "label", photos, "--out", out, "--port", "0", *flags]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        url = next(found[0] for text in process.stderr if (found := re.search(r"http://\S+", text)))
        try:
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
                yield process, Player(client)
        finally:
            process.kill()


def hold_out(folders, out, task):
    """Start `out` with these `folders` of a set as its held-out images, so that the page's score is theirs."""
    source = out.with_name(f"{out.name}-held-out")
    for name, path in folders.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).symlink_to(path.resolve())
    with open_project(source, out, Options(task)):
        return out


def seeded(out, task, seed):
    out.mkdir(exist_ok=True)
    ProjectRecord(task=task, identity=str(seed)).write(out)
    return out


def start(data, scratch, targets, _):
    files = sorted((data / "photos").rglob("*.jp*g"))
    for count in (3000, 30_000):
        (folder := scratch / str(count)).mkdir()
        for number in range(count):  # bytes after a JPEG's end make another file of it
            (folder / f"{number}.jpg").write_bytes(files[number % len(files)].read_bytes() + str(number).encode())
        started = time.perf_counter()
        with command(folder, scratch / f"labels-{count}") as (_, player):
            player.get("/status")
            player.next_image()
            targets.check(f"s to the first of {count} images", time.perf_counter() - started, "<=", 15)
        shutil.rmtree(folder)


def class_of(name):
    return ImageLabel(classes=[name.partition("/")[0]])


def classes(data, scratch, targets, _):
    photos = data / "clothing" / "train"
    names = ",".join(sorted(path.name for path in photos.iterdir()))
    with command(photos, scratch / "labels", "--ignore-labels", "--classes", names) as (_, player):
        player.wait()
        player.label(100, class_of, at_once=2)
        player.check_times(targets, "classes", 3)


def choosing(data, scratch, targets, seeds):
    first, scores = hold_out({"val": data / "clothing" / "val"}, scratch / "first", "classify"), {}
    for seed, order in ((seed, order) for seed in range(seeds) for order in ("chosen", "random")):
        out = seeded(shutil.copytree(first, scratch / f"{order}-{seed}", copy_function=os.link), "classify", seed)
        with (
            open_project(data / "clothing" / "train", out, Options(ignore_labels=True)) as app,
            TestClient(app, "http://localhost") as client,
        ):
            player = Player(client)
            for number in range(1, 41):
                if order == "chosen":
                    player.wait()
                player.save(image := player.next_image(order=order), class_of(image["name"]))
                if number % 20 == 0:
                    scores.setdefault((number, order), []).append(player.wait()["score"]["value"])
        shutil.rmtree(first / HIDDEN / "features")
        (out / HIDDEN / "features").rename(first / HIDDEN / "features")
    for number, least in ((20, 8), (40, 2)):
        chosen, at_random = (np.array(scores[number, order]) for order in ("chosen", "random"))
        targets.check(f"points ahead of random images at {number} labels", (chosen - at_random).mean(), ">=", least)
        error = (chosen - at_random).std() / max(1, seeds - 1) ** 0.5
        print(
            f"  {chosen.mean():.1f} against {at_random.mean():.1f}; the standard error of the difference is {error:.1f}"
        )


def strokes(truth, share, chance):
    """Straight strokes on `share` of the pixels. Each stays on its class, which gets paint by the root of its area."""
    painted, (rows, columns) = np.full_like(truth, IGNORE), np.indices(truth.shape)
    present, areas = np.unique(truth[truth != IGNORE], return_counts=True)
    for label, part in zip(present, np.sqrt(areas) / np.sqrt(areas).sum(), strict=True):
        left = int(part * share * truth.size)
        while left > 0 and len(bare := np.argwhere((truth == label) & (painted == IGNORE))):
            (y, x), angle = bare[chance.integers(len(bare))], chance.uniform(0, np.pi)
            along = (columns - x) * np.cos(angle) + (rows - y) * np.sin(angle)
            across = (rows - y) * np.cos(angle) - (columns - x) * np.sin(angle)
            stroke = (abs(along) <= STROKE_LENGTH / 2) & (abs(across) <= STROKE_RADIUS)
            fresh = np.flatnonzero(stroke & (truth == label) & (painted == IGNORE))[:left]
            painted.flat[fresh], left = label, left - len(fresh)
    return painted


def by_file_name(data):
    return {Path(sample.file).name: sample for sample in data.samples()}


def masks(data, scratch, targets, _):
    camvid, chance = load_for_training(data / "camvid"), np.random.default_rng(0)
    samples, scored = by_file_name(camvid), camvid.splits["val"][0]
    folders = {"images/val": Path(scored.file).parent, "masks/val": Path(scored.mask).parent}
    out = hold_out(folders | {"classes.txt": data / "camvid" / "classes.txt"}, scratch / "labels", "segment")

    def answer(name):
        return ImageLabel.of_mask(
            strokes(read_mask(samples[name], camvid.mask_codes, False), 0.05, chance), camvid.classes
        )

    photos = Path(camvid.splits["train"][0].file).parent
    with command(photos, seeded(out, "segment", 0), "--ignore-labels") as (_, player):
        player.wait()
        player.label(10, answer, at_once=2)
        score = player.wait()["score"]
        targets.check(f"masks: mIoU on {score['images']} images, from strokes on 10", score["value"], ">=", 45)
        player.check_times(targets, "masks", 15)


def matched(truth, guessed):
    if not guessed:
        return 0
    close = (box_iou(torch.tensor(truth), torch.tensor(guessed)) >= 0.7).numpy()
    return int(close[linear_sum_assignment(close, maximize=True)].sum())


def boxes(data, scratch, targets, _, name="pedestrians"):
    people = load_for_training(data / name, "boxes")
    samples, photos = by_file_name(people), Path(people.splits["train"][0].file).parent
    flags = ["--ignore-labels", "--classes", ",".join(people.classes)]
    with command(photos, seeded(scratch / "labels", "detect", 0), *flags) as (_, player):
        player.wait()
        player.label(20, lambda name: ImageLabel.of_objects(samples[name].objects, people.classes), at_once=2)
        player.wait()
        passed, counts = [], []
        while len(counts) < 40:
            passed.append((image := player.next_image(avoid=passed))["id"])
            if image["held_out"]:
                sys.exit("a held-out image has no guess to count")
            truth, guessed = samples[image["name"]].objects, image["guess"]["boxes"]
            found = matched([each.box for each in truth], [each["box"] for each in guessed])
            counts.append((found, len(truth), len(guessed)))
        found, objects, guesses = np.sum(counts, 0)
        targets.check("boxes: % of the next 40 images' that are there, after 20", 100 * found / objects, ">=", 70)
        print(f"  {found} of {objects}, from {guesses} guesses")
        player.check_times(targets, "boxes", 15)


def kills(data, scratch, targets, _):
    """Masks are saved, and saved over, as fast as the server takes them. SIGKILL comes at a random moment."""
    photos, out, names = data / "photos" / "flickr", scratch / "labels", ["one", "two", "three"]
    chance, may_hold, saves, killed = random.Random(0), {}, 0, 0
    while saves < 200:
        with command(photos, out, "--task", "segment", "--classes", ",".join(names)) as (process, player):
            image, confirmed, doomed_at = player.next_image(), 0, chance.randint(10, 40)
            with suppress(httpx.TransportError):
                while True:
                    if confirmed == doomed_at:
                        threading.Timer(chance.uniform(0, 0.5), process.kill).start()
                    cells = np.array([chance.choices([0, 1, 2, IGNORE], k=16) for _ in range(16)], np.uint8)
                    mask = np.array(Image.fromarray(cells).resize((image["width"], image["height"]), 0))
                    may_hold.setdefault(image["id"], [None]).append(mask)  # one that is on its way may arrive, or not
                    player.save(image, ImageLabel.of_mask(mask, names))
                    may_hold[image["id"]], confirmed = [mask], confirmed + 1
                    image = player.get(f"/images/{image['id']}") if chance.random() < 0.3 else player.next_image()
        saves, killed = saves + confirmed, killed + 1
        transom.check(out)
    stored = load_for_training(out)
    read = {
        Path(each.file).stem[-16:]: read_mask(each, stored.mask_codes, stored.colour_masks) for each in stored.samples()
    }
    lost = sum(not any(np.array_equal(read.get(image), each) for each in held) for image, held in may_hold.items())
    targets.check(f"masks that do not read back, after {saves} saves and {killed} kills", lost, "<=", 0)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (start, classes, masks, boxes, choosing, kills)}
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seeds", type=int, default=10)
    asked = parser.parse_args()
    with Targets() as targets:
        for part in asked.only:
            with tempfile.TemporaryDirectory() as folder:
                parts[part](asked.data, Path(folder), targets, asked.seeds)

"""Train on the first half of a labelled video; track and count in the second half.

DATA holds street.mp4 and gt.txt: the first 400 frames of PETS 2009 S2.L1, with their tracks as MOTChallenge's rows.
"""

import argparse
import itertools
import json
import os
import subprocess
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np

import transom
from benchmarks.common import Targets, command, measured
from transom.api.predicting.following import detected, scenes
from transom.data.dataset import Instance
from transom.data.formats.objects.mot import read_tracks
from transom.tracking.follow import WEAK_SHARE
from transom.tracking.metrics import score_tracks
from transom.tracking.places import read_places

LINES = [(256, 0, 256, 576), (512, 0, 512, 576), (0, 288, 768, 288)]  # the frame's thirds, and its middle
FLAGS = [word for line in LINES for word in ("--line", ",".join(map(str, line)))]
ZONE = (256, 150, 512, 150, 512, 400, 256, 400)


def cut(data, folder, start, stop):
    """Those frames as a video of their own, without loss, and their rows beside it."""
    folder.mkdir()
    with av.open(data / "street.mp4") as source, av.open(folder / "street.mp4", "w") as target:
        given = source.streams.video[0]
        settings = {"qp": "0", "preset": "ultrafast"}
        stream = target.add_stream("h264", given.guessed_rate, settings, width=given.width, height=given.height)
        for number, frame in enumerate(itertools.islice(source.decode(given), start, stop)):
            frame.pts, frame.time_base = number, 1 / given.guessed_rate
            target.mux(stream.encode(frame))
        target.mux(stream.encode())
    rows = np.loadtxt(data / "gt.txt", delimiter=",")
    rows = rows[(rows[:, 0] > start) & (rows[:, 0] <= stop)]
    rows[:, 0] -= start
    np.savetxt(folder / "gt.txt", rows, "%g", ",")
    return folder / "street.mp4", rows


def true_crossings(rows, line):
    """Every change of side of a true box's centre."""
    axis = 0 if line[0] == line[2] else 1
    beyond = rows[:, 2 + axis] + rows[:, 4 + axis] / 2 > line[axis]
    return sum(np.count_nonzero(np.diff(beyond[rows[:, 1] == track])) for track in np.unique(rows[:, 1]))


def counted(model, video, out):
    """The last frame's counts, and the command's peak resident megabytes (on Linux)."""
    flags = *FLAGS, "--out", out, "--format", "overlay", "--format", "mot"
    process = subprocess.Popen(command("predict", model, video, *flags), stdout=subprocess.PIPE)
    last = process.stdout.readlines()[-1]
    _, status, usage = os.wait4(process.pid, 0)
    assert not status
    return json.loads(last)["counts"], usage.ru_maxrss / 1024


def scored(truth, found):
    """What `eval` gives, from two files of MOT rows, so that the model need not see the video twice."""
    true, tracked = read_tracks(truth).frames, defaultdict(list)
    for frame, track, x, y, width, height, *_ in np.loadtxt(found, delimiter=",").tolist():
        tracked[int(frame) - 1].append(Instance(0, (x, y, x + width, y + height), id=int(track)))
    return score_tracks([(true.get(number, []), tracked[number]) for number in range(max(true) + 1)], ["person"])


def tracking_share(model, video):
    """Of a frame's CPU time, in percent."""
    model, places = transom.load(model), read_places(LINES, ZONE)
    model.predict(np.zeros((576, 768, 3), np.uint8), track=True)
    start = time.process_time()
    results = [(each, each.source.read()) for each in model.stream(video, WEAK_SHARE * model.threshold)]
    middle = time.process_time()
    frames = (detected(each.source, image, each.prediction) for each, image in results)
    list(scenes(frames, model.threshold, 1, places, None))
    return 100 * (time.process_time() - middle) / (time.process_time() - start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", help="a detector that has not seen frames 201 to 400, in place of training one")
    parser.add_argument("--out", type=Path, help="a folder that keeps the drawn video")
    arguments = parser.parse_args()
    with Targets() as targets, TemporaryDirectory() as scratch:
        scratch, model = Path(scratch), arguments.model
        if model is None:
            first, _ = cut(arguments.data, scratch / "first", 0, 200)
            measured("train", first, "--labels", "gt.txt", "--out", model := scratch / "run", "--minutes", 3)
        rest, rows = cut(arguments.data, scratch / "rest", 200, 400)
        short, _ = cut(arguments.data, scratch / "short", 200, 220)
        counts, large = counted(model, rest, out := arguments.out or scratch / "out")
        scores = scored(rest.with_name("gt.txt"), out / "street.mot.txt")
        others = f"HOTA {scores['hota']:.1f}, MOTA {scores['mota']:.1f}, {scores['id_switches']} switches"
        targets.check(f"IDF1 ({others})", scores["idf1"], ">=", 75)
        for line, (name, by_direction) in zip(LINES, counts.items(), strict=True):
            found, true = sum(sum(each.values()) for each in by_direction.values()), true_crossings(rows, line)
            targets.check(f"{name}, percent off ({found} crossings of {true})", 100 * abs(found / true - 1), "<=", 10)
        _, small = counted(model, short, scratch / "short-out")
        targets.check(f"memory at ten times the frames ({large:.0f} against {small:.0f} MB)", large / small, "<=", 1.1)
        targets.check("tracking and counting, percent of a frame's time", tracking_share(model, short), "<=", 5)

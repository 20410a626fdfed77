"""`eval` of a video, against figures worked out by hand and against TrackEval."""

import numpy as np
import pytest

import transom
from tests.helpers import write
from tests.tracking.clips import BLUE, clip, square, squares, steady
from transom.api.scoring.tracks import evaluate_tracks
from transom.cli import main
from transom.data.formats.objects.mot import read_tracks
from transom.tracking.metrics import score_tracks

KEYS = ("hota", "idf1", "mota", "id_switches")
# TrackEval 1.3.0's figures for `muddled(seed)`. The last test works them out again, where that package is installed.
TRACKEVAL = {
    0: (24.6885769, 34.2519685, 49.4023904, 17),
    1: (34.6962283, 55.6213018, 54.5816733, 11),
    2: (41.1173865, 65.8682635, 47.8087649, 8),
}


def rows(frames, track, x_at, y, rest="1,1,1"):
    return "".join(f"{frame + 1},{track},{x_at(frame) - 8},{y - 8},16,16,{rest}\n" for frame in frames)


@pytest.fixture
def video(tmp_path):
    return clip(tmp_path / "a.mov", lambda t: [square(20 + 30 * t, 25), square(140 - 30 * t, 65, BLUE)], steady(4))


def test_scores_of_a_video(video, tmp_path):
    """The true red object gets another id halfway, and the blue one is right."""
    red = rows(range(20), 5, lambda n: 20 + 3 * n, 25) + rows(range(20, 40), 6, lambda n: 20 + 3 * n, 25)
    write(tmp_path / "gt.txt", red + rows(range(40), 7, lambda n: 140 - 3 * n, 65, "1,2,1"))
    write(tmp_path / "labels.txt", "Red\nblue\nbus\n")
    scores = evaluate_tracks(squares(), video, None)
    assert [scores[key] for key in KEYS] == pytest.approx([100 * 0.75**0.5, 75, 100, 0])
    assert scores["per_class"]["red"]["idf1"] == 50 and scores["per_class"]["blue"]["hota"] == pytest.approx(100)
    assert scores["images"] == 40 and "not scored: bus" in scores["warnings"][0]


def test_the_command_scores_a_videos_tracks(video, tmp_path, by_task_name, capsys):
    write(tmp_path / "labels.txt", "red\n")
    write(tmp_path / "mine.txt", rows(range(40), 5, lambda n: 20 + 3 * n, 25))
    main(["eval", "detect", str(video), "--labels", "mine.txt"])
    assert ["idf1", "100.00"] in [line.split() for line in capsys.readouterr().out.splitlines()]
    with pytest.raises(transom.InputError, match="scored without --out"):
        transom.evaluate("detect", video, labels="mine.txt", out=tmp_path / "report")


def test_only_the_labelled_frames_and_classes_are_scored(video, tmp_path):
    write(tmp_path / "labels.txt", "red\n")
    gt = write(tmp_path / "part.txt", rows(range(20, 40), 5, lambda n: 20 + 3 * n, 25))
    scores = evaluate_tracks(squares(), video, gt)
    assert (scores["images"], scores["mota"]) == (20, 100) and "Only 20 of the video's 40" in scores["warnings"][0]


@pytest.mark.parametrize(
    "text, cause",
    [
        ("41,1,0,0,9,9,1,1,1\n", "none of the model's"),
        ("1,-1,0,0,9,9,1,1,1\n", "no track's id"),
        ("1,4,0,0,9,9,1,1,1\n1,4,50,0,9,9,1,1,1\n", "2 boxes with the id 4"),
    ],
)
def test_labels_that_cannot_be_scored(text, cause, video, tmp_path):
    with pytest.raises(transom.InputError, match=cause):
        evaluate_tracks(squares(), video, write(tmp_path / "gt.txt", text))


def test_labels_of_a_longer_video_are_refused(video, tmp_path):
    write(tmp_path / "labels.txt", "red\n")
    with pytest.raises(transom.InputError, match="labels frame 41"):
        evaluate_tracks(squares(), video, write(tmp_path / "gt.txt", "41,1,0,0,9,9,1,1,1\n"))


def muddled(seed, folder):
    """True tracks with a distractor among them, and results with jitter, misses, swaps and false alarms."""
    rng, truth, found = np.random.default_rng(seed), [], []
    starts, speeds, names = rng.uniform(0, 100, (6, 2)), rng.normal(0, 1.5, (6, 2)), np.arange(1, 7)
    for frame in range(1, 61):
        names = np.roll(names, 1) if rng.random() < 0.05 else names
        for track, (x, y) in enumerate(starts + frame * speeds):
            if frame % 20 != 10 and frame > 4 * track - 4:
                truth.append(f"{frame},{track + 1},{x:.1f},{y:.1f},20,40,{'0,8' if track == 2 else '1,1'},1\n")
            if rng.random() < 0.85 and frame % 25:
                dx, dy = rng.normal(0, 3, 2)
                found.append(f"{frame},{names[track]},{x + dx:.1f},{y + dy:.1f},20,40,1,-1,-1,-1\n")
    return write(folder / "gt/a/gt/gt.txt", "".join(truth)), write(folder / "found/t/data/a.txt", "".join(found))


@pytest.mark.parametrize("seed", TRACKEVAL)
def test_the_metrics_equal_trackevals(seed, tmp_path):
    truth, found = (read_tracks(file).frames for file in muddled(seed, tmp_path))
    scores = score_tracks(((truth.get(n, []), found.get(n, [])) for n in range(60)), ["person"])
    assert [scores[key] for key in KEYS] == pytest.approx(TRACKEVAL[seed], abs=1e-6)


def by_trackeval(folder, frames):
    trackeval, quiet = pytest.importorskip("trackeval"), {"PRINT_CONFIG": False}
    places = {"GT_FOLDER": str(folder / "gt"), "TRACKERS_FOLDER": str(folder / "found"), "SKIP_SPLIT_FOL": True}
    reader = trackeval.datasets.MotChallenge2DBox(places | quiet | {"SEQ_INFO": {"a": frames}})
    data = reader.get_preprocessed_seq_data(reader.get_raw_seq_data("t", "a"), "pedestrian")
    kinds = trackeval.metrics.HOTA, trackeval.metrics.Identity, trackeval.metrics.CLEAR
    hota, identity, clear = (kind(dict(quiet)).eval_sequence(data) for kind in kinds)
    return 100 * hota["HOTA"].mean(), 100 * identity["IDF1"], 100 * clear["MOTA"], clear["IDSW"]


@pytest.mark.parametrize("seed", TRACKEVAL)
def test_the_recorded_figures_are_trackevals(seed, tmp_path):
    muddled(seed, tmp_path)
    assert by_trackeval(tmp_path, 60) == pytest.approx(TRACKEVAL[seed], abs=1e-6)

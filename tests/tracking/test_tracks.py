"""Ids and counts on drawn clips, whose right answers are known exactly."""

import csv
import gc
import json
import tracemalloc
from collections import Counter
from math import sin

import av
import numpy as np
import pytest
import torch
from pycocotools import mask as oracle

import transom
from tests.helpers import save, write
from tests.predict.scripted import scripted
from tests.tracking.clips import BLUE, GREEN, RED, clip, picture, square, squares, steady
from transom.cli import main

pytestmark = pytest.mark.usefixtures("by_task_name")
MIDDLE, ROOM = (80, 0, 80, 90), [(60, 20), (100, 20), (100, 70), (60, 70)]
UNEVEN = [*steady(1, 30), *(1 + each for each in steady(2, 4)), *(3 + each for each in steady(1, 15))]


def tracked(tmp_path, squares_at, times, **options):
    return squares().predict(clip(tmp_path / "a.mov", squares_at, times), **{"track": True} | options)


def ids(results):
    return Counter((each["label"], each["id"]) for result in results for each in result.objects)


def totals(result, place="line 1"):
    return {way: sum(by_class.values()) for way, by_class in result["counts"][place].items() if by_class}


def passing(t):
    return [square(15 + 33 * t, 25), square(145 - 33 * t, 65, BLUE)]


@pytest.mark.parametrize("times", [steady(4), steady(4, 30), steady(4, 2), UNEVEN], ids=["10", "30", "2", "uneven"])
def test_objects_keep_their_ids_from_their_first_frame_and_count_once(times, tmp_path):
    results = tracked(tmp_path, passing, times, line=MIDDLE)
    assert ids(results) == {("red", 1): len(times), ("blue", 2): len(times)}
    assert results[-1].counts == {"line 1": {"right": {"red": 1}, "left": {"blue": 1}}}
    assert [each["seconds"] for result in results for each in result.events] == pytest.approx([65 / 33] * 2, abs=0.03)


@pytest.mark.parametrize("other", [RED, BLUE])
@pytest.mark.parametrize("slope", [0, 12])
def test_crossing_paths(other, slope, tmp_path):
    """Two squares of one class are one blob while they touch."""
    results = tracked(
        tmp_path,
        lambda t: [square(15 + 33 * t, 45 + slope * (t - 2)), square(145 - 33 * t, 47 + slope * (t - 2), other, 0.8)],
        steady(4),
        line=[(45, 0, 45, 90), "115,90,115,0"],
    )
    assert len(ids(results)) == 2 and {each["id"]: each["box"][0] > 80 for each in results[-1].objects} == {1: 1, 2: 0}
    assert totals(results[-1]) == totals(results[-1], "line 2") == {"left": 1, "right": 1}


@pytest.mark.parametrize(
    "sway, goes_on, expected",
    [(3, 1, {"right": 1}), (6, 1, {"right": 1}), (1, -1, {}), (6, -1, {"right": 1, "left": 1})],
)
def test_a_pause_on_the_line(sway, goes_on, expected, tmp_path):
    def pausing(t):
        return [square(20 + 60 * t if t < 1 else 80 + sway * sin(9 * t) if t < 4 else 80 + goes_on * 60 * (t - 4), 45)]

    results = tracked(tmp_path, pausing, steady(5, 20), line=MIDDLE)
    assert totals(results[-1]) == expected and len(ids(results)) == 1


@pytest.mark.parametrize("times", [steady(4), steady(4, 30), UNEVEN], ids=["10", "30", "uneven"])
def test_a_second_out_of_sight_while_crossing(times, tmp_path):
    results = tracked(tmp_path, lambda t: [] if 1.4 < t < 2.5 else passing(t), times, line=MIDDLE)
    assert set(ids(results)) == {("red", 1), ("blue", 2)} and totals(results[-1]) == {"left": 1, "right": 1}


def test_a_belt_of_like_objects(tmp_path):
    results = tracked(
        tmp_path, lambda t: [square(60 * t - 40 * n - 10, 45) for n in range(8)], steady(8, 15), line=MIDDLE
    )
    assert len(ids(results)) == 8 and totals(results[-1]) == {"right": 8}


def test_a_level_line_has_ends_and_two_directions(tmp_path):
    def moving(t):
        return [square(30, 10 + 35 * t), square(60, 80 - 35 * t, BLUE), square(140, 10 + 35 * t)]

    results = tracked(tmp_path, moving, steady(2), line=(100, 45, 0, 45))
    assert results[-1].counts == {"line 1": {"down": {"red": 1}, "up": {"blue": 1}}}


def test_what_flickers_up_is_neither_reported_nor_counted(tmp_path):
    results = tracked(
        tmp_path, lambda t: [square(75 + 100 * (t - 1), 45)] if 1 <= t < 1.15 else [], steady(2), line=MIDDLE
    )
    assert len(results) == 20 and not ids(results) and not totals(results[-1])


def test_low_scores_continue_a_track_but_start_none(tmp_path):
    def fading(t):
        return [square(15 + 33 * t, 25, score=0.9 if t < 0.5 else 0.3), square(145 - 33 * t, 65, score=0.3)]

    assert ids(tracked(tmp_path, fading, steady(4))) == {("red", 1): 40}
    assert ids(tracked(tmp_path, fading, steady(4), threshold=0.8)) == {("red", 1): 5}
    assert len(ids(tracked(tmp_path, fading, steady(4), threshold=0.2))) == 2


def test_a_track_keeps_one_class(tmp_path):
    def unsure(t):
        return [square(15 + 33 * t, 45, GREEN if t == 0 or 2 <= t < 2.5 else RED)]

    assert ids(tracked(tmp_path, unsure, steady(4))) == {("red", 1): 40}
    assert not ids(tracked(tmp_path, unsure, steady(4), classes="=green, light"))


def test_masks_stay_with_their_objects_on_several_threads(tmp_path):
    def trading_places(t):
        return [square(15 + 33 * t, 25, score=0.8 + 0.1 * sin(9 * t)), square(145 - 33 * t, 65, score=0.8)]

    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        results = transom.predict("instances", clip(tmp_path / "a.mov", trading_places, steady(3)), track=True)
    finally:
        torch.set_num_threads(threads)
    assert [result.frame for result in results] == list(range(30)) and len(ids(results)) == 2
    for each in (each for result in results for each in result.objects):
        x, y, width, height = oracle.toBbox(each["mask"])
        assert [x, y, x + width, y + height] == each["box"] and (y < 45) == (each["id"] == 1)


def test_each_video_starts_afresh(tmp_path):
    path = clip(tmp_path / "a.mov", passing, steady(4))
    results = transom.predict("detect", path, path, line=MIDDLE)
    assert len(results) == 80 and results[:40] == results[40:]


def test_images_are_frames_in_the_order_of_their_numbers(tmp_path):
    frames = [picture(passing(t)) for t in steady(4)]
    for number, frame in enumerate(frames):
        save(tmp_path / f"frames/f{number}.png", frame)
    write(tmp_path / "frames/f1.png", "")
    outcomes = list(squares().stream(tmp_path / "frames", line=MIDDLE))
    assert isinstance(outcomes.pop(1), transom.InputError)
    for results in (outcomes, squares().predict(iter(frames), line=MIDDLE, every=2)):
        assert len(ids(results)) == 2 and totals(results[-1]) == {"left": 1, "right": 1}


def test_skipped_frames_cost_no_inference_and_tracks_carry_across(tmp_path):
    model, path = squares(), clip(tmp_path / "a.mov", passing, steady(4, 30))
    results = model.predict(path, line=MIDDLE, every=14, classes=["Blue"])
    assert [result.frame for result in results] == list(range(0, 120, 14)) and model.task.seen == 9
    assert ids(results) == {("blue", 1): 9} and totals(results[-1]) == {"left": 1}
    results = transom.predict("detect", path, every=50, classes="red", out=tmp_path / "out", format="coco")
    assert [each["label"] for result in results for each in result.objects] == ["red"] * 3
    assert sorted(each.stem for each in (tmp_path / "out/images").iterdir()) == ["a-000000", "a-000050", "a-000100"]


def visitors(t):
    """One walks through the room, one stops in it, and one is there at first and vanishes."""
    third = [square(80, 60, GREEN)] if t <= 1 else []
    return [square(10 + 25 * t, 30), square(max(80, 150 - 20 * t), 55, BLUE), *third]


def test_the_command_writes_and_sums_up_events(tmp_path, capsys):
    path, out = clip(tmp_path / "a.mov", visitors, steady(6)), tmp_path / "out"
    command = ["predict", "detect", str(path), "--zone", "60,20,100,20,100,70,60,70", "--line", "-5,5,10,5"]
    for _ in range(2):
        main([*command, "--out", str(out), "--format", "overlay", "--format", "csv", "--format", "mot"])
    printed = capsys.readouterr()
    words = [line.split() for line in printed.out.splitlines()]
    assert ["red", "1", "1", "1.60"] in words and ["blue", "1", "0", "3.40"] in words
    assert "3 objects in 60 frames" in printed.out and "frames a second" in printed.err
    endings = ["events.csv", "mot.txt", "overlay.mp4", "prediction.jsonl"]
    assert sorted(each.name for each in out.glob("a*")) == [f"a.{ending}" for ending in endings]

    rows = csv.DictReader((out / "a.events.csv").read_text("utf-8-sig").splitlines())
    assert sorted((row["label"], row["direction"], row["seconds"], row["seconds_inside"]) for row in rows) == [
        ("'=green, light", "in", "0.0", ""),
        ("'=green, light", "out", "1.0", "1.0"),
        ("blue", "in", "2.5", ""),
        ("blue", "inside", "5.9", "3.4"),
        ("red", "in", "2.0", ""),
        ("red", "out", "3.6", "1.6"),
    ]
    assert (out / "a.mot.txt").read_text().splitlines()[0] == "1,1,2.000,22.000,16.000,16.000,0.9020,-1,-1,-1"
    rows = csv.DictReader((out / "predictions.csv").read_text("utf-8-sig").splitlines())
    assert Counter(row["id"] for row in rows) == {"1": 60, "2": 11, "3": 60}

    main([*command, "--json"])
    lines = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert len(lines) == 60 and totals(lines[-1], "zone 1") == {"in": 3, "out": 2}


def test_the_picture_shows_places_trails_ids_and_totals(tmp_path, monkeypatch):
    texts = []
    monkeypatch.setattr("transom.report.drawing.write_text", lambda pen, x, y, text, *_: texts.append(text))
    result = tracked(tmp_path, lambda t: [square(15 + 33 * t, 60)], steady(4), line=MIDDLE, zone=ROOM)[-1]
    drawn = np.asarray(result.draw())
    assert texts == ["red #1", "line 1: right 1, left 0", "zone 1: in 1, out 1"]
    assert drawn[85, 80].any() and drawn[70, 90].any() and drawn[60, 115].any() and not drawn[60, 40].any()


def test_a_zone_may_be_concave_or_smaller_than_its_objects(tmp_path):
    u_shape, tiny = "30,20,50,20,50,70,110,70,110,20,130,20,130,85,30,85", (77, 42, 83, 42, 83, 48, 77, 48)
    results = tracked(tmp_path, lambda t: [square(10 + 20 * t, 45)], steady(7), zone=[u_shape, tiny])
    assert [totals(results[-1], f"zone {n}") for n in (1, 2)] == [{"in": 2, "out": 2}, {"in": 1, "out": 1}]


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"line": "1,2,3"}, "X0,Y0,X1,Y1"),
        ({"line": "1,2,3,nan"}, "X0,Y0,X1,Y1"),
        ({"line": 7}, "X0,Y0,X1,Y1"),
        ({"line": (5, 5, 5, 5)}, "same point"),
        ({"line": "0.5,0,0.5,1"}, "not shares"),
        ({"zone": "0,0,9,9"}, "three or more corners"),
        ({"zone": "0,0,9,9,9,0,0,20"}, "in order"),
        ({"zone": "0,0,9,9,18,18"}, "around an area"),
        ({"every": 0}, "from 1 up"),
        ({"classes": "red,bleu"}, "Did you mean 'blue'"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(transom.InputError, match=cause):
        squares().predict(picture([]), **options)


def test_only_objects_are_tracked_and_a_line_out_of_view_is_named(capsys):
    with pytest.raises(transom.InputError, match="models that find objects"):
        scripted("tag").predict(picture([]), 0.5, track=True)
    squares().predict(picture([]), line=(500, 0, 500, 900))
    assert "line 1 lies outside the 160x90 frame" in capsys.readouterr().err


def test_a_video_that_cannot_be_written_does_not_stop_the_others(tmp_path):
    paths = [clip(tmp_path / f"{name}.mov", passing, steady(0.5)) for name in "ab"]
    with av.open(str(tmp_path / "wide.mov"), "w") as container:
        stream = container.add_stream("png", 10, width=17000, height=4, pix_fmt="rgb24")
        container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((4, 17000, 3), np.uint8), format="rgb24")))
        container.mux(stream.encode())
    transom.predict("detect", paths[0], out=(out := tmp_path / "out"))
    write(out / "a.prediction.jsonl", "mine")
    with pytest.raises(transom.InputError) as error:
        transom.predict("detect", paths[0], tmp_path / "wide.mov", paths[1], out=out)
    edited, wide = map(str, error.value.errors)
    assert "a.prediction.jsonl" in edited and "wide.mov: H.264 cannot hold frames of 17000x4" in wide
    assert (out / "a.prediction.jsonl").read_text() == "mine" and not list(out.glob(".*partial"))
    assert [each.name for each in out.glob("wide*")] == ["wide.prediction.jsonl"] and (out / "b.overlay.mp4").exists()


def test_memory_does_not_grow_with_the_frames():
    frames = (picture([square(n % 10 * 16, 20 + n // 10 % 2 * 50)]) for n in range(401))
    sizes = []
    tracemalloc.start()
    try:
        for number, result in enumerate(squares().stream(frames, line=MIDDLE, zone=ROOM)):
            if number in (100, 400):
                crossings = totals(result)["right"]
                gc.collect()
                sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert crossings == 40 and sizes[1] - sizes[0] < 30_000

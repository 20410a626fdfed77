"""Measures, against scikit-image's."""

import csv
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from skimage import draw, measure

import transom
from tests.helpers import save
from tests.predict import scripted
from tests.predict.scripted import painted, photo, photos_in
from transom.cli import main
from transom.tasks.answers.label_map import LabelMap
from transom.tasks.answers.measures import parse_pixel_size

pytestmark = pytest.mark.usefixtures("by_task_name")
COLUMNS = ("area", "centre_x", "centre_y", "length", "width", "perimeter")


def expected(numbered, side=1):
    return [
        [each.area, *each.centroid[::-1], each.axis_major_length, each.axis_minor_length, each.perimeter]
        for each in measure.regionprops(numbered, spacing=(side, side))
    ]


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def check_against_regionprops(ids):
    regions = LabelMap(ids).regions(["background", "a", "b"])
    ours = [[each.area, *each.centre, each.length, each.width, each.perimeter] for each in regions]
    theirs = [row for label in (1, 2) for row in expected(measure.label(ids == label))]
    assert np.allclose(ours, theirs, atol=1e-6) and len(ours) == len(theirs)


@settings(max_examples=40)
@given(
    arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=14), elements=st.integers(0, 2), fill=st.nothing())
)
def test_any_regions_are_measured_as_regionprops_does(ids):
    check_against_regionprops(ids)


def test_drawn_shapes_are_measured_as_regionprops_does():
    ids = np.zeros((200, 300), np.uint8)
    ids[draw.ellipse(60, 80, 20, 55, rotation=0.5)] = ids[draw.line(120, 5, 190, 90)] = ids[:30, 250:] = 1
    ids[draw.disk((130, 200), 45)] = ids[draw.polygon([10, 70, 40], [160, 180, 240])] = 2
    ids[draw.disk((135, 190), 15)] = 0
    check_against_regionprops(ids)


@pytest.mark.parametrize("task", ["instances", "segment"])
@pytest.mark.parametrize("pixel_size, side, unit", [(None, 1, "px"), ("0.5um", 0.5, "um")])
def test_the_table_has_a_row_for_each_instance_or_region(task, pixel_size, side, unit, tmp_path, monkeypatch):
    monkeypatch.setattr(scripted, "CLASSES", ["red", "green", "background"])
    images = photo(tmp_path / "a.png"), save(tmp_path / "blank.png", np.zeros((9, 9, 3), np.uint8))
    for _ in range(2):
        result, _ = transom.predict(task, images, out=tmp_path / "out", format="regions", pixel_size=pixel_size)
    red, green = painted()[1]
    parts = [measure.label(mask) if task == "segment" else mask.astype(int) for mask in (red, green)]
    rows, reds = rows_of(tmp_path / "out/regions.csv"), int(parts[0].max())
    assert [(row["class"], row["unit"]) for row in rows] == [("red", unit)] * reds + [("green", unit)]
    theirs = [row for numbered in parts for row in expected(numbered, side)]
    assert np.allclose([[float(row[key]) for key in COLUMNS] for row in rows], theirs, atol=1e-6)
    areas = red.sum() * side**2, green.sum() * side**2
    assert result.measures["totals"] == {
        "red": {"count": reds, "area": areas[0]},
        "green": {"count": 1, "area": areas[1]},
    }
    totals = [
        (row["class"], int(row["count"]), float(row["area"])) for row in rows_of(tmp_path / "out/region-totals.csv")
    ]
    assert totals == [("red", reds, areas[0]), ("green", 1, areas[1]), ("", 0, 0)]


def test_the_command_sums_up_counts_and_areas(tmp_path, capsys):
    photos, area = photos_in(tmp_path / "photos", 21), painted()[1][1].sum() / 100
    main(["predict", "instances", str(photos / "0.png"), "--pixel-size", "0.1mm"])
    assert f"total of 猫 <b>: count 1, area {area:g} mm²" in capsys.readouterr().out
    main(["predict", "instances", str(photos), "--pixel-size", "0.1mm", "--json"])
    totals = [json.loads(line)["measures"]["totals"]["猫 <b>"] for line in capsys.readouterr().out.splitlines()]
    main(["predict", "instances", str(photos), "--pixel-size", "0.1mm"])
    printed, total = capsys.readouterr(), sum(each["area"] for each in totals)
    assert f"猫 <b> 21 21 {total:.4g} mm² {total / 21:.4g} mm²" in " ".join(printed.out.split())
    assert "images a second" in printed.err


@pytest.mark.parametrize(
    "text, size",
    [("0.5um", (0.5, "um")), (" 0,5 µm/px", (0.5, "um")), ("30 CM", (30, "cm")), ("1e-3mm", (0.001, "mm"))],
)
def test_a_pixel_size_as_people_type_it(text, size):
    assert parse_pixel_size(text) == size


@pytest.mark.parametrize("text", ["0.5", "um", "0um", "-1um", "1,250um", "1e999m", "2 parsec", "1x2um", 0.5])
def test_a_pixel_size_that_is_not_plain_is_refused(text, tmp_path):
    with pytest.raises(transom.InputError, match="--pixel-size"):
        transom.predict("segment", photo(tmp_path / "a.png"), pixel_size=text)


@pytest.mark.parametrize("task", ["classify", "detect"])
def test_a_model_that_gives_no_masks_cannot_measure(task, tmp_path):
    with pytest.raises(transom.InputError, match="measuring needs masks"):
        transom.predict(task, photo(tmp_path / "a.png"), out=tmp_path / "out", format="regions")
    assert not (tmp_path / "out").exists()

"""What `--out` keeps and replaces."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import transom
from tests.helpers import save, write
from tests.predict.scripted import labels_read, photo, scripted, visible
from transom.api.predicting.predict import Predicting
from transom.report.folder import output_folder

pytestmark = pytest.mark.usefixtures("by_task_name")
EVERY_FORMAT = ["overlay", "csv", "coco", "yolo", "labelme", "label-studio"]


def counts(out):
    """How many images each format holds."""
    return {
        len(list(out.glob("*.prediction.json"))),
        len({line.split(",")[0] for line in (out / "predictions.csv").read_text("utf-8").splitlines()[1:]}),
        len(json.loads((out / "annotations.json").read_bytes())["images"]),
        len(json.loads((out / "annotations.json").read_bytes())["annotations"]) / 2,
        len(list(out.glob("labels/*.txt"))),
        len(list(out.glob("images/*.json"))),
        len(list(out.glob("images/*.png"))),
        len(json.loads((out / "label-studio.json").read_bytes())),
    }


def test_two_runs_at_once_with_equal_names_keep_all_results(tmp_path):
    both_started = threading.Barrier(2)

    def work(side):
        files = [photo(tmp_path / side / f"{index}.png", index + 8 * (side == "b")) for index in range(8)]
        job = Predicting("detect", files, tmp_path / "out", EVERY_FORMAT, None)
        both_started.wait(30)
        return list(job)

    with ThreadPoolExecutor(2) as pool:
        results = [result for each in pool.map(work, "ab") for result in each]
    assert counts(tmp_path / "out") == {16}
    for result in results:
        record = Path(result.overlay.replace("overlay.jpg", "prediction.json"))
        assert json.loads(record.read_bytes())["image"] == result.image


def test_a_run_that_ends_while_another_loads_its_model_is_kept(tmp_path, monkeypatch):
    def load_slowly(name, **_):
        monkeypatch.setattr("transom.api.predicting.predict.load", scripted)
        transom.predict(name, photo(tmp_path / "b/1.png", 1), out=tmp_path / "out", format=EVERY_FORMAT)
        return scripted(name)

    monkeypatch.setattr("transom.api.predicting.predict.load", load_slowly)
    transom.predict("detect", photo(tmp_path / "a/1.png"), out=tmp_path / "out", format=EVERY_FORMAT)
    assert counts(tmp_path / "out") == {2}


def test_a_second_run_with_out_inside_the_input_changes_nothing(tmp_path):
    for index in range(3):
        photo(tmp_path / f"{index}.png", index)
    transom.predict("instances", tmp_path, out=tmp_path / "out", format=EVERY_FORMAT)
    before = visible(tmp_path)
    assert len(transom.predict("instances", tmp_path, out=tmp_path / "out", format=EVERY_FORMAT)) == 3
    assert visible(tmp_path) == before and counts(tmp_path / "out") == {3}


def test_drawn_results_are_never_input(tmp_path):
    photo(tmp_path / "a.png"), photo(tmp_path / "mine.mask.png")
    transom.predict("segment", tmp_path, out=tmp_path)
    assert [Path(result.image).name for result in transom.predict("segment", tmp_path)] == ["a.png", "mine.mask.png"]


def test_an_earlier_output_given_as_input_is_not_overwritten(tmp_path):
    (first,) = transom.predict("detect", photo(tmp_path / "a.png"), out=tmp_path)
    before = Path(first.overlay).read_bytes()
    transom.predict("detect", photo(tmp_path / "a.png", seed=1), first.overlay, out=tmp_path)
    assert Path(first.overlay).read_bytes() == before


@pytest.mark.parametrize("content", ["not JSON", "[1]", '{"source": null}'])
def test_a_foreign_record_is_left_alone(content, tmp_path):
    foreign = write(tmp_path / "out/a.prediction.json", content)
    (result,) = transom.predict("detect", photo(tmp_path / "a.png"), out=tmp_path / "out")
    assert foreign.read_text() == content and Path(result.overlay).name == "a-2.overlay.jpg"


@pytest.mark.parametrize(
    "format, name",
    [("csv", "predictions.csv"), ("coco", "annotations.json"), ("yolo", "data.yaml"), ("labelme", "labels.txt")],
)
def test_a_users_file_of_that_name_is_refused(format, name, tmp_path):
    write(tmp_path / "out" / name, "mine")
    with pytest.raises(transom.InputError, match=name):
        transom.predict("detect", photo(tmp_path / "a.png"), out=tmp_path / "out", format=format)
    assert visible(tmp_path / "out") == {tmp_path / "out" / name: b"mine"}


def test_a_data_sets_own_images_are_labelled_in_place(tmp_path):
    for name in ("a.png", "deep/b.png", "c.png", "c.bmp"):
        photo(tmp_path / "images" / name)
    mine = write(tmp_path / "labels/a.txt", "")
    with pytest.raises(transom.InputError, match=r"c\.bmp: would share its labels"):
        transom.predict("detect", tmp_path / "images", out=tmp_path, format="yolo")
    assert len(visible(tmp_path / "images")) == 4 and mine.read_text() == ""
    assert len((tmp_path / "labels/deep/b.txt").read_text().splitlines()) == 2


def test_a_copy_never_takes_the_stem_of_an_image_that_is_there(tmp_path):
    photo(tmp_path / "out/images/A.JPG")
    transom.predict("detect", photo(tmp_path / "a.png"), out=tmp_path / "out", format="yolo")
    assert [path.name for path in (tmp_path / "out/labels").iterdir()] == ["a-2.txt"]


@pytest.mark.parametrize("stem, kept", [("x" * 100, 100), ("😀" * 60, 59), ("{0}%s", 5)])
def test_long_stems_stay_whole_where_the_file_system_allows(stem, kept, tmp_path):
    files = [photo(tmp_path / folder / f"{stem}.png") for folder in "ab"]
    first, second = transom.predict("segment", files, out=tmp_path / "out")
    assert Path(first.mask).name == f"{stem[:kept]}.mask.png" and os.path.isfile(second.mask)  # noqa: PTH113
    assert first.mask != second.mask


@pytest.mark.parametrize("task", ["classify", "segment", "instances"])
@pytest.mark.parametrize("shape", [(2, 70000), (70000, 2)])
def test_a_strip_longer_than_jpeg_allows(task, shape, tmp_path):
    pixels = np.zeros((*shape, 3), np.uint8)
    pixels[:2, :2, 0] = 255
    (result,) = transom.predict(task, save(tmp_path / "strip.png", pixels), out=tmp_path)
    assert (result.height, result.width) == shape and max(Image.open(result.overlay).size) > 60000


def test_an_interrupted_run_keeps_what_it_had_done(tmp_path):
    def images():
        yield from (photo(tmp_path / f"{index}.png") for index in range(3))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        transom.predict("detect", images(), out=tmp_path / "out", format=EVERY_FORMAT)
    (count,) = counts(tmp_path / "out")
    assert count > 0


def test_reports_are_no_input_and_a_persons_table_of_regions_is_no_result(tmp_path):
    photo(tmp_path / "a.png"), write(tmp_path / "regions.csv", "image,label\na.png,north")
    with output_folder(tmp_path / "scores", "eval") as files:
        photo(files.folder / "worst/1.png")
    assert len(transom.predict("detect", tmp_path)) == 1 and list(labels_read(tmp_path)) == ["a"]

import numpy as np
import pytest

import transom
from tests.helpers import noise, save, write
from transom.data.formats.objects.mot import read_tracks
from transom.data.media import frames
from transom.data.media.images import decode
from transom.data.reading import read_data


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder := tmp_path_factory.mktemp("cache")))
    return folder / "transom" / "frames"


def film(path, count=12):
    """Frame n is a flat grey of 10 n."""
    av = pytest.importorskip("av")
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as out:
        stream = out.add_stream("mpeg4", rate=10, width=64, height=48)
        for number in range(count):
            out.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), 10 * number, np.uint8))))
        out.mux(stream.encode())
    return path


def rows(numbers, end="1,1,1"):
    return "".join(f"{number},7,{number},5,10,20,{end}\n" for number in numbers)


def test_a_videos_frames_carry_their_own_boxes_and_tracks(tmp_path, monkeypatch):
    video = film(tmp_path / "set/walk.mp4")
    write(tmp_path / "set/gt.txt", rows([1, 2, 3, 4, 6, 7, 8, 9, 10, 11]))
    monkeypatch.chdir(tmp_path)
    for given, labels in ((video.parent, None), (video, None), (video, "gt.txt"), ("set/walk.mp4", "set/gt.txt")):
        data = read_data(given, labels=labels)
        samples = data.splits["train"]
        assert (data.kind, data.problems, [sample.frame for sample in samples]) == ("boxes", [], list(range(12)))
        assert len({sample.group for sample in samples}) == 1 and samples[4].objects == []
        assert [round(decode(sample.source()).mean() / 10) for sample in samples[::-1]] == list(range(12))[::-1]
        (found,) = samples[5].objects
        assert (found.box, found.id, samples[5].entry_of(found)) == ((6, 5, 16, 25), 7, "line 5")


@pytest.mark.parametrize("labelled", [range(1, 9), range(1, 25, 4), range(12, 25)])
def test_frames_that_nobody_labelled_are_not_backgrounds(labelled, tmp_path):
    film(tmp_path / "walk.mp4", 24)
    write(tmp_path / "walk.txt", rows(labelled))
    data = read_data(tmp_path)
    assert [sample.frame + 1 for sample in data.samples()] == list(labelled)
    assert f"only {len(labelled)} of its 24 frames" in data.problems[0].cause


def test_labels_past_the_videos_end_are_refused(tmp_path):
    film(tmp_path / "walk.mp4")
    write(tmp_path / "gt.txt", rows(range(1, 31)))
    with pytest.raises(transom.InputError, match=r"labels frame 30, but .*walk.mp4 has only 12"):
        read_data(tmp_path)


def test_the_cache_of_frames_is_bounded(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(frames, "MOST_BYTES", 64 * 48 * 2)
    for name in "abcdefg":
        write(film(tmp_path / name / "walk.mp4").with_name("gt.txt"), rows(range(1, 13)))
        data = read_data(tmp_path / name)
        assert [sample.frame for sample in data.samples() if sample.content()] == [0, 3, 6, 9]
    assert "one frame in 3" in data.problems[0].cause
    assert sum(file.stat().st_size for file in cache.glob("*.images")) <= 2 * frames.MOST_BYTES


def test_mot_challenges_sequences(tmp_path):
    for sequence in ("train/a-DPM", "train/a-SDP", "train/b", "val/c", "test/d"):
        for number in range(1, 5):
            save(tmp_path / sequence / f"img1/{number:06}.jpg", noise(seed=number))
        write(tmp_path / sequence / "seqinfo.ini", "[Sequence]\nimDir=img1\n")
        write(tmp_path / sequence / "det/det.txt", rows([1, 2], "0.5"))
        if "test" not in sequence:
            write(tmp_path / sequence / "gt/gt.txt", rows([1, 2, 3]) + "2,8,1,1,5,5,0,7,1\n2,9,1,1,5,5,0,3,1\n")
    data = read_data(tmp_path)
    assert {split: len({s.group for s in samples}) for split, samples in data.splits.items()} == {"train": 2, "val": 1}
    found = [[(each.id, each.crowd) for each in sample.objects] for sample in data.splits["val"]]
    assert data.classes == ["1"] and found == [[(7, False)], [(7, False), (8, True)], [(7, False)], []]


@pytest.mark.parametrize(
    "text, names, classes",
    [
        ("1,3,4.5,5,10,20,1,-1,-1,-1", None, ["object"]),
        ("1,3,4.5,5,10,20,1,4,-7.2,0", None, ["object"]),
        ("1,3,4.5,5,10,20,0.9,2,-1,-1", "car\nbus", ["car", "bus"]),
        ("frame;id;x;y;w;h\r\n1;3;4,5;5;10;20\r\n", "car", ["car"]),
        ("0 3 4.5 5 10 20", None, ["object"]),
    ],
)
def test_rows_as_tools_write_them(text, names, classes, tmp_path):
    if names:
        write(tmp_path / "labels.txt", names)
    tracks = read_tracks(write(tmp_path / "gt.txt", text))
    (found,) = tracks.frames[0]
    assert (tracks.classes, found.label, found.box, found.id) == (classes, len(classes) - 1, (4.5, 5, 14.5, 25), 3)

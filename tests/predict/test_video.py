import csv
import errno
import itertools
import json
import multiprocessing
import socket
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

import transom
from tests.helpers import needs_posix, save, write
from tests.predict.scripted import painted, scripted
from transom.cli import main
from transom.data.media import video
from transom.data.media.video import live

pytestmark = pytest.mark.usefixtures("by_task_name")
FRAMES = [painted(seed)[0] for seed in range(12)]


def film(path, frames=FRAMES, ticks=None, codec="png", pixels="rgb24", prepare=lambda stream: None, **options):
    """Without loss by default. A tick is a tenth of a second."""
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, 10)
        context = stream.codec_context
        (context.height, context.width), context.pix_fmt = frames[0].shape[:2], pixels
        prepare(stream)
        for image, tick in zip(frames, ticks or range(len(frames)), strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")
            frame.pts, frame.time_base = tick, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def test_frames_give_their_images_results_with_uneven_times(tmp_path, three_cores):
    ticks = [0, 1, 2, 5, 6, 7, 8, 20, 21, 22, 23, 24]
    results = transom.predict("detect", film(tmp_path / "a.MOV", ticks=ticks), out=tmp_path, format=["overlay", "csv"])
    assert [(result.frame, result.seconds) for result in results] == [(i, tick / 10) for i, tick in enumerate(ticks)]
    assert [result.objects for result in results] == [each.objects for each in transom.predict("detect", FRAMES)]
    assert np.array_equal(results[7].picture(), FRAMES[7])
    with av.open(results[0].overlay) as container:
        drawn = [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]
    assert [seconds for seconds, _ in drawn] == pytest.approx([tick / 10 for tick in ticks])
    errors = [np.abs(drawn[3][1][:45, :61].astype(int) - each).mean() for each in (results[3].draw(), FRAMES[3])]
    assert errors[0] < 0.6 * errors[1]
    assert list(map(json.loads, (tmp_path / "a.prediction.jsonl").read_text().splitlines()))[7]["seconds"] == 2
    assert list(csv.DictReader((tmp_path / "predictions.csv").read_text("utf-8-sig").splitlines()))[-1]["frame"] == "11"


@pytest.mark.parametrize("turns, mirrored", [(1, False), (2, False), (3, False), (0, True), (1, True)])
def test_frames_are_upright(turns, mirrored, tmp_path):
    path = film(tmp_path / "a.mov", prepare=lambda stream: stream.set_display_rotation(90 * turns, hflip=mirrored))
    shown = np.rot90(FRAMES[0], turns)[:, :: -1 if mirrored else 1]
    assert np.array_equal(next(scripted("tag").stream(path)).picture(), shown)


def test_wide_pixels_and_hd_colours_are_shown_as_a_player_does(tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("h264", 10, width=32, height=32)
        stream.codec_context.sample_aspect_ratio, stream.codec_context.colorspace = Fraction(2), 1
        planes = np.repeat(np.array([63, 102, 240], np.uint8), [1024, 256, 256])  # pure red, by BT.709
        container.mux(stream.encode(av.VideoFrame.from_ndarray(planes.reshape(48, 32), format="yuv420p")))
        container.mux(stream.encode())
    picture = np.asarray(transom.predict("tag", tmp_path / "a.mp4")[0].picture())
    assert picture.shape == (32, 64, 3) and np.allclose(picture, (255, 0, 0), atol=5)


@pytest.mark.parametrize("task", ["classify", "segment"])
def test_no_frame_is_kept(task, tmp_path, monkeypatch, three_cores):
    alive, most, decoded = weakref.WeakSet(), [], video.Video._decoded

    class Watched:
        def __init__(self, stored):
            self.stored = stored
            alive.add(self)
            most.append(len(alive))

        def __getattr__(self, name):
            return getattr(self.stored, name)

    monkeypatch.setattr(
        video.Video, "_decoded", lambda self: (each._replace(stored=Watched(each.stored)) for each in decoded(self))
    )
    assert len(transom.predict(task, film(tmp_path / "a.mov", FRAMES * 10), out=tmp_path)) == 120
    assert max(most) <= 24


def test_frames_become_a_data_set(tmp_path):
    transom.predict("detect", film(tmp_path / "a.mov"), out=tmp_path / "out", format="coco")
    images = json.loads((tmp_path / "out/annotations.json").read_bytes())["images"]
    assert [each["file_name"] for each in images] == [f"a-{index:06d}.jpg" for index in range(12)]


def test_a_folder_gives_its_images_or_else_its_videos(tmp_path, capsys):
    film(tmp_path / "a.mov")
    for _ in range(2):
        assert len(transom.predict("tag", tmp_path, out=tmp_path)) == 12
    save(tmp_path / "b.png", FRAMES[0])
    assert len(transom.predict("tag", tmp_path)) == 1 and "videos left out: 1" in capsys.readouterr().err


def test_bad_videos_are_named_after_their_good_frames(tmp_path):
    cut = film(tmp_path / "cut.mov", movflags="faststart")
    cut.write_bytes(cut.read_bytes()[:-1500])
    with pytest.raises(transom.InputError) as error:
        transom.predict("tag", cut, write(tmp_path / "empty.mp4", ""), tmp_path / "missing.mp4", FRAMES[0])
    assert [Path(each.file).name for each in error.value.errors] == ["cut.mov", "empty.mp4", "missing.mp4"]
    assert 1 < len(error.value.results) < 12


def test_without_pyav_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(transom.InputError, match=r"\[video\]"):
        transom.predict("tag", write(tmp_path / "a.mp4", ""))


def test_nothing_but_the_named_file_is_opened(tmp_path):
    film(tmp_path / "other.mov")
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"
        playlists = {
            "hls.mp4": f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{address}\n#EXT-X-ENDLIST\n",
            "concat.mp4": "ffconcat version 1.0\nfile other.mov\n",
        }
        for source in [Path(address), *(write(tmp_path / name, text) for name, text in playlists.items())]:
            (outcome,) = scripted("tag").stream(source)
            assert isinstance(outcome, transom.InputError)
        with pytest.raises(transom.InputError):
            next(iter(video.Video(address)))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.fixture
def camera(monkeypatch):
    """FFmpeg's generated test picture, at 100 frames a second, in place of any device."""
    source = "testsrc=size=64x48:rate=100:duration=2"
    monkeypatch.setattr(live, "_camera_device", lambda name: (source, "lavfi", {}))


def test_a_camera_drops_the_frames_that_came_meanwhile(camera):
    results = scripted("tag").stream(0)
    first = next(results)
    time.sleep(0.1)
    assert (first.image, first.frame) == ("0", 0) and next(results).seconds >= 0.1


def test_a_camera_with_no_frame_ready_is_waited_for_but_not_for_ever(tmp_path, monkeypatch):
    """The driver answers EAGAIN before each frame, as macOS's does, and at the end always."""
    path, real_open = film(tmp_path / "a.mov", ticks=range(0, 120, 10)), av.open

    class Driver:
        def __init__(self, *_):
            self.real = real_open(str(path))
            self.stream = self.real.streams.video[0]
            self.packets = iter([each for each in self.real.demux(self.stream) if each.size])
            self.container = self.streams = self
            self.format = self.real.format

        def __getattr__(self, name):
            return getattr(self.stream, name)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.real.close()

        def best(self, kind):
            return self

        def demux(self, stream):
            yield from itertools.islice(self.packets, 1)
            raise av.BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")

    monkeypatch.setattr(av, "open", Driver)
    monkeypatch.setattr(live, "_PATIENCE", 0.3)
    *results, error = scripted("tag").stream(0)
    assert [each.frame for each in results] == list(range(12)) and "gave no frame" in str(error)


def test_ctrl_c_ends_a_camera_and_finishes_its_video(camera, tmp_path, monkeypatch):
    def interrupt(result, *_):
        if result.frame:
            raise KeyboardInterrupt

    monkeypatch.setattr("transom.cli.verbs.predict.show", interrupt)
    for name in ("camera", "camera-2"):
        main(["predict", "tag", "0", "--out", str(tmp_path)])
        with av.open(tmp_path / f"{name}.overlay.mp4") as container:
            assert len(list(container.decode(video=0))) == 2


@pytest.mark.parametrize(
    "platform, source, device",
    [
        ("linux", "2", ("/dev/video2", "v4l2")),
        ("darwin", "0", ("0", "avfoundation")),
        ("win32", "camera:USB Cam", ("video=USB Cam", "dshow")),
    ],
)
def test_each_system_gets_its_own_driver(platform, source, device, monkeypatch):
    def refuse(name, mode, driver, options):
        raise OSError(2, f"{(name, driver) == device}")

    monkeypatch.setattr(live, "sys", type("System", (), {"platform": platform}))
    monkeypatch.setattr(av, "open", refuse)
    (outcome,) = scripted("tag").stream(source)
    assert str(outcome) == f"{source}: is not a file, nor a camera that can be read (true)"


@needs_posix
def test_a_process_that_has_converted_frames_can_still_fork(tmp_path):
    clip = film(tmp_path / "a.mp4", [np.zeros((480, 640, 3), np.uint8)], codec="mpeg4", pixels="yuv420p")
    child = multiprocessing.get_context("fork").Process(target=int)
    with ThreadPoolExecutor(1) as pool:  # its thread lives on, as those of `predict` do
        pool.submit(next(iter(video.Video(str(clip)))).pixels).result()
        child.start()
        child.join(10)
    code = child.exitcode
    child.kill()
    assert code == 0

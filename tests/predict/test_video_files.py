"""Video as cameras, phones and downloads leave it."""

from fractions import Fraction
from itertools import pairwise

import av
import numpy as np
import pytest

import transom
from tests.predict.scripted import scripted
from transom.data.media.video import Video

BLOCKS = np.random.default_rng(0).integers(0, 255, (12, 16, 3), np.uint8).repeat(8, 0).repeat(8, 1)
QUICK_HEVC = {"preset": "ultrafast", "x265-params": "log-level=none"}
CONTAINERS = [
    ("a.mkv", "h264", {}),
    ("a.webm", "libvpx", {}),
    ("live.webm", "libvpx", {"live": "1"}),
    ("a.flv", "flv", {}),
    ("a.wmv", "wmv2", {}),
    ("a.avi", "mpeg4", {}),
    ("a.ts", "h264", {}),
    ("a.m2ts", "mpeg2video", {}),
    ("a.mp4", "h264", {"movflags": "frag_keyframe+empty_moov"}),
]


def encode(path, codec, frames=None, first=0, options=None, prepare=lambda context: None, sound=False, **settings):
    frames = frames or [av.VideoFrame.from_ndarray(np.roll(BLOCKS, 3 * n, 1), format="rgb24") for n in range(30)]
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, 25, settings, width=frames[0].width, height=frames[0].height)
        stream.codec_context.gop_size = 7
        prepare(stream.codec_context)
        if sound:  # three times as long as the pictures
            audio, silence = container.add_stream("aac", 8000), np.zeros((2, 30_000), np.float32)
            samples = av.AudioFrame.from_ndarray(silence, "fltp", "stereo")
            samples.sample_rate, samples.pts = 8000, 0
            container.mux([*audio.encode(samples), *audio.encode()])
        for number, frame in enumerate(frames, first):
            frame.pts, frame.time_base = number, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def frames_of(path):
    return list(Video(str(path)))


@pytest.mark.parametrize("name, codec, options", CONTAINERS)
def test_a_cut_file_gives_its_good_frames_and_is_then_named(name, codec, options, tmp_path):
    path = encode(tmp_path / name, codec, options=options)
    whole, content = [frame.pixels() for frame in frames_of(path)], path.read_bytes()
    assert len(whole) == 30
    for share in (0.55, 0.63, 0.8):  # half of the AVI may hold no whole frame
        path.write_bytes(content[: int(len(content) * share) | 1])
        read = []
        with pytest.raises(transom.InputError, match=f"{name}: is cut short"):
            read.extend(frame.pixels() for frame in Video(str(path)))
        assert 0 < len(read) < 30 and all(any(np.array_equal(each, good) for good in whole) for each in read)


@pytest.mark.parametrize("codec, settings", [("h264", {}), ("mpeg2video", {}), ("hevc", QUICK_HEVC)])
def test_a_transport_stream_that_is_cut_between_two_packets(codec, settings, tmp_path):
    path = encode(tmp_path / "a.ts", codec, **settings)
    assert len(frames_of(path)) == 30
    with av.open(str(path)) as container:
        start = [packet.pos for packet in container.demux() if packet.is_keyframe][2]
    path.write_bytes(path.read_bytes()[: start + 3 * 188])
    with pytest.raises(transom.InputError, match="cut short"):
        frames_of(path)


@pytest.mark.parametrize("suffix", ["mkv", "flv", "ts", "mp4"])
def test_longer_sound_or_a_phones_trailer_is_no_cut(suffix, tmp_path):
    path = encode(tmp_path / f"a.{suffix}", "h264", sound=True)
    if suffix == "mp4":
        path.write_bytes(path.read_bytes() + b"\x00\x00\x01\x0a\x0e\x00\x00\x00Image_UTC_Data")
    assert len(frames_of(path)) == 30


def test_tags_that_are_not_utf8_do_no_harm(tmp_path):
    content = encode(tmp_path / "a.avi", "mpeg4").read_bytes()
    assert b"Lavf" in content
    (tmp_path / "a.avi").write_bytes(content.replace(b"Lavf", "Café".encode("latin-1")))
    assert len(frames_of(tmp_path / "a.avi")) == 30


def test_a_cameras_bare_streams_are_read_alone_and_in_a_folder(tmp_path):
    encode(tmp_path / "a.asf", "wmv2"), encode(tmp_path / "b.h264", "h264")
    encode(tmp_path / "c.hevc", "hevc", **QUICK_HEVC)
    results = scripted("tag").predict(tmp_path)
    assert [each.seconds for each in results] == pytest.approx([number / 25 for number in range(30)] * 3)
    assert len(scripted("tag").predict(tmp_path / "c.hevc")) == 30


@pytest.mark.parametrize("starts", [(0, 0, 0), (9000, 0, 500_000)])
def test_times_keep_rising_through_joined_files(starts, tmp_path):
    parts = [encode(tmp_path / "part.ts", "h264", first=first).read_bytes() for first in starts]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    times = [frame.seconds for frame in frames_of(tmp_path / "joined.ts")]
    assert [after - before for before, after in pairwise(times)] == pytest.approx([0.04] * 89, abs=1e-4)


def planes(colour, width, height):
    rows = np.repeat(np.array(colour, np.uint8), np.array([4, 1, 1]) * width * height // 4).reshape(-1, width)
    return av.VideoFrame.from_ndarray(rows, format="yuv420p")


@pytest.mark.parametrize("size, red", [((1280, 720), (63, 102, 240)), ((640, 480), (81, 90, 240))])
def test_untagged_video_is_bt709_in_hd_and_bt601_below(size, red, tmp_path):
    (frame,) = frames_of(encode(tmp_path / "a.mp4", "h264", [planes(red, *size)], preset="ultrafast"))
    assert np.allclose(frame.pixels(), (255, 0, 0), atol=4)


def hdr_signal(colours, transfer):
    """BT.2408's direct mapping of ordinary colours, where white is 203 nits."""
    to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    nits = 203 * (colours / 255) ** 2.4 @ to_bt2020.T
    if transfer == 16:
        power = (nits / 10_000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    scene = nits / 1000 * (nits / 1000 @ [0.2627, 0.678, 0.0593])[:, None] ** (-1 / 6)
    return np.where(scene <= 1 / 12, (3 * scene) ** 0.5, 0.17883 * np.log(abs(12 * scene - 0.28467)) + 0.55991)


@pytest.mark.parametrize("transfer", [16, 18], ids=["PQ", "HLG"])
def test_hdr_video_has_its_ordinary_colours_and_keeps_its_highlights(transfer, tmp_path):
    colours = np.array([(200, 60, 50), (60, 160, 70), (70, 80, 190), (118,) * 3, (30,) * 3, (255,) * 3, (400,) * 3])
    signal = (65535 * hdr_signal(colours, transfer)).astype(np.uint16)[None].repeat(16, 0).repeat(16, 1)
    frame = av.VideoFrame.from_ndarray(signal, format="rgb48le").reformat(format="yuv420p10le", dst_colorspace="BT2020")

    def tag(context):
        context.pix_fmt, context.colorspace, context.color_primaries, context.color_trc = "yuv420p10le", 9, 9, transfer

    shown = frames_of(encode(tmp_path / "a.mov", "h264", [frame], prepare=tag, qp="0"))[0].pixels()[8, 8::16]
    assert np.allclose(shown[:5], colours[:5], atol=4) and 230 < shown[5].min() < shown[6].min() - 8


def test_interlaced_video_shows_no_combs(tmp_path):
    def woven(number):
        pixels = np.zeros((64, 128, 3), np.uint8)
        for field in (0, 1):
            left = 8 * (2 * number + field)
            pixels[field::2, left : left + 24] = 255
        return av.VideoFrame.from_ndarray(pixels, format="rgb24")

    path = encode(tmp_path / "a.mts", "h264", list(map(woven, range(6))), qp="4", **{"x264-params": "tff=1"})
    frames = frames_of(path)
    assert [each.seconds for each in frames] == pytest.approx([number / 25 for number in range(6)])
    combs = [np.abs(np.diff(each.pixels()[8:-8].astype(int), axis=0)).mean() for each in frames]
    assert max(combs) < 3  # as woven, it is 32

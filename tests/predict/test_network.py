"""Network cameras, which these tests serve themselves on loopback."""

import base64
import re
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from types import SimpleNamespace

import av
import pytest
from PIL import Image

import transom
from tests.predict.scripted import painted, scripted
from transom.cli import main
from transom.data.media.images import encoded
from transom.data.media.video import live, without_secrets

pytestmark = pytest.mark.usefixtures("by_task_name")
PIXELS, PASSWORD = painted(height=48, width=64)[0], "s3cr@t"
LOGIN = base64.b64encode(f"admin:{PASSWORD}".encode()).decode()
OK = b"HTTP/1.0 200 OK\r\n"


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(live, "RETRY_PAUSES", (0.2, 0, 0))
    monkeypatch.delenv("http_proxy", raising=False)


@contextmanager
def serving(answer):
    """`answer(request, send)` gets each request's text. Unless it returns true, the connection is then closed."""
    requests = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(OSError):
                while request := b"".join(iter(lambda: self.rfile.readline().strip(b"\r\n") + b"\n", b"\n")).decode():
                    requests.append(request)
                    if not answer(request, self.wfile.write):
                        return

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}", requests
        finally:
            server.shutdown()


def packed(format, codec, count, **options):
    """What the muxer writes, piece by piece."""
    pieces = []
    sink = SimpleNamespace(write=lambda piece: pieces.append(bytes(piece)))
    with av.open(sink, "w", format, options=options, buffer_size=1400) as container:
        stream = container.add_stream(codec, 2, {"tune": "zerolatency", "qp": "1"}, width=64, height=48)
        for number in range(count):
            frame = av.VideoFrame.from_ndarray(PIXELS, format="rgb24")
            frame.pts, frame.time_base = number, Fraction(1, 2)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return pieces


def test_a_dropped_stream_is_opened_again_with_a_limit_and_its_password_is_never_shown(tmp_path, capsys):
    stream = b"".join(packed("mpegts", "h264", 5))

    def camera(request, send):
        refusal = b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="a"\r\n\r\n'
        send(OK + b"\r\n" + stream if LOGIN in request else refusal)

    with serving(camera) as (host, requests):
        formats = [word for name in ("overlay", "csv", "coco", "labelme", "mot") for word in ("--format", name)]
        address = f"http://admin:{PASSWORD}@{host}/live?pwd={PASSWORD}&channel=1"
        with pytest.raises(SystemExit, match="2"):
            main(
                [
                    "predict",
                    "detect",
                    address,
                    "--line",
                    "9,0,9,9",
                    "--threshold",
                    "0.5",
                    "--out",
                    str(tmp_path),
                    *formats,
                ]
            )
        assert sum(LOGIN in each for each in requests) == 4
        (refused,) = scripted("tag").stream(f"http://admin:wrong@{host}/live")
    assert "401" in str(refused) and "wrong" not in str(refused)
    printed = capsys.readouterr()
    assert printed.err.count("opening it again") == 3 and "was lost, and 3 tries" in printed.err
    moments = [(int(number), float(time)) for number, time in re.findall(r"frame (\d+) at (\S+) s", printed.out)]
    assert moments[-1][0] >= 15 and moments[-1][1] >= 8.2 and moments == sorted(moments, key=lambda each: each[1])
    assert f"http://admin:***@{host}/live?pwd=***&channel=1" in printed.out
    assert len(list(tmp_path.glob("camera.*"))) == 4
    written = b"".join(bytes(path) + path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"s3cr" not in written + printed.out.encode() + printed.err.encode()


def test_rtsp():
    packets = packed("rtp", "h264", 8, rtpflags="skip_rtcp")
    description = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"

    def camera(request, send):
        method, (number,) = request.split()[0], re.findall(r"CSeq: (\d+)", request)
        body = description if method == "DESCRIBE" else ""
        fields = f"CSeq: {number}\r\nSession: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
        send(f"RTSP/1.0 200 OK\r\n{fields}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        if method == "PLAY":
            send(b"".join(struct.pack(">cBH", b"$", 0, len(each)) + each for each in packets))
        return method != "PLAY"

    with serving(camera) as (host, requests):
        *results, lost = scripted("detect").stream(f"rtsp://admin:{PASSWORD}@{host}/live")
    assert len(results) >= 12 and all(len(each.objects) == 2 for each in results) and "was lost" in str(lost)
    assert sum(each.startswith("PLAY") for each in requests) == 4


def test_mjpeg_has_the_times_at_which_its_frames_came(monkeypatch):
    monkeypatch.setattr(live, "RETRY_PAUSES", ())
    jpeg, sent = encoded(Image.fromarray(PIXELS), "JPEG"), []

    def camera(request, send):
        send(OK + b"Content-Type: multipart/x-mixed-replace;boundary=b\r\n\r\n")
        for pause in [0.001] * 30 + [0.3] * 4:
            time.sleep(pause)
            send(b"--b\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(jpeg), jpeg))
            sent.append(time.monotonic())

    with serving(camera) as (host, _):
        *_, before, last, _ = scripted("tag").stream(f"http://{host}/video")
    assert last.frame == 33 and last.seconds - before.seconds == pytest.approx(sent[-1] - sent[before.frame], abs=0.15)


def test_a_file_on_a_web_server_is_read_whole_and_once():
    content = b"".join(packed("matroska", "h264", 6))
    with serving(lambda _, send: not send(OK + b"Content-Length: %d\r\n\r\n%b" % (len(content), content))) as (host, _):
        assert [each.frame for each in scripted("tag").predict(f"http://{host}/a.mkv")] == list(range(6))

    def cut(_, send):
        send(OK + b"Content-Length: %d\r\n\r\n%b" % (len(content), content[:-60]))

    with serving(cut) as (host, _), pytest.raises(transom.InputError, match=r"a\.mkv"):
        scripted("tag").predict(f"http://{host}/a.mkv")


def test_no_playlist_and_no_redirect_leads_to_another_address():
    with serving(lambda *_: None) as (other, reached):
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nhttp://{other}/a.ts\n#EXT-X-ENDLIST\n"
        for answer in (f"HTTP/1.0 200 OK\r\n\r\n{playlist}", f"HTTP/1.0 302 Go\r\nLocation: http://{other}/\r\n\r\n"):
            with serving(lambda _, send, answer=answer: not send(answer.encode())) as (host, requests):
                (outcome,) = scripted("tag").stream(f"http://{host}/a.m3u8")
            assert "not followed" in str(outcome) and len(requests) == 1
    assert not reached


def test_a_silent_camera_is_given_up(monkeypatch):
    monkeypatch.setattr(live, "_PATIENCE", 0.3)
    with serving(lambda *_: True) as (host, _):
        (outcome,) = scripted("tag").stream(f"http://{host}/")
    assert "gave no answer" in str(outcome)


@pytest.mark.parametrize("address", ["ftp://me:hush@127.0.0.1/a.mp4", "rtsp://me:hush/x@127.0.0.1/a", "file:///a.mp4"])
def test_other_addresses_are_refused_unopened(address, monkeypatch):
    monkeypatch.setattr(av, "open", None)
    (outcome,) = scripted("tag").stream(address)
    assert isinstance(outcome, transom.InputError) and "hush" not in str(outcome)


@pytest.mark.parametrize(
    "address",
    [
        "me:hush@x:hush@cam/a",
        "hush@cam",
        "cam/user=me_password=hush_channel=1",
        "cam/?Pass=hush@hush&a",
        "me:a/hush@cam",
    ],
)
def test_secrets_are_hidden_wherever_cameras_take_them(address):
    assert "hush" not in without_secrets(f"rtsp://{address}") and "cam" in without_secrets(f"rtsp://{address}")

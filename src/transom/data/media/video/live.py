"""Cameras: on this machine, and on the network."""

import re
import ssl
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from fractions import Fraction
from math import inf
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from transom.console import log
from transom.data.media.video.reader import WHOLE_FORMATS, Frame, Video
from transom.errors import FileError

_CAMERA = re.compile(r"(?:/dev/video)?([0-9]+)|camera:(.+)")
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_SECRET_FIELD = re.compile(r"((?:pass(?:word|wd)?|pas|pwd?|token|key|secret|auth|sig(?:nature)?)=)[^&]*", re.IGNORECASE)
_PATIENCE = 10  # seconds without a frame
_POLL = 0.005
RETRY_PAUSES = (0.5, 1, 2, 4, 8)  # seconds before each try to open a dropped stream again
_STEADY = 30  # a connection that lasts so many seconds earns those tries anew
_UNSTAMPED = ("mpjpeg", "mjpeg")  # these carry no times, and FFmpeg makes up 25 frames a second
_FASTEST = 1 / 60
_MICROSECOND = Fraction(1, 10**6)


def is_camera(source: str) -> bool:
    """A number such as 0, a device such as /dev/video0, or camera:NAME. A file or folder of that name comes first."""
    return bool(_CAMERA.fullmatch(source)) and not (Path(source).is_file() or Path(source).is_dir())


def is_address(source: str) -> bool:
    return bool(_SCHEME.match(source))


def without_secrets(address: str) -> str:
    """Cameras take a password before the host, or as a field of the path or query."""
    scheme, _, rest = address.partition("://")
    login, at, place = rest.rpartition("@")
    if _SECRET_FIELD.search(login) and "/" in login:  # the @ may be a field's own
        rest = _SECRET_FIELD.sub(r"\1***", rest)
        login, at, place = rest.rpartition("@")
    if at:
        login = f"{login.partition(':')[0]}:***" if ":" in login else "***"
    return f"{scheme}://{login}{at}" + _SECRET_FIELD.sub(r"\1***", place)


def _camera_device(source: str) -> tuple[str, str, dict[str, str]]:
    """FFmpeg's name for the device, its driver on this system, and that driver's options."""
    found = _CAMERA.fullmatch(source)
    assert found
    name = found[1] or found[2]
    if sys.platform == "darwin":
        return name, "avfoundation", {"framerate": "30"}  # its default of 29.97 suits few cameras
    if sys.platform == "win32":
        return (name, "vfwcap", {}) if name.isdecimal() else (f"video={name}", "dshow", {})
    return f"/dev/video{name}" if name.isdecimal() else name, "v4l2", {}


class Camera(Video):
    live, lasting = True, False

    def _open(self, stack: ExitStack) -> Any:
        import av

        device, driver, options = _camera_device(self.name)
        return av.open(device, "r", driver, options)

    def _explain(self, error: Exception, cause: str) -> str:
        return f"is not a file, nor a camera that can be read ({cause})"

    def _is_cut_short(self, stream: Any) -> bool:
        return False

    def _packets(self, stream: Any) -> Iterator[Any]:
        """Some drivers, as on macOS, do not wait for the next frame, but say that there is none yet."""
        last = time.monotonic()
        while True:
            try:
                for packet in stream.container.demux(stream):
                    yield packet
                    last = time.monotonic()
                return
            except BlockingIOError:
                if time.monotonic() - last > _PATIENCE:
                    raise FileError(self.name, f"gave no frame for {_PATIENCE} seconds") from None
                time.sleep(_POLL)

    def __iter__(self) -> Iterator[Frame]:
        """Frames that came while the caller was busy are passed over, so that results never lag."""
        due = -inf
        for frame in self._decoded():
            if frame.seconds >= due:
                left = time.monotonic()
                yield frame
                if self.live:
                    due = frame.seconds + time.monotonic() - left


class NetworkStream(Camera):
    """Only the given address is opened: no playlist, and no HTTP redirect. `name` is safe to show."""

    def __init__(self, address: str) -> None:
        super().__init__(without_secrets(address))
        scheme, _, rest = address.partition("://")
        self._scheme = scheme.lower()
        self._address = f"{self._scheme}://{rest}"
        if self._scheme not in ("rtsp", "http", "https"):
            raise FileError(self.name, "is not an rtsp://, http:// or https:// address")
        try:
            parts = urlsplit(address)
            valid = parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise FileError(self.name, "has no valid host and port. In a password, write / ? # as %2F %3F %23")

    def _open(self, stack: ExitStack) -> Any:
        import av

        options = {"analyzeduration": "500000"}  # microseconds, by which the first answers lag
        if self._scheme == "rtsp":
            options |= {"format_whitelist": "rtsp", "protocol_whitelist": "tcp", "rtsp_transport": "tcp"}
        else:
            options |= {
                "format_whitelist": ",".join([WHOLE_FORMATS, *_UNSTAMPED]),
                "protocol_whitelist": "http,https,tcp,tls",
                "max_redirects": "0",
                "tls_verify": "1",
            }
            if authorities := ssl.get_default_verify_paths().cafile:
                options["ca_file"] = authorities
        container = av.open(self._address, "r", options=options, timeout=_PATIENCE)
        # A file on a web server has a size. It waits for its reader, and it ends.
        self.live = self._scheme == "rtsp" or not container.size
        return container

    def _explain(self, error: Exception, cause: str) -> str:
        import av

        if isinstance(error, av.ExitError):
            return f"gave no answer for {_PATIENCE} seconds"
        return f"cannot be read ({cause}). Give the stream's own address: playlists and redirects are not followed"

    def _packets(self, stream: Any) -> Iterator[Any]:
        packets = super()._packets(stream)
        return _stamped_on_arrival(packets) if self.live and stream.container.format.name in _UNSTAMPED else packets

    def _decoded(self) -> Iterator[Frame]:
        """After a drop, numbers go on, and times include the pause."""
        last, last_seen, tries = None, 0.0, 0
        while True:
            connected, cause = None, "it ended"
            try:
                for frame in super()._decoded():
                    if connected is None:
                        connected = time.monotonic()
                        number, seconds = (last.number + 1, last.seconds + connected - last_seen) if last else (0, 0.0)
                    last = frame._replace(number=number + frame.number, seconds=round(seconds + frame.seconds, 6))
                    last_seen = time.monotonic()
                    yield last
            except FileError as error:
                if last is None or not self.live:
                    raise
                cause = error.cause.partition(". ")[0]
            if not self.live:
                return
            if connected is not None and last_seen - connected > _STEADY:
                tries = 0
            if tries == len(RETRY_PAUSES):
                raise FileError(self.name, f"was lost, and {tries} tries did not bring it back for long: {cause}")
            log.warning("warning: %s: %s; opening it again", self.name, cause)
            time.sleep(RETRY_PAUSES[tries])
            tries += 1


def _stamped_on_arrival(packets: Iterator[Any]) -> Iterator[Any]:
    """A packet that had to be waited for is from now. Any other has been waiting, and followed the last one."""
    stamp = asked = time.monotonic()
    for packet in packets:
        now = time.monotonic()
        stamp = max(now, stamp + _POLL) if now - asked > _POLL else stamp + _FASTEST
        packet.time_base = _MICROSECOND
        packet.pts = packet.dts = round(stamp / _MICROSECOND)
        yield packet
        asked = time.monotonic()

"""Frames of a video file, a camera or a network stream, through PyAV: upright, with their times, one at a time."""

from transom.data.media.video.live import Camera, NetworkStream, is_address, is_camera, without_secrets
from transom.data.media.video.reader import USUAL_RATE, VIDEO_SUFFIXES, Frame, Video, is_video_file

__all__ = [
    "USUAL_RATE",
    "VIDEO_SUFFIXES",
    "Frame",
    "Video",
    "is_address",
    "is_live",
    "is_video",
    "is_video_file",
    "open_source",
    "without_secrets",
]


def is_live(source: str) -> bool:
    return is_address(source) or is_camera(source)


def is_video(source: str) -> bool:
    return is_video_file(source) or is_live(source)


def open_source(source: str) -> Video:
    """For what the user gave as SOURCE, and for nothing else: `Video` itself opens only files."""
    if is_address(source):
        return NetworkStream(source)
    return Camera(source) if is_camera(source) else Video(source)

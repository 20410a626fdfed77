"""A video's memory at ten times the frames, and its speed beside the same frames as files."""

import argparse
import os
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image, ImageChops

from benchmarks.common import Targets, command
from transom.api.predicting.predict import DEMO_PHOTO
from transom.outputs.recording import Recording, video_frame


def write_frames(folder, count):
    """A 720p pan across the sample photo, as a video and as JPEG files."""
    photo = Image.open(DEMO_PHOTO).convert("RGB").resize((1280, 720))
    (files := folder / f"files-{count}").mkdir()
    with (video := folder / f"{count}.mp4").open("wb") as file:
        recording = Recording(file, video_frame(photo), 30)
        for index in range(count):
            frame = ImageChops.offset(photo, 4 * index, 0)
            frame.save(files / f"{index:06d}.jpg", quality=90)
            recording.add(video_frame(frame), index / 30)
        recording.close()
    return video, files


def measured(*arguments):
    """Results a second from the first one on, and peak resident megabytes (on Linux)."""
    process = subprocess.Popen(command("predict", *arguments), stdout=subprocess.PIPE)
    times = [time.perf_counter() for _ in process.stdout]
    _, status, usage = os.wait4(process.pid, 0)
    assert not status
    return (len(times) - 1) / (times[-1] - times[0]), usage.ru_maxrss / 1024


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="win_tiny")
    parser.add_argument("--frames", type=int, default=100, help="of the short video")
    arguments = parser.parse_args()
    with Targets() as targets, TemporaryDirectory() as scratch:
        short, _ = write_frames(Path(scratch), arguments.frames)
        long, files = write_frames(Path(scratch), 10 * arguments.frames)
        (_, small), (rate, large), (file_rate, _) = (
            measured(arguments.model, source, "--out", Path(scratch, "out")) for source in (short, long, files)
        )
        targets.check(f"memory at ten times the frames ({large:.0f} against {small:.0f} MB)", large / small, "<=", 1.1)
        targets.check(f"speed beside files ({rate:.1f} against {file_rate:.1f} a second)", rate / file_rate, ">=", 0.9)

"""Whether a detector's unchecked guesses should train: a second round on VOC data, with them and without."""

import argparse
import random
import shutil
import tempfile
from pathlib import Path

import transom

FIRST, CHECKED, GUESSED, SCORED = 10, 10, 60, 30


def copy(data, stems, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for stem in stems:
        shutil.copy(data / f"JPEGImages/{stem}.jpg", folder)
        shutil.copy(data / f"Annotations/{stem}.xml", folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--minutes", type=float, default=1)
    options = parser.parse_args()
    train, val = ((options.data / f"ImageSets/Main/{name}.txt").read_text().split() for name in ("train", "val"))
    train = random.Random(0).sample(train, FIRST + CHECKED + GUESSED)
    with tempfile.TemporaryDirectory() as scratch:
        own, guesses = Path(scratch, "own"), Path(scratch, "guesses")

        def report(name, data, model=None):
            result = transom.train(data, Path(scratch, name), model=model, minutes=options.minutes)
            print(f"{name}: box AP {result['box_ap']:.1f} on {result['images']} images", flush=True)
            return Path(scratch, name)

        copy(options.data, val[:SCORED], own / "val")
        copy(options.data, train[:FIRST], own / "train")
        first = report("first round", own)
        photos = [options.data / f"JPEGImages/{stem}.jpg" for stem in train[-GUESSED:]]
        transom.predict(first, *photos, out=guesses, format="coco")
        copy(options.data, train[FIRST : FIRST + CHECKED], own / "train")
        report("without the guesses", own, first)
        report("with the guesses", [own, guesses], first)

"""Three rounds of labelling, pre-labelling, correcting and training, each scored on images that it never met."""

import argparse
import random
import shutil
import tempfile
from pathlib import Path

import transom
from benchmarks.common import Targets

LABELS = (40, 160, 400)


def in_turn(folder, seed):
    """The files of class folders in a random order, in which the classes take turns."""
    generator = random.Random(seed)
    classes = [sorted(each.iterdir()) for each in sorted(folder.iterdir())]
    return [
        file for turn in zip(*(generator.sample(each, len(each)) for each in classes), strict=False) for file in turn
    ]


def prelabel_and_correct(model, files, out):
    """As a person would: wrong guesses move to their class, and the rest are confirmed."""
    transom.predict(model, *files, out=out, format="folders", precision="int8")
    truth = {file.stem: file.parent.name for file in files}
    for copy in sorted(out.rglob("*.jpg")):
        (out / truth[copy.stem]).mkdir(exist_ok=True)
        copy.rename(out / truth[copy.stem] / copy.name)
    transom.confirm(out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="class folders in train and val")
    parser.add_argument("--image-size", type=int, default=128)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    files, model, truths = in_turn(options.data / "train", options.seed), None, []
    with Targets() as targets, tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, f"labels-{count}") for count in LABELS]
        for file in files[: LABELS[0]]:
            (folders[0] / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folders[0] / file.parent.name)
        for number, count in enumerate(LABELS):
            if model:
                prelabel_and_correct(model, files[LABELS[number - 1] : count], folders[number])
            run = Path(scratch, f"run-{count}")
            head_only = {"steps": 0, "probe_images": count, "image_size": options.image_size, "seed": options.seed}
            said = transom.train(folders[: number + 1], run, model=model, set=head_only)
            model, (low, high) = run, said["interval"]
            truths.append(transom.evaluate(run, options.data, precision="int8")[said["metric"]])
            print(f"{count} labels: {said[said['metric']]:.1f} on {said['images']} images, {low:.1f} to {high:.1f}")
            targets.check("  on val, over the interval's low end", truths[-1], ">=", low)
            targets.check("  on val, under its high end", truths[-1], "<=", high)
        targets.check("the last model's score", truths[-1], ">=", max(truths[:-1]))

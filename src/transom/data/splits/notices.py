"""What `train` and `check` say about the split that they have made."""

from transom.console import log
from transom.data.splits.split import Split

WHY_LEFT_OUT = {
    "trained": "were trained on, or belong with images that were",
    "pretrained": "are photos that the shipped weights were fitted on",
    "guessed": "have a model's guesses for labels",
}


def _say_set_aside(split: Split, seed: int) -> None:
    data, has_val, how = split.data, (split.names == "val").any(), f"with seed {seed}"
    if kept := len(set(map(id, data.splits["val"])) & set(map(id, split.pick(split.known().held)))):
        how += f"; {kept} of them validated the model before"
    if groups := len({sample.group for sample in data.splits["val"]} - {None}):
        how += f"; whole groups of related images: {groups}"
    part = "part of val" if has_val else "val"
    data.split_source = "; ".join(filter(None, [data.split_source, f"{part} is set aside from train, {how}"]))
    lack = "some of the data has no usable validation split" if has_val else "no validation split"
    log.info("%s: set aside %d images for it, %s", lack, data.set_aside, how)


def _say_what_digests_lack(split: Split) -> None:
    if split.holds_digests():
        log.info("the starting model lists only its validation images, so new ones join them from the next round on")
    elif split.memories[0].held_out:
        log.warning(
            "warning: the starting model knows its validation images only by their bytes, and they are not here. If "
            "these are its photos saved again, the score flatters: give it the old files, or leave out --model"
        )


def say_split(split: Split, seed: int, resumed: bool) -> None:
    data = split.data
    if data.set_aside:
        _say_set_aside(split, seed)
    if data.set_aside and not resumed:
        _say_what_digests_lack(split)
    if guesses := int(split.guessed.sum()):
        log.info(
            "%d images have a model's guesses for labels. %d of them train, and none validates until a person corrects "
            "it or accepts it with `transom confirm`",
            guesses,
            sum(sample.guessed for sample in data.splits["train"]),
        )
    for reason, count in data.left_out.items():
        log.info("left out of the score: %d images that %s", count, WHY_LEFT_OUT[reason])

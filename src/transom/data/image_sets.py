"""Pascal VOC's split lists."""

from pathlib import Path

from transom.data.listing import child, disk_name, read_lines, split_name, walk


def read_image_sets(root: Path, kind: str) -> dict[str, list[str]]:
    """The stems in each split of `ImageSets/KIND/`; empty where there are no such lists."""
    parent = child(root, "imagesets")
    folder = child(parent, kind) if parent else None
    files = {Path(file).stem.lower(): file for file in walk(folder, (".txt",), depth=0)} if folder else {}
    lists = {split: file for stem, file in files.items() if (split := split_name(stem))}
    if "train" not in lists and "trainval" in files:
        lists["train"] = files["trainval"]
    stems = {split: list(dict.fromkeys(map(disk_name, read_lines(file)))) for split, file in lists.items()}
    if "train" in stems:
        scored = set(stems.get("val", ())) if lists["train"] == files.get("trainval") else set()
        stems["train"] = [stem for stem in stems["train"] if stem not in scored]
    return {split: found for split, found in stems.items() if found}

"""Draws small data sets in any layout, and tells whether a reading of one is the right one."""

import csv
import io
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from tests.helpers import noise, save, write
from transom.data.labels.masks import read_mask
from transom.registry import task_for

HEIGHT, WIDTH = 40, 50
NAMES = ["cat", "dog"]
SPLIT, FLAT, WITH_TEST = {"train": 6, "val": 4}, {"train": 10}, {"train": 6, "val": 4, "test": 4}


@dataclass
class Picture:
    number: int
    split: str
    pixels: np.ndarray
    mask: np.ndarray  # 0, or 1 + the object's class
    boxes: list  # (class, x0, y0, x1, y1)

    @property
    def name(self):
        return f"p{self.number:02}"

    @property
    def label(self):
        return NAMES[self.number % 2]

    @property
    def tags(self):
        return [NAMES, NAMES[:1], NAMES[1:]][self.number % 3]


def picture(number, split):
    generator = np.random.default_rng(number)
    pixels, mask, boxes = noise(HEIGHT, WIDTH, number), np.zeros((HEIGHT, WIDTH), np.uint8), []
    for kind in (0, 1):
        x, y, width, height = generator.integers([1, 1, 8, 8], [8, 22, 16, 16]).tolist()
        x += 25 * kind
        pixels[y : y + height, x : x + width], mask[y : y + height, x : x + width] = (
            generator.integers(256, size=3),
            kind + 1,
        )
        boxes.append((kind, x, y, x + width, y + height))
    return Picture(number, split, pixels, mask, boxes)


class Drawing:
    """Paths are templates, with the fields `name`, `n`, `label`, `split` and `Split`."""

    def __init__(self, root, counts=SPLIT, **spellings):
        splits = [split for split, count in counts.items() for _ in range(count)]
        self.root, self.spellings = Path(root), spellings
        self.pictures = [picture(number, split) for number, split in enumerate(splits)]
        self.by_content, self.mask_values = {}, None

    def path(self, template, each):
        split = self.spellings.get(each.split, each.split)
        return template.format(name=each.name, n=each.number, label=each.label, split=split, Split=split.title())

    def of(self, splits=None):
        return [each for each in self.pictures if not splits or each.split in splits]

    def images(self, template, splits=None):
        for each in self.of(splits):
            self.by_content[save(self.root / self.path(template, each), each.pixels).read_bytes()] = each
        return self

    def masks(self, template, values=(0, 1, 2), splits=None, decoy=False, **options):
        for each in self.of(splits):
            mask = each.mask[::-1, ::-1] if decoy else each.mask
            save(self.root / self.path(template, each), np.array(values, np.uint8)[mask], **options)
        self.mask_values = self.mask_values if decoy else values
        return self

    def sidecars(self, template, content, splits=None):
        for each in self.of(splits):
            write(self.root / self.path(template, each), content(each))
        return self

    def indexes(self, template, content, splits=None):
        """One file for all the pictures whose paths come out equal."""
        groups = {}
        for each in self.of(splits):
            groups.setdefault(self.path(template, each), []).append(each)
        for path, pictures in groups.items():
            write(self.root / path, content(pictures))
        return self

    def table(self, template, header, rows, splits=None, delimiter=","):
        """`rows` is a template, or gives a picture's rows."""

        def text(pictures):
            writer = csv.writer(buffer := io.StringIO(), delimiter=delimiter, lineterminator="\n")
            writer.writerows([header.split(",")] if header else [])
            for each in pictures:
                writer.writerows([self.path(rows, each).split(",")] if isinstance(rows, str) else rows(each))
            return buffer.getvalue()

        return self.indexes(template, text, splits)

    def file(self, path, content):
        write(self.root / path, content)
        return self

    def check(self, data, task, names=NAMES, splits=None):
        """Assert that `data` holds each picture once, in its split, with its own labels."""
        assert task_for(data.kind) == task
        seen = []
        for split, samples in data.splits.items():
            for sample in samples:
                each = self.by_content[sample.content()]
                seen.append(each.number)
                assert each.split == ("train" if split == "val" and data.set_aside else split)
                self._check_labels(data, sample, each, names)
        assert sorted(seen) == [each.number for each in self.of(splits)]

    def _check_labels(self, data, sample, each, names):
        if task_for(data.kind) == "classify":
            assert data.classes[sample.label] == names[each.number % 2]
        elif task_for(data.kind) == "tag":
            assert [data.classes[tag] for tag in sample.tags] == each.tags
        elif task_for(data.kind) == "segment":
            values = [tuple(np.ravel(value)) for value in self.mask_values]
            classes = np.array([sorted(set(values)).index(value) for value in values] if names is NAMES else names)
            assert np.array_equal(read_mask(sample, data.mask_codes, data.colour_masks), classes[each.mask])
        else:
            found = [(data.classes[one.label], *(round(value, 2) for value in one.box)) for one in sample.objects]
            assert found == [(names[kind], *box) for kind, *box in each.boxes]


def outline(x0, y0, x1, y1):
    return [[x0, y0], [x1, y0], [x1, y1], [x0, y1]]


def yolo(each, after=lambda box: []):
    def row(kind, x0, y0, x1, y1):
        box = [(x0 + x1) / 2 / WIDTH, (y0 + y1) / 2 / HEIGHT, (x1 - x0) / WIDTH, (y1 - y0) / HEIGHT]
        return " ".join(map(str, [kind, *box, *after((x0, y0, x1, y1))]))

    return "".join(row(*box) + "\n" for box in each.boxes)


def pose(*flag):
    return lambda each: yolo(each, lambda box: [v for x, y in outline(*box) for v in (x / WIDTH, y / HEIGHT, *flag)])


def voc(each):
    objects = "".join(
        f"<object><name>{NAMES[kind]}</name><bndbox><xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin>"
        f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
        for kind, x0, y0, x1, y1 in each.boxes
    )
    return f"<annotation><filename>{each.name}.jpg</filename>{objects}</annotation>"


def coco(pictures):
    images = [{"id": p.number, "file_name": f"{p.name}.jpg", "width": WIDTH, "height": HEIGHT} for p in pictures]
    objects = [
        {"image_id": each.number, "category_id": kind, "bbox": [x0, y0, x1 - x0, y1 - y0]}
        for each in pictures
        for kind, x0, y0, x1, y1 in each.boxes
    ]
    return {"images": images, "annotations": objects, "categories": [{"id": i, "name": n} for i, n in enumerate(NAMES)]}


def labelme(each):
    shapes = [{"label": NAMES[kind], "points": outline(*box), "shape_type": "polygon"} for kind, *box in each.boxes]
    return {"flags": {}, "shapes": shapes, "imagePath": f"{each.name}.jpg", "imageHeight": HEIGHT, "imageWidth": WIDTH}


def cvat(pictures, shapes=None):
    def boxes(each):
        return "".join(
            f'<box label="{NAMES[kind]}" xtl="{x0}" ytl="{y0}" xbr="{x1}" ybr="{y1}"/>'
            for kind, x0, y0, x1, y1 in each.boxes
        )

    images = (
        f'<image name="{p.name}.jpg" width="{WIDTH}" height="{HEIGHT}">{(shapes or boxes)(p)}</image>' for p in pictures
    )
    return f"<annotations><version>1.1</version>{''.join(images)}</annotations>"


def label_studio(pictures, results=None):
    def rectangles(each):
        for kind, x0, y0, x1, y1 in each.boxes:
            place = {"x": x0 * 2, "y": y0 * 2.5, "width": (x1 - x0) * 2, "height": (y1 - y0) * 2.5}
            yield {"type": "rectanglelabels", "value": place | {"rectanglelabels": [NAMES[kind]]}}

    def task(each):
        result = [one | {"original_width": WIDTH, "original_height": HEIGHT} for one in (results or rectangles)(each)]
        return {"annotations": [{"result": result}], "data": {"image": f"/data/upload/7/0a1b2c3d-{each.name}.jpg"}}

    return list(map(task, pictures))


def json_lines(record):
    return lambda pictures: "".join(json.dumps({"file_name": f"{p.name}.jpg"} | record(p)) + "\n" for p in pictures)


def box_rows(each):
    return [[f"{each.name}.jpg", WIDTH, HEIGHT, NAMES[kind], *box] for kind, *box in each.boxes]


def smooth_photo(seed, size=(160, 120)):
    """Blobs of colour, which survive compression and resizing as a real photo does."""
    return Image.fromarray(np.random.default_rng(seed).integers(40, 200, (6, 8, 3), np.uint8)).resize(
        size, Image.BICUBIC
    )

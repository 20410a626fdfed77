"""List the identities of the photos that the shipped patches and head were fitted on, so that no score counts them.

python tools/list_shipped_photos.py photos=PHOTOS coco-train=COCO_SAMPLE/train

Run it again whenever shipped weights are fitted on other photos, and name a new list in `data/splits/memory.py`.
"""

import argparse

from transom.data.dataset import Sample
from transom.data.listing import walk
from transom.data.media.scan import identities_of
from transom.data.splits.memory import SHIPPED, distinct

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lists", nargs="+", metavar="NAME=FOLDER")
    SHIPPED.mkdir(exist_ok=True)
    for name, _, folder in (each.partition("=") for each in parser.parse_args().lists):
        identities = distinct(identities_of([Sample(file) for file in walk(folder)]))
        identities.tofile(SHIPPED / f"{name}.bin")
        print(f"{name}: {len(identities)} photos")

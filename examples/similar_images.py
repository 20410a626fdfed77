"""Find the images in a folder that look most like a photo.

python examples/similar_images.py PHOTO FOLDER [MODEL]
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow.parquet

import transom

photo, folder, model = (*sys.argv[1:], "win_tiny")[:3]

with TemporaryDirectory() as scratch:  # keep the file to search the same folder again
    index = Path(scratch, "index.parquet")
    transom.embed(model, folder, out=index)
    table = pyarrow.parquet.read_table(index, memory_map=False)

vectors = np.stack(table["embedding"].to_numpy())
similarities = vectors @ transom.load(model).embed(photo)[0]  # the vectors have length 1, so these are cosines
for row in np.argsort(-similarities)[:5]:
    print(f"{similarities[row]:.3f}  {table['image'][row]}")

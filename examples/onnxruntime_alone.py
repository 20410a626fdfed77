"""Classify with an exported file, without torch: python onnxruntime_alone.py model.onnx photo.jpg"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(sys.argv[1])
metadata = session.get_modelmeta().custom_metadata_map
names, steps = json.loads(metadata["label_names"]), json.loads(metadata["preprocessing"])

image, size = ImageOps.exif_transpose(Image.open(sys.argv[2])).convert("RGB"), steps["size"]
short = int(size / steps["crop_pct"])
sides = (1, 1) if steps["crop_mode"] == "squash" else image.size
image = image.resize([int(short * side / min(sides)) for side in sides], Image.Resampling.BICUBIC)
left, top = (round((side - size) / 2) for side in image.size)
pixels = (np.asarray(image.crop((left, top, left + size, top + size))) / 255 - steps["mean"]) / steps["std"]

(logits,) = session.run(None, {"images": pixels.transpose(2, 0, 1)[None].astype(np.float32)})
print(names[logits.argmax()])

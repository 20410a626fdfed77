"""Run a file from `transom export --end-to-end`, of any task, without torch or transom.

python onnxruntime_alone.py model.onnx photo.jpg
"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(sys.argv[1])
image = np.asarray(ImageOps.exif_transpose(Image.open(sys.argv[2])).convert("RGB"))
outputs = dict(zip([output.name for output in session.get_outputs()], session.run(None, {"image": image}), strict=True))
names = json.loads(session.get_modelmeta().custom_metadata_map["label_names"])

if "boxes" in outputs:
    for label, score, box in zip(outputs["labels"], outputs["scores"], outputs["boxes"], strict=True):
        print(f"{names[label]} {score:.2f} {box.round().tolist()}")
elif "ids" in outputs:
    for label, pixels in zip(*np.unique(outputs["ids"], return_counts=True), strict=True):
        print(f"{names[label]} {pixels} pixels")
elif "anomalous" in outputs:
    print(f"{names[int(outputs['anomalous'])]} {outputs['score']:.2f}")
else:
    for label in outputs.get("tags", outputs.get("label", [outputs["scores"].argmax()])):
        print(f"{names[label]} {outputs['scores'][label]:.2f}")

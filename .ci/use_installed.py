"""Use each thing that ships inside the package: patches, recipes, the detection head, the report and both pages.

It runs in an empty folder, with transom installed in ./site.
"""

import re
import subprocess
import urllib.request
from pathlib import Path
from urllib.parse import urljoin

from PIL import Image
from safetensors.torch import load_file

import transom
from transom.tasks.detect.anchor_free.pretrained import SHIPPED

assert Path(transom.__file__).resolve().is_relative_to(Path("site").resolve()), transom.__file__
assert "cat" in transom.demo("lgvit_tiny").top[0]["label"]

for number, split in enumerate(("train", "val")):
    for part in ("images", "labels"):
        Path("data", part, split).mkdir(parents=True)
    Image.effect_noise((64, 64), 30 + number).save(f"data/images/{split}/{number}.png")
    Path(f"data/labels/{split}/{number}.txt").write_text("0 0.5 0.5 0.4 0.4")
Path("data/classes.txt").write_text("person")
transom.train("data", "run", image_size=64, lr=1e-9, set={"steps": 1, "probe_steps": 1})
shipped, trained = load_file(SHIPPED["coco"]), load_file("run/last/model.safetensors")
assert (shipped["box_bins.weight"] - trained["box_bins.weight"]).abs().max() < 1e-5
assert Path("run/report.html").is_file()


def check_page(*arguments):
    """The command's page, and each script and style sheet that it names."""
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with subprocess.Popen(["site/bin/transom", *arguments, "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(found[0] for line in server.stderr if (found := re.search(r"http://\S+", line)))
            parts = re.findall(r'(?:src|href)="([^"]+\.(?:js|css))"', fetch(address).read().decode())
            assert len(parts) >= 2 and all(fetch(urljoin(address, part)).read() for part in parts)
        finally:
            server.terminate()
    assert server.returncode == 0


check_page("serve", "run")
check_page("label", "data/images", "--out", "labels", "--task", "detect", "--classes", "person", "--model", "run")

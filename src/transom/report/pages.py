"""Self-contained HTML pages. Every name goes through Jinja's escaping, and pictures are embedded."""

import base64
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from transom.data.media.images import encoded
from transom.report.scores import class_scores


def data_url(picture: Image.Image, format: str = "JPEG") -> str:
    return f"data:image/{format.lower()};base64,{base64.b64encode(encoded(picture, format, quality=88)).decode()}"


def number(value: Any, name: str = "") -> str:
    """Metrics run to 100, and a threshold to 1."""
    if value is None:
        return "n/a"
    if name == "threshold":
        return f"{value:.3g}"
    return f"{value:.1f}" if isinstance(value, float) else f"{value:,}"


_TEMPLATES = Environment(loader=PackageLoader("transom.report"), autoescape=True, undefined=StrictUndefined)
_TEMPLATES.filters |= {"data_url": data_url, "number": number, "class_scores": class_scores}


def render(template: str, **values: Any) -> bytes:
    return _TEMPLATES.get_template(template).render(values).encode("utf-8", "replace")

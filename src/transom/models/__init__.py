"""The backbones. Importing this package registers their names with timm."""

from transom.models import registration

__all__ = ["registration"]

"""Starting quickly. The command owns its process; the library never touches the garbage collector."""

import gc
import importlib
import sys


def import_torch() -> None:
    """Import PyTorch and timm, and keep the collector off their million lasting objects.

    It would search them again and again, while importing and at exit, for about a quarter of a short command's time.
    """
    if "timm" not in sys.modules:
        gc.disable()
        try:
            importlib.import_module("timm")
            gc.freeze()
        finally:
            gc.enable()

"""The `transom` command. Each verb parses, calls its Python function, and prints."""

import io
import os
import signal
import sys
import time
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

import transom
from transom.cli.startup import import_torch
from transom.cli.verbs import (
    check,
    compare,
    confirm,
    demo,
    embed,
    evaluate,
    explain,
    export,
    label,
    predict,
    serve,
    shrink,
    train,
)
from transom.cli.verbs.backbones import bench, graft, info
from transom.console import command_started
from transom.errors import plain

app = App(
    name="transom",
    help="Win Transformer and LGViT: predict, train, measure, export and serve.",
    version=transom.__version__,
    default_parameter=Parameter(negative=()),
)
_VERBS = (
    demo,
    predict,
    confirm,
    label,
    check,
    train,
    evaluate,
    compare,
    shrink,
    export,
    serve,
    embed,
    explain,
    graft,
    info,
    bench,
)
for order, verb in enumerate(_VERBS):
    app.command(verb.run, name="eval" if verb is evaluate else verb.__name__.rpartition(".")[2], sort_key=order)


def main(arguments: Sequence[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="surrogateescape")
    started = command_started.set(time.monotonic())
    try:
        command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=True)
        if command in [verb.run for verb in _VERBS if verb not in (check, confirm)]:  # those need no timm
            import_torch()
        command(*bound.args, **bound.kwargs)
    except CycloptsError:
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (transom.InputError, OSError) as error:
        print("error:", "\n".join(map(plain, str(error).split("\n"))), file=sys.stderr)
        sys.exit(2)
    finally:
        command_started.reset(started)

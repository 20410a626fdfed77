import transom
from transom.cli.memory import keep_freed_memory
from transom.cli.output import Device, Json, Settings, print_fields, show


def run(
    swin: str,
    /,
    *,
    to: str,
    photos: list[str],
    out: str,
    start: list[str] | None = None,
    set: Settings = None,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Make pretrained weights from Swin's. The same command resumes.

    Args:
        swin: A timm name such as swin_small_patch4_window7_224.ms_in1k, or a checkpoint.
        to: The backbone to make, such as win_small.
        photos: A folder of varied, unlabelled photos. May be repeated.
        out: The model folder to write.
        start: An earlier graft's folder or patch, to fit further. Several are averaged.
    """
    keep_freed_memory()
    show(transom.graft(swin, to, photos, out, start=start or (), set=set, device=device), json, print_fields)

"""Models that are published on the Hugging Face hub."""

from pathlib import Path

from huggingface_hub import snapshot_download

from transom.errors import FileError

PREFIX = "hf-hub:"
# A model folder's files, also where a whole run folder was uploaded. Nothing that holds code or pickles is fetched.
_FETCHED = ["*.json", "*.safetensors", "*.md", "*.jsonl"]
_LEFT = ["last/*", "graft/*"]


def download(name: str, cache_dir: str | Path | None = None) -> Path:
    """The local copy of hf-hub:OWNER/NAME, which may end in @REVISION."""
    repository, _, revision = name.removeprefix(PREFIX).partition("@")
    try:
        return Path(
            snapshot_download(
                repository,
                revision=revision or None,
                cache_dir=cache_dir,
                allow_patterns=_FETCHED,
                ignore_patterns=_LEFT,
            )
        )
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        mend = "Check the name, and for a private model run `hf auth login`; or give a folder that holds its files"
        raise FileError(name, f"could not be downloaded ({cause}). {mend}") from None

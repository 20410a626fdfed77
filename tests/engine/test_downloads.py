"""Swin's weights, from a stand-in for the Hub."""

import hashlib
from contextlib import suppress
from pathlib import Path

import pytest

import transom
from tests.helpers import write
from transom.models import swin_weights
from transom.models.swin_weights import find_swin, public_swin

NAME, GOOD = public_swin("win_tiny"), b"the weights"
PINNED, NEWER = "a" * 40, "b" * 40


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """`hub.files` holds each revision's content, or the error that fetching it raises."""
    repository = tmp_path / f"models--timm--{NAME}"

    def download(repo, name, revision, cache_dir, force_download):
        download.calls += 1
        if isinstance(content := download.files[revision], Exception):
            raise content
        path = repository / "snapshots" / revision / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if force_download or not path.exists():
            path.write_bytes(content)
        return str(path)

    download.calls, download.files = 0, {PINNED: GOOD, NEWER: b"other weights", "main": b"other weights"}
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(swin_weights, "hf_hub_download", download)
    monkeypatch.setitem(swin_weights._PINNED, NAME, (PINNED, hashlib.sha256(GOOD).hexdigest()))
    return download


def test_the_pinned_revision_is_taken_though_a_newer_one_is_cached(hub, tmp_path):
    newer = hub(None, "model.safetensors", NEWER, tmp_path, False)
    (refs := tmp_path / f"models--timm--{NAME}" / "refs").mkdir()
    (refs / "main").write_text(NEWER)
    assert find_swin(NAME, tmp_path).read_bytes() == GOOD and str(find_swin(NAME, tmp_path)) != newer
    assert hub.calls == 2


def test_a_bad_cached_file_is_fetched_again(hub, tmp_path):
    find_swin(NAME, tmp_path).write_bytes(GOOD[:4])
    assert find_swin(NAME, tmp_path).read_bytes() == GOOD


class ProxyError(Exception):
    """As httpx's, it is no OSError."""


@pytest.mark.parametrize("outcome", [ProxyError("403"), RuntimeError("dropped"), ConnectionError(), b"a login page"])
def test_a_failed_download_says_what_to_fetch_and_where_to_put_it(outcome, hub, tmp_path):
    hub.files[PINNED] = outcome
    with pytest.raises(
        transom.InputError, match=f"Download https://huggingface.co/timm/.*{PINNED}.* save it as"
    ) as error:
        transom.create_model("win_tiny", pretrained=True, cache_dir=tmp_path)
    assert str(tmp_path / "hub" / "checkpoints") in str(error.value)


@pytest.mark.parametrize("shared", [False, True])
def test_weights_with_no_pinned_hash_are_checked_against_their_blobs_name(shared, tmp_path, monkeypatch):
    with suppress(OSError):
        (tmp_path / "link").symlink_to(tmp_path)
    if not (tmp_path / "link").is_symlink():  # Wine says that it made one
        pytest.skip("this system has no links")
    store = pytest.importorskip("huggingface_hub.utils._shared_blobs") if shared else None
    name, fetched = public_swin("win_small"), []
    repository = tmp_path / f"models--timm--{name}"
    blob, path = repository / "blobs" / hashlib.sha256(GOOD).hexdigest(), repository / "snapshots" / NEWER

    def download(repo, file, revision, cache_dir, force_download):
        fetched.append(force_download)
        write(repository / "refs/main", NEWER)
        blob.unlink(missing_ok=True)
        write(blob, GOOD.decode())
        if store:
            place = {"blob_path": str(blob), "xet_hash": "c" * 64, "cache_dir": tmp_path}
            assert store.publish_blob_to_shared_store(**place, expected_size=len(GOOD), replace_existing=True)
        if not path.exists():
            path.mkdir(parents=True)
            (path / file).symlink_to(Path("../../blobs", blob.name))
        return str(path / file)

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(swin_weights, "hf_hub_download", download)
    assert find_swin(name, tmp_path).read_bytes() == GOOD and blob.is_symlink() == shared
    content = find_swin(name, tmp_path).resolve()
    assert fetched == [False]
    content.chmod(0o644)
    content.write_bytes(GOOD[:4])
    assert find_swin(name, tmp_path).read_bytes() == GOOD and fetched == [False, True]

import pytest

import transom
from transom.console import log
from transom.files import OwnFiles, atomic_file, lock_folder, read_json, read_yaml, write_atomically


def test_two_writers_of_one_name_each_leave_a_whole_file(tmp_path):
    path = tmp_path / "result"
    with atomic_file(path) as slow:
        slow.write(b"slow ")
        write_atomically(path, b"quick")
        assert path.read_bytes() == b"quick"
        slow.write(b"and whole")
    assert path.read_bytes() == b"slow and whole" and list(tmp_path.iterdir()) == [path]


def test_the_longest_name_that_the_file_system_takes_is_written(tmp_path):
    write_atomically(path := tmp_path / ("n" * 255), b"kept")
    assert path.read_bytes() == b"kept"


def test_claiming_a_folder_clears_what_a_killed_writer_left(tmp_path):
    (tmp_path / "marker").touch()
    writer = atomic_file(tmp_path / "checkpoint")
    with writer.__enter__() as file:  # a killed process holds nothing open
        file.write(b"half")
    assert list(tmp_path.glob("*.partial"))
    with lock_folder(tmp_path, "marker"):
        assert not list(tmp_path.glob("*.partial"))


def test_a_verb_replaces_only_what_it_wrote_and_nobody_has_changed(tmp_path):
    ours, foreign = tmp_path / "labels/a.txt", tmp_path / "b.txt"
    OwnFiles(tmp_path, "predict").write(ours, b"first")
    OwnFiles(tmp_path, "predict").write(ours, b"second")
    foreign.write_bytes(b"second")
    for verb, path in (("eval", ours), ("predict", foreign), ("predict", ours.parent)):
        with pytest.raises(transom.InputError, match="is kept"):
            OwnFiles(tmp_path, verb).write(path, b"third")
    assert ours.read_bytes() == foreign.read_bytes() == b"second"
    ours.write_bytes(b"corrected by hand")
    assert not OwnFiles(tmp_path, "predict").wrote(ours)


@pytest.mark.parametrize("read", [read_json, read_yaml])
def test_nesting_without_end_names_the_file(read, tmp_path):
    (tmp_path / "deep").write_text("[" * 200_000)
    with pytest.raises(transom.InputError, match="deep: not valid"):
        read(tmp_path / "deep")


def test_terminal_escapes_in_a_warning_are_shown_as_text(capsys):
    log.warning("warning: %s: is empty", "a\x1b[2J\x9b\n\u202eé.jpg")
    assert capsys.readouterr().err == "warning: a\\x1b[2J\\x9b\\n\\u202eé.jpg: is empty\n"

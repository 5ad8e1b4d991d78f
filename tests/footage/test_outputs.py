import pytest

from fmpose.footage.outputs import validate_output, write_output

SIBLING = "walk_person0_frame50.bvh"


def write_run(directory, text, *sibling_names):
    def write_files(path):
        for name in (path.name, *sibling_names):
            path.with_name(name).write_text(text)

    return write_output(directory / "walk.bvh", write_files)


def read_directory(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def test_second_run_removes_siblings_of_first_and_keeps_other_files(tmp_path):
    user_files = {"walk_person1.bvh": "user", "walk_person0_frame50.trc": "user", "walk_notes.bvh": "user"}
    for name, text in user_files.items():
        (tmp_path / name).write_text(text)
    assert write_run(tmp_path, "first", SIBLING) == [tmp_path / "walk.bvh", tmp_path / SIBLING]
    write_run(tmp_path, "second", SIBLING, "walk_extra.txt")
    assert (tmp_path / SIBLING).read_text() == "second"
    write_run(tmp_path, "third")
    assert read_directory(tmp_path) == user_files | {"walk.bvh": "third"}


@pytest.mark.parametrize("first_siblings", [(), (SIBLING,)], ids=["created", "edited"])
@pytest.mark.parametrize("second_siblings", [(), (SIBLING,)], ids=["stale", "replaced"])
def test_user_file_with_sibling_name_stops_write(tmp_path, first_siblings, second_siblings):
    write_run(tmp_path, "first", *first_siblings)
    (tmp_path / SIBLING).write_text("user")
    before = read_directory(tmp_path)
    with pytest.raises(FileExistsError, match=SIBLING):
        write_run(tmp_path, "second", *second_siblings)
    assert read_directory(tmp_path) == before


def test_sibling_of_any_name_does_not_replace_user_file(tmp_path):
    (tmp_path / "notes.txt").write_text("user")
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        write_run(tmp_path, "first", "notes.txt")
    assert read_directory(tmp_path) == {"notes.txt": "user"}


def test_symlink_to_input_is_rejected(tmp_path):
    (tmp_path / "in.csv").touch()
    (tmp_path / "out.csv").symlink_to("in.csv")
    with pytest.raises(ValueError, match="is the input"):
        validate_output(tmp_path / "out.csv", [".csv"], [tmp_path / "in.csv"])

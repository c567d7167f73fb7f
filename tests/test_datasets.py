from dataclasses import replace

import pytest

from vggdeploy.datasets import class_indices, list_images, read_samples
from vggdeploy.errors import DataError
from vggdeploy.models.architectures import describe

MODEL = replace(describe("vgg11", ["crane", "sea lion", "crane", "ant"]), synsets=("n01", "n02", "n03", "n04"))


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_hidden_and_foreign_files_are_passed_over(tmp_path):
    touch(tmp_path, "b/x.JPG", "a/deep/y.png", "a/.z.jpg", "a/Thumbs.db", "a/notes.pdf", ".git/w.jpg", "__MACOSX/v.jpg")
    assert [(s.path.name, s.label) for s in read_samples(tmp_path)] == [("y.png", "a"), ("x.JPG", "b")]
    assert len(list_images(tmp_path)) == 2


def test_classes_match_by_label_synset_or_number():
    assert class_indices(["ant", "n03", "1", "003", "sea lion"], MODEL) == [3, 2, 1, 3, 1]


def test_numbers_are_names_when_the_model_has_such_labels():
    model = describe("vgg11", ["1", "10", "2"])
    assert class_indices(["2", "10", "1"], model) == [2, 1, 0]
    with pytest.raises(DataError, match="'0' is not one"):
        class_indices(["0"], model)


@pytest.mark.parametrize(("name", "cause"), [("crane", "several classes"), ("bee", "not one of"), ("4", "from 0")])
def test_unknown_and_ambiguous_classes_are_refused(name, cause):
    with pytest.raises(DataError, match=cause):
        class_indices([name], MODEL)


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg sea lion\nb c.jpg 3\n",
        "a.jpg\tsea lion\n./b c.jpg\t3",
        '\ufeffMy labels\r\nfile;class\r\n"a.jpg";"sea lion"\r\n;\r\nb c.jpg;3\r\n',
        "file,label\na.jpg, sea lion\n\nb c.jpg,3,\n",
    ],
)
def test_labels_files_as_people_save_them(text, tmp_path):
    touch(tmp_path, "a.jpg", "b c.jpg")
    (tmp_path / "labels").write_bytes(text.encode())
    samples = read_samples(tmp_path, tmp_path / "labels")
    assert [(s.path.name, s.label) for s in samples] == [("a.jpg", "sea lion"), ("b c.jpg", "3")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("gone.jpg 1\na.jpg 1", "line 1"),
        ("a.jpg 1\nb.jpg", "line 2"),
        ("a.jpg 1\na.jpg 2", "twice"),
        ("490\n361\n", "names no image"),
    ],
)
def test_no_line_of_a_labels_file_is_dropped_silently(text, cause, tmp_path):
    touch(tmp_path, "a.jpg", "b.jpg")
    (tmp_path / "labels").write_text(text)
    with pytest.raises(DataError, match=cause):
        read_samples(tmp_path, tmp_path / "labels")

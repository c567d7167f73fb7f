"""Finds images in folders, and ties labelled ones to a model's classes by name, never by position."""

import csv
import os
import re
from collections import Counter
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from vggdeploy.errors import DataError
from vggdeploy.files import StrPath
from vggdeploy.manifest import Manifest


class Sample(NamedTuple):
    path: Path
    label: str  # as the folder or the labels file spells it


def list_images(folder: StrPath) -> list[Path]:
    """Every image under `folder`, sorted, leaving out hidden files and folders."""
    found: list[Path] = []
    for parent, folders, files in os.walk(_folder(folder), followlinks=True):
        folders[:] = filter(_visible, folders)
        found += filter(is_image, (Path(parent, name) for name in files))
    return sorted(found)


def is_image(path: Path) -> bool:
    return _visible(path.name) and path.suffix.lower() in _image_suffixes()


@cache
def _image_suffixes() -> set[str]:
    readable = {suffix for suffix, codec in Image.registered_extensions().items() if codec in Image.OPEN}
    # HEIC is listed even with no decoder, so that such a photograph is named in an error and not passed over.
    return (readable | {".heic", ".heif"}) - {".h5", ".hdf", ".mpg", ".mpeg"}


def class_folders(root: StrPath) -> dict[str, list[Path]]:
    """The images of each subfolder, by its name, in sorted order. An empty subfolder gives an empty list."""
    folders = sorted(path for path in _folder(root).iterdir() if path.is_dir() and _visible(path.name))
    return {folder.name: list_images(folder) for folder in folders}


def read_samples(root: StrPath, labels: StrPath | None = None) -> list[Sample]:
    """Labelled images, from class folders or from a flat folder with a labels file."""
    if labels is not None:
        return _read_labels_file(Path(root), Path(labels))
    samples = [Sample(path, name) for name, paths in class_folders(root).items() for path in paths]
    if not samples:
        raise DataError(f"{root} has no class folders with images. For a flat folder, give a labels file (--labels).")
    return samples


def class_indices(names: Iterable[str], manifest: Manifest) -> list[int]:
    """The model's class for each name, which may be one of its labels, a synset, or a class number from 0."""
    names = list(names)
    known = {str(index): index for index in range(len(manifest.labels))}
    if any(label.isdecimal() for label in manifest.labels):
        known = {}  # numbers are this model's names, so they can't also be positions
    known |= {synset: index for index, synset in enumerate(manifest.synsets)}
    known |= {label: index for index, label in enumerate(manifest.labels)}
    shared = {label for label, count in Counter(manifest.labels).items() if count > 1}
    indices = {}
    for name in dict.fromkeys(names):
        if name in shared:
            raise DataError(f"The model has several classes called {name!r}. Use the synset or the class number.")
        index = known.get(name, known.get(str(int(name))) if name.isdecimal() else None)
        if index is None:
            raise DataError(
                f"{name!r} is not one of the model's {len(manifest.labels)} classes "
                f"({', '.join(map(repr, manifest.labels[:5]))}{', …' * (len(manifest.labels) > 5)}). "
                "Name a class by its label, its synset or its number, counted from 0."
            )
        indices[name] = index
    return [indices[name] for name in names]


def _read_labels_file(root: Path, labels: Path) -> list[Sample]:
    """Lines of `file class`, split by a comma, semicolon, tab or space. Title and header lines are passed over."""
    files = {path.relative_to(root).as_posix(): path for path in list_images(root)}
    try:
        lines = labels.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise DataError(f"Can't read the labels file {labels} as UTF-8 text: {error}") from error
    samples: dict[Path, Sample] = {}
    for number, line in enumerate(lines, 1):
        rows = [[cell.strip() for cell in next(csv.reader([line], delimiter=mark), [])] for mark in ",;\t"]
        rows += [line.strip().split(maxsplit=1), line.strip().rsplit(maxsplit=1)]
        row = next((row for row in rows if len(row) > 1 and row[0].removeprefix("./") in files and row[1]), None)
        if row is None:
            if line.strip(" \t,;") and (samples or _IMAGE_NAME.search(line)):
                raise DataError(f"{labels}, line {number}: expected an image in {root} and its class, got {line!r}.")
            continue
        path = files[row[0].removeprefix("./")]
        if path in samples:
            raise DataError(f"{labels}, line {number}: {row[0]} is listed twice. Keep one line an image.")
        samples[path] = Sample(path, row[1])
    if not samples:
        raise DataError(f"{labels} names no image in {root}. Each line must hold a file name and its class.")
    return list(samples.values())


_IMAGE_NAME = re.compile(r"\.(jpe?g|png|webp|bmp|gif|tiff?|avif|hei[cf]|p[bgp]m)\b", re.IGNORECASE)


def _folder(path: StrPath) -> Path:
    if not Path(path).is_dir():
        raise DataError(f"No such folder: {path}")
    return Path(path)


def _visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"

"""WebDataset shards, read front to back, yet with each image once an epoch for any number of readers.

One pass at the start finds the shards' lengths and labels. An epoch lays the shuffled shards end to end, shuffles
within a window, and gives each reader a stretch of exactly the length that it needs.
"""

import tarfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from train.sources import Item
from train.world import World
from vggdeploy.errors import DataError

WINDOW = 1000
IMAGE_KEYS = ("jpg", "jpeg", "png", "webp", "ppm", "bmp", "tif", "tiff")


class Shards:
    def __init__(self, paths: Sequence[Path], classes: Sequence[str] | None, world: World) -> None:
        self.paths = list(paths)
        mine = {path: [label for _, label in _samples(path)] for path in self.paths[world.rank :: world.size]}
        found = {path: labels for share in world.gather(mine) for path, labels in share.items()}
        self.names: Sequence[str] = [_name(label, classes, path) for path in self.paths for label in found[path]]
        self._starts = np.cumsum([0, *(len(found[path]) for path in self.paths)])

    def order(self, rng: np.random.Generator, readers: np.ndarray) -> np.ndarray:
        spans = [np.arange(*self._starts[shard : shard + 2]) for shard in rng.permutation(len(self.paths))]
        stream = np.concatenate(spans)
        for start in range(0, len(stream), WINDOW):
            rng.shuffle(stream[start : start + WINDOW])
        order = np.empty(len(readers), np.int64)
        order[np.argsort(readers, kind="stable")] = np.resize(stream, len(readers))
        return order

    def read(self, indices: Sequence[int]) -> Iterator[Item]:
        shards = (np.searchsorted(self._starts, indices, side="right") - 1).tolist()
        wanted, wanted_of_shard = Counter(indices), Counter(shards)
        streams: dict[int, Iterator[tuple[int, tuple[Item, str]]]] = {}
        waiting: dict[int, Item] = {}
        for index, shard in zip(indices, shards, strict=True):
            if shard not in streams:
                streams[shard] = enumerate(_samples(self.paths[shard]), int(self._starts[shard]))
            while index not in waiting:
                try:
                    passed, (item, _) = next(streams[shard])
                except StopIteration:
                    raise DataError(f"{self.paths[shard]} has shrunk since the run began. Restore it.") from None
                if passed in wanted:
                    waiting[passed] = item
            wanted[index] -= 1
            wanted_of_shard[shard] -= 1
            if not wanted_of_shard[shard]:
                del streams[shard]  # closes the file
            yield waiting[index] if wanted[index] else waiting.pop(index)


def _samples(path: Path) -> Iterator[tuple[Item, str]]:
    """Each image with the text of its `.cls` member."""
    from webdataset.tariterators import group_by_keys, tar_file_expander

    # We open the file and decode the members: the library would run a `pipe:` name, and unpickle some suffixes.
    with path.open("rb") as stream:
        try:
            for sample in group_by_keys(tar_file_expander([{"url": str(path), "stream": stream}])):
                name = f"{sample['__key__']} in {path}"
                content = next((sample[key] for key in IMAGE_KEYS if key in sample), None)
                if content is None:
                    raise DataError(f"{name} has no image. Each sample needs one of: {', '.join(IMAGE_KEYS)}.")
                yield Item(name, content), sample.get("cls", b"").decode(errors="replace").strip()
        except (tarfile.TarError, ValueError) as error:
            raise DataError(f"{path} is cut off or is not a WebDataset shard ({error.args[0]}).") from error


def _name(label: str, classes: Sequence[str] | None, path: Path) -> str:
    if not label or classes is None:
        return label
    if not label.isdecimal() or int(label) >= len(classes):
        raise DataError(f"{path} has the class {label!r}, but classes.txt names only 0 to {len(classes) - 1}.")
    return classes[int(label)]

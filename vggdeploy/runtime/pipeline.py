"""Streams images through back ends: threads decode ahead, and views of one shape share a batch."""

import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

import numpy as np

from vggdeploy.errors import DataError, ShapeError, VggDeployError
from vggdeploy.images import ImageLike, describe, load_image
from vggdeploy.manifest import LOGITS
from vggdeploy.metrics import softmax
from vggdeploy.runtime.backend import Backend
from vggdeploy.views import Method, View, gmac, render

# A window of images is batched together. It closes when it holds this many full batches, or this many images.
WINDOW_BATCHES, WINDOW_IMAGES = 2, 256


@dataclass(frozen=True)
class Member:
    """One model of a fusion, with the protocol that it is run by."""

    backend: Backend
    method: Method


@dataclass(frozen=True)
class Scores:
    probabilities: np.ndarray
    views: int
    gmac: float


Prepared = list[list[tuple[View, np.ndarray]]]  # for each member, its views and their pixels


def score_images(members: Sequence[Member], images: Iterable[ImageLike]) -> Iterator[Scores | VggDeployError]:
    """One result for each image, in order; an image that can't be used gives its error. Memory stays bounded."""
    window: list[Prepared | VggDeployError] = []
    batches = 0.0
    for prepared in _prepare_ahead(members, images):
        window.append(prepared)
        if isinstance(prepared, list):
            batches += sum(1 / members[0].backend.max_batch(*view.shape) for view, _ in prepared[0])
        if batches >= WINDOW_BATCHES or len(window) >= WINDOW_IMAGES:
            yield from _score_window(members, window)
            window, batches = [], 0.0
    yield from _score_window(members, window)


def in_batches(backend: Backend, arrays: Sequence[np.ndarray]) -> Iterator[tuple[list[int], np.ndarray]]:
    """Batches with the indices of their arrays. Only equal shapes share one, as padding would change the mean."""
    by_shape = defaultdict(list)
    for index, array in enumerate(arrays):
        by_shape[array.shape[:2]].append(index)
    for shape, indices in by_shape.items():
        size = backend.max_batch(*shape)
        for start in range(0, len(indices), size):
            chosen = indices[start : start + size]
            yield chosen, np.stack([arrays[index] for index in chosen])


def _prepare(members: Sequence[Member], source: ImageLike) -> Prepared | VggDeployError:
    try:
        image = load_image(source)
        views = [member.method.views(image.size) for member in members]
        for member, own in zip(members, views, strict=True):
            for shape in {view.shape for view in own}:
                member.backend.max_batch(*shape)
        pixels = iter(render(image, [view for own in views for view in own]))
        return [[(view, next(pixels)) for view in own] for own in views]
    except DataError as error:
        return error
    except ShapeError as error:
        return ShapeError(f"{describe(source)}: {error}")


def _prepare_ahead(members: Sequence[Member], images: Iterable[ImageLike]) -> Iterator[Prepared | VggDeployError]:
    on_gpu = members[0].backend.device != "cpu"
    threads = min(os.cpu_count() or 1, 16 if on_gpu else 8)
    sources = iter(images)
    pool = ThreadPoolExecutor(threads, "vggdeploy-decode")
    try:
        ahead = deque(pool.submit(_prepare, members, source) for source in islice(sources, 128 if on_gpu else 32))
        while ahead:
            yield ahead.popleft().result()
            ahead.extend(pool.submit(_prepare, members, source) for source in islice(sources, 1))
    finally:
        pool.shutdown(cancel_futures=True)


def _score_window(
    members: Sequence[Member], window: list[Prepared | VggDeployError]
) -> Iterator[Scores | VggDeployError]:
    usable = {place: item for place, item in enumerate(window) if isinstance(item, list)}
    totals = np.zeros((len(window), len(members[0].backend.manifest.labels)), np.float32)
    for number, member in enumerate(members):
        entries = [(place, *entry) for place, prepared in usable.items() for entry in prepared[number]]
        for indices, batch in in_batches(member.backend, [pixels for _, _, pixels in entries]):
            logits = member.backend.run(batch, [LOGITS])[LOGITS]
            for index, probabilities in zip(indices, softmax(logits), strict=True):
                place, view, _ = entries[index]
                totals[place] += view.weight / len(members) * probabilities
    for place, item in enumerate(window):
        if isinstance(item, list):
            costs = (gmac(m.backend.manifest, (view for view, _ in own)) for m, own in zip(members, item, strict=True))
            yield Scores(totals[place].copy(), sum(map(len, item)), sum(costs))
        else:
            yield item

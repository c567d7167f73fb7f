"""Decides which calls earn a CUDA graph. Dense evaluation has a few common shapes and an endless tail of rare ones."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

from vggdeploy.runtime.tensorrt.cuda import Cuda

REPEATS = 3  # a capture costs a context and a second run, which a shape seen twice seldom repays
WINDOW = 512  # calls between halvings of the counts, which bounds them and lets old favourites fade


class GraphCache:
    def __init__(self, cuda: Cuda, capacity: int) -> None:
        self._cuda = cuda
        self._capacity = capacity
        self._graphs: dict[Hashable, tuple[int, Any]] = {}  # with the context that each recorded, which must live on
        self._counts: Counter[Hashable] = Counter()
        self._calls = 0

    def __len__(self) -> int:
        return len(self._graphs)

    def find(self, key: Hashable) -> int | None:
        """Count a call, and give its graph if it has one."""
        self._calls += 1
        if self._calls % WINDOW == 0:
            self._counts = Counter({key: count // 2 for key, count in self._counts.items() if count > 1})
        self._counts[key] += 1
        return self._graphs[key][0] if key in self._graphs else None

    def wants(self, key: Hashable) -> bool:
        if not self._capacity or self._counts[key] < REPEATS:
            return False
        # Evicting by age would capture at every call once more shapes take turns than there are places.
        return len(self) < self._capacity or self._counts[key] > 2 * self._counts[self._rarest()]

    def add(self, key: Hashable, graph: int, context: Any) -> None:
        if len(self) == self._capacity:
            self._drop(self._rarest())
        self._graphs[key] = graph, context

    def clear(self) -> None:
        for key in list(self._graphs):
            self._drop(key)

    def stop(self) -> None:
        """Keep the graphs that exist, and want no more."""
        self._capacity = 0

    def _rarest(self) -> Hashable:
        return min(self._graphs, key=self._counts.__getitem__)

    def _drop(self, key: Hashable) -> None:
        self._cuda.free_graph(self._graphs[key][0])
        del self._graphs[key]

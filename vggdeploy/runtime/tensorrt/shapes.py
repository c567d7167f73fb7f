"""The input shapes that an engine accepts."""

from dataclasses import dataclass

Shape = tuple[int, int, int]  # batch, height, width


@dataclass(frozen=True)
class Profile:
    """One of TensorRT's optimisation profiles: a box of shapes, with kernels chosen at `tuned`."""

    name: str
    least: Shape
    tuned: Shape
    most: Shape

    def holds(self, shape: Shape) -> bool:
        return all(low <= size <= high for low, size, high in zip(self.least, shape, self.most, strict=True))

    def __str__(self) -> str:
        return f"{self.name} {spell(self.least)} to {spell(self.most)}"


def spell(shape: Shape) -> str:
    return "×".join(map(str, shape))

"""Draws dense-vs-multicrop.png."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from vggdeploy.layers import map_size
from vggdeploy.models.architectures import STRIDE, describe
from vggdeploy.views import Method, gmac

model = describe("vgg16")
figure = Figure((9.6, 3.5), layout="constrained")
for axes, name, title in zip(figure.subplots(1, 2), ("multicrop", "dense"), ("Multi-crop", "Dense"), strict=True):
    views = Method.for_model(model, name, [384], flip=False).views((512, 384))
    width, height = views[0].size
    visits = np.zeros((height, width))
    for left, top, right, bottom in (view.box for view in views):
        visits[top:bottom, left:right] += 1
    shading = axes.imshow(visits, cmap="Oranges", vmin=0, vmax=20)
    if name == "dense":
        rows, columns = map_size(model.layers, height, width)
        centres = [(112 + STRIDE * x, 112 + STRIDE * y) for y in range(rows) for x in range(columns)]
    else:
        centres = [(view.box[0] + 112, view.box[1] + 112) for view in views]
    axes.scatter(*zip(*centres, strict=True), s=14, color="navy")
    axes.add_patch(Rectangle((1, 1), 224, 224, fill=False, edgecolor="navy", linewidth=1.5))
    axes.text(8, 22, "one 224×224 window", color="navy", fontsize=9)
    runs = f"{len(views)} run{'s' * (len(views) > 1)}"
    axes.set_title(f"{title}: {runs}, {len(centres)} answers (dots), {gmac(model, views):.0f} GMAC", fontsize=11)
    axes.set(xticks=[], yticks=[], xlabel=f"a {width}×{height} image")
figure.colorbar(shading, ax=figure.axes, label="times that a pixel is processed", ticks=[1, 5, 10, 15, 20])
figure.savefig(Path(__file__).with_name("dense-vs-multicrop.png"), dpi=100)

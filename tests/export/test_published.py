"""The real VGG-16, against timm's own model."""

import numpy as np
import pytest
import timm
import torch
from matplotlib.cbook import get_sample_data

from vggdeploy import Classifier, export_onnx, load_model
from vggdeploy.errors import ArtifactError
from vggdeploy.images import load_image
from vggdeploy.metrics import relative_error

PHOTO = get_sample_data("grace_hopper.jpg", asfileobj=False)


@pytest.fixture(scope="module")
def models():
    try:
        return load_model("vgg16"), timm.create_model("vgg16.tv_in1k", pretrained=True).eval()
    except ArtifactError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 1e-2)])
def test_logits_are_timms(precision, tolerance, models, tmp_path):
    ours, theirs = models
    config = timm.data.resolve_model_data_config(theirs)
    with Classifier(export_onnx(ours, tmp_path / "a.onnx", precision=precision).path) as classifier, torch.no_grad():
        for size in [(224, 224), (301, 235), (227, 353)]:
            images = np.array(load_image(PHOTO).resize(size))[None]
            planes = (torch.from_numpy(images) / 255 - torch.tensor(config["mean"])) / torch.tensor(config["std"])
            expected = theirs(planes.permute(0, 3, 1, 2)).numpy()
            assert relative_error(classifier.backends[0].run(images)["logits"], expected) < tolerance
        expected = theirs(timm.data.create_transform(**config)(load_image(PHOTO))[None]).softmax(1).numpy()[0]
        np.testing.assert_allclose(classifier.predict(PHOTO, "center")[0].probabilities, expected, atol=tolerance)
        assert "military uniform" in [guess.label for guess in classifier.predict(PHOTO)[0].top]
    (tmp_path / "a.onnx").unlink()

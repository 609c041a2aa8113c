import importlib.util
from pathlib import Path

import numpy as np
import pytest
from made.heatmaps import heatmap_of
from PIL import Image

from napari_softmoe.heatmaps.heatmap import Flag
from napari_softmoe.scoring.quality import quality_flags


@pytest.fixture(scope="module")
def instances(data):
    fields = sorted((data / "ocelot" / "images").glob("*.jpg"))[1::4]
    return [np.asarray(Image.open(path))[256:512, 512:768] for path in fields]


def flags(instances):
    resized = (np.asarray(Image.fromarray(one).resize((224, 224), Image.Resampling.BILINEAR)) for one in instances)
    return np.array([quality_flags(one, 256 * 0.778, 0.778) for one in resized])


def test_clean_tissue_and_glass_are_seldom_flagged(instances):
    assert (flags(instances) > 0).mean() <= 0.03
    assert not flags([np.full((256, 256, 3), 240, np.uint8)]).any()


@pytest.mark.parametrize("flag", Flag, ids=Flag.words)
def test_each_flag_finds_most_of_its_simulated_artefact(flag, instances):
    spec = importlib.util.spec_from_file_location("artefacts", Path(__file__).parents[2] / "benchmarks/artefacts.py")
    spec.loader.exec_module(artefacts := importlib.util.module_from_spec(spec))
    rng, spoil = np.random.default_rng(0), artefacts.ARTEFACTS[Flag.words(flag)]
    assert (flags([spoil(one, rng) for one in instances if (one[..., 1] < 210).mean() > 0.6]) & flag > 0).mean() > 0.5


@pytest.mark.parametrize(("exclude", "label"), [(False, "malignant"), (True, "benign")])
def test_flags_change_the_verdict_only_when_asked(exclude, label):
    heatmap = heatmap_of([[0.99, 0.99, 0.1, 0.1, 0.1]], exclude_flagged=exclude)
    heatmap.quality[0, :2] = Flag.FOLD
    assert heatmap.verdict.label == label

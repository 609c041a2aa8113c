"""The loop against hand calculations, and the trainer's numbers against the network's own."""

from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from made.slides import section, write_tiff
from made.studies import CELL_PX
from made.trunks import fine_recipe, tile_recipe, write_trunk
from safetensors.torch import load_file
from torch import nn

from napari_softmoe import open_study
from napari_softmoe.core.progress import silent
from napari_softmoe.models.predictor import TileSpec
from napari_softmoe.models.sparse_moe import SparseMoE
from napari_softmoe.scoring.tiles import TileReader
from napari_softmoe.study.intake.run import take_in
from napari_softmoe.training.data.samplers import Term
from napari_softmoe.training.data.tiles import read_tile
from napari_softmoe.training.data.tokens import TokenCache
from napari_softmoe.training.hardware import sharded_classes
from napari_softmoe.training.loop import Trainer
from napari_softmoe.training.losses import warming_fraction
from napari_softmoe.training.recipe import load_recipe
from napari_softmoe.training.resolved import resolve
from napari_softmoe.training.run import prepare_run

SMALL = ["starter-1", "dense-vit", "sparse-moe", "linear", "resnet50"]


class OneNumber(nn.Module):
    def __init__(self):
        super().__init__()
        self.number = nn.Parameter(torch.zeros(1))

    def head_state(self):
        return self.state_dict()

    def forward(self, tokens, look):
        return self.number.sum()


class Downhill:
    """The gradient is always 1, so each step of Adam is as long as its learning rate."""

    cache = SimpleNamespace(autocast=nullcontext)

    def loader(self, steps, device):
        return [[Term([], lambda score, _: score(None))] for _ in steps]


def descend(folder, results, keeps_last=False, **schedule):
    schedule = {"steps": 4, "learning_rate": 1, "validate_every": 1, "average_steps": 0} | schedule
    recipe = load_recipe("starter" if keeps_last else "paper", {"training": schedule})
    results, validated = iter(results), []

    def validate(score):
        validated.append(score(None).item())
        return next(results)

    best = Trainer(OneNumber(), Downhill(), recipe, Accelerator(cpu=True), folder).run(validate, lambda _: None)
    return validated, load_file(best)["number"].item()


def test_the_learning_rate_falls_along_a_cosine(tmp_path):
    seen, _ = descend(tmp_path, [(0, 0)] * 4)
    assert -np.diff(seen, prepend=0) == pytest.approx([1, 0.853553, 0.5, 0.146447], abs=1e-5)


def test_the_running_average_is_what_gets_validated_and_kept(tmp_path):
    seen, kept = descend(tmp_path, [(0, 0)] * 4, keeps_last=True, average_steps=2)
    assert seen == pytest.approx([-1, -1.426777, -1.890165, -2.195083], abs=1e-5) and kept == seen[-1]


def test_the_best_checkpoint_has_the_highest_auc_and_then_the_lowest_loss(tmp_path):
    seen, kept = descend(tmp_path, [(0.1, 0.7), (0.5, 0.9), (0.4, 0.9), (0.45, 0.9)])
    assert kept == seen[2] and len(list(tmp_path.glob("best-*"))) == 1


def small_recipe(name, tmp_path, **changes):
    trunk = {"source": str(write_trunk(tmp_path / "trunk", resnet=name == "resnet50")), "depth": None}
    return tile_recipe(
        tmp_path, name, trunk=trunk, input={"mpp": 2.0, "instance_px": CELL_PX, "input_px": CELL_PX}, **changes
    )


@pytest.fixture(scope="module")
def fields(tmp_path_factory):
    """Slides of one bag of 3 x 3 instances. On the odd ones, the two left columns are lesion."""
    folder = tmp_path_factory.mktemp("fields")
    rows = ["slide,label,split"]
    for number, split in enumerate(["train", "train", "validation", "validation"]):
        lesion = (0, 0, 2 * CELL_PX, 3 * CELL_PX) if number % 2 else None
        write_tiff(folder / "slides" / f"s{number}.tif", section(3 * CELL_PX, 3 * CELL_PX, lesion=lesion, seed=number))
        rows.append(f"s{number},{'malignant' if lesion else 'benign'},{split}")
    (folder / "labels.csv").write_text("\n".join(rows))
    take_in(folder / "study", folder / "labels.csv", folder / "slides")
    return open_study(folder / "study")


def trainer_for(recipe, study, folder):
    run = prepare_run(study, recipe, None, "cpu", silent)
    return run.trainer(run.of(study, "train"), folder), run.of(study, "validation")


@pytest.mark.parametrize("name", SMALL)
def test_each_small_recipe_learns_a_lesion_and_trains_on_the_networks_own_logits(name, fields, tmp_path):
    schedule = {"steps": 10, "learning_rate": 0.002, "average_steps": 0, "positive_fraction": 0.6}
    recipe = small_recipe(name, tmp_path, training=schedule, augment={"views": 1})
    trainer, validation = trainer_for(recipe, fields, tmp_path)
    (bag,) = trainer.steps.sampler.held_out(validation[1]).bags
    reader = TileReader(fields.open_slide("s3"), TileSpec(2.0, CELL_PX, CELL_PX))
    pixels = torch.from_numpy(np.stack([read_tile(tile, reader, recipe.augment) for tile in bag]))

    @torch.no_grad()
    def both_ways():
        (direct,) = trainer.network.eval().outputs(pixels, "close")
        cached = trainer.network(trainer.steps.cache.tokens(bag), "close")
        # Tokens are cached with 11 bits, and a random encoder's differ so little that standardising magnifies that.
        torch.testing.assert_close(cached, direct, atol=0.05 * direct.std().item(), rtol=0)
        return direct.flatten()

    both_ways()
    trainer.run(partial(trainer.steps.validate, examples=validation), lambda _: None)
    direct = both_ways()
    in_lesion = torch.tensor([tile.index[1] < 2 for tile in bag])
    assert direct[in_lesion].min() > 0 > direct[~in_lesion].max()


def test_camel2_starts_from_the_whole_bag():
    assert [warming_fraction(0.04, step, 100) for step in (0, 10, 20, 99)] == pytest.approx([1, 0.2, 0.04, 0.04])


def test_head_and_experts_get_a_gradient_in_mixed_precision(fields, tmp_path):
    trainer, _ = trainer_for(small_recipe("starter-1", tmp_path, hardware={"precision": "bfloat16"}), fields, tmp_path)
    trainer._loss(trainer.steps[0]).backward()
    network = trainer.network
    assert all(weight.grad.abs().sum() > 0 for weight in (network.head.weight, network.routed_layer[0].experts.w1))


def test_only_classes_that_a_network_has_are_sharded():
    assert sharded_classes(resolve(load_recipe("paper")).spec) == ["Attention", "Mlp", "SoftMoE"]
    assert sharded_classes(resolve(load_recipe("paper", {"tail": {"mlp": "dense"}})).spec) == ["Attention", "Mlp"]


def test_a_trace_of_the_sparse_experts_names_no_device():
    with pytest.warns(Warning):
        traced = torch.jit.trace(SparseMoE(8, 8, 4).eval(), torch.zeros(1, 5, 8))
    assert 'Device = prim::Constant[value="cpu"]' not in str(traced.inlined_graph)


def test_a_new_resnets_tokens_do_not_depend_on_their_batch(tmp_path):
    recipe = fine_recipe(write_trunk(tmp_path / "trunk", resnet=True))
    cache = TokenCache(resolve(recipe).network(), recipe, "resnet")
    tiles = list(np.random.default_rng(0).integers(256, size=(2, 1, 32, 32, 3), dtype=np.uint8))
    np.testing.assert_allclose(cache._encoded(tiles, "close")[:1], cache._encoded(tiles[:1], "close"), atol=0.01)

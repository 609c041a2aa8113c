"""The loop against hand calculations, and the trainer's numbers against the network's own."""

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from made.slides import section, write_tiff
from made.studies import CELL_PX
from made.trunks import write_trunk
from safetensors.torch import load_file
from torch import nn

from napari_softmoe import open_study
from napari_softmoe.models.network import malignancy
from napari_softmoe.models.sparse_moe import SparseMoE
from napari_softmoe.progress import silent
from napari_softmoe.study.intake import init_study
from napari_softmoe.training.bags import SlideBags
from napari_softmoe.training.camel2 import warming_fraction
from napari_softmoe.training.loop import Trainer
from napari_softmoe.training.objective import Validation
from napari_softmoe.training.reading import SectionReader
from napari_softmoe.training.recipe import Schedule, load_recipe
from napari_softmoe.training.start import blueprint
from napari_softmoe.training.train import gather_material, make_trainer, sharded_classes

SMALL = ["starter-1", "dense-vit", "sparse-moe", "linear", "resnet50"]


class OneNumber(nn.Module):
    def __init__(self):
        super().__init__()
        self.number = nn.Parameter(torch.zeros(1))

    def tail_state(self):
        return self.state_dict()


class Downhill:
    """The gradient is always 1, so each step of Adam is as long as its learning rate."""

    def __init__(self, results, keeps_last):
        self.module, self.keeps_last = nn.ModuleDict({"network": OneNumber()}), keeps_last
        self.results, self.validated = iter(results), []

    def prepare(self):
        pass

    def fetch(self, rng):
        return None

    def loss(self, model, fetched, step, rng):
        return model["network"].number.sum()

    def validate(self, model):
        self.validated.append(model["network"].number.item())
        return Validation(*next(self.results))


def descend(folder, results, keeps_last=False, **schedule):
    objective = Downhill(results, keeps_last)
    schedule = Schedule(steps=4, learning_rate=1, validate_every=1, **schedule)
    best = Trainer(objective.module["network"], objective, schedule, Accelerator(cpu=True), folder).run(lambda _: None)
    return objective.validated, load_file(best)["number"].item()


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
    return load_recipe(
        name, {"trunk": trunk, "input": {"mpp": 2.0, "instance_px": CELL_PX, "input_px": CELL_PX}} | changes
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
    init_study(folder / "study", folder / "labels.csv", folder / "slides")
    return open_study(folder / "study")


def trainer_for(recipe, study, folder):
    plan = blueprint(recipe)
    material = gather_material(study, recipe, plan, silent)
    return make_trainer(material, recipe, plan, Accelerator(cpu=True), folder), material


@pytest.mark.parametrize("name", SMALL)
def test_each_small_recipe_learns_a_lesion_and_trains_on_the_networks_own_logits(name, fields, tmp_path):
    schedule = {"steps": 10, "learning_rate": 0.002, "average_steps": 0, "positive_fraction": 0.6}
    recipe = small_recipe(name, tmp_path, training=schedule, augment={"views": 1})
    trainer, material = trainer_for(recipe, fields, tmp_path)
    trainer.objective.prepare()
    (bag,) = SlideBags(material.validation[1]).bags
    pixels = torch.from_numpy(SectionReader(trainer.network.preprocessing).cells(bag.section, bag.cells))
    cold = trainer.objective.logits(trainer.model, bag)
    torch.testing.assert_close(cold, malignancy(trainer.network(pixels)), atol=0.05 * cold.std().item(), rtol=0)
    trainer.run(lambda _: None)
    cached, direct = trainer.objective.logits(trainer.model, bag), malignancy(trainer.network(pixels)).detach()
    torch.testing.assert_close(cached, direct, atol=0.05 * direct.std().item(), rtol=0)
    in_lesion = torch.tensor([column < 2 for _, column in bag.cells])
    assert direct[in_lesion].min() > 0 > direct[~in_lesion].max()


def test_camel2_starts_from_the_whole_bag():
    assert [warming_fraction(0.04, step, 100) for step in (0, 10, 20, 99)] == pytest.approx([1, 0.2, 0.04, 0.04])


def test_head_and_experts_get_a_gradient_in_mixed_precision(fields, tmp_path):
    trainer, _ = trainer_for(small_recipe("starter-1", tmp_path, hardware={"precision": "bfloat16"}), fields, tmp_path)
    rng = np.random.default_rng(0)
    trainer.objective.loss(trainer.model, trainer.objective.fetch(rng), 0, rng).backward()
    network = trainer.network
    assert all(weight.grad.abs().sum() > 0 for weight in (network.head.weight, network.tail_blocks[0].mlp.experts.w1))


def test_only_classes_that_a_network_has_are_sharded():
    assert sharded_classes(load_recipe("paper")) == ["Attention", "Mlp", "SoftMoE"]
    assert sharded_classes(load_recipe("paper", {"tail": {"mlp": "dense"}})) == ["Attention", "Mlp"]


def test_a_trace_of_the_sparse_experts_names_no_device():
    with pytest.warns(Warning):
        traced = torch.jit.trace(SparseMoE(8, 8, 4).eval(), torch.zeros(1, 5, 8))
    assert 'Device = prim::Constant[value="cpu"]' not in str(traced.inlined_graph)

"""A model with its trunk folded in, for machines with no network."""

from pathlib import Path

from napari_softmoe.models.folder import SPEC_FILE, WEIGHTS_FILE, Model, copy_credits
from napari_softmoe.models.weights import load_network, save_weights
from napari_softmoe.storage import replacing_folder, require_new_folder, write_record


def export_standalone(model: Model, folder: Path) -> None:
    """Write a model folder that names no trunk. Whoever passes it on passes on the trunk's weights too."""
    require_new_folder(folder)
    weights = load_network(model).state_dict()
    with replacing_folder(folder) as scratch:
        save_weights(weights, scratch / WEIGHTS_FILE)
        write_record(scratch / SPEC_FILE, model.spec.model_copy(update={"trunk": None}))
        copy_credits(model, scratch)

"""``python -m napari_softmoe``, for launchers and ``accelerate launch``."""

from napari_softmoe.cli.app import main

if __name__ == "__main__":
    main()

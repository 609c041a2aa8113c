"""Networks, their pretrained backbones, and model folders. `folder` and `hub` can be imported without torch."""

"""Networks, their pretrained backbones, and model folders. Only `folder` and `hub` can be imported without torch."""

"""Synthetic slides and a synthetic study, for trying the product. No shipped model was trained on them."""

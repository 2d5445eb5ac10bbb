"""Packs of members in training, in torch."""

"""The trainer, its batch sources, the run cache and the recipes of the pretrained weights."""

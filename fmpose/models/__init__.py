"""The registered models, their shared layers and their checkpoints."""

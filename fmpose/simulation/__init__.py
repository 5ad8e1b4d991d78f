"""Cameras, the simulated detector, pose augmentation and the detector error model."""

"""The plot style, pose figures, the 3D viewer and video rendering."""

"""From heatmaps or keypoints to a distribution over 3D poses."""

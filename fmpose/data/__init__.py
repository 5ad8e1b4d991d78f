"""The dataset registry, one module for each dataset, and the containers of their clips, frames and sequences."""

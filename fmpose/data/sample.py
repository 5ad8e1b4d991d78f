"""The motion that ships with the package: two clips of CMU's subject 1, on whom no shipped model was trained."""

from fmpose import files
from fmpose.data import cmu
from fmpose.data.clips import Clip
from fmpose.data.datasets import DATASETS, Dataset

PATH = files.ASSETS / "motion.npz"


def clips() -> list[Clip]:
    """Return the clips `01_01` and `01_03`: a minute of jumping and climbing on a playground, at 12 Hz."""
    return list(cmu.read_clips(PATH))


DATASETS.register("sample")(
    Dataset(
        "the shipped sample of CMU motion",
        lambda split: clips(),  # the splits differ only in their simulated views
        stride=2,
        group_titles={"0": "playground"},
        is_sample=True,
    )
)

"""The `Report` of a notebook that runs a `Study`: its set-up, captions, comparisons and regression check."""

import os
from dataclasses import replace
from itertools import cycle
from typing import Any

import pandas as pd

from fmpose.data import datasets
from fmpose.experiments import parameters, statistics, tables
from fmpose.experiments.report import Report
from fmpose.experiments.statistics import FAILS, HOLDS, UNDECIDED, Difference
from fmpose.experiments.study import Study
from fmpose.utils.extras import require_extra

with require_extra("notebooks"):
    import matplotlib.pyplot as plt
    import seaborn as sns
    from matplotlib.ticker import LogLocator

_STUDY_PARAMETERS = ("profile", "dataset", "jobs", "cluster", "device", "width", "lr", "epochs", "recompute")
_BASELINE_COLOURS = {"FMPose (random)": "C9", "DiffPose": "C3", "Regressor": "C7"}
_SECONDARY_METRICS = {"energy": "energy score", "single_mpjpe": "point estimate", "ece": "ECE"}


def assign_colours(variants: pd.Series) -> dict[Any, str]:
    """Return a colour for each of `variants`. A baseline has the same one in every notebook."""
    others = cycle(("C0", "C1", "C2", "C4", "C5", "C8", "0.15"))
    return {name: _BASELINE_COLOURS.get(name) or next(others) for name in variants.unique()}


def _format_range(values: pd.Series, spec: str) -> str:
    return " to ".join(dict.fromkeys(f"{value:{spec}}" for value in (values.min(), values.max())))


class StudyReport(Report):
    """Creates `study` from the parameters in a notebook's `namespace`. `splits` name the data in its captions."""

    def __init__(self, name: str, namespace: dict[str, Any], *splits: str) -> None:
        self.study = Study(**{key: namespace[key] for key in _STUDY_PARAMETERS if key in namespace})
        self._data = datasets.DATASETS[self.study.dataset].get_caption(*splits)
        super().__init__(name, self.study.profile.name, data=self._data, device=self.study.device or "")

    @property
    def is_regression_test(self) -> bool:
        """Whether pytest is running the unchanged smoke profile, to which the stored reference values apply."""
        is_changed = (injected := parameters.read_injected()) and parameters.find_changes(*injected)
        return "PYTEST_VERSION" in os.environ and self.study.dataset == "sample" and not is_changed

    def score(self, variants: dict[Any, Any], *splits: str, **options: Any) -> pd.DataFrame:
        """Return the score table of `Study.score`. Later captions state the size of the runs behind it."""
        scores = self.study.score(variants, *splits, by_clip=True, **options)
        self.update_label()
        return scores

    def update_label(self) -> None:
        """State the width, samples, seeds and hardware of the study's runs in all later captions."""
        curves, profile = self.study.load_curves(), self.study.profile
        seed_count, samples = curves["seed"].nunique(), _format_range(curves["sample_count"] / 1e6, ".3g")
        self.record.data = (
            f"{self._data}; width {_format_range(curves['width'], 'd')}, {samples} million training samples, "
            f"{seed_count} seed{'s' * (seed_count > 1)}, trained on {' and '.join(curves['hardware'].unique())}"
        )
        if "best_of_10_mm" in curves:
            frames = f"at most {profile.frame_limit:,} frames of a split" if profile.frame_limit else "all frames"
            self.record.data += f"; {frames}, best of {profile.hypotheses} hypotheses unless stated"

    def average_frames(self, scores: pd.DataFrame, *by: str, name: str = "") -> pd.DataFrame:
        """Return `tables.per_seed`, and save it as the results called `name`."""
        has_actions = datasets.DATASETS[self.study.dataset].averages_actions and "group" in scores and "group" not in by
        results = tables.per_seed(scores, *by, actions=has_actions)
        self.results(results.filter(regex="^(?!coverage_)"), name)
        return results

    def adjust_interval(self, estimate: Difference) -> Difference:
        """Return `estimate`. A smoke run has one seed, so it tests the direction of each verdict on the mean alone."""
        return replace(estimate, low=estimate.mean, high=estimate.mean) if self.study.profile.is_smoke else estimate

    def judge(self, claim: str, verdict: str, evidence: str, variants: list[Any] | None = None) -> None:
        """Give `verdict`, or "undecided" if one of the trained `variants` (default: all) has not converged."""
        curves, run_names = self.study.load_curves(), self.study.get_run_names()
        unconverged = {} if self.study.profile.is_smoke else tables.find_unconverged(curves)
        names = [name for name in unconverged if variants is None or name in map(run_names.get, variants)]
        if names:
            evidence += f" Validation error still fell by {max(map(unconverged.__getitem__, names)):.1f}% at the end."
        self.verdict(claim, UNDECIDED if names else verdict, evidence)

    def compare(
        self, claim: str, scores: pd.DataFrame, *pairs: tuple, column: str = "mpjpe", margin: float = 0
    ) -> None:
        """Judge that in each of `pairs` the first variant is better than the second in `column`, by over `margin`.

        The evidence names the energy score, point estimate or calibration where it significantly disagrees.
        """
        variants = [name for pair in pairs for name in pair]
        if absent := [name for name in dict.fromkeys(variants) if name not in set(scores["variant"])]:
            return self.skip_verdict(claim, f"this run has no rows for {', '.join(map(str, absent))}")
        verdicts, sentences, sign = [], [], -1 if "pck" in column else 1
        for a, b in pairs:
            gap = self.adjust_interval(tables.difference(scores, a, b, column))
            verdicts.append(gap.scale(sign).below(-margin))
            disagreements = []
            for metric, title in _SECONDARY_METRICS.items():
                other, spec = self._compute_gap(scores, a, b, metric), "+.3f" if metric == "ece" else "+.2f"
                if other.below() == (FAILS if sign * gap.mean < 0 else HOLDS) and other.mean:
                    disagreements.append(f"{title} {other:{spec}}")
            note = f"; in the other direction: {', '.join(disagreements)}" * bool(disagreements)
            sentences.append(f"{a} minus {b}: {tables.HEADINGS[column]} {gap:+.2f}{note}.")
        return self.judge(claim, statistics.combine_verdicts(*verdicts), " ".join(sentences), variants)

    @staticmethod
    def _compute_gap(scores: pd.DataFrame, a: object, b: object, column: str) -> Difference:
        if column != "ece":
            return tables.difference(scores, a, b, column)
        ece = scores.groupby(["variant", "seed"])["ece"].first()  # ECE belongs to a whole split: only seeds vary
        return statistics.compute_mean_interval(ece[a] - ece[b])

    def show_training(self) -> None:
        """Show and save the validation curves of all runs that the study has used."""
        curves = self.study.load_curves().astype({"variant": str})
        titles = {"best_of_10_mm": "Best of 10 hypotheses", "single_mm": "Point estimate"}
        titles = {column: title for column, title in titles.items() if column in curves}
        figure, (axes,) = plt.subplots(1, len(titles), figsize=(4.5 * len(titles), 3.2), sharey=True, squeeze=False)
        style = {"hue": "variant", "palette": assign_colours(curves["variant"]), "errorbar": ("pi", 100)}
        for ax, (column, title) in zip(axes, titles.items(), strict=True):
            sns.lineplot(curves, x=curves["samples"] / 1e6, y=column, legend=ax is axes[-1], ax=ax, **style)
            ax.set(title=title, xlabel="training samples (millions)", ylabel="validation MPJPE (mm)", yscale="log")
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 1.2, 1.5, 2, 3, 4, 5, 6, 8)))
            ax.yaxis.set_major_formatter("{x:g}")
            ax.minorticks_off()
        sns.move_legend(axes[-1], "center left", bbox_to_anchor=(1, 0.5), title=None)
        falls = "; ".join(f"{name} ({fall:.1f}%)" for name, fall in tables.find_unconverged(curves).items()) or "none"
        caption = f"Point estimates that improved by over 2% in the last fifth of training: {falls}."
        self.figure(figure, "validation", caption=f"Validation error, with the range over seeds. {caption}")

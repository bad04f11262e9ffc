"""`ds.dfm`: what a dataset from `dfm.open`, or any selection of one, can tell.

Rates are fractions, for each config and, with `by`, each value of one or more probe coordinates.
They use finished test probes only: the coordinates `probes` and `pending_probes` give the coverage.
`interval=True` adds `low` and `high`, a 95% interval with subjects as the units.
"""

import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from dfm.analysis import export, folds, fusion, metrics, setting_grid
from dfm.analysis.coordinates import is_list, require_matrix, with_dimensions
from dfm.analysis.distractors import Distractors, distractor_counts
from dfm.analysis.grouping import By
from dfm.analysis.matrix import Labels
from dfm.analysis.metrics import at_rate, check_rate, evaluate, single
from dfm.analysis.paper_table import PaperTable, make_table
from dfm.analysis.record import Record
from dfm.analysis.report import Report
from dfm.analysis.stored import StoredDetails
from dfm.analysis.trials import Trials
from dfm.analysis.verification import CURVE_POINTS
from dfm.remote import local_output

if TYPE_CHECKING:
    from dfm.analysis.plots import Plots


@xr.register_dataset_accessor("dfm")
class Accessor(StoredDetails):
    def _evaluate(self, measure: metrics.Measure, by: By, **options: Any) -> xr.Dataset:
        found = evaluate(self._ds, measure, by, **options)
        is_grid = setting_grid.is_grid(self._given)
        return setting_grid.like_grid(found, self._given) if is_grid else found

    def by_setting(self) -> xr.Dataset:
        """The same results, with a dimension for each setting that varies in place of `config`.

        The solver and the preset count as settings. Metrics then have those dimensions too. They
        are NaN for a combination that has not been run.

        Examples
        --------
        >>> ds.dfm.by_setting().sel(delta=1).dfm.rank1()
        """
        table = setting_grid.varying_settings(self._ds, self.settings())
        return setting_grid.as_grid(self._ds, table)

    def table(
        self,
        metrics: str | Sequence[str] = "rank1",
        by: By = None,
        *,
        labels: Mapping[str, str] | None = None,
        headings: Mapping[Any, str] | None = None,
        interval: bool = False,
        against: str | Mapping[str, Any] | None = None,
        digits: int | None = None,
    ) -> PaperTable:
        """A table for a paper, with `latex()`, `markdown()`, `csv()` and `frame`.

        It has a row for each config, headed by the settings that vary. The best value of each
        column is bold.

        Parameters
        ----------
        metrics
            Such as "rank1", "rank5", "error", "eer", "auc", "accuracy", "hter" or "fnmr@0.001".
        by
            Probe columns, for each of whose values every metric gets a column.
        labels
            Your name for each config to show, in your order.
        headings
            Your words for settings, metrics and the values of `by`. Values follow its order.
        interval
            Whether to add 95% intervals, for the metrics that have them.
        against
            A config, or settings that pick one. Each rank or accuracy is tested against that one's.
        digits
            After the decimal point.

        Examples
        --------
        >>> print(ds.dfm.table(["rank1", "eer"], interval=True, against={"delta": 0}).latex())
        """
        return make_table(
            with_dimensions(self._ds),
            [metrics] if isinstance(metrics, str) else list(metrics),
            by,
            labels=labels,
            headings=headings or {},
            interval=interval,
            against=against,
            digits=digits,
        )

    def rank1(self, by: By = None, *, interval: bool = False) -> xr.DataArray:
        """The share of enrolled probes whose best match is their own subject. A tie is a miss."""
        return self.rank(1, by, interval=interval)

    def rank(self, k: int, by: By = None, *, interval: bool = False) -> xr.DataArray:
        """The share of enrolled probes whose subject is among the k best subjects."""
        found = self._evaluate(
            lambda t, _: metrics.rank_figures(t, k, interval), by, enrolled_only=True
        )
        return single(found, f"rank{k}")

    def cmc(self, ranks: int | None = None, by: By = None) -> xr.DataArray:
        """Rank-k for every k, up to `ranks` or the number of subjects."""
        subjects = len(pd.unique(self._ds.gallery_subject.values.ravel()))
        most = min(ranks or subjects, subjects)
        along = {"rank": np.arange(1, most + 1)}
        found = self._evaluate(
            lambda t, _: metrics.cmc_figures(t, most), by, enrolled_only=True, along=along
        )
        return single(found, "cmc")

    def rank_by_distractors(
        self, ranks: Sequence[int] = (1, 10), counts: Sequence[int] | None = None, by: By = None
    ) -> xr.DataArray:
        """Rank-k along `rank` and `distractors`, which are the gallery's subjects without a probe.

        Each figure is the exact mean over every choice of so many distractors. By default the
        `counts` are 0, each power of ten, and all.
        """
        require_matrix(self._ds, "a curve over distractors")
        sizes = distractor_counts(Labels.of(with_dimensions(self._ds)), counts)
        along = {"rank": np.atleast_1d(ranks), "distractors": sizes}
        distractors_of = lru_cache(maxsize=1)(Distractors)

        def measure(known: Trials, everyone: Trials) -> metrics.Figures:
            everyone.tests().require_all("a curve over distractors")  # to count as reports do
            distractors = distractors_of(known.matrix)
            return {"rate": [distractors.rates(known, k, sizes) for k in along["rank"]]}

        return single(self._evaluate(measure, by, enrolled_only=True, along=along), "rate")

    def roc(self, by: By = None) -> xr.Dataset:
        """`fmr`, `fnmr` and `threshold` along `point`: the ROC and DET curves."""
        along = {"point": np.arange(CURVE_POINTS + 2)}
        return self._evaluate(
            lambda t, _: metrics.curve_figures(t.claims(), CURVE_POINTS + 2),
            by,
            along=along,
        )

    def eer(self, by: By = None, *, interval: bool = False) -> xr.DataArray:
        found = self._evaluate(lambda t, _: metrics.error_figures(t.claims(), None, interval), by)
        return single(found, "eer")

    def auc(self, by: By = None) -> xr.DataArray:
        """The area under the ROC curve."""
        found = self._evaluate(lambda t, _: metrics.auc_figures(t.claims()), by)
        return single(found, "auc")

    def accuracy(self, by: By = None) -> xr.DataArray:
        """Of a list with folds: their mean accuracy, with its standard error as `accuracy_se`.

        Each fold is decided at the threshold that is best on all the others.
        """
        fold = folds.fold_codes(with_dimensions(self._ds))
        found = self._evaluate(lambda t, everyone: folds.accuracy_figures(t, everyone, fold), by)
        return single(found, "accuracy")

    def fnmr(self, fmr: float, by: By = None, *, interval: bool = False) -> xr.DataArray:
        """The false non-match rate where the false match rate is at most `fmr`.

        It is NaN with fewer than 1 / `fmr` impostor trials.
        """
        check_rate(fmr)
        found = self._evaluate(lambda t, _: metrics.error_figures(t.claims(), fmr, interval), by)
        return at_rate(found, "fnmr", fmr, "impostor trials")

    def hter(self, by: By = None, *, per_client: bool = False) -> xr.Dataset:
        """`far`, `frr` and `hter`, at the equal-error threshold of the `dev` probes."""

        def measure(tests: Trials, everyone: Trials) -> metrics.Figures:
            dev = everyone.take(everyone.dev).claims()
            return metrics.hter_figures(tests.take(~tests.dev).claims(), dev, per_client)

        return self._evaluate(measure, by)

    def dir(self, far: float, by: By = None, *, rank: int = 1) -> xr.DataArray:
        """The open-set identification rate where at most `far` of strangers raise an alarm.

        It is NaN with fewer than 1 / `far` strangers.
        """
        check_rate(far)
        found = self._evaluate(lambda t, _: metrics.open_set_figures(t, far, rank), by)
        return at_rate(found, "dir", far, "probes of strangers")

    def failure_rate(self, by: By = None) -> xr.DataArray:
        """The share of pairs that failed."""
        return single(self._evaluate(lambda t, _: metrics.failure_figures(t), by), "failure_rate")

    def compare(self, first: str, second: str, *, rank: int = 1) -> dict[str, Any]:
        """The first config's rank-k less the second's, with an interval and a paired p-value.

        For a list with folds, it is the difference in accuracy.
        """
        if is_list(self._ds):
            return folds.compare(self._ds, first, second)
        return metrics.compare(self._ds, first, second, rank)

    def errors(self, config: str | None = None, most: int | None = 20) -> pd.DataFrame:
        """The missed probes, worst rank first, each with the gallery image that was chosen."""
        return metrics.worst_errors(self._ds, config, most)

    def fuse(self, weights: Mapping[str, float], name: str | None = None) -> xr.Dataset:
        """A weighted sum. Keys are configs, `CONFIG:COMPONENT`, or an only config's components."""
        return fusion.fuse(self._ds, weights, name)

    def fit_fusion(self, first: str, second: str, *, on: str = fusion.DEV) -> xr.Dataset:
        """The sum of two terms with the best rank-1 on "dev", or on "test probes"."""
        return fusion.fit_fusion(self._ds, first, second, on)

    def z_norm(self, cohort: str = fusion.DEV) -> xr.Dataset:
        """Standardise each gallery image's scores by its scores for "dev", or "test probes"."""
        return fusion.z_normalise(self._ds, cohort)

    def t_norm(self, cohort: Sequence[str] | None = None) -> xr.Dataset:
        """Standardise each probe's scores by its scores for some gallery images, or for all."""
        return fusion.t_normalise(self._ds, cohort)

    def report(self, by: By = None) -> Report:
        """With `figures`, `text()`, `markdown()` and `latex()`."""
        return Report(self._ds, by)

    def record(self) -> Record:
        """For a methods section: versions, settings, counts, works to cite, and the command.

        It has `figures`, `text()`, `markdown()` and `latex()`.

        Examples
        --------
        >>> print(ds.dfm.record().text())
        """
        return Record(self._ds)

    def export(self, format: str, out: str | os.PathLike[str], config: str | None = None) -> str:
        """As `dfm export`. Returns the coverage, in words."""
        return export.export(self._ds, format, local_output(out), config)

    @property
    def plot(self) -> "Plots":
        from dfm.analysis.plots import Plots

        return Plots(self._ds)

"""`ds.dfm`: what a dataset from `dfm.open`, or any selection of one, can tell."""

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
    """What `ds.dfm` offers, on a dataset from `dfm.open` or on any selection of one.

    Rates are fractions, with one for each config. They count only test probes that are finished.
    Their coordinates `probes` and `pending_probes` say how many those are.
    """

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
        >>> grid = dfm.run(faces, "grid.zarr", settings={"delta": [0, 3]}, quiet=True)
        >>> grid.dfm.by_setting().dfm.rank1().dims
        ('delta',)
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
        >>> table = ds.dfm.table(["rank1", "eer"], labels={"p2dw": "Plain", "p2dw-fose": "Ours"})
        >>> "Ours &" in table.latex()
        True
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
        """The share of enrolled probes whose best match is their own subject. A tie is a miss.

        Parameters
        ----------
        by
            A probe column or a list of them, each of whose values gets a figure. Give a numeric
            column's bins as `{"yaw": [-90, 0, 90]}`.
        interval
            Whether to add a 95% interval, as the coordinates `low` and `high`.

        Examples
        --------
        >>> ds.dfm.rank1(by="yaw").dims
        ('config', 'probe_yaw')
        """
        return self.rank(1, by, interval=interval)

    def rank(self, k: int, by: By = None, *, interval: bool = False) -> xr.DataArray:
        """The share of enrolled probes whose subject is among the k best subjects.

        Parameters
        ----------
        k
            The worst rank that counts as a hit.
        by, interval
            As for `rank1`.

        Examples
        --------
        >>> bool((ds.dfm.rank(3) >= ds.dfm.rank1()).all())
        True
        """
        found = self._evaluate(
            lambda t, _: metrics.rank_figures(t, k, interval), by, enrolled_only=True
        )
        return single(found, f"rank{k}")

    def cmc(self, ranks: int | None = None, by: By = None) -> xr.DataArray:
        """The cumulative match curve: rank-k for every k.

        Parameters
        ----------
        ranks
            The last k. By default it is the number of subjects.
        by
            As for `rank1`.

        Examples
        --------
        >>> ds.dfm.cmc(3)["rank"].values
        array([1, 2, 3])
        """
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
        """Rank-k against the number of distractors: the gallery's subjects that have no probe.

        Each figure is the exact mean over every choice of so many distractors.

        Parameters
        ----------
        ranks
            The values of k.
        counts
            The numbers of distractors. By default they are 0, each power of ten, and all.
        by
            As for `rank1`.

        Examples
        --------
        >>> two_people = ds.isel(probe=slice(8))
        >>> two_people.dfm.rank_by_distractors([1]).distractors.values
        array([0, 4])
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
        """`fmr`, `fnmr` and `threshold` along `point`: the ROC and DET curves.

        Parameters
        ----------
        by
            As for `rank1`.

        Examples
        --------
        >>> curve = ds.dfm.roc().sel(config="p2dw-fose")
        >>> curve.fnmr.dims
        ('point',)
        """
        along = {"point": np.arange(CURVE_POINTS + 2)}
        return self._evaluate(
            lambda t, _: metrics.curve_figures(t.claims(), CURVE_POINTS + 2),
            by,
            along=along,
        )

    def eer(self, by: By = None, *, interval: bool = False) -> xr.DataArray:
        """The equal error rate: where false matches and false non-matches are equally frequent.

        Parameters
        ----------
        by, interval
            As for `rank1`.

        Examples
        --------
        >>> eer = ds.dfm.eer(interval=True)
        >>> bool((eer <= eer.high).all())
        True
        """
        found = self._evaluate(lambda t, _: metrics.error_figures(t.claims(), None, interval), by)
        return single(found, "eer")

    def auc(self, by: By = None) -> xr.DataArray:
        """The area under the ROC curve.

        Parameters
        ----------
        by
            As for `rank1`.

        Examples
        --------
        >>> bool((ds.dfm.auc() > 0.5).all())
        True
        """
        found = self._evaluate(lambda t, _: metrics.auc_figures(t.claims()), by)
        return single(found, "auc")

    def accuracy(self, by: By = None) -> xr.DataArray:
        """The mean accuracy over the folds of a list of pairs.

        Each fold is decided at the threshold that is best on all the others. The coordinate
        `accuracy_se` has the standard error.

        Parameters
        ----------
        by
            A column of the list or of its probes, or several.

        Examples
        --------
        >>> rows = [f"000{g}-0.png,000{p}-1.png,{p}" for p in (0, 1) for g in (0, 1, 2)]
        >>> with open("pairs.csv", "w") as file:
        ...     print("gallery,probe,fold", *rows, sep="\\n", file=file)
        >>> listed = dfm.run(faces, "list.zarr", pairs="pairs.csv", quiet=True)
        >>> listed.dfm.accuracy().accuracy_se.dims
        ('config',)
        """
        fold = folds.fold_codes(with_dimensions(self._ds))
        found = self._evaluate(lambda t, everyone: folds.accuracy_figures(t, everyone, fold), by)
        return single(found, "accuracy")

    def fnmr(self, fmr: float, by: By = None, *, interval: bool = False) -> xr.DataArray:
        """The false non-match rate at a given false match rate.

        Parameters
        ----------
        fmr
            The highest false match rate. With fewer than 1 / `fmr` impostor trials, the result is
            NaN.
        by, interval
            As for `rank1`.

        Examples
        --------
        >>> ds.dfm.fnmr(0.01).trials.values
        array([120, 120])
        """
        check_rate(fmr)
        found = self._evaluate(lambda t, _: metrics.error_figures(t.claims(), fmr, interval), by)
        return at_rate(found, "fnmr", fmr, "impostor trials")

    def hter(self, by: By = None, *, per_client: bool = False) -> xr.Dataset:
        """`far`, `frr` and `hter`, at the equal-error threshold of the `dev` probes.

        Parameters
        ----------
        by
            As for `rank1`.
        per_client
            Whether each gallery subject has a threshold of its own.

        Examples
        --------
        >>> split = ds.assign_coords(probe_role=ds.probe_role.where(ds.probe_yaw != 20, "dev"))
        >>> split.dfm.hter().probes.values
        array([18, 18])
        """

        def measure(tests: Trials, everyone: Trials) -> metrics.Figures:
            dev = everyone.take(everyone.dev).claims()
            return metrics.hter_figures(tests.take(~tests.dev).claims(), dev, per_client)

        return self._evaluate(measure, by)

    def dir(self, far: float, by: By = None, *, rank: int = 1) -> xr.DataArray:
        """The open-set identification rate. A stranger is a probe whose subject is not enrolled.

        Parameters
        ----------
        far
            The highest share of strangers that may raise an alarm. With fewer than 1 / `far`
            strangers, the result is NaN.
        by
            As for `rank1`.
        rank
            The worst rank that counts as a hit.

        Examples
        --------
        >>> half_enrolled = ds.isel(gallery=slice(3))
        >>> half_enrolled.dfm.dir(0.1).trials.values
        array([12, 12])
        """
        check_rate(far)
        found = self._evaluate(lambda t, _: metrics.open_set_figures(t, far, rank), by)
        return at_rate(found, "dir", far, "probes of strangers")

    def failure_rate(self, by: By = None) -> xr.DataArray:
        """The share of pairs that failed.

        Parameters
        ----------
        by
            As for `rank1`.

        Examples
        --------
        >>> ds.dfm.failure_rate().values
        array([0., 0.])
        """
        return single(self._evaluate(lambda t, _: metrics.failure_figures(t), by), "failure_rate")

    def compare(self, first: str, second: str, *, rank: int = 1) -> dict[str, Any]:
        """The first config's rank-k less the second's, with an interval and a paired p-value.

        For a list with folds, it is the difference in accuracy.

        Parameters
        ----------
        first, second
            The names of two configs.
        rank
            The worst rank that counts as a hit.

        Examples
        --------
        >>> found = ds.dfm.compare("p2dw-fose", "p2dw")
        >>> found["low"] <= found["difference"] <= found["high"]
        True
        """
        if is_list(self._ds):
            return folds.compare(self._ds, first, second)
        return metrics.compare(self._ds, first, second, rank)

    def errors(self, config: str | None = None, most: int | None = 20) -> pd.DataFrame:
        """The missed probes, worst rank first, each with the gallery image that was chosen.

        Parameters
        ----------
        config
            Its name, if the dataset has several.
        most
            The most rows to give, or None for all.

        Examples
        --------
        >>> len(ds.dfm.errors("p2dw", most=3)) <= 3
        True
        """
        return metrics.worst_errors(self._ds, config, most)

    def fuse(self, weights: Mapping[str, float], name: str | None = None) -> xr.Dataset:
        """A dataset with one config, whose scores are a weighted sum.

        Parameters
        ----------
        weights
            The weight of each term. A term is a config, or `CONFIG:COMPONENT`. With only one
            config, the component's name is enough.
        name
            For the new config. By default it spells the sum out.

        Examples
        --------
        >>> ds.dfm.fuse({"p2dw": 0.5, "p2dw-fose": 0.5}, "both").dfm.rank1().config.item()
        'both'
        """
        return fusion.fuse(self._ds, weights, name)

    def fit_fusion(self, first: str, second: str, *, on: str = fusion.DEV) -> xr.Dataset:
        """The weighted sum of two terms that has the best rank-1 on some probes.

        Parameters
        ----------
        first, second
            Terms, as for `fuse`.
        on
            The probes that choose the weight: "dev", or "test probes", which flatters the result.

        Examples
        --------
        >>> split = ds.assign_coords(probe_role=ds.probe_role.where(ds.probe_yaw != 20, "dev"))
        >>> split.dfm.fit_fusion("p2dw", "p2dw-fose").sizes["config"]
        1
        """
        return fusion.fit_fusion(self._ds, first, second, on)

    def z_norm(self, cohort: str = fusion.DEV) -> xr.Dataset:
        """Standardise each gallery image's scores by its impostor scores.

        Parameters
        ----------
        cohort
            The probes that give those: "dev", or "test probes", which flatters the result.

        Examples
        --------
        >>> split = ds.assign_coords(probe_role=ds.probe_role.where(ds.probe_yaw != 20, "dev"))
        >>> split.dfm.z_norm().score.shape
        (2, 24, 6)
        """
        return fusion.z_normalise(self._ds, cohort)

    def t_norm(self, cohort: Sequence[str] | None = None) -> xr.Dataset:
        """Standardise each probe's scores by its scores for some gallery images.

        Parameters
        ----------
        cohort
            The labels of those images. By default it is the whole gallery.

        Examples
        --------
        >>> ds.dfm.t_norm().score.shape
        (2, 24, 6)
        """
        return fusion.t_normalise(self._ds, cohort)

    def report(self, by: By = None) -> Report:
        """The usual figures of every config, as `dfm report` gives them.

        Parameters
        ----------
        by
            As for `rank1`.

        Examples
        --------
        >>> list(ds.dfm.report(by="yaw").figures)
        ['p2dw', 'p2dw-fose']
        """
        return Report(self._ds, by)

    def record(self) -> Record:
        """For a methods section: versions, settings, counts, works to cite, and the command.

        Examples
        --------
        >>> "Pishchulin" in ds.dfm.record().text()
        True
        """
        return Record(self._ds)

    def export(self, format: str, out: str | os.PathLike[str], config: str | None = None) -> str:
        """Write scores for another tool, as `dfm export` does.

        Parameters
        ----------
        format
            "csv", "bob", "bee", "pyeer" or "zarr".
        out
            The file or folder to make. It must not exist.
        config
            The one config to write, if the dataset has several and the format holds one.

        Returns
        -------
        str
            How many probes it covers, in words.

        Examples
        --------
        >>> "24" in ds.dfm.export("bob", "bob.csv", config="p2dw-fose")
        True
        """
        return export.export(self._ds, format, local_output(out), config)

    @property
    def plot(self) -> "Plots":
        """The figures, as in `ds.dfm.plot.det()`. See `Plots`."""
        from dfm.analysis.plots import Plots

        return Plots(self._ds)

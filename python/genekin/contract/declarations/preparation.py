"""Declares the plugins that read, simulate and transform data, and that plan an analysis."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from genekin.contract.declarations.base import Plugin
from genekin.contract.settings import Settings
from genekin.data.dataset import Axis, Dataset, ValueEffect
from genekin.data.raw_table import RawTable
from genekin.data.source import Source


@dataclass(frozen=True, eq=False)
class Transform(Plugin):
    """Declares a preprocessing step. Genes are always in rows.

    The keyword-only options are documented at their fields.

    Parameters
    ----------
    name : str
        The name under `preprocess` in a config.
    apply : callable
        `apply(data, settings) -> Dataset`.
    settings : subclass of Settings, optional
        By default, the step has no settings.

    Examples
    --------
    >>> from genekin.plugin import Dataset, Transform
    >>> def double_values(data, settings):
    ...     return data.with_values(2 * data.values, slope=lambda: 2)
    >>> Transform("double", double_values, mixes=()).apply(Dataset.of([[1, 2]]), None).values
    array([[2., 4.]])
    """

    kind: ClassVar[str] = "transform"
    apply: Callable[[Dataset, Any], Dataset]
    """Returns a new dataset, in which each excluded gene has a reason."""
    settings: type[Settings] = Settings
    """The model that validates the user's settings."""
    _: KW_ONLY
    mixes: tuple[Axis, ...] = ("genes", "samples")
    """The axes along which a new value depends on other values. A refit that holds some of those
    out replays the step without them. The default is safe; use `()` for an elementwise function."""
    selects: bool = False
    """Whether it only excludes genes or samples. A refit retains the same, without calling it."""
    imputes: bool = False
    """Whether it only fills missing values. The search for the nearest clusters of filtered genes
    skips such a step, and `Result.predict` does not require it of new data."""
    matrix_copies: float = 6.5
    """The step's peak allocation on dense data, as a multiple of their size. If that does not fit
    in memory, the step is rejected before it runs."""
    effect: ValueEffect | None = None
    """What the values are after the step. Figures label their scales accordingly."""
    sparse: bool = False
    """Whether it accepts sparse data, in `data.sparse`. Otherwise they are densified first."""
    resolve: Callable[[Dataset, Any], Settings] | None = None
    """`resolve(data, settings)` returns the settings with those `None` values replaced that the
    step derives from `data`. The step's record, the methods paragraph and `cite_if` use them."""


@dataclass(frozen=True, eq=False)
class Reader(Plugin):
    """Declares a file format.

    The keyword-only options are documented at their fields.

    Parameters
    ----------
    name : str
        The value of `format` in a config.
    read : callable or None
        `read(source, settings) -> Dataset`.
    settings : subclass of Settings, optional
        By default, the reader has no settings.

    Examples
    --------
    >>> import numpy as np
    >>> from genekin.plugin import Dataset, Reader
    >>> def read_npy(source, settings):
    ...     return Dataset.of(np.load(source.path))
    >>> Reader("npy", read_npy, recognises=lambda source: source.suffix == ".npy").fallback
    False
    """

    kind: ClassVar[str] = "reader"
    read: Callable[[Source, Any], Dataset] | None
    """Returns a file's matrix, with genes in rows. `None` if the format holds no matrix."""
    settings: type[Settings] = Settings
    """The model that validates the user's settings."""
    _: KW_ONLY
    recognises: Callable[[Source], bool] | None = None
    """Returns whether a file has this format. Without it, the reader is selected only by name."""
    fallback: bool = False
    """Whether `recognises` is called only after that of every other reader."""
    cells: Callable[[Source], RawTable] | None = None
    """Returns the file's raw fields, if the format can hold a sample sheet or a list of classes."""
    sample_classes: Callable[[Source], Sequence[str]] | None = None
    """Returns each sample's class, for a format that lists classes in order, without names."""
    select_files: Callable[[Sequence[Source]], Sequence[Source]] | None = None
    """For a format of several files: selects those to read from a directory, pattern or list."""
    read_files: Callable[[Sequence[Source], Any], Dataset] | None = None
    """`read_files(sources, settings)` reads the selected files as one dataset."""
    companion_files: Callable[[Source], Sequence[Path]] | None = None
    """Returns the other files that are read with a file, so that a run records their checksums."""
    default_axis: Axis = "genes"
    """The axis to cluster if the user specifies none: `samples` for a format that holds cells."""


@dataclass(frozen=True, eq=False)
class Simulation(Plugin):
    """Declares a generator of data with known classes.

    Parameters
    ----------
    name : str
        The value of `design` in a config.
    simulate : callable
        `simulate(settings, rng) -> (Dataset, classes)`.
    settings : subclass of Settings, optional
        By default, the simulation has no settings.
    template : {"never", "optional", "required"}, default "never"
        Whether it takes real data to imitate. Keyword-only.
    axis : {"genes", "samples"}, default "genes"
        The axis that has the classes. Keyword-only.

    Notes
    -----
    `genekin simulate` writes an annotation `gene_sets` as a GMT file. Its values are the names of
    each gene's sets, separated by semicolons.
    """

    kind: ClassVar[str] = "simulation"
    simulate: Callable[..., tuple[Dataset, Sequence[object]]]
    """Returns the dataset and the class of each gene or sample, drawing only from `rng`."""
    settings: type[Settings] = Settings
    """The model that validates the user's settings."""
    _: KW_ONLY
    template: Literal["required", "optional", "never"] = "never"
    """Unless `never`, `simulate` receives the real data, or `None`, as a third argument."""
    axis: Axis = "genes"
    """The axis that has the classes, and that is clustered by default."""


@dataclass(frozen=True)
class Plan:
    """The config sections that a recipe returns, with the reason for each decision.

    The keyword-only options are documented at their fields.

    Parameters
    ----------
    preprocess : sequence
        The steps.
    analysis : mapping
        The main analysis.
    validate, context : sequence, optional
        The validators.
    decisions : sequence of str, optional
        The explanations for the user.

    Examples
    --------
    >>> from genekin.plugin import Plan
    >>> plan = Plan(["log2"], {"algorithm": "kmeans", "k": 4}, decisions=["The values are linear."])
    >>> plan.preprocess
    ['log2']
    """

    preprocess: Sequence[Any]
    """The config's `preprocess`: each entry is a name or `{name: settings}`."""
    analysis: Mapping[str, Any]
    """One entry of the config's `cluster`."""
    validate: Sequence[Any] = ()
    """The validators that the conclusion depends on."""
    context: Sequence[Any] = ()
    """The validators that only the report needs."""
    decisions: Sequence[str] = ()
    """One sentence for each decision, with its reason."""
    roles: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    """Keys to add to the config's `data`, such as `subject`."""
    further_analyses: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, kw_only=True)
    """More entries of the config's `cluster`, each of which may have a separate `preprocess`."""
    data: Dataset | None = field(default=None, kw_only=True)
    """The result of `roles` and `preprocess`, if the recipe has computed it. The steps are then
    not applied a second time."""


@dataclass(frozen=True, eq=False)
class Recipe(Plugin):
    """Declares a procedure that inspects a dataset and plans its analysis.

    Parameters
    ----------
    name : str
        The value of `genekin auto --recipe`.
    plan : callable
        `plan(data, settings, axis) -> Plan`.
    settings : subclass of Settings, optional
        By default, the recipe has no settings.
    """

    kind: ClassVar[str] = "recipe"
    plan: Callable[[Dataset, Any, Axis], Plan]
    """Returns the plan for clustering `axis` of the unprocessed data."""
    settings: type[Settings] = Settings
    """The model that validates the user's settings."""

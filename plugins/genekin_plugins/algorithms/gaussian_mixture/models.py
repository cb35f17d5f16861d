"""Determine the applicable covariance models, their parameter counts and their priors."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from genekin import kernel
from genekin.plugin import (
    AxisMetadata,
    InputError,
    IntArray,
    cached_property,
    format_list,
    format_unknown_name,
    match_ids,
)
from genekin_plugins.algorithms.gaussian_mixture.parameterization import (
    Parameterization,
    Parameterizer,
)
from genekin_plugins.algorithms.gaussian_mixture.settings import (
    DIAGONAL,
    IN_BLOCKS,
    MULTIVARIATE,
    UNIVARIATE,
    GaussianMixture,
)

MAX_DENSE_COLUMNS = 2000
# The rank computation that counts identifiable covariance entries is cubic in their number.
_MAX_RANK_CHECK_ENTRIES = 3000
_SHRINKAGE = 0.01


def get_column_blocks(
    columns: AxisMetadata, setting: str | tuple[str | int, ...] | None
) -> IntArray | None:
    """Return the zero-based block index of each retained column."""
    if setting is None:
        return None
    if isinstance(setting, str):
        sample_sheet = columns.to_frame("id")
        if not (matches := match_ids([setting], sample_sheet.columns)):
            raise InputError(
                "blocks: the sample sheet has an "
                + format_unknown_name("column", setting, sample_sheet.columns)
            )
        names = sample_sheet[matches[setting]].replace("", None).to_numpy()
    elif len(setting) == columns.size:
        names = np.array(setting)[columns.retained_indices]
    else:
        raise InputError(
            f"blocks: there are {len(setting):,} labels for the input's {columns.size:,} columns"
        )
    blocks = pd.factorize(names)[0]
    if (blocks < 0).any():
        raise InputError(
            f"blocks: the sample sheet has no block for {format_list(columns.ids[blocks < 0])}"
        )
    return blocks


@dataclass(frozen=True, eq=False)
class CovarianceModels:
    parameterizer: Parameterizer
    settings: GaussianMixture
    blocks: IntArray | None
    """The block index of each non-constant column."""

    @cached_property
    def names(self) -> tuple[str, ...]:
        requested = self.settings.models
        if self.parameterizer.space.dimensions == 1:
            # In one dimension, models differ only in volume.
            return tuple(sorted({name[0] for name in requested or UNIVARIATE}))
        if univariate := set(requested or ()).intersection(UNIVARIATE):
            name = min(univariate)
            raise InputError(f"the model {name} is for one column. For several, use {name}II.")
        applicable = MULTIVARIATE if self.blocks is None else DIAGONAL + IN_BLOCKS
        return requested or tuple(name for name in applicable if not self._get_width_error(name))

    def get_form(self, name: str) -> Parameterization:
        return self.parameterizer.select_form(_pad_model_name(name), blocks=self.blocks is not None)

    def get_skip_reason(self, name: str, k: int) -> str | None:
        """Return the reason to skip the model `name` at k, or None."""
        if width_error := self._get_width_error(name):
            return width_error
        value_count = len(self.parameterizer.rows) * self.parameterizer.space.dimensions
        if self.count_parameters(name, k) > value_count and not self.settings.prior:
            return "it has more parameters than the data have values"
        return None

    def _get_width_error(self, name: str) -> str | None:
        if _pad_model_name(name) in DIAGONAL:
            return None
        row_count, column_count = self.parameterizer.rows.shape
        max_block_size = (
            self.parameterizer.space.dimensions
            if self.blocks is None
            else np.bincount(self.blocks).max()
        )
        if column_count > MAX_DENSE_COLUMNS:
            return f"only diagonal models take over {MAX_DENSE_COLUMNS:,} columns"
        if row_count <= max_block_size and not (self.settings.prior and self.settings.models):
            return "a full covariance needs more rows than columns"
        return None

    def count_parameters(self, name: str, k: int) -> int:
        """Return the number of free parameters, as used in BIC."""
        volume, shape, orientation = (
            {"I": 0, "E": 1, "V": k}[letter] for letter in _pad_model_name(name)
        )
        dimensions, variance_count, angle_count = self.parameterizer.space.dimensions, 1, 0
        if self.get_form(name) == "projected" and (self.blocks is None or dimensions == 1):
            variance_count, angle_count = dimensions, dimensions * (dimensions - 1) // 2
        elif shape:
            variance_count = self._variance_count
            angle_count = self._block_entry_count - variance_count if orientation else 0
        noise_parameter_count = 2 if self.parameterizer.noise else 0
        return (
            k
            - 1
            + k * dimensions
            + volume
            + shape * (variance_count - 1)
            + orientation * angle_count
            + noise_parameter_count
        )

    @cached_property
    def _variance_count(self) -> int:
        return self._count_identifiable_entries(np.arange(self.parameterizer.rows.shape[1]))

    @cached_property
    def _block_entry_count(self) -> int:
        assert self.blocks is not None
        return self._count_identifiable_entries(self.blocks)

    def _count_identifiable_entries(self, blocks: IntArray) -> int:
        """Count the entries of a block-diagonal covariance that its projection identifies."""
        space, sizes = self.parameterizer.space, np.bincount(blocks)
        entry_count = int((sizes * (sizes + 1) // 2).sum())
        if not len(space.null_space) or entry_count > _MAX_RANK_CHECK_ENTRIES:
            return min(entry_count, space.dimensions * (space.dimensions + 1) // 2)
        i, j = np.nonzero(np.triu(blocks[:, None] == blocks))
        projector = space.project_rows(np.eye(len(blocks)))
        products = (
            projector[np.ix_(i, i)] * projector[np.ix_(j, j)]
            + projector[np.ix_(i, j)] * projector[np.ix_(j, i)]
        )
        return int(np.linalg.matrix_rank(products, tol=1e-3, hermitian=True))

    def build_kernel_model(self, name: str, k: int) -> kernel.CovarianceModel:
        letters = _pad_model_name(name)
        in_blocks = self.blocks is not None and name in IN_BLOCKS
        return kernel.CovarianceModel(
            letters,
            blocks=self.blocks.tolist() if self.blocks is not None and in_blocks else (),
            basis=self.parameterizer.space.basis if self.get_form(name) == "embedded" else None,
            prior=self._build_prior(letters, k) if self.settings.prior else None,
            tolerance=self.settings.tolerance,
        )

    def _build_prior(self, letters: str, k: int) -> kernel.Prior:
        """Build mclust's default prior (Fraley and Raftery 2007), once per distinct covariance."""
        form = self.get_form(letters)
        rows = self.parameterizer.compute_coordinates(form)
        (row_count, column_count), divisor = rows.shape, k if "V" not in letters else 1
        degrees_of_freedom, scale = (
            column_count + 2,
            1 / (max(row_count - 1, 1) * k ** (2 / column_count)),
        )
        variances = scale * (rows**2).sum(axis=0)
        if letters[1] == "I":
            scatter, pseudo_count = (
                np.full(column_count, variances.mean() / column_count),
                (degrees_of_freedom + 2) / column_count,
            )
        elif letters[2] == "I":
            scatter, pseudo_count = np.full(column_count, variances.mean()), degrees_of_freedom + 2
        else:
            scatter, pseudo_count = (
                variances if row_count <= column_count else scale * rows.T @ rows,
                degrees_of_freedom + column_count + 1,
            )
        if form != "diagonal" and scatter.ndim == 1:
            scatter = np.diag(scatter)
        return kernel.Prior(_SHRINKAGE, scatter / divisor, 1 + pseudo_count / divisor)


def _pad_model_name(name: str) -> str:
    return name.ljust(3, "I")

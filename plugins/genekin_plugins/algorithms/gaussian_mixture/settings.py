"""Define the settings of `gaussian_mixture` and the names of its covariance models."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from genekin.plugin import Settings, format_unknown_name

DIAGONAL = ("EII", "VII", "EEI", "VEI", "EVI", "VVI")
MULTIVARIATE = (*DIAGONAL, "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV")
UNIVARIATE = ("E", "V")
IN_BLOCKS = ("EEE", "VEE", "EVV", "VVV")
"""The models whose block-diagonal estimate follows from the block-diagonal scatter matrices."""

# The names in Yeung et al. 2001.
_SYNONYMS = {"EI": "EII", "VI": "VII", "DIAGONAL": "VVI"}


def _parse_model_names(raw_models: object) -> object:
    if raw_models is None:
        return None
    words = re.split(r"[\s,]+", raw_models.strip()) if isinstance(raw_models, str) else raw_models
    if not isinstance(words, list | tuple) or not words:
        raise ValueError(f"expected a list of models, such as [EII, VVI, EEE], not {raw_models!r}")
    names = {_SYNONYMS.get(str(word).upper(), str(word).upper()) for word in words}
    known_names = (*MULTIVARIATE, *UNIVARIATE)
    if unknown_names := sorted(names.difference(known_names)):
        raise ValueError(format_unknown_name("model", unknown_names[0], known_names))
    return [name for name in known_names if name in names]


class GaussianMixture(Settings):
    models: Annotated[
        tuple[str, ...] | None, BeforeValidator(_parse_model_names, list[str] | str | None)
    ] = None
    """The covariance models, by mclust's names: volume, shape and orientation are each Equal,
    Variable or Identity. By default all 14; the six diagonal ones if there are few rows; or E and V
    for one column."""
    criterion: Literal["bic", "icl"] = "bic"
    """The criterion that selects the model and k. ICL also penalizes overlapping clusters."""
    init: Literal["best", "mclust", "ward", "kmeans", "classes"] | tuple[NonNegativeInt, ...] = (
        "best"
    )
    """The initialization. `best` compares `mclust`, `ward` and `kmeans`. A list gives each input
    row's cluster, or 0 for none."""
    blocks: str | tuple[str | int, ...] | None = None
    """Groups of columns that are independent within a cluster: a column of the sample sheet, or a
    list of each input column's group. EEE, VEE, EVV and VVV are then block-diagonal."""
    outliers: Literal["none", "noise", "t"] = "none"
    """`noise` adds a uniform component, whose rows get cluster 0. `t` gives heavy tails."""
    degrees_of_freedom: float = Field(4, ge=0.01, le=1e6)
    """The degrees of freedom of the t distribution, with `outliers: t`."""
    prior: bool = False
    """Uses the conjugate prior of Fraley and Raftery 2007, which prevents singular covariances."""
    tolerance: float = Field(1e-5, ge=0, lt=1)
    """EM stops when the relative change of the log-likelihood is at most this value."""
    max_iterations: int = Field(10_000, ge=1, le=10_000_000)
    """The maximum number of EM iterations of one fit."""

    @model_validator(mode="after")
    def _check_models_support_blocks(self) -> Self:
        rotated = set(self.models or ()).intersection(MULTIVARIATE).difference(DIAGONAL, IN_BLOCKS)
        if self.blocks is not None and rotated:
            raise ValueError(
                f"the model {min(rotated)} does not support `blocks`. Use {', '.join(IN_BLOCKS)}."
            )
        return self

"""Define the settings of `stepminer`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from genekin import kernel
from genekin.plugin import Settings


class StepMiner(Settings):
    null_model: kernel.NullModel = "calibrated"
    """`calibrated` has the nominal false positive rate at any number of points, and allows for
    heavy tails. `original` uses the F tests of the authors' program. `permutation` permutes each
    row, and so needs no other rows."""
    serial_correlation: float | None = Field(None, ge=0, le=0.99)
    """For the calibrated null, the noise's correlation between neighboring times. By default it
    is estimated from all rows; 0 assumes independent noise."""
    threshold: float = Field(0.05, gt=0, lt=1)
    """The significance level at which a row is called."""
    threshold_on: Literal["p", "q"] = "p"
    """`q` makes `threshold` a false discovery rate."""
    steps: Literal["any", "one", "two"] = "any"
    """The step models to test."""
    times: Literal["in_order"] | tuple[float, ...] | None = None
    """By default from the sample sheet or the headers. Otherwise a number for each column, or
    `in_order` if the columns are successive times."""
    group_by: Literal["kind_and_time", "kind", "rise", "fall"] = "kind_and_time"
    """What a cluster's rows have in common. `rise` groups all rows that rise at one time, whatever
    their kind."""
    condition: str | None = None
    """The condition whose steps define the clusters. By default, rows must agree in all
    conditions."""
    permutations: int = Field(1000, ge=19, le=1_000_000)
    """The number of permutations of each row, for the permutation null."""
    fdr_shuffles: int | None = Field(None, ge=0, le=10_000)
    """The number of column permutations that estimate the false discovery rate. By default 100 for
    the original null; the other nulls need none."""
    show: tuple[str, ...] = Field((), max_length=24)
    """The rows whose fits are drawn. By default, the best of each of the largest clusters."""

    @model_validator(mode="after")
    def _check_null_model(self) -> Self:
        if self.threshold_on == "q" and self.null_model == "original":
            raise ValueError("`threshold_on: q` needs the calibrated or the permutation null")
        if self.serial_correlation and self.null_model != "calibrated":
            raise ValueError("serial_correlation needs `null_model: calibrated`")
        return self

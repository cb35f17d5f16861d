"""`gk.test_genes`: the moderated tests as a table, from raw or logged data."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from genekin.contract.settings import Settings, parse_settings
from genekin.data.scale import Scale
from genekin.errors import emit_warnings
from genekin.inputs.conversion import as_dataset
from genekin.inputs.design.gene_tests import Hypothesis, run_gene_tests, select_expressed_genes
from genekin.inputs.design.role_inference import infer_roles
from genekin.inputs.normalization_choice import compute_normalized_logs
from genekin.runtime import parallel

_BulkMethod = Literal["stable_genes", "median", "residual", "none"]


class _TestSettings(Settings):
    test: Hypothesis
    scale: Scale | None
    normalize: _BulkMethod | None


def test_genes(
    data: Any,
    test: Hypothesis = "any",
    *,
    scale: Scale | None = None,
    normalize: _BulkMethod | None = None,
    threads: int | None = None,
) -> pd.DataFrame:
    """Test each gene for a dependence on the conditions and times, given batches and subjects.

    Parameters
    ----------
    data : Dataset
        Raw or logged values with a sample sheet, as from `gk.read`. Roles that were left open
        are inferred as by `gk.auto`.
    test : {"any", "condition", "time", "interaction"}
        Any difference among the groups; every term with that factor; or the interaction alone.
    scale : str, optional
        The value type, such as "counts" or "log". By default it is inferred.
    normalize : {"stable_genes", "median", "residual", "none"}, optional
        The method of the step `normalize`. By default it is chosen as by `gk.auto`.
    threads : int, optional
        By default, all that the process may use.

    Returns
    -------
    DataFrame
        A row for each input gene: `id`, `mean`, `log2_fold_change`, `p` and `q`, and `symbol` if
        the data have symbols. A gene that is excluded, or has too few counts, has NaN.

    Raises
    ------
    InputError
        If the design lacks the tested factor, if the role of a column that matters is unclear, or
        if a change in most genes may be either a response or a technical offset.

    Examples
    --------
    >>> import genekin as gk
    >>> table = gk.test_genes(gk.simulate("two_conditions"))
    >>> list(table.columns)
    ['id', 'mean', 'log2_fold_change', 'p', 'q']
    """
    settings = parse_settings(_TestSettings, {"test": test, "scale": scale, "normalize": normalize})
    with parallel.configure_execution(threads):
        roles = infer_roles(as_dataset(data), settings.scale)
        logs = select_expressed_genes(
            compute_normalized_logs(roles.data, settings.scale, settings.normalize, strict=True)
        )
        tests = run_gene_tests(logs, settings.test)
    emit_warnings(roles.decisions if roles.settings else [])
    columns = {
        name: logs.rows.expand_to_input(values, np.nan) for name, values in tests.columns.items()
    }
    symbols = {} if logs.rows.symbols is None else {"symbol": logs.rows.symbols}
    return pd.DataFrame({"id": logs.rows.input_ids, **columns, **symbols})


# pytest would otherwise collect it from any test module that imports it by name.
test_genes.__test__ = False  # type: ignore[attr-defined]

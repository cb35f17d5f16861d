"""Test that the search for a point estimate ends at a local minimum of the expected loss."""

import numpy as np
import pytest

from genekin import kernel


# Few clusters use the dense gain table, and many small clusters use the lists of overlaps.
@pytest.mark.parametrize(("cluster_count", "relabel_fraction"), [(4, 0.3), (30, 0.1)])
@pytest.mark.parametrize("loss", kernel.LOSSES)
def test_no_single_move_lowers_the_expected_loss(cluster_count, relabel_fraction, loss):
    rng, shape = np.random.default_rng(0), (20, 60)
    labels = np.where(
        rng.random(shape) < relabel_fraction,
        rng.integers(cluster_count, size=shape),
        np.arange(shape[1]) % cluster_count,
    )
    draws = kernel.Draws(labels)
    estimate = draws.estimate(loss)
    min_loss = draws.compute_expected_loss(estimate, loss)
    assert min_loss < min(draws.compute_expected_loss(draw, loss) for draw in labels)
    for row, cluster in np.ndindex(shape[1], estimate.max() + 2):
        moved = estimate.copy()
        moved[row] = cluster
        assert draws.compute_expected_loss(moved, loss) >= min_loss - 1e-9

"""The benchmark rows of grids of mixtures, samplers, StepMiner and plaid."""

from functools import partial
from typing import Any

import numpy as np

import genekin as gk
import inputs
import peers
from comparisons import ROWS, Agreement, Row, add_row
from genekin import kernel
from genekin.runtime.arrays import Floats
from peers import Timed


def compare_bic(actual: Any, expected: Any) -> Agreement:
    difference = np.min(actual) - np.max(expected)
    return difference >= -1e-4 * np.abs(expected).max(), f"best BIC {difference:+,.1f}"


def compute_best_bic(x: Floats) -> float:
    return gk.cluster(x, "gaussian_mixture").bic


def run_em(x: Floats, model: str) -> float:
    initial_labels = (np.arange(len(x)) % 20 + 1).tolist()
    settings = {"models": model, "init": initial_labels, "max_iterations": 30, "tolerance": 0}
    return gk.cluster(x, "gaussian_mixture", k=20, **settings).loglik


def simulate_interleaved_clusters(row_count: int, column_count: int) -> Floats:
    """Order the rows so that the initial labels, i mod 20, approximate a k-means partition."""
    x = inputs.simulate_clusters(row_count, column_count)
    labels = gk.cluster(x, "kmeans", k=20, starts=1).labels
    return x[np.argsort(labels, kind="stable").reshape(20, -1).T.ravel()]


for shape in (384, 17), (2_350, 24), (6_000, 20):
    peer_functions = {"mclustBIC": peers.run_mclust}
    add_row(
        "gaussian mixtures, 14 models, k 1..9",
        shape,
        compute_best_bic,
        peer_functions,
        20,
        compare=compare_bic,
        repeats=1,
    )


def run_mclust_on_each(matrices: list[Floats]) -> Timed:
    seconds, bics = zip(*map(peers.run_mclust, matrices), strict=True)
    return Timed(sum(seconds), np.concatenate(bics))


def compare_bic_per_matrix(actual: Any, expected: Any) -> Agreement:
    success_count = sum(compare_bic(*pair)[0] for pair in zip(actual[0], expected[0], strict=True))
    return success_count >= 19, f"best BIC no lower on {success_count}"


ROWS["gaussian mixtures on 20 varied sets, up to 1,500 x 12"] = Row(
    lambda: [inputs.simulate_random_mixture(seed) for seed in range(20)],
    lambda matrices: [compute_best_bic(x) for x in matrices],
    {"mclustBIC": run_mclust_on_each},
    compare=compare_bic_per_matrix,
    repeats=1,
)
for model, kind, min_speedup in ("VVV", "full", 5), ("VVI", "diag", 3):
    peer_functions = {
        "sklearn": partial(
            peers.run_em, labels=np.arange(50_000) % 20, covariance_type=kind, iterations=30
        )
    }
    add_row(
        f"30 EM iterations, {model}, k = 20",
        (50_000, 30),
        partial(run_em, model=model),
        peer_functions,
        min_speedup,
        create_input=simulate_interleaved_clusters,
    )


def run_crc_sweeps(data: Any, sweeps: int) -> Any:
    """Run one chain, on one core, with ten split-merge proposals per sweep."""
    model = kernel.ChineseRestaurantModel(data[0], shrinkage=1, shape=0.5)
    return model.sample_chains(kernel.Schedule(1, 1, sweeps)).draws.labels[-1]


def run_imm_sweeps(data: Any, sweeps: int) -> Any:
    schedule = kernel.Schedule(1, 1, sweeps, proposals=5)
    chains = kernel.sample_replicate_mixture(data[0], schedule, floor=0.5, replicates=data[1:])
    return chains.draws.labels[-1]


def run_numba_sweeps(data: Any, sweeps: int) -> Any:
    import gibbs_peer

    return gibbs_peer.run_sweeps(data[0], sweeps, 1)


def compare_draws(actual: Any, expected: Any) -> Agreement:
    """Allow for a chain without split-merge moves, which can leave two clusters merged."""
    rand_index = kernel.compute_pair_scores(actual[0], expected[0])["adjusted_rand"]
    return (
        rand_index > 0.7,
        f"k = {actual[0].max() + 1} and {expected[0].max() + 1}, ARI {rand_index:.2f}",
    )


for shape, k, sweeps in ((400, 20), 15, 2000), ((6_000, 20), 55, 200):
    crc, row_options = (
        partial(run_crc_sweeps, sweeps=sweeps),
        {"compare": compare_draws, "repeats": 7},
    )
    row_options["create_input"] = partial(inputs.simulate_replicates, k=k)
    add_row(
        f"{sweeps} crc sweeps",
        shape,
        crc,
        {"numba": partial(run_numba_sweeps, sweeps=sweeps)},
        **row_options,
    )
    imm = partial(run_imm_sweeps, sweeps=sweeps)
    add_row(f"{sweeps} imm sweeps", shape, imm, {"our crc": crc}, 1 / 3, **row_options)


def fit_numpy_steps(data: gk.Dataset, *, original: bool) -> Any:
    import steps_peer

    return steps_peer.fit_steps(data.values, original=original)["kind"].to_numpy()


def compare_step_kinds(actual: Any, expected: Any) -> Agreement:
    """Allow a few mismatches, since each implementation simulates its null distribution."""
    mismatch_fraction = np.mean(actual[0] != expected[0])
    return mismatch_fraction < 0.005, f"{mismatch_fraction:.2%} of kinds"


for null_model in "calibrated", "original":
    ROWS[f"stepminer with the {null_model} null, 40,000 x 15"] = Row(
        lambda: gk.simulate("steps", genes=13_334, height=3).take(np.arange(40_000)),
        partial(gk.cluster, algorithm="stepminer", null_model=null_model, fdr_shuffles=0),
        {"numpy": partial(fit_numpy_steps, original=null_model == "original")},
        5,
        summarize=lambda output: getattr(output, "tables", {"steps": {"kind": output}})["steps"][
            "kind"
        ],
        compare=compare_step_kinds,
        repeats=15,
    )


def simulate_layers(row_count: int, column_count: int) -> gk.Dataset:
    return gk.simulate("planted_layers", genes=row_count, samples=column_count, height=5)


def compare_layer_recovery(actual: Any, expected: Any) -> Agreement:
    data = simulate_layers(2_000, 50)
    truth = [
        [np.flatnonzero(t[name]) for t in (data.annotations, data.samples)] for name in data.samples
    ]
    score, peer_score = (
        np.mean([kernel.compute_consensus_score(truth, run) for run in runs])
        for runs in (actual, expected)
    )
    return score > peer_score - 0.15, f"mean consensus {score:.2f} and {peer_score:.2f}"


add_row(
    "plaid with biclust's settings",
    (2_000, 50),
    lambda x, seed: gk.cluster(x, "plaid", preset="biclust", seed=seed).layers,
    {"BCPlaid": peers.run_plaid},
    20,
    create_input=lambda *shape: simulate_layers(*shape).values,
    compare=compare_layer_recovery,
    repeats=15,
    is_seeded=True,
)

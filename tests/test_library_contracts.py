"""Behavior that depends on the conventions of scikit-learn, threadpoolctl, filelock and others."""

import errno
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.mixture import BayesianGaussianMixture
from threadpoolctl import threadpool_info, threadpool_limits

import genekin as gk
from genekin.clustering.result import get_fitted_analysis
from genekin.estimators import Clusterer
from genekin.runtime import parallel
from genekin.storage import transaction

VALUES = np.abs(np.random.default_rng(0).normal(size=(30, 8)))
VALUES[:15, :4] += 5


@pytest.mark.parametrize(("seed", "k"), [(0, None), (1, None), (0, 6)])
def test_empty_mixture_components_are_not_clusters(seed, k):
    mixture = BayesianGaussianMixture(
        n_components=6,
        weight_concentration_prior=1e-3,
        covariance_type="spherical",
        random_state=seed,
    )
    result = gk.cluster(VALUES, mixture, k=k)
    assert (result.k, list(result.sizes), result.memberships.shape) == (2, [15, 15], (30, 2))
    assert np.allclose(result.memberships.sum(axis=1), 1)
    assert list(result.memberships.argmax(axis=1) + 1) == list(result.labels)


@pytest.mark.parametrize(("n_jobs", "expected"), [(-1, 4), (-2, 3), (-9, 1), (2, 2)])
def test_negative_n_jobs_counts_back_from_all_cores(n_jobs, expected):
    with parallel.configure_execution(4):
        clusterer = Clusterer(n_clusters=2, n_jobs=n_jobs).fit(VALUES)
    assert get_fitted_analysis(clusterer.result_).threads == expected


def get_blas_thread_counts():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


def test_blas_limit_applies_in_a_second_thread():
    def get_counts_under_limit():
        with parallel.limit_blas_threads():
            return get_blas_thread_counts()

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        if get_blas_thread_counts() != {2}:
            pytest.skip("this BLAS has no thread pool")
        assert get_counts_under_limit() == {1}
        assert pool.submit(get_counts_under_limit).result() == {1}
        assert get_blas_thread_counts() == {2}


@pytest.mark.filterwarnings("ignore:flock")
def test_second_run_waits_without_flock(tmp_path, monkeypatch):
    def reject_flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    def enter_directory():
        with transaction.lock_directory(tmp_path, [], None):
            has_entered.set()

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", reject_flock)
    has_entered = threading.Event()
    with transaction.lock_directory(tmp_path, [], None):
        threading.Thread(target=enter_directory, daemon=True).start()
        assert not has_entered.wait(1)
    assert has_entered.wait(30)


@pytest.mark.parametrize(("length", "is_truncated"), [(32_767, False), (40_000, True)])
def test_workbook_reports_truncated_text(tmp_path, length, is_truncated):
    annotations = pd.DataFrame({"exons": ["short", "x" * length, *["short"] * 28]})
    result = gk.cluster(gk.Dataset.of(VALUES, annotations=annotations), "kmeans", k=2)
    workbook = openpyxl.load_workbook(gk.export(result, tmp_path, "xlsx")[0])
    assert len(workbook["Genes"]["B3"].value) == 32_767
    message = dict(workbook["About"].values).get("Genes", "")
    assert ("exons" in message and "32,767 characters in 1 row: 3" in message) == is_truncated

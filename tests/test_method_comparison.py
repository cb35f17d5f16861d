"""Tests the values of k at which the validator `comparison` compares methods."""

import genekin as gk

METHODS = {"random": {"algorithm": "random"}}


def list_compared_ks(result):
    table = gk.validate(result, "comparison", methods=METHODS, folds=2, table="comparison")
    return sorted(set(table["k"]))


def test_only_unrequested_ks_near_a_level_are_skipped():
    data = gk.simulate("blobs", genes=300, k=15, separation=20)
    result = gk.cluster(data, "auto")
    assert result.k == 15 and {13, 14, 16, 17} <= set(result.ks)
    assert list_compared_ks(result) == sorted(set(result.ks) - {14, 16})
    assert list_compared_ks(gk.cluster(data, "auto", k=[14, 15, 16])) == [14, 15, 16]

//! Imputation of missing values from the k nearest rows (Troyanskaya et al. 2001).

use crate::Rows;
use crate::distance::{self, Metric};
use crate::error::{CancelToken, Result, require};
use crate::nearest::{Neighbour, map_rows, select_nearest};

/// Returns a copy of `rows` in which each missing value of `requested_rows` is the mean of the `k`
/// nearest rows observed in that column, weighted by 1 / distance if `weighted`. A value without
/// any donor row stays NaN.
pub fn impute_knn(
    rows: Rows,
    requested_rows: &[usize],
    k: usize,
    weighted: bool,
    cancel: &CancelToken,
) -> Result<Vec<f64>> {
    require(
        k > 0 && requested_rows.iter().all(|&i| i < rows.row_count()),
        "k must be positive, and each requested row index below the row count",
    )?;
    let k = k.min(rows.row_count());
    // Over the pairwise-complete columns, this is proportional to the root mean square difference.
    let distances = distance::prepare_metric(rows, Metric::Euclidean);
    let imputed_rows = map_rows(&*distances, requested_rows, cancel, |i, row_distances| {
        impute_row(rows, i, row_distances, k, weighted)
    })?;
    let (mut out, column_count) = (rows.values().to_vec(), rows.column_count());
    for (&i, row) in requested_rows.iter().zip(&imputed_rows) {
        out[i * column_count..][..column_count].copy_from_slice(row);
    }
    Ok(out)
}

fn impute_row(rows: Rows, i: usize, row_distances: &[f64], k: usize, weighted: bool) -> Vec<f64> {
    // One candidate list serves every missing column, unless too few candidates are observed in it.
    let candidates = select_nearest(row_distances, 2 * k + 12, |_| true);
    let impute_value = |(column, &value): (usize, &f64)| {
        if !value.is_nan() {
            return value;
        }
        let has_column = |j: usize| !rows.row(j)[column].is_nan();
        let mut donors: Vec<Neighbour> =
            candidates.iter().copied().filter(|n| has_column(n.1)).take(k).collect();
        if donors.len() < k {
            donors = select_nearest(row_distances, k, has_column);
        }
        let has_exact_match = donors.first().is_some_and(|donor| donor.0 == 0.0);
        let compute_weight = |d: f64| match (weighted, has_exact_match) {
            (false, _) => 1.0,
            (true, true) => f64::from(d == 0.0),
            (true, false) => d.recip(),
        };
        let total_weight: f64 = donors.iter().map(|&(d, _)| compute_weight(d)).sum();
        donors.iter().map(|&(d, j)| compute_weight(d) * rows.row(j)[column]).sum::<f64>()
            / total_weight
    };
    rows.row(i).iter().enumerate().map(impute_value).collect()
}

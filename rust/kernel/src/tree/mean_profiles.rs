//! Centroid linkage as in Eisen et al. 1998: the correlation between the clusters' mean profiles.

use super::matrix::{Clusters, UpdateRule};
use super::merges::{Merge, number_merges};
use crate::Rows;
use crate::distance::{CANCELLATION_THRESHOLD, Metric, PairMetric};
use crate::error::{CancelToken, Error, Result};

/// Builds the tree from `rows` and their `condensed` distances, which it overwrites. `weights` has
/// one weight per column. Each column of a mean profile is over the rows observed in it.
pub fn from_mean_profiles(
    rows: Rows,
    weights: &[f64],
    metric: Metric,
    condensed: &mut [f64],
    cancel: &CancelToken,
) -> Result<Vec<Merge>> {
    let Metric::Correlation { centred, absolute } = metric else {
        return Err(Error::Invalid("mean profiles are compared by a correlation".into()));
    };
    let is_linear = !absolute && !rows.has_missing() && weights.iter().all(|&w| w == 1.0);
    let means = MeanProfiles {
        pair_metric: PairMetric::new(metric, weights, rows)?,
        centred,
        column_count: rows.column_count(),
        values: rows.values().to_vec(),
        counts: rows.values().iter().map(|v| u32::from(!v.is_nan())).collect(),
        norms: is_linear.then(|| rows.iter().map(|row| [compute_norm(row, centred); 2]).collect()),
        norm_ratios: None,
    };
    let clusters = Clusters::new(condensed, rows.row_count(), false, cancel)?;
    Ok(number_merges(&clusters.merge_all(cancel, means)?))
}

/// Returns the norm of `row`, about its mean if `centred`.
fn compute_norm(row: &[f64], centred: bool) -> f64 {
    let mean = if centred { row.iter().sum::<f64>() / row.len() as f64 } else { 0.0 };
    row.iter().map(|v| (v - mean) * (v - mean)).sum::<f64>().sqrt()
}

struct MeanProfiles<'a> {
    pair_metric: PairMetric<'a>,
    centred: bool,
    column_count: usize,
    values: Vec<f64>,
    counts: Vec<u32>,
    /// For each cluster: the norm of the sum of its rows, and the sum of their norms. Without
    /// missing values, a union's correlation is the sum of its parts', each times that part's norm
    /// over the union's.
    norms: Option<Vec<[f64; 2]>>,
    /// Those two ratios for the last union; `None` if its rows cancel too much.
    norm_ratios: Option<[f64; 2]>,
}

impl UpdateRule for MeanProfiles<'_> {
    fn record_merge(&mut self, a: usize, b: usize) {
        let (target_range, other) =
            (a * self.column_count..(a + 1) * self.column_count, b * self.column_count..);
        for (to, from) in target_range.clone().zip(other) {
            let (old, new) = (self.values[to], self.values[from]);
            if new.is_nan() {
                continue;
            }
            self.counts[to] += self.counts[from];
            let fraction = f64::from(self.counts[from]) / f64::from(self.counts[to]);
            self.values[to] = if old.is_nan() { new } else { old + fraction * (new - old) };
        }
        if let Some(norms) = &mut self.norms {
            let ([norm_a, norm_sum_a], [norm_b, norm_sum_b]) = (norms[a], norms[b]);
            let union_norm = f64::from(self.counts[target_range.start])
                * compute_norm(&self.values[target_range], self.centred);
            norms[a] = [union_norm, norm_sum_a + norm_sum_b];
            self.norm_ratios = (union_norm > CANCELLATION_THRESHOLD * (norm_sum_a + norm_sum_b))
                .then(|| [norm_a / union_norm, norm_b / union_norm]);
        }
    }

    #[inline(always)]
    fn compute_union_distance(
        &self,
        a: usize,
        other: usize,
        [to_a, to_b, _]: [f64; 3],
        _: [f64; 3],
    ) -> f64 {
        if let Some([i, j]) = self.norm_ratios {
            return (1.0 - i * (1.0 - to_a) - j * (1.0 - to_b)).clamp(0.0, 2.0);
        }
        let rows = Rows::from_validated(&self.values, self.column_count);
        let distance = self.pair_metric.compute_distance(rows.row(a), rows.row(other));
        // Opposite rows have a constant mean, whose correlation is taken as 0.
        if distance.is_nan() { 1.0 } else { distance }
    }
}

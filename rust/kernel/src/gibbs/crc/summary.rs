//! The reported statistics of a partition, from the observed values alone.

use super::Data;
use super::conjugate::{ColumnSums, add_row};
use crate::error::{CancelToken, Result, require};
use crate::lanes::{Lanes, as_scalars};
use crate::tree::{self, Merge};
use rayon::prelude::*;

const MAX_ALIGNMENT_ROUNDS: usize = 20;

pub struct Summary {
    /// Each row's most probable variant, given its cluster.
    pub variants: Vec<i32>,
    /// Rows x clusters: the probability of each assignment. For a singleton, its cluster counts as
    /// a new one.
    pub memberships: Vec<f64>,
    /// For each cluster: the log likelihood ratio, per row, of one cluster to all singletons.
    pub tightness: Vec<f64>,
    /// Clusters x columns: the mean of the aligned rows.
    pub profiles: Vec<f64>,
    /// A condensed matrix over the clusters: the log likelihood ratio of separate to pooled.
    pub distances: Vec<f64>,
    pub dendrogram: Vec<Merge>,
}

impl Data {
    /// Summarises `labels`, which run from 0 with none unused. Each row's variant is optimised from
    /// its entry of `variants`.
    pub fn summarise(
        &self,
        labels: &[usize],
        mut variants: Vec<usize>,
        concentration: f64,
        cancel: &CancelToken,
    ) -> Result<Summary> {
        let row_count = self.row_count();
        let is_valid = |values: &[usize], limit| {
            values.len() == row_count && values.iter().all(|&value| value < limit)
        };
        require(is_valid(labels, row_count), "each row needs a label")?;
        require(is_valid(&variants, self.variant_count()), "each row needs a variant")?;
        let mut aligned = self.align_rows(&variants);
        let k = labels.iter().max().map_or(0, |last| last + 1);
        let empty = vec![ColumnSums::default(); aligned.row_length()];
        let (mut sums, mut sizes) = (vec![empty.clone(); k], vec![0.0; k]);
        for (row, &label) in labels.iter().enumerate() {
            add_row(&mut sums[label], &aligned[row], 1.0);
            sizes[label] += 1.0;
        }
        require(!sizes.contains(&0.0), "a cluster is empty")?;

        let mut changed = self.variant_count() > 1;
        for _ in 0..MAX_ALIGNMENT_ROUNDS {
            if !std::mem::take(&mut changed) {
                break;
            }
            for (row, &label) in labels.iter().enumerate() {
                cancel.check()?;
                add_row(&mut sums[label], &aligned[row], -1.0);
                let variant_rows = self.align_all_variants(row);
                let log_marginals: Vec<f64> =
                    self.score_variants(&sums[label], row, &variant_rows).collect();
                for variant in 0..log_marginals.len() {
                    if log_marginals[variant] > log_marginals[variants[row]] + 1e-6 {
                        (variants[row], changed) = (variant, true);
                    }
                }
                aligned[row].copy_from_slice(&variant_rows[variants[row]]);
                add_row(&mut sums[label], &aligned[row], 1.0);
            }
        }

        let cluster_log_marginals: Vec<f64> =
            sums.iter().map(|sums| self.log_marginal(sums)).collect();
        let mut memberships = vec![0.0; row_count * k];
        memberships.par_chunks_mut(k).enumerate().try_for_each(|(row, probabilities)| {
            let (row_label, variant_rows, mut other_sums) =
                (labels[row], self.align_all_variants(row), sums[labels[row]].clone());
            add_row(&mut other_sums, &aligned[row], -1.0);
            let compute_log_weight = |sums: &[ColumnSums], log_marginal: f64, size: f64| {
                size.ln() + log_sum_exp(self.score_variants(sums, row, &variant_rows))
                    - log_marginal
            };
            let new_cluster_weight = compute_log_weight(&empty, 0.0, concentration);
            for (c, probability) in
                probabilities.iter_mut().enumerate().filter(|pair| pair.0 != row_label)
            {
                *probability = compute_log_weight(&sums[c], cluster_log_marginals[c], sizes[c]);
            }
            probabilities[row_label] = compute_log_weight(
                &other_sums,
                self.log_marginal(&other_sums),
                sizes[row_label] - 1.0,
            );
            let total = log_sum_exp(probabilities.iter().copied().chain([new_cluster_weight]));
            if sizes[row_label] == 1.0 {
                probabilities[row_label] = new_cluster_weight;
            }
            probabilities
                .iter_mut()
                .for_each(|probability| *probability = (*probability - total).exp());
            cancel.check()
        })?;

        let mut gains = cluster_log_marginals.clone();
        for (row, &label) in labels.iter().enumerate() {
            gains[label] -= self.prior.log_marginal(empty.len(), |index| {
                empty[index].with_values(aligned[row][index], 1.0)
            });
        }
        let tightness = gains.iter().zip(&sizes);
        let profiles = sums.iter().flat_map(|sums| {
            let means: Vec<Lanes> = sums.iter().map(|sums| sums.sum / sums.count).collect();
            as_scalars(&means)[..self.window_length()].to_vec()
        });
        let profiles = profiles.collect();
        let (distances, dendrogram) =
            self.build_dendrogram(sums.into_iter().zip(cluster_log_marginals).collect(), cancel)?;
        Ok(Summary {
            variants: variants.iter().map(|&variant| variant as i32).collect(),
            memberships,
            tightness: tightness.map(|(gain, &n)| if n > 1.0 { gain / n } else { 0.0 }).collect(),
            profiles,
            distances,
            dendrogram,
        })
    }

    /// Returns the condensed distances and the tree of `clusters`, each a pair of sums and a log
    /// marginal likelihood.
    fn build_dendrogram(
        &self,
        clusters: Vec<(Vec<ColumnSums>, f64)>,
        cancel: &CancelToken,
    ) -> Result<(Vec<f64>, Vec<Merge>)> {
        type Cluster = (Vec<ColumnSums>, f64);
        let compute_pooled = |a: &Cluster, b: &Cluster| {
            self.prior.log_marginal(a.0.len(), |index| a.0[index].combine(b.0[index]))
        };
        let compute_distance = |a: &Cluster, b: &Cluster| a.1 + b.1 - compute_pooled(a, b);
        let merge_clusters = |a: &Cluster, b: &Cluster| {
            (a.0.iter().zip(&b.0).map(|(a, &b)| a.combine(b)).collect(), compute_pooled(a, b))
        };
        let mut distances = vec![0.0; clusters.len() * (clusters.len() - 1) / 2];
        tree::fill_pair_costs(&clusters, compute_distance, &mut distances, cancel)?;
        let merges = tree::build_pooled_tree(
            clusters,
            compute_distance,
            merge_clusters,
            &mut distances.clone(),
            cancel,
        )?;
        Ok((distances, merges))
    }

    /// Returns `row` aligned by each variant.
    fn align_all_variants(&self, row: usize) -> Vec<Vec<Lanes>> {
        let align_variant = |variant| {
            let mut variant_row = self.create_missing_row();
            self.align_row(row, variant, &mut variant_row);
            variant_row
        };
        (0..self.variant_count()).map(align_variant).collect()
    }

    /// Yields, for each of `variant_rows`, the log marginal likelihood of the cluster with it, plus
    /// the log density of the values outside its window.
    fn score_variants(
        &self,
        sums: &[ColumnSums],
        row: usize,
        variant_rows: &[Vec<Lanes>],
    ) -> impl Iterator<Item = f64> {
        variant_rows.iter().enumerate().map(move |(variant, variant_row)| {
            self.prior
                .log_marginal(sums.len(), |index| sums[index].with_values(variant_row[index], 1.0))
                + self.outside_log_density(row, variant)
        })
    }
}

fn log_sum_exp(logs: impl Iterator<Item = f64>) -> f64 {
    let sum = |a: f64, b: f64| a.max(b) + (-(a - b).abs()).exp().ln_1p();
    logs.filter(|v| v.is_finite()).reduce(sum).unwrap_or(f64::NEG_INFINITY)
}

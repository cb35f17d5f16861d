//! Products of a sparse matrix X of samples x genes, for principal components.

mod gram;

use super::SparseView;
use crate::error::{CancelToken, Result, require};
use crate::simd::run_vectorized;

pub use gram::compute_gram;

/// Writes X `weights` to `output`, which must be zeroed. Both are row-major.
pub fn multiply(
    view: &SparseView,
    weights: &[f64],
    column_count: usize,
    output: &mut [f64],
    cancel: &CancelToken,
) -> Result<()> {
    require(
        weights.len() == view.gene_count() * column_count,
        "weights needs a row for each gene",
    )?;
    require(
        output.len() == view.sample_count() * column_count,
        "output needs a row for each sample",
    )?;
    let fill_row = |genes: &[u32], values: &[f64], row: &mut [f64]| {
        run_vectorized(
            #[inline(always)]
            || {
                for (&gene, value) in genes.iter().zip(values) {
                    let gene_weights = &weights[gene as usize * column_count..][..column_count];
                    for (sum, weight) in row.iter_mut().zip(gene_weights) {
                        *sum += value * weight;
                    }
                }
            },
        );
    };
    view.map_rows(output, fill_row, cancel)
}

/// Returns X'X `vector`, in one pass and without the Gram matrix.
pub fn multiply_gram(view: &SparseView, vector: &[f64], cancel: &CancelToken) -> Result<Vec<f64>> {
    require(vector.len() == view.gene_count(), "vector needs an element for each gene")?;
    let add_row = |sums: &mut Vec<f64>, _, genes: &[u32], values: &[f64]| {
        let entries = || genes.iter().map(|&gene| gene as usize).zip(values);
        let score: f64 = entries().map(|(gene, value)| vector[gene] * value).sum();
        entries().for_each(|(gene, value)| sums[gene] += score * value);
    };
    let partitions = view.fold_partitions(|| vec![0.0; vector.len()], add_row, cancel)?;
    Ok((0..vector.len()).map(|gene| partitions.iter().map(|sums| sums[gene]).sum()).collect())
}

/// Writes X to `output`, which must be zeroed and is row-major.
pub fn fill_dense(view: &SparseView, output: &mut [f64], cancel: &CancelToken) -> Result<()> {
    let size = view.sample_count() * view.gene_count();
    require(output.len() == size, "output must be samples x genes")?;
    let fill_row = |genes: &[u32], values: &[f64], row: &mut [f64]| {
        genes.iter().zip(values).for_each(|(&gene, &value)| row[gene as usize] = value);
    };
    view.map_rows(output, fill_row, cancel)
}

//! Statistics of each gene and of each sample, including the implicit zeros.

use super::{RowBuffer, SparseView};
use crate::error::{CancelToken, Result};

/// Reduces each gene's nonzero values, starting from its entry of `initial` in each partition.
fn reduce_genes<T: Copy + Send + Sync>(
    view: &SparseView,
    initial: &[T],
    add_value: impl Fn(&mut T, f64) + Sync,
    merge: impl Fn(T, T) -> T,
    cancel: &CancelToken,
) -> Result<Vec<T>> {
    let add_row = |states: &mut Vec<T>, _, genes: &[u32], values: &[f64]| {
        let states = states.as_mut_slice();
        for (&gene, &value) in genes.iter().zip(values) {
            add_value(&mut states[gene as usize], value);
        }
    };
    let partitions = view.fold_partitions(|| initial.to_vec(), add_row, cancel)?;
    let merge_gene = |gene: usize| {
        partitions[1..].iter().fold(partitions[0][gene], |state, other| merge(state, other[gene]))
    };
    Ok((0..view.gene_count()).map(merge_gene).collect())
}

/// Returns each gene's number of nonzero values, mean, and sum of squared deviations.
pub fn compute_gene_moments(view: &SparseView, cancel: &CancelToken) -> Result<Vec<[f64; 3]>> {
    // Subtracting the first sample avoids cancellation, and gives a constant gene exactly 0.
    let mut initial = vec![[0.0; 4]; view.gene_count()];
    if view.sample_count() > 0 {
        let mut buffer = RowBuffer::default();
        let (genes, values) = view.read_row(0, &mut buffer);
        genes.iter().zip(values).for_each(|(&gene, &value)| initial[gene as usize][3] = value);
    }
    let add_value = |[count, sum, squares, shift]: &mut [f64; 4], value: f64| {
        let deviation = value - *shift;
        *count += 1.0;
        *sum += deviation;
        *squares += deviation * deviation;
    };
    let merge = |a: [f64; 4], b: [f64; 4]| [a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3]];
    let sample_count = view.sample_count() as f64;
    let add_zeros = |[count, sum, squares, shift]: [f64; 4]| {
        let zero_count = sample_count - count;
        let (sum, squares) = (sum - zero_count * shift, squares + zero_count * shift * shift);
        [count, shift + sum / sample_count, (squares - sum * sum / sample_count).max(0.0)]
    };
    Ok(reduce_genes(view, &initial, add_value, merge, cancel)?.into_iter().map(add_zeros).collect())
}

/// Returns each gene's minimum and maximum.
pub fn compute_gene_ranges(view: &SparseView, cancel: &CancelToken) -> Result<Vec<[f64; 2]>> {
    let merge = |a: [f64; 3], b: [f64; 3]| [a[0].min(b[0]), a[1].max(b[1]), a[2] + b[2]];
    let initial = vec![[f64::INFINITY, f64::NEG_INFINITY, 0.0]; view.gene_count()];
    let add_value = |state: &mut [f64; 3], value| *state = merge(*state, [value, value, 1.0]);
    let add_zeros = |[minimum, maximum, count]: [f64; 3]| {
        if count < view.sample_count() as f64 {
            [minimum.min(0.0), maximum.max(0.0)]
        } else {
            [minimum, maximum]
        }
    };
    Ok(reduce_genes(view, &initial, add_value, merge, cancel)?.into_iter().map(add_zeros).collect())
}

/// Returns, for each gene, the number of samples whose value is at least `level`.
pub fn count_at_least(view: &SparseView, level: f64, cancel: &CancelToken) -> Result<Vec<i64>> {
    // If zeros pass, the values that fail are counted instead.
    let do_zeros_pass = level <= 0.0;
    let add_value = |count: &mut u32, value| *count += u32::from((value >= level) != do_zeros_pass);
    let counts = reduce_genes(view, &vec![0; view.gene_count()], add_value, |a, b| a + b, cancel)?;
    let sample_count = view.sample_count() as i64;
    let to_passing_count =
        |count| if do_zeros_pass { sample_count - i64::from(count) } else { i64::from(count) };
    Ok(counts.into_iter().map(to_passing_count).collect())
}

/// Returns each sample's total and its number of nonzero values.
pub fn compute_sample_totals(view: &SparseView, cancel: &CancelToken) -> Result<Vec<[f64; 2]>> {
    let mut totals = vec![[0.0; 2]; view.sample_count()];
    let fill_row = |_: &[u32], values: &[f64], row: &mut [[f64; 2]]| {
        row[0] = [crate::simd::sum_pairs(values, values, |value, _| value), values.len() as f64];
    };
    view.map_rows(&mut totals, fill_row, cancel)?;
    Ok(totals)
}

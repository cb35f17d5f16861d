//! Transposes a sparse matrix in batches of genes, so that no full copy of it is needed.

use super::ranks::{Entry, GeneRanker};
use super::{GeneSums, SampleGroups, allocate_sums};
use crate::error::{CancelToken, Result, require};
use crate::sparse::SparseView;
use rayon::prelude::*;
use std::ops::Range;

/// The entries of a batch, per sample. Each batch visits every row, so a batch size that is
/// proportional to the number of rows keeps the total time linear.
const BATCH_ENTRIES_PER_SAMPLE: usize = 24;
const MIN_BATCH_ENTRY_COUNT: usize = 1 << 21;
const MIN_BLOCK_SIZE: usize = 2048;
const MAX_BLOCK_COUNT: usize = 256;

/// Consecutive samples, whose entries one task transposes.
struct SampleBlock {
    samples: Range<usize>,
    /// For each sample, the number of stored entries that earlier batches have read.
    cursors: Vec<u32>,
    /// The number of entries before each stored column, and the total.
    offsets: Vec<usize>,
    /// The entries of the current batch, by column.
    entries: Vec<Entry>,
}

impl SampleBlock {
    fn new(view: &SparseView, samples: Range<usize>) -> Self {
        let mut offsets = vec![0usize; view.gene_map().len() + 1];
        let column_count = view.gene_map().len();
        let mut cursors = vec![0; samples.len()];
        view.scan_columns(samples.clone(), &mut cursors, 0..column_count, |_, column, _| {
            offsets[column + 1] += 1;
        });
        cursors.fill(0);
        (0..column_count).for_each(|column| offsets[column + 1] += offsets[column]);
        Self { samples, cursors, offsets, entries: vec![] }
    }

    fn load_batch(&mut self, view: &SparseView, columns: Range<usize>, groups: &SampleGroups) {
        let base = self.offsets[columns.start];
        let mut next_indices: Vec<_> =
            self.offsets[columns.clone()].iter().map(|offset| offset - base).collect();
        let entry_count = self.offsets[columns.end] - base;
        // A block that kept the capacity of its largest batch could exceed the memory estimate.
        if self.entries.capacity() > entry_count + entry_count / 4 {
            self.entries.truncate(entry_count);
            self.entries.shrink_to_fit();
        }
        self.entries.reserve_exact(entry_count.saturating_sub(self.entries.len()));
        self.entries.resize(entry_count, Entry::default());
        let (entries, first_column) = (&mut self.entries[..], columns.start);
        let store_entry = |sample: usize, column: usize, value| {
            let index = &mut next_indices[column - first_column];
            entries[*index] = Entry { value, group: groups.group_by_sample[sample] };
            *index += 1;
        };
        view.scan_columns(self.samples.clone(), &mut self.cursors, columns, store_entry);
    }

    fn get_entries(&self, first_column: usize, column: usize) -> &[Entry] {
        let base = self.offsets[first_column];
        &self.entries[self.offsets[column] - base..self.offsets[column + 1] - base]
    }
}

/// Returns the sums of each retained gene of `view`, like [`super::sum_dense_genes`].
pub fn sum_sparse_genes(
    view: &SparseView,
    groups: &SampleGroups,
    cancel: &CancelToken,
) -> Result<Vec<f64>> {
    let (sample_count, gene_map) = (view.sample_count(), view.gene_map());
    require(sample_count == groups.group_by_sample.len(), "each sample needs one label")?;
    let block_size = sample_count.div_ceil(MAX_BLOCK_COUNT).max(MIN_BLOCK_SIZE);
    let mut blocks = (0..sample_count)
        .into_par_iter()
        .step_by(block_size)
        .map(|start| {
            cancel.check()?;
            Ok(SampleBlock::new(view, start..sample_count.min(start + block_size)))
        })
        .collect::<Result<Vec<_>>>()?;

    let set_count = groups.set_count;
    let mut sums = allocate_sums(view.gene_count(), groups);
    let mut sums_by_gene: Vec<_> = bytemuck::cast_slice_mut::<f64, GeneSums>(&mut sums)
        .chunks_mut(set_count)
        .map(Some)
        .collect();
    let max_entry_count = MIN_BATCH_ENTRY_COUNT.max(BATCH_ENTRIES_PER_SAMPLE * sample_count);
    for columns in split_columns(&blocks, gene_map.len(), max_entry_count) {
        blocks.par_iter_mut().try_for_each(|block| {
            block.load_batch(view, columns.clone(), groups);
            cancel.check()
        })?;
        let genes: Vec<_> = columns
            .clone()
            .filter_map(|column| {
                let gene = usize::try_from(gene_map[column]).ok()?;
                Some((column, sums_by_gene[gene].take()?))
            })
            .collect();
        genes.into_par_iter().try_for_each_init(
            GeneRanker::default,
            |ranker, (column, gene_sums)| {
                let parts: Vec<_> =
                    blocks.iter().map(|block| block.get_entries(columns.start, column)).collect();
                ranker.sum_gene(&parts, groups, |value| view.transform_scaled(value), gene_sums);
                cancel.check()
            },
        )?;
    }
    Ok(sums)
}

/// Splits the columns into ranges of at most `max_entry_count` entries, or of one column.
fn split_columns(
    blocks: &[SampleBlock],
    column_count: usize,
    max_entry_count: usize,
) -> Vec<Range<usize>> {
    let offsets: Vec<usize> = (0..=column_count)
        .map(|column| blocks.iter().map(|block| block.offsets[column]).sum())
        .collect();
    let (mut ranges, mut start) = (vec![], 0);
    while start < column_count {
        let end = offsets.partition_point(|&offset| offset <= offsets[start] + max_entry_count) - 1;
        ranges.push(start..end.max(start + 1));
        start = end.max(start + 1);
    }
    ranges
}

//! Sums each gene's values and ranks by cluster, from which the AUC, the means and the detection
//! rates of marker genes follow.
//!
//! A gene's nonzero values are sorted once for all labellings. Its zeros are one tied block, so the
//! cost is proportional to the number of nonzero values.

mod ranks;
mod sparse;

use crate::error::{CancelToken, Result, require};
use crate::rows::Rows;
use ranks::{Entry, GeneRanker};
use rayon::prelude::*;
pub use sparse::sum_sparse_genes;

/// Sums over the observed values of one gene in a set of samples.
#[derive(Debug, Clone, Copy, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct GeneSums {
    pub observed_count: f64,
    pub positive_count: f64,
    pub value_sum: f64,
    /// Ranks count from 1 over all samples, and tied values have their mean rank.
    pub rank_sum: f64,
}

impl GeneSums {
    fn add(&mut self, other: &Self) {
        self.observed_count += other.observed_count;
        self.positive_count += other.positive_count;
        self.value_sum += other.value_sum;
        self.rank_sum += other.rank_sum;
    }
}

/// Several labellings of the samples, reduced to the groups of samples that no labelling separates.
pub struct SampleGroups {
    group_by_sample: Vec<u32>,
    group_sizes: Vec<f64>,
    /// Pairs of a group and the index of a cluster that contains it.
    memberships: Vec<(u32, u32)>,
    /// The number of clusters of all labellings, plus 1 for the set of all samples.
    set_count: usize,
}

impl SampleGroups {
    /// The labels of `labellings[i]` are below `cluster_counts[i]`, and -1 is no cluster.
    pub fn new(labellings: &[&[i32]], cluster_counts: &[usize]) -> Result<Self> {
        require(labellings.len() == cluster_counts.len(), "each labeling needs a cluster count")?;
        let sample_count = labellings.first().map_or(0, |labels| labels.len());
        require(sample_count > 0, "the labelings are empty")?;
        let mut group_by_sample = vec![0u32; sample_count];
        let mut representatives = vec![];
        for (labels, &cluster_count) in labellings.iter().zip(cluster_counts) {
            require(labels.len() == sample_count, "the labelings differ in length")?;
            let is_valid = |&label: &i32| (-1..cluster_count as i64).contains(&label.into());
            require(labels.iter().all(is_valid), "a label is outside the range -1..k")?;
            let mut refined_groups = std::collections::HashMap::new();
            representatives.clear();
            for (sample, (group, &label)) in group_by_sample.iter_mut().zip(*labels).enumerate() {
                *group = *refined_groups.entry((*group, label)).or_insert_with(|| {
                    representatives.push(sample);
                    representatives.len() as u32 - 1
                });
            }
        }
        let mut group_sizes = vec![0.0; representatives.len()];
        group_by_sample.iter().for_each(|&group| group_sizes[group as usize] += 1.0);

        // Groups are added in the order of their labels, so that the sample order changes no sum.
        let mut groups: Vec<u32> = (0..representatives.len() as u32).collect();
        let get_labels = |group: u32| {
            let sample = representatives[group as usize];
            labellings.iter().map(move |labels| labels[sample])
        };
        groups.sort_unstable_by(|&a, &b| get_labels(a).cmp(get_labels(b)));
        let total_index = cluster_counts.iter().sum::<usize>();
        let mut memberships = vec![];
        for group in groups {
            let mut offset = 0;
            for (label, &cluster_count) in get_labels(group).zip(cluster_counts) {
                if label >= 0 {
                    memberships.push((group, offset + label as u32));
                }
                offset += cluster_count as u32;
            }
            memberships.push((group, total_index as u32));
        }
        Ok(Self { group_by_sample, group_sizes, memberships, set_count: total_index + 1 })
    }
}

/// Returns zeros for the flattened [`GeneSums`] of each gene and each set of samples.
fn allocate_sums(gene_count: usize, groups: &SampleGroups) -> Vec<f64> {
    vec![0.0; gene_count * groups.set_count * (size_of::<GeneSums>() / size_of::<f64>())]
}

/// Returns, for each row of `genes`, the flattened sums of each cluster and then of all samples.
pub fn sum_dense_genes(
    genes: Rows,
    groups: &SampleGroups,
    cancel: &CancelToken,
) -> Result<Vec<f64>> {
    let sample_count = groups.group_by_sample.len();
    require(genes.column_count() == sample_count, "each sample needs one label")?;
    let mut sums = allocate_sums(genes.row_count(), groups);
    bytemuck::cast_slice_mut::<f64, GeneSums>(&mut sums)
        .par_chunks_mut(groups.set_count)
        .enumerate()
        .try_for_each_init(
            || (GeneRanker::default(), Vec::<Entry>::new()),
            |(ranker, entries), (gene, gene_sums)| {
                cancel.check()?;
                entries.clear();
                let pairs = genes.row(gene).iter().zip(&groups.group_by_sample);
                entries.extend(
                    pairs
                        .filter(|pair| *pair.0 != 0.0)
                        .map(|(&value, &group)| Entry { value, group }),
                );
                ranker.sum_gene(&[entries.as_slice()], groups, |value| value, gene_sums);
                Ok(())
            },
        )?;
    Ok(sums)
}

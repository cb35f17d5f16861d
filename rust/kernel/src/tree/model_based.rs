//! mclust's model-based tree (Fraley 1998), from which it initializes EM.
//!
//! A cluster of `m` rows with the scatter matrix `W` costs `m ln(det(W / m) + (tr W + alpha) / m)`,
//! and the pair whose union adds the minimum cost is merged. These costs can decrease from merge to
//! merge.

use super::Merge;
use super::matrix::UpdateRule;
use super::pooling::merge_by_signed_costs;
use crate::Rows;
use crate::distance::{require_condensed, split_rows};
use crate::error::{CancelToken, Result, require};
use crate::lanes::{Grid, LANES, Lanes, as_scalars};
use crate::simd::{any, run_vectorized};
use rayon::prelude::*;

/// With more columns the determinant is far below the precision of the trace, and is omitted.
const MAX_DETERMINANT_COLUMNS: usize = 64;

/// Builds the tree of centred `rows`. `buffer` needs one value for each pair of rows.
pub fn build_model_based_tree(
    rows: Rows,
    buffer: &mut [f64],
    cancel: &CancelToken,
) -> Result<Vec<Merge>> {
    require(!rows.has_missing(), "a model-based tree does not support missing values")?;
    let row_count = rows.row_count();
    require_condensed(buffer, row_count)?;
    let groups = Groups::from_rows(rows);
    split_rows(buffer, row_count).into_par_iter().enumerate().try_for_each_init(
        Vec::new,
        |costs, (a, out)| {
            groups.compute_merge_costs(a, (a + 1) / LANES, costs);
            out.copy_from_slice(&as_scalars(costs)[a + 1..row_count]);
            cancel.check()
        },
    )?;
    merge_by_signed_costs(groups, row_count, buffer, cancel)
}

struct Group {
    first_row: usize,
    mean: Vec<f64>,
    size: f64,
    trace: f64,
    /// The scatter matrix, row-major; empty while it is 0, or if the determinant is omitted.
    scatter: Vec<f64>,
    cost: f64,
}

/// The remaining groups. They are stored contiguously and also transposed, so that one group is
/// compared with eight others at once.
struct Groups {
    alpha: f64,
    groups: Vec<Group>,
    /// The index in `groups` of each group, by its first row.
    indices: Vec<usize>,
    /// Indexed by block of eight groups: the size, the trace, the cost, and then the mean.
    blocks: Grid,
    /// The cost of merging the last union with each of `groups`.
    union_costs: Vec<Lanes>,
}

impl Groups {
    fn from_rows(rows: Rows) -> Self {
        let alpha = rows.values().iter().map(|v| v * v).sum::<f64>() / rows.values().len() as f64;
        let create_group = |(first_row, row): (usize, &[f64])| Group {
            first_row,
            mean: row.to_vec(),
            size: 1.0,
            trace: 0.0,
            scatter: Vec::new(),
            cost: alpha.ln(),
        };
        let mut groups = Self {
            alpha,
            groups: rows.iter().enumerate().map(create_group).collect(),
            indices: vec![0; rows.row_count()],
            blocks: Grid::new(
                rows.row_count().div_ceil(LANES),
                3 + rows.column_count(),
                Lanes::ONE,
            ),
            union_costs: Vec::new(),
        };
        (0..rows.row_count()).for_each(|index| groups.store_group(index));
        groups
    }

    /// Updates `indices` and `blocks` from the group at `index`.
    fn store_group(&mut self, index: usize) {
        let group = &self.groups[index];
        self.indices[group.first_row] = index;
        let values = [&group.size, &group.trace, &group.cost].into_iter().chain(&group.mean);
        for (vector, &value) in self.blocks[index / LANES].iter_mut().zip(values) {
            vector.0[index % LANES] = value;
        }
    }

    /// Writes the cost increase of merging the group at `index` with each group from `first_block`
    /// on to the same blocks of `out`.
    fn compute_merge_costs(&self, index: usize, first_block: usize, out: &mut Vec<Lanes>) {
        out.resize(self.groups.len().div_ceil(LANES), Lanes::ZERO);
        run_vectorized(
            #[inline(always)]
            || {
                // Each step has a long dependency chain. One loop per step overlaps the blocks.
                let group = &self.groups[index];
                let out = &mut out[first_block..];
                for (block_index, out) in (first_block..).zip(&mut *out) {
                    *out = self.compute_union_traces(index, block_index).force_vector();
                }
                for (block_index, out) in (first_block..).zip(&mut *out) {
                    *out = self.compute_union_variances(index, block_index, *out).force_vector();
                }
                for (block_index, out) in (first_block..).zip(out) {
                    let union_costs = self.compute_union_costs(index, block_index, *out);
                    *out = union_costs - (self.blocks[block_index][2] + group.cost);
                }
            },
        )
    }

    /// Returns the trace of the union of the group at `index` with each group of a block.
    #[inline(always)]
    fn compute_union_traces(&self, index: usize, block_index: usize) -> Lanes {
        let (group, block) = (&self.groups[index], &self.blocks[block_index]);
        let mut squares = Lanes::ZERO;
        for (&means, &mean) in block[3..].iter().zip(&group.mean) {
            squares = squares + (means - mean).squared();
        }
        let sizes = block[0] + group.size;
        block[1] + group.trace + block[0] * group.size / sizes * squares.force_vector()
    }

    /// Returns the argument of the logarithm in the cost of each of those unions.
    #[inline(always)]
    fn compute_union_variances(&self, index: usize, block_index: usize, traces: Lanes) -> Lanes {
        let group = &self.groups[index];
        let (column_count, sizes) = (group.mean.len(), self.blocks[block_index][0] + group.size);
        let mut variances = ((traces + self.alpha) / sizes).force_vector();
        // A union with no more rows than columns has the determinant 0.
        if column_count <= MAX_DETERMINANT_COLUMNS
            && any(sizes.0, |size| size > column_count as f64)
        {
            // The determinant is at most that of a sphere with the same trace, which is seldom
            // significant.
            let bounds = compute_power(traces / (sizes * column_count as f64), column_count);
            let margins = (bounds - variances * f64::EPSILON)
                .zip(sizes, |margin, size| if size > column_count as f64 { margin } else { 0.0 });
            if margins.clamp_min(0.0).sum() > 0.0 {
                self.add_determinants(index, block_index, &margins, &mut variances);
            }
        }
        variances
    }

    #[inline(always)]
    fn compute_union_costs(&self, index: usize, block_index: usize, variances: Lanes) -> Lanes {
        let sizes = self.blocks[block_index][0] + self.groups[index].size;
        (sizes * variances.force_vector().ln()).force_vector()
    }

    /// Adds the determinant of each union in a block to `variances`, where `margins` is positive.
    #[inline(never)]
    fn add_determinants(
        &self,
        index: usize,
        block_index: usize,
        margins: &Lanes,
        variances: &mut Lanes,
    ) {
        let group = &self.groups[index];
        for (lane, other) in self.groups[block_index * LANES..].iter().take(LANES).enumerate() {
            if margins.0[lane] > 0.0 {
                let mut scatter = compute_joint_scatter(group, other);
                variances.0[lane] +=
                    compute_determinant(&mut scatter, group.mean.len(), group.size + other.size);
            }
        }
    }
}

impl UpdateRule for Groups {
    fn record_merge(&mut self, a: usize, b: usize) {
        let removed_index = self.indices[b];
        let (index, block_index) = (self.indices[a], removed_index / LANES);
        let traces = self.compute_union_traces(index, block_index);
        let variances = self.compute_union_variances(index, block_index, traces);
        let costs = self.compute_union_costs(index, block_index, variances);
        let [trace, cost] = [traces, costs].map(|values| values.0[removed_index % LANES]);
        let removed = self.groups.swap_remove(removed_index);
        if removed_index < self.groups.len() {
            self.store_group(removed_index);
        }
        let index = self.indices[a];
        let group = &mut self.groups[index];
        if group.mean.len() <= MAX_DETERMINANT_COLUMNS {
            group.scatter = compute_joint_scatter(group, &removed);
        }
        (group.size, group.trace, group.cost) = (group.size + removed.size, trace, cost);
        for (x, y) in group.mean.iter_mut().zip(&removed.mean) {
            *x += (y - *x) * removed.size / group.size;
        }
        self.store_group(index);
        let mut costs = std::mem::take(&mut self.union_costs);
        self.compute_merge_costs(index, 0, &mut costs);
        self.union_costs = costs;
    }

    #[inline(always)]
    fn compute_union_distance(&self, _: usize, other: usize, _: [f64; 3], _: [f64; 3]) -> f64 {
        as_scalars(&self.union_costs)[self.indices[other]]
    }
}

/// Returns `base` to the power `exponent`, by repeated squaring.
#[inline(always)]
fn compute_power(mut base: Lanes, mut exponent: usize) -> Lanes {
    let mut power = Lanes::ONE;
    while exponent > 0 {
        if exponent % 2 == 1 {
            power = power * base;
        }
        (base, exponent) = (base.squared(), exponent / 2);
    }
    power.force_vector()
}

fn compute_joint_scatter(a: &Group, b: &Group) -> Vec<f64> {
    let (column_count, weight) = (a.mean.len(), a.size * b.size / (a.size + b.size));
    let mut scatter = Vec::with_capacity(column_count * column_count);
    for (x, y) in a.mean.iter().zip(&b.mean) {
        scatter.extend(a.mean.iter().zip(&b.mean).map(|(u, v)| weight * (x - y) * (u - v)));
    }
    for part in [&a.scatter, &b.scatter] {
        scatter.iter_mut().zip(part).for_each(|(sum, entry)| *sum += entry);
    }
    scatter
}

/// Returns the determinant of the scatter matrix `entries` divided by `size`. It overwrites
/// `entries`.
fn compute_determinant(entries: &mut [f64], column_count: usize, size: f64) -> f64 {
    let mut product = 1.0;
    for j in 0..column_count {
        let (eliminated, remaining) = entries.split_at_mut((j + 1) * column_count);
        let pivot = &eliminated[j * column_count..];
        if pivot[j] <= 0.0 {
            return 0.0;
        }
        product *= pivot[j] / size;
        for (row, i) in remaining.chunks_mut(column_count).zip(j + 1..) {
            let factor = pivot[i] / pivot[j];
            row[i..]
                .iter_mut()
                .zip(&pivot[i..])
                .for_each(|(entry, above)| *entry -= factor * above);
        }
    }
    product
}

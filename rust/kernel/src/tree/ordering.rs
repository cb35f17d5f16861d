//! The exact optimal leaf order (Bar-Joseph, Gifford and Jaakkola 2001).
//!
//! `M(i, j)` is the minimum summed distance between neighbours in the subtree where leaves `i` and `j`
//! meet, with those two at its ends. If `h` and `l` are the inner ends of the two halves,
//! `M(i, j) = min M(i, h) + d(h, l) + M(l, j)`: two matrix products with (min, +) for (+, x).

use super::merges::{Merge, list_leaves};
use crate::distance::{
    CondensedDistances, Distances, pair_index, require_condensed, require_defined, split_rows,
};
use crate::error::{CancelToken, Result, require};
use crate::nearest::map_rows;
use crate::product::{MinPlus64, Panels, Strips, TILE};
use crate::simd::{run_vectorized, select_min};
use rayon::prelude::*;
use std::ops::Range;
use std::sync::Mutex;

/// A range of positions in the tree's initial leaf order, in which a subtree's leaves are
/// contiguous.
type Span = Range<usize>;

/// Returns `merges` with their children swapped into the optimal order. `buffer` needs two values
/// for each pair of leaves. Of an order and its reverse, the one that starts with the lower row is
/// returned.
pub fn order_leaves(
    merges: &[Merge],
    distances: &dyn Distances,
    buffer: &mut [f64],
    cancel: &CancelToken,
) -> Result<Vec<Merge>> {
    // With the smaller child first, the costs of a merge are a few long contiguous ranges.
    let get_size = |node: usize| {
        node.checked_sub(merges.len() + 1).and_then(|t| merges.get(t)).map_or(1, |m| m.size)
    };
    let put_smaller_first = |&merge: &Merge| match get_size(merge.left) > get_size(merge.right) {
        true => Merge { left: merge.right, right: merge.left, ..merge },
        false => merge,
    };
    let merges = &merges.iter().map(put_smaller_first).collect::<Vec<_>>();
    let rows = list_leaves(merges)?;
    require(
        rows.len() == distances.row_count(),
        "the tree and the distances differ in their rows",
    )?;
    let (ordered_distances, costs) = buffer.split_at_mut(buffer.len() / 2);
    require_condensed(ordered_distances, rows.len())?;
    fill_in_leaf_order(distances, &rows, ordered_distances, cancel)?;
    let distances = &CondensedDistances::new(ordered_distances, rows.len())?;
    let mut spans = vec![0..0; rows.len()];
    rows.iter().enumerate().for_each(|(position, &row)| spans[row] = position..position + 1);
    for merge in merges {
        spans.push(spans[merge.left].start..spans[merge.right].end);
    }
    let mut table = CostTable { merges, distances, rows, spans, costs };
    merges.iter().try_for_each(|merge| table.fill_merge(merge, cancel))?;
    table.backtrack(cancel)
}

/// Fills the condensed matrix `out` with the distances between `rows`, in their order.
fn fill_in_leaf_order(
    distances: &dyn Distances,
    rows: &[usize],
    out: &mut [f64],
    cancel: &CancelToken,
) -> Result<()> {
    let mut parts: Vec<_> =
        rows.iter().zip(split_rows(out, rows.len()).into_iter().map(Mutex::new)).collect();
    parts.sort_unstable_by_key(|part| part.0);
    let copy = |row: usize, row_distances: &[f64]| {
        let mut part = parts[row].1.lock().expect("no task panics");
        let later = &rows[rows.len() - part.len()..];
        part.iter_mut().zip(later).for_each(|(d, &other)| *d = row_distances[other]);
        run_vectorized(
            #[inline(always)]
            || require_defined(row, row + 1, &row_distances[row + 1..]),
        )
    };
    map_rows(distances, rows, cancel, copy)?.into_iter().collect()
}

struct CostTable<'a> {
    merges: &'a [Merge],
    /// Indexed by position, as is the next field.
    distances: &'a CondensedDistances<'a>,
    rows: Vec<usize>,
    /// Indexed by node.
    spans: Vec<Span>,
    /// `M`, as a condensed matrix indexed by position.
    costs: &'a mut [f64],
}

impl CostTable<'_> {
    #[inline(always)]
    fn cost(&self, i: usize, j: usize) -> f64 {
        if i == j { 0.0 } else { self.costs[pair_index(self.rows.len(), i.min(j), i.max(j))] }
    }

    #[inline(always)]
    fn distance(&self, i: usize, j: usize) -> f64 {
        self.distances.get(i, j)
    }

    /// Returns each orientation of the subtree at `node`: the positions for one of its ends, and
    /// for the other.
    fn list_orientations(&self, node: usize) -> Vec<(Span, Span)> {
        let get_span = |node: usize| self.spans[node].clone();
        match node.checked_sub(self.rows.len()).map(|t| self.merges[t]) {
            None => vec![(get_span(node), get_span(node))],
            Some(Merge { left, right, .. }) => {
                vec![(get_span(left), get_span(right)), (get_span(right), get_span(left))]
            }
        }
    }

    fn fill_merge(&mut self, merge: &Merge, cancel: &CancelToken) -> Result<()> {
        let (left, right) = (self.spans[merge.left].clone(), self.spans[merge.right].clone());
        // Indexed by `i` and then `l`: the minimum cost of the left half plus the step to the right
        // half.
        let mut partial_costs = vec![0.0; left.len() * right.len()];
        for (outer, inner) in self.list_orientations(merge.left) {
            let out = &mut partial_costs[(outer.start - left.start) * right.len()..];
            let (left_cost, right_cost) = (|i, h| self.cost(i, h), |h, l| self.distance(h, l));
            multiply_min_plus([outer, inner, right.clone()], left_cost, right_cost, out, cancel)?;
        }
        let mut out = Vec::new();
        for (outer, inner) in self.list_orientations(merge.right) {
            out.resize(left.len() * outer.len(), 0.0);
            let get_partial_cost =
                |i, l| partial_costs[(i - left.start) * right.len() + l - right.start];
            let spans = [left.clone(), inner, outer.clone()];
            multiply_min_plus(spans, get_partial_cost, |l, j| self.cost(l, j), &mut out, cancel)?;
            for (i, row_costs) in left.clone().zip(out.chunks(outer.len())) {
                let start = pair_index(self.rows.len(), i, outer.start);
                self.costs[start..][..row_costs.len()].copy_from_slice(row_costs);
            }
        }
        Ok(())
    }

    /// Orients each merge, from the root down. It is iterative, since a tree can be n deep.
    fn backtrack(&self, cancel: &CancelToken) -> Result<Vec<Merge>> {
        let (row_count, mut reordered) = (self.rows.len(), self.merges.to_vec());
        let root = 2 * row_count - 2;
        let (i, j) =
            find_best_pair(self.list_orientations(root).swap_remove(0), |i, j| self.cost(i, j));
        let mut pending =
            vec![if self.rows[i] < self.rows[j] { (root, i, j) } else { (root, j, i) }];
        while let Some((node, first, last)) = pending.pop() {
            cancel.check()?;
            let Some(merge) = node.checked_sub(row_count).map(|t| &mut reordered[t]) else {
                continue;
            };
            if !self.spans[merge.left].contains(&first) {
                (merge.left, merge.right) = (merge.right, merge.left);
            }
            let find_opposite_end = |node: usize, end: usize| {
                let orientation = self
                    .list_orientations(node)
                    .into_iter()
                    .find(|(outer, _)| outer.contains(&end));
                orientation.expect("an end is in its subtree").1
            };
            let (h, l) = find_best_pair(
                (find_opposite_end(merge.left, first), find_opposite_end(merge.right, last)),
                |h, l| self.cost(first, h) + self.distance(h, l) + self.cost(l, last),
            );
            pending.extend([(merge.left, first, h), (merge.right, l, last)]);
        }
        Ok(reordered)
    }
}

fn find_best_pair((a, b): (Span, Span), cost: impl Fn(usize, usize) -> f64) -> (usize, usize) {
    let mut best = (f64::INFINITY, (a.start, b.start));
    // The later positions are contiguous in memory.
    let is_in_order = a.start < b.start;
    let (earlier, later) = if is_in_order { (a, b) } else { (b, a) };
    for i in earlier {
        for j in later.clone() {
            let pair = if is_in_order { (i, j) } else { (j, i) };
            if cost(pair.0, pair.1) < best.0 {
                best = (cost(pair.0, pair.1), pair);
            }
        }
    }
    best.1
}

/// Writes the minimum over `h` of `left_cost(i, h) + right_cost(h, j)` to the start of `out`,
/// indexed by `i` and then `j`.
fn multiply_min_plus(
    [rows, inner, columns]: [Span; 3],
    left_cost: impl Fn(usize, usize) -> f64 + Sync,
    right_cost: impl Fn(usize, usize) -> f64 + Sync,
    out: &mut [f64],
    cancel: &CancelToken,
) -> Result<()> {
    /// The number of rows in one task. The next constant is the number of values of `right_cost`
    /// that stay cached for them.
    const BAND_ROWS: usize = 16 * TILE;
    const CACHED_VALUES: usize = 1 << 15;
    let depth = inner.len();
    if rows.len() <= 2 || columns.len() <= 2 {
        // Packing would cost more than so thin a product.
        let compute_min = |(index, out): (usize, &mut f64)| {
            let (i, j) =
                (rows.start + index / columns.len(), columns.start + index % columns.len());
            *out = inner
                .clone()
                .map(|h| left_cost(i, h) + right_cost(h, j))
                .fold(f64::INFINITY, select_min);
        };
        let entries = out[..rows.len() * columns.len()].par_iter_mut().enumerate();
        entries.with_min_len((1 << 14) / depth + 1).for_each(compute_min);
        return cancel.check();
    }
    let panels = Panels::from_fn(columns.len(), depth, |j, h| {
        right_cost(inner.start + h, columns.start + j)
    });
    let step = (CACHED_VALUES / depth + 1).next_multiple_of(16).min(columns.len());
    let bands = out[..rows.len() * columns.len()].par_chunks_mut(BAND_ROWS * columns.len());
    let min_bands = CACHED_VALUES / (BAND_ROWS * depth * columns.len()) + 1;
    bands.enumerate().with_min_len(min_bands).try_for_each(|(band, out)| {
        let mut values = vec![0.0; out.len() / columns.len() * depth];
        for (i, row) in (rows.start + band * BAND_ROWS..).zip(values.chunks_mut(depth)) {
            row.iter_mut().zip(inner.clone()).for_each(|(value, h)| *value = left_cost(i, h));
        }
        let mut strips = Strips::new(step);
        for start in (0..columns.len()).step_by(step) {
            cancel.check()?;
            let targets = start..columns.len().min(start + step);
            for (tile, out) in values.chunks(TILE * depth).zip(out.chunks_mut(TILE * columns.len()))
            {
                strips.fill::<MinPlus64>(tile.chunks(depth), &panels, targets.clone());
                for (r, out) in out.chunks_mut(columns.len()).enumerate() {
                    out[targets.clone()].copy_from_slice(&strips.row(r)[..targets.len()]);
                }
            }
        }
        Ok(())
    })
}

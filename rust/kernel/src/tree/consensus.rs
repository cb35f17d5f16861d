//! Complete linkage on the fraction of draws in which two rows are in different clusters.

use super::duplicates::find_first_equal_rows;
use super::matrix::Clusters;
use super::merges::{Link, Merge, UnionFind, number_merges};
use super::neighbours::sort_for_index;
use super::reciprocal;
use crate::Rows;
use crate::error::{CancelToken, Result, require};
use crate::posterior::{Draws, Signatures};
use crate::simd::nan_to_zero;
use crate::summary::compute_cluster_means;

/// Builds the tree of `draws`. It is exact for up to `max_exact_rows` rows that differ in their
/// draws. Beyond that, it is the tree of that many representatives, half evenly spaced and half the
/// farthest from those, and each other row joins its nearest representative.
///
/// Merges at height 1 are all ties. Ward's linkage on the mean `profiles` orders them; these are
/// centred, so that a column in which a cluster has no observed value counts as 0.
pub fn build_consensus_tree(
    draws: &Draws,
    profiles: Rows,
    max_exact_rows: usize,
    cancel: &CancelToken,
) -> Result<Vec<Merge>> {
    let row_count = draws.row_count();
    require(
        profiles.row_count() == row_count && max_exact_rows >= 2,
        "each row needs a profile, and max_exact_rows must be at least 2",
    )?;
    let signatures = Signatures::new(draws)?;
    let first_equal_rows = find_first_equal_rows(row_count, |row| signatures.row(row));
    let (mut representatives, duplicates): (Vec<usize>, Vec<usize>) =
        (0..row_count).partition(|&i| first_equal_rows[i] == i);
    let mut links: Vec<Link> =
        duplicates.iter().map(|&b| Link { a: first_equal_rows[b], b, cost: 0.0 }).collect();
    let mut remaining = Vec::new();
    if representatives.len() > max_exact_rows {
        let step = representatives.len().div_ceil(max_exact_rows / 2);
        remaining.extend(
            representatives.chunks(step).flat_map(|chunk| &chunk[1..]).map(|&row| (row, row, 2.0)),
        );
        representatives = representatives.into_iter().step_by(step).collect();
        signatures.update_nearest(&mut remaining, &representatives, cancel)?;
        remaining.sort_by(|x, y| x.2.total_cmp(&y.2));
        let remaining_count = remaining.len() - (max_exact_rows - representatives.len());
        let farthest: Vec<usize> =
            remaining.drain(remaining_count..).map(|entry| entry.0).collect();
        signatures.update_nearest(&mut remaining, &farthest, cancel)?;
        representatives.extend(farthest);
    }
    links.extend(remaining.iter().map(|&(b, a, cost)| Link { a, b, cost }));
    let mut distances = vec![0.0; representatives.len() * (representatives.len() - 1) / 2];
    signatures.fill_condensed(&representatives, &mut distances, cancel)?;
    let clusters = Clusters::new(&mut distances, representatives.len(), false, cancel)?;
    let new_links = clusters.merge_with_formula(cancel, |[a, b, _], _| a.max(b))?;
    links.extend(new_links.iter().map(|l| Link {
        a: representatives[l.a],
        b: representatives[l.b],
        cost: l.cost,
    }));
    links.retain(|link| link.cost < 1.0);
    links.sort_by(|x, y| x.cost.total_cmp(&y.cost));
    links.extend(break_ties_by_ward(&links, profiles, cancel)?);
    Ok(number_merges(&links))
}

fn break_ties_by_ward(links: &[Link], profiles: Rows, cancel: &CancelToken) -> Result<Vec<Link>> {
    let mut components = UnionFind::new(profiles.row_count());
    for link in links {
        components.union(link.a, link.b);
    }
    let roots = components.find_all_roots();
    let root_rows: Vec<usize> = (0..roots.len()).filter(|&row| roots[row] == row).collect();
    let get_label = |root: &usize| root_rows.partition_point(|root_row| root_row < root) as i32;
    let labels: Vec<i32> = roots.iter().map(get_label).collect();
    let mut sizes = vec![0.0; root_rows.len()];
    labels.iter().for_each(|&label| sizes[label as usize] += 1.0);
    let means: Vec<f64> = compute_cluster_means(profiles, &labels, root_rows.len())?
        .into_iter()
        .map(nan_to_zero)
        .collect();
    let means = Rows::from_validated(&means, profiles.column_count());
    let mut order: Vec<usize> = (0..root_rows.len()).collect();
    sort_for_index(means, &mut order);
    let sorted_means = order.iter().flat_map(|&i| means.row(i)).copied().collect();
    let sorted_sizes = order.iter().map(|&i| sizes[i]).collect();
    let mut new_links = reciprocal::find_links(sorted_means, sorted_sizes, true, cancel)?;
    new_links.sort_by(|x, y| x.cost.total_cmp(&y.cost));
    let get_root_row = |index: usize| root_rows[order[index]];
    Ok(new_links
        .iter()
        .map(|l| Link { a: get_root_row(l.a), b: get_root_row(l.b), cost: 1.0 })
        .collect())
}

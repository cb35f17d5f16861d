//! Trees, in SciPy's layout.
//!
//! | Linkage and metric | Algorithm | Memory |
//! |---|---|---|
//! | Ward (Euclidean); average (Pearson, cosine) | rounds of reciprocal neighbours | linear |
//! | single (Euclidean, Pearson, cosine) | Borůvka's spanning tree | linear |
//! | divisive (DIANA) | splinter groups, on a condensed matrix | quadratic |
//! | all others | closest pair first, on a condensed matrix | quadratic |
//!
//! Among tied pairs the choice is deterministic, and every merge joins a closest pair.

mod box_index;
mod box_search;
mod candidates;
mod consensus;
mod divisive;
mod duplicates;
mod kd_order;
mod matrix;
mod mean_profiles;
mod merges;
mod model_based;
mod neighbours;
mod ordering;
mod pooling;
mod product_index;
mod product_scan;
mod projection;
mod reciprocal;
mod screening;
pub(crate) mod screening_simd;
mod spanning;

pub use consensus::build_consensus_tree;
pub use divisive::build_divisive_tree;
pub use matrix::from_condensed;
pub use mean_profiles::from_mean_profiles;
pub use merges::{Merge, cut_at_height, cut_at_k, list_leaves};
pub use model_based::build_model_based_tree;
pub use ordering::order_leaves;
pub(crate) use pooling::{build_pooled_tree, fill_pair_costs};

use crate::Rows;
use crate::distance::Metric;
use crate::error::{CancelToken, Error, Result, require};
use crate::profile::normalize_rows;
use merges::Link;
use rayon::prelude::*;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Linkage {
    Single,
    Complete,
    Average,
    Weighted,
    Centroid,
    Median,
    Ward,
}

impl std::str::FromStr for Linkage {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name {
            "single" => Self::Single,
            "complete" => Self::Complete,
            "average" => Self::Average,
            "weighted" => Self::Weighted,
            "centroid" => Self::Centroid,
            "median" => Self::Median,
            "ward" => Self::Ward,
            _ => return Err(Error::Invalid(format!("the kernel has no linkage {name:?}"))),
        })
    }
}

/// Returns whether [`from_rows`] supports `metric` and `linkage`, for rows without missing values.
pub fn needs_no_matrix(metric: Metric, linkage: Linkage) -> bool {
    matches!(
        (metric, linkage),
        (Metric::Euclidean, Linkage::Single | Linkage::Ward)
            | (Metric::Correlation { absolute: false, .. }, Linkage::Single | Linkage::Average)
    )
}

/// Builds the tree of `rows` without a distance matrix.
pub fn from_rows(
    rows: Rows,
    metric: Metric,
    linkage: Linkage,
    cancel: &CancelToken,
) -> Result<Vec<Merge>> {
    require(
        needs_no_matrix(metric, linkage) && !rows.has_missing(),
        "this metric and linkage, or any missing value, needs a distance matrix",
    )?;
    let (row_count, column_count) = (rows.row_count(), rows.column_count());
    let mut points = match metric {
        Metric::Correlation { centred, .. } => normalize_rows(rows, centred),
        _ => rows.values().to_vec(),
    };
    if let Some(i) = points.chunks(column_count).position(|row| row[0].is_nan())
        && row_count > 1
    {
        return Err(Error::UndefinedDistance(i, usize::from(i == 0)));
    }

    // Equal rows would tie in every search, so they are joined first.
    let point_rows = Rows::from_validated(&points, column_count);
    let first_equal_rows = duplicates::find_first_equal_rows(row_count, |i| point_rows.row(i));
    let (mut distinct, duplicates): (Vec<usize>, Vec<usize>) =
        (0..row_count).partition(|&i| first_equal_rows[i] == i);
    let mut multiplicities = vec![1.0; row_count];
    duplicates.iter().for_each(|&i| multiplicities[first_equal_rows[i]] += 1.0);
    neighbours::sort_for_index(point_rows, &mut distinct);
    if distinct.is_sorted() {
        for (to, &from) in distinct.iter().enumerate() {
            points.copy_within(from * column_count..(from + 1) * column_count, to * column_count);
        }
        points.truncate(distinct.len() * column_count);
    } else {
        let mut sorted_points = vec![0.0; distinct.len() * column_count];
        let outputs = sorted_points.par_chunks_mut(column_count).zip(&distinct).with_min_len(4096);
        outputs.for_each(|(out, &i)| out.copy_from_slice(point_rows.row(i)));
        points = sorted_points;
    }

    let distinct_links = if linkage == Linkage::Single {
        spanning::find_links(Rows::from_validated(&points, column_count), cancel)?
    } else {
        let sizes = distinct.iter().map(|&i| multiplicities[i]).collect();
        reciprocal::find_links(points, sizes, linkage == Linkage::Ward, cancel)?
    };
    // Between unit rows, 1 - r is half the squared distance.
    let compute_height = |squared: f64| match metric {
        Metric::Euclidean => squared.sqrt(),
        _ => (0.5 * squared).min(2.0),
    };
    let mut links: Vec<Link> =
        duplicates.iter().map(|&b| Link { a: first_equal_rows[b], b, cost: 0.0 }).collect();
    links.extend(distinct_links.iter().map(|l| Link {
        a: distinct[l.a],
        b: distinct[l.b],
        cost: compute_height(l.cost),
    }));
    // The sort is stable, so a merge stays after the tied merges that it builds on.
    links.par_sort_by(|x, y| x.cost.total_cmp(&y.cost));
    Ok(merges::number_merges(&links))
}

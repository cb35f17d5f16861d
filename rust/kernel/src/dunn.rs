//! The two extreme distances of Dunn's (1974) index.

use crate::distance::{Distances, for_each_later};
use crate::error::{CancelToken, Result, require};
use crate::product::STRIP;
use crate::simd::{find_min, run_vectorized, select_min};

/// Returns, for each of `labellings`, the minimum distance between clusters and the maximum within
/// one: infinity and 0 if there is none. Undefined distances and negative labels are skipped.
pub fn compute_extremes(
    distances: &dyn Distances,
    labellings: &[&[i32]],
    cancel: &CancelToken,
) -> Result<Vec<[f64; 2]>> {
    let row_count = distances.row_count();
    require(
        labellings.iter().all(|labels| labels.len() == row_count),
        "each labeling needs one label per row",
    )?;
    // The maximum distance is tracked as the minimum of the negated distances.
    let initial = vec![[f64::INFINITY, 0.0]; labellings.len()];
    let mut row_extremes = vec![initial.clone(); row_count];
    for_each_later(distances, &mut row_extremes, cancel, |extremes, i, first_target, values| {
        let (mut between, mut within) = ([0.0; STRIP], [0.0; STRIP]);
        run_vectorized(
            #[inline(always)]
            || {
                for (extremes, labels) in
                    extremes.iter_mut().zip(labellings).filter(|pair| pair.1[i] >= 0)
                {
                    let row_label = labels[i];
                    for ((between, within), (&d, &label)) in between
                        .iter_mut()
                        .zip(&mut within)
                        .zip(values.iter().zip(&labels[first_target..]))
                    {
                        *between =
                            if (label != row_label) & (label >= 0) { d } else { f64::INFINITY };
                        *within = if label == row_label { -d } else { 0.0 };
                    }
                    let length = values.len();
                    *extremes = [
                        find_min(&between[..length], extremes[0]),
                        find_min(&within[..length], extremes[1]),
                    ];
                }
            },
        )
    })?;
    let mut overall = initial;
    for row in row_extremes {
        for (overall, row) in overall.iter_mut().zip(row) {
            *overall = [select_min(row[0], overall[0]), select_min(row[1], overall[1])];
        }
    }
    Ok(overall.into_iter().map(|[between, within]| [between, within.abs()]).collect())
}

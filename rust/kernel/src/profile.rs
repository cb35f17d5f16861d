//! Standardised profiles: rows with their mean and their scale removed.

use crate::Rows;
use crate::error::Result;
use crate::simd::{nan_to_zero, run_vectorized, select_min, sum_pairs};
use rayon::prelude::*;

/// Values that differ by less than this fraction of their magnitude differ by rounding error alone.
pub(crate) const ROUNDING_TOLERANCE: f64 = 4.0 * f64::EPSILON;

/// Returns `rows` scaled to norm 1 over their observed values, after subtracting each row's mean if
/// `centre`. A degenerate row becomes all NaN.
pub fn normalize_rows(rows: Rows, centre: bool) -> Vec<f64> {
    let mut out = rows.values().to_vec();
    let batch = (1 << 15) / rows.column_count() + 1;
    out.par_chunks_mut(batch * rows.column_count()).for_each(|batch| {
        run_vectorized(
            #[inline(always)]
            || {
                for row in batch.chunks_mut(rows.column_count()) {
                    normalize_row(row, centre);
                }
            },
        )
    });
    out
}

/// Returns [`is_degenerate`] for each row. It reads few values of most rows, and validates none.
pub fn find_degenerate_rows(
    values: &[f64],
    column_count: usize,
    centre: bool,
) -> Result<Vec<bool>> {
    let rows = Rows::from_shape(values, column_count)?;
    Ok(rows.iter().map(|row| is_degenerate(row, centre)).collect())
}

/// Returns whether `row` has no defined correlation: it is all missing, all zero or, if `centre`,
/// constant.
#[inline(always)]
pub fn is_degenerate(row: &[f64], centre: bool) -> bool {
    // The first two values of most rows already differ.
    if let [a, b, ..] = *row
        && (a - b).abs() > 1e-6 * a.abs()
    {
        return false;
    }
    let low = row.iter().fold(f64::INFINITY, |low, &v| select_min(v, low));
    let high = -row.iter().fold(f64::INFINITY, |low, &v| select_min(-v, low));
    let magnitude = high.max(-low);
    if centre {
        low > high || high - low <= ROUNDING_TOLERANCE * magnitude
    } else {
        magnitude <= 0.0
    }
}

#[inline(always)]
pub(crate) fn normalize_row(row: &mut [f64], centre: bool) {
    if is_degenerate(row, centre) {
        return row.fill(f64::NAN);
    }
    if centre {
        // Subtracting one of the values first is exact where they are close, for example near 1e8.
        let anchor = row.iter().copied().find(|v| !v.is_nan()).unwrap_or(0.0);
        let observed_count = row.iter().filter(|v| !v.is_nan()).count();
        let mean = sum_pairs(row, row, |v, _| nan_to_zero(v - anchor)) / observed_count as f64;
        row.iter_mut().for_each(|v| *v = (*v - anchor) - mean);
    }
    // Dividing by the summed magnitude first keeps the squares of tiny values from underflowing.
    let magnitude = sum_pairs(row, row, |v, _| nan_to_zero(v.abs()));
    row.iter_mut().for_each(|v| *v /= magnitude);
    let inverse_norm = sum_pairs(row, row, |v, _| nan_to_zero(v * v)).sqrt().recip();
    row.iter_mut().for_each(|v| *v *= inverse_norm);
}

//! Distances between rows that have no missing value.
//!
//! Each metric is a matrix product and a correction for each row:
//!
//! - Euclidean: `d^2 = |a|^2 + |b|^2 - 2 a.b`, on centred columns;
//! - Manhattan: `d = 2 sum max(a, b) - sum a - sum b`, two instructions per value; `|a - b|` needs three;
//! - correlation: `d = 1 - a.b`, on unit rows.
//!
//! These forms cancel when two rows are close, so such pairs are computed again from differences.

use super::pairwise_complete::unit_distance;
use super::{Distances, Metric, Sink};
use crate::Rows;
use crate::product::{Dot64, Max64, Panels, STRIP, Strips, TILE};
use crate::profile::normalize_rows;
use crate::simd::{manhattan_distance, run_vectorized, select_min, squared_distance, sum_pairs};
use std::ops::Range;

/// A result below this fraction of its terms has lost 12 or more of its 53 bits to cancellation.
pub const CANCELLATION_THRESHOLD: f64 = 1.0 / 4096.0;

pub struct CompleteDistances<'a> {
    formula: DistanceFormula<'a>,
    /// The centred or unit rows.
    values: Vec<f64>,
    panels: Panels<f64>,
}

/// Converts the product's sums to distances.
pub(super) struct DistanceFormula<'a> {
    metric: Metric,
    /// The rows before centring, for exact differences. Empty for unit rows.
    raw_rows: Rows<'a>,
    /// Each row's term in the formula.
    terms: Vec<f64>,
    /// Each row's contribution to the limit below which a result is recomputed.
    limits: Vec<f64>,
}

impl<'a> CompleteDistances<'a> {
    pub fn new(raw_rows: Rows<'a>, metric: Metric) -> Self {
        match metric {
            Metric::Correlation { centred, absolute } => Self::from_unit_rows(
                normalize_rows(raw_rows, centred),
                raw_rows.column_count(),
                absolute,
            ),
            _ => Self::from_prepared(raw_rows.subtract_medians(), raw_rows, metric),
        }
    }

    /// Prepares the cosine distances of `unit_values`, whose rows have norm 1. A row of NaN has
    /// undefined distances.
    pub fn from_unit_rows(unit_values: Vec<f64>, column_count: usize, absolute: bool) -> Self {
        Self::from_prepared(
            unit_values,
            Rows::from_validated(&[], column_count),
            Metric::Correlation { centred: false, absolute },
        )
    }

    fn from_prepared(values: Vec<f64>, raw_rows: Rows<'a>, metric: Metric) -> Self {
        let rows = values.chunks(raw_rows.column_count());
        let terms = rows.map(|row| DistanceFormula::compute_terms(metric, row));
        let formula = DistanceFormula::new(raw_rows, metric, terms);
        let panels = Panels::pack(&values, raw_rows.column_count());
        Self { formula, values, panels }
    }

    fn row(&self, i: usize) -> &[f64] {
        let column_count = self.formula.raw_rows.column_count();
        &self.values[i * column_count..][..column_count]
    }
}

impl<'a> DistanceFormula<'a> {
    /// `row_terms` has the result of [`Self::compute_terms`] for each row.
    pub fn new(
        raw_rows: Rows<'a>,
        metric: Metric,
        row_terms: impl IntoIterator<Item = (f64, f64)>,
    ) -> Self {
        let (terms, limits) = row_terms
            .into_iter()
            .map(|(term, magnitude)| (term, CANCELLATION_THRESHOLD * magnitude))
            .unzip();
        Self { metric, raw_rows, terms, limits }
    }

    /// Returns the centred `row`'s term in the formula, and the magnitude of that term's summands.
    pub fn compute_terms(metric: Metric, row: &[f64]) -> (f64, f64) {
        match metric {
            Metric::Euclidean => {
                let squares = sum_pairs(row, row, |a, b| a * b);
                (squares, squares)
            }
            Metric::Manhattan => (row.iter().sum(), row.iter().map(|v| v.abs()).sum()),
            Metric::Correlation { .. } => (0.0, 0.5),
        }
    }

    /// Converts `sums`, of row `i` against the targets from `start` on, to distances in place.
    /// `compute_unit_distance(i, j, absolute)` recomputes a correlation distance that cancels.
    #[inline(always)]
    pub fn convert_to_distances(
        &self,
        i: usize,
        start: usize,
        sums: &mut [f64],
        compute_unit_distance: impl Fn(usize, usize, bool) -> f64,
    ) {
        let (row_term, get_raw_row) = (self.terms[i], |j| self.raw_rows.row(j));
        match self.metric {
            Metric::Euclidean => {
                let compute_directly = |j| squared_distance(get_raw_row(i), get_raw_row(j));
                self.apply_formula(
                    i,
                    start,
                    sums,
                    |sum, term| (row_term + term) - 2.0 * sum,
                    compute_directly,
                );
                sums.iter_mut().for_each(|d| *d = d.sqrt());
            }
            Metric::Manhattan => {
                let compute_directly = |j| manhattan_distance(get_raw_row(i), get_raw_row(j));
                self.apply_formula(
                    i,
                    start,
                    sums,
                    |sum, term| 2.0 * sum - (row_term + term),
                    compute_directly,
                );
            }
            Metric::Correlation { absolute: false, .. } => {
                self.apply_formula(
                    i,
                    start,
                    sums,
                    |r, _| select_min(2.0, 1.0 - r),
                    |j| compute_unit_distance(i, j, false),
                );
            }
            Metric::Correlation { absolute: true, .. } => {
                self.apply_formula(
                    i,
                    start,
                    sums,
                    |r, _| 1.0 - r.abs(),
                    |j| compute_unit_distance(i, j, true),
                );
            }
        }
    }

    /// Applies `formula` to each of `sums` and its target's term, and `compute_directly` where that
    /// cancels.
    #[inline(always)]
    fn apply_formula(
        &self,
        i: usize,
        start: usize,
        sums: &mut [f64],
        formula: impl Fn(f64, f64) -> f64,
        compute_directly: impl Fn(usize) -> f64,
    ) {
        let (row_limit, limits) = (self.limits[i], &self.limits[start..]);
        let mut has_cancellation = false;
        for ((sum, &term), &limit) in sums.iter_mut().zip(&self.terms[start..]).zip(limits) {
            *sum = formula(*sum, term);
            has_cancellation |= *sum < row_limit + limit;
        }
        if has_cancellation {
            for ((j, value), limit) in (start..).zip(sums).zip(limits) {
                if *value < row_limit + limit {
                    *value = compute_directly(j);
                }
            }
        }
    }
}

impl Distances for CompleteDistances<'_> {
    fn row_count(&self) -> usize {
        self.formula.terms.len()
    }

    fn unit_rows(&self) -> Option<Rows<'_>> {
        matches!(self.formula.metric, Metric::Correlation { absolute: false, .. })
            .then(|| Rows::from_validated(&self.values, self.formula.raw_rows.column_count()))
    }

    fn compute_block(&self, rows: &[usize], targets: Range<usize>, sink: &mut Sink) {
        let mut strips = Strips::new(STRIP);
        let compute_unit_distance =
            |i, j, absolute| unit_distance(self.row(i), self.row(j), absolute);
        for (t, tile) in rows.chunks(TILE).enumerate() {
            let values = tile.iter().map(|&i| self.row(i));
            match self.formula.metric {
                Metric::Manhattan => strips.fill::<Max64>(values, &self.panels, targets.clone()),
                _ => strips.fill::<Dot64>(values, &self.panels, targets.clone()),
            }
            for (r, &i) in tile.iter().enumerate() {
                let sums = &mut strips.row(r)[..targets.len()];
                run_vectorized(
                    #[inline(always)]
                    || {
                        self.formula.convert_to_distances(
                            i,
                            targets.start,
                            sums,
                            compute_unit_distance,
                        )
                    },
                );
                sink(t * TILE + r, sums);
            }
        }
    }
}

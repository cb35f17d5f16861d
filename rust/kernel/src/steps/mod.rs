//! StepMiner (Sahoo, Dill, Tibshirani and Plevritis 2007): each row's best step and best pulse.
//!
//! A pulse, or two steps, returns to its initial mean, and spans at least two points.

mod f_test;
mod null;
mod scan;

use crate::Rows;
use crate::error::{CancelToken, Result, require};
use crate::lanes::{LANES, Lanes};
use crate::random::RandomStream;
use crate::simd::{as_atomics, run_vectorized};
use f_test::FTest;
use null::NullDistribution;
use rayon::prelude::*;
use scan::{Design, Scan};
use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

const MIN_POINTS: usize = 4;
/// The number of simulated null rows for a common design and for any other. Missing values among
/// replicates or in long series create many designs, so those get fewer.
const NULL_ROW_COUNTS: [usize; 2] = [100_000, 10_000];
const MAX_SHORT_TIME_COUNT: usize = 40;
/// A fit that leaves at most this fraction of the sum of squares is perfect.
const PERFECT_FIT_TOLERANCE: f64 = 1e-12;
/// The number of rows in one parallel task.
const TASK_ROWS: usize = 128;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Test {
    /// F tests that count one step as 4 parameters and two as 5.
    Original,
    /// Tests against simulated normal noise.
    Calibrated,
    /// Ranks the calibrated tail probabilities among those of permutations of the row's values.
    Permutation { permutation_count: usize, seed: u64 },
}

/// The fits of one row. Fields that do not apply are NaN. Arrays of two are for one step and for
/// two.
#[derive(Debug, Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct StepFit {
    pub point_count: f64,
    pub total_squares: f64,
    pub residual: [f64; 2],
    /// The mean before the first step, and the mean after it.
    pub segment_means: [[f64; 2]; 2],
    /// The times just before and after the single step, and each of the pulse's two.
    pub times: [[f64; 2]; 3],
    pub p: [f64; 2],
    /// The p-value of two steps against one.
    pub p_second: f64,
    /// The p-value of any transition; NaN under the original test.
    pub p_either: f64,
}

pub const FIELD_COUNT: usize = size_of::<StepFit>() / size_of::<f64>();

/// Writes each field of [`StepFit`] for all `rows` to `out`, one field after another.
///
/// `times` has the time of each column, and must not decrease. Columns with equal times are
/// replicates.
pub fn fit_steps(
    rows: Rows,
    times: &[f64],
    test: Test,
    out: &mut [f64],
    cancel: &CancelToken,
) -> Result<()> {
    require(
        out.len() == FIELD_COUNT * rows.row_count(),
        "out must have FIELD_COUNT values for each row",
    )?;
    require(
        times.len() == rows.column_count() && times.is_sorted(),
        "times must have one value per column, in non-decreasing order",
    )?;
    let count_points = |row: &[f64]| {
        let mut values = row.iter();
        let count_observed =
            |time: &[f64]| values.by_ref().take(time.len()).filter(|v| !v.is_nan()).count();
        let sizes = times.chunk_by(|a, b| a == b).map(count_observed);
        sizes.filter(|&size| size > 0).map(|size| size as u32).collect::<Vec<u32>>()
    };
    let (complete_sizes, mut designs, mut complete_rows) =
        (count_points(times), HashMap::new(), Vec::new());
    let has_missing = rows.has_missing();
    for (i, row) in rows.iter().enumerate() {
        if has_missing && row.iter().any(|v| v.is_nan()) {
            designs.entry(count_points(row)).or_insert_with(Vec::new).push(i);
        } else {
            complete_rows.push(i);
        }
    }
    designs.extend((!complete_rows.is_empty()).then_some((complete_sizes.clone(), complete_rows)));
    let out_fields = as_atomics(out);
    designs.par_iter().try_for_each(|(sizes, members)| {
        let is_common = *sizes == complete_sizes
            || (complete_sizes.len() == rows.column_count() && sizes.len() <= MAX_SHORT_TIME_COUNT);
        let group = DesignGroup::new(
            Design::new(sizes),
            test,
            NULL_ROW_COUNTS[usize::from(!is_common)],
            cancel,
        )?;
        members.par_chunks(TASK_ROWS).try_for_each(|members| {
            let mut fields = vec![[f64::NAN; FIELD_COUNT]; members.len()];
            group.fit_rows(rows, times, members, bytemuck::cast_slice_mut(&mut fields), cancel)?;
            for (index, column) in out_fields.chunks(rows.row_count()).enumerate() {
                for (&row, fields) in members.iter().zip(&fields) {
                    column[row].store(fields[index].to_bits(), Relaxed);
                }
            }
            Ok(())
        })
    })
}

/// The state that the rows of one design share.
struct DesignGroup {
    design: Design,
    test: Test,
    is_testable: bool,
    null: Option<NullDistribution>,
    /// The null distributions of the original tests: one step, two, and two against one.
    tails: [FTest; 3],
}

impl DesignGroup {
    fn new(design: Design, test: Test, null_rows: usize, cancel: &CancelToken) -> Result<Self> {
        let is_testable = design.point_count >= MIN_POINTS && design.candidate_counts()[0] > 0;
        let simulated = is_testable && test != Test::Original;
        let null = simulated
            .then(|| NullDistribution::simulate(&design, null_rows, cancel))
            .transpose()?;
        // Short series keep one degree of freedom for the error, which is subtracted from the
        // model's.
        let n = design.point_count as u32;
        let create_test = |model_df: u32, parameter_count: u32| {
            FTest::new(model_df, n.saturating_sub(parameter_count).max(1))
        };
        let tails = [
            create_test(if n > 4 { 3 } else { 2 }, 4),
            create_test(if n > 5 { 4 } else { 3 }, 5),
            create_test(1, 5),
        ];
        Ok(Self { design, test, is_testable, null, tails })
    }

    fn fit_rows(
        &self,
        rows: Rows,
        times: &[f64],
        members: &[usize],
        fits: &mut [StepFit],
        cancel: &CancelToken,
    ) -> Result<()> {
        let point_count = self.design.point_count;
        fits.iter_mut().for_each(|fit| fit.point_count = point_count as f64);
        if !self.is_testable {
            return Ok(());
        }
        let [mut points, mut sums, mut point_times] =
            [(); 3].map(|()| vec![Lanes::ZERO; point_count]);
        for (members, fits) in members.chunks(LANES).zip(fits.chunks_mut(LANES)) {
            cancel.check()?;
            for (lane, &row) in members.iter().enumerate() {
                let observed = rows.row(row).iter().zip(times).filter(|entry| !entry.0.is_nan());
                for ((point, point_time), (&v, &time)) in
                    points.iter_mut().zip(&mut point_times).zip(observed)
                {
                    (point.0[lane], point_time.0[lane]) = (v, time);
                }
            }
            sums.copy_from_slice(&points);
            let scan = run_vectorized(
                #[inline(always)]
                || self.design.scan_cuts::<true>(&mut sums),
            );
            let tails = run_vectorized(
                #[inline(always)]
                || self.compute_f_tails(&scan),
            );
            for (lane, fit) in fits.iter_mut().enumerate() {
                self.summarise_fit(fit, &scan, &tails, lane, &sums, &point_times);
            }
            if let (Test::Permutation { permutation_count, seed }, Some(null)) =
                (self.test, &self.null)
            {
                self.run_permutation_test(
                    fits,
                    null,
                    &mut points,
                    permutation_count,
                    RandomStream::new(seed, 0),
                    cancel,
                )?;
            }
        }
        Ok(())
    }

    /// Returns the p-values of the F tests in `tails`; the first two only under the original test.
    #[inline(always)]
    fn compute_f_tails(&self, scan: &Scan) -> [Lanes; 3] {
        let mut out = [Lanes::ZERO; 3];
        for lane in 0..LANES {
            let [one_step, two_steps] = unexplained_fractions(scan, lane);
            (out[0].0[lane], out[1].0[lane]) = (one_step, two_steps);
            out[2].0[lane] = if two_steps < one_step { two_steps / one_step } else { 1.0 };
        }
        let skipped_count = if self.null.is_some() { 2 } else { 0 };
        for (ratios, test) in out.iter_mut().zip(&self.tails).skip(skipped_count) {
            *ratios = test.compute_p_values(*ratios);
        }
        out
    }

    fn summarise_fit(
        &self,
        fit: &mut StepFit,
        scan: &Scan,
        f_tails: &[Lanes; 3],
        lane: usize,
        sums: &[Lanes],
        times: &[Lanes],
    ) {
        let (n, mean, total_squares) =
            (fit.point_count, scan.mean.0[lane], scan.total_squares.0[lane]);
        // Values that differ only by rounding error are constant.
        if total_squares <= 1e-26 * n * mean * mean {
            fit.total_squares = 0.0;
            return;
        }
        let cuts = scan.cuts.map(|cut| cut.0[lane] as usize);
        for (ends, cut) in fit.times.iter_mut().zip(cuts).filter(|pair| pair.1 > 0) {
            *ends = [times[cut - 1].0[lane], times[cut].0[lane]];
        }
        let unexplained = unexplained_fractions(scan, lane);
        (fit.total_squares, fit.residual) =
            (total_squares, unexplained.map(|fraction| fraction * total_squares));
        for (segment_means, [i, j]) in
            fit.segment_means.iter_mut().zip([[cuts[0], sums.len()], [cuts[1], cuts[2]]])
        {
            if i > 0 {
                let (sum, length) = (sums[j - 1].0[lane] - sums[i - 1].0[lane], (j - i) as f64);
                *segment_means = [mean - sum / (n - length), mean + sum / length];
            }
        }
        fit.p_second = f_tails[2].0[lane];
        match &self.null {
            None => fit.p = [0, 1].map(|index| f_tails[index].0[lane]),
            Some(null) => {
                fit.p = null.tails(unexplained);
                fit.p_either = null.either_tail(fit.p[0].min(fit.p[1]));
            }
        }
    }

    /// Replaces the p-values of `fits` by permutation p-values. Every row gets the same
    /// permutations, so no result depends on the other rows.
    fn run_permutation_test(
        &self,
        fits: &mut [StepFit],
        null: &NullDistribution,
        points: &mut [Lanes],
        permutation_count: usize,
        mut rng: RandomStream,
        cancel: &CancelToken,
    ) -> Result<()> {
        let (mut counts, mut sums) = ([[1; 3]; LANES], points.to_vec());
        let append_min =
            |[one_step, two_steps]: [f64; 2]| [one_step, two_steps, one_step.min(two_steps)];
        for _ in 0..permutation_count {
            cancel.check()?;
            rng.shuffle(points);
            sums.copy_from_slice(points);
            let scan = run_vectorized(
                #[inline(always)]
                || self.design.scan_cuts::<false>(&mut sums),
            );
            for (lane, fit) in fits.iter().enumerate().filter(|pair| pair.1.total_squares > 0.0) {
                let tails = append_min(null.tails(unexplained_fractions(&scan, lane)));
                for ((count, shuffled), observed) in
                    counts[lane].iter_mut().zip(tails).zip(append_min(fit.p))
                {
                    *count += usize::from(shuffled <= observed * (1.0 + 1e-9));
                }
            }
        }
        for (fit, counts) in fits.iter_mut().zip(counts).filter(|pair| pair.0.total_squares > 0.0) {
            let [one_step, two_steps, either] =
                counts.map(|count| count as f64 / (permutation_count + 1) as f64);
            (fit.p, fit.p_either) =
                ([one_step, if fit.p[1].is_nan() { f64::NAN } else { two_steps }], either);
        }
        Ok(())
    }
}

/// Returns the fraction of the sum of squares that each fit leaves; NaN where there is no such fit.
fn unexplained_fractions(scan: &Scan, lane: usize) -> [f64; 2] {
    scan.explained.map(|explained| match 1.0 - explained.0[lane] / scan.total_squares.0[lane] {
        _ if explained.0[lane] < 0.0 => f64::NAN,
        fraction if fraction <= PERFECT_FIT_TOLERANCE => 0.0,
        fraction => fraction,
    })
}

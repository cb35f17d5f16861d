//! One chain of Chinese restaurant clustering.
//!
//! Missing values are drawn from their cluster's predictive. So all columns of a cluster have one
//! count, and one logarithm scores a row against it. A row's missing values are excluded from its
//! score, and split-merge proposals and the likelihood use the observed values alone.

use super::Data;
use super::conjugate::{ColumnSums, add_row};
use super::split_proposal::SplitProposal;
use crate::gibbs::{CurrentRow, Model, Partition, iter_other_blocks, set_lane};
use crate::lanes::{Grid, LANES, Lanes, Product, as_scalars, as_scalars_mut};
use crate::random::RandomStream;
use crate::simd::{any, run_vectorized};

/// A product of this many factors cannot overflow.
const CHUNK_LENGTH: usize = 24;

pub struct Sampler<'a> {
    data: &'a Data,
    variants: Vec<usize>,
    /// False during the warm-up, in which rows keep the middle window. A cluster that formed off
    /// centre would have no window for the rows that are shifted in one direction.
    allows_shifts: bool,
    /// Each row aligned by its variant. `imputed` is the same with its missing values drawn, if the
    /// data have any.
    aligned: Grid,
    imputed: Option<Grid>,
    variant_row: Vec<Lanes>,
    /// The sums of the imputed rows, indexed by slot.
    sums: Grid<ColumnSums>,
    /// The sums of the observed values at the last rebuild, indexed by slot.
    observed: Grid<ColumnSums>,
    log_marginals: Vec<f64>,
    /// Indexed by block of eight slots and column: the predictive mean m, and
    /// w = precision_factor / bn.
    predictives: Grid<[Lanes; 2]>,
    blocks: Vec<SlotBlock>,
}

/// The log predictive density of eight slots is `log_constant - power sum ln(1 + w (x - m)^2)`.
#[derive(Clone, Copy, Default)]
struct SlotBlock {
    log_constant: Lanes,
    power: Lanes,
    /// Each column's contribution to `log_constant`, besides ln(w) / 2.
    log_gamma_ratio: Lanes,
}

impl<'a> Sampler<'a> {
    pub fn new(data: &'a Data) -> Self {
        let variants = vec![(data.windows.len() - 1) / 2 * data.sign_count; data.row_count()];
        let aligned = data.align_rows(&variants);
        let sums = Grid::new(0, aligned.row_length(), ColumnSums::default());
        Self {
            data,
            variants,
            allows_shifts: false,
            imputed: data.has_missing.then(|| aligned.clone()),
            variant_row: data.create_missing_row(),
            aligned,
            observed: sums.clone(),
            sums,
            log_marginals: Vec::new(),
            predictives: Grid::new(0, data.window_length(), [Lanes::ZERO; 2]),
            blocks: Vec::new(),
        }
    }

    #[inline(always)]
    fn imputed_row(&self, row: usize) -> &[Lanes] {
        &self.imputed.as_ref().unwrap_or(&self.aligned)[row]
    }

    #[inline(always)]
    fn has_missing(&self, row: &[Lanes]) -> bool {
        self.data.has_missing && any(&as_scalars(row)[..self.data.window_length()], |v| v.is_nan())
    }

    /// Draws the missing values of `row`, whose observed values are in the sums of `slot`, and adds
    /// them to those sums.
    fn impute_row(&mut self, row: usize, slot: usize, rng: &mut RandomStream) {
        let Some(imputed) = &mut self.imputed else { return };
        imputed[row].copy_from_slice(&self.aligned[row]);
        let values = as_scalars_mut(&mut imputed[row])[..self.data.window_length()].iter_mut();
        for (column, value) in values.enumerate().filter(|pair| pair.1.is_nan()) {
            let (sums, lane) = (&mut self.sums[slot][column / LANES], column % LANES);
            *value = self.data.prior.draw_predictive(sums, lane, rng);
            sums.count.0[lane] += 1.0;
            sums.sum.0[lane] += *value;
            sums.squares.0[lane] += *value * *value;
        }
    }

    /// Recomputes the predictive of `slot` from its sums.
    #[inline(always)]
    fn refresh_predictive(&mut self, slot: usize) {
        let terms = self.data.prior.terms[self.sums[slot][0].count.0[0] as usize];
        let (lane, mut scales) = (slot % LANES, Product::ONE);
        let columns = self.predictives[slot / LANES].chunks_mut(LANES);
        for (sums, columns) in self.sums[slot].iter().zip(columns) {
            let (means, scale) = sums.mean_and_scale(Lanes::ONE * terms.inverse_kn);
            let weights = terms.precision_factor / scale;
            scales.multiply(scale);
            set_lane(columns, lane, [means, weights]);
        }
        let block = &mut self.blocks[slot / LANES];
        block.log_constant.0[lane] =
            self.data.window_length() as f64 * terms.log_constant - 0.5 * scales.ln().sum();
        (block.power.0[lane], block.log_gamma_ratio.0[lane]) =
            (terms.posterior_shape + 0.5, terms.log_gamma_ratio);
    }

    /// Scores `values` in eight slots. If one of these already includes them, `current_lane` is its
    /// lane: removing them multiplies each bn by 1 - w (x - m)^2 (kn + 1) / (kn - 1), a factor of
    /// the same form.
    #[inline(always)]
    fn score_block<const HAS_MISSING: bool>(
        &self,
        block_index: usize,
        values: &[f64],
        current_lane: Option<usize>,
    ) -> Lanes {
        let (SlotBlock { mut log_constant, mut power, mut log_gamma_ratio }, mut ratio) =
            (self.blocks[block_index], Lanes::ONE);
        if let Some(lane) = current_lane {
            let size = self.sums[block_index * LANES + lane][0].count.0[0] as u32 as usize;
            let [reduced_terms, current_terms] =
                [size - 1, size].map(|n| &self.data.prior.terms[n]);
            let change = Lanes::ZERO
                .with_lane(lane, reduced_terms.log_constant - current_terms.log_constant);
            (log_constant, log_gamma_ratio) =
                (log_constant + change * values.len() as f64, log_gamma_ratio + change);
            (power, ratio) = (
                power.with_lane(lane, -reduced_terms.posterior_shape),
                ratio.with_lane(lane, -current_terms.removal_factor),
            );
        }
        let (mut product, mut skipped, mut missing_count) = (Product::ONE, Product::ONE, 0.0);
        for (values, columns) in
            values.chunks(CHUNK_LENGTH).zip(self.predictives[block_index].chunks(CHUNK_LENGTH))
        {
            // Two products alternate, which halves the length of the dependency chain.
            let (mut factors, mut next) = (Lanes::ONE, Lanes::ONE);
            for (&x, &[mean, weight]) in values.iter().zip(columns) {
                if HAS_MISSING && x.is_nan() {
                    skipped.multiply(weight);
                    missing_count += 1.0;
                } else {
                    let weight = if current_lane.is_some() { weight * ratio } else { weight };
                    (factors, next) = (next, factors * (1.0 + weight * (x - mean).squared()));
                }
            }
            product.multiply(factors * next);
        }
        let score = log_constant - power * product.ln();
        if HAS_MISSING {
            score - (missing_count * log_gamma_ratio + 0.5 * skipped.ln())
        } else {
            score
        }
    }

    /// Scores `variant_row` in all slots. `current_slot` is the slot that includes exactly these
    /// values, if any.
    #[inline(always)]
    fn score_variant<const HAS_MISSING: bool>(
        &self,
        variant_row: &[Lanes],
        current_slot: Option<usize>,
        out: &mut [Lanes],
    ) {
        let values = &as_scalars(variant_row)[..self.data.window_length()];
        let first_block = current_slot.unwrap_or(0) / LANES;
        if let Some(slot) = current_slot {
            out[first_block] =
                self.score_block::<HAS_MISSING>(first_block, values, Some(slot % LANES));
        }
        for block_index in
            iter_other_blocks(first_block, out.len()).chain(current_slot.is_none().then_some(0))
        {
            out[block_index] = self.score_block::<HAS_MISSING>(block_index, values, None);
        }
    }
}

impl Model for Sampler<'_> {
    type SplitState = SplitProposal;

    fn variant_count(&self) -> usize {
        self.data.variant_count()
    }

    fn variant(&self, row: usize) -> usize {
        self.variants[row]
    }

    fn finish_warm_up(&mut self) {
        self.allows_shifts = true;
    }

    fn rebuild(&mut self, partition: &Partition, _: &[usize], rng: &mut RandomStream) -> f64 {
        run_vectorized(
            #[inline(always)]
            || {
                for slot in 0..self.log_marginals.len() {
                    let (members, observed) = (partition.members(slot), &mut self.observed[slot]);
                    observed.fill(ColumnSums::default());
                    for &row in members {
                        add_row(observed, &self.aligned[row], 1.0);
                    }
                    self.sums[slot].copy_from_slice(observed);
                    self.log_marginals[slot] = self.data.log_marginal(&self.observed[slot]);
                    if self.data.has_missing {
                        members.iter().for_each(|&row| self.impute_row(row, slot, rng));
                    }
                    self.refresh_predictive(slot);
                }
            },
        );
        let row_terms =
            self.variants.iter().enumerate().map(|(row, &v)| self.data.outside_log_density(row, v));
        let outside_log_density: f64 =
            if self.data.windows.len() > 1 { row_terms.sum() } else { 0.0 };
        self.log_marginals.iter().sum::<f64>() + outside_log_density
    }

    fn resize_slots(&mut self, block_count: usize) {
        let old_slot_count = self.log_marginals.len();
        self.sums.resize(block_count * LANES, ColumnSums::default());
        self.observed.resize(block_count * LANES, ColumnSums::default());
        self.log_marginals.resize(block_count * LANES, 0.0);
        self.predictives.resize(block_count, [Lanes::ZERO; 2]);
        self.blocks.resize(block_count, SlotBlock::default());
        (old_slot_count..block_count * LANES).for_each(|slot| self.refresh_predictive(slot));
    }

    #[inline(always)]
    fn score_row(
        &mut self,
        CurrentRow { row, slot, .. }: CurrentRow,
        out: &mut [Lanes],
        _: &mut RandomStream,
    ) {
        let (data, block_count) = (self.data, self.blocks.len());
        for variant in 0..data.variant_count() {
            let out = &mut out[variant * block_count..][..block_count];
            if !self.allows_shifts
                && data.window_index(variant) != data.window_index(self.variants[row])
            {
                out.fill(Lanes::ONE * f64::MIN);
                continue;
            }
            let current_slot = (variant == self.variants[row]).then_some(slot);
            if current_slot.is_none() {
                data.align_row(row, variant, &mut self.variant_row);
            }
            let row_values =
                if current_slot.is_some() { &self.aligned[row] } else { &self.variant_row };
            if self.has_missing(row_values) {
                self.score_variant::<true>(row_values, current_slot, out);
            } else {
                self.score_variant::<false>(row_values, current_slot, out);
            }
            if current_slot.is_none() {
                as_scalars_mut(out)[slot] = data.prior.log_leave_one_out_predictive(
                    &self.sums[slot],
                    self.imputed_row(row),
                    row_values,
                );
            }
            if data.windows.len() > 1 {
                out.iter_mut().for_each(|v| *v = *v + data.outside_log_density(row, variant));
            }
        }
    }

    #[inline(always)]
    fn assign_row(
        &mut self,
        current: CurrentRow,
        slot: usize,
        variant: usize,
        rng: &mut RandomStream,
    ) {
        let CurrentRow { row, slot: old_slot, .. } = current;
        if (slot, variant) == (old_slot, self.variants[row])
            && !self.has_missing(&self.aligned[row])
        {
            return;
        }
        if current.new_slots.contains(&old_slot) {
            self.sums[old_slot].fill(ColumnSums::default());
        } else {
            add_row(
                &mut self.sums[old_slot],
                &self.imputed.as_ref().unwrap_or(&self.aligned)[row],
                -1.0,
            );
        }
        if std::mem::replace(&mut self.variants[row], variant) != variant {
            self.data.align_row(row, variant, &mut self.aligned[row]);
        }
        add_row(&mut self.sums[slot], &self.aligned[row], 1.0);
        self.impute_row(row, slot, rng);
        self.refresh_predictive(slot);
        if old_slot != slot {
            self.refresh_predictive(old_slot);
        }
    }

    fn compute_separation_gain(&mut self, [a, b]: [usize; 2], _: &Partition) -> f64 {
        let (first, second) = (&self.observed[a], &self.observed[b]);
        let merged =
            self.data.prior.log_marginal(first.len(), |index| first[index].combine(second[index]));
        self.log_marginals[a] + self.log_marginals[b] - merged
    }

    fn begin_split(
        &mut self,
        [a, b]: [usize; 2],
        _: &Partition,
        _: &mut RandomStream,
    ) -> SplitProposal {
        let variances = self.observed[a].iter().zip(&self.observed[b]).map(|(a, &b)| {
            let (_, scale, power) = self.data.prior.compute_posterior(a.combine(b));
            scale / power
        });
        SplitProposal::new(variances.collect())
    }

    fn compute_split_log_odds(&mut self, split: &SplitProposal, rows: &[usize]) -> Lanes {
        split.compute_log_odds(&self.aligned, rows)
    }

    fn allocate_rows(&mut self, split: &mut SplitProposal, rows: &[usize], in_second: &[bool]) {
        split.allocate_rows(&self.aligned, rows, in_second);
    }

    fn compute_split_gain(&mut self, split: &SplitProposal, slot: usize) -> f64 {
        let [a, b] = &split.sums;
        self.data.log_marginal(a) + self.data.log_marginal(b) - self.log_marginals[slot]
    }

    /// Inverts entire clusters at random, so that mirror images can merge.
    fn draw_parameters(&mut self, partition: &mut Partition, rng: &mut RandomStream) {
        if self.data.sign_count == 1 {
            return;
        }
        for slot in partition.update_members().into_iter().filter(|_| rng.draw_uniform() < 0.5) {
            for &row in partition.members(slot) {
                self.variants[row] ^= 1;
                self.aligned[row].iter_mut().for_each(|values| *values = *values * -1.0);
            }
        }
    }
}

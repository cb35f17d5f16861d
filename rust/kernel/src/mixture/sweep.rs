//! The sweep operator (Goodnight 1979) on a packed lower triangle, with one matrix per SIMD lane.

use pulp::Simd;

/// The number of pivots that are applied in one pass over the matrix.
const PANEL_WIDTH: usize = 4;

#[inline(always)]
pub fn triangle_length(size: usize) -> usize {
    size * (size + 1) / 2
}

/// Buffers that are reused between calls to [`Self::sweep_pivots`].
pub struct Sweeper<S: Simd> {
    /// Indexed by row: its entry in each pivot's column, when that pivot is applied.
    panel: Vec<S::f64s>,
    /// The reciprocal of each pivot of the last call.
    pub inverse_pivots: Vec<S::f64s>,
}

impl<S: Simd> Sweeper<S> {
    pub fn new() -> Self {
        Self { panel: Vec::new(), inverse_pivots: Vec::new() }
    }

    /// Sweeps `system`, which has `size` rows, on all pivots but the last.
    #[inline(always)]
    pub fn sweep_pivots(&mut self, simd: S, system: &mut [S::f64s], size: usize) {
        if self.panel.len() < size * PANEL_WIDTH {
            self.panel.resize(size * PANEL_WIDTH, simd.splat_f64s(0.0));
        }
        self.inverse_pivots.clear();
        for first in (0..size - 1).step_by(PANEL_WIDTH) {
            match size - 1 - first {
                1 => self.sweep_panel::<1>(simd, system, size, first),
                2 => self.sweep_panel::<2>(simd, system, size, first),
                3 => self.sweep_panel::<3>(simd, system, size, first),
                _ => self.sweep_panel::<PANEL_WIDTH>(simd, system, size, first),
            }
        }
    }

    /// Applies the `N` pivots from index `first` as one rank-`N` update.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn sweep_panel<const N: usize>(
        &mut self,
        simd: S,
        system: &mut [S::f64s],
        size: usize,
        first: usize,
    ) {
        let zero = simd.splat_f64s(0.0);
        let mut block = [[zero; N]; N];
        for t in 0..N {
            for u in 0..N {
                block[t][u] = system[packed_index(first + t, first + u)];
            }
        }
        // Sweeping the diagonal block gives each pivot's row, which the other rows then use.
        let (mut pivot_rows, mut inverses) = (block, [zero; N]);
        for t in 0..N {
            pivot_rows[t] = block[t];
            inverses[t] = simd.div_f64s(simd.splat_f64s(1.0), block[t][t]);
            for u in 0..N {
                apply_pivot(simd, &mut block[u], &pivot_rows[t], inverses[t], t);
            }
            for u in 0..N {
                block[t][u] = simd.mul_f64s(pivot_rows[t][u], inverses[t]);
            }
            block[t][t] = simd.neg_f64s(inverses[t]);
        }
        self.inverse_pivots.extend_from_slice(&inverses);

        let panel = &mut self.panel.as_chunks_mut::<N>().0[..size];
        for i in 0..size {
            let mut values = [zero; N];
            if (first..first + N).contains(&i) {
                panel[i] = values;
                continue;
            }
            for t in 0..N {
                values[t] = system[packed_index(i, first + t)];
            }
            let mut negated_factors = [zero; N];
            for t in 0..N {
                panel[i][t] = values[t];
                apply_pivot(simd, &mut values, &pivot_rows[t], inverses[t], t);
                negated_factors[t] = simd.neg_f64s(values[t]);
            }
            for (entry, others) in system[triangle_length(i)..][..=i].iter_mut().zip(&*panel) {
                let mut sum = *entry;
                for t in 0..N {
                    sum = simd.mul_add_e_f64s(negated_factors[t], others[t], sum);
                }
                *entry = sum;
            }
            for t in 0..N {
                system[packed_index(i, first + t)] = values[t];
            }
        }
        for t in 0..N {
            for u in 0..=t {
                system[packed_index(first + t, first + u)] = block[t][u];
            }
        }
    }
}

#[inline(always)]
fn packed_index(i: usize, j: usize) -> usize {
    triangle_length(i.max(j)) + i.min(j)
}

/// Applies the pivot at `index` to `values`, the panel entries of another row.
#[inline(always)]
fn apply_pivot<S: Simd, const N: usize>(
    simd: S,
    values: &mut [S::f64s; N],
    pivot_row: &[S::f64s; N],
    inverse_pivot: S::f64s,
    index: usize,
) {
    let factor = simd.mul_f64s(values[index], inverse_pivot);
    for (value, &other) in values.iter_mut().zip(pivot_row) {
        *value = simd.mul_add_e_f64s(simd.neg_f64s(factor), other, *value);
    }
    values[index] = factor;
}

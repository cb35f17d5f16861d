//! The best fits of one step and of two, for eight rows at once.

use crate::lanes::Lanes;

/// A later fit must be better by more than rounding error, so that ties go to the earliest.
const MIN_IMPROVEMENT_RATIO: f64 = 1.0 + 1e-12;

/// The observed points of some rows, and their valid cut positions.
pub struct Design {
    pub point_count: usize,
    /// Cut k lies after k points. No cut separates two replicates.
    cuts: Vec<usize>,
    /// For each cut, the index of the first later cut with at least two points between them.
    second_cut_starts: Vec<usize>,
    /// n / (L (n - L)), indexed by the length L of the segment that differs.
    weights: Vec<f64>,
}

/// Sums of squares, and the cuts that give them.
pub struct Scan {
    pub total_squares: Lanes,
    /// The sum of squares explained by one step, and by two; negative if there is no such fit.
    pub explained: [Lanes; 2],
    pub cuts: [Lanes; 3],
    pub mean: Lanes,
}

impl Design {
    /// Creates the design from `sizes`, the number of points at each time.
    pub fn new(sizes: &[u32]) -> Self {
        let ends = sizes.iter().scan(0, |end, &size| {
            *end += size as usize;
            Some(*end)
        });
        let mut cuts: Vec<usize> = ends.collect();
        let point_count = cuts.pop().unwrap_or(0);
        let second_cut_starts =
            cuts.iter().map(|&i| cuts.partition_point(|&j| j < i + 2)).collect();
        let weights =
            (0..point_count).map(|l| point_count as f64 / (l * (point_count - l)) as f64).collect();
        Self { point_count, cuts, second_cut_starts, weights }
    }

    /// Returns the number of possible fits of one step, and of two.
    pub fn candidate_counts(&self) -> [usize; 2] {
        [self.cuts.len(), self.second_cut_starts.iter().map(|first| self.cuts.len() - first).sum()]
    }

    /// Returns the best fits, with their `cuts` if `LOCATE`. It overwrites `points` with the
    /// running sums of their deviations.
    #[inline(always)]
    pub fn scan_cuts<const LOCATE: bool>(&self, points: &mut [Lanes]) -> Scan {
        // Values are taken relative to the first point, so that equal points cancel exactly.
        let (origin, mut sum) = (points[0], Lanes::ZERO);
        for point in points.iter_mut() {
            *point = (*point - origin).force_vector();
            sum = sum + *point;
        }
        let (mean, mut total_squares, mut running) =
            (sum / self.point_count as f64, Lanes::ZERO, Lanes::ZERO);
        for point in points.iter_mut() {
            let deviation = (*point - mean).force_vector();
            (total_squares, running) = (total_squares + deviation.squared(), running + deviation);
            *point = running;
        }
        let mut best = [BestFit::NONE; 2];
        for (&i, &first) in self.cuts.iter().zip(&self.second_cut_starts) {
            let (before, mut pulse) = (points[i - 1], BestFit::NONE);
            best[0]
                .update_best::<LOCATE>(before.squared() * self.weights[i], Lanes::ONE * i as f64);
            for &j in &self.cuts[first..] {
                let explained = (points[j - 1] - before).squared() * self.weights[j - i];
                pulse.update_best::<LOCATE>(explained, Lanes::ONE * f64::from(j as u32));
            }
            best[1].update_best::<LOCATE>(pulse.value, pulse.cut + (i * self.point_count) as f64);
        }
        let first = (best[1].cut / self.point_count as f64).map(f64::floor);
        Scan {
            total_squares,
            explained: [best[0].value, best[1].value],
            cuts: [best[0].cut, first, best[1].cut - first * self.point_count as f64],
            mean: mean + origin,
        }
    }
}

#[derive(Clone, Copy)]
struct BestFit {
    value: Lanes,
    cut: Lanes,
}

impl BestFit {
    const NONE: Self = Self { value: Lanes([-1.0; 8]), cut: Lanes::ZERO };

    #[inline(always)]
    fn update_best<const LOCATE: bool>(&mut self, value: Lanes, cut: Lanes) {
        let value = value.force_vector();
        if LOCATE {
            let is_better =
                |lane: usize| value.0[lane] > self.value.0[lane].max(-0.5) * MIN_IMPROVEMENT_RATIO;
            self.cut =
                Lanes::from_fn(|lane| if is_better(lane) { cut.0[lane] } else { self.cut.0[lane] });
        }
        self.value = value.zip(self.value, |new, old| if new > old { new } else { old });
    }
}

//! One axis of a two-way mixture, given the other: points that share an unknown variance.
//!
//! The log likelihood is `-penalty K - (df / 2) ln(residual)`, where `residual` is `total_squares`
//! minus each cluster's `|sum of its points|^2 / size`. A size is a sum of weights, and each point is
//! already multiplied by its weight. The weights are positive integers, so sizes are exact.

use crate::gibbs::{CurrentRow, Model, Partition};
use crate::lanes::{Grid, LANES, Lanes, as_scalars, as_scalars_mut};
use crate::random::RandomStream;
use crate::simd::dot;

pub struct AxisModel {
    points: Grid<f64>,
    weights: Vec<f64>,
    total_squares: f64,
    penalty: f64,
    half_degrees_of_freedom: f64,
    residual: f64,
    /// Indexed by block of slots, as are the next two fields: the sums of the points, their squared
    /// norms, and the cluster sizes.
    sums: Grid,
    squares: Vec<Lanes>,
    sizes: Vec<Lanes>,
    /// The squared norm of each slot's sum if the current row were in that slot.
    joined_squares: Vec<Lanes>,
}

/// The sufficient statistics of one cluster.
#[derive(Clone)]
pub struct PointCluster {
    sum: Vec<f64>,
    square: f64,
    size: f64,
}

impl PointCluster {
    fn explained_squares(&self) -> f64 {
        self.square / self.size.max(1.0)
    }

    fn compute_gain(&self, other: &[f64], square: f64, size: f64) -> f64 {
        (self.square + 2.0 * dot(&self.sum, other) + square) / (self.size + size)
            - self.explained_squares()
    }
}

impl AxisModel {
    pub fn new(
        points: Grid<f64>,
        weights: Vec<f64>,
        total_squares: f64,
        penalty: f64,
        degrees_of_freedom: f64,
    ) -> Self {
        let sums = Grid::new(0, points.row_length(), Lanes::ZERO);
        let [squares, sizes, joined_squares] = Default::default();
        let half_degrees_of_freedom = degrees_of_freedom / 2.0;
        Self {
            points,
            weights,
            total_squares,
            penalty,
            half_degrees_of_freedom,
            residual: total_squares,
            sums,
            squares,
            sizes,
            joined_squares,
        }
    }

    /// Returns a lower limit for the residual, since rounding could make that of a perfect fit
    /// negative.
    fn min_residual(&self) -> f64 {
        1e-14 * self.total_squares
    }

    fn log_likelihood(&self, residual: f64) -> f64 {
        -self.half_degrees_of_freedom * residual.max(self.min_residual()).ln()
    }

    fn extract_cluster(&self, slot: usize) -> PointCluster {
        let sum = self.sums[slot / LANES].iter().map(|sum| sum.0[slot % LANES]).collect();
        PointCluster {
            sum,
            square: as_scalars(&self.squares)[slot],
            size: as_scalars(&self.sizes)[slot],
        }
    }

    fn compute_merged_residual(&self, slots: [usize; 2]) -> f64 {
        let [a, b] = slots.map(|slot| self.extract_cluster(slot));
        self.residual + b.explained_squares() - a.compute_gain(&b.sum, b.square, b.size)
    }

    #[inline(always)]
    fn update_sum(&mut self, row: usize, slot: usize, sign: f64) {
        for (sum, v) in self.sums[slot / LANES].iter_mut().zip(&self.points[row]) {
            sum.0[slot % LANES] += sign * v;
        }
    }

    #[inline(always)]
    fn update_slot(&mut self, slot: usize, square: f64, size_change: f64) {
        let (old_square, size) = (as_scalars(&self.squares)[slot], as_scalars(&self.sizes)[slot]);
        let square = if size + size_change == 0.0 { 0.0 } else { square };
        self.residual += old_square / size.max(1.0) - square / (size + size_change).max(1.0);
        (as_scalars_mut(&mut self.squares)[slot], as_scalars_mut(&mut self.sizes)[slot]) =
            (square, size + size_change);
    }
}

impl Model for AxisModel {
    /// The two parts, and the precision with which rows are allocated to them.
    type SplitState = ([PointCluster; 2], f64);

    fn rebuild(&mut self, partition: &Partition, _: &[usize], _: &mut RandomStream) -> f64 {
        self.residual = self.total_squares;
        let mut sum = vec![0.0; self.points.row_length()];
        for slot in 0..self.sizes.len() * LANES {
            sum.fill(0.0);
            for &row in partition.members(slot) {
                sum.iter_mut().zip(&self.points[row]).for_each(|(sum, v)| *sum += v);
            }
            let lanes = self.sums[slot / LANES].iter_mut();
            lanes.zip(&sum).for_each(|(lanes, &v)| lanes.0[slot % LANES] = v);
            (as_scalars_mut(&mut self.squares)[slot], as_scalars_mut(&mut self.sizes)[slot]) =
                (0.0, 0.0);
            let size = partition.members(slot).iter().map(|&row| self.weights[row]).sum();
            self.update_slot(slot, dot(&sum, &sum), size);
        }
        self.log_likelihood(self.residual) - self.penalty * partition.cluster_count() as f64
    }

    fn resize_slots(&mut self, block_count: usize) {
        self.sums.resize(block_count, Lanes::ZERO);
        for by_slot in [&mut self.squares, &mut self.sizes, &mut self.joined_squares] {
            by_slot.resize(block_count, Lanes::ZERO);
        }
    }

    #[inline(always)]
    fn score_row(&mut self, current: CurrentRow, out: &mut [Lanes], _: &mut RandomStream) {
        let (point, weight) = (&self.points[current.row], self.weights[current.row]);
        let point_square = crate::simd::sum_pairs(point, point, |a, b| a * b);
        for (block, joined_squares) in self.joined_squares.iter_mut().enumerate() {
            // Four partial sums break the dependency chain of additions.
            let (mut dots, sums) = ([Lanes::ZERO; 4], &self.sums[block]);
            let ((sums, last_sums), (coordinates, last_coordinates)) =
                (sums.as_chunks::<4>(), point.as_chunks::<4>());
            for (sums, coordinates) in sums.iter().zip(coordinates) {
                for index in 0..4 {
                    dots[index] = dots[index] + sums[index] * coordinates[index];
                }
            }
            for (&sum, &coordinate) in last_sums.iter().zip(last_coordinates) {
                dots[0] = dots[0] + sum * coordinate;
            }
            let dots = ((dots[0] + dots[1]) + (dots[2] + dots[3])).force_vector();
            *joined_squares = self.squares[block] + 2.0 * dots + point_square;
        }
        // |F - f|^2 = 2 |F|^2 + 2 |f|^2 - |F + f|^2
        let current_square = as_scalars(&self.squares)[current.slot];
        let doubled = std::mem::replace(
            &mut as_scalars_mut(&mut self.joined_squares)[current.slot],
            current_square,
        );
        self.update_slot(current.slot, 2.0 * (current_square + point_square) - doubled, -weight);
        let (min_residual, penalty) = (self.min_residual(), self.penalty);
        for (block, out) in out.iter_mut().enumerate() {
            let sizes = self.sizes[block];
            let gains = self.joined_squares[block] / (sizes + weight)
                - self.squares[block] / sizes.clamp_min(1.0);
            let log_likelihoods = (self.residual - gains).clamp_min(min_residual).ln()
                * -self.half_degrees_of_freedom;
            *out = log_likelihoods.zip(sizes, |log_likelihood, size| {
                if size > 0.0 { log_likelihood } else { log_likelihood - penalty }
            });
        }
    }

    #[inline(always)]
    fn assign_row(&mut self, current: CurrentRow, slot: usize, _: usize, _: &mut RandomStream) {
        self.update_slot(slot, as_scalars(&self.joined_squares)[slot], self.weights[current.row]);
        if slot != current.slot {
            self.update_sum(current.row, current.slot, -1.0);
            self.update_sum(current.row, slot, 1.0);
        }
    }

    fn compute_separation_gain(&mut self, slots: [usize; 2], _: &Partition) -> f64 {
        self.log_likelihood(self.residual)
            - self.log_likelihood(self.compute_merged_residual(slots))
            - self.penalty
    }

    fn begin_split(
        &mut self,
        slots: [usize; 2],
        _: &Partition,
        _: &mut RandomStream,
    ) -> Self::SplitState {
        let empty =
            PointCluster { sum: vec![0.0; self.points.row_length()], square: 0.0, size: 0.0 };
        let precision = self.half_degrees_of_freedom
            / self.compute_merged_residual(slots).max(self.min_residual());
        ([empty.clone(), empty], precision)
    }

    fn compute_split_log_odds(
        &mut self,
        ([a, b], precision): &Self::SplitState,
        rows: &[usize],
    ) -> Lanes {
        let compute_log_odds = |&row: &usize| {
            let point = &self.points[row];
            let (square, weight) = (dot(point, point), self.weights[row]);
            precision
                * (b.compute_gain(point, square, weight) - a.compute_gain(point, square, weight))
        };
        Lanes::from_fn(|index| rows.get(index).map_or(0.0, compute_log_odds))
    }

    fn allocate_rows(
        &mut self,
        (clusters, _): &mut Self::SplitState,
        rows: &[usize],
        in_second: &[bool],
    ) {
        for (&row, &is_second) in rows.iter().zip(in_second) {
            let cluster = &mut clusters[usize::from(is_second)];
            cluster.sum.iter_mut().zip(&self.points[row]).for_each(|(sum, v)| *sum += v);
            cluster.size += self.weights[row];
        }
        clusters.iter_mut().for_each(|cluster| cluster.square = dot(&cluster.sum, &cluster.sum));
    }

    fn compute_split_gain(&mut self, ([a, b], _): &Self::SplitState, slot: usize) -> f64 {
        let residual = self.residual + self.extract_cluster(slot).explained_squares()
            - a.explained_squares()
            - b.explained_squares();
        self.log_likelihood(residual) - self.log_likelihood(self.residual) - self.penalty
    }
}

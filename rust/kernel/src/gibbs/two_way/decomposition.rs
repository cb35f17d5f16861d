//! A doubly centred matrix under a partition of each axis, split into three orthogonal parts: what
//! the row clusters explain in each column, the reverse, and what the blocks explain.
//!
//! Axis 0 is the rows and axis 1 the columns. A line is one row or one column. Each line has a
//! weight. The precision of a value is proportional to the product of its two lines' weights.

use super::points::AxisModel;
use crate::lanes::Grid;
use crate::simd::dot;

/// Zellner's g of each part, in that order. 0 disables a part.
pub type Scales = [f64; 3];

pub fn shrinkage(scales: Scales) -> [f64; 3] {
    scales.map(|g| g / (1.0 + g))
}

/// The weights of the rows and of the columns.
pub type Weights = [Vec<f64>; 2];

/// Subtracts the weighted row means and column means from `values`.
pub fn double_centre(values: &mut [f64], weights: &Weights) {
    let [row_weights, column_weights] = weights;
    let [row_total, column_total] = weights.each_ref().map(|w| w.iter().sum::<f64>());
    let mut sums = vec![0.0; column_weights.len()];
    for (row, weight) in values.chunks_mut(sums.len()).zip(row_weights) {
        let mean = dot(row, column_weights) / column_total;
        for (value, sum) in row.iter_mut().zip(&mut sums) {
            *value -= mean;
            *sum += weight * *value;
        }
    }
    for row in values.chunks_mut(sums.len()) {
        row.iter_mut().zip(&sums).for_each(|(value, sum)| *value -= sum / row_total);
    }
}

pub struct Decomposition {
    labels: [Vec<usize>; 2],
    weights: Weights,
    /// The summed weights of each cluster.
    sizes: [Vec<f64>; 2],
    /// For each row, and then for each column, its means over the clusters of the other axis.
    means: [Grid<f64>; 2],
    blocks: Grid<f64>,
    total_squares: f64,
    /// The sum of squares of each part.
    squares: [f64; 3],
}

impl Decomposition {
    /// Decomposes `values` under `labels`, which leave no label unused.
    pub fn new(values: &[f64], weights: &Weights, labels: [&[usize]; 2]) -> Self {
        let [row_weights, column_weights] = weights;
        let sizes = [0, 1].map(|axis| {
            let mut sizes = vec![0.0; labels[axis].iter().max().map_or(0, |last| last + 1)];
            labels[axis].iter().zip(&weights[axis]).for_each(|(&label, w)| sizes[label] += w);
            sizes
        });
        let ([k, l], column_count) = ([sizes[0].len(), sizes[1].len()], labels[1].len());
        let mut means = [Grid::new(labels[0].len(), l, 0.0), Grid::new(column_count, k, 0.0)];
        let (mut sums, mut blocks) = (Grid::new(k, column_count, 0.0), Grid::new(k, l, 0.0));
        let (mut total_squares, mut weighted_row) = (0.0, vec![0.0; column_count]);
        for (i, (row, weight)) in values.chunks(column_count).zip(row_weights).enumerate() {
            weighted_row.iter_mut().zip(row).zip(column_weights).for_each(|((p, v), w)| *p = w * v);
            total_squares += weight * dot(&weighted_row, row);
            let row_means = &mut means[0][i];
            weighted_row.iter().zip(labels[1]).for_each(|(v, &label)| row_means[label] += v);
            row_means.iter_mut().zip(&sizes[1]).for_each(|(mean, size)| *mean /= size);
            sums[labels[0][i]].iter_mut().zip(row).for_each(|(sum, v)| *sum += weight * v);
        }
        for (c, size) in sizes[0].iter().enumerate() {
            for (j, &label) in labels[1].iter().enumerate() {
                means[1][j][c] = sums[c][j] / size;
                blocks[c][label] += column_weights[j] * sums[c][j] / (size * sizes[1][label]);
            }
        }
        let sum_squares = |means: &[f64], sizes: &[f64]| -> f64 {
            means.iter().zip(sizes).map(|(mean, size)| size * mean * mean).sum()
        };
        let block: f64 = (0..k).map(|c| sizes[0][c] * sum_squares(&blocks[c], &sizes[1])).sum();
        let [by_columns, by_rows] = [0, 1].map(|axis| {
            let lines = weights[axis].iter().enumerate();
            lines
                .map(|(index, weight)| weight * sum_squares(&means[axis][index], &sizes[1 - axis]))
                .sum::<f64>()
                - block
        });
        let (labels, squares) = (labels.map(<[usize]>::to_vec), [by_rows, by_columns, block]);
        Self { labels, weights: weights.clone(), sizes, means, blocks, total_squares, squares }
    }

    pub fn cluster_counts(&self) -> [usize; 2] {
        self.sizes.each_ref().map(Vec::len)
    }

    pub fn degrees_of_freedom(&self) -> f64 {
        self.labels.iter().map(|labels| labels.len() as f64 - 1.0).product()
    }

    /// Returns the sum of the parts at row `i` and column `j`, each times its entry of `weights`.
    pub fn fitted_value(&self, i: usize, j: usize, weights: [f64; 3]) -> f64 {
        let (c, d) = (self.labels[0][i], self.labels[1][j]);
        let block = self.blocks[c][d];
        weights[0] * (self.means[1][j][c] - block)
            + weights[1] * (self.means[0][i][d] - block)
            + weights[2] * block
    }

    /// Returns the residual sum of squares after subtracting the parts, shrunk by `scales`.
    pub fn residual_squares(&self, scales: Scales) -> f64 {
        let explained: f64 = shrinkage(scales).iter().zip(self.squares).map(|(r, v)| r * v).sum();
        (self.total_squares - explained).max(1e-14 * self.total_squares)
    }

    /// Returns the log likelihood ratio to the model without clusters, with every effect and the
    /// variance integrated out. `log_scales` is ln(1 + g).
    pub fn log_likelihood(&self, scales: Scales, log_scales: [f64; 3]) -> f64 {
        let [k, l] = self.cluster_counts().map(|cluster_count| cluster_count as f64);
        let [rows, columns] = [0, 1].map(|axis| self.labels[axis].len() as f64);
        let penalty = (k - 1.0) * ((columns - l) * log_scales[0] + (l - 1.0) * log_scales[2])
            + (rows - k) * (l - 1.0) * log_scales[1];
        -(penalty
            + self.degrees_of_freedom() * (self.residual_squares(scales) / self.total_squares).ln())
            / 2.0
    }

    /// Reimputes the missing values of each line of `axis` from the cluster that best fits its
    /// observed values. Otherwise a wrong imputation keeps a line in a singleton cluster, which in
    /// turn preserves the imputation. `raw_values` has NaN for missing values.
    pub fn reimpute_missing(
        &self,
        values: &mut [f64],
        raw_values: &[f64],
        axis: usize,
        scales: Scales,
        variance: f64,
    ) {
        let (other_axis, line_count) = (1 - axis, self.labels[axis].len());
        let line_length = self.labels[other_axis].len();
        let [line_stride, element_stride] =
            if axis == 0 { [line_length, 1] } else { [1, line_count] };
        // A line has one offset, or one for each cluster of the other axis.
        let groups =
            if scales[other_axis] > 0.0 { &self.labels[other_axis] } else { &vec![0; line_length] };
        let mut profiles = Grid::new(self.sizes[axis].len(), line_length, 0.0);
        for c in 0..profiles.row_count() {
            for (j, &d) in self.labels[other_axis].iter().enumerate() {
                let block = if axis == 0 { self.blocks[c][d] } else { self.blocks[d][c] };
                profiles[c][j] =
                    if scales[axis] > 0.0 { self.means[other_axis][j][c] } else { block };
            }
        }
        for (index, &current_cluster) in self.labels[axis].iter().enumerate() {
            let flat_index = |j: usize| index * line_stride + j * element_stride;
            let line_weight = self.weights[axis][index];
            let (missing, observed): (Vec<_>, Vec<_>) =
                (0..line_length).partition(|&j| raw_values[flat_index(j)].is_nan());
            let score_cluster = |c: usize| {
                let (mut offsets, mut squares) =
                    (vec![[0.0; 2]; self.sizes[other_axis].len()], 0.0);
                for &j in &observed {
                    let (e, [sum, size]) =
                        (values[flat_index(j)] - profiles[c][j], &mut offsets[groups[j]]);
                    let w = line_weight * self.weights[other_axis][j];
                    (*sum, *size, squares) = (*sum + w * e, *size + w, squares + w * e * e);
                }
                squares -=
                    offsets.iter().map(|[sum, size]| sum * sum / f64::max(*size, 1.0)).sum::<f64>();
                // The fit is that of the prediction from the cluster's other lines.
                let other_count =
                    self.sizes[axis][c] / line_weight - f64::from(c == current_cluster);
                let variance_inflation = 1.0 + 1.0 / other_count;
                let squares = if c == current_cluster {
                    squares * variance_inflation
                } else {
                    squares / variance_inflation
                };
                let score = other_count.ln()
                    - (squares / variance + observed.len() as f64 * variance_inflation.ln()) / 2.0;
                (score, c, offsets)
            };
            let is_eligible = |&c: &usize| {
                !missing.is_empty() && (c != current_cluster || self.sizes[axis][c] > line_weight)
            };
            let best = (0..profiles.row_count())
                .filter(is_eligible)
                .map(score_cluster)
                .max_by(|a, b| a.0.total_cmp(&b.0));
            if let Some((_, c, offsets)) = best {
                for j in missing {
                    let [sum, size] = offsets[groups[j]];
                    values[flat_index(j)] = profiles[c][j] + sum / size.max(1.0);
                }
            }
        }
    }

    /// Returns the model of the partition of `axis`, given that of the other axis.
    pub fn create_axis_model(&self, values: &[f64], axis: usize, scales: Scales) -> AxisModel {
        let (other_axis, r, log_scales) = (1 - axis, shrinkage(scales), scales.map(f64::ln_1p));
        let (labels, sizes, line_count) =
            (&self.labels[other_axis], &self.sizes[other_axis], self.labels[axis].len());
        let (line_weight, block_weight) = (r[axis].sqrt(), (r[2] - r[other_axis]).max(0.0).sqrt());
        // If the part of `axis` is disabled, a line's means over the other axis's clusters are
        // sufficient.
        let mut points =
            Grid::new(line_count, if line_weight > 0.0 { labels.len() } else { sizes.len() }, 0.0);
        let [line_stride, element_stride] =
            if axis == 0 { [labels.len(), 1] } else { [1, line_count] };
        let root_weights: Vec<f64> = self.weights[other_axis].iter().map(|w| w.sqrt()).collect();
        for index in 0..line_count {
            let means = &self.means[axis][index];
            for (j, point) in points[index].iter_mut().enumerate() {
                *point = self.weights[axis][index]
                    * if line_weight > 0.0 {
                        root_weights[j]
                            * (line_weight * values[index * line_stride + j * element_stride]
                                + (block_weight - line_weight) * means[labels[j]])
                    } else {
                        block_weight * sizes[j].sqrt() * means[j]
                    };
            }
        }
        let (line_length, cluster_count) = (labels.len() as f64, sizes.len() as f64);
        let penalty = (line_length - cluster_count) * log_scales[axis]
            + (cluster_count - 1.0) * (log_scales[2] - log_scales[other_axis]);
        let total_squares =
            self.total_squares - r[other_axis] * (self.squares[other_axis] + self.squares[2]);
        AxisModel::new(
            points,
            self.weights[axis].clone(),
            total_squares.max(1e-14 * self.total_squares),
            penalty / 2.0,
            self.degrees_of_freedom(),
        )
    }
}

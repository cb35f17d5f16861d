//! A Gaussian mixture whose clusters share one covariance, with all parameters integrated out.
//!
//! x ~ N(mu_k, C), mu_k ~ N(0, C / shrinkage) and C ~ inverse Wishart(df, Psi). The caller whitens
//! the rows so that Psi + X'X = I. A partition with the cluster sums s_k and sizes n_k then has the
//! scatter matrix S = I - sum_k s_k s_k' / (shrinkage + n_k), and in d dimensions the log likelihood
//! -(n + df) / 2 log det S - d / 2 sum_k log(1 + n_k / shrinkage).

use super::{Chain, CurrentRow, Model, Partition, Schedule, run_chains};
use crate::Rows;
use crate::error::{CancelToken, Result, require};
use crate::lanes::{LANES, Lanes, as_scalars_mut};
use crate::random::RandomStream;

/// Keeps a ratio of determinants positive despite rounding error.
const MIN_DETERMINANT_RATIO: f64 = 1e-12;

pub struct Data<'a> {
    pub rows: Rows<'a>,
    pub shrinkage: f64,
    pub prior_df: f64,
    /// Chain `i` starts from the partition at `i` modulo their number.
    pub initial_labels: Vec<Vec<usize>>,
}

impl Data<'_> {
    pub fn sample_chains(
        &self,
        schedule: &Schedule,
        cancel: &CancelToken,
    ) -> Result<(Vec<Chain>, Vec<i32>)> {
        let row_count = self.rows.row_count();
        require(!self.rows.has_missing(), "a shared covariance needs complete rows")?;
        require(
            [self.shrinkage, self.prior_df].iter().all(|v| (1e-6..=1e6).contains(v)),
            "the prior's shrinkage and degrees of freedom must be between 1e-6 and 1e6",
        )?;
        let is_valid = |labels: &Vec<usize>| {
            labels.len() == row_count && labels.iter().all(|&label| label < row_count)
        };
        require(self.initial_labels.iter().all(is_valid), "each row needs an initial label")?;
        run_chains(row_count, || Sampler::new(self), schedule, cancel)
    }

    /// Returns the log likelihood ratio of adding a row to a cluster of `size` rows. `distance` is
    /// its squared distance from the posterior mean, under the inverse of the scatter matrix.
    fn log_predictive(&self, size: f64, distance: f64) -> f64 {
        let factor = (self.shrinkage + size) / (self.shrinkage + size + 1.0);
        self.rows.column_count() as f64 / 2.0 * factor.ln()
            - self.determinant_exponent() * (factor * distance.max(0.0)).ln_1p()
    }

    fn determinant_exponent(&self) -> f64 {
        (self.rows.row_count() as f64 + self.prior_df) / 2.0
    }

    /// Adds the mean of `cluster` to the model or, at a `sign` of -1, removes it. Returns the change
    /// in the log likelihood.
    fn add_cluster(&self, precision: &mut Precision, cluster: &Cluster, sign: f64) -> f64 {
        let log_ratio = precision.update(&cluster.sum, -sign / (self.shrinkage + cluster.size));
        let size_cost = cluster.sum.len() as f64 / 2.0 * (cluster.size / self.shrinkage).ln_1p();
        -self.determinant_exponent() * log_ratio - sign * size_cost
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The inverse of the scatter matrix, in row-major order.
#[derive(Clone)]
struct Precision(Vec<f64>);

impl Precision {
    fn identity(dimension: usize) -> Self {
        Self((0..dimension * dimension).map(|i| f64::from(i % (dimension + 1) == 0)).collect())
    }

    #[inline(always)]
    fn multiply(&self, vector: &[f64]) -> Vec<f64> {
        let mut product = vec![0.0; vector.len()];
        for (row, weight) in self.0.chunks_exact(vector.len()).zip(vector) {
            product.iter_mut().zip(row).for_each(|(sum, v)| *sum += weight * v);
        }
        product
    }

    /// Adds `weight` times the outer product of `vector` to the scatter matrix, by the formula of
    /// Sherman and Morrison. Returns the change in its log determinant.
    fn update(&mut self, vector: &[f64], weight: f64) -> f64 {
        let product = self.multiply(vector);
        let ratio = (1.0 + weight * dot(&product, vector)).max(MIN_DETERMINANT_RATIO);
        for (row, a) in self.0.chunks_exact_mut(vector.len()).zip(&product) {
            row.iter_mut().zip(&product).for_each(|(v, b)| *v -= weight / ratio * (a * b));
        }
        ratio.ln()
    }
}

#[derive(Clone)]
struct Cluster {
    size: f64,
    sum: Vec<f64>,
    /// The precision times `sum`.
    transformed_sum: Vec<f64>,
}

impl Cluster {
    fn new(dimension: usize) -> Self {
        Self { size: 0.0, sum: vec![0.0; dimension], transformed_sum: vec![0.0; dimension] }
    }

    /// Leaves `transformed_sum` outdated.
    fn add_rows(&mut self, sum: &[f64], size: f64, sign: f64) {
        self.size += sign * size;
        self.sum.iter_mut().zip(sum).for_each(|(total, v)| *total += sign * v);
    }

    /// Iterates over `row` minus the posterior mean.
    #[inline(always)]
    fn iter_offsets(&self, row: &[f64], shrinkage: f64) -> impl Iterator<Item = f64> {
        let weight = 1.0 / (shrinkage + self.size);
        row.iter().zip(&self.sum).map(move |(v, sum)| v - weight * sum)
    }

    /// Returns the squared distance of `row` from the posterior mean. `transformed_row` is the
    /// precision times `row`.
    #[inline(always)]
    fn compute_distance(&self, row: &[f64], transformed_row: &[f64], shrinkage: f64) -> f64 {
        let weight = 1.0 / (shrinkage + self.size);
        let transformed = transformed_row.iter().zip(&self.transformed_sum);
        let terms = self.iter_offsets(row, shrinkage).zip(transformed);
        terms.map(|(offset, (v, sum))| offset * (v - weight * sum)).sum()
    }
}

struct Sampler<'a> {
    data: &'a Data<'a>,
    precision: Precision,
    clusters: Vec<Cluster>,
}

struct Split {
    /// That of the partition in which the two parts are one cluster.
    precision: Precision,
    parts: [Cluster; 2],
}

impl<'a> Sampler<'a> {
    fn new(data: &'a Data<'a>) -> Self {
        Self { data, precision: Precision::identity(data.rows.column_count()), clusters: vec![] }
    }

    fn create_cluster(&self) -> Cluster {
        Cluster::new(self.data.rows.column_count())
    }

    fn transform_sums(&mut self) {
        for cluster in &mut self.clusters {
            if cluster.size == 0.0 {
                *cluster = Cluster::new(cluster.sum.len());
            } else {
                cluster.transformed_sum = self.precision.multiply(&cluster.sum);
            }
        }
    }

    /// Returns the precision after merging `slots`, and the change in the log likelihood.
    fn merge_slots(&self, slots: [usize; 2]) -> (Precision, f64) {
        let [first, second] = slots.map(|slot| &self.clusters[slot]);
        let (mut precision, mut merged) = (self.precision.clone(), first.clone());
        merged.add_rows(&second.sum, second.size, 1.0);
        let changes = [(first, -1.0), (second, -1.0), (&merged, 1.0)]
            .map(|(cluster, sign)| self.data.add_cluster(&mut precision, cluster, sign));
        (precision, changes.iter().sum())
    }
}

impl Model for Sampler<'_> {
    type SplitState = Split;

    fn get_initial_slots(&self, chain_index: usize) -> Option<Vec<usize>> {
        self.data.initial_labels.iter().cycle().nth(chain_index).cloned()
    }

    fn rebuild(&mut self, partition: &Partition, _: &[usize], _: &mut RandomStream) -> f64 {
        let empty = self.create_cluster();
        self.clusters.fill(empty);
        for (row, &slot) in self.data.rows.iter().zip(partition.slots()) {
            self.clusters[slot].add_rows(row, 1.0, 1.0);
        }
        self.precision = Precision::identity(self.data.rows.column_count());
        let occupied = self.clusters[..partition.cluster_count()].iter();
        let log_likelihood =
            occupied.map(|cluster| self.data.add_cluster(&mut self.precision, cluster, 1.0)).sum();
        self.transform_sums();
        log_likelihood
    }

    fn resize_slots(&mut self, block_count: usize) {
        self.clusters.resize(block_count * LANES, self.create_cluster());
    }

    #[inline(always)]
    fn score_row(&mut self, current: CurrentRow, out: &mut [Lanes], _: &mut RandomStream) {
        let (data, current_cluster) = (self.data, &self.clusters[current.slot]);
        let (row, shrinkage) = (data.rows.row(current.row), data.shrinkage);
        let transformed_row = self.precision.multiply(row);
        // Removing the row subtracts `factor` times the outer product of its offset from the
        // scatter matrix. That is applied to the distances, so a row that stays changes no state.
        let current_weight = shrinkage + current_cluster.size;
        let factor = current_weight / (current_weight - 1.0);
        let current_distance = current_cluster.compute_distance(row, &transformed_row, shrinkage);
        let ratio = (1.0 - factor * current_distance).max(MIN_DETERMINANT_RATIO);
        let transformed_offset: Vec<f64> =
            (transformed_row.iter().zip(&current_cluster.transformed_sum))
                .map(|(v, sum)| v - sum / current_weight)
                .collect();
        for (slot, (cluster, score)) in self.clusters.iter().zip(as_scalars_mut(out)).enumerate() {
            if slot == current.slot {
                *score = data.log_predictive(
                    current_cluster.size - 1.0,
                    factor.powi(2) * current_distance / ratio,
                );
            } else if cluster.size > 0.0 || current.new_slots.contains(&slot) {
                let offsets = cluster.iter_offsets(row, shrinkage).zip(&transformed_offset);
                let product: f64 = offsets.map(|(a, b)| a * b).sum();
                let distance = cluster.compute_distance(row, &transformed_row, shrinkage);
                *score =
                    data.log_predictive(cluster.size, distance + factor * product.powi(2) / ratio);
            }
        }
    }

    fn assign_row(&mut self, current: CurrentRow, slot: usize, _: usize, _: &mut RandomStream) {
        if slot == current.slot {
            return;
        }
        let (row, shrinkage) = (self.data.rows.row(current.row), self.data.shrinkage);
        for (slot, sign) in [(slot, 1.0), (current.slot, -1.0)] {
            let cluster = &mut self.clusters[slot];
            let offsets: Vec<f64> = cluster.iter_offsets(row, shrinkage).collect();
            let weight = shrinkage + cluster.size;
            self.precision.update(&offsets, sign * weight / (weight + sign));
            cluster.add_rows(row, 1.0, sign);
        }
        self.transform_sums();
    }

    fn compute_separation_gain(&mut self, slots: [usize; 2], _: &Partition) -> f64 {
        -self.merge_slots(slots).1
    }

    fn begin_split(&mut self, slots: [usize; 2], _: &Partition, _: &mut RandomStream) -> Split {
        Split {
            precision: self.merge_slots(slots).0,
            parts: [(); 2].map(|()| self.create_cluster()),
        }
    }

    fn compute_split_log_odds(&mut self, split: &Split, rows: &[usize]) -> Lanes {
        let compute_log_odds = |&row: &usize| {
            let row = self.data.rows.row(row);
            let transformed_row = split.precision.multiply(row);
            let [first, second] = split.parts.each_ref().map(|part| {
                let distance = part.compute_distance(row, &transformed_row, self.data.shrinkage);
                self.data.log_predictive(part.size, distance)
            });
            second - first
        };
        Lanes::from_fn(|index| rows.get(index).map_or(0.0, compute_log_odds))
    }

    fn allocate_rows(&mut self, split: &mut Split, rows: &[usize], in_second: &[bool]) {
        for (&row, &is_second) in rows.iter().zip(in_second) {
            split.parts[usize::from(is_second)].add_rows(self.data.rows.row(row), 1.0, 1.0);
        }
        for part in &mut split.parts {
            part.transformed_sum = split.precision.multiply(&part.sum);
        }
    }

    fn compute_split_gain(&mut self, split: &Split, slot: usize) -> f64 {
        let (mut precision, [first, second]) = (split.precision.clone(), &split.parts);
        let changes = [(&self.clusters[slot], -1.0), (first, 1.0), (second, 1.0)]
            .map(|(cluster, sign)| self.data.add_cluster(&mut precision, cluster, sign));
        changes.iter().sum()
    }
}

//! Rows prepared for EM: the observed part of each, and the form of its density.
//!
//! A row may be missing along some directions: those of its missing values, or that of its mean.
//! Its density is then that of its projection on their orthogonal complement.

use super::matrix::Matrix;
use crate::Rows;
use crate::error::{Result, require};
use crate::simd::{dot, nan_to_zero};
use std::f64::consts::PI;
use std::sync::OnceLock;

/// The number of rows that pass through an E-step together.
pub const BLOCK_ROWS: usize = 96;

pub enum Form {
    /// Only variances are fitted, in time linear in the columns. With `contrasts`, every row is
    /// missing along `(1, .., 1)`.
    Diagonal { contrasts: bool },
    /// Full covariances, and the `directions` along which rows can be missing.
    Dense { directions: Matrix },
}

/// How outlying rows are modelled.
pub enum OutlierModel {
    None,
    /// One more component, with this log density at each row.
    Noise(Vec<f64>),
    /// The components are Student's t, with these degrees of freedom.
    Student(f64),
}

pub struct Data {
    pub(super) form: Form,
    pub(super) outliers: OutlierModel,
    /// The rows, with 0 for missing values. `blocks` has the transpose of each block of them.
    pub(super) rows: Matrix,
    pub(super) blocks: Vec<Matrix>,
    /// For each row: its missing columns or, in the dense form, its independent missing directions.
    pub(super) missing: Vec<Vec<u32>>,
    pub(super) has_missing: bool,
    /// Each row's number of observed dimensions. `constants` has the part of its log density that
    /// no fit changes.
    pub(super) dimensions: Vec<f64>,
    pub(super) constants: Vec<f64>,
    /// Each column's mean square.
    pub(super) variances: Vec<f64>,
    /// `X'X`, cached by the first E-step that pools the products.
    pub(super) total_products: OnceLock<Matrix>,
}

impl Data {
    /// Prepares centred `rows`, in which NaN is a missing value, for diagonal covariances.
    pub fn new_diagonal(rows: Rows, contrasts: bool, outliers: OutlierModel) -> Result<Self> {
        let find_missing =
            |row: &[f64]| (0..row.len() as u32).filter(|&j| row[j as usize].is_nan()).collect();
        let missing: Vec<Vec<u32>> = rows.iter().map(find_missing).collect();
        let compute_size = |missing_columns: &Vec<u32>| {
            let observed = (rows.column_count() - missing_columns.len()) as f64;
            if contrasts { (observed - 1.0, observed.ln()) } else { (observed, 0.0) }
        };
        let sizes = missing.iter().map(compute_size).collect();
        Self::new(rows, Form::Diagonal { contrasts }, missing, sizes, outliers)
    }

    /// Prepares centred `rows` for full covariances. `mask` is rows x `directions`, and true where
    /// the row is missing along the direction.
    pub fn new_dense(
        rows: Rows,
        directions: Rows,
        mask: &[bool],
        outliers: OutlierModel,
    ) -> Result<Self> {
        let is_valid = directions.column_count() == rows.column_count()
            && mask.len() == rows.row_count() * directions.row_count();
        require(is_valid, "the shapes of the directions and their mask do not match the rows")?;
        let (mut missing, mut sizes) = (Vec::new(), Vec::new());
        for mask in mask.chunks(directions.row_count()) {
            let (retained, log_volume) = select_independent(directions, mask);
            sizes.push(((rows.column_count() - retained.len()) as f64, log_volume));
            missing.push(retained);
        }
        let directions = Matrix::from_fn(directions.row_count(), rows.column_count(), |i, j| {
            directions.row(i)[j]
        });
        Self::new(rows, Form::Dense { directions }, missing, sizes, outliers)
    }

    /// `sizes` has each row's observed dimensions, and the log determinant of the Gram matrix of
    /// its missing directions.
    fn new(
        rows: Rows,
        form: Form,
        missing: Vec<Vec<u32>>,
        sizes: Vec<(f64, f64)>,
        outliers: OutlierModel,
    ) -> Result<Self> {
        let (row_count, column_count) = (rows.row_count(), rows.column_count());
        require(sizes.iter().all(|size| size.0 >= 0.0), "a row has no values")?;
        match &outliers {
            OutlierModel::Noise(densities) => {
                require(densities.len() == row_count, "each row needs a noise density")?
            }
            OutlierModel::Student(degrees_of_freedom) => {
                require(*degrees_of_freedom > 0.0, "the degrees of freedom must be above 0")?
            }
            OutlierModel::None => {}
        }
        let compute_constant = |&(dimensions, log_volume): &(f64, f64)| {
            let half = 0.5 * dimensions;
            0.5 * log_volume
                + match outliers {
                    OutlierModel::Student(v) => {
                        libm::lgamma(0.5 * v + half) - libm::lgamma(0.5 * v) - half * (v * PI).ln()
                    }
                    _ => -half * (2.0 * PI).ln(),
                }
        };
        let zero_filled =
            Matrix::from_fn(row_count, column_count, |i, j| nan_to_zero(rows.row(i)[j]));
        let transpose_block = |first: usize| {
            Matrix::from_fn(column_count, BLOCK_ROWS, |j, t| {
                if first + t < row_count { zero_filled.row(first + t)[j] } else { 0.0 }
            })
        };
        let mut variances = vec![0.0; column_count];
        for i in 0..row_count {
            variances
                .iter_mut()
                .zip(zero_filled.row(i))
                .for_each(|(sum, v)| *sum += v * v / row_count as f64);
        }
        Ok(Self {
            form,
            blocks: (0..row_count).step_by(BLOCK_ROWS).map(transpose_block).collect(),
            rows: zero_filled,
            has_missing: missing.iter().any(|row_missing| !row_missing.is_empty()),
            missing,
            dimensions: sizes.iter().map(|size| size.0).collect(),
            constants: sizes.iter().map(compute_constant).collect(),
            outliers,
            variances,
            total_products: OnceLock::new(),
        })
    }

    pub fn row_count(&self) -> usize {
        self.rows.row_count
    }

    pub fn column_count(&self) -> usize {
        self.rows.column_count
    }
}

/// Returns the `directions` selected by `mask` that the earlier ones do not span, and the log
/// determinant of their Gram matrix.
fn select_independent(directions: Rows, mask: &[bool]) -> (Vec<u32>, f64) {
    let (mut retained, mut log_volume) = (Vec::new(), 0.0);
    let mut orthogonal: Vec<(Vec<f64>, f64)> = Vec::new();
    for (j, direction) in (0..).zip(directions.iter()).filter(|&(j, _)| mask[j as usize]) {
        let mut residual = direction.to_vec();
        for (basis_vector, squares) in &orthogonal {
            let coefficient = dot(&residual, basis_vector) / squares;
            residual
                .iter_mut()
                .zip(basis_vector)
                .for_each(|(v, basis_value)| *v -= coefficient * basis_value);
        }
        let squares = dot(&residual, &residual);
        if squares > 1e-8 {
            retained.push(j);
            log_volume += squares.ln();
            orthogonal.push((residual, squares));
        }
    }
    (retained, log_volume)
}

//! Summaries of partitions drawn from a posterior. None needs a matrix of all pairs.

mod estimate;
mod gain_table;
mod overlaps;
mod pairs;

pub use estimate::Loss;
pub use overlaps::count_coclustered_pairs;
pub(crate) use pairs::Signatures;

use crate::error::{Result, require};

/// Labellings of the same rows. Labels count from 0, and are below the number of rows.
#[derive(Clone)]
pub struct Draws<'a> {
    draws: Vec<&'a [i32]>,
    row_count: usize,
}

impl<'a> Draws<'a> {
    pub fn new(labels: &'a [i32], row_count: usize) -> Result<Self> {
        require(row_count > 0 && !labels.is_empty(), "there are no draws")?;
        let draws = Self { draws: labels.chunks(row_count).collect(), row_count };
        draws.draws.iter().try_for_each(|draw| draws.require_labels(draw))?;
        Ok(draws)
    }

    pub fn row_count(&self) -> usize {
        self.row_count
    }

    fn require_labels(&self, labels: &[i32]) -> Result<()> {
        let has_invalid_label =
            crate::simd::any(labels, |&label| label as u32 >= self.row_count as u32);
        require(
            labels.len() == self.row_count && !has_invalid_label,
            "each row needs a label below the number of rows",
        )
    }

    /// Returns at most `max_draws` evenly spaced draws.
    fn thin_to(&self, max_draws: usize) -> Self {
        let (draw_count, max_draws) = (self.draws.len(), max_draws.min(self.draws.len()));
        Self {
            draws: (0..max_draws).map(|index| self.draws[index * draw_count / max_draws]).collect(),
            row_count: self.row_count,
        }
    }
}

fn cluster_count(labels: &[i32]) -> usize {
    labels.iter().max().map_or(0, |&last| last as usize + 1)
}

//! Kendall's tau-b, on the pairwise-complete columns of two rows.

use super::Distances;
use super::pairwise_complete::{MIN_SHARED_COLUMNS, Pairwise, PairwiseDistances};
use super::ranks::RankedRow;
use crate::Rows;
use crate::simd::run_vectorized;
use rayon::prelude::*;

/// Up to this many columns, a bit for each pair of columns is the fastest form, and small enough.
const MAX_BITSET_COLUMNS: usize = 256;

pub fn prepare_kendall(rows: Rows) -> Box<dyn Distances> {
    if rows.column_count() <= MAX_BITSET_COLUMNS {
        let pairwise =
            Signs(rows.values().par_chunks(rows.column_count()).map(encode_signs).collect());
        Box::new(PairwiseDistances { pairwise, fast_path: None })
    } else {
        Box::new(PairwiseDistances {
            pairwise: Inversions(RankedRow::rank_rows(rows)),
            fast_path: None,
        })
    }
}

/// Counts over the pairs of shared columns.
#[derive(Default)]
struct PairCounts {
    pairs: u64,
    /// The number of concordant pairs minus the number of discordant ones.
    score: i64,
    untied: [u64; 2],
}

impl PairCounts {
    #[inline(always)]
    fn distance(&self) -> f64 {
        let tau = self.score as f64 / (self.untied[0] as f64 * self.untied[1] as f64).sqrt();
        if self.pairs < (MIN_SHARED_COLUMNS * (MIN_SHARED_COLUMNS - 1) / 2) as u64 {
            f64::NAN
        } else {
            (1.0 - tau).clamp(0.0, 2.0)
        }
    }
}

/// Three masks over 64 pairs of a row's columns: both are observed, they differ, the later is
/// larger.
type SignBits = [u64; 3];

struct Signs(Vec<Vec<SignBits>>);

fn encode_signs(row: &[f64]) -> Vec<SignBits> {
    let mut words = vec![[0; 3]; super::pair_count(row.len()).div_ceil(64)];
    let pairs = row
        .iter()
        .enumerate()
        .flat_map(|(c, a)| row[c + 1..].iter().map(move |b| a.partial_cmp(b)));
    for (index, order) in pairs.enumerate() {
        let bits =
            [order.is_some(), order.is_some_and(|o| o.is_ne()), order.is_some_and(|o| o.is_lt())];
        words[index / 64]
            .iter_mut()
            .zip(bits)
            .for_each(|(word, bit)| *word |= u64::from(bit) << (index % 64));
    }
    words
}

impl Pairwise for Signs {
    type Scratch = ();

    fn row_count(&self) -> usize {
        self.0.len()
    }

    fn compute_distance(&self, i: usize, j: usize, (): &mut ()) -> f64 {
        let count_ones = |word: u64| u64::from(word.count_ones());
        run_vectorized(
            #[inline(always)]
            || {
                let mut counts = PairCounts::default();
                for ([observed_a, differ_a, increase_a], [observed_b, differ_b, increase_b]) in
                    self.0[i].iter().zip(&self.0[j])
                {
                    let both = differ_a & differ_b;
                    counts.pairs += count_ones(observed_a & observed_b);
                    counts.score += count_ones(both) as i64
                        - 2 * count_ones(both & (increase_a ^ increase_b)) as i64;
                    counts.untied[0] += count_ones(differ_a & observed_b);
                    counts.untied[1] += count_ones(differ_b & observed_a);
                }
                counts.distance()
            },
        )
    }
}

/// The form for wide rows: it traverses one row in sorted order, and counts the other's visited
/// ranks in a Fenwick tree.
struct Inversions(Vec<RankedRow>);

impl Pairwise for Inversions {
    type Scratch = [Vec<u32>; 3];

    fn row_count(&self) -> usize {
        self.0.len()
    }

    fn compute_distance(
        &self,
        i: usize,
        j: usize,
        [columns, tree, rank_counts]: &mut Self::Scratch,
    ) -> f64 {
        let (a, b) = (&self.0[i], &self.0[j]);
        columns.clear();
        columns.extend(a.order.iter().filter(|&&c| b.spans[c as usize].is_observed()));
        for counts in [&mut *tree, &mut *rank_counts] {
            counts.clear();
            counts.resize(b.order.len() + 1, 0);
        }
        let get_rank = |column: &u32| b.spans[*column as usize].start as usize;
        let (mut counts, mut visited_count, mut tied_b) = (PairCounts::default(), 0, 0);
        for tied in
            columns.chunk_by(|&x, &y| a.spans[x as usize].start == a.spans[y as usize].start)
        {
            for rank in tied.iter().map(get_rank) {
                let (mut lower_count, mut node) = (0, rank);
                while node > 0 {
                    lower_count += i64::from(tree[node]);
                    node &= node - 1;
                }
                counts.score +=
                    lower_count - (visited_count - lower_count - i64::from(rank_counts[rank]));
                counts.untied[0] += visited_count as u64;
            }
            for rank in tied.iter().map(get_rank) {
                tied_b += u64::from(rank_counts[rank]);
                rank_counts[rank] += 1;
                let mut node = rank + 1;
                while node < tree.len() {
                    tree[node] += 1;
                    node += node & node.wrapping_neg();
                }
            }
            visited_count += tied.len() as i64;
        }
        counts.pairs = super::pair_count(columns.len()) as u64;
        counts.untied[1] = counts.pairs - tied_b;
        counts.distance()
    }
}

//! Compares the fast paths with naive implementations, on seeded data with many ties.

use genekin_kernel::distance::{self, Metric, pair_count};
use genekin_kernel::kmeans::KMeans;
use genekin_kernel::tree::{self, Linkage, Merge};
use genekin_kernel::{CancelToken, Error, Rows};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

const PEARSON: Metric = Metric::Correlation { centred: true, absolute: false };

/// Returns row-major values and their column count. Few distinct values give ties and duplicate
/// rows; no row is constant.
fn generate_matrix(seed: u64) -> (Vec<f64>, usize) {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut draw_below = |limit: u64| rng.next_u64() % limit;
    let (row_count, column_count) = (2 + draw_below(70) as usize, 3 + draw_below(8) as usize);
    let distinct_value_count = [2, 3, 1 << 20][seed as usize % 3];
    let generate_value = |index: usize| {
        (draw_below(distinct_value_count)
            + distinct_value_count * u64::from(index.is_multiple_of(column_count))) as f64
    };
    ((0..row_count * column_count).map(generate_value).collect(), column_count)
}

fn squared_distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).filter(|d| !d.is_nan()).sum()
}

fn compute_distance(a: &[f64], b: &[f64], metric: Metric) -> f64 {
    let centre_values = |row: &[f64]| -> Vec<f64> {
        row.iter().map(|v| v - row.iter().sum::<f64>() / row.len() as f64).collect()
    };
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    match metric {
        Metric::Euclidean => squared_distance(a, b).sqrt(),
        Metric::Manhattan => a.iter().zip(b).map(|(a, b)| (a - b).abs()).sum(),
        Metric::Correlation { .. } => {
            let (a, b) = (centre_values(a), centre_values(b));
            1.0 - dot(&a, &b) / (dot(&a, &a) * dot(&b, &b)).sqrt()
        }
    }
}

fn compute_mean(rows: Rows, members: &[usize]) -> Vec<f64> {
    let compute_column = |c: usize| {
        let observed: Vec<f64> =
            members.iter().map(|&i| rows.row(i)[c]).filter(|v| !v.is_nan()).collect();
        observed.iter().sum::<f64>() / observed.len() as f64
    };
    (0..rows.column_count()).map(compute_column).collect()
}

/// Computes a merge height from the linkage's definition, not from its update rule.
fn compute_height(rows: Rows, [a, b]: [&[usize]; 2], metric: Metric, linkage: Linkage) -> f64 {
    let pairs = a
        .iter()
        .flat_map(|&i| b.iter().map(move |&j| compute_distance(rows.row(i), rows.row(j), metric)));
    let (i, j) = (a.len() as f64, b.len() as f64);
    let centroid_distance = || squared_distance(&compute_mean(rows, a), &compute_mean(rows, b));
    match linkage {
        Linkage::Single => pairs.fold(f64::INFINITY, f64::min),
        Linkage::Complete => pairs.fold(0.0, f64::max),
        Linkage::Average => pairs.sum::<f64>() / (i * j),
        Linkage::Centroid => centroid_distance().sqrt(),
        Linkage::Ward => (2.0 * i * j / (i + j) * centroid_distance()).sqrt(),
        Linkage::Weighted | Linkage::Median => unreachable!("they depend on the order of merging"),
    }
}

fn assert_closest_pairs(rows: Rows, merges: &[Merge], metric: Metric, linkage: Linkage) {
    let mut nodes: Vec<Vec<usize>> = (0..rows.row_count()).map(|i| vec![i]).collect();
    assert_eq!(merges.len() + 1, rows.row_count());
    for merge in merges {
        let active: Vec<&[usize]> =
            nodes.iter().filter(|n| !n.is_empty()).map(|n| &n[..]).collect();
        let pairs = (0..active.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
        let minimum = pairs
            .map(|(a, b)| compute_height(rows, [active[a], active[b]], metric, linkage))
            .fold(f64::INFINITY, f64::min);
        let actual =
            compute_height(rows, [&nodes[merge.left], &nodes[merge.right]], metric, linkage);
        let is_close = |other: f64| (actual - other).abs() <= 1e-9 * (1.0 + actual);
        assert!(
            is_close(minimum) && is_close(merge.height),
            "{linkage:?}: {merge:?}, {actual}, {minimum}"
        );
        let members = [merge.left, merge.right].map(|node| std::mem::take(&mut nodes[node]));
        nodes.push(members.concat());
    }
}

#[test]
fn every_merge_joins_a_closest_pair() -> Result<(), Error> {
    use Linkage::*;
    let cancel = &CancelToken::default();
    for seed in 0..30 {
        let (values, column_count) = generate_matrix(seed);
        let rows = Rows::new(&values, column_count)?;
        for (metric, linkages) in [
            (Metric::Euclidean, &[Single, Average, Centroid, Ward][..]),
            (Metric::Manhattan, &[Complete]),
            (PEARSON, &[Single, Average]),
        ] {
            for &linkage in linkages {
                let mut condensed = vec![0.0; pair_count(rows.row_count())];
                distance::fill_condensed(
                    &*distance::prepare_metric(rows, metric),
                    &mut condensed,
                    cancel,
                )?;
                let merges =
                    tree::from_condensed(&mut condensed, rows.row_count(), linkage, cancel)?;
                assert_closest_pairs(rows, &merges, metric, linkage);
                if tree::needs_no_matrix(metric, linkage) {
                    let merges = tree::from_rows(rows, metric, linkage, cancel)?;
                    assert_closest_pairs(rows, &merges, metric, linkage);
                }
            }
        }
    }
    Ok(())
}

#[test]
fn kmeans_assigns_every_row_to_its_nearest_mean() -> Result<(), Error> {
    for seed in 0..200 {
        let (mut values, column_count) = generate_matrix(seed);
        if seed % 2 == 1 {
            values.iter_mut().step_by(11).for_each(|v| *v = f64::NAN);
        }
        let rows = Rows::new(&values, column_count)?;
        let k = rows.row_count().div_ceil(16);
        let fit = KMeans::new(rows, false, 300)?.fit_best(k, 2, seed, &CancelToken::default())?;
        let mut total = 0.0;
        for (c, centre) in fit.centres.chunks(column_count).enumerate() {
            let members: Vec<usize> =
                (0..rows.row_count()).filter(|&i| fit.labels[i] as usize == c).collect();
            assert!(
                !members.is_empty()
                    && squared_distance(centre, &compute_mean(rows, &members)) < 1e-12
            );
            for row in members.iter().map(|&i| rows.row(i)) {
                let actual = squared_distance(row, centre);
                assert!(
                    fit.centres
                        .chunks(column_count)
                        .all(|other| actual <= squared_distance(row, other) + 1e-9)
                );
                total += actual;
            }
        }
        assert!(fit.converged && (fit.cost - total).abs() <= 1e-12 * total, "seed {seed}");
    }
    Ok(())
}

#[test]
fn invalid_input_and_cancellation_return_errors() -> Result<(), Error> {
    let cancel = &CancelToken::default();
    assert!(Rows::new(&[1.0, f64::INFINITY], 1).is_err() && Rows::new(&[1.0; 3], 2).is_err());
    let undefined = tree::from_condensed(&mut [1.0, 2.0, f64::NAN], 3, Linkage::Single, cancel);
    assert_eq!(undefined, Err(Error::UndefinedDistance(1, 2)));
    assert!(tree::cut_at_k(&[Merge { left: 0, right: 2, height: 1.0, size: 2 }], 1).is_err());
    cancel.cancel();
    let rows = Rows::new(&[1.0, 2.0, 4.0], 1)?;
    let cancelled = tree::from_rows(rows, Metric::Euclidean, Linkage::Ward, cancel);
    assert_eq!(cancelled, Err(Error::Cancelled));
    Ok(())
}

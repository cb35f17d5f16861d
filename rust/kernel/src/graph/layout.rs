//! Lays out a nearest-neighbour graph in the plane, by stochastic gradient descent with negative
//! sampling. The similarity of two points at distance d is 1 / (1 + d²), as in UMAP with a = b = 1
//! (McInnes, Healy and Melville 2018, arXiv:1802.03426).

use crate::error::{CancelToken, Result, require};

const NEGATIVE_SAMPLE_COUNT: usize = 8;
const MAX_GRADIENT: f32 = 4.0;
/// Bounds the repulsion of coincident points.
const MIN_SQUARED_DISTANCE: f32 = 1e-3;

/// Moves `points` so that each is near its row of `neighbors`, where -1 is no neighbour. It runs on
/// one thread, since every update depends on the previous ones.
pub fn optimize_layout(
    points: &mut [[f32; 2]],
    neighbors: &[i32],
    epoch_count: usize,
    cancel: &CancelToken,
) -> Result<()> {
    let point_count = points.len();
    require(
        point_count > 0 && !neighbors.is_empty() && neighbors.len().is_multiple_of(point_count),
        "neighbors must have one row for each point",
    )?;
    require(
        neighbors.iter().all(|&index| (-1..point_count as i64).contains(&index.into())),
        "neighbors has an index outside points",
    )?;
    // Knuth's MMIX generator: the samples need no statistical quality, but must be cheap.
    let mut state = 0u64;
    let mut draw_index = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (((state >> 32) * point_count as u64) >> 32) as usize
    };
    for epoch in 0..epoch_count {
        cancel.check()?;
        let step_size = 1.0 - epoch as f32 / epoch_count as f32;
        for rank in 0..neighbors.len() / point_count {
            for (index, row) in neighbors.chunks(neighbors.len() / point_count).enumerate() {
                let Ok(neighbor) = usize::try_from(row[rank]) else { continue };
                let [x, y] = points[index];
                let (dx, dy) = (points[neighbor][0] - x, points[neighbor][1] - y);
                // Beyond half the distance, the two points would pass each other.
                let attraction = (2.0 * step_size / (1.0 + dx * dx + dy * dy)).min(0.5);
                points[neighbor][0] -= attraction * dx;
                points[neighbor][1] -= attraction * dy;
                let others = std::array::from_fn(|_| points[draw_index()]);
                let [push_x, push_y] = compute_repulsion([x, y], others);
                points[index] = [
                    x + attraction * dx + step_size * push_x,
                    y + attraction * dy + step_size * push_y,
                ];
            }
        }
    }
    Ok(())
}

#[inline(always)]
fn compute_repulsion([x, y]: [f32; 2], others: [[f32; 2]; NEGATIVE_SAMPLE_COUNT]) -> [f32; 2] {
    let (dx, dy) = (others.map(|other| x - other[0]), others.map(|other| y - other[1]));
    let weights: [f32; NEGATIVE_SAMPLE_COUNT] = std::array::from_fn(|i| {
        let squared_distance = dx[i] * dx[i] + dy[i] * dy[i];
        2.0 / ((MIN_SQUARED_DISTANCE + squared_distance) * (1.0 + squared_distance))
    });
    [dx, dy].map(|deltas| {
        let sum: f32 = deltas.iter().zip(weights).map(|(delta, weight)| delta * weight).sum();
        sum.clamp(-MAX_GRADIENT, MAX_GRADIENT)
    })
}

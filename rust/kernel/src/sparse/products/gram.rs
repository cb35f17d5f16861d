//! The Gram matrix of the genes, from one pass over the samples.
//!
//! Frequently detected genes cause most of the products, so they are copied into dense tiles that
//! vector instructions multiply. Products of two other genes are scattered one at a time.

use crate::error::{CancelToken, Result, require};
use crate::simd::run_vectorized;
use crate::sparse::{RowBuffer, SparseView};
use rayon::prelude::*;

/// The number of samples that share an index by gene.
const BLOCK_SIZE: usize = 256;
/// The number of blocks that are decoded between two passes over the Gram matrix.
const BATCH_SIZE: usize = 8;
/// The number of rows of the Gram matrix in one task.
const TASK_SIZE: usize = 64;
/// The number of genes in a tile. Their sums fit the vector registers.
const TILE_WIDTH: usize = 32;
/// Above this fraction of nonzero values, a gene's dense products are faster than its sparse ones.
const MIN_TILED_DENSITY: f64 = 0.15;
const DENSITY_SAMPLE_SIZE: usize = 512;

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct TileRow([f64; TILE_WIDTH]);

/// The assignment of frequently detected genes to the columns of the tiles.
struct Tiling {
    /// The gene of each column.
    genes: Vec<usize>,
    /// The column of each gene, if it has one.
    columns: Vec<Option<u32>>,
}

impl Tiling {
    fn select(view: &SparseView) -> Self {
        let (mut counts, mut buffer) = (vec![0u32; view.gene_count()], RowBuffer::default());
        let step = view.sample_count().div_ceil(DENSITY_SAMPLE_SIZE).max(1);
        for sample in (0..view.sample_count()).step_by(step) {
            view.read_row(sample, &mut buffer)
                .0
                .iter()
                .for_each(|&gene| counts[gene as usize] += 1);
        }
        let min_count = MIN_TILED_DENSITY * view.sample_count().div_ceil(step) as f64;
        let mut genes: Vec<usize> =
            (0..counts.len()).filter(|&gene| f64::from(counts[gene]) > min_count).collect();
        // A tiled gene skips the tiles before its own, so the most frequent genes come last.
        genes.sort_by_key(|&gene| counts[gene]);
        genes.drain(..genes.len() % TILE_WIDTH);
        let mut columns = vec![None; counts.len()];
        genes.iter().zip(0..).for_each(|(&gene, column)| columns[gene] = Some(column));
        Self { genes, columns }
    }

    fn count_tiles(&self) -> usize {
        self.genes.len() / TILE_WIDTH
    }

    /// Returns the first column whose product with `gene` belongs to that gene's row.
    fn get_first_column(&self, gene: usize) -> usize {
        self.columns[gene].unwrap_or(0) as usize
    }
}

/// A nonzero value of a block.
#[derive(Clone, Copy, Default)]
struct Entry {
    value: f64,
    gene: u32,
    sample: u32,
    /// Delimits this value and the later ones of its sample in `Block::values`. Empty if tiled.
    suffix: (u32, u32),
}

/// The decoded values of consecutive samples.
#[derive(Default)]
struct Block {
    /// Tiles x samples.
    tiles: Vec<TileRow>,
    /// The genes and the values that are in no tile, by sample.
    genes: Vec<u32>,
    values: Vec<f64>,
    entries_by_sample: Vec<Entry>,
    entries_by_gene: Vec<Entry>,
    /// Delimits the groups of `entries_by_gene`.
    gene_offsets: Vec<usize>,
}

impl Block {
    fn decode(&mut self, view: &SparseView, tiling: &Tiling, start: usize) {
        let mut buffer = RowBuffer::default();
        self.tiles.clear();
        self.tiles.resize(tiling.count_tiles() * BLOCK_SIZE, TileRow::default());
        self.genes.clear();
        self.values.clear();
        self.entries_by_sample.clear();
        for sample in 0..view.sample_count().saturating_sub(start).min(BLOCK_SIZE) {
            let (genes, values) = view.read_row(start + sample, &mut buffer);
            let untiled_count =
                genes.iter().filter(|&&gene| tiling.columns[gene as usize].is_none()).count();
            let end = (self.genes.len() + untiled_count) as u32;
            for (&gene, &value) in genes.iter().zip(values) {
                let mut suffix = (0, 0);
                if let Some(column) = tiling.columns[gene as usize] {
                    let (tile, lane) = (column as usize / TILE_WIDTH, column as usize % TILE_WIDTH);
                    self.tiles[tile * BLOCK_SIZE + sample].0[lane] = value;
                } else {
                    suffix = (self.genes.len() as u32, end);
                    self.genes.push(gene);
                    self.values.push(value);
                }
                self.entries_by_sample.push(Entry { value, gene, sample: sample as u32, suffix });
            }
        }
        self.sort_by_gene(view.gene_count());
    }

    /// A counting sort, which leaves the start of gene g at `gene_offsets[g]`.
    fn sort_by_gene(&mut self, gene_count: usize) {
        self.gene_offsets.clear();
        self.gene_offsets.resize(gene_count + 2, 0);
        for entry in &self.entries_by_sample {
            self.gene_offsets[entry.gene as usize + 2] += 1;
        }
        for gene in 2..self.gene_offsets.len() {
            self.gene_offsets[gene] += self.gene_offsets[gene - 1];
        }
        self.entries_by_gene.resize(self.entries_by_sample.len(), Entry::default());
        for entry in &self.entries_by_sample {
            let offset = &mut self.gene_offsets[entry.gene as usize + 1];
            self.entries_by_gene[*offset] = *entry;
            *offset += 1;
        }
    }

    #[inline(always)]
    fn get_entries(&self, gene: usize) -> &[Entry] {
        &self.entries_by_gene[self.gene_offsets[gene]..self.gene_offsets[gene + 1]]
    }

    /// Adds the products of an untiled `gene` with itself and with the later untiled genes.
    fn add_sparse_products(&self, gene: usize, gram_row: &mut [f64]) {
        for entry in self.get_entries(gene) {
            let (weight, range) = (entry.value, entry.suffix.0 as usize..entry.suffix.1 as usize);
            for (&other, value) in self.genes[range.clone()].iter().zip(&self.values[range]) {
                gram_row[other as usize] += weight * value;
            }
        }
    }

    /// Adds the products of `gene` with the genes of `tile`.
    #[inline(always)]
    fn add_tile_products(&self, gene: usize, tile: usize, sums: &mut TileRow) {
        let (rows, mut lanes) = (&self.tiles[tile * BLOCK_SIZE..][..BLOCK_SIZE], sums.0);
        for entry in self.get_entries(gene) {
            for (lane, value) in lanes.iter_mut().zip(&rows[entry.sample as usize % BLOCK_SIZE].0) {
                *lane += entry.value * value;
            }
        }
        sums.0 = lanes;
    }
}

/// Writes X'X to `gram`, which must be zeroed. Each element is summed in sample order.
pub fn compute_gram(view: &SparseView, gram: &mut [f64], cancel: &CancelToken) -> Result<()> {
    let gene_count = view.gene_count();
    require(gene_count > 0 && gram.len() == gene_count * gene_count, "gram must be genes x genes")?;
    let tiling = Tiling::select(view);
    let mut blocks: Vec<Block> = (0..BATCH_SIZE).map(|_| Block::default()).collect();
    // For each task: tiles x its genes.
    let mut tile_sums = vec![
        vec![TileRow::default(); tiling.count_tiles() * TASK_SIZE];
        gene_count.div_ceil(TASK_SIZE)
    ];
    for start in (0..view.sample_count()).step_by(BLOCK_SIZE * BATCH_SIZE) {
        let indexed_blocks = blocks.par_iter_mut().enumerate();
        indexed_blocks
            .for_each(|(index, block)| block.decode(view, &tiling, start + index * BLOCK_SIZE));
        let tasks = gram.par_chunks_mut(TASK_SIZE * gene_count).zip(&mut tile_sums);
        tasks.with_max_len(1).enumerate().try_for_each(|(task, (rows, sums))| {
            let genes = task * TASK_SIZE..gene_count.min((task + 1) * TASK_SIZE);
            for (gene, row) in genes.clone().zip(rows.chunks_exact_mut(gene_count)) {
                if tiling.columns[gene].is_none() {
                    blocks.iter().for_each(|block| block.add_sparse_products(gene, row));
                }
            }
            blocks.iter().for_each(|block| add_tiles(block, &tiling, genes.clone(), sums));
            cancel.check()
        })?;
    }
    for (gene, row) in gram.chunks_exact_mut(gene_count).enumerate() {
        for column in tiling.get_first_column(gene)..tiling.genes.len() {
            let index = column / TILE_WIDTH * TASK_SIZE + gene % TASK_SIZE;
            row[tiling.genes[column]] = tile_sums[gene / TASK_SIZE][index].0[column % TILE_WIDTH];
        }
    }
    symmetrize(gram, gene_count);
    Ok(())
}

fn add_tiles(block: &Block, tiling: &Tiling, genes: std::ops::Range<usize>, sums: &mut [TileRow]) {
    run_vectorized(
        #[inline(always)]
        || {
            for (tile, tile_sums) in sums.chunks_exact_mut(TASK_SIZE).enumerate() {
                for (gene, gene_sums) in genes.clone().zip(tile_sums) {
                    if tile >= tiling.get_first_column(gene) / TILE_WIDTH {
                        block.add_tile_products(gene, tile, gene_sums);
                    }
                }
            }
        },
    );
}

/// Sets both elements of each off-diagonal pair to their sum. One of the two is 0.
fn symmetrize(matrix: &mut [f64], size: usize) {
    const STRIP_SIZE: usize = 16;
    for start in (0..size).step_by(STRIP_SIZE) {
        for column in start..size {
            for row in start..column.min(start + STRIP_SIZE) {
                let sum = matrix[row * size + column] + matrix[column * size + row];
                (matrix[row * size + column], matrix[column * size + row]) = (sum, sum);
            }
        }
    }
}

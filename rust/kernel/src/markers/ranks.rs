//! Sorts one gene's nonzero values, and sums them and their ranks by cluster.

use super::{GeneSums, SampleGroups};

/// With more buckets, the distribution pass would miss the CPU cache.
const MAX_BUCKET_BITS: u32 = 14;

/// A stored value and the group of its sample. It is packed, since a batch holds millions.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
pub(super) struct Entry {
    pub value: f64,
    pub group: u32,
}

impl Entry {
    /// Returns an integer that has the order of the value.
    #[inline(always)]
    fn get_sort_key(&self) -> u64 {
        let bits = { self.value }.to_bits();
        bits ^ (((bits as i64 >> 63) as u64) | 1 << 63)
    }
}

/// The buffers that one thread reuses between genes.
#[derive(Default)]
pub(super) struct GeneRanker {
    sorted: Vec<Entry>,
    bucket_ends: Vec<u32>,
    group_sums: Vec<GeneSums>,
}

impl GeneRanker {
    /// Adds the gene's sums to `set_sums`. A sample without an entry in `parts` has the value 0,
    /// and NaN is missing. `transform` must be non-decreasing, and map 0 to 0.
    pub fn sum_gene(
        &mut self,
        parts: &[&[Entry]],
        groups: &SampleGroups,
        transform: impl Fn(f64) -> f64,
        set_sums: &mut [GeneSums],
    ) {
        self.sort_entries(parts);
        self.group_sums.clear();
        self.group_sums.extend(
            groups
                .group_sizes
                .iter()
                .map(|&size| GeneSums { observed_count: size, ..Default::default() }),
        );
        let (sorted, group_sums) = (&self.sorted[..], &mut self.group_sums[..]);
        let zero_count = groups.group_by_sample.len() - sorted.len();
        // NaN sorts to either end, according to its sign bit.
        let start = sorted.iter().take_while(|entry| entry.value.is_nan()).count();
        let end =
            sorted.len() - sorted[start..].iter().rev().take_while(|e| e.value.is_nan()).count();
        for entry in sorted[..start].iter().chain(&sorted[end..]) {
            group_sums[entry.group as usize].observed_count -= 1.0;
        }
        let observed = &sorted[start..end];
        let negative_count = observed.partition_point(|entry| entry.value < 0.0);
        let positive_start = observed.partition_point(|entry| entry.value <= 0.0);
        let zero_count = zero_count + positive_start - negative_count;
        // Every observed value starts with the rank of the zeros, and `add_ranks` adds the rest.
        let zero_rank = negative_count as f64 + (zero_count as f64 + 1.0) / 2.0;
        add_ranks(&observed[..negative_count], -zero_rank, &transform, group_sums);
        let rank_offset = (negative_count + zero_count) as f64 - zero_rank;
        add_ranks(&observed[positive_start..], rank_offset, &transform, group_sums);
        for sums in group_sums.iter_mut() {
            sums.rank_sum += sums.observed_count * zero_rank;
        }
        for &(group, set) in &groups.memberships {
            set_sums[set as usize].add(&group_sums[group as usize]);
        }
    }

    /// Distributes the entries into buckets by the leading bits of their keys, and sorts each.
    fn sort_entries(&mut self, parts: &[&[Entry]]) {
        let entry_count: usize = parts.iter().map(|part| part.len()).sum();
        self.sorted.resize(entry_count, Entry::default());
        if entry_count == 0 {
            return;
        }
        let entries = || parts.iter().flat_map(|part| part.iter());
        let (min_key, max_key) = entries()
            .map(Entry::get_sort_key)
            .fold((u64::MAX, 0), |(min, max), key| (min.min(key), max.max(key)));
        let bucket_bits = (entry_count.ilog2() + 1).min(MAX_BUCKET_BITS);
        let shift = (u64::BITS - (max_key - min_key).leading_zeros()).saturating_sub(bucket_bits);
        let get_bucket = |entry: &Entry| ((entry.get_sort_key() - min_key) >> shift) as usize;

        self.bucket_ends.clear();
        self.bucket_ends.resize(1 << bucket_bits, 0);
        let (sorted, bucket_ends) = (&mut self.sorted[..], &mut self.bucket_ends[..]);
        entries().for_each(|entry| bucket_ends[get_bucket(entry)] += 1);
        let mut offset = 0;
        for end in bucket_ends.iter_mut() {
            offset += std::mem::replace(end, offset);
        }
        entries().for_each(|entry| {
            let end = &mut bucket_ends[get_bucket(entry)];
            sorted[*end as usize] = *entry;
            *end += 1;
        });
        let mut start = 0;
        for &end in bucket_ends.iter() {
            if end - start > 1 {
                sorted[start as usize..end as usize].sort_unstable_by_key(Entry::get_sort_key);
            }
            start = end;
        }
    }
}

/// Adds each sorted entry's transformed value, and its rank plus `rank_offset`, to its group.
fn add_ranks(
    sorted: &[Entry],
    rank_offset: f64,
    transform: impl Fn(f64) -> f64,
    group_sums: &mut [GeneSums],
) {
    let Some(first) = sorted.first() else { return };
    let (mut start, mut next_value) = (0, transform(first.value));
    while start < sorted.len() {
        // `transform` runs once for each distinct value, and its rounding can create further ties.
        let (value, mut end) = (next_value, start + 1);
        while end < sorted.len() {
            if sorted[end].value != sorted[end - 1].value {
                next_value = transform(sorted[end].value);
                if next_value != value {
                    break;
                }
            }
            end += 1;
        }
        let rank = rank_offset + (start + end + 1) as f64 / 2.0;
        let positive_count = f64::from(value > 0.0);
        for entry in &sorted[start..end] {
            let sums = &mut group_sums[entry.group as usize];
            sums.positive_count += positive_count;
            sums.value_sum += value;
            sums.rank_sum += rank;
        }
        start = end;
    }
}

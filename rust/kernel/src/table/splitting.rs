//! Splits delimited text into rows and fields.

use super::{BLOCK_BYTES, Block, BlockText, Row, TextTable};
use crate::error::{CancelToken, Error, Result};
use crate::simd::{any, run_vectorized};
use rayon::prelude::*;
use std::ops::Range;

/// The number of bytes that one bit mask of separators covers.
const MASK_BYTES: usize = 64;
/// The number of separators that are extracted from a mask without a branch.
const UNROLL_COUNT: usize = 12;

impl TextTable {
    /// Parses `source`, whose lines end in LF. A space as `separator` matches any run of spaces.
    pub fn parse(
        source: impl AsRef<str> + Send + Sync + 'static,
        separator: u8,
        cancel: &CancelToken,
    ) -> Result<Self> {
        let (text, mut chunks, mut start) = (source.as_ref(), vec![], 0);
        while start < text.len() {
            let min_end = text.len().min(start + BLOCK_BYTES);
            let line_break = memchr::memchr(b'\n', &text.as_bytes()[min_end..]);
            let end = line_break.map_or(text.len(), |offset| min_end + offset + 1);
            chunks.push((start, &text[start..end]));
            start = end;
        }
        let parse_chunk = |&(offset, chunk): &(usize, &str)| {
            cancel.check().ok()?;
            Self::split_unquoted(chunk, offset, separator)
                .or_else(|| Self::parse_chunk(chunk, separator, cancel).ok())
        };
        let (mut combined, mut line_offset) = (Self::default(), 0);
        for parsed in chunks.par_iter().map(parse_chunk).collect::<Vec<_>>() {
            // The text may have been cut at a quoted line break.
            let Some((table, Some(line_count))) = parsed else {
                return Ok(Self::parse_chunk(text, separator, cancel)?.0);
            };
            let block_offset = combined.blocks.len();
            combined.blocks.extend(table.blocks);
            combined.rows.extend(table.rows.into_iter().map(|row| Row {
                line: line_offset + row.line,
                block: block_offset + row.block,
                ..row
            }));
            line_offset += line_count;
        }
        if combined.blocks.iter().any(|block| matches!(block.text, BlockText::SourceOffset(_))) {
            combined.source = Some(Box::new(source));
        }
        Ok(combined)
    }

    /// Returns the result of [`Self::parse_chunk`] for text that needs no CSV parser, or else `None`.
    /// `text` starts at byte `offset` of the source.
    fn split_unquoted(text: &str, offset: usize, separator: u8) -> Option<(Self, Option<usize>)> {
        // The CSV parser also ends lines at CR, and removes a byte order mark.
        let needs_parser =
            memchr::memchr2(b'"', b'\r', text.as_bytes()).is_some() || text.starts_with('\u{feff}');
        if needs_parser || separator == b' ' || !separator.is_ascii() || text.len() >> 31 > 0 {
            return None;
        }
        let (field_starts, rows, line_count) = run_vectorized(
            #[inline(always)]
            || find_fields(text.as_bytes(), separator),
        );
        let may_have_whitespace = run_vectorized(
            #[inline(always)]
            || any(text.bytes(), |b| !b.is_ascii_graphic() & (b != separator) & (b != b'\n')),
        );
        let iter_fields = |fields: &Range<u32>| {
            let starts = field_starts[fields.start as usize..=fields.end as usize].windows(2);
            starts.map(|pair| &text[pair[0] as usize..pair[1] as usize - 1])
        };
        let mut table = Self::default();
        let is_untrimmed = |row: &Row| iter_fields(&row.fields).any(|field| field.trim() != field);
        if may_have_whitespace && rows.iter().any(is_untrimmed) {
            for row in &rows {
                table.push_row(row.line, iter_fields(&row.fields)).ok()?;
            }
        } else {
            table.blocks.push(Block { text: BlockText::SourceOffset(offset), field_starts });
            table.rows = rows;
        }
        Some((table, Some(line_count)))
    }

    /// Returns the table and its number of lines, which is `None` if a field contains a line break.
    fn parse_chunk(
        text: &str,
        separator: u8,
        cancel: &CancelToken,
    ) -> Result<(Self, Option<usize>)> {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(separator).has_headers(false).flexible(true);
        let mut reader = builder.from_reader(text.as_bytes());
        let (mut table, mut has_single_line_fields) = (Self::default(), true);
        let mut record = csv::StringRecord::new();
        loop {
            cancel.check()?;
            let start = reader.position().clone();
            if !reader.read_record(&mut record).map_err(|e| Error::Invalid(e.to_string()))? {
                return Ok((
                    table,
                    has_single_line_fields.then_some(reader.position().line() as usize - 1),
                ));
            }
            let skipped =
                text.as_bytes()[start.byte() as usize..].iter().take_while(|&&b| b == b'\n');
            let line = start.line() as usize + skipped.count();
            // A quoted field may contain a line break, but not what looks like complete rows.
            let contains_rows = |field: &str| {
                field.contains('\n')
                    && field.bytes().filter(|&b| b == separator).count() + 1 >= record.len().max(2)
            };
            if record.as_slice().contains('\n') {
                has_single_line_fields = false;
                if record.iter().any(contains_rows) {
                    return Err(Error::UnclosedQuote(line));
                }
            }
            let fields = record.iter().filter(|field| separator != b' ' || !field.is_empty());
            table.push_row(line, fields)?;
        }
    }
}

/// Returns the `field_starts` of `text` as block 0, its non-empty rows and its number of line breaks.
#[inline(always)]
fn find_fields(text: &[u8], separator: u8) -> (Vec<u32>, Vec<Row>, usize) {
    let [separator_count, line_break_count] =
        [separator, b'\n'].map(|byte| memchr::memchr_iter(byte, text).count());
    let mut field_starts = vec![0; separator_count + line_break_count + 2 + UNROLL_COUNT];
    let mut rows = Vec::with_capacity(line_break_count + 1);
    let (segments, remainder) = text.as_chunks::<MASK_BYTES>();
    // A line break is appended, and the padding matches no ASCII separator.
    let mut last_segment = [0xff; MASK_BYTES];
    last_segment[..remainder.len()].copy_from_slice(remainder);
    last_segment[remainder.len()] = b'\n';
    let (mut field_count, mut first_field, mut line) = (0, 0, 0);
    for index in 0..=segments.len() {
        let segment = segments.get(index).unwrap_or(&last_segment);
        let mut line_breaks = mask_matching_bytes(segment, b'\n');
        let delimiters = mask_matching_bytes(segment, separator) | line_breaks;
        // Surplus offsets are overwritten later. A branch for each would be mispredicted.
        let (mut mask, mut next_field) = (delimiters, field_count + 1);
        while mask != 0 {
            for start in &mut field_starts[next_field..][..UNROLL_COUNT] {
                *start = (index * MASK_BYTES + 1) as u32 + mask.trailing_zeros();
                mask &= mask.wrapping_sub(1);
            }
            next_field += UNROLL_COUNT;
        }
        while line_breaks != 0 {
            let through_break = line_breaks ^ (line_breaks - 1);
            let end_field = field_count + (delimiters & through_break).count_ones() as usize;
            line += 1;
            if field_starts[end_field] - field_starts[first_field] > 1 {
                rows.push(Row { line, block: 0, fields: first_field as u32..end_field as u32 });
            }
            (first_field, line_breaks) = (end_field, line_breaks & !through_break);
        }
        field_count += delimiters.count_ones() as usize;
    }
    field_starts.truncate(field_count + 1);
    (field_starts, rows, line_break_count)
}

/// Returns a mask in which bit `i` is set if `segment[i]` equals `byte`.
#[inline(always)]
fn mask_matching_bytes(segment: &[u8; MASK_BYTES], byte: u8) -> u64 {
    let mut mask = 0;
    for (index, part) in segment.as_chunks::<16>().0.iter().enumerate() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: SSE2 is part of x86-64, and the unaligned load reads the 16 bytes of `part`.
        let bits = unsafe {
            use std::arch::x86_64::*;
            let bytes = _mm_loadu_si128(part.as_ptr().cast());
            _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(byte as i8))) as u64
        };
        #[cfg(not(target_arch = "x86_64"))]
        let bits = (0..16).fold(0, |bits, i| bits | u64::from(part[i] == byte) << i);
        mask |= bits << (16 * index);
    }
    mask
}

//! Parses delimited text and the numbers in it. Every number round-trips exactly.

pub mod formatting;
mod splitting;

use crate::error::{CancelToken, Result, require};
use crate::short_decimal::{BATCH_SIZE, FieldBatch, ShortDecimal};
use crate::simd::{any, prefetch, run_vectorized};
use rayon::prelude::*;
use std::ops::Range;

/// The kind of content of a field.
#[derive(Debug, Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum FieldKind {
    Blank,
    /// A missing-value marker, such as NA.
    Missing,
    Text,
    /// The same number under either decimal mark: 12.
    Unambiguous,
    /// A number only if the decimal mark is a point: 1.5 or 1,234.5.
    Point,
    /// A number only if the decimal mark is a comma: 1,5 or 1.234,5.
    Comma,
    /// A number with decimals if the mark is a point, and with thousands if not: 1.234.
    PointOrThousands,
    /// A number with decimals if the mark is a comma, and with thousands if not: 1,234.
    CommaOrThousands,
}

pub const KIND_COUNT: usize = FieldKind::CommaOrThousands as usize + 1;

/// The approximate size of a block's text, which one parallel task splits.
const BLOCK_BYTES: usize = 1 << 18;
/// The number of rows that one parallel task classifies or parses.
const TASK_ROWS: usize = 64;
/// How far ahead of the current field the text is loaded into the cache.
const PREFETCH_BYTES: usize = 1024;

/// Rows of trimmed fields. A row may be shorter than the others; its absent fields read as blank.
#[derive(Default)]
pub struct TextTable {
    /// The parsed text, to which [`BlockText::SourceOffset`] refers.
    source: Option<Box<dyn AsRef<str> + Send + Sync>>,
    blocks: Vec<Block>,
    rows: Vec<Row>,
}

/// The fields of consecutive rows, each followed by one byte.
struct Block {
    text: BlockText,
    /// The byte offset in `text` at which each field starts, and at which the next one would.
    field_starts: Vec<u32>,
}

enum BlockText {
    /// The byte offset in the source of lines that need no unquoting or trimming.
    SourceOffset(usize),
    Owned(String),
}

struct Row {
    /// The line on which the row starts, counted from 1.
    line: usize,
    block: usize,
    /// The indices of its fields in the block.
    fields: Range<u32>,
}

/// A row's part of its block.
#[derive(Clone, Copy)]
struct RowView<'a> {
    text: &'a str,
    field_starts: &'a [u32],
}

impl<'a> RowView<'a> {
    /// Returns the byte offsets of the start and the end of a field; an empty range if it is absent.
    #[inline(always)]
    fn locate_field(self, column: usize) -> (usize, usize) {
        match self.field_starts.get(column..) {
            Some(&[start, next_start, ..]) => (start as usize, next_start as usize - 1),
            _ => (0, 0),
        }
    }

    fn get_field(self, column: usize) -> &'a str {
        let (start, end) = self.locate_field(column);
        &self.text[start..end]
    }

    #[inline(always)]
    fn load_field(self, column: usize, batch: &mut FieldBatch, index: usize) {
        let ((start, end), bytes) = (self.locate_field(column), self.text.as_bytes());
        if let Some(upcoming) = bytes.get(start + PREFETCH_BYTES) {
            prefetch(upcoming);
        }
        batch.set_field(index, bytes, start, end);
    }
}

impl TextTable {
    pub fn push_row(
        &mut self,
        line: usize,
        fields: impl Iterator<Item = impl AsRef<str>>,
    ) -> Result<()> {
        let has_capacity = |block: &Block| matches!(&block.text, BlockText::Owned(text) if text.len() < BLOCK_BYTES);
        if !self.blocks.last().is_some_and(has_capacity) {
            self.blocks
                .push(Block { text: BlockText::Owned(String::new()), field_starts: vec![0] });
        }
        let block = self.blocks.len() - 1;
        let Block { text: BlockText::Owned(text), field_starts } = &mut self.blocks[block] else {
            unreachable!("the last block owns its text");
        };
        let first_field = field_starts.len() as u32 - 1;
        for field in fields {
            text.push_str(field.as_ref().trim());
            text.push(' ');
            field_starts.push(text.len() as u32);
        }
        require(text.len() < u32::MAX as usize, "a line is longer than 4 GiB")?;
        self.rows.push(Row { line, block, fields: first_field..field_starts.len() as u32 - 1 });
        Ok(())
    }

    pub fn row_count(&self) -> usize {
        self.rows.len()
    }

    pub fn line_number(&self, row: usize) -> usize {
        self.rows[row].line
    }

    /// Returns the number of fields in `row`.
    pub fn field_count(&self, row: usize) -> usize {
        self.rows[row].fields.len()
    }

    pub fn field(&self, row: usize, column: usize) -> &str {
        self.view_row(row).get_field(column)
    }

    #[inline(always)]
    fn view_row(&self, row: usize) -> RowView<'_> {
        let Row { block, fields, .. } = &self.rows[row];
        let Block { text, field_starts } = &self.blocks[*block];
        let text = match text {
            BlockText::Owned(text) => text,
            BlockText::SourceOffset(offset) => {
                &self.source.as_deref().expect("`parse` stores the source").as_ref()[*offset..]
            }
        };
        RowView { text, field_starts: &field_starts[fields.start as usize..=fields.end as usize] }
    }

    /// Returns the [`FieldKind`] of each field in the first `column_count` columns.
    /// `missing_markers` are matched case-insensitively.
    pub fn classify_fields(
        &self,
        column_count: usize,
        missing_markers: &[String],
        cancel: &CancelToken,
    ) -> Result<Vec<u8>> {
        let mut kinds = vec![FieldKind::Blank as u8; self.row_count() * column_count];
        let tasks = kinds.par_chunks_mut(TASK_ROWS * column_count.max(1)).enumerate();
        tasks.try_for_each(|(task, kinds)| {
            run_vectorized(
                #[inline(always)]
                || {
                    let mut buffers = (FieldBatch::EMPTY, [0; BATCH_SIZE]);
                    for (row, kinds) in (task * TASK_ROWS..).zip(kinds.chunks_mut(column_count)) {
                        let kinds = &mut kinds[..column_count.min(self.field_count(row))];
                        classify_row(self.view_row(row), missing_markers, &mut buffers, kinds);
                    }
                },
            );
            cancel.check()
        })?;
        Ok(kinds)
    }

    /// Fills `values` with the numbers in `rows` x `columns`, with NaN for a field that is not a number.
    pub fn parse_numbers(
        &self,
        rows: &[usize],
        columns: &[usize],
        decimal: char,
        values: &mut [f64],
        cancel: &CancelToken,
    ) -> Result<()> {
        require(rows.iter().all(|&row| row < self.row_count()), "a row index is out of range")?;
        require(
            values.len() == rows.len() * columns.len(),
            "values must have one element per field",
        )?;
        let tasks = values.par_chunks_mut(TASK_ROWS * columns.len().max(1));
        tasks.zip(rows.par_chunks(TASK_ROWS)).try_for_each(|(values, rows)| {
            run_vectorized(
                #[inline(always)]
                || {
                    let mut batch = FieldBatch::EMPTY;
                    for (&row, values) in rows.iter().zip(values.chunks_mut(columns.len())) {
                        parse_row(self.view_row(row), columns, decimal, &mut batch, values);
                    }
                },
            );
            cancel.check()
        })
    }
}

/// Writes the kinds of the first `kinds.len()` fields. The other mutable arguments are scratch space.
#[inline(always)]
fn classify_row(
    row: RowView,
    missing_markers: &[String],
    (batch, short_kinds): &mut (FieldBatch, [u64; BATCH_SIZE]),
    kinds: &mut [u8],
) {
    for (first_column, kinds) in (0..).step_by(BATCH_SIZE).zip(kinds.chunks_mut(BATCH_SIZE)) {
        for index in 0..kinds.len() {
            row.load_field(first_column + index, batch, index);
        }
        let short_kinds = &mut short_kinds[..kinds.len()];
        batch.convert_fields(short_kinds, classify_short_decimal);
        for (kind, &short_kind) in kinds.iter_mut().zip(&*short_kinds) {
            *kind = short_kind as u8;
        }
        if any(kinds.iter(), |&kind| kind == 0) {
            for (column, kind) in (first_column..).zip(kinds).filter(|(_, kind)| **kind == 0) {
                *kind = classify_field(row.get_field(column), missing_markers) as u8;
            }
        }
    }
}

#[inline(always)]
fn parse_row(
    row: RowView,
    columns: &[usize],
    decimal: char,
    batch: &mut FieldBatch,
    values: &mut [f64],
) {
    let allows_point = decimal == '.';
    for (values, columns) in values.chunks_mut(BATCH_SIZE).zip(columns.chunks(BATCH_SIZE)) {
        for (index, &column) in columns.iter().enumerate() {
            row.load_field(column, batch, index);
        }
        batch.convert_fields(
            values,
            #[inline(always)]
            |number| {
                let value = number.to_f64();
                let is_valid = number.is_valid & (allows_point | !number.has_point());
                if is_valid { value } else { f64::NAN }
            },
        );
        if any(values.iter(), |value| value.is_nan()) {
            for (value, &column) in values.iter_mut().zip(columns).filter(|(v, _)| v.is_nan()) {
                *value = parse_number(row.get_field(column), decimal).unwrap_or(f64::NAN);
            }
        }
    }
}

/// Returns [`KIND_COUNT`] x `column_count`: the number of `rows` of `kinds` that have each kind in
/// each column.
pub fn count_kinds(kinds: &[u8], column_count: usize, rows: &[i64]) -> Result<Vec<i64>> {
    let row_count = kinds.len() / column_count.max(1);
    require(rows.iter().all(|&row| (row as usize) < row_count), "a row index is out of range")?;
    let create_totals = || vec![0; KIND_COUNT * column_count];
    let add_block = |mut totals: Vec<i64>, rows: &[i64]| {
        let mut counts = vec![0u8; totals.len()];
        run_vectorized(
            #[inline(always)]
            || {
                for &row in rows {
                    let kinds = &kinds[row as usize * column_count..][..column_count];
                    for (target, counts) in (0..).zip(counts.chunks_mut(column_count)) {
                        for (count, &kind) in counts.iter_mut().zip(kinds) {
                            *count += u8::from(kind == target);
                        }
                    }
                }
            },
        );
        totals.iter_mut().zip(counts).for_each(|(total, count)| *total += i64::from(count));
        totals
    };
    let blocks = rows.par_chunks(u8::MAX.into()).fold(create_totals, add_block);
    Ok(blocks.reduce(create_totals, |a, b| a.iter().zip(b).map(|(a, b)| a + b).collect()))
}

/// Formats a worksheet's `value` at full precision, in a form that cannot be mistaken for a number
/// with a thousands separator.
pub fn format_number(value: f64) -> String {
    let mut buffer = ryu::Buffer::new();
    let text = buffer.format(value).trim_end_matches(".0");
    let resembles_thousands = !text.contains('e') && text.bytes().nth_back(3) == Some(b'.');
    [text, if resembles_thousands { "0" } else { "" }].concat()
}

/// Returns the [`FieldKind`] of `number`, or 0 if it is invalid. The wide type vectorises.
#[inline(always)]
fn classify_short_decimal(number: ShortDecimal) -> u64 {
    let kind = if number.has_point() { FieldKind::Point } else { FieldKind::Unambiguous } as u64;
    let kind = if number.resembles_thousands { FieldKind::PointOrThousands as u64 } else { kind };
    if number.is_valid { kind } else { 0 }
}

fn classify_field(field: &str, missing_markers: &[String]) -> FieldKind {
    if field.is_empty() {
        return FieldKind::Blank;
    }
    // Nearly every field is digits and at most one point, which can be classified without parsing.
    let unsigned = field.strip_prefix('-').unwrap_or(field).as_bytes();
    match unsigned.split_at(unsigned.iter().take_while(|b| b.is_ascii_digit()).count()) {
        ([_, ..], []) => return FieldKind::Unambiguous,
        ([leading, ..], [b'.', remainder @ ..])
            if (remainder.len() != 3 || *leading == b'0')
                && remainder.iter().all(u8::is_ascii_digit) =>
        {
            return FieldKind::Point;
        }
        _ => {}
    }
    match (parse_number(field, '.'), parse_number(field, ',')) {
        (Some(a), Some(b)) if a == b => FieldKind::Unambiguous,
        (Some(_), Some(_)) if field.contains('.') => FieldKind::PointOrThousands,
        (Some(_), Some(_)) => FieldKind::CommaOrThousands,
        (Some(_), None) => FieldKind::Point,
        (None, Some(_)) => FieldKind::Comma,
        _ if missing_markers.iter().any(|word| word.eq_ignore_ascii_case(field)) => {
            FieldKind::Missing
        }
        _ => FieldKind::Text,
    }
}

/// Parses `field` as a spreadsheet displays it, with the mark `decimal` and optional groups of
/// three digits.
fn parse_number(field: &str, decimal: char) -> Option<f64> {
    // Among words, only `inf` and `infinity` are numbers.
    if field.starts_with(|c: char| c.is_ascii_alphabetic() && !matches!(c, 'i' | 'I')) {
        return None;
    }
    let parse = |text: &str| text.parse::<f64>().ok().filter(|v| !v.is_nan());
    if (decimal == '.' || !field.contains('.'))
        && let Some(value) = parse(field)
    {
        return Some(value);
    }
    let (sign, digits) = match field.strip_prefix(['-', '\u{2212}']) {
        Some(remainder) => ("-", remainder),
        None => ("", field.strip_prefix('+').unwrap_or(field)),
    };
    let (integer_part, fraction) =
        digits.split_once(decimal).map_or((digits, None), |(w, f)| (w, Some(f)));
    let grouping = [',', '.', ' ', '\'', '\u{2019}', '\u{a0}', '\u{202f}'];
    if let Some((leading, remainder)) = integer_part.split_once(grouping) {
        let is_digits = |group: &str| group.bytes().all(|b| b.is_ascii_digit());
        let is_valid_leading_group =
            (1..=3).contains(&leading.len()) && is_digits(leading) && !leading.starts_with('0');
        if !is_valid_leading_group
            || !remainder.split(grouping).all(|group| group.len() == 3 && is_digits(group))
        {
            return None;
        }
    }
    let mut normalized = String::from(sign);
    normalized.extend(integer_part.split(grouping));
    normalized.extend(fraction.into_iter().flat_map(|fraction| [".", fraction]));
    parse(&normalized)
}

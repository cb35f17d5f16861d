//! Formats columns of text and numbers as rows. Each float has the fewest digits that round-trip.

use crate::error::{Result, require};
use rayon::prelude::*;

/// The number of entries that one parallel task formats.
const CHUNK_ENTRIES: usize = 1 << 12;

pub enum Column<'a> {
    /// The same text in every row, such as a separator.
    Constant(&'a str),
    Texts(Vec<&'a str>),
    Integers(&'a [i64]),
    /// Formatted as by Python's `repr`. NaN is empty.
    Floats(&'a [f64]),
    /// Row-major values, separated by tabs. NaN is `missing_marker`.
    Matrix {
        values: &'a [f64],
        column_count: usize,
        missing_marker: &'a str,
    },
}

impl Column<'_> {
    fn has_row_count(&self, row_count: usize) -> bool {
        match self {
            Self::Constant(_) => true,
            Self::Texts(texts) => texts.len() == row_count,
            Self::Integers(integers) => integers.len() == row_count,
            Self::Floats(floats) => floats.len() == row_count,
            Self::Matrix { values, column_count, .. } => values.len() == row_count * column_count,
        }
    }

    fn push_entry(&self, row: usize, out: &mut String) {
        match self {
            Self::Constant(text) => out.push_str(text),
            Self::Texts(texts) => out.push_str(texts[row]),
            Self::Integers(integers) => out.push_str(itoa::Buffer::new().format(integers[row])),
            Self::Floats(floats) => push_python_float(floats[row], out),
            Self::Matrix { values, column_count, missing_marker } => {
                let mut buffer = ryu::Buffer::new();
                for (index, &value) in
                    values[row * column_count..][..*column_count].iter().enumerate()
                {
                    if index > 0 {
                        out.push('\t');
                    }
                    out.push_str(if value.is_nan() {
                        missing_marker
                    } else {
                        buffer.format(value)
                    });
                }
            }
        }
    }
}

/// Returns consecutive chunks of the text of `row_count` rows. A row is the concatenation of its
/// entries in `columns`.
pub fn format_rows(columns: &[Column], row_count: usize) -> Result<Vec<String>> {
    require(
        columns.iter().all(|column| column.has_row_count(row_count)),
        "each column must have row_count entries",
    )?;
    let get_width = |column: &Column| match column {
        Column::Matrix { column_count, .. } => *column_count,
        _ => 1,
    };
    let width = columns.iter().map(get_width).sum::<usize>().max(1);
    let chunk_row_count = CHUNK_ENTRIES.div_ceil(width);
    let format_chunk = |chunk: usize| {
        let rows = chunk * chunk_row_count..row_count.min((chunk + 1) * chunk_row_count);
        let mut text = String::with_capacity(21 * width * rows.len());
        for row in rows {
            columns.iter().for_each(|column| column.push_entry(row, &mut text));
        }
        text
    };
    Ok((0..row_count.div_ceil(chunk_row_count)).into_par_iter().map(format_chunk).collect())
}

/// Unlike ryu, Python writes an exponent below 1e-4 rather than 1e-5, with a sign and two digits.
fn push_python_float(value: f64, out: &mut String) {
    if value.is_nan() {
        return;
    }
    let mut buffer = ryu::Buffer::new();
    let text = buffer.format(value);
    if (1e-4..1e16).contains(&value.abs()) {
        out.push_str(text);
    } else if let Some((mantissa, exponent)) = text.split_once('e') {
        let (sign, digits) = exponent.strip_prefix('-').map_or(("e+", exponent), |d| ("e-", d));
        out.extend([mantissa, sign, if digits.len() == 1 { "0" } else { "" }, digits]);
    } else if let Some((sign, digits)) = text.split_once("0.0000") {
        let (first_digit, decimals) = digits.split_at(1);
        out.extend([
            sign,
            first_digit,
            if decimals.is_empty() { "" } else { "." },
            decimals,
            "e-05",
        ]);
    } else {
        out.push_str(text);
    }
}

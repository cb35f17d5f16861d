//! Parses the entries of a Matrix Market file.

use rayon::prelude::*;

const PIECE_BYTES: usize = 1 << 18;
/// Every integer with at most this many digits is exact in `f64`.
const MAX_EXACT_DIGITS: usize = 15;

/// The fields of each line.
#[derive(Clone, Copy)]
pub struct Layout {
    /// The matrix's shape, if a line starts with a row and a column, which count from 1.
    pub shape: Option<[i32; 2]>,
    pub has_values: bool,
}

#[derive(Default)]
pub struct Entries {
    /// The row indices and the column indices, counted from 0.
    pub indices: [Vec<i32>; 2],
    pub values: Vec<f64>,
    /// The number of lines that were parsed, including blank lines and comments.
    pub line_count: usize,
    /// Whether parsing stopped at an invalid line, which follows those that are counted.
    pub has_invalid_line: bool,
}

/// Parses `text` up to its first invalid line.
pub fn parse_entries(mut text: &[u8], layout: Layout) -> Entries {
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let tail = text.get(PIECE_BYTES..).unwrap_or_default();
        let line_end = tail.iter().position(|&byte| byte == b'\n');
        let (piece, rest) = text.split_at(line_end.map_or(text.len(), |end| PIECE_BYTES + end + 1));
        pieces.push(piece);
        text = rest;
    }
    let parts: Vec<Entries> = pieces.par_iter().map(|piece| parse_piece(piece, layout)).collect();
    let mut entries = Entries::default();
    for part in parts {
        for (indices, part_indices) in entries.indices.iter_mut().zip(part.indices) {
            indices.extend(part_indices);
        }
        entries.values.extend(part.values);
        entries.line_count += part.line_count;
        if part.has_invalid_line {
            entries.has_invalid_line = true;
            break;
        }
    }
    entries
}

fn parse_piece(text: &[u8], layout: Layout) -> Entries {
    let (mut entries, mut cursor) = (Entries::default(), Cursor(text));
    while !cursor.0.is_empty() {
        if parse_line(&mut cursor, layout, &mut entries).is_none() {
            entries.has_invalid_line = true;
            break;
        }
        entries.line_count += 1;
    }
    entries
}

fn parse_line(cursor: &mut Cursor, layout: Layout, entries: &mut Entries) -> Option<()> {
    cursor.skip_blanks();
    if matches!(cursor.0.first(), None | Some(b'%' | b'\n')) {
        cursor.take_while(|byte| byte != b'\n');
    } else {
        for (indices, length) in entries.indices.iter_mut().zip(layout.shape.iter().flatten()) {
            // R writes the index 100000 as 1e+05.
            let number = cursor.take_number()?;
            let index = number as i32;
            if f64::from(index) != number || !(1..=*length).contains(&index) {
                return None;
            }
            indices.push(index - 1);
        }
        entries.values.push(if layout.has_values { cursor.take_number()? } else { 1.0 });
    }
    match cursor.0.split_first() {
        Some((b'\n', rest)) => cursor.0 = rest,
        Some(_) => return None,
        None => {}
    }
    Some(())
}

/// The text that is not yet parsed.
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take_while(&mut self, predicate: impl Fn(u8) -> bool) -> &'a [u8] {
        let length = self.0.iter().position(|&byte| !predicate(byte)).unwrap_or(self.0.len());
        let (prefix, rest) = self.0.split_at(length);
        self.0 = rest;
        prefix
    }

    fn skip_blanks(&mut self) {
        self.take_while(|byte| matches!(byte, b' ' | b'\t' | b'\r'));
    }

    /// Parses one field, and skips the blanks after it.
    fn take_number(&mut self) -> Option<f64> {
        let (mut integer, mut is_integer, mut length) = (0_i64, true, 0);
        for &byte in self.0.iter().take_while(|&&byte| byte > b' ') {
            is_integer &= byte.is_ascii_digit();
            integer = integer.wrapping_mul(10).wrapping_add(i64::from(byte & 0x0f));
            length += 1;
        }
        let (field, rest) = self.0.split_at(length);
        self.0 = rest;
        self.skip_blanks();
        match field {
            _ if is_integer && (1..=MAX_EXACT_DIGITS).contains(&length) => Some(integer as f64),
            b"NA" => Some(f64::NAN),
            _ => std::str::from_utf8(field).ok()?.parse().ok(),
        }
    }
}

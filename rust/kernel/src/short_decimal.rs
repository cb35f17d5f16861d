//! Parses the commonest numbers of a table with branch-free operations on 64-bit words.
//!
//! A loop over the digits would mispredict a branch at nearly every sign, point and field end.
//! Without branches, the compiler parses several fields with each vector instruction.

/// The number of fields in a [`FieldBatch`].
pub const BATCH_SIZE: usize = 64;
const WORD_BYTES: usize = 8;
const ONES: u64 = 0x0101_0101_0101_0101;
const HIGH_BITS: u64 = 0x80 * ONES;

/// The leading bytes of several fields.
pub struct FieldBatch {
    /// The little-endian word that follows the optional minus sign.
    words: [u64; BATCH_SIZE],
    /// The byte count without the sign. The highest bit is set if the field has a minus sign.
    lengths: [u64; BATCH_SIZE],
}

impl FieldBatch {
    pub const EMPTY: Self = Self { words: [0; BATCH_SIZE], lengths: [0; BATCH_SIZE] };

    /// Stores `bytes[start..end]` at `index`. If `bytes` ends within a word of the first digit, the
    /// field is stored as invalid.
    #[inline(always)]
    pub fn set_field(&mut self, index: usize, bytes: &[u8], start: usize, end: usize) {
        (self.words[index], self.lengths[index]) = match bytes.get(start..start + 1 + WORD_BYTES) {
            Some(head) => {
                let sign_length = usize::from(head[0] == b'-');
                let word = head[sign_length..].first_chunk().map_or(0, |w| u64::from_le_bytes(*w));
                let length = (end - start).saturating_sub(sign_length);
                (word, length as u64 | (sign_length as u64) << 63)
            }
            None => (0, 0),
        };
    }

    /// Writes `convert` of each of the first `out.len()` fields to `out`.
    #[inline(always)]
    pub fn convert_fields<T>(&self, out: &mut [T], convert: impl Fn(ShortDecimal) -> T) {
        for (out, (&word, &length)) in out.iter_mut().zip(self.words.iter().zip(&self.lengths)) {
            *out = convert(ShortDecimal::parse(word, length));
        }
    }
}

/// An optional minus sign, then at most 8 bytes: digits, and optionally a point and more digits.
pub struct ShortDecimal {
    /// Whether the field has that form. If not, the other members are meaningless.
    pub is_valid: bool,
    /// Whether the point could separate thousands, as in 1.234 but not in 0.234 or 1234.567.
    pub resembles_thousands: bool,
    sign_bit: u64,
    /// One digit per byte, without the point. The highest byte is the last digit.
    digits: u64,
    /// The high bit of the byte at which the point was; 0 if there was none.
    point_bit: u64,
}

impl ShortDecimal {
    #[inline(always)]
    fn parse(word: u64, signed_length: u64) -> Self {
        let (sign_bit, length) = (signed_length & 1 << 63, signed_length & !(1 << 63));
        let shift = length.wrapping_neg().wrapping_mul(8) & 63;
        let (bytes, first_byte) = ((word ^ (u64::from(b'0') * ONES)) << shift, 0xff << shift);
        // The high bit of each byte that is above 9.
        let point_bit = (((bytes & !HIGH_BITS) + (0x7f - 9) * ONES) | bytes) & HIGH_BITS;
        let point_byte = (point_bit << 1).wrapping_sub(point_bit >> 7);
        let violations = (length.wrapping_sub(1) / WORD_BYTES as u64)
            | (point_bit & point_bit.wrapping_sub(1))
            | (point_bit & (first_byte | 0xff << 56))
            | (point_byte & (bytes ^ (u64::from(b'.' ^ b'0') * ONES)));
        let integer_bytes = if point_bit == 0 { 0 } else { (point_bit >> 7).wrapping_sub(1) };
        Self {
            is_valid: violations == 0,
            resembles_thousands: (point_bit == 0x80 << 32)
                & (shift != 0)
                & (bytes & first_byte != 0),
            sign_bit,
            digits: (bytes & !(integer_bytes | point_byte)) | ((bytes & integer_bytes) << 8),
            point_bit,
        }
    }

    #[inline(always)]
    pub fn has_point(&self) -> bool {
        self.point_bit != 0
    }

    /// Returns the nearest double. Both operands of the division are exact, so it rounds once.
    #[inline(always)]
    pub fn to_f64(&self) -> f64 {
        /// A double whose lowest bits are those of an integer that is added to it.
        const SHIFT: f64 = (1u64 << 52) as f64;
        let combine = |parts: u64, base: u64, bit_count: u32, mask: u64| {
            parts.wrapping_mul(base).wrapping_add(parts >> bit_count) & mask
        };
        let pairs = combine(self.digits, 10, 8, 0x00ff_00ff_00ff_00ff);
        let quadruples = combine(pairs, 100, 16, 0x0000_ffff_0000_ffff);
        let integer = combine(quadruples, 10_000, 32, 0xffff_ffff);
        let mantissa = f64::from_bits(SHIFT.to_bits() | integer) - SHIFT;
        // Each mask has the positions of the point at which one bit of the decimal count is set.
        let select = |mask: u64, power: f64| if self.point_bit & mask != 0 { power } else { 1.0 };
        let divisor = select(0x0080_0080_0080_0000, 1e1)
            * select(0x0000_8080_0000_8000, 1e2)
            * select(0x0000_0000_8080_8000, 1e4);
        f64::from_bits((mantissa / divisor).to_bits() | self.sign_bit)
    }
}

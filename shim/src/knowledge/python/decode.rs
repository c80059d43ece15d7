//! CPython's line tables and strings, decoded from copies.

use super::memory::Text;

/// A lone surrogate, which is how Python holds a path that is not UTF-8, becomes U+FFFD.
pub fn string(text: &Text<Box<[u8]>>) -> String {
    let character = |bytes: &[u8]| {
        let mut point = [0; 4];
        point.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
        char::from_u32(u32::from_le_bytes(point)).unwrap_or(char::REPLACEMENT_CHARACTER)
    };
    let characters = text.bytes.chunks(text.width.max(1).into());
    characters.map(character).collect()
}

/// `Block` of `build.<locals>.Block.forward`.
pub fn class(qualified_name: &Text<Box<[u8]>>) -> Option<String> {
    string(qualified_name).rsplit('.').nth(1).filter(|&scope| scope != "<locals>").map(str::to_owned)
}

/// The line of an instruction in Python 3.`minor`, if it has one.
pub fn line(minor: u8, table: &[u8], first_line: i32, instruction: u32) -> Option<u32> {
    let change = match minor {
        10 => change_in_pairs(table, instruction),
        _ => change_in_locations(table, instruction),
    };
    u32::try_from(i64::from(first_line) + change?).ok()
}

/// Each pair is a count of bytes of code, then their change of line, or -128 for no line.
fn change_in_pairs(table: &[u8], instruction: u32) -> Option<i64> {
    let (mut end, mut total) = (0, 0);
    for &[bytes, change] in table.as_chunks().0 {
        let change = Some(change.cast_signed()).filter(|&change| change != i8::MIN);
        total += i64::from(change.unwrap_or(0));
        end += u64::from(bytes);
        if end > 2 * u64::from(instruction) {
            return change.map(|_| total);
        }
    }
    None
}

/// Only an entry's first byte has the top bit set. It also holds the entry's form, and its count of
/// code units less one.
fn change_in_locations(table: &[u8], instruction: u32) -> Option<i64> {
    const SAME_LINE: u8 = 10;
    const TWO_LINES_ON: u8 = 12;
    const NO_COLUMNS: u8 = 13;
    const LONG: u8 = 14;
    const NO_LOCATION: u8 = 15;

    let (mut end, mut total) = (0, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        total += match form {
            SAME_LINE..=TWO_LINES_ON => i64::from(form - SAME_LINE),
            NO_COLUMNS | LONG => signed_varint(&entry[1..]),
            _ => 0,
        };
        end += u64::from(entry[0] & 7) + 1;
        if end > u64::from(instruction) {
            return (form != NO_LOCATION).then_some(total);
        }
    }
    None
}

/// Six bits a byte, the low ones first, for as long as bit 6 is set. The sign is the lowest bit.
fn signed_varint(bytes: &[u8]) -> i64 {
    let mut value = 0;
    for (index, byte) in bytes.iter().take(6).enumerate() {
        value |= i64::from(byte & 63) << (6 * index);
        if byte & 64 == 0 {
            break;
        }
    }
    if value & 1 == 0 { value >> 1 } else { -(value >> 1) }
}

//! Puts together the dictionary's entries that a recording under `--keep` holds in pieces.

use zerocopy::FromBytes;

use super::decode::records;
use crate::format::record::{Piece, kind};

#[derive(Clone, Debug, Default)]
pub(super) struct Pieces {
    /// The number of the last entry that was whole.
    last_whole: u64,
    /// The entry that is being put together, and what there is of it.
    open: (u64, Vec<u8>),
}

impl Pieces {
    /// Takes a chunk, which may have been given before, and returns the entries that it newly completes. One that
    /// lacks a piece has been evicted in part, and nothing that remains refers to it.
    pub fn add(&mut self, chunk: &[u8]) -> Vec<Vec<u8>> {
        let pieces = records(chunk).filter(|&(kind, _)| kind == kind::PIECE);
        let mut entries = Vec::new();
        for (piece, bytes) in pieces.filter_map(|(_, record)| Piece::read_from_prefix(&record[4..]).ok()) {
            let (number, offset, len) = (piece.entry.get(), piece.offset as usize, piece.len as usize);
            if number > self.open.0 {
                self.open = (number, Vec::new());
            }
            let json = &mut self.open.1;
            if number != self.open.0 || number <= self.last_whole || offset != json.len() {
                continue;
            }
            json.extend(bytes.iter().take(len.saturating_sub(offset)));
            if json.len() >= len {
                self.last_whole = number;
                entries.push(std::mem::take(json));
            }
        }
        entries
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Encoder;

    fn chunk(pieces: &[(u64, u32, u32, &str)]) -> Vec<u8> {
        let mut encoder = Encoder::new(vec![0; 1024]);
        for &(entry, offset, len, text) in pieces {
            encoder.plain(kind::PIECE, &Piece { entry: entry.into(), offset, len }, text.as_bytes());
        }
        encoder.records().to_vec()
    }

    #[test]
    fn an_entry_comes_once_and_only_whole() {
        let first = chunk(&[(1, 4, 5, "x"), (2, 0, 1, "a"), (3, 0, 6, "bcde")]);
        let (second, after_a_gap) =
            (chunk(&[(3, 4, 6, "fg"), (4, 0, 9, "hijk")]), chunk(&[(4, 8, 9, "l"), (5, 0, 1, "m")]));
        let mut pieces = Pieces::default();
        let entries = [&first, &first, &second, &first, &after_a_gap].map(|chunk| pieces.add(chunk).join(&b' '));
        assert_eq!(entries.map(|text| String::from_utf8(text).unwrap()), ["a", "", "bcdefg", "", "m"]);
    }
}

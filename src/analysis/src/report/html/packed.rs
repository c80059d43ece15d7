//! The timeline's bars as compressed columns, which `data.js` unpacks.
//!
//! A column is deflated varints, one a bar. Like values side by side compress well, and those that
//! repeat with the step take almost no room.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};

use flate2::Compression;
use flate2::write::DeflateEncoder;
use serde::Serialize;

/// Details get this much of the page, and this much memory; after that, only known ones are kept.
const MOST_DETAIL_BYTES: usize = 3 << 20;
const MOST_DETAIL_MEMORY: usize = 48 << 20;
/// Call sites and operators say more than arguments do, so their room is larger by one part in this many.
const ORIGIN_SHARE: usize = 3;
const ENTRY_BYTES: usize = 64;

/// A string's number, from 1. 0 stands for one that was left out.
pub(super) type TextId = u64;

/// What sets a bar apart from the others of its track. `data.js` has the same numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Style {
    #[default]
    Plain = 0,
    Failed = 1,
    /// Its call never returned, so the page draws it to the end.
    Open = 2,
    Copy = 3,
    /// An untimed kernel of a graph, which has a share of the replay's call.
    Spread = 4,
    Gap = 5,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Bar {
    pub track: u64,
    /// Of a launch; else 0.
    pub id: u64,
    pub start_ns: u64,
    pub length_ns: u64,
    /// When its call began, and for how long.
    pub call_ns: u64,
    pub host_ns: u64,
    pub name: TextId,
    pub shape: TextId,
    pub arguments: TextId,
    pub context: TextId,
    /// Where it came from: 0 where the trace does not say, else one more than the text's number.
    pub site: u64,
    pub operators: u64,
    /// Of a launch or a copy, one more than the number of its row in the table; else 0.
    pub row: u64,
    pub style: Style,
}

struct Column(BufWriter<DeflateEncoder<Vec<u8>>>);

impl Default for Column {
    fn default() -> Self {
        Self(BufWriter::new(DeflateEncoder::new(Vec::new(), Compression::new(4))))
    }
}

impl Column {
    fn push(&mut self, mut value: u64) -> io::Result<()> {
        while value >= 0x80 {
            self.0.write_all(&[value as u8 | 0x80])?;
            value >>= 7;
        }
        self.0.write_all(&[value as u8])
    }

    /// So far; the compressor holds back some tens of kilobytes.
    fn len(&self) -> usize {
        self.0.get_ref().get_ref().len()
    }

    fn finish(self) -> io::Result<String> {
        let bytes = self.0.into_inner()?.finish()?;
        Ok(base64_simd::STANDARD.encode_to_string(bytes))
    }
}

/// The difference, with its sign in the lowest bit.
fn change(from: u64, to: u64) -> u64 {
    let difference = to.wrapping_sub(from).cast_signed();
    (difference << 1 ^ difference >> 63).cast_unsigned()
}

/// One column of its own, as the change from each value to the next.
pub(super) fn pack_changes(values: impl IntoIterator<Item = u64>) -> io::Result<String> {
    let (mut column, mut last) = (Column::default(), 0);
    for value in values {
        column.push(change(std::mem::replace(&mut last, value), value))?;
    }
    column.finish()
}

#[derive(Default)]
pub(super) struct Packer {
    columns: [Column; 14],
    count: u64,
    last: Bar,
    /// By track, where its last bar ended.
    track_ends: Vec<u64>,
    /// A line each.
    texts: Column,
    text_ids: HashMap<Box<str>, TextId>,
    text_memory: usize,
}

#[derive(Serialize)]
pub(super) struct Packed {
    count: u64,
    /// In base64, as are the texts.
    columns: Vec<String>,
    texts: String,
}

impl Packer {
    /// `text` must be escaped, so that it is one line.
    pub fn name(&mut self, text: &str) -> io::Result<TextId> {
        if let Some(&id) = self.text_ids.get(text) {
            return Ok(id);
        }
        writeln!(self.texts.0, "{text}")?;
        self.text_memory += text.len() + ENTRY_BYTES;
        let id = self.text_ids.len() as TextId + 1;
        self.text_ids.insert(text.into(), id);
        Ok(id)
    }

    /// Like [`name`](Self::name), while there is room.
    pub fn detail(&mut self, text: &str) -> io::Result<TextId> {
        self.within(text, MOST_DETAIL_BYTES, MOST_DETAIL_MEMORY)
    }

    /// The same for a call site or operators.
    pub fn origin(&mut self, text: &str) -> io::Result<TextId> {
        let more = |most: usize| most + most / ORIGIN_SHARE;
        self.within(text, more(MOST_DETAIL_BYTES), more(MOST_DETAIL_MEMORY))
    }

    fn within(&mut self, text: &str, most_bytes: usize, most_memory: usize) -> io::Result<TextId> {
        if self.texts.len() < most_bytes && self.text_memory < most_memory {
            self.name(text)
        } else {
            Ok(self.text_ids.get(text).copied().unwrap_or(0))
        }
    }

    pub fn push(&mut self, bar: Bar) -> io::Result<()> {
        let track = bar.track as usize;
        self.track_ends.resize(self.track_ends.len().max(track + 1), 0);
        let track_end = std::mem::replace(&mut self.track_ends[track], bar.start_ns.saturating_add(bar.length_ns));
        let last = std::mem::replace(&mut self.last, bar);
        let values = [
            bar.track,
            change(last.id, bar.id),
            change(track_end, bar.start_ns),
            bar.length_ns,
            change(last.call_ns, bar.call_ns),
            bar.host_ns,
            bar.name,
            change(last.shape, bar.shape),
            change(last.arguments, bar.arguments),
            change(last.context, bar.context),
            bar.site,
            bar.operators,
            bar.row,
            bar.style as u64,
        ];
        self.count += 1;
        std::iter::zip(&mut self.columns, values).try_for_each(|(column, value)| column.push(value))
    }

    pub fn bytes(&self) -> usize {
        self.texts.len() + self.columns.iter().map(Column::len).sum::<usize>()
    }

    pub fn finish(self) -> io::Result<Packed> {
        Ok(Packed {
            count: self.count,
            columns: self.columns.into_iter().map(Column::finish).collect::<io::Result<_>>()?,
            texts: self.texts.finish()?,
        })
    }
}

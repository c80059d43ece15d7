//! The entries of an image, as its headers describe them.

use std::ops::Range;

use crate::{Arch, Error};

/// What is decompressed as one: a cubin or PTX text, or a group of them.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its place among the image's entries, from 1.
    pub number: usize,
    /// The stored bytes, within the image.
    pub(crate) payload: Range<usize>,
    pub(crate) codec: Codec,
    /// Once decompressed.
    pub(crate) size: u64,
    pub(crate) members: Vec<Member>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Codec {
    Plain,
    Lz4,
    Zstd,
}

/// One cubin or PTX text.
#[derive(Clone, Debug)]
pub(crate) struct Member {
    /// An error for the kinds of code that cannot be read.
    pub arch: Result<Arch, Error>,
    /// Where it lies in the decompressed payload.
    pub offset: usize,
    pub size: u64,
}

impl Entry {
    /// How long its header says it is once decompressed.
    pub fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn architectures(&self) -> impl Iterator<Item = Arch> {
        let members = self.members.iter();
        members.filter_map(|member| member.arch.as_ref().ok().copied())
    }
}

/// The readable entries of an image.
#[derive(Debug, Default)]
pub(crate) struct Listing {
    pub entries: Vec<Entry>,
    /// How many bytes the header and those entries take.
    pub length: usize,
    /// What kept the rest from being listed.
    pub error: Option<Error>,
}

impl Listing {
    pub fn failed(error: Error) -> Listing {
        Listing { error: Some(error), ..Listing::default() }
    }

    /// A cubin or PTX text that is in no fatbin.
    pub fn bare(arch: Arch, length: usize) -> Listing {
        let size = length as u64;
        let entry = Entry {
            number: 1,
            payload: 0..length,
            codec: Codec::Plain,
            size,
            members: vec![Member { arch: Ok(arch), offset: 0, size }],
        };
        Listing { entries: vec![entry], length, error: None }
    }
}

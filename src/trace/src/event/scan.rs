//! What `--scan` found in the memory that a launch or a copy reached.

use serde::{Deserialize, Serialize};

use super::LaunchId;
use super::operator::Dtype;

/// A launch's buffers past this many are left out, and a loss says so.
pub const MAX_BUFFERS: usize = 448;

/// The buffers of one launch, or the one buffer of a copy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scan {
    /// The launch's. For a copy it is at most the copy's `next_id`, so that a reader knows when it needs this.
    pub id: LaunchId,
    /// The copy's number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy: Option<u64>,
    pub buffers: Vec<Buffer>,
}

/// A whole tensor or allocation that a launch's arguments point into, or the GPU's side of a copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Buffer {
    #[serde(with = "super::note::hex")]
    pub address: u64,
    pub bytes: u64,
    /// The first argument that reaches it, from 0.
    pub argument: u16,
    pub tensor: bool,
    /// What it was read as: its tensor's type, or else its parameter's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dtype: Option<Dtype>,
    /// Nothing has reached it since it was allocated, so it held whatever was there before.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub new: bool,
    /// `before` was not read: it is what the last scan found, and nothing is known to have touched it since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub carried: bool,
    /// `after` was not read, since the launch's operator only reads it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub read_only: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<Skipped>,
    /// `None` too for a copy, and for a result that its operator has just made and that this launch fills.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Contents>,
    /// `None` too if the launch never finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Contents>,
}

impl Buffer {
    pub fn end(&self) -> u64 {
        self.address.saturating_add(self.bytes)
    }

    /// A launch that writes what was already there changes nothing.
    pub fn is_changed(&self) -> bool {
        self.after.is_some_and(|after| self.before.is_none_or(|before| before.hash != after.hash))
    }
}

/// Why a buffer was not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Skipped {
    /// It would take the launch past the limit on bytes.
    TooLarge,
    /// It is the host's, another GPU's, another process's, a module's, or a mapping that may not be readable.
    Foreign,
    /// A graph points to it, and it has been freed.
    Freed,
    /// It is the workspace of a convolution.
    Workspace,
    #[serde(other)]
    Unknown,
}

impl Skipped {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::TooLarge => "past --scan-limit",
            Self::Foreign => "not plain memory of this GPU",
            Self::Freed => "freed",
            Self::Workspace => "a workspace",
            Self::Unknown => "not read",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Contents {
    /// A sum over its 16-byte pieces, each hashed with its position.
    #[serde(with = "super::note::hex")]
    pub hash: u64,
    /// Under the buffer's `dtype`. Zero where that is no floating-point type.
    #[serde(flatten)]
    pub counts: Counts,
    /// The NaN that have the bits which the GPU's arithmetic gives them. Stale bytes seldom do.
    #[serde(skip_serializing_if = "is_zero")]
    pub canonical_nan: u32,
    /// Where the buffer has no `dtype`.
    #[serde(rename = "as", skip_serializing_if = "Option::is_none")]
    pub readings: Option<Readings>,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// They stop at `u32::MAX`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub nan: u32,
    pub inf: u32,
}

/// The counts under each type that the same bytes might have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Readings {
    pub half: Counts,
    pub bfloat16: Counts,
    pub float: Counts,
    pub double: Counts,
}

impl Readings {
    pub fn of(&self, dtype: Dtype) -> Option<Counts> {
        match dtype.component() {
            Dtype::HALF => Some(self.half),
            Dtype::BFLOAT16 => Some(self.bfloat16),
            Dtype::FLOAT => Some(self.float),
            Dtype::DOUBLE => Some(self.double),
            _ => None,
        }
    }
}

impl Contents {
    /// The counts as the scan's kernel and a recording lay them out.
    pub fn of_words(hash: u64, words: [u32; 8], is_typed: bool) -> Self {
        let [half, bfloat16, float, double] = [0, 2, 4, 6].map(|at| Counts { nan: words[at], inf: words[at + 1] });
        match is_typed {
            true => Self { hash, counts: half, canonical_nan: words[2], readings: None },
            false => Self { hash, readings: Some(Readings { half, bfloat16, float, double }), ..Self::default() },
        }
    }

    pub fn words(&self) -> [u32; 8] {
        let [a, b, c, d] = match self.readings {
            Some(Readings { half, bfloat16, float, double }) => [half, bfloat16, float, double],
            None => [self.counts, Counts { nan: self.canonical_nan, inf: 0 }, Counts::default(), Counts::default()],
        };
        [a.nan, a.inf, b.nan, b.inf, c.nan, c.inf, d.nan, d.inf]
    }
}

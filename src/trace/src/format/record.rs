//! The records in a chunk. Each starts with a 32-bit head: its kind in the low byte, and above
//! that its whole length in 4-byte words. A reader skips kinds that it does not know, and bytes
//! past the fields that it knows.

use zerocopy::little_endian::{F64, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::event::{self, Dim3, Direction, GpuSpan, Memory, TimeSource};

/// Zero is no kind, so zeroed space is never taken for records.
pub mod kind {
    /// [`Anchor`](super::Anchor); the first record of every chunk.
    pub const ANCHOR: u8 = 1;
    /// [`Shape`](super::Shape), for launches later in the chunk.
    pub const SHAPE: u8 = 2;
    /// A record that was written again, better known. Skip it.
    pub const VOID: u8 = 3;
    /// A `u32`: the stack of the next timed record.
    pub const STACK: u8 = 4;
    /// [`Place`](super::Place): the next launch is a graph's kernel.
    pub const PLACE: u8 = 5;
    /// [`Patch`](super::Patch), then the node's arguments.
    pub const GRAPH_PATCH: u8 = 6;
    /// [`Time`](super::Time).
    pub const GPU_TIME: u8 = 7;
    /// [`Text`](super::Text) with no number: the label of the next launch's range.
    pub const LABEL: u8 = 8;
    /// A `u32`: the innermost operator of the next timed record.
    pub const OPERATOR: u8 = 9;
    /// [`CopyTime`](super::CopyTime).
    pub const COPY_TIME: u8 = 10;
    /// See [`scan`](crate::format::scan).
    pub const SCAN: u8 = 11;
    /// [`Piece`](super::Piece), then that part of the entry's JSON.
    pub const PIECE: u8 = 12;

    /// From here on, the head is the start of a [`Timed`](super::Timed).
    pub const FIRST_TIMED: u8 = 32;
    /// `tag` is a shape's slot; the arguments follow.
    pub const LAUNCH: u8 = 32;
    /// [`Replay`](super::Replay). From here on, `tag` numbers the call's name, or is 0 for no call.
    pub const REPLAY: u8 = 33;
    pub const COPY: u8 = 34;
    pub const SYNC: u8 = 35;
    pub const ALLOC: u8 = 36;
    pub const FREE: u8 = 37;
    /// [`Text`](super::Text), with the range's number and [`range`](super::range) bits.
    pub const RANGE: u8 = 38;
    /// Any note's body as JSON, padded with spaces.
    pub const JSON: u8 = 39;
    /// A whole earlier note as JSON, said again in case its own chunk is evicted.
    pub const CHECKPOINT: u8 = 40;
    /// [`EventUse`](super::EventUse).
    pub const EVENT_RECORD: u8 = 41;
    /// [`EventUse`](super::EventUse).
    pub const STREAM_WAIT: u8 = 42;
    /// The fields of a [`SYNC`].
    pub const QUERY: u8 = 43;
    /// [`Tensor`](super::Tensor), then its sizes as `u64`s.
    pub const TENSOR: u8 = 44;
    /// The fields of a [`FREE`].
    pub const TENSOR_FREE: u8 = 45;
    /// [`StoredCollective`](crate::format::StoredCollective), then optionally a [`Place`](super::Place).
    pub const COLLECTIVE: u8 = 46;
    /// [`Group`](super::Group).
    pub const GROUP: u8 = 47;
}

pub const fn head(kind: u8, len: usize) -> u32 {
    kind as u32 | ((len as u32 + 3) & !3) << 6
}

macro_rules! stored {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
        #[repr(C)]
        $item
    )*};
}

stored! {
    /// A part of an entry of the dictionary. All but an entry's last are a multiple of 4 bytes long.
    pub struct Piece {
        /// It rises from one entry to the next.
        pub entry: U64,
        pub offset: u32,
        /// Of the whole entry.
        pub len: u32,
    }

    /// What the timed records after it count from.
    pub struct Anchor {
        pub tid: u32,
        pub id: U64,
        pub time_ns: U64,
        pub ns_per_tick: F64,
    }

    /// The start of a record of a call or a moment.
    pub struct Timed {
        pub head: u32,
        pub tag: u16,
        /// A launch's id, or a note's `next_id`, less the anchor's.
        pub id_offset: u16,
        /// Since the anchor.
        pub ticks: u32,
        /// See [`Outcome`].
        pub outcome: U64,
    }

    /// A kernel with its dimensions.
    pub struct Config {
        pub kernel: u32,
        /// Bits from [`config`].
        pub flags: u32,
        pub grid: Dim3,
        pub block: Dim3,
        pub cluster: Dim3,
        pub shared_bytes: U64,
    }

    /// What a run of launches has in common.
    pub struct Shape {
        pub slot: u16,
        pub api: u16,
        pub stream: u32,
        pub device: Maybe,
        pub config: Config,
    }

    pub struct Place {
        pub graph: u32,
        pub node: u32,
        pub replay: U64,
    }

    /// A node that no longer is as the dictionary has it.
    pub struct Patch {
        pub graph: u32,
        /// Its index in the entry's nodes.
        pub node: u32,
        pub config: Config,
    }

    pub struct Time {
        pub id: U64,
        pub start_ns: U64,
        pub end_ns: U64,
        /// 1 if from events, 0 if from CUPTI.
        pub from_events: u32,
    }

    pub struct CopyTime {
        pub from_id: U64,
        pub timing: CopyTiming,
    }

    /// 0 for no number, and an end of 0 for no time.
    pub struct CopyTiming {
        pub number: U64,
        pub start_ns: U64,
        pub end_ns: U64,
    }

    /// What follows a [`Transfer`] that has a number or a time.
    pub struct TimedSpans {
        pub spans: Spans,
        pub timing: CopyTiming,
    }

    pub struct Group {
        pub group: u32,
        /// 1 at its end, 0 at its start.
        pub is_end: u32,
    }

    /// A `u32` may follow, with its dictionary entry of collectives, and then their counters as `u64`s.
    pub struct Replay {
        pub graph: u32,
        /// The dictionary entry that gives its kernels; 0 if they follow as launches or are unknown.
        pub entry: u32,
        pub replay: U64,
        pub kernels: u32,
        /// How many nodes are patched, so that a reader knows when it has missed a patch.
        pub patched: u32,
        pub stream: u32,
        pub device: Maybe,
    }

    pub struct Transfer {
        pub bytes: U64,
        /// 0 for none.
        pub from: U64,
        pub to: U64,
        pub stream: u32,
        /// An index into [`DIRECTIONS`].
        pub direction: u16,
        pub blocking: u16,
    }

    /// May follow a [`Transfer`]. 0 for none.
    pub struct Spans {
        pub from: U64,
        pub to: U64,
    }

    pub struct Wait {
        pub before_id: U64,
        pub stream: Maybe,
        pub device: Maybe,
    }

    /// May follow a [`Wait`].
    pub struct Awaited {
        pub event: Maybe,
        pub context: Maybe,
    }

    pub struct EventUse {
        pub event: Maybe,
        pub stream: Maybe,
        pub context: Maybe,
    }

    /// A [`Maybe`] may follow, with its context.
    pub struct Alloc {
        pub address: U64,
        pub bytes: U64,
        /// An index into [`MEMORIES`].
        pub memory: u32,
        pub device: Maybe,
        pub stream: Maybe,
    }

    pub struct Tensor {
        pub address: U64,
        pub bytes: U64,
        /// Each plus one, or 0 for none.
        pub allocated_bytes: U64,
        pub reserved_bytes: U64,
        pub device: Maybe,
        pub dtype: Maybe,
        pub dimensions: Maybe,
    }

    pub struct Free {
        pub address: U64,
        /// 0 for none.
        pub bytes: U64,
        pub stream: Maybe,
    }

    /// Followed by `len` bytes of UTF-8.
    pub struct Text {
        pub number: U64,
        pub len: u16,
        pub flags: u16,
    }

    /// A number plus one, or 0 for none.
    pub struct Maybe(u32);
}

/// Bits of [`Config::flags`].
pub mod config {
    pub const CLUSTER: u32 = 1;
    pub const COOPERATIVE: u32 = 2;
    pub const CAPTURED: u32 = 4;
    /// The arguments' bytes are stored.
    pub const VALUES: u32 = 8;
    pub const DISABLED: u32 = 16;
    pub const HIDDEN: u32 = 32;
}

/// Bits of a range's [`Text::flags`].
pub mod range {
    pub const END: u16 = 1;
    pub const THREAD: u16 = 2;
}

pub const DIRECTIONS: [Direction; 6] = [
    Direction::Unknown,
    Direction::HostToDevice,
    Direction::DeviceToHost,
    Direction::DeviceToDevice,
    Direction::HostToHost,
    Direction::Memset,
];

pub const MEMORIES: [Memory; 10] = [
    Memory::Unknown,
    Memory::Device,
    Memory::Pitched,
    Memory::Pool,
    Memory::Managed,
    Memory::Pinned,
    Memory::Mapped,
    Memory::Global,
    Memory::Imported,
    Memory::Graph,
];

impl From<Option<u32>> for Maybe {
    fn from(value: Option<u32>) -> Self {
        Self(value.map_or(0, |value| value.wrapping_add(1)))
    }
}

impl Maybe {
    pub fn get(self) -> Option<u32> {
        self.0.checked_sub(1)
    }
}

impl Config {
    /// `kernel` is the number of the shape's kernel in the dictionary.
    pub fn new(kernel: u32, shape: &event::Shape) -> Self {
        let config = Self {
            kernel,
            flags: 0,
            grid: shape.grid,
            block: shape.block,
            cluster: shape.cluster.unwrap_or_default(),
            shared_bytes: shape.shared_bytes.into(),
        };
        config.with(config::CLUSTER, shape.cluster.is_some()).with(config::COOPERATIVE, shape.cooperative)
    }

    pub fn with(mut self, flag: u32, set: bool) -> Self {
        self.flags |= if set { flag } else { 0 };
        self
    }

    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }
}

/// How a call ended, in one word so that one store fills it in.
///
/// The low 16 bits are 0 while it has not returned, else its status plus one; the rest is its length
/// in ticks, all ones if unknown. A status that does not fit sets the low bits to all ones and takes
/// the length's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome(pub u64);

impl Outcome {
    pub const PENDING: Self = Self(0);
    const WIDE: u64 = 0xffff;
    const UNKNOWN_TICKS: u64 = u64::MAX >> 16;

    #[inline]
    pub fn new(status: i32, ticks: Option<u64>) -> Self {
        let code = u64::from(status as u32);
        if code + 1 < Self::WIDE {
            Self(ticks.unwrap_or(u64::MAX).min(Self::UNKNOWN_TICKS) << 16 | (code + 1))
        } else {
            Self(code << 16 | Self::WIDE)
        }
    }

    #[inline]
    pub fn status_and_ticks(self) -> (Option<i32>, Option<u64>) {
        match (self.0 & Self::WIDE, self.0 >> 16) {
            (0, _) => (None, None),
            (Self::WIDE, code) => (Some(code as i32), None),
            (code, ticks) => (Some(code as i32 - 1), (ticks != Self::UNKNOWN_TICKS).then_some(ticks)),
        }
    }
}

impl CopyTiming {
    pub fn new(number: Option<u64>, span: Option<GpuSpan>) -> Self {
        let (start_ns, end_ns) = span.map_or((0, 0), |span| (span.start_ns, span.end_ns));
        Self { number: number.unwrap_or(0).into(), start_ns: start_ns.into(), end_ns: end_ns.into() }
    }

    pub fn span(&self) -> Option<GpuSpan> {
        let (start_ns, end_ns) = (self.start_ns.get(), self.end_ns.get());
        (end_ns != 0).then_some(GpuSpan { start_ns, end_ns, source: TimeSource::Cupti })
    }
}

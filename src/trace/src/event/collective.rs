//! NCCL's calls: communicators, collectives and groups.

use std::fmt;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Edge, GraphPlace, LaunchId};

/// The same on every rank of a communicator. It is 16 hexadecimal digits in JSON, of which text gives 8.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CommunicatorId(pub u64);

/// One rank of a communicator, declared once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Communicator {
    pub communicator: CommunicatorId,
    pub rank: u32,
    pub ranks: u32,
    /// The one that it was split, shrunk or grown from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<CommunicatorId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub color: Option<i32>,
}

/// A call that makes or ends a communicator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CommunicatorCall {
    pub action: CommunicatorAction,
    /// The one that it is called on; for an `init`, the one that it makes.
    pub communicator: CommunicatorId,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CommunicatorAction {
    Init,
    Split,
    Shrink,
    Grow,
    Finalize,
    Revoke,
    Destroy,
    Abort,
    #[default]
    #[serde(other)]
    Unknown,
}

/// One end of an outermost group that holds a call. Its start is written at the first of them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// From 1 in each process.
    pub group: u32,
    pub edge: Edge,
}

/// A collective, a send or a receive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Collective {
    pub operation: Operation,
    pub communicator: CommunicatorId,
    /// From 1 among the communicator's collectives, or among its sends to one peer, or its receives from one.
    /// `None` for a call that was captured, or that NCCL refused.
    pub sequence: Option<u64>,
    /// Within the communicator.
    pub rank: u32,
    /// 0 if the communicator was made by a call that is not traced.
    pub ranks: u32,
    /// As the call gives it, which for some operations is each rank's share.
    pub count: u64,
    pub dtype: ElementType,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reduction: Option<Reduction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<i32>,
    pub stream: u32,
    /// Those that carry it. Empty until its call has returned.
    pub launches: LaunchSet,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<u32>,
    /// It went into a graph, not to the GPU.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub captured: bool,
    /// The call gave `ncclInProgress`, so NCCL launches it later, from a thread of its own.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_progress: bool,
    /// At a replay, the first kernel that carries it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph: Option<GraphPlace>,
}

/// Declares an enum whose variants have a stored number and a name.
macro_rules! numbered {
    ($($(#[$doc:meta])* $name:ident { $($variant:ident = $number:literal, $text:literal;)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[repr(u8)]
        pub enum $name {
            $(#[serde(rename = $text)] $variant = $number,)*
            #[default]
            #[serde(rename = "unknown", other)]
            Unknown = u8::MAX,
        }

        impl $name {
            #[inline]
            pub fn of_number(number: u32) -> Self {
                match number {
                    $($number => Self::$variant,)*
                    _ => Self::Unknown,
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $text,)*
                    Self::Unknown => "unknown",
                })
            }
        }
    )*};
}

numbered! {
    Operation {
        AllReduce = 1, "all_reduce";
        Broadcast = 2, "broadcast";
        Reduce = 3, "reduce";
        AllGather = 4, "all_gather";
        ReduceScatter = 5, "reduce_scatter";
        AllToAll = 6, "all_to_all";
        Gather = 7, "gather";
        Scatter = 8, "scatter";
        Send = 9, "send";
        Recv = 10, "recv";
    }

    /// Numbered as `ncclDataType_t` is.
    ElementType {
        Int8 = 0, "int8";
        Uint8 = 1, "uint8";
        Int32 = 2, "int32";
        Uint32 = 3, "uint32";
        Int64 = 4, "int64";
        Uint64 = 5, "uint64";
        Float16 = 6, "float16";
        Float32 = 7, "float32";
        Float64 = 8, "float64";
        Bfloat16 = 9, "bfloat16";
        Float8E4m3 = 10, "float8_e4m3";
        Float8E5m2 = 11, "float8_e5m2";
    }

    /// Numbered as `ncclRedOp_t` is. The last stands for all that a program makes, whose numbers differ by rank.
    Reduction {
        Sum = 0, "sum";
        Prod = 1, "prod";
        Max = 2, "max";
        Min = 3, "min";
        Avg = 4, "avg";
        PreMulSum = 5, "pre_mul_sum";
    }
}

impl Operation {
    pub const fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::Reduce | Self::ReduceScatter)
    }

    pub const fn has_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce | Self::Gather | Self::Scatter)
    }

    pub const fn has_peer(self) -> bool {
        matches!(self, Self::Send | Self::Recv)
    }

    /// Whether a call's count is one rank's share of the whole.
    pub const fn counts_a_share(self) -> bool {
        matches!(self, Self::AllGather | Self::ReduceScatter | Self::AllToAll | Self::Gather | Self::Scatter)
    }
}

impl ElementType {
    /// 0 if it is unknown.
    pub fn size(self) -> u64 {
        match self {
            Self::Int8 | Self::Uint8 | Self::Float8E4m3 | Self::Float8E5m2 => 1,
            Self::Float16 | Self::Bfloat16 => 2,
            Self::Int32 | Self::Uint32 | Self::Float32 => 4,
            Self::Int64 | Self::Uint64 | Self::Float64 => 8,
            Self::Unknown => 0,
        }
    }
}

impl Collective {
    /// Of the whole, over all ranks' shares.
    pub fn bytes(&self) -> u64 {
        let shares = if self.operation.counts_a_share() { self.ranks.max(1) } else { 1 };
        self.count.saturating_mul(self.dtype.size()).saturating_mul(shares.into())
    }
}

/// `all_reduce of 1024 float32, sum`
impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} {}", self.operation, self.count, self.dtype)?;
        self.reduction.iter().try_for_each(|reduction| write!(f, ", {reduction}"))?;
        self.root.iter().try_for_each(|root| write!(f, ", root {root}"))?;
        self.peer.iter().try_for_each(|peer| write!(f, ", peer {peer}"))
    }
}

impl fmt::Display for CommunicatorId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", self.0 >> 32)
    }
}

impl Serialize for CommunicatorId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:016x}", self.0))
    }
}

impl<'de> Deserialize<'de> for CommunicatorId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let refuse = |_| D::Error::custom(format_args!("{text:?} is no communicator: that is 16 hexadecimal digits"));
        u64::from_str_radix(&text, 16).map(Self).map_err(refuse)
    }
}

/// Some of the 64 ids from `first` on. It is a list in JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LaunchSet {
    pub first: LaunchId,
    /// The lowest bit stands for `first`.
    pub mask: u64,
}

impl LaunchSet {
    /// Takes ids in rising order. False for one that is out of its reach.
    #[inline]
    pub fn insert(&mut self, id: LaunchId) -> bool {
        if self.is_empty() {
            self.first = id;
        }
        let bit = self.bit(id);
        self.mask |= bit;
        bit != 0
    }

    #[inline]
    fn bit(self, id: LaunchId) -> u64 {
        id.checked_sub(self.first).filter(|&offset| offset < u64::BITS.into()).map_or(0, |offset| 1 << offset)
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.mask == 0
    }

    #[inline]
    pub fn contains(self, id: LaunchId) -> bool {
        self.mask & self.bit(id) != 0
    }

    pub fn last(self) -> Option<LaunchId> {
        Some(self.first.saturating_add(self.mask.checked_ilog2()?.into()))
    }

    pub fn iter(self) -> impl Iterator<Item = LaunchId> {
        (self.first..=self.last().unwrap_or(0)).filter(move |&id| self.contains(id))
    }
}

impl FromIterator<LaunchId> for LaunchSet {
    #[inline]
    fn from_iter<I: IntoIterator<Item = LaunchId>>(ids: I) -> Self {
        let mut set = Self::default();
        for id in ids {
            set.insert(id);
        }
        set
    }
}

impl Serialize for LaunchSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for LaunchSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut set = Self::default();
        let fits = Vec::deserialize(deserializer)?.into_iter().all(|id| set.insert(id));
        if fits { Ok(set) } else { Err(D::Error::custom("`launches` must lie within 63 ids after the first")) }
    }
}

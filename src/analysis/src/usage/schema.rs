//! Who holds a process's GPU memory. The field names are those of the JSON form, and all text is raw.

use std::fmt::{self, Display};
use std::sync::Arc;

use cudatrace_trace::event::{LaunchId, TensorType};
use cudatrace_trace::text::Bytes;
use serde::Serialize;

use crate::findings::Owner;
use crate::fmt::{counted, number};

#[derive(Debug, Serialize)]
pub struct ProcessUsage {
    #[serde(flatten)]
    pub owner: Owner,
    /// `None` if no loop was found, so that growth was not judged.
    pub steps: Option<Steps>,
    pub devices: Vec<DeviceUsage>,
}

/// The launch that steps were counted by.
#[derive(Debug, Serialize)]
pub struct Steps {
    pub count: u64,
    pub kernel: String,
    pub call_site: Option<Arc<str>>,
    /// All that repeats is inside a module, so these may be the layers of a single step.
    pub may_be_layers: bool,
}

#[derive(Debug, Serialize)]
pub struct DeviceUsage {
    pub device: Option<u32>,
    pub memory_bytes: Option<u64>,
    /// What PyTorch's allocator handed out of `allocations`.
    pub tensors: Option<Usage>,
    pub allocations: Option<Usage>,
}

#[derive(Debug, Serialize)]
pub struct Usage {
    pub peak: Holding,
    /// At the last launch, copy or allocation, and so before the program cleans up.
    pub end: Holding,
    pub bytes_per_step: u64,
    /// The fastest first.
    pub growth: Vec<Growth>,
    /// In its place, where all of it together is too little to matter.
    pub slight_growth: Vec<Growth>,
}

#[derive(Debug, Serialize)]
pub struct Holding {
    #[serde(flatten)]
    pub moment: Moment,
    /// In tensors that the allocator counted, and the trace lacks.
    pub unknown_bytes: u64,
    /// The largest first.
    pub holders: Vec<Holder>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Moment {
    pub bytes: u64,
    /// Of tensors: what their allocator had taken from CUDA, and what others had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserved_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_bytes: Option<u64>,
    pub time_ns: u64,
    pub after_id: LaunchId,
}

/// Who made some memory: a line, or else an outermost operator, or else only a size is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Maker {
    pub call_site: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub op: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub each_bytes: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct Holder {
    #[serde(flatten)]
    pub maker: Maker,
    pub bytes: u64,
    pub count: u64,
    /// The like tensors that take the most of it, if their type is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub largest: Option<Alike>,
}

#[derive(Debug, Serialize)]
pub struct Alike {
    pub op: Option<Arc<str>>,
    #[serde(flatten)]
    pub ty: TensorType,
    pub bytes: u64,
    pub count: u64,
}

#[derive(Debug, Serialize)]
pub struct Growth {
    #[serde(flatten)]
    pub maker: Maker,
    pub bytes_per_step: u64,
}

impl DeviceUsage {
    /// Whether there are tensors, and their allocator has most of the memory that matters.
    pub fn has_most_in_tensors(&self) -> bool {
        // The libraries' own buffers outweigh the tensors of any small job.
        const LIBRARY_BYTES: u64 = 1 << 30;
        let is_most = |it: Moment| it.other_bytes.unwrap_or(0) <= it.reserved_bytes.unwrap_or(0).max(LIBRARY_BYTES);
        self.tensors.as_ref().is_some_and(|it| is_most(it.peak.moment) && is_most(it.end.moment))
    }

    /// The usage that says most, and the word for one of its items.
    pub fn telling(&self) -> Option<(&Usage, &'static str)> {
        let tensors = self.tensors.as_ref().filter(|_| self.has_most_in_tensors());
        tensors.map(|it| (it, "tensor")).or(self.allocations.as_ref().map(|it| (it, "allocation")))
    }
}

impl Usage {
    pub fn growth_of(&self, maker: &Maker) -> Option<u64> {
        self.growth.iter().find(|it| it.maker == *maker).map(|it| it.bytes_per_step)
    }

    /// `by 608 MiB a step, from train.py:21 in main`
    pub fn growth_in_words(&self, steps: Option<&Steps>) -> Option<String> {
        let first = self.growth.first()?;
        let share = match first.bytes_per_step {
            own if own >= self.bytes_per_step - self.bytes_per_step / 100 => String::new(),
            own => format!("{} of it ", Bytes(own)),
        };
        let unit = if steps?.may_be_layers { "step or layer" } else { "step" };
        Some(format!("by {} a {unit}, {share}from {}", Bytes(self.bytes_per_step), first.maker))
    }
}

impl Holder {
    /// `32 x bfloat16[4096, 8192] by aten::gelu`, or where it holds others too, what share those are.
    pub fn largest_in_words(&self) -> Option<String> {
        let Alike { op, ty, bytes, count } = self.largest.as_ref()?;
        let share = if *bytes < self.bytes { format!("{} in ", Bytes(*bytes)) } else { String::new() };
        let op = op.as_ref().filter(|_| self.maker.op.is_none()).map(|op| format!(" by {op}"));
        Some(format!("{share}{} x {ty}{}", number(*count), op.unwrap_or_default()))
    }
}

impl Display for Maker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.call_site.as_ref().or(self.op.as_ref()), self.each_bytes) {
            (Some(name), _) => f.write_str(name),
            (None, Some(bytes)) => write!(f, "blocks of {}", Bytes(bytes)),
            (None, None) => f.write_str("elsewhere"),
        }
    }
}

impl Display for Steps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layers = if self.may_be_layers { " or layers" } else { "" };
        write!(f, "{}{layers}, counted by ", counted(self.count, "step"))?;
        match &self.call_site {
            Some(site) => f.write_str(site),
            None => write!(f, "the launches of {}", self.kernel),
        }
    }
}

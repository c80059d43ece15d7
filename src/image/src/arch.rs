//! GPU architectures, and which code runs on which device.

use std::fmt;

/// A device's compute capability.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ComputeCapability {
    pub major: u32,
    pub minor: u32,
}

impl ComputeCapability {
    /// As in an architecture's name: 90 for 9.0.
    pub(crate) fn number(self) -> u32 {
        self.major.saturating_mul(10).saturating_add(self.minor)
    }
}

/// What some code was built for, such as `sm_90a` or `compute_75`.
///
/// Of two that run on a device, the driver prefers the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Arch {
    pub(crate) form: Form,
    pub(crate) number: u32,
    pub(crate) reach: Reach,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Form {
    Ptx,
    Cubin,
}

/// How far beyond its own number an architecture's code runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Reach {
    /// No suffix.
    Usual,
    /// `f`
    Family,
    /// `a`
    Exact,
}

impl Arch {
    pub fn is_ptx(&self) -> bool {
        self.form == Form::Ptx
    }

    pub(crate) fn runs_on(&self, device: ComputeCapability) -> bool {
        match (self.form, self.reach) {
            (_, Reach::Exact) => self.number == device.number(),
            (Form::Ptx, Reach::Usual) => self.number <= device.number(),
            _ => self.number / 10 == device.major && self.number <= device.number(),
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let prefix = if self.is_ptx() { "compute" } else { "sm" };
        let suffix = match self.reach {
            Reach::Usual => "",
            Reach::Family => "f",
            Reach::Exact => "a",
        };
        write!(f, "{prefix}_{}{suffix}", self.number)
    }
}

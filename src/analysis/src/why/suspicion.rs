//! How likely a launch is to have faulted, going by its arguments.

use std::collections::HashSet;

use cudatrace_trace::event::{Launch, Memory};
use cudatrace_trace::names::{ArgClass, ArgType};

use crate::findings::OwnedLaunch;
use crate::model::{Origin, Pointer, ProcessModel, Target};

const MAX_FAMILIAR: usize = 1 << 16;
/// Of one launch's bad pointers, this many are spelled out.
const MAX_REMARKS: usize = 4;
/// Parts of the names of kernels that assert that an index is in range.
const INDEXING: [&str; 6] = ["index", "gather", "scatter", "embedding", "nll_loss", "assert"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Suspicion {
    None,
    /// A null pointer, or a name that fits the error.
    Slight,
    /// A bad address in what may not be a pointer.
    Some,
    /// A typed pointer that looks bad.
    Strong,
}

#[derive(Debug)]
pub struct Candidate {
    pub launch: OwnedLaunch,
    pub suspicion: Suspicion,
    pointers: Vec<Pointer>,
    remarks: Vec<String>,
}

/// Scores launches in their turn, against one error.
#[derive(Debug, Default)]
pub struct Scorer {
    is_assert: bool,
    is_misalignment: bool,
    /// By kernel, the bad-looking addresses that it has been given and has survived.
    familiar: HashSet<(usize, u64)>,
}

impl Scorer {
    pub fn new(error: Option<&str>) -> Self {
        Self {
            is_assert: error == Some("cudaErrorAssert"),
            is_misalignment: error == Some("cudaErrorMisalignedAddress"),
            ..Self::default()
        }
    }

    pub fn add_finished(&mut self, model: &ProcessModel, launch: &Launch<'_>) {
        model.for_each_pointer(launch, |pointer| {
            let looks_bad = pointer.is_bad() || pointer.target == Target::Null;
            if looks_bad && self.familiar.len() < MAX_FAMILIAR {
                (self.familiar).insert(likeness(launch, &pointer));
            }
        });
    }

    pub fn score(&self, model: &ProcessModel, launch: &Launch<'_>) -> Candidate {
        let kernel = launch.kernel();
        let (mut pointers, mut signs) = (Vec::new(), Vec::new());
        model.for_each_pointer(launch, |pointer| {
            let is_familiar = self.familiar.contains(&likeness(launch, &pointer));
            let suspicion = match (&pointer.target, pointer.origin) {
                _ if pointer.is_surely_bad() => Some(Suspicion::Strong),
                (Target::Live(_) | Target::End(_), _) => None,
                (Target::Unknown, _) if model.memory.is_empty() => None,
                _ if is_familiar || self.is_assert => Some(Suspicion::None),
                (Target::Null, _) => Some(Suspicion::Slight),
                (_, Origin::Typed) => Some(Suspicion::Strong),
                _ => Some(Suspicion::Some),
            };
            signs.extend(suspicion.map(|it| (it, pointer.to_string())));
            let ty = kernel.types()[pointer.argument].as_ref();
            if let Some(size) = ty.filter(|_| self.is_misalignment).and_then(pointee_size)
                && !pointer.address.is_multiple_of(size)
            {
                let remark = format!("argument {} is not a multiple of {size}", pointer.argument);
                signs.push((Suspicion::Strong, remark));
            }
            pointers.push(pointer);
        });
        let name = kernel.names().filter(|_| self.is_assert);
        if name.is_some_and(|it| INDEXING.iter().any(|part| it.full.to_lowercase().contains(part))) {
            let remark = "by its name, it may assert that indices are in range";
            signs.push((Suspicion::Slight, remark.to_owned()));
        }
        signs.sort_by_key(|sign| std::cmp::Reverse(sign.0));
        Candidate {
            launch: OwnedLaunch::of(launch),
            suspicion: signs.first().map_or(Suspicion::None, |sign| sign.0),
            pointers,
            remarks: (signs.into_iter().take(MAX_REMARKS).map(|sign| sign.1)).collect(),
        }
    }
}

/// These take the model with its memory as it stood at the fault.
impl Candidate {
    /// What can be said of its arguments.
    pub fn remarks(&self, model: &ProcessModel) -> Vec<String> {
        let mut remarks = self.remarks.clone();
        remarks.extend(self.freed_early(model));
        let launch = &self.launch;
        let has_params = !launch.shape.kernel.params().is_empty();
        if launch.shape.kernel.facts.layout.is_none() || has_params && launch.args.is_none() {
            remarks.push("its arguments were not recorded".to_owned());
        } else if remarks.is_empty() && has_params && !model.memory.is_empty() {
            remarks.push(match self.pointers.len() {
                0 => "its arguments look valid: no pointer was found in them".to_owned(),
                _ => "its arguments look valid: each pointer is in a live allocation".to_owned(),
            });
        }
        remarks
    }

    /// Memory that was sound at the launch, and then went by a call that does not wait for it.
    pub fn freed_early(&self, model: &ProcessModel) -> Option<String> {
        let stream = self.launch.stream;
        self.pointers.iter().find_map(|pointer| {
            let (Target::Live(then), Target::Freed(now, release, _)) =
                (&pointer.target, model.locate(pointer.address, stream))
            else {
                return None;
            };
            let is_unordered = release.stream().is_some_and(|it| it != stream)
                || release.stream().is_none() && now.facts.memory == Memory::Mapped;
            (then.number == now.number && is_unordered)
                .then(|| format!("{pointer}, which was then {release}, perhaps before this launch ran"))
        })
    }
}

/// cuBLAS passes its kernels the addresses of scalars on the host's stack, which they leave alone,
/// so unknown addresses that lie close together count as one.
fn likeness(launch: &Launch<'_>, pointer: &Pointer) -> (usize, u64) {
    const NEAR: u64 = 1 << 20;
    let address = match pointer.target {
        Target::Unknown => pointer.address | (NEAR - 1),
        _ => pointer.address,
    };
    (launch.kernel().index, address)
}

/// The alignment that a pointer's type asks for, where the type is one of CUDA's own.
fn pointee_size(ty: &ArgType) -> Option<u64> {
    let pointee = ty.name.strip_suffix('*')?;
    let is_scalar = |&size: &u32| ArgType::parse(pointee, size).is_some_and(|it| it.class != ArgClass::Opaque);
    match pointee.trim_end_matches(" const") {
        "float4" | "int4" | "uint4" | "double2" => Some(16),
        "float2" | "int2" | "uint2" => Some(8),
        _ => [2, 4, 8].into_iter().find(is_scalar).map(u64::from),
    }
}

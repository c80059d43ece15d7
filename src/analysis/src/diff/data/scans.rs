//! The scans of one process, as much of each as is compared.

use std::ops::Range;

use cudatrace_trace::event::{Body, Buffer, Direction, Dtype, Event, Launch, LaunchId, Note, Skipped};
use foldhash::HashMap;

use super::sharing::{Life, Sharing};
use crate::model::ProcessModel;
use crate::values::{Calls, Coverage, Types, is_unordered, user_of};

/// One buffer of a launch or a copy.
#[derive(Clone, Copy, Debug)]
pub struct Seen {
    pub address: u64,
    pub bytes: u64,
    /// Its hashes.
    pub before: Option<u64>,
    pub after: Option<u64>,
    pub dtype: Option<Dtype>,
    pub is_tensor: bool,
    pub is_new: bool,
    pub is_changed: bool,
    pub is_workspace: bool,
    /// `None` for a copy.
    life: Option<Life>,
}

impl Seen {
    fn of(buffer: &Buffer, life: Option<Life>) -> Self {
        Self {
            address: buffer.address,
            bytes: buffer.bytes,
            before: buffer.before.map(|it| it.hash),
            after: buffer.after.map(|it| it.hash),
            dtype: buffer.dtype,
            is_tensor: buffer.tensor,
            is_new: buffer.new,
            is_changed: buffer.is_changed(),
            is_workspace: buffer.skipped == Some(Skipped::Workspace),
            life,
        }
    }

    pub fn span(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.bytes)
    }
}

/// A launch by its id, or a copy by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Launch(LaunchId),
    Copy(u64),
}

/// Copies are paired by where they fall among their thread's launches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CopyKey {
    /// 0 for none.
    pub after: LaunchId,
    pub direction: Direction,
    bytes: u64,
    /// Among those that are alike in the rest.
    ordinal: u32,
}

#[derive(Debug)]
pub struct Step {
    pub subject: Subject,
    /// With where it reads.
    pub copy: Option<(CopyKey, Option<u64>)>,
    /// The call of an operator that it is part of.
    pub call: u64,
    buffers: Range<usize>,
}

#[derive(Debug, Default)]
pub struct Scans {
    /// In the trace's order.
    pub steps: Vec<Step>,
    seen: Vec<Seen>,
    pub types: Types,
    pub coverage: Coverage,
    calls: Calls,
    sharing: Sharing,
    /// By thread.
    last_launches: HashMap<u32, LaunchId>,
    ordinals: HashMap<CopyKey, u32>,
}

/// PyTorch's linear algebra makes its tables of pointers with an `arange` that begins at a tensor's address.
fn counts_addresses(launch: &Launch<'_>) -> bool {
    launch.op.is_some_and(|op| &*op.name == "aten::arange") && launch.buffers.is_some_and(|buffers| buffers.len() > 1)
}

impl Scans {
    pub fn add(&mut self, model: &ProcessModel, event: Event<'_>) {
        self.types.add(event);
        match event {
            Event::Launch(launch) if !launch.captured => {
                self.coverage.add(launch, |buffer| self.types.of(buffer).is_some());
                self.last_launches.insert(launch.tid, launch.id);
                let call = self.calls.of(launch);
                let Some(buffers) = launch.buffers else { return };
                let (first, compared) = (self.seen.len(), if counts_addresses(launch) { &[] } else { buffers });
                let user = user_of(model, launch);
                let mut life = |buffer| {
                    user.map(|own| self.sharing.add_launch(buffer, own, |last| is_unordered(model, last, own)))
                };
                self.seen.extend(compared.iter().map(|it| Seen::of(it, life(it))));
                self.push(Subject::Launch(launch.id), None, call, first);
            }
            Event::Note(note @ Note { body: Body::Copy(copy), .. }) => {
                let Some((number, buffer)) = copy.number.zip(copy.buffer) else { return };
                let after = self.last_launches.get(&note.tid).copied().unwrap_or(0);
                let alike = CopyKey { after, direction: copy.direction, bytes: copy.bytes, ordinal: 0 };
                let ordinal = *self.ordinals.entry(alike).and_modify(|count| *count += 1).or_default();
                if let Some(&op) = model.order.latest(copy.stream).filter(|_| copy.direction != Direction::DeviceToHost)
                {
                    self.sharing.add_copy(&buffer, (op, None), |last| is_unordered(model, last, (op, None)));
                }
                self.seen.push(Seen::of(&buffer, None));
                self.push(
                    Subject::Copy(number),
                    Some((CopyKey { ordinal, ..alike }, copy.from)),
                    0,
                    self.seen.len() - 1,
                );
            }
            _ => {}
        }
    }

    /// Its buffers are those from `first` on.
    fn push(&mut self, subject: Subject, copy: Option<(CopyKey, Option<u64>)>, call: u64, first: usize) {
        self.steps.push(Step { subject, copy, call, buffers: first..self.seen.len() });
    }

    pub fn buffers(&self, step: &Step) -> &[Seen] {
        &self.seen[step.buffers.clone()]
    }

    pub fn is_shared(&self, seen: &Seen) -> bool {
        seen.life.is_some_and(|life| self.sharing.is_shared(life))
    }

    pub fn is_typed(&self, seen: &Seen) -> bool {
        let Seen { address, bytes, dtype, is_tensor: tensor, .. } = *seen;
        self.types.of(&Buffer { address, bytes, dtype, tensor, ..Buffer::default() }).is_some()
    }
}

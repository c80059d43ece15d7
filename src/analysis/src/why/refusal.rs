//! Memory that was refused, by CUDA or by PyTorch's allocator, and who held it then.

use cudatrace_trace::event::{Alloc, Memory, Note};
use cudatrace_trace::read::Error;
use cudatrace_trace::text::{Bytes, Elapsed};

use super::memory::{self, Held};
use super::query::{Query, Selected};
use crate::findings::{Finding, Kind};
use crate::fmt::counted;
use crate::model::UnsuccessfulCall;
use crate::stacks::Symbolizer;
use crate::usage::{self, Holder, Steps, Usage};

const HOLDERS_SHOWN: usize = 4;

#[derive(Debug)]
struct Refusal {
    note: Note,
    wanted: Alloc,
    /// The call that CUDA refused the allocator, if it got so far as to ask.
    cause: Option<UnsuccessfulCall>,
    selected: bool,
}

/// The tensors that PyTorch's allocator refused. Only the last can have ended the program.
#[derive(Debug, Default)]
pub struct Refusals {
    last: Option<Refusal>,
    count: u64,
    has_granted_since: bool,
}

impl Refusals {
    pub fn add(&mut self, note: &Note, wanted: &Alloc, cause: Option<UnsuccessfulCall>, selected: bool) {
        self.last = Some(Refusal { note: note.clone(), wanted: wanted.clone(), cause, selected });
        (self.count, self.has_granted_since) = (self.count + 1, false);
    }

    pub fn add_granted(&mut self) {
        self.has_granted_since = true;
    }

    /// A refusal is an exception, so a command that ended well has caught it. So has cuDNN's search for an algorithm.
    fn is_survived(&self, refusal: &Refusal, query: &Query<'_>) -> bool {
        // Clean-up on the way out can launch a little, and takes no memory.
        const LAUNCHES_IN_CLEAN_UP: u64 = 16;
        let next_id = query.model.last_accepted.map_or(0, |it| it.last_id.saturating_add(1));
        let launches = next_id.saturating_sub(refusal.note.next_id);
        query.model.command_end.is_some_and(|end| end.is_success())
            || launches > if self.has_granted_since { 0 } else { LAUNCHES_IN_CLEAN_UP }
    }

    pub fn explain(&self, query: &Query<'_>, symbolizer: &mut Symbolizer) -> Result<Option<Selected>, Error> {
        let Some(refusal @ Refusal { note, wanted, cause, selected }) = &self.last else { return Ok(None) };
        let is_survived = self.is_survived(refusal, query);
        let kind = if is_survived { Kind::RecoveredCall } else { Kind::OutOfMemory };
        let what = wanted.tensor_type().map_or_else(|| "it".to_owned(), |ty| format!("the tensor {ty}"));
        let mut summary = format!("PyTorch's allocator refused {what}");
        summary.extend(note.op.as_ref().and_then(|op| op.outwards().last()).map(|op| format!(" for {}", op.name)));
        summary += &format!(" at {}", Elapsed(note.time_ns));
        summary.extend(cause.as_ref().map(|call| format!(", after {} returned {}", call.api, call.error())));
        let mut finding = Finding {
            certain: !is_survived,
            may_be_harmless: is_survived,
            count: self.count,
            error: cause.as_ref().map(|call| call.error().into_owned()),
            api: cause.as_ref().map(|call| call.api.to_string()),
            reason: format!("out of memory: {} could not be allocated", Bytes(wanted.bytes)),
            site: note.stack.as_ref().and_then(|stack| symbolizer.site(stack)),
            ..Finding::new(kind, &query.source.process, note.time_ns, summary)
        };
        if !is_survived {
            add_holders(query, note.time_ns, Some(wanted), &mut finding, symbolizer)?;
            finding.notes.extend(memory::wrapped(wanted.bytes));
            finding.notes.extend(query.record_again(None));
        }
        Ok(Some((finding, *selected)))
    }
}

/// Reads the process again, for its memory as it stood when `wanted` was refused. `finding.api` says whether a
/// call to CUDA failed.
pub fn add_holders(
    query: &Query<'_>,
    time_ns: u64,
    wanted: Option<&Alloc>,
    finding: &mut Finding,
    symbolizer: &mut Symbolizer,
) -> Result<(), Error> {
    let (process, then) = usage::measure(query.pass, query.index, Some(time_ns), symbolizer, |_, _| {})?;
    let (device, is_pinned) = (wanted.and_then(|it| it.device), wanted.is_some_and(|it| it.memory == Memory::Pinned));
    let held = if is_pinned { Held::pinned(&then) } else { Held::on_gpu(&then, device) };
    let devices = process.devices.iter().filter(|it| !is_pinned && (device.is_none() || it.device == device));
    let tensors = devices.filter(|it| it.has_most_in_tensors()).filter_map(|it| it.tensors.as_ref());
    let wanted_bytes = wanted.map_or(0, |it| it.bytes);
    if let Some(tensors) = tensors.max_by_key(|it| it.end.moment.bytes) {
        add_tensors(tensors, process.steps.as_ref(), wanted_bytes, finding);
    } else {
        finding.reason += &format!("; the process held {}", held.in_words());
        finding.reason.extend(held.growth().map(|growth| format!(", and took {growth}")));
        finding.evidence = held.holders(symbolizer);
    }
    // The context, the loaded code and fragmentation take about a tenth.
    let had_room = |capacity: u64| held.bytes().saturating_add(wanted_bytes) < capacity / 10 * 9;
    finding.notes.extend(match held.capacity() {
        Some(capacity) if wanted_bytes > capacity => Some("that one allocation is more than the GPU has".to_owned()),
        Some(capacity) if finding.api.is_none() && had_room(capacity) => Some(format!(
            "no CUDA call failed, and the process held {} of the GPU's {}; look for a limit such as \
             set_per_process_memory_fraction",
            Bytes(held.bytes()),
            Bytes(capacity)
        )),
        Some(capacity) if had_room(capacity) => Some(format!(
            "the other {} is in no allocation of this trace; nvidia-smi lists who else is on the GPU",
            Bytes(capacity - held.bytes())
        )),
        _ => None,
    });
    Ok(())
}

fn add_tensors(tensors: &Usage, steps: Option<&Steps>, wanted_bytes: u64, finding: &mut Finding) {
    let (moment, holders) = (tensors.end.moment, &tensors.end.holders);
    finding.reason += &format!("; tensors held {}", Bytes(moment.bytes));
    // A list of losses grows too, and is not what filled the GPU.
    let grown = tensors.bytes_per_step.saturating_mul(steps.map_or(0, |it| it.count));
    let growth = tensors.growth_in_words(steps).filter(|_| grown >= moment.bytes / 20);
    // Memory grows with each layer of any forward pass, so that is no leak to lead with.
    finding.reason.extend(match growth.as_ref().filter(|_| steps.is_some_and(|it| !it.may_be_layers)) {
        Some(growth) => Some(format!(", and grew {growth}")),
        None => holders.first().map(|it| format!(", {} of it from {}", Bytes(it.bytes), it.maker)),
    });
    let line = |it: &Holder| {
        let mut line = format!("{} in {} from {}", Bytes(it.bytes), counted(it.count, "tensor"), it.maker);
        line.extend(tensors.growth_of(&it.maker).map(|bytes| format!(", growing by {} a step", Bytes(bytes))));
        line.extend(it.largest_in_words().map(|largest| format!(": {largest}")));
        line
    };
    finding.evidence = holders.iter().take(HOLDERS_SHOWN).map(line).collect();
    if let unknown @ 1.. = tensors.end.unknown_bytes {
        finding.evidence.push(format!("{} in tensors that the trace lacks", Bytes(unknown)));
    }
    finding.evidence.extend(growth.and(steps).map(|steps| format!("there were {steps}")));
    let unused = moment.reserved_bytes.unwrap_or(0).saturating_sub(moment.bytes);
    if unused >= wanted_bytes.max(moment.bytes / 10).max(1) {
        finding.notes.push(format!(
            "another {} was reserved and in no tensor; if it is in pieces, \
             PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True may help",
            Bytes(unused)
        ));
    }
}

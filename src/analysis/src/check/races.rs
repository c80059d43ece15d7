//! Two uses of the same memory on different streams, one known to write, with nothing that orders them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use cudatrace_trace::event::{Body, Direction, Launch, Memory, Note, Transfer};
use cudatrace_trace::read::Source;
use rangemap::RangeMap;

use super::uses::{Tie, Use};
use super::work::{Grade, Likeness, Mistake, Mistakes, Work};
use crate::findings::{Finding, Kind, Sites, allocated_in_words, tensor_in_words};
use crate::model::{Allocation, ProcessModel, StreamOp, Target, Tensor};
use crate::stacks::Symbolizer;

/// Past these, the stream that has been quiet longest, or all of one stream's uses, are forgotten.
const MOST_STREAMS: usize = 128;
const MOST_RANGES: usize = 1 << 16;
/// One use is held against no more than this many of another stream's, of each sort.
const MOST_COMPARED: usize = 256;

#[derive(Debug)]
struct Access {
    work: Rc<Work>,
    op: StreamOp,
    range: Range<u64>,
    /// It reaches all of `range`, and not just somewhere in it.
    is_exact: bool,
    is_write: bool,
    /// Of an operator's result: that operator, and how many tensors had been made.
    output_of: Option<(u32, u64)>,
    tensor: Option<Arc<Tensor>>,
    /// The tensor's block, or else the allocation.
    holder: Arc<Allocation>,
}

/// Equal only to itself, so that a map does not join neighbours.
#[derive(Clone)]
struct Shared(Rc<Access>);

impl PartialEq for Shared {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Shared {}

/// One stream's uses. Whatever is ordered after a use is after those before it, so the latest of a sort will do.
#[derive(Default)]
struct Pending {
    latest: StreamOp,
    /// By whether they write, and whether they are exact.
    sorts: BTreeMap<(bool, bool), RangeMap<u64, Shared>>,
}

pub struct Race {
    earlier: Rc<Access>,
    later: Rc<Access>,
    doubt: Option<&'static str>,
}

#[derive(Default)]
pub struct Races {
    streams: BTreeMap<u32, Pending>,
    pub mistakes: Mistakes<(Likeness, Likeness), Race>,
    pub has_forgotten: bool,
    /// The last call that may have ordered streams in a way that the model does not count.
    unsure_order: Option<(u64, &'static str)>,
}

impl Races {
    pub fn add_launch(
        &mut self,
        model: &ProcessModel,
        launch: &Launch<'_>,
        uses: &[Use],
        sites: &Sites,
        selected: bool,
    ) {
        let Some(&op) = model.order.latest(launch.stream) else { return };
        let work = Rc::new(Work::Launch(sites.hold(launch)));
        let accesses = uses.iter().filter(|it| it.tie == Tie::Sure && !is_seeding(launch, it)).filter_map(|used| {
            let Target::Live(allocation) = &used.pointer.target else { return None };
            let tensor = used.pointer.tensor.as_ref().filter(|it| !it.is_gone).map(|it| it.tensor.clone());
            let whole = tensor.as_ref().map_or_else(|| allocation.range(), |it| it.data());
            Some(Access {
                work: work.clone(),
                op,
                range: used.reach.clone().unwrap_or(whole),
                is_exact: used.reach.is_some(),
                is_write: used.is_write,
                output_of: launch.op.filter(|_| used.is_output).map(|op| (op.id, model.tensors.count())),
                holder: tensor.as_ref().map_or(allocation, |it| &it.block).clone(),
                tensor,
            })
        });
        let call = launch.op.map(|op| (op.id, model.tensors.count()));
        self.add(model, op, accesses.collect(), call, selected, false);
    }

    pub fn add_note(&mut self, model: &ProcessModel, note: &Note, selected: bool) {
        match &note.body {
            Body::Copy(copy) if copy.bytes > 0 && model.order.stream_count() > 1 => {
                self.add_copy(model, note, copy, selected);
            }
            // The driver gives out memory only once it is safe to, in ways that the trace does not show.
            Body::Alloc(alloc) if !alloc.is_tensor() && alloc.address < alloc.address.saturating_add(alloc.bytes) => {
                for uses in self.streams.values_mut().flat_map(|it| it.sorts.values_mut()) {
                    uses.remove(alloc.address..alloc.address.saturating_add(alloc.bytes));
                }
            }
            Body::Free(free) if !free.tensor && free.stream.is_none() => {
                self.unsure_order = Some((note.time_ns, "only a free between them, which often waits, orders them"));
            }
            Body::StreamWait(wait) if wait.event.is_none() => {
                self.unsure_order = Some((note.time_ns, "an event whose recording was not seen may order them"));
            }
            _ => {}
        }
    }

    fn add_copy(&mut self, model: &ProcessModel, note: &Note, copy: &Transfer, selected: bool) {
        let (work, op) = (Rc::new(Work::Copy(note.clone())), StreamOp::of_note(note, copy.stream, None));
        let sides = [(copy.from, copy.from_span, false), (copy.to, copy.to_span, true)];
        let accesses = Vec::from_iter(sides.into_iter().filter_map(|(address, span, is_write)| {
            let address = address?;
            let Target::Live(allocation) = model.locate_data(address, copy.stream) else { return None };
            let tensor = model.tensors.live_at(address).cloned();
            Some(Access {
                work: work.clone(),
                op,
                range: address..address.saturating_add(span.unwrap_or(copy.bytes)),
                is_exact: span.is_none_or(|span| span == copy.bytes),
                is_write,
                output_of: None,
                holder: tensor.as_ref().map_or(allocation, |it| it.block.clone()),
                tensor,
            })
        }));
        // Programs rely on these, and their stream's earlier work, being over when they return. In practice they are.
        let is_to_pageable = copy.direction == Direction::DeviceToHost && !accesses.iter().any(|it| it.is_write);
        let is_over = is_to_pageable || copy.blocking && copy.direction == Direction::HostToDevice;
        self.add(model, op, accesses, None, selected, is_over);
    }

    /// `call` stands for one call of an operator, as [`Access::output_of`] does.
    fn add(
        &mut self,
        model: &ProcessModel,
        op: StreamOp,
        accesses: Vec<Access>,
        call: Option<(u32, u64)>,
        selected: bool,
        is_over: bool,
    ) {
        // The host has a part in the use of its own memory, and the trace does not show that.
        let is_on_gpu = |it: &Access| it.holder.facts.memory != Memory::Pinned && !it.range.is_empty();
        let accesses = Vec::from_iter(accesses.into_iter().filter(is_on_gpu).map(Rc::new));
        let order = &model.order;
        self.streams.retain(|_, pending| !order.has_finished(&pending.latest));
        let is_unordered = |earlier: &StreamOp| {
            earlier.stream != op.stream && !order.is_before(earlier, &op) && !order.has_finished(earlier)
        };
        let rivals = self.streams.values().filter(|it| selected && !accesses.is_empty() && is_unordered(&it.latest));
        for (&(is_write, _), uses) in rivals.flat_map(|it| &it.sorts) {
            for later in accesses.iter().filter(|later| is_write || later.is_write) {
                for (_, Shared(earlier)) in uses.overlapping(&later.range).take(MOST_COMPARED) {
                    // A library can spread one operator's work over streams of its own.
                    let is_same_call = call.is_some() && earlier.output_of == call;
                    let race = (is_unordered(&earlier.op) && !is_same_call).then(|| Race::of(earlier, later));
                    let Some(mut race) = race.flatten() else { continue };
                    let unsure = self.unsure_order.filter(|(time_ns, _)| *time_ns > earlier.op.time_ns);
                    race.doubt = race.doubt.or(unsure.map(|(_, doubt)| doubt));
                    let grade = if race.doubt.is_some() { Grade::Weak } else { Grade::Certain };
                    let (key, id) = ((earlier.work.likeness(), later.work.likeness()), later.work.id());
                    self.mistakes.add(grade, key, op.time_ns, id.or(earlier.work.id()), || race);
                }
            }
        }
        if is_over {
            self.streams.remove(&op.stream);
        } else if !accesses.is_empty() {
            self.remember(op, accesses);
        }
    }

    fn remember(&mut self, op: StreamOp, accesses: Vec<Rc<Access>>) {
        if self.streams.len() >= MOST_STREAMS && !self.streams.contains_key(&op.stream) {
            let quietest = self.streams.values().map(|it| it.latest).min_by_key(|it| it.time_ns);
            self.streams.retain(|&stream, _| quietest.is_none_or(|it| it.stream != stream));
            self.has_forgotten = true;
        }
        let pending = self.streams.entry(op.stream).or_default();
        pending.latest = op;
        for access in accesses {
            let uses = pending.sorts.entry((access.is_write, access.is_exact)).or_default();
            if uses.len() >= MOST_RANGES {
                uses.clear();
                self.has_forgotten = true;
            }
            uses.insert(access.range.clone(), Shared(access));
        }
    }

    /// An allocator that `hides_its_tensors` may order their uses from the host, as JAX's does with callbacks.
    pub fn findings(
        &self,
        source: &Source,
        model: &ProcessModel,
        hides_its_tensors: bool,
        symbolizer: &mut Symbolizer,
    ) -> Vec<Finding> {
        let may_lack_order = hides_its_tensors || model.gaps.may_lack_anything() || !model.order.knows_joins();
        let most = if may_lack_order { Grade::Weak } else { Grade::Certain };
        self.mistakes.iter().map(|(grade, mistake)| finding(grade.min(most), mistake, source, symbolizer)).collect()
    }
}

/// PyTorch fills in its generator's seed and offset on the capture's stream, and again on each replay's.
fn is_seeding(launch: &Launch<'_>, used: &Use) -> bool {
    used.reach.as_ref().is_some_and(|it| it.end - it.start <= 8)
        && launch.kernel().short_name().contains("FillFunctor<long>")
}

impl Race {
    /// Of two unordered uses whose ranges overlap.
    fn of(earlier: &Rc<Access>, later: &Rc<Access>) -> Option<Self> {
        let mut race = Self { earlier: earlier.clone(), later: later.clone(), doubt: None };
        let covers =
            |a: &Access, b: &Access| a.is_exact && a.range.start <= b.range.start && b.range.end <= a.range.end;
        if !(race.is_reuse() || earlier.is_exact && later.is_exact || covers(earlier, later) || covers(later, earlier))
        {
            // A plain allocation is often an arena, or is worked on in parts.
            earlier.tensor.as_ref().and(later.tensor.as_ref())?;
            race.doubt = Some("nothing orders them, but each may keep to its own part");
        }
        Some(race)
    }

    fn is_reuse(&self) -> bool {
        self.earlier.tensor.as_ref().zip(self.later.tensor.as_ref()).is_some_and(|(old, new)| old != new)
    }
}

fn finding(grade: Grade, mistake: &Mistake<Race>, source: &Source, symbolizer: &mut Symbolizer) -> Finding {
    let race @ Race { earlier, later, doubt } = &mistake.first;
    let certain = grade == Grade::Certain;
    let [(title, suspect), (other, other_suspect)] = [later, earlier].map(|it| it.work.describe(symbolizer));
    let (stream, other_stream) = (later.op.stream, earlier.op.stream);
    let verb = if certain { "races" } else { "may race" };
    let mut summary = format!("{title} {verb} with {other}");
    if mistake.count > 1 {
        summary += &format!("; likewise {} more", mistake.count - 1);
    }
    let [deed, other_deed] = [later, earlier].map(|it| if it.is_write { "writes" } else { "uses" });
    let (what, cure) = match race.is_reuse() {
        true => (
            format!("a new tensor in the memory of {}", earlier.holder),
            "call record_stream() on the old tensor with the stream that uses it, or wait for that stream before the free",
        ),
        false => {
            (later.holder.to_string(), "make the later stream wait for the earlier; in PyTorch, with wait_stream()")
        }
    };
    let order = doubt.unwrap_or(if certain { "nothing orders them" } else { "the trace may lack what orders them" });
    let fact = format!("on stream {stream} it {deed} {what}, which stream {other_stream} {other_deed}");
    // The free that a tensor came to later has no part in the race.
    let lines = earlier.tensor.as_ref().filter(|_| race.is_reuse()).and_then(|it| tensor_in_words(it, symbolizer));
    let lines = lines.or_else(|| allocated_in_words(&earlier.holder, symbolizer));
    Finding {
        certain,
        launches: mistake.launches.ids.clone(),
        count: mistake.count,
        reason: format!("{}: {fact}; {order}", if certain { "certain" } else { "a guess" }),
        evidence: Vec::from_iter(lines),
        suspects: suspect.into_iter().chain(other_suspect).collect(),
        notes: vec![cure.to_owned()],
        may_be_harmless: grade == Grade::Weak,
        ..Finding::new(Kind::Race, &source.process, later.op.time_ns, summary)
    }
}

//! The copies and memsets that reach freed memory, or run past the end of their allocation.

use std::sync::Arc;

use cudatrace_trace::event::{Direction, Memory, Note, Transfer};
use cudatrace_trace::read::Source;
use cudatrace_trace::text::{Bytes, Elapsed};
use foldhash::HashMap;

use crate::findings::{Finding, FreeSite, Kind, MAX_FINDINGS, Sites, allocated_in_words};
use crate::fmt::counted;
use crate::model::{Allocation, Doubt, ProcessModel, Release, Target};
use crate::stacks::Symbolizer;

enum Flaw {
    Freed(Release, Option<Doubt>, Option<FreeSite>),
    /// By this many bytes.
    Overrun(u64),
}

/// The copies that make one mistake with one allocation.
struct Group {
    first: Note,
    /// What the first one does to the memory, such as `reads 4 KiB`.
    deed: String,
    allocation: Arc<Allocation>,
    flaw: Flaw,
    count: u64,
}

#[derive(Default)]
pub struct Copies {
    /// By the allocation's number, and whether it was freed.
    groups: HashMap<(u64, bool), Group>,
    pub overflowed: bool,
}

impl Copies {
    pub fn add(&mut self, model: &ProcessModel, note: &Note, copy: &Transfer, sites: &Sites) {
        let from_host = matches!(copy.direction, Direction::HostToDevice | Direction::HostToHost);
        let to_host = matches!(copy.direction, Direction::DeviceToHost | Direction::HostToHost);
        let sides = [("reads", copy.from, copy.from_span, from_host), ("writes", copy.to, copy.to_span, to_host)];
        for (verb, address, span, on_host) in sides {
            // The host can map anything at an address that CUDA has given up.
            let (Some(address), false) = (address, on_host || copy.bytes == 0) else { continue };
            let span = span.unwrap_or(copy.bytes);
            let target = model.locate_data(address, copy.stream);
            let (allocation, flaw) = match &target {
                Target::Freed(allocation, release, doubt) => {
                    (allocation, Flaw::Freed(*release, *doubt, sites.free_of(address, &target)))
                }
                Target::Live(allocation) => match overrun(allocation, address.saturating_add(span)) {
                    Some(bytes) => (allocation, Flaw::Overrun(bytes)),
                    None => continue,
                },
                Target::Null | Target::End(_) | Target::Unknown => continue,
            };
            let key = (allocation.number, matches!(flaw, Flaw::Freed(..)));
            if self.groups.len() >= MAX_FINDINGS && !self.groups.contains_key(&key) {
                self.overflowed = true;
                continue;
            }
            let group = self.groups.entry(key).or_insert_with(|| {
                let spread = if span > copy.bytes { format!(", pitched over {},", Bytes(span)) } else { String::new() };
                let deed = format!("{verb} {}{spread} at {address:#x}", Bytes(copy.bytes));
                Group { first: note.clone(), deed, allocation: allocation.clone(), flaw, count: 0 }
            });
            group.count += 1;
        }
    }

    pub fn findings(&self, source: &Source, model: &ProcessModel, symbolizer: &mut Symbolizer) -> Vec<Finding> {
        let mut groups = Vec::from_iter(&self.groups);
        groups.sort_by_key(|(key, _)| **key);
        groups.into_iter().map(|(_, it)| it.finding(source, model, symbolizer)).collect()
    }
}

/// Mappings and registered ranges can lie end to end, and be used as one.
fn overrun(allocation: &Allocation, end: u64) -> Option<u64> {
    let facts = &allocation.facts;
    let stands_alone = matches!(facts.memory, Memory::Device | Memory::Pitched | Memory::Pool | Memory::Managed);
    end.checked_sub(facts.address.saturating_add(facts.bytes)).filter(|&bytes| bytes > 0 && stands_alone)
}

impl Group {
    fn finding(&self, source: &Source, model: &ProcessModel, symbolizer: &mut Symbolizer) -> Finding {
        let Self { first, deed, allocation, count, .. } = self;
        let mut evidence = Vec::from_iter(allocated_in_words(allocation, symbolizer));
        let (kind, what, detail, doubt) = match &self.flaw {
            Flaw::Freed(release, doubt, site) => {
                evidence.extend(site.as_ref().and_then(|it| it.in_words(symbolizer)));
                (Kind::FreedPointer, "used freed memory", format!("in {allocation} that was {release}"), *doubt)
            }
            Flaw::Overrun(bytes) => {
                let detail = format!("up to {} past the end of {allocation}", counted(*bytes, "byte"));
                (Kind::CopyOverrun, "run past the end of its allocation", detail, None)
            }
        };
        let certain = doubt.is_none() && !model.gaps.may_lack_anything();
        let (api, time) = (first.call.as_ref().map(|call| call.api.to_string()), Elapsed(first.time_ns));
        let verb = if certain { "has" } else { "may have" };
        let mut summary = format!("{} {verb} {what}, at {time}", api.as_deref().unwrap_or("a copy"));
        if *count > 1 {
            summary += &format!("; likewise {} more", count - 1);
        }
        let (grade, doubt) = (if certain { "certain" } else { "a guess" }, doubt.map_or("", Doubt::in_words));
        Finding {
            certain,
            count: *count,
            api,
            reason: format!("{grade}: it {deed}, {detail}{doubt}"),
            evidence,
            site: first.stack.as_ref().and_then(|stack| symbolizer.site(stack)),
            ..Finding::new(kind, &source.process, first.time_ns, summary)
        }
    }
}

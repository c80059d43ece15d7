//! What a process leaves outside its trace: the GPU's marks in shared memory, and the driver's
//! fault dump.

mod dump;
mod marks;

use std::time::Duration;

use cudatrace_analysis::why::Evidence;
use cudatrace_trace::amend;
use cudatrace_trace::event::{Body, Note};
use cudatrace_trace::read::{Events, Selection, Source, Trace};

use self::marks::Page;
use crate::system::{host_name, now_unix_ns};

/// A running process's stream is stuck only if its mark stays put for this many looks.
const LOOKS: u32 = 50;
/// A mark that several launches share moves more seldom, and is watched up to this many times as long.
const MOST_PATIENCE: u32 = 5;
const BETWEEN_LOOKS: Duration = Duration::from_millis(20);

/// Saves what each of this host's finished processes left in its file, and removes its marks from
/// shared memory. Whatever cannot be saved stays where it is, for [`gather`].
pub fn save(trace: &Trace) {
    let host = host_name();
    for source in &trace.sources {
        let page = Page::of(source);
        if !source.is_in_place() || source.process.host != host || is_running(source, page.as_ref()) {
            continue;
        }
        let saved = Saved::of(source);
        let append = |body| amend::append_note(&source.path, &Note::bare(body)).is_ok();
        if let Some(page) = page
            && (saved.marks || page.read().is_some_and(|it| append(Body::Marks(it))))
        {
            page.remove();
        }
        if let (false, Some(Ok(fault))) = (saved.fault, dump::of(source, trace)) {
            append(Body::Fault(Box::new(fault)));
        }
    }
}

/// Whether a process's file says that the driver dumped a fault of its. Ask after [`save`].
pub fn has_dumped(source: &Source) -> bool {
    Saved::of(source).fault
}

/// Has `events` give the launches that `--keep` held back as unfinished, by the marks in the trace or else in their page.
pub fn keep_unfinished(source: &Source, events: &mut Events) {
    let saved = |note: &Note| if let Body::Marks(marks) = &note.body { Some(marks.clone()) } else { None };
    if let Some(marks) = events.declared().iter().find_map(saved).or_else(|| Page::of(source)?.read()) {
        events.keep_unfinished(&marks.streams);
    }
}

/// For each source, what its trace does not hold. It changes nothing, and takes up to five seconds if a
/// running process has work on the GPU.
pub fn gather(trace: &Trace) -> Vec<Evidence> {
    let pages: Vec<_> = trace.sources.iter().map(Page::of).collect();
    let sources = || trace.sources.iter().zip(&pages);
    let mut evidence: Vec<_> = sources().map(|(source, page)| look(source, trace, page.as_ref())).collect();
    let launches_to_a_mark = trace.sources.iter().map(|it| it.process.modes.launches_to_a_mark()).max();
    for _ in 0..LOOKS * launches_to_a_mark.unwrap_or(1).min(MOST_PATIENCE) {
        let watched = evidence.iter_mut().zip(&pages);
        let watched = watched.filter_map(|(evidence, page)| Some((evidence, page.as_ref()?)));
        if watched.map(|(evidence, page)| watch(evidence, page)).sum::<usize>() == 0 {
            break;
        }
        std::thread::sleep(BETWEEN_LOOKS);
    }
    for (evidence, (source, page)) in evidence.iter_mut().zip(sources()) {
        if evidence.running_at_unix_ns.is_none() {
            continue;
        } else if is_running(source, page.as_ref()) {
            evidence.running_at_unix_ns = Some(now_unix_ns());
        } else {
            *evidence = look(source, trace, page.as_ref());
        }
    }
    evidence
}

fn look(source: &Source, trace: &Trace, page: Option<&Page>) -> Evidence {
    let mut evidence = Evidence {
        running_at_unix_ns: is_running(source, page).then(now_unix_ns),
        marks: page.and_then(Page::read),
        ..Evidence::default()
    };
    if !Saved::of(source).fault {
        match dump::of(source, trace) {
            Some(Ok(fault)) => evidence.fault = Some(fault),
            Some(Err(problem)) => evidence.problems.push(problem),
            None => {}
        }
    }
    evidence
}

/// Notes the streams that have moved since the first look. Returns how many have work and have not.
fn watch(evidence: &mut Evidence, page: &Page) -> usize {
    let (Some(_), Some(first), Some(now)) = (evidence.running_at_unix_ns, &evidence.marks, page.read()) else {
        return 0;
    };
    let mut still = 0;
    for mark in &now.streams {
        let before = first.streams.iter().find(|it| it.stream == mark.stream);
        if before.is_none_or(|before| before.finished_id != mark.finished_id) {
            if !evidence.moving_streams.contains(&mark.stream) {
                evidence.moving_streams.push(mark.stream);
            }
        } else if before.is_some_and(|it| it.finished_id < it.marked_id) {
            still += 1;
        }
    }
    still
}

/// A log has no lock to ask, and nor has a copy of a live recording.
fn is_running(source: &Source, page: Option<&Page>) -> bool {
    source.is_running() || page.is_some_and(|page| page.is_mapped_by(source.process.pid))
}

/// Which notes a trace holds already.
#[derive(Default)]
struct Saved {
    marks: bool,
    fault: bool,
}

impl Saved {
    fn of(source: &Source) -> Self {
        let mut saved = Self::default();
        let process = &source.process;
        if process.marks_file.is_none() && process.dump_file.is_none() {
            return saved;
        }
        let events = source.events(&Selection::default());
        for note in events.iter().flat_map(|events| events.declared()) {
            saved.marks |= matches!(note.body, Body::Marks(_));
            saved.fault |= matches!(note.body, Body::Fault(_));
        }
        saved
    }
}

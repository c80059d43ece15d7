//! Merges a process's lanes into one stream of events, with graphs expanded and late results folded in.

mod expansion;
mod following;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::sync::Arc;

use super::cursor::{Cursor, Order};
use super::declared::Declared;
use super::decode::{self, fields};
use super::excerpt::Excerpt;
use super::index::Index;
use super::losses::Losses;
use super::ranges::Ranges;
use super::replayed::Replayed;
use super::times::Times;
use super::{Cause, Selection};
use crate::event::{
    Body, Call, Event, GpuSpan, GraphLaunch, GraphNode, GraphPlace, Kernel, Launch, LaunchId, Loss, Note, Process,
    StreamMark,
};
use crate::format::flag;
use crate::format::record::{self, kind};

/// What the reader stands at.
#[derive(Clone, Copy, Debug, PartialEq)]
enum At {
    Nothing,
    Note,
    /// The current cursor's launch.
    Launch,
    /// A kernel of the current cursor's replay.
    Node,
}

/// A replay whose kernels are being listed.
#[derive(Debug)]
struct Expansion {
    launch: GraphLaunch,
    entry: u32,
    nodes: Arc<[GraphNode]>,
    /// How many nodes have been visited, and the id that the last one took.
    visited: u32,
    id: LaunchId,
    collectives: Option<Replayed>,
}

/// A process's events: launches in order of id, each note between the launches that it fell between.
///
/// Use [`next`](Self::next), or [`advance`](Self::advance) and then [`with`](Self::with).
#[derive(Debug)]
pub struct Events {
    process: Arc<Process>,
    index: Index,
    selection: Selection,
    narrows: bool,
    /// Replays outside it are not expanded.
    excerpt: Excerpt,
    /// By kernel index, whether the selection keeps it.
    kept_kernels: Vec<Option<bool>>,
    cursors: Vec<Cursor>,
    /// By lane, the place of its cursor.
    cursor_places: BTreeMap<u32, usize>,
    /// Cursors that stand at a record, but for the current one; and those that have run dry.
    ready: BinaryHeap<Reverse<(Order, usize)>>,
    dry: Vec<usize>,
    current: Option<usize>,
    expansion: Option<Expansion>,
    declared: Declared,
    queued: VecDeque<Note>,
    found: Vec<Loss>,
    losses: Losses,
    times: Times,
    ranges: Ranges,
    following: bool,
    /// Dry cursors may have more.
    index_changed: bool,
    at: At,
    note: Note,
    gpu: Option<GpuSpan>,
    /// The id and time of the last record.
    reached: (LaunchId, u64),
}

impl Events {
    pub(super) fn new(
        process: Arc<Process>,
        index: Index,
        selection: Selection,
        excerpt: Excerpt,
        losses: Losses,
    ) -> Self {
        let mut events = Self {
            process,
            declared: Declared::new(&index),
            index,
            narrows: selection.narrows_events(),
            selection,
            excerpt,
            kept_kernels: Vec::new(),
            cursors: Vec::new(),
            cursor_places: BTreeMap::new(),
            ready: BinaryHeap::new(),
            dry: Vec::new(),
            current: None,
            expansion: None,
            queued: VecDeque::new(),
            found: Vec::new(),
            losses,
            times: Times::default(),
            ranges: Ranges::default(),
            following: false,
            index_changed: true,
            at: At::Nothing,
            note: Note::bare(Body::Unknown),
            gpu: None,
            reached: (0, 0),
        };
        events.take_in_index();
        events
    }

    pub fn process(&self) -> &Arc<Process> {
        &self.process
    }

    /// The notes that are known before reading, and come again in their place: devices, libraries,
    /// streams, graphs, most losses, marks, a fault, the end.
    pub fn declared(&self) -> &[Note] {
        self.declared.all()
    }

    /// Also gives the launches that `--keep` has kept because these marks show them to be unfinished. They lack the
    /// events around them. Call this before reading.
    pub fn keep_unfinished(&mut self, marks: &[StreamMark]) {
        self.declared.unfinished = marks.iter().map(|mark| (mark.stream, *mark)).collect();
    }

    /// Whether the process was alive when its file was last looked at.
    pub fn is_running(&self) -> bool {
        self.index.running
    }

    /// The share that has been read, from 0 to 1. Not for every event: it walks the index.
    pub fn progress(&self) -> f64 {
        let read = self.times.bytes_read + self.cursors.iter().map(|cursor| cursor.bytes_read).sum::<u64>();
        (read as f64 / self.index.chunk_bytes().max(1) as f64).min(1.0)
    }

    /// Takes in what the process has written since, and from then on waits for calls to return.
    pub(super) fn catch_up(&mut self, is_running: bool) -> Result<(), Cause> {
        self.following = true;
        self.index.update(is_running)?;
        self.take_in_index();
        Ok(())
    }

    /// Moves to the next selected event and hands it to `visit`.
    #[inline]
    pub fn next<T>(&mut self, visit: impl FnOnce(Event<'_>) -> T) -> Option<T> {
        if self.advance() { self.with(visit) } else { None }
    }

    /// Moves to the next selected event; false at the end.
    #[inline(always)]
    pub fn advance(&mut self) -> bool {
        while self.advance_any() {
            if self.is_selected() {
                return true;
            }
        }
        false
    }

    /// Hands the current event to `visit`; `None` before the first and after the last.
    #[inline]
    pub fn with<T>(&self, visit: impl FnOnce(Event<'_>) -> T) -> Option<T> {
        let launch;
        let event = match self.at {
            At::Nothing => return None,
            At::Note => Event::Note(&self.note),
            At::Launch | At::Node => {
                launch = self.launch()?;
                Event::Launch(&launch)
            }
        };
        Some(visit(event))
    }

    /// Whether the selection keeps the current event.
    #[inline]
    pub fn is_selected(&mut self) -> bool {
        !self.narrows || self.passes_selection()
    }

    /// Moves to the next event, selected or not, for analyses that need the whole history.
    #[inline(always)]
    pub fn advance_any(&mut self) -> bool {
        self.step_to_launch() || self.advance_generally()
    }

    /// The usual case, made cheap: the current cursor's very next record is a launch, and nothing
    /// else is due before it.
    #[inline(always)]
    fn step_to_launch(&mut self) -> bool {
        let is_plain = self.at == At::Launch && !self.following && self.found.is_empty() && self.queued.is_empty();
        let Some(at) = self.current.filter(|_| is_plain) else {
            return false;
        };
        let cursor = &mut self.cursors[at];
        let Some(id) = cursor.launch_ahead() else {
            return false;
        };
        let is_first = self.ready.peek().is_none_or(|Reverse((other, _))| id < other.0);
        if !is_first || !self.declared.is_quiet_until(id) || !cursor.step_to_launch() {
            return false;
        }
        self.reached = (id, cursor.head.time_ns);
        self.gpu = self.times.take(id, &self.index, &mut self.found);
        true
    }

    fn advance_generally(&mut self) -> bool {
        self.at = At::Nothing;
        while self.at == At::Nothing {
            if self.expansion.is_some() {
                self.next_node();
                continue;
            }
            self.choose_cursor();
            if !self.found.is_empty() || !self.queued.is_empty() {
                self.next_queued();
                continue;
            }
            let order = self.current.map(|at| self.cursors[at].order());
            if let Some(note) = self.declared.take_before(order) {
                self.stand_at(note);
                self.hold_cursor();
            } else if let Some(at) = self.current {
                self.read_head(at);
            } else {
                return false;
            }
        }
        true
    }

    /// Steps the cursor that was read last, and makes current the one whose record comes first.
    #[inline]
    fn choose_cursor(&mut self) {
        let wait = self.following && self.index.running;
        if let Some(at) = self.current {
            if !self.cursors[at].step(&self.index, wait, &mut self.found) {
                self.current = None;
                self.dry.push(at);
            } else if let Some(mut first) = self.ready.peek_mut() {
                let own = (self.cursors[at].order(), at);
                if first.0 < own {
                    self.current = Some(std::mem::replace(&mut first.0, own).1);
                }
            }
        }
        if self.current.is_none() {
            self.wake_cursors(wait);
        }
    }

    #[cold]
    fn wake_cursors(&mut self, wait: bool) {
        if std::mem::take(&mut self.index_changed) {
            for at in std::mem::take(&mut self.dry) {
                self.cursors[at].reload(&self.index);
                if self.cursors[at].step(&self.index, wait, &mut self.found) {
                    self.ready.push(Reverse((self.cursors[at].order(), at)));
                } else {
                    self.dry.push(at);
                }
            }
        }
        self.current = self.ready.pop().map(|Reverse((_, at))| at);
    }

    /// Puts the current cursor back unread.
    fn hold_cursor(&mut self) {
        self.ready.extend(self.current.take().map(|at| Reverse((self.cursors[at].order(), at))));
    }

    fn take_in_index(&mut self) {
        for (&id, chunks) in &self.index.lanes {
            let holds_events = chunks.iter().any(|chunk| chunk.header.flags & flag::TIMES == 0);
            if holds_events && !self.cursor_places.contains_key(&id) {
                self.cursor_places.insert(id, self.cursors.len());
                self.dry.push(self.cursors.len());
                self.cursors.push(Cursor::new(id, self.declared.evicted_id()));
            }
        }
        self.index_changed = true;
        self.times.update(&self.index);
        self.declared.update(&self.index);
        let declared = self.declared.all().iter();
        self.losses.foresee(declared.filter_map(|note| match &note.body {
            Body::Loss(loss) => Some(loss),
            _ => None,
        }));
    }

    #[cold]
    fn next_queued(&mut self) {
        let (next_id, time_ns) = (self.reached.0.saturating_add(1), self.reached.1);
        for loss in self.found.drain(..) {
            self.losses.foresee([&loss]);
            self.queued.push_back(Note { next_id, time_ns, ..Note::bare(Body::Loss(loss)) });
        }
        if let Some(note) = self.queued.pop_front() {
            self.stand_at(note);
        }
        self.hold_cursor();
    }

    #[inline]
    fn read_head(&mut self, at: usize) {
        let head = &self.cursors[at].head;
        self.reached = (head.id, head.time_ns);
        // A call that never returned is kept however old: it is what a hung job is stuck in.
        if self.declared.was_evicted(self.cursors[at].order()) && head.status.is_some() && !self.is_unfinished(at) {
            return;
        }
        if head.kind == kind::LAUNCH {
            self.gpu = self.times.take(head.id, &self.index, &mut self.found);
            self.at = At::Launch;
        } else {
            self.read_note(at);
        }
    }

    #[cold]
    fn is_unfinished(&self, at: usize) -> bool {
        let (cursor, id) = (&self.cursors[at], self.cursors[at].head.id);
        let work = match cursor.head.kind {
            _ if cursor.head.status != Some(0) => None,
            kind::LAUNCH => cursor.slot().filter(|slot| !slot.captured).map(|slot| (slot.stream, 0)),
            kind::REPLAY => fields(cursor.payload()).map(|replay: record::Replay| (replay.stream, replay.kernels)),
            _ => None,
        };
        work.is_some_and(|(stream, kernels)| {
            self.declared.is_unfinished(stream, id..=id.saturating_add(kernels.into()))
        })
    }

    #[inline(never)]
    fn read_note(&mut self, at: usize) {
        let cursor = &self.cursors[at];
        let head = cursor.head.clone();
        let stack = self.index.dictionary.stack(cursor.extras.stack).cloned();
        let op = self.index.dictionary.operator(cursor.extras.op).cloned();
        let body = match head.kind {
            kind::REPLAY => fields(cursor.payload()).map(|replay| self.begin_replay(at, &replay)),
            other => decode::body(other, cursor.payload()),
        };
        match body {
            None => self.cursors[at].abandon_chunk(&mut self.found),
            Some(Body::Unknown) => {}
            Some(mut body) => {
                if let Body::Copy(copy) = &mut body {
                    self.times.complete_copy(copy, head.id, &self.index, &mut self.found);
                }
                let api = (head.tag != 0).then(|| self.index.dictionary.api(head.tag).clone());
                let call = api.map(|api| Call { api, status: head.status, host_ns: head.host_ns });
                self.stand_at(Note { body, tid: head.tid, time_ns: head.time_ns, next_id: head.id, call, stack, op });
            }
        }
    }

    fn stand_at(&mut self, note: Note) {
        match &note.body {
            Body::Range(range) => self.ranges.apply(note.tid, range, self.selection.range.as_deref()),
            Body::Loss(loss) => self.losses.add(loss),
            _ => {}
        }
        (self.note, self.at) = (note, At::Note);
    }

    // Built once and in the caller's frame: copying it would cost more than decoding it.
    #[inline(always)]
    fn launch(&self) -> Option<Launch<'_>> {
        let cursor = &self.cursors[self.current?];
        let (head, extras) = (&cursor.head, &cursor.extras);
        let (id, host_ns, api, shape, stream, device, captured, args, graph);
        let mut stack = self.index.dictionary.stack(extras.stack);
        let mut op = self.index.dictionary.operator(extras.op);
        if let Some(expansion) = &self.expansion {
            let (node, replay) = (self.node()?, &expansion.launch);
            (id, host_ns, api) = (expansion.id, None, self.index.dictionary.api(head.tag));
            (shape, stream, device) = (&node.shape, replay.stream, node.device.or(replay.device));
            (stack, op) = (node.stack.as_ref().or(stack), node.op.as_ref().or(op));
            (captured, args) = (false, node.args.as_deref());
            graph = Some(GraphPlace { id: replay.graph, node: expansion.visited, replay: replay.replay });
        } else {
            let slot = cursor.slot()?;
            (id, host_ns, api) = (head.id, head.host_ns, &slot.api);
            (shape, stream, device) = (&slot.shape, slot.stream, slot.device);
            (captured, graph) = (slot.captured, extras.place);
            args = slot.args_len.and_then(|len| cursor.payload().get(..len));
        }
        Some(Launch {
            id,
            tid: head.tid,
            time_ns: head.time_ns,
            host_ns,
            api,
            status: head.status,
            shape,
            stream,
            device,
            captured,
            args,
            graph,
            gpu: self.gpu,
            stack,
            op,
            range: extras.label.as_ref().or_else(|| self.ranges.innermost(head.tid)),
            buffers: self.times.buffers(id),
        })
    }

    fn passes_selection(&mut self) -> bool {
        let wanted = self.selection.range.as_deref();
        let in_range = |tid, label: Option<&Arc<str>>| {
            wanted.is_none_or(|text| self.ranges.is_in_wanted(tid) || label.is_some_and(|label| label.contains(text)))
        };
        if self.at == At::Note {
            let own_name = if let Body::Range(range) = &self.note.body { Some(&range.name) } else { None };
            return self.selection.keeps_note(&self.note, in_range(self.note.tid, own_name));
        }
        let Some(launch) = self.launch() else {
            return false;
        };
        if !self.selection.keeps_moment(launch.time_ns, Some(launch.stream)) || !in_range(launch.tid, launch.range) {
            return false;
        }
        let kernel: &Kernel = launch.kernel();
        if let Some(&Some(kept)) = self.kept_kernels.get(kernel.index) {
            return kept;
        }
        let (index, kept) = (kernel.index, self.selection.keeps_kernel(kernel));
        self.kept_kernels.resize(self.kept_kernels.len().max(index + 1), None);
        self.kept_kernels[index] = Some(kept);
        kept
    }
}

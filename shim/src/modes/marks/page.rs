//! The page of marks: which stream has which slot, and what the slots ask of `--keep`.

use std::fs::OpenOptions;
use std::io;
use std::mem::offset_of;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use cudatrace_trace::event::{LaunchId, Modes};
use cudatrace_trace::format::marks::{self, ALL_KEPT, Header};

use crate::output::{ChunkLaunches, Keeper};
use crate::sys;
use crate::sys::descriptor::Checked;
use crate::sys::guard::without_cancellation;
use crate::sys::mapping::Mapping;

const SLOT_COUNT: usize = (marks::LEN - size_of::<Header>()) / size_of::<marks::Slot>();

/// How many chunks `--keep` holds back: for one stream, and in all. A stream whose last launches merely have no mark
/// may be idle for ever, so such streams leave room for those that are behind.
const MOST_HELD_FOR_ONE: usize = 4;
const MOST_HELD_FOR_UNMARKED: usize = 12;
const MOST_HELD: usize = 32;

/// Never unmapped: the GPU may write to it until the process is gone.
#[derive(Clone, Copy)]
struct Words(&'static Mapping);

impl Words {
    fn at(self, offset: usize) -> &'static AtomicU64 {
        assert!(offset < marks::LEN && offset.is_multiple_of(8));
        // SAFETY: the word is inside the leaked page, aligned, and written only atomically.
        unsafe { AtomicU64::from_ptr(self.0.as_ptr().add(offset).cast()) }
    }
}

pub struct Slot {
    words: Words,
    offset: usize,
    /// The launches since the last mark. Threads that share a stream may lose a count, which only delays a mark.
    unmarked: AtomicU32,
    /// No unfinished launch after this one has been evicted.
    dropped_id: AtomicU64,
}

impl Slot {
    pub fn page_address(&self) -> usize {
        self.words.0.as_ptr() as usize
    }

    pub fn finished_offset(&self) -> usize {
        self.offset + offset_of!(marks::Slot, finished_id)
    }

    pub fn stream(&self) -> &AtomicU64 {
        self.words.at(self.offset + offset_of!(marks::Slot, stream))
    }

    fn finished(&self) -> &AtomicU64 {
        self.words.at(self.finished_offset())
    }

    fn marked(&self) -> &AtomicU64 {
        self.words.at(self.offset + offset_of!(marks::Slot, marked_id))
    }

    fn kept(&self) -> &AtomicU64 {
        self.words.at(self.offset + offset_of!(marks::Slot, kept_id))
    }

    /// Counts launches that can do without a mark; false if these are due one.
    #[inline]
    pub fn count(&self, launches: u32, launches_to_a_mark: u32) -> bool {
        let unmarked = self.unmarked.load(Relaxed).saturating_add(launches);
        if unmarked < launches_to_a_mark {
            self.unmarked.store(unmarked, Relaxed);
        }
        unmarked < launches_to_a_mark
    }

    pub fn set_marked(&self, id: LaunchId) {
        self.marked().fetch_max(id, Relaxed);
        self.unmarked.store(0, Relaxed);
    }

    fn is_behind(&self) -> bool {
        self.finished().load(Relaxed) < self.marked().load(Relaxed)
    }

    fn has_work(&self) -> bool {
        self.is_behind() || self.unmarked.load(Relaxed) > 0
    }

    /// Whether the chunk may hold the last launch that is known to have finished, or any after it.
    fn wants(&self, chunk: &ChunkLaunches) -> bool {
        chunk.may_have_stream(self.stream().load(Relaxed) as u32)
            && chunk.last_id >= self.finished().load(Relaxed)
            && self.has_work()
    }
}

/// Only the page has it: its stream has been destroyed, or its thread has ended.
fn is_abandoned(slot: &Arc<Slot>) -> bool {
    Arc::strong_count(slot) == 1
}

pub struct Page {
    is_under_keep: bool,
    state: Mutex<State>,
}

struct State {
    words: Option<Words>,
    slots: Vec<Arc<Slot>>,
    /// Where the search for a slot to use again begins.
    next_to_reuse: usize,
    /// Every launch has had a mark, so a stream that is not behind has finished.
    marks_every_launch: bool,
}

impl Page {
    pub fn new(modes: &Modes) -> Self {
        let marks_every_launch = modes.launches_to_a_mark() == 1;
        let state = Mutex::new(State { words: None, slots: Vec::new(), next_to_reuse: 0, marks_every_launch });
        Self { is_under_keep: modes.keep.is_some(), state }
    }

    pub fn exists(&self) -> bool {
        sys::lock(&self.state).words.is_some()
    }

    pub fn note_unmarked_launches(&self) {
        let mut state = sys::lock(&self.state);
        state.marks_every_launch = false;
        state.words.inspect(|words| words.at(offset_of!(Header, retired_stream)).store(0, Relaxed));
    }

    /// A slot with no stream. The first call makes the page, at `path`.
    pub fn take_slot(&self, path: &str) -> Result<Arc<Slot>, String> {
        let mut state = sys::lock(&self.state);
        let words = match state.words {
            Some(words) => words,
            None => without_cancellation(|| create(path)).map_err(|error| format!("{path}: {error}"))?,
        };
        state.words = Some(words);
        let index = match state.slots.len() {
            SLOT_COUNT => state.retire_one(words).ok_or("the process uses too many at once")?,
            unused => unused,
        };
        let offset = size_of::<Header>() + index * size_of::<marks::Slot>();
        let slot = Arc::new(Slot { words, offset, unmarked: AtomicU32::new(0), dropped_id: AtomicU64::new(0) });
        [slot.stream(), slot.marked(), slot.finished()].iter().for_each(|word| word.store(0, Relaxed));
        slot.kept().store(if self.is_under_keep { ALL_KEPT } else { 0 }, Relaxed);
        match state.slots.get_mut(index) {
            Some(old) => *old = slot.clone(),
            None => state.slots.push(slot.clone()),
        }
        Ok(slot)
    }
}

impl State {
    /// The GPU may yet write to the slot of a stream that is behind, destroyed or not.
    fn retire_one(&mut self, words: Words) -> Option<usize> {
        let mut indices = (self.next_to_reuse..SLOT_COUNT).chain(0..self.next_to_reuse);
        let index = indices.find(|&at| is_abandoned(&self.slots[at]) && !self.slots[at].is_behind())?;
        self.next_to_reuse = index + 1;
        if self.marks_every_launch {
            let stream = self.slots[index].stream().load(Relaxed);
            words.at(offset_of!(Header, retired_stream)).fetch_max(stream, Relaxed);
        }
        Some(index)
    }
}

impl Keeper for Page {
    fn holds_back(&self, chunk: &ChunkLaunches, held: &[ChunkLaunches]) -> bool {
        let state = sys::lock(&self.state);
        for slot in state.slots.iter().filter(|slot| slot.dropped_id.load(Relaxed) != 0) {
            if !slot.has_work() || slot.finished().load(Relaxed) >= slot.dropped_id.load(Relaxed) {
                slot.dropped_id.store(0, Relaxed);
                slot.kept().store(ALL_KEPT, Relaxed);
            }
        }
        let wanting = || state.slots.iter().filter(|slot| slot.wants(chunk));
        let has_a_claim = |slot: &Arc<Slot>| {
            let most = match slot.is_behind() {
                true => MOST_HELD,
                false if is_abandoned(slot) => 0,
                false => MOST_HELD_FOR_UNMARKED,
            };
            held.len() < most && held.iter().filter(|held| slot.wants(held)).count() < MOST_HELD_FOR_ONE
        };
        let is_held = wanting().any(has_a_claim);
        wanting().filter(|_| !is_held).for_each(|slot| give_up(slot, chunk));
        is_held
    }

    fn lets_go(&self, chunk: &ChunkLaunches) -> bool {
        let state = sys::lock(&self.state);
        let wanting = || state.slots.iter().filter(|slot| slot.wants(chunk));
        let may_go = wanting().all(|slot| is_abandoned(slot) && !slot.is_behind());
        wanting().filter(|_| may_go).for_each(|slot| give_up(slot, chunk));
        may_go
    }
}

/// Tells readers of the page that the recording no longer has all of the stream's unfinished launches.
fn give_up(slot: &Slot, chunk: &ChunkLaunches) {
    slot.kept().fetch_min(chunk.first_id.saturating_sub(1), Relaxed);
    slot.dropped_id.fetch_max(chunk.last_id, Relaxed);
}

fn create(path: &str) -> io::Result<Words> {
    let file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(path)?;
    let mut initial = vec![0; marks::LEN];
    initial[..marks::MAGIC.len()].copy_from_slice(&marks::MAGIC);
    let mapped =
        Checked::with(&file, |file| file.write_at(&initial, 0)).and_then(|()| Mapping::of_file(&file, 0, marks::LEN));
    mapped.inspect_err(|_| drop(std::fs::remove_file(path))).map(|page| Words(sys::leak(page)))
}

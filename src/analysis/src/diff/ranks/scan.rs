//! Reads a rank into a profile whose size does not depend on the length of its trace.

use cudatrace_trace::event::{Body, Event, Launch, LaunchId, LossKind};
use cudatrace_trace::names::stable_symbol;
use cudatrace_trace::read::{Error, Events, Selection, Source};
use cudatrace_trace::settings::NameStyle;
use cudatrace_trace::text;
use serde::Serialize;

use crate::diff::catalog::Dimensions;
use crate::diff::changes::KernelName;
use crate::diff::digest;
use crate::diff::lanes::{LaneKey, Lanes, Sketch};

const LAST_LAUNCHES: usize = 3;

/// What two launches must share to be the same. Never their arguments: ranks differ in those by design.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Kernels,
    Dimensions,
}

/// A launch, hashed at each level.
#[derive(Clone, Copy, Debug)]
pub struct Token {
    pub id: LaunchId,
    hashes: [u64; 2],
}

impl Token {
    pub fn at(&self, level: Level) -> u64 {
        self.hashes[level as usize]
    }
}

/// The hash of each kernel's name, by its index in one reader.
#[derive(Debug, Default)]
pub struct Tokens(Vec<Option<u64>>);

impl Tokens {
    #[inline]
    pub fn of(&mut self, launch: &Launch<'_>) -> Token {
        let kernel = launch.kernel();
        if self.0.len() <= kernel.index {
            self.0.resize(kernel.index + 1, None);
        }
        let name =
            self.0[kernel.index].get_or_insert_with(|| digest(kernel.facts.symbol.as_deref().map(stable_symbol)));
        // A launch that was refused is not the launch that the others made.
        let name = name.wrapping_add(launch.failed().into());
        Token { id: launch.id, hashes: [name, digest((name, Dimensions::of(launch)))] }
    }
}

#[derive(Debug, Default)]
pub struct LaneProfile {
    pub first_id: Option<LaunchId>,
    /// Of its launches in order, at each level.
    pub digests: [u64; 2],
    pub sketch: Sketch,
}

/// What a process was doing when its trace ended.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    /// In these calls, one for each thread that is in any.
    Blocked(String),
    Exited,
    /// Alive and in no call that is traced.
    Running,
    /// Neither known to be alive nor seen to exit.
    Silent,
}

#[derive(Debug)]
pub struct Profile<'a> {
    pub source: &'a Source,
    pub rank: u32,
    /// Launches up to this id are left out.
    pub cut: LaunchId,
    pub last_id: LaunchId,
    pub launches: u64,
    pub lanes: Vec<(LaneKey, LaneProfile)>,
    pub state: State,
}

impl<'a> Profile<'a> {
    /// Leaves out the launches up to `cut`, and any that `--keep` has left incomplete.
    pub fn read(source: &'a Source, selection: &Selection, cut: LaunchId) -> Result<Self, Error> {
        let mut events = source.events(selection)?;
        let cut = cut.max(evicted(&events));
        let (mut tokens, mut lanes) = (Tokens::default(), Lanes::<LaneProfile>::default());
        let (mut last_id, mut launches, mut has_exited, mut calls) = (cut, 0, false, Vec::new());
        let mut visit = |event: Event<'_>, is_selected: bool| match event {
            Event::Launch(launch) => {
                if launch.status.is_none() {
                    calls.push(launch.api.to_owned());
                }
                if is_selected && !launch.captured && launch.id > cut {
                    let (token, lane) = (tokens.of(launch), lanes.of(launch));
                    lane.first_id.get_or_insert(token.id);
                    lane.digests = [0, 1].map(|level| digest((lane.digests[level], token.hashes[level])));
                    lane.sketch.add(token.at(Level::Kernels) as u32, token.at(Level::Dimensions) as u32);
                    (last_id, launches) = (token.id, launches + 1);
                }
            }
            Event::Note(note) => {
                has_exited |= note.body == Body::End;
                calls.extend(note.call.iter().filter(|call| call.status.is_none()).map(|call| call.api.to_string()));
            }
        };
        // The call that it is stuck in matters even if the selection leaves it out.
        while events.advance_any() {
            let is_selected = events.is_selected();
            events.with(|event| visit(event, is_selected));
        }
        calls.sort();
        calls.dedup();
        let state = match calls[..] {
            _ if has_exited => State::Exited,
            [_, ..] => State::Blocked(calls.join(", ")),
            [] if events.is_running() => State::Running,
            [] => State::Silent,
        };
        let rank = source.process.rank.unwrap_or(0);
        Ok(Self { source, rank, cut, last_id, launches, lanes: lanes.into_vec(), state })
    }

    /// The same for ranks whose lanes are the same, in whichever order they began.
    pub fn digest(&self, level: Level) -> u64 {
        self.lanes.iter().fold(0, |sum, (_, lane)| sum.wrapping_add(lane.digests[level as usize]))
    }

    /// Its last few launches, then those with the ids in `wanted`.
    pub fn show(&self, selection: &Selection, wanted: &[LaunchId]) -> Result<(Vec<Shown>, Vec<Shown>), Error> {
        let mut events = self.source.events(selection)?;
        let (mut last, mut found, mut left) = (Vec::new(), Vec::new(), self.launches);
        let mut visit = |event: Event<'_>| match event {
            Event::Launch(launch) if !launch.captured && launch.id > self.cut && launch.id <= self.last_id => {
                left = left.saturating_sub(1);
                if left < LAST_LAUNCHES as u64 {
                    last.push(Shown::of(launch));
                }
                if wanted.binary_search(&launch.id).is_ok() {
                    found.push(Shown::of(launch));
                }
            }
            _ => {}
        };
        while events.next(&mut visit).is_some() {}
        Ok((last, found))
    }
}

/// The last id that `--keep` dropped.
fn evicted(events: &Events) -> LaunchId {
    let counts = events.declared().iter().filter_map(|note| match &note.body {
        Body::Loss(loss) if loss.kind == LossKind::Evicted && note.next_id == 0 => loss.count,
        _ => None,
    });
    counts.max().unwrap_or(0)
}

/// A launch to show.
#[derive(Clone, Debug, Serialize)]
pub struct Shown {
    pub id: LaunchId,
    #[serde(flatten)]
    pub kernel: KernelName,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub stream: u32,
    pub status: Option<i32>,
    /// Escaped already.
    #[serde(skip)]
    pub call: String,
}

impl Shown {
    fn of(launch: &Launch<'_>) -> Self {
        let mut call = String::new();
        text::write_call(&mut call, launch, NameStyle::Short, &mut |_, _, _| {});
        // Arguments are not compared, and would bury what is.
        call.truncate(call.rfind(">>>(").map_or(call.len(), |at| at + ">>>".len()));
        match launch.status {
            Some(0) => {}
            Some(code) => call.extend([" -> ", &cudatrace_trace::status::name(launch.api, code)]),
            None => call.push_str(" -> has not returned"),
        }
        let (grid, block) = (launch.shape.grid, launch.shape.block);
        Self {
            id: launch.id,
            kernel: KernelName::of(launch.kernel()),
            grid,
            block,
            stream: launch.stream,
            status: launch.status,
            call,
        }
    }
}

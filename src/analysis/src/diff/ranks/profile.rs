//! Reads a rank into a profile whose size does not depend on the length of its trace.

use std::collections::BTreeSet;

use cudatrace_trace::event::{Event, Launch, LaunchId};
use cudatrace_trace::names::stable_symbol;
use cudatrace_trace::read::{Error, Selection, Source};
use cudatrace_trace::settings::NameStyle;
use cudatrace_trace::text;
use serde::Serialize;

use crate::diff::catalog::Dimensions;
use crate::diff::changes::KernelName;
use crate::diff::digest::digest;
use crate::diff::pairing::Sketch;
use crate::diff::sequence::{PerSequence, SequenceKey};
use crate::model::{Options, ProcessModel, State};
use crate::pass::Pass;
use crate::stacks::Symbolizer;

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
pub struct LaunchHash {
    pub id: LaunchId,
    hashes: [u64; 2],
}

impl LaunchHash {
    pub fn at(&self, level: Level) -> u64 {
        self.hashes[level as usize]
    }
}

#[derive(Debug, Default)]
pub struct LaunchHasher {
    /// The hash of each kernel's name, by its index in one reader.
    names: Vec<Option<u64>>,
}

impl LaunchHasher {
    #[inline]
    pub fn of(&mut self, launch: &Launch<'_>) -> LaunchHash {
        let kernel = launch.kernel();
        if self.names.len() <= kernel.index {
            self.names.resize(kernel.index + 1, None);
        }
        let name =
            self.names[kernel.index].get_or_insert_with(|| digest(kernel.facts.symbol.as_deref().map(stable_symbol)));
        // A launch that was refused is not the launch that the others made.
        let name = name.wrapping_add(launch.failed().into());
        LaunchHash { id: launch.id, hashes: [name, digest((name, Dimensions::of(launch)))] }
    }
}

#[derive(Debug, Default)]
pub struct SequenceProfile {
    pub first_id: Option<LaunchId>,
    /// Of its launches in order, at each level.
    pub digests: [u64; 2],
    pub sketch: Sketch,
}

impl SequenceProfile {
    #[inline]
    fn add(&mut self, launch: LaunchHash) {
        self.first_id.get_or_insert(launch.id);
        self.digests = [0, 1].map(|level| digest((self.digests[level], launch.hashes[level])));
        self.sketch.add(launch.at(Level::Kernels) as u32, launch.at(Level::Dimensions) as u32);
    }
}

/// What a process was doing when its trace ended.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// In these calls, one for each thread that is in any.
    Blocked(String),
    Exited,
    /// Alive and in no call that is traced.
    Running,
    /// Neither known to be alive nor seen to exit.
    Unknown,
}

impl Activity {
    fn of(model: &ProcessModel) -> Self {
        let calls: BTreeSet<&str> = model.open_calls.iter().map(|call| &*call.api).collect();
        match model.state() {
            State::Exited => Self::Exited,
            _ if !calls.is_empty() => Self::Blocked(Vec::from_iter(calls).join(", ")),
            State::Running => Self::Running,
            State::Unfinished => Self::Unknown,
        }
    }
}

#[derive(Debug)]
pub struct Profile<'a> {
    pub source: &'a Source,
    /// Of `source` in the trace.
    pub index: usize,
    pub rank: u32,
    /// Launches up to this id are left out.
    pub cut: LaunchId,
    pub last_id: LaunchId,
    pub launches: u64,
    pub sequences: Vec<(SequenceKey, SequenceProfile)>,
    pub activity: Activity,
    pub is_running: bool,
    pub has_faulted: bool,
    /// The hash of the name of its first kernel.
    pub first_kernel: Option<u64>,
}

impl<'a> Profile<'a> {
    /// Leaves out the launches up to `cut`, and any that `--keep` has left incomplete. `visit` sees every event.
    pub fn read(
        pass: Pass<'a>,
        index: usize,
        cut: LaunchId,
        mut visit: impl FnMut(&ProcessModel, Event<'_>),
    ) -> Result<(Self, ProcessModel), Error> {
        let cut_in = |model: &ProcessModel| cut.max(model.gaps.evicted.unwrap_or(0));
        let (mut hasher, mut sequences) = (LaunchHasher::default(), PerSequence::<SequenceProfile>::default());
        let (mut last_id, mut launches, mut first_kernel) = (None, 0, None);
        let model = pass.read(index, Options::default(), |model, event, selected| {
            visit(model, event);
            if let Event::Launch(launch) = event
                && selected
                && !launch.captured
                && launch.id > cut_in(model)
            {
                let hash = hasher.of(launch);
                sequences.of(launch).add(hash);
                first_kernel.get_or_insert(hash.at(Level::Kernels));
                (last_id, launches) = (Some(launch.id), launches + 1);
            }
        })?;
        let (source, cut) = (&pass.trace.sources[index], cut_in(&model));
        let profile = Self {
            source,
            index,
            rank: source.process.rank.unwrap_or(0),
            cut,
            last_id: last_id.unwrap_or(cut),
            launches,
            sequences: sequences.into_vec(),
            activity: Activity::of(&model),
            is_running: model.state() == State::Running,
            has_faulted: model.has_faulted(),
            first_kernel,
        };
        Ok((profile, model))
    }

    /// The same for ranks whose sequences are the same, in whichever order they began.
    pub fn digest(&self, level: Level) -> u64 {
        self.sequences.iter().fold(0, |sum, (_, sequence)| sum.wrapping_add(sequence.digests[level as usize]))
    }

    /// Its last few launches, then those with the ids in `wanted`.
    pub fn show(
        &self,
        selection: &Selection,
        wanted: &[LaunchId],
        symbolizer: &mut Symbolizer,
    ) -> Result<(Vec<ShownLaunch>, Vec<ShownLaunch>), Error> {
        let mut events = self.source.events(selection)?;
        let (mut last, mut found, mut left) = (Vec::new(), Vec::new(), self.launches);
        let mut visit = |event: Event<'_>| match event {
            Event::Launch(launch) if !launch.captured && launch.id > self.cut && launch.id <= self.last_id => {
                left = left.saturating_sub(1);
                if left < LAST_LAUNCHES as u64 {
                    last.push(ShownLaunch::of(launch, symbolizer));
                }
                if wanted.binary_search(&launch.id).is_ok() {
                    found.push(ShownLaunch::of(launch, symbolizer));
                }
            }
            _ => {}
        };
        while events.next(&mut visit).is_some() {}
        Ok((last, found))
    }
}

/// A launch to show.
#[derive(Clone, Debug, Serialize)]
pub struct ShownLaunch {
    pub id: LaunchId,
    #[serde(flatten)]
    pub kernel: KernelName,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub stream: u32,
    pub status: Option<i32>,
    /// In a trace with stacks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_site: Option<String>,
    /// Escaped already.
    #[serde(skip)]
    pub call: String,
}

impl ShownLaunch {
    fn of(launch: &Launch<'_>, symbolizer: &mut Symbolizer) -> Self {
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
            call_site: launch.stack.and_then(|stack| symbolizer.call_site(stack)),
            call,
        }
    }
}

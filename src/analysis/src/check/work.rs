//! A launch or a copy that is held on to for a finding, and the findings that such work is grouped into.

use std::collections::BTreeMap;

use cudatrace_trace::event::{Body, Direction, Launch, LaunchId, Note};

use crate::findings::{MAX_FINDINGS, OwnedLaunch, Repeats, Suspect};
use crate::stacks::Symbolizer;

#[derive(Clone, Debug)]
pub enum Work {
    Launch(OwnedLaunch),
    Copy(Note),
}

/// What repeats of some work share: the kernel, which a copy lacks, and the stack.
pub type Likeness = (Option<usize>, Option<u32>);

pub fn likeness_of(launch: &Launch<'_>) -> Likeness {
    (Some(launch.kernel().index), launch.stack.map(|stack| stack.id))
}

impl Work {
    pub fn likeness(&self) -> Likeness {
        match self {
            Self::Launch(launch) => (Some(launch.shape.kernel.index), launch.stack.as_ref().map(|stack| stack.id)),
            Self::Copy(note) => (None, note.stack.as_ref().map(|stack| stack.id)),
        }
    }

    pub fn id(&self) -> Option<LaunchId> {
        if let Self::Launch(launch) = self { Some(launch.id) } else { None }
    }

    /// Its title, and for a launch its description.
    pub fn describe(&self, symbolizer: &mut Symbolizer) -> (String, Option<Suspect>) {
        let note = match self {
            Self::Launch(launch) => {
                let suspect = launch.describe(Vec::new(), symbolizer);
                return (launch.title(Some(&suspect)), Some(suspect));
            }
            Self::Copy(note) => note,
        };
        let mut title = match &note.body {
            Body::Copy(copy) if copy.direction == Direction::Memset => "a memset",
            Body::Copy(copy) if copy.direction == Direction::HostToDevice => "a copy from the host",
            Body::Copy(copy) if copy.direction == Direction::DeviceToHost => "a copy to the host",
            _ => "a copy",
        }
        .to_owned();
        title.extend(note.op.as_ref().map(|op| format!(" for {}", op.name)));
        title.extend(note.stack.as_ref().and_then(|it| symbolizer.call_site(it)).map(|site| format!(" at {site}")));
        (title, None)
    }
}

/// How sure a finding is, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    /// Healthy jobs give it too.
    Weak,
    Guess,
    Certain,
}

pub struct Mistake<T> {
    pub first: T,
    pub launches: Repeats,
    pub count: u64,
    last_ns: Option<u64>,
}

/// Repeats of one mistake are one finding. Each grade has its own room, so guesses cannot crowd out the rest.
pub struct Mistakes<K, T> {
    by_grade: BTreeMap<Grade, BTreeMap<K, Mistake<T>>>,
    pub overflowed: bool,
}

impl<K, T> Default for Mistakes<K, T> {
    fn default() -> Self {
        Self { by_grade: BTreeMap::new(), overflowed: false }
    }
}

impl<K: Ord, T> Mistakes<K, T> {
    /// A call counts once, however often it makes the mistake.
    pub fn add(&mut self, grade: Grade, key: K, time_ns: u64, id: Option<LaunchId>, first: impl FnOnce() -> T) {
        let known = self.by_grade.entry(grade).or_default();
        if known.len() >= MAX_FINDINGS && !known.contains_key(&key) {
            self.overflowed = true;
            return;
        }
        let new = || Mistake { first: first(), launches: Repeats::default(), count: 0, last_ns: None };
        let mistake = known.entry(key).or_insert_with(new);
        mistake.count += u64::from(mistake.last_ns.replace(time_ns) != Some(time_ns));
        if let Some(id) = id {
            mistake.launches.add(id);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Grade, &Mistake<T>)> {
        self.by_grade.iter().flat_map(|(grade, known)| known.values().map(|it| (*grade, it)))
    }
}

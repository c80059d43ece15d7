//! Changes, each counted once however often it repeats.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cudatrace_trace::event::LaunchId;
use foldhash::HashMap;
use serde::{Serialize, Serializer};

use super::catalog::{Catalog, NameId};
use super::digest::digest;
use super::origin::{Origin, OriginId};
use crate::stacks::Symbolizer;

/// How many of a change's values and launches are listed.
const MOST_VALUES: usize = 8;
const MOST_LOCATIONS: usize = 100;
/// A counter or a seed has endless ratios, none of which explains anything.
const MOST_RATIOS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Process,
    Status,
    Replaced,
    Removed,
    Added,
    Moved,
    Reordered,
    Grid,
    Block,
    Shared,
    Attributes,
    Scalar,
    Struct,
    Layout,
    Registers,
    Code,
    Data,
}

impl Kind {
    pub const ALL: [Self; 17] = [
        Self::Process,
        Self::Status,
        Self::Replaced,
        Self::Removed,
        Self::Added,
        Self::Moved,
        Self::Reordered,
        Self::Grid,
        Self::Block,
        Self::Shared,
        Self::Attributes,
        Self::Scalar,
        Self::Struct,
        Self::Layout,
        Self::Registers,
        Self::Code,
        Self::Data,
    ];

    /// Its name in text, in JSON and for `--fail-on`.
    pub fn word(self) -> &'static str {
        match self {
            Self::Process => "process",
            Self::Status => "status",
            Self::Replaced => "replaced",
            Self::Removed => "removed",
            Self::Added => "added",
            Self::Moved => "moved",
            Self::Reordered => "reordered",
            Self::Grid => "grid",
            Self::Block => "block",
            Self::Shared => "shared",
            Self::Attributes => "attributes",
            Self::Scalar => "scalar",
            Self::Struct => "struct",
            Self::Layout => "layout",
            Self::Registers => "registers",
            Self::Code => "code",
            Self::Data => "data",
        }
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.word())
    }
}

/// The ids of a launch on each side that has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Location {
    pub rank: Option<u32>,
    pub a: Option<LaunchId>,
    pub b: Option<LaunchId>,
    #[serde(skip)]
    pub origins: [OriginId; 2],
}

impl Location {
    /// Up to the first divergence the two sides' ids run together.
    fn order(&self) -> (Option<LaunchId>, Option<LaunchId>) {
        let ids = || self.a.into_iter().chain(self.b);
        (ids().min(), ids().max())
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct KernelName {
    pub name: Option<String>,
    pub symbol: Option<String>,
    #[serde(skip)]
    pub short: String,
}

impl KernelName {
    pub fn of(kernel: &cudatrace_trace::event::Kernel) -> Self {
        Self {
            name: kernel.names().map(|names| names.full.clone()),
            symbol: kernel.facts.symbol.clone(),
            short: kernel.short_name().to_owned(),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub kind: Kind,
    /// A's kernel, if A has one.
    #[serde(flatten)]
    pub kernel: KernelName,
    pub count: u64,
    /// B's kernel, where its name is another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<KernelName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub argument: Option<usize>,
    /// Where most of the listed launches came from: in A, or in B if A does not say.
    #[serde(flatten)]
    pub origin: Origin,
    /// B's operator there, where it is another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by_op: Option<String>,
    /// Some of them came from elsewhere.
    #[serde(skip)]
    pub is_spread: bool,
    pub values: Vec<Values>,
    pub launches: Vec<Location>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<DataFacts>,
}

impl Change {
    /// Of no launch, for callers to fill in.
    pub fn new(kind: Kind, kernel: KernelName) -> Self {
        let (count, by, argument, origin, by_op, is_spread, values, launches, data) = Default::default();
        Self { kind, kernel, count, by, argument, origin, by_op, is_spread, values, launches, data }
    }
}

/// Why the results of two runs part.
#[derive(Clone, Debug, Serialize)]
pub struct DataFacts {
    pub cause: DataCause,
    /// Of the cause. That the results differ is always certain.
    pub certain: bool,
    /// Its type and shape.
    pub buffer: String,
    pub summary: String,
    pub evidence: Vec<String>,
    /// Of the launch in A, or of the one after the copy.
    #[serde(skip)]
    pub next_id: LaunchId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DataCause {
    Argument,
    /// A pointer leads to other values, which no earlier result explains.
    Input,
    /// Its code or its dimensions differ.
    Kernel,
    Nondeterminism,
    Host,
    Collective,
    Unscanned,
}

/// What something was, what it became, and in how many launches.
#[derive(Clone, Debug, Serialize)]
pub struct Values {
    pub a: String,
    pub b: String,
    pub count: u64,
    #[serde(skip)]
    digest: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct FirstDivergence {
    pub kind: Kind,
    #[serde(flatten)]
    pub kernel: KernelName,
    #[serde(flatten)]
    pub location: Location,
    #[serde(flatten)]
    pub origin: Origin,
    /// The change as it is at that launch.
    #[serde(skip)]
    pub change: Change,
}

/// What became of the launches. A pair counts once.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Summary {
    pub same: u64,
    pub changed: u64,
    pub replaced: u64,
    pub moved: u64,
    pub reordered: u64,
    pub removed: u64,
    pub added: u64,
}

/// What makes two changes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChangeKey {
    pub kind: Kind,
    pub name: NameId,
    pub by: Option<NameId>,
    pub argument: Option<usize>,
}

impl ChangeKey {
    pub fn new(kind: Kind, name: NameId) -> Self {
        Self { kind, name, by: None, argument: None }
    }
}

#[derive(Debug, Default)]
struct Occurrences {
    count: u64,
    values: Vec<Values>,
    locations: Vec<Location>,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub summary: Summary,
    /// Launches that belong to each kind, however many of its changes they have.
    pub launches: BTreeMap<Kind, u64>,
    entries: HashMap<ChangeKey, Occurrences>,
    processes: Vec<Change>,
    first: Option<(ChangeKey, Location, Option<Values>)>,
    /// By kind and by B's value as a percentage of A's.
    ratios: BTreeMap<Kind, BTreeMap<u64, u64>>,
    last_counted: Option<(Kind, Location)>,
}

impl Tally {
    pub fn add(&mut self, key: ChangeKey, location: Location) {
        let entry = self.entries.entry(key).or_default();
        entry.count += 1;
        if entry.locations.len() < MOST_LOCATIONS {
            entry.locations.push(location);
        }
        if self.last_counted.replace((key.kind, location)) != Some((key.kind, location)) {
            *self.launches.entry(key.kind).or_default() += 1;
        }
        if self.is_first(key, location) {
            self.first = Some((key, location, None));
        }
    }

    /// Counts a change from `a` to `b`, which are spelled only if they are going to be listed.
    pub fn add_values<T: std::hash::Hash>(
        &mut self,
        key: ChangeKey,
        location: Location,
        a: T,
        b: T,
        spell: impl Fn(&T) -> String,
    ) {
        let digest = digest((&a, &b));
        let spelled = || Values { a: spell(&a), b: spell(&b), count: 1, digest };
        if self.is_first(key, location) {
            self.first = Some((key, location, Some(spelled())));
        }
        self.add(key, location);
        let values = &mut self.entries.entry(key).or_default().values;
        if let Some(known) = values.iter_mut().find(|known| known.digest == digest) {
            known.count += 1;
        } else if values.len() < MOST_VALUES {
            values.push(spelled());
        }
    }

    /// Counts launches that have no place, because the traces were not aligned.
    pub fn add_unplaced(&mut self, key: ChangeKey, count: u64) {
        self.entries.entry(key).or_default().count += count;
        *self.launches.entry(key.kind).or_default() += count;
    }

    pub fn add_ratio(&mut self, kind: Kind, a: f64, b: f64) {
        let percent = (100.0 * b / a).round();
        let ratios = self.ratios.entry(kind).or_default();
        if (1.0..1e6).contains(&percent) && (ratios.len() < MOST_RATIOS || ratios.contains_key(&(percent as u64))) {
            *ratios.entry(percent as u64).or_default() += 1;
        }
    }

    /// Counts a process that only one side has.
    pub fn add_process(&mut self, name: String, launches: u64, is_in_a: bool) {
        let [a, b] = if is_in_a { ["present", "absent"] } else { ["absent", "present"] }.map(str::to_owned);
        *self.launches.entry(Kind::Process).or_default() += launches;
        self.processes.push(Change {
            count: launches,
            values: vec![Values { a, b, count: launches, digest: 0 }],
            ..Change::new(Kind::Process, KernelName { name: Some(name.clone()), symbol: None, short: name })
        });
    }

    /// For each kind, the factor by which at least a third of its values changed.
    pub fn common_factors(&self) -> BTreeMap<Kind, f64> {
        let factor = |(&kind, ratios): (&Kind, &BTreeMap<u64, u64>)| {
            let of_kind = self.entries.iter().filter(|(key, _)| key.kind == kind);
            let all: u64 = of_kind.map(|(_, entry)| entry.count).sum();
            let (&percent, &count) = ratios.iter().max_by_key(|&(_, count)| count)?;
            (percent != 100 && count > 1 && 3 * count >= all).then_some((kind, percent as f64 / 100.0))
        };
        self.ratios.iter().filter_map(factor).collect()
    }

    /// The changes by kind and then by count, and the first of them.
    pub fn into_changes(
        self,
        catalog: &Catalog,
        symbolizer: &mut Symbolizer,
    ) -> (Vec<Change>, Option<FirstDivergence>) {
        let mut change = |key: ChangeKey, mut entry: Occurrences| {
            let named = |name| KernelName::of(&catalog.name(name).kernel);
            entry.values.sort_by_key(|values| Reverse(values.count));
            let (origin, by_op, is_spread) =
                catalog.origins.commonest(entry.locations.iter().map(|it| it.origins), symbolizer);
            Change {
                origin,
                by_op,
                is_spread,
                kind: key.kind,
                kernel: named(key.name),
                count: entry.count,
                by: key.by.map(named),
                argument: key.argument,
                values: entry.values,
                launches: entry.locations,
                data: None,
            }
        };
        let first = self.first.map(|(key, location, values)| {
            let change =
                change(key, Occurrences { count: 1, values: values.into_iter().collect(), locations: vec![location] });
            FirstDivergence {
                kind: key.kind,
                kernel: change.kernel.clone(),
                location,
                origin: change.origin.clone(),
                change,
            }
        });
        let mut entries: Vec<_> = self.entries.into_iter().collect();
        entries.sort_by_key(|(key, entry)| (key.kind, Reverse(entry.count), *key));
        let mut changes = self.processes;
        changes.extend(entries.into_iter().map(|(key, entry)| change(key, entry)));
        (changes, first)
    }

    /// A launch that only changed places is first only where nothing else changed.
    fn is_first(&self, key: ChangeKey, location: Location) -> bool {
        let order = |key: &ChangeKey, location: &Location| (key.kind == Kind::Reordered, location.order());
        self.first.as_ref().is_none_or(|(first_key, first, _)| order(&key, &location) < order(first_key, first))
    }
}

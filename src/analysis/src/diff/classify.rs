//! Turns two processes' sequences into changes.

use std::collections::{BTreeMap, VecDeque};

use cudatrace_trace::event::LaunchId;
use cudatrace_trace::status;
use foldhash::HashMap;

use super::align::{ALONE, Aligner};
use super::catalog::{Build, Catalog, Config};
use super::changes::{ChangeKey, Kind, Location, Tally};
use super::pair::Pair;
use super::pairing::{Pairing, Sketch};
use super::process::ProcessLaunches;
use super::reorder::{Mismatch, take_reordered};
use super::sequence::{LaunchRef, Sequence};

/// Counts of launches that qualify the answer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Coverage {
    /// Paired with the same kernel or one of its family.
    pub related: u64,
    /// Those of the related ones that are out of order.
    pub reordered: u64,
    /// Paired, but a side lacks their scalars' values; their machine code; their names.
    pub without_values: u64,
    pub without_code: u64,
    pub without_name: u64,
    /// The same for the bytes of their structs.
    pub without_opaques: u64,
    /// The same on both sides but for which thread made them, and so not held to an order.
    pub pooled: u64,
}

/// A launch without a partner, and the number of its pair of sequences.
type Unpaired<'a> = (LaunchRef<'a>, usize);

/// How two launches compare.
enum Outcome {
    Same,
    Changed,
    Replaced,
}

pub struct Classifier<'a> {
    pub catalog: &'a Catalog,
    pub tally: &'a mut Tally,
    pub coverage: &'a mut Coverage,
    pub rank: Option<u32>,
    /// The ids of the launches that stand in the same place, where they are wanted.
    pub pairs: Option<Vec<[LaunchId; 2]>>,
}

impl Classifier<'_> {
    pub fn processes(&mut self, a: &ProcessLaunches, b: &ProcessLaunches) {
        let (a_sequences, b_sequences) = self.without_pools(&a.sequences, &b.sequences);
        let mut pairing = Pairing::new(a_sequences.len(), b_sequences.len());
        pairing.by_key(|x| a_sequences[x].order_digest, |y| b_sequences[y].order_digest);
        pairing.by_likeness(|x| self.sketch(a_sequences[x]), |y| self.sketch(b_sequences[y]));

        let (mut aligner, empty) = (Aligner::new(self.catalog), Sequence::default());
        let (mut removed, mut added) = (Vec::new(), Vec::new());
        for (number, (x, y)) in pairing.all().enumerate() {
            let (a_sequence, b_sequence) = (x.map_or(&empty, |x| a_sequences[x]), y.map_or(&empty, |y| b_sequences[y]));
            // What one side launched before the other's oldest kept launch cannot be judged.
            let (a_len, b_len) = (a_sequence.entries.len(), b_sequence.entries.len());
            let a_from = if b.is_cut { a_len.saturating_sub(b_len) } else { 0 };
            let b_from = if a.is_cut { b_len.saturating_sub(a_len) } else { 0 };
            let Some(partners) = aligner.align(&a_sequence.entries[a_from..], &b_sequence.entries[b_from..]) else {
                self.unpaired([a_sequence], true);
                self.unpaired([b_sequence], false);
                continue;
            };

            let sequences = [a_sequence, b_sequence];
            let is_short = [a.is_cut || a_from > 0, b.is_cut || b_from > 0];
            let mut mismatches = self.pair_same_kernels(sequences, [a_from, b_from], is_short, &partners);
            let launch = |side: usize, at| LaunchRef { sequence: sequences[side], at };
            for [x, y] in take_reordered(self.catalog, sequences, &mut mismatches) {
                let (a, b) = (launch(0, x), launch(1, y));
                self.tally.summary.reordered += 1;
                self.coverage.reordered += 1;
                self.whole_launch(Kind::Reordered, a, self.location(Some(a), Some(b)));
                self.compare(a, b);
            }
            for mismatch in mismatches {
                match mismatch.sides {
                    [Some(x), Some(y)] => self.pair(launch(0, x), launch(1, y)),
                    [Some(x), None] => removed.push((launch(0, x), number)),
                    [None, Some(y)] => added.push((launch(1, y), number)),
                    [None, None] => {}
                }
            }
        }
        self.moved_or_unpaired(&removed, &added);
    }

    /// Counts the partners that have one kernel, and returns the other places of the alignment, which
    /// began at `from`. A side that `is_short` lacks its start, so what the other has there is left out.
    fn pair_same_kernels(
        &mut self,
        [a, b]: [&Sequence; 2],
        from: [usize; 2],
        is_short: [bool; 2],
        partners: &[u32],
    ) -> Vec<Mismatch> {
        let (mut mismatches, mut next, mut is_at_start) = (Vec::new(), from[1], true);
        for (x, &y) in (from[0]..).zip(partners) {
            if y == ALONE {
                if !(is_at_start && is_short[1]) {
                    mismatches.push(Mismatch { sides: [Some(x), None], place: x });
                }
                continue;
            }
            let y = from[1] + y as usize;
            if !(std::mem::take(&mut is_at_start) && is_short[0]) {
                mismatches.extend((next..y).map(|y| Mismatch { sides: [None, Some(y)], place: x }));
            }
            next = y + 1;
            if self.catalog.config(a.entries[x].config).name == self.catalog.config(b.entries[y].config).name {
                self.pair(LaunchRef { sequence: a, at: x }, LaunchRef { sequence: b, at: y });
            } else {
                mismatches.push(Mismatch { sides: [Some(x), Some(y)], place: x });
            }
        }
        let place = a.entries.len();
        mismatches.extend((next..b.entries.len()).map(|y| Mismatch { sides: [None, Some(y)], place }));
        mismatches
    }

    /// Its launches count as removed or added too, so that a gate on either sees them.
    pub fn lone_process(&mut self, name: String, alone: &ProcessLaunches, is_in_a: bool) {
        let launches = alone.sequences.iter().map(|sequence| sequence.entries.len() as u64).sum();
        self.tally.add_process(name, launches, is_in_a);
        self.unpaired(&alone.sequences, is_in_a);
    }

    fn unpaired<'l>(&mut self, sequences: impl IntoIterator<Item = &'l Sequence>, is_in_a: bool) {
        for sequence in sequences {
            let all = Vec::from_iter((0..sequence.entries.len()).map(|at| (LaunchRef { sequence, at }, 0)));
            if is_in_a {
                self.moved_or_unpaired(&all, &[]);
            } else {
                self.moved_or_unpaired(&[], &all);
            }
        }
    }

    /// Sets aside the streams that got the same launches from differently loaded threads.
    fn without_pools<'l>(&mut self, a: &'l [Sequence], b: &'l [Sequence]) -> (Vec<&'l Sequence>, Vec<&'l Sequence>) {
        let streams = |sequences: &[Sequence]| {
            let mut streams = BTreeMap::<u32, Vec<u64>>::new();
            for sequence in sequences {
                streams.entry(sequence.stream).or_default().push(sequence.content_digest);
            }
            streams.values_mut().for_each(|digests| digests.sort_unstable());
            Vec::from_iter(streams)
        };
        let (a_streams, b_streams) = (streams(a), streams(b));
        let content = |(_, digests): &(u32, Vec<u64>)| digests.iter().copied().fold(0, u64::wrapping_add);
        let mut pairing = Pairing::new(a_streams.len(), b_streams.len());
        pairing.by_key(|x| &a_streams[x].1, |y| &b_streams[y].1);
        pairing.by_key(|x| content(&a_streams[x]), |y| content(&b_streams[y]));
        let pairs = pairing.all().filter_map(|(x, y)| Some((&a_streams[x?], &b_streams[y?])));
        let (a_pools, b_pools): (Vec<u32>, Vec<u32>) =
            pairs.filter(|(a, b)| a.1 != b.1).map(|(a, b)| (a.0, b.0)).unzip();

        let (pooled, a): (Vec<&Sequence>, _) = a.iter().partition(|sequence| a_pools.contains(&sequence.stream));
        let pooled: u64 = pooled.iter().map(|sequence| sequence.entries.len() as u64).sum();
        self.coverage.pooled += pooled;
        self.coverage.related += pooled;
        self.tally.summary.same += pooled;
        (a, b.iter().filter(|sequence| !b_pools.contains(&sequence.stream)).collect())
    }

    fn sketch(&self, sequence: &Sequence) -> Sketch {
        let mut sketch = Sketch::default();
        for entry in &sequence.entries {
            sketch.add(self.catalog.name(self.catalog.config(entry.config).name).family, entry.key);
        }
        sketch
    }

    /// A launch that one sequence lost and another gained has moved.
    fn moved_or_unpaired(&mut self, removed: &[Unpaired<'_>], added: &[Unpaired<'_>]) {
        let mut lost = HashMap::<_, VecDeque<usize>>::default();
        let mut pairs = removed.iter().chain(added).map(|&(_, pair)| pair);
        if pairs.next().is_some_and(|first| pairs.any(|pair| pair != first)) {
            for (index, (a, _)) in removed.iter().enumerate() {
                lost.entry((a.entry().config, a.scalars())).or_default().push_back(index);
            }
        }
        let mut has_moved = vec![false; removed.len()];
        for &(b, pair) in added {
            let candidates = lost.get_mut(&(b.entry().config, b.scalars()));
            let elsewhere = candidates.filter(|all| all.front().is_some_and(|&index| removed[index].1 != pair));
            if let Some(index) = elsewhere.and_then(VecDeque::pop_front) {
                has_moved[index] = true;
                self.coverage.related += 1;
                self.tally.summary.moved += 1;
                self.whole_launch(Kind::Moved, b, self.location(Some(removed[index].0), Some(b)));
            } else {
                self.tally.summary.added += 1;
                self.whole_launch(Kind::Added, b, self.location(None, Some(b)));
            }
        }
        for (&(a, _), _) in removed.iter().zip(has_moved).filter(|(_, has_moved)| !has_moved) {
            self.tally.summary.removed += 1;
            self.whole_launch(Kind::Removed, a, self.location(Some(a), None));
        }
    }

    fn whole_launch(&mut self, kind: Kind, launch: LaunchRef<'_>, location: Location) {
        self.tally.add(ChangeKey::new(kind, self.catalog.config(launch.entry().config).name), location);
    }

    fn location(&self, a: Option<LaunchRef<'_>>, b: Option<LaunchRef<'_>>) -> Location {
        let origins = [a, b].map(|launch| launch.map_or(0, LaunchRef::origin));
        let [a, b] = [a, b].map(|launch| launch.map(|launch| launch.entry().id));
        Location { rank: self.rank, a, b, origins }
    }

    /// Counts two launches that stand in the same place.
    #[inline]
    fn pair(&mut self, a: LaunchRef<'_>, b: LaunchRef<'_>) {
        match self.compare(a, b) {
            Outcome::Same => self.tally.summary.same += 1,
            Outcome::Changed => self.tally.summary.changed += 1,
            Outcome::Replaced => self.tally.summary.replaced += 1,
        }
    }

    #[inline]
    fn compare(&mut self, a: LaunchRef<'_>, b: LaunchRef<'_>) -> Outcome {
        if let Some(pairs) = &mut self.pairs {
            pairs.push([a.entry().id, b.entry().id]);
        }
        let (old, new) = (self.catalog.config(a.entry().config), self.catalog.config(b.entry().config));
        if old.name == new.name {
            let builds = [old, new].map(|config| self.catalog.build(config.build));
            let lacks_values = !(old.has_values && new.has_values || builds[0].scalars.is_empty());
            let lacks_code = builds.iter().any(|build| build.kernel.facts.code_hash.is_none());
            self.coverage.related += 1;
            self.coverage.without_values += u64::from(lacks_values);
            self.coverage.without_opaques +=
                u64::from(!(old.has_values && new.has_values || builds[0].opaques.is_empty()));
            self.coverage.without_code += u64::from(lacks_code);
            self.coverage.without_name += u64::from(builds[0].kernel.facts.symbol.is_none());
        }
        if a.entry().config == b.entry().config && a.scalars().iter().eq(b.scalars()) && a.opaques() == b.opaques() {
            Outcome::Same
        } else {
            self.unequal_pair(a, b, old, new)
        }
    }

    #[inline(never)]
    fn unequal_pair(&mut self, a: LaunchRef<'_>, b: LaunchRef<'_>, old: &Config, new: &Config) -> Outcome {
        let (old_name, new_name) = (self.catalog.name(old.name), self.catalog.name(new.name));
        let mut pair = Pair {
            location: self.location(Some(a), Some(b)),
            key: ChangeKey {
                by: (old.name != new.name).then_some(new.name),
                ..ChangeKey::new(Kind::Replaced, old.name)
            },
            tally: self.tally,
            has_changed: false,
        };
        let spell_status = |status: &Option<i32>| match *status {
            None => "never returned".to_owned(),
            Some(0) => "success".to_owned(),
            Some(code) => status::name("cuda", code).into(),
        };
        pair.compare(Kind::Status, old.status, new.status, spell_status);

        let builds = [old, new].map(|config| self.catalog.build(config.build));
        if old.name != new.name {
            self.coverage.related += u64::from(old_name.family == new_name.family);
            // Parameters are part of a C++ symbol, so a kernel that gains one has a new name.
            let parameters =
                |build: &Build| build.kernel.names().map(|names| names.full[old_name.title.len()..].to_owned());
            let signatures = (old_name.title == new_name.title).then(|| builds.map(parameters));
            match signatures {
                Some([Some(a), Some(b)]) if a != b => pair.compare(Kind::Layout, a, b, String::clone),
                _ => {
                    pair.tally.add(pair.key, pair.location);
                    return Outcome::Replaced;
                }
            };
        }
        pair.dimensions(&old.dimensions, &new.dimensions);
        if old.name == new.name {
            pair.scalars(builds, a.scalars(), b.scalars());
            pair.opaques(builds, a.opaques(), b.opaques());
        }
        if old.build != new.build {
            pair.builds(&builds[0].kernel, &builds[1].kernel);
        }
        if pair.has_changed { Outcome::Changed } else { Outcome::Same }
    }
}

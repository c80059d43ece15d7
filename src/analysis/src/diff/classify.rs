//! Turns two processes' sequences into changes.

use std::collections::BTreeMap;

use cudatrace_trace::event::LaunchId;
use cudatrace_trace::read::Error;
use cudatrace_trace::status;

use super::align::{ALONE, Aligner};
use super::catalog::{Build, Catalog, Config};
use super::changes::{ChangeKey, Kind, Location, Summary, Tally};
use super::moves::{Unpaired, find_moves};
use super::pair::Pair;
use super::pairing::{Pairing, Sketch};
use super::process::ProcessLaunches;
use super::reorder::{Mismatches, take_reordered};
use super::sequence::Sequence;
use super::spool::Spool;
use super::stretch::LaunchRef;
use super::window::{Window, Windows};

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
    /// Some launches without a partner were too far from others to be held against them.
    pub is_searched_in_parts: bool,
}

impl Coverage {
    /// Whether launches that are counted as unpaired or replaced could be one another's partners.
    pub fn may_hide_pairs(&self, summary: &Summary) -> bool {
        self.is_searched_in_parts && summary.removed.min(summary.added) + summary.replaced > 0
    }
}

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
    pub spool: &'a mut Spool,
    pub rank: Option<u32>,
    /// The ids of the launches that stand in the same place, where they are wanted.
    pub pairs: Option<Vec<[LaunchId; 2]>>,
}

impl Classifier<'_> {
    pub fn processes(&mut self, a: &ProcessLaunches, b: &ProcessLaunches) -> Result<(), Error> {
        let sides: [_; 2] = self.without_pools(&a.sequences, &b.sequences).into();
        let mut pairing = Pairing::new(sides[0].len(), sides[1].len());
        pairing.by_key(|x| sides[0][x].order_digest, |y| sides[1][y].order_digest);
        pairing.by_likeness(|side, at| self.sketch(sides[side][at]))?;

        let (mut aligner, empty) = (Aligner::new(self.catalog), Sequence::default());
        let mut unpaired: [Unpaired; 2] = Default::default();
        for (number, (x, y)) in pairing.all().enumerate() {
            let sequences = [x.map_or(&empty, |x| sides[0][x]), y.map_or(&empty, |y| sides[1][y])];
            self.sequences(sequences, [a.is_cut, b.is_cut], &mut aligner, |spool, side, launch| {
                unpaired[side].push(launch, number, spool)
            })?;
        }
        let Self { catalog, tally, coverage, spool, rank, .. } = self;
        let is_whole = find_moves(unpaired, spool, |launches| {
            coverage.related += u64::from(launches.iter().all(Option::is_some));
            count_unpaired(catalog, tally, *rank, launches);
        })?;
        coverage.is_searched_in_parts |= !is_whole;
        Ok(())
    }

    /// Counts the launches that have a partner, and hands `leave` each other one, with its side.
    fn sequences(
        &mut self,
        sequences: [&Sequence; 2],
        is_cut: [bool; 2],
        aligner: &mut Aligner<'_>,
        mut leave: impl FnMut(&mut Spool, usize, LaunchRef<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        // What one side launched before the other's oldest kept launch cannot be judged.
        let surplus = |side: usize| sequences[side].len().saturating_sub(sequences[1 - side].len());
        let from = [0, 1].map(|side| if is_cut[1 - side] { surplus(side) } else { 0 });
        let mut is_short = [0, 1].map(|side| is_cut[side] || from[side] > 0);
        let (mut windows, mut mismatches) = (Windows::new(self.catalog, sequences, from), Mismatches::default());
        // Whether each side has had a mismatch, and in how many batches they were searched.
        let (mut has_side, mut batches) = ([false; 2], 0);
        loop {
            let window = windows.next(aligner, self.spool)?;
            if window.is_none() || mismatches.stretches.iter().any(|stretch| self.spool.room.is_filled_by(stretch)) {
                has_side = [0, 1].map(|side| has_side[side] || mismatches.stretches[side].len() > 0);
                batches += usize::from(!mismatches.places.is_empty());
                self.settle(std::mem::take(&mut mismatches), &mut leave)?;
            }
            let Some(window) = window else { break };
            self.pair_same_kernels(&window, &mut is_short, &mut mismatches);
        }
        self.coverage.is_searched_in_parts |= windows.has_lost_track || batches > 1 && has_side == [true; 2];
        Ok(())
    }

    /// Counts the partners that have one kernel, and adds the window's other places to `mismatches`. A side that
    /// `is_short` lacks its start, so what the other has before the first pair is left out.
    fn pair_same_kernels(&mut self, window: &Window, is_short: &mut [bool; 2], mismatches: &mut Mismatches) {
        let Window { stretches: [a, b], starts: [start, _], lens, partners } = window;
        let Some(partners) = partners else {
            let removed = a.launches().take(lens[0]).map(|launch| [Some(launch), None]);
            let added = b.launches().take(lens[1]).map(|launch| [None, Some(launch)]);
            *is_short = [false; 2];
            return removed.chain(added).for_each(|it| count_unpaired(self.catalog, self.tally, self.rank, it));
        };
        let mut next = 0;
        for (x, &y) in partners.iter().enumerate() {
            if y == ALONE {
                if !is_short[1] {
                    mismatches.push([Some(a.launch(x)), None], start + x);
                }
                continue;
            }
            let y = y as usize;
            if !std::mem::take(is_short)[0] {
                (next..y).for_each(|y| mismatches.push([None, Some(b.launch(y))], start + x));
            }
            next = y + 1;
            if self.catalog.config(a.entries[x].config).name == self.catalog.config(b.entries[y].config).name {
                self.pair(a.launch(x), b.launch(y));
            } else {
                mismatches.push([Some(a.launch(x)), Some(b.launch(y))], start + x);
            }
        }
        (next..lens[1]).for_each(|y| mismatches.push([None, Some(b.launch(y))], start + lens[0]));
    }

    /// Counts the reordered and the replaced launches, and hands `leave` the others.
    fn settle(
        &mut self,
        Mismatches { stretches, mut places }: Mismatches,
        leave: &mut impl FnMut(&mut Spool, usize, LaunchRef<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let launch = |side: usize, at| stretches[side].launch(at);
        for [x, y] in take_reordered(self.catalog, &stretches, &mut places) {
            let (a, b) = (launch(0, x), launch(1, y));
            self.tally.summary.reordered += 1;
            self.coverage.reordered += 1;
            let key = ChangeKey::new(Kind::Reordered, self.catalog.config(a.entry().config).name);
            self.tally.add(key, location(self.rank, [Some(a), Some(b)]));
            self.compare(a, b);
        }
        for mismatch in places {
            match mismatch.sides {
                [Some(x), Some(y)] => self.pair(launch(0, x), launch(1, y)),
                [Some(x), None] => leave(self.spool, 0, launch(0, x))?,
                [None, Some(y)] => leave(self.spool, 1, launch(1, y))?,
                [None, None] => {}
            }
        }
        Ok(())
    }

    /// Its launches count as removed or added too, so that a gate on either sees them.
    pub fn lone_process(&mut self, name: String, alone: &ProcessLaunches, is_in_a: bool) -> Result<(), Error> {
        let launches = alone.sequences.iter().map(|sequence| sequence.len() as u64).sum();
        self.tally.add_process(name, launches, is_in_a);
        alone.sequences.iter().try_for_each(|sequence| {
            sequence.for_each(self.spool, |launch| {
                let sides = if is_in_a { [Some(launch), None] } else { [None, Some(launch)] };
                count_unpaired(self.catalog, self.tally, self.rank, sides);
            })
        })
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
        let pooled: u64 = pooled.iter().map(|sequence| sequence.len() as u64).sum();
        self.coverage.pooled += pooled;
        self.coverage.related += pooled;
        self.tally.summary.same += pooled;
        (a, b.iter().filter(|sequence| !b_pools.contains(&sequence.stream)).collect())
    }

    fn sketch(&mut self, sequence: &Sequence) -> Result<Sketch, Error> {
        let mut sketch = Sketch::default();
        sequence.for_each(self.spool, |launch| {
            let entry = launch.entry();
            sketch.add(self.catalog.name(self.catalog.config(entry.config).name).family, entry.key);
        })?;
        Ok(sketch)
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
            location: location(self.rank, [Some(a), Some(b)]),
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

/// Counts a launch that has no partner in its own pair of sequences. One that is on both sides has moved.
fn count_unpaired(catalog: &Catalog, tally: &mut Tally, rank: Option<u32>, sides: [Option<LaunchRef<'_>>; 2]) {
    let (kind, count, launch) = match sides {
        [Some(_), Some(b)] => (Kind::Moved, &mut tally.summary.moved, b),
        [Some(a), None] => (Kind::Removed, &mut tally.summary.removed, a),
        [None, Some(b)] => (Kind::Added, &mut tally.summary.added, b),
        [None, None] => return,
    };
    *count += 1;
    tally.add(ChangeKey::new(kind, catalog.config(launch.entry().config).name), location(rank, sides));
}

fn location(rank: Option<u32>, sides: [Option<LaunchRef<'_>>; 2]) -> Location {
    let [a, b] = sides.map(|launch| launch.map(|launch| launch.entry().id));
    Location { rank, a, b, origins: sides.map(|launch| launch.map_or(0, LaunchRef::origin)) }
}

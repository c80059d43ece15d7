//! Finds where two ranks diverge, by walking their sequences side by side.

use std::collections::VecDeque;
use std::convert::Infallible;

use cudatrace_trace::event::{Event, LaunchId};
use cudatrace_trace::read::{Error, Events, Selection};

use super::profile::{LaunchHash, LaunchHasher, Level, Profile, SequenceProfile};
use crate::diff::myers::common_prefix;
use crate::diff::pairing::Pairing;
use crate::diff::sequence::{SequenceKey, key_of};

/// Each pair of sequences that differ costs a reading of both ranks, so only the earliest are walked.
const MOST_SEQUENCES: usize = 16;
/// How many launches of start-up work one rank can have done more than another, where `--keep`
/// has dropped that work and only the ids show it.
const MOST_SHIFT: usize = 4096;
/// This many launches in agreement show that the ids need no shift; this many that a shift is right.
const UNSHIFTED_RUN: usize = 32;
const SHIFTED_RUN: usize = 2048;
/// Fewer than this agree by chance.
const LEAST_RUN: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Divergence {
    Never,
    /// The odd rank's launch and the reference's at that place; `None` for a sequence that has ended.
    At {
        own: Option<LaunchId>,
        reference: Option<LaunchId>,
    },
    /// What is kept of one ends before what is kept of the other begins.
    OutOfSight,
}

pub fn find_divergence(
    own: &Profile<'_>,
    reference: &Profile<'_>,
    level: Level,
    selection: &Selection,
) -> Result<Divergence, Error> {
    let cut = own.cut.max(reference.cut);
    if cut > 0 && own.last_id.min(reference.last_id) <= cut {
        return Ok(Divergence::OutOfSight);
    }
    let ranks = Ranks { own, reference, level, selection };
    let (divergence, is_shifted) = ranks.walk_from([cut, cut])?;
    // Steps repeat, so the least shift that fits may be whole steps short. If the two then seem to end
    // apart, they may as well end together.
    if is_shifted && divergence != Divergence::Never {
        let kept = (own.last_id - own.cut).min(reference.last_id - reference.cut);
        if ranks.walk_from([own.last_id - kept, reference.last_id - kept])?.0 == Divergence::Never {
            return Ok(Divergence::Never);
        }
    }
    Ok(divergence)
}

struct Ranks<'a> {
    own: &'a Profile<'a>,
    reference: &'a Profile<'a>,
    level: Level,
    selection: &'a Selection,
}

impl Ranks<'_> {
    /// Compares what each launched after its id in `cuts`, and says if a sequence had to be shifted.
    fn walk_from(&self, cuts: [LaunchId; 2]) -> Result<(Divergence, bool), Error> {
        let is_cut = cuts != [0, 0];
        let (mut divergences, mut is_shifted) = (Vec::new(), false);
        for (x, y) in self.unequal_sequences().into_iter().take(MOST_SEQUENCES) {
            let mut own = Cursor::open(self.own, x, cuts[0], self.selection)?;
            let mut reference = Cursor::open(self.reference, y, cuts[1], self.selection)?;
            is_shifted |= is_cut && skip_shift(&mut own, &mut reference, self.level);
            divergences.extend(walk(own, reference, self.level));
        }
        // With as many launches in all, a sequence only seems to end early because its thread ran ahead at the cut.
        let is_even = is_cut && self.own.last_id - cuts[0] == self.reference.last_id - cuts[1];
        divergences.retain(|(own, reference)| !is_even || own.is_some() && reference.is_some());
        divergences.sort_by_key(|&(own, reference)| (own.or(reference), own.is_none()));
        let first = match divergences[..] {
            // It went on with one stream where the others launched on another, such as a collective's.
            [(own, None), (None, reference), ..] if own == reference => Some((own, reference)),
            _ => divergences.first().copied(),
        };
        Ok((first.map_or(Divergence::Never, |(own, reference)| Divergence::At { own, reference }), is_shifted))
    }

    /// The pairs of sequences that differ, the earliest first.
    fn unequal_sequences(&self) -> Vec<(Option<usize>, Option<usize>)> {
        let (a, b) = (|x: usize| &self.own.sequences[x].1, |y: usize| &self.reference.sequences[y].1);
        let digest = |sequence: &SequenceProfile| sequence.digests[self.level as usize];
        let mut pairing = Pairing::new(self.own.sequences.len(), self.reference.sequences.len());
        pairing.by_key(|x| digest(a(x)), |y| digest(b(y)));
        let Ok(()) =
            pairing.by_likeness(|side, at| Ok::<_, Infallible>(if side == 0 { a(at) } else { b(at) }.sketch.clone()));
        let unequal = pairing.all().filter(|(x, y)| x.map(a).map(digest) != y.map(b).map(digest));
        let mut pairs = Vec::from_iter(unequal);
        pairs.sort_by_key(|(x, y)| x.map(a).or(y.map(b)).map(|sequence| sequence.first_id));
        pairs
    }
}

fn walk(mut own: Cursor, mut reference: Cursor, level: Level) -> Option<(Option<LaunchId>, Option<LaunchId>)> {
    loop {
        match (own.next(), reference.next()) {
            (None, None) => return None,
            (Some(a), Some(b)) if a.at(level) == b.at(level) => {}
            (a, b) => return Some((a.map(|a| a.id), b.map(|b| b.id))),
        }
    }
}

/// Both start at the same id, which is the same place only if they did as much at start-up. Moves the
/// one that is behind to where their launches agree longest, by as little as will do.
fn skip_shift(a: &mut Cursor, b: &mut Cursor, level: Level) -> bool {
    let [in_a, in_b] = [&mut *a, &mut *b].map(|cursor| cursor.peek(MOST_SHIFT + 2 * SHIFTED_RUN, level));
    // Agreement far from the start earns nothing more, or a shift could win by hiding a late divergence.
    let enough = (in_a.len().min(in_b.len()) / 2).clamp(LEAST_RUN, SHIFTED_RUN);
    let run = |(x, y): (usize, usize)| {
        let (a, b) = (in_a.get(x..).unwrap_or_default(), in_b.get(y..).unwrap_or_default());
        common_prefix(&a[..a.len().min(enough)], b)
    };
    let shifts = (1..=MOST_SHIFT).flat_map(|shift| [(shift, 0), (0, shift)]);
    if run((0, 0)) < UNSHIFTED_RUN
        && let Some((x, y)) = shifts.min_by_key(|&shift| std::cmp::Reverse(run(shift)))
        && run((x, y)) > run((0, 0)).max(LEAST_RUN - 1)
    {
        a.ahead.drain(..x);
        b.ahead.drain(..y);
        return true;
    }
    false
}

/// One sequence of one rank, read as it is needed.
struct Cursor {
    /// `None` at the end, and for a sequence that the rank does not have.
    source: Option<(Events, SequenceKey)>,
    ids: std::ops::RangeInclusive<LaunchId>,
    hasher: LaunchHasher,
    ahead: VecDeque<LaunchHash>,
}

impl Cursor {
    fn open(
        profile: &Profile<'_>,
        sequence: Option<usize>,
        cut: LaunchId,
        selection: &Selection,
    ) -> Result<Self, Error> {
        let open = |sequence: usize| Ok((profile.source.events(selection)?, profile.sequences[sequence].0));
        Ok(Self {
            source: sequence.map(open).transpose()?,
            // A running rank has gone on since it was profiled.
            ids: cut.saturating_add(1)..=profile.last_id,
            hasher: LaunchHasher::default(),
            ahead: VecDeque::new(),
        })
    }

    fn next(&mut self) -> Option<LaunchHash> {
        self.ahead.pop_front().or_else(|| self.read())
    }

    fn peek(&mut self, count: usize, level: Level) -> Vec<u64> {
        self.ahead = std::iter::from_fn(|| self.read()).take(count).collect();
        self.ahead.iter().map(|hash| hash.at(level)).collect()
    }

    fn read(&mut self) -> Option<LaunchHash> {
        let (events, sequence) = self.source.as_mut()?;
        let mut hash = |event: Event<'_>| match event {
            Event::Launch(launch) if key_of(launch) == *sequence && !launch.captured => {
                self.ids.contains(&launch.id).then(|| self.hasher.of(launch))
            }
            _ => None,
        };
        let found = std::iter::from_fn(|| events.next(&mut hash)).flatten().next();
        if found.is_none() {
            self.source = None;
        }
        found
    }
}

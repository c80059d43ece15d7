//! Finds where two ranks part, by walking their lanes side by side.

use std::collections::VecDeque;

use cudatrace_trace::event::{Event, LaunchId};
use cudatrace_trace::read::{Error, Events, Selection};

use super::scan::{Level, Profile, Token, Tokens};
use crate::diff::lanes::{self, LaneKey, Pairing};
use crate::diff::myers::common_prefix;

/// Each pair of lanes that differ costs a reading of both ranks, so only the earliest are walked.
const MOST_LANES: usize = 16;
/// How many launches of start-up work one rank can have done more than another, where `--keep`
/// has dropped that work and only the ids show it.
const MOST_SHIFT: usize = 4096;
/// This many launches in agreement show that the ids need no shift; this many that a shift is right.
const UNSHIFTED_RUN: usize = 32;
const SHIFTED_RUN: usize = 2048;
/// Fewer than this agree by chance.
const LEAST_RUN: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Parting {
    Never,
    /// The odd rank's launch and the reference's at that place; `None` for a lane that has ended.
    At {
        own: Option<LaunchId>,
        reference: Option<LaunchId>,
    },
    /// What is kept of one ends before what is kept of the other begins.
    OutOfSight,
}

pub fn parting(
    own: &Profile<'_>,
    reference: &Profile<'_>,
    level: Level,
    selection: &Selection,
) -> Result<Parting, Error> {
    let cut = own.cut.max(reference.cut);
    if cut > 0 && own.last_id.min(reference.last_id) <= cut {
        return Ok(Parting::OutOfSight);
    }
    let (a, b) = (&own.lanes, &reference.lanes);
    let mut pairing = Pairing::new(a.len(), b.len());
    let digest = |lanes: &[(LaneKey, super::scan::LaneProfile)], at: usize| {
        lanes[at].1.digests[level as usize]
    };
    pairing.by_key(|x| digest(a, x), |y| digest(b, y));
    pairing.by_likeness(|x| a[x].1.sketch.clone(), |y| b[y].1.sketch.clone());
    let mut pairs: Vec<_> = pairing
        .all()
        .filter(|(x, y)| x.map(|x| digest(a, x)) != y.map(|y| digest(b, y)))
        .collect();
    pairs.sort_by_key(|&(x, y)| {
        x.map(|x| &a[x])
            .or(y.map(|y| &b[y]))
            .map(|(_, lane)| lane.first_id)
    });

    let mut partings = Vec::new();
    for (x, y) in pairs.into_iter().take(MOST_LANES) {
        let mut own = Cursor::open(own, x, cut, selection)?;
        let mut reference = Cursor::open(reference, y, cut, selection)?;
        if cut > 0 {
            skip_shift(&mut own, &mut reference, level);
        }
        partings.extend(walk(own, reference, level));
    }
    // With as many launches in all, a lane only seems to end early because its thread ran ahead at the cut.
    let is_even = cut > 0 && own.last_id == reference.last_id;
    partings.retain(|(own, reference)| !is_even || own.is_some() && reference.is_some());
    // A launch of its own says more than the lanes that then stood still.
    let first = partings
        .into_iter()
        .min_by_key(|&(own, reference)| (own.is_none(), own, reference));
    Ok(
        first.map_or(Parting::Never, |(own, reference)| Parting::At {
            own,
            reference,
        }),
    )
}

fn walk(
    mut own: Cursor,
    mut reference: Cursor,
    level: Level,
) -> Option<(Option<LaunchId>, Option<LaunchId>)> {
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
fn skip_shift(a: &mut Cursor, b: &mut Cursor, level: Level) {
    let [in_a, in_b] =
        [&mut *a, &mut *b].map(|cursor| cursor.peek(MOST_SHIFT + SHIFTED_RUN, level));
    let run = |(x, y): (usize, usize)| {
        let (a, b) = (
            in_a.get(x..).unwrap_or_default(),
            in_b.get(y..).unwrap_or_default(),
        );
        let run = common_prefix(&a[..a.len().min(SHIFTED_RUN)], b);
        let reaches_an_end = run == a.len().min(b.len());
        if reaches_an_end && (run >= LEAST_RUN || x + y == 0) {
            SHIFTED_RUN
        } else {
            run
        }
    };
    let are_whole = a.has_ended() && b.has_ended();
    let ends_together = (
        in_a.len().saturating_sub(in_b.len()),
        in_b.len().saturating_sub(in_a.len()),
    );
    let shifts = (1..=MOST_SHIFT).flat_map(|shift| [(shift, 0), (0, shift)]);
    let shifts = are_whole.then_some(ends_together).into_iter().chain(shifts);
    if run((0, 0)) < UNSHIFTED_RUN
        && let Some((x, y)) = shifts.min_by_key(|&shift| std::cmp::Reverse(run(shift)))
        && run((x, y)) > run((0, 0)).max(LEAST_RUN - 1)
    {
        a.ahead.drain(..x);
        b.ahead.drain(..y);
    }
}

/// One lane of one rank, read as it is needed.
struct Cursor {
    /// `None` at the end, and for a lane that the rank does not have.
    source: Option<(Events, LaneKey)>,
    ids: std::ops::RangeInclusive<LaunchId>,
    tokens: Tokens,
    ahead: VecDeque<Token>,
}

impl Cursor {
    fn open(
        profile: &Profile<'_>,
        lane: Option<usize>,
        cut: LaunchId,
        selection: &Selection,
    ) -> Result<Self, Error> {
        let open = |lane: usize| Ok((profile.source.events(selection)?, profile.lanes[lane].0));
        Ok(Self {
            source: lane.map(open).transpose()?,
            // A running rank has gone on since it was profiled.
            ids: cut.saturating_add(1)..=profile.last_id,
            tokens: Tokens::default(),
            ahead: VecDeque::new(),
        })
    }

    fn next(&mut self) -> Option<Token> {
        self.ahead.pop_front().or_else(|| self.read())
    }

    fn peek(&mut self, count: usize, level: Level) -> Vec<u64> {
        self.ahead = std::iter::from_fn(|| self.read()).take(count).collect();
        self.ahead.iter().map(|token| token.at(level)).collect()
    }

    fn has_ended(&self) -> bool {
        self.source.is_none()
    }

    fn read(&mut self) -> Option<Token> {
        let (events, lane) = self.source.as_mut()?;
        let mut token = |event: Event<'_>| match event {
            Event::Launch(launch) if lanes::key_of(launch) == *lane && !launch.captured => self
                .ids
                .contains(&launch.id)
                .then(|| self.tokens.of(launch)),
            _ => None,
        };
        let found = std::iter::from_fn(|| events.next(&mut token))
            .flatten()
            .next();
        if found.is_none() {
            self.source = None;
        }
        found
    }
}

//! Aligns two sequences of any length, a window at a time.
//!
//! Sequences that fit in one window are aligned whole. Otherwise the end of a window's alignment cannot be trusted, since
//! the partners of the launches there may lie beyond it. So only its start is settled, and the next window begins there.

use cudatrace_trace::read::Error;

use super::align::{ALONE, Aligner, Alignment, Allowance, Partners};
use super::catalog::Catalog;
use super::myers::End;
use super::sequence::Sequence;
use super::spool::Spool;
use super::stretch::Stretch;

/// The two sides agree from the start of a window if their pairs outnumber the rest by one launch in this many.
const AGREEING_SHARE: usize = 8;

/// The next launches of each sequence, and how they pair.
pub struct Window {
    pub stretches: [Stretch; 2],
    /// Where each begins in its sequence.
    pub starts: [usize; 2],
    /// How many launches of each are settled. The others come again.
    pub lens: [usize; 2],
    /// Of A's settled launches. `None` where the two sides are unrelated.
    pub partners: Option<Partners>,
}

/// A place after a pair, and by how much the pairs of one family before it outnumber the launches with no partner.
#[derive(Clone, Copy, Default)]
struct Cut {
    lens: [usize; 2],
    lead: isize,
}

pub struct Windows<'a> {
    catalog: &'a Catalog,
    sequences: [&'a Sequence; 2],
    next: [usize; 2],
    allowance: Allowance,
    /// What is left of a block that only one side has.
    skipped: [usize; 2],
    /// The last window was settled up to where its sides ceased to agree, or beyond.
    is_at_parting: bool,
    /// Launches were given up for unpaired, though their partners could lie further on than was looked.
    pub has_lost_track: bool,
}

impl<'a> Windows<'a> {
    pub fn new(catalog: &'a Catalog, sequences: [&'a Sequence; 2], from: [usize; 2]) -> Self {
        let allowance = Allowance::for_launches(sequences[0].len() - from[0] + sequences[1].len() - from[1]);
        Self { catalog, sequences, next: from, allowance, skipped: [0; 2], is_at_parting: false, has_lost_track: false }
    }

    pub fn next(&mut self, aligner: &mut Aligner<'_>, spool: &mut Spool) -> Result<Option<Window>, Error> {
        let left = self.left(self.next);
        if left.contains(&0) {
            self.skipped = left;
        }
        let window = match self.skipped {
            _ if left == [0; 2] => return Ok(None),
            [0, 0] => self.align(aligner, spool)?,
            _ => self.skip(spool)?,
        };
        self.next = [0, 1].map(|side| self.next[side] + window.lens[side]);
        Ok(Some(window))
    }

    fn left(&self, starts: [usize; 2]) -> [usize; 2] {
        [0, 1].map(|side| self.sequences[side].len() - starts[side])
    }

    fn load(&self, starts: [usize; 2], lens: [usize; 2], spool: &mut Spool) -> Result<[Stretch; 2], Error> {
        let mut load = |side: usize| self.sequences[side].load(starts[side]..starts[side] + lens[side], spool);
        Ok([load(0)?, load(1)?])
    }

    /// How many launches of each side a window from `starts` takes.
    fn lens(&self, starts: [usize; 2], spool: &Spool) -> [usize; 2] {
        let (left, most) = (self.left(starts), self.most(spool));
        // The search is guided by which side is the longer.
        let lacking = |side: usize| left[1 - side].saturating_sub(left[side]).min(most / 4);
        if left.iter().all(|&len| len <= most) { left } else { [0, 1].map(|side| left[side].min(most - lacking(side))) }
    }

    fn most(&self, spool: &Spool) -> usize {
        self.sequences[0].fitting(spool.room).min(self.sequences[1].fitting(spool.room))
    }

    fn skip(&mut self, spool: &mut Spool) -> Result<Window, Error> {
        let lens = self.skipped.map(|len| len.min(self.most(spool)));
        self.skipped = [0, 1].map(|side| self.skipped[side] - lens[side]);
        let stretches = self.load(self.next, lens, spool)?;
        Ok(Window { stretches, starts: self.next, lens, partners: Some(vec![ALONE; lens[0]]) })
    }

    fn align(&mut self, aligner: &mut Aligner<'_>, spool: &mut Spool) -> Result<Window, Error> {
        let (starts, left, whole) = (self.next, self.left(self.next), self.lens(self.next, spool));
        let stretches = self.load(starts, whole, spool)?;
        let [a, b] = stretches.each_ref().map(|stretch| &stretch.entries[..]);
        let Alignment { mut partners, mut is_related } =
            aligner.align(a, b, if whole == left { End::Shared } else { End::Open }, &mut self.allowance);
        if whole == left {
            return Ok(Window { stretches, starts, lens: whole, partners: is_related.then_some(partners) });
        }
        let trusted = [0, 1].map(|side| if whole[side] == left[side] { whole[side] } else { whole[side] / 4 * 3 });
        let [best, last] = self.cuts(&stretches, &partners, trusted);
        let agrees = best.lead > (whole[0].min(whole[1]) / AGREEING_SHARE) as isize;
        let was_at_parting = std::mem::take(&mut self.is_at_parting);
        let lens = if agrees || best.lead > 0 && !was_at_parting {
            self.is_at_parting = !agrees;
            if !is_related {
                let (a, b) = (&a[..best.lens[0]], &b[..best.lens[1]]);
                Alignment { partners, is_related } = aligner.align(a, b, End::Shared, &mut self.allowance);
            }
            best.lens
        } else if self.has_found_block(aligner, spool)? {
            return self.skip(spool);
        } else {
            (self.has_lost_track, self.is_at_parting) = (true, true);
            let has_come_far = is_related && (0..2).any(|side| 2 * last.lens[side] >= trusted[side]);
            if has_come_far { last.lens } else { trusted }
        };
        partners.truncate(lens[0]);
        partners.iter_mut().filter(|y| **y as usize >= lens[1]).for_each(|y| *y = ALONE);
        Ok(Window { stretches, starts, lens, partners: is_related.then_some(partners) })
    }

    /// Whether the sides agree once all that one has more of is passed over, as after a longer warm-up.
    fn has_found_block(&mut self, aligner: &mut Aligner<'_>, spool: &mut Spool) -> Result<bool, Error> {
        let left = self.left(self.next);
        let block = [0, 1].map(|side| left[side].saturating_sub(left[1 - side]));
        if block == [0; 2] {
            return Ok(false);
        }
        let starts = [0, 1].map(|side| self.next[side] + block[side]);
        // A part of a window tells as much, and sooner.
        let lens = [self.lens(starts, spool)[0].min(self.most(spool) / 4); 2];
        let stretches = self.load(starts, lens, spool)?;
        let [a, b] = stretches.each_ref().map(|stretch| &stretch.entries[..]);
        let partners = aligner.align(a, b, End::Open, &mut Allowance::default()).partners;
        let [best, _] = self.cuts(&stretches, &partners, lens);
        let is_found = 2 * best.lead > lens[0] as isize;
        self.skipped = if is_found { block } else { [0; 2] };
        Ok(is_found)
    }

    /// Of those within `most` launches of each side, the one with the greatest lead, and the last.
    fn cuts(&self, [a, b]: &[Stretch; 2], partners: &[u32], most: [usize; 2]) -> [Cut; 2] {
        let family =
            |of: &Stretch, at: usize| self.catalog.name(self.catalog.config(of.entries[at].config).name).family;
        let pairs = partners[..most[0]].iter().map(|&y| y as usize).enumerate().filter(|&(_, y)| y < most[1]);
        let (mut best, mut last) = (Cut::default(), Cut::default());
        for (x, y) in pairs {
            let alone = (x - last.lens[0] + y - last.lens[1]) as isize;
            last = Cut { lens: [x + 1, y + 1], lead: last.lead - alone + isize::from(family(a, x) == family(b, y)) };
            if last.lead >= best.lead {
                best = last;
            }
        }
        [best, last]
    }
}

//! Groups the ranks of one job by what they launched, and says where the odd ones left the others.
//!
//! Ranks are read one at a time into digests, so time is linear in their number and memory does not
//! depend on their length. Only the first rank of each group is read again.

mod calls;
mod divergence;
mod profile;
mod reference;
mod roster;
mod schema;
mod text;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cudatrace_trace::event::LaunchId;
use cudatrace_trace::read::{Error, Selection};

use self::calls::Calls;
use self::divergence::{Divergence, find_divergence};
use self::profile::{Activity, Level, Profile};
use self::reference::choose_reference;
use self::roster::Roster;
pub use self::schema::RankDiff;
use self::schema::{DivergenceKind, Group, GroupDivergence, RankState};
use super::verdict::{Caveat, Trouble, Verdict};
use crate::collectives;
use crate::fmt::{narrowing, rank_list};
use crate::model::TraceGaps;
use crate::pass::Pass;
use crate::stacks::Symbolizer;

/// Where `--keep` has made digests an unsure guide, each group is tried against this many larger ones.
const MOST_MERGE_TRIES: usize = 3;

/// Ranks that launched the same, the lowest first.
type Members<'a> = Vec<&'a Profile<'a>>;

pub fn compare_ranks(pass: Pass<'_>) -> Result<RankDiff, Error> {
    let (selection, mut gaps) = (pass.selection, TraceGaps::new(pass.trace));
    let Roster { mut profiles, accounts, caveats: mut found } = Roster::read(pass, &mut gaps)?;
    let calls = Calls::of(collectives::compare(pass, accounts, &mut Symbolizer::default())?, pass.trace, &mut found);
    let is_cut = profiles.iter().any(|profile| profile.cut > 0);
    if is_cut {
        cut_alike(&mut profiles, pass)?;
    }
    let grouped = |level| group(&profiles, level, is_cut, selection);
    let (by_kernels, by_dimensions) = (grouped(Level::Kernels)?, grouped(Level::Dimensions)?);
    // Where the data sets each rank's dimensions, they would hide the one rank that matters.
    let largest = |groups: &[Members<'_>]| groups.first().map_or(0, Vec::len);
    let (level, mut members) = if 2 * largest(&by_dimensions) > largest(&by_kernels) || profiles.len() <= 2 {
        (Level::Dimensions, by_dimensions)
    } else {
        found.push(Caveat::note("most ranks have dimensions of their own, so only the kernels are compared".into()));
        (Level::Kernels, by_kernels)
    };
    let reference_by = choose_reference(&mut members, level, selection)?;
    let groups = describe(&members, level, selection)?;

    found.extend(Caveat::of_gaps("the trace", &gaps));
    let filters = gaps.filters();
    if filters.len() > 1 {
        found.push(Caveat::blocking("the ranks were recorded with different --kernel filters".into()));
    } else if let Some(Some(filter)) = filters.first() {
        found.push(Caveat::note(format!("only kernels that match --kernel '{filter}' were recorded")));
    }
    let faulted = profiles.iter().filter(|profile| profile.has_faulted);
    if let ranks @ [_, ..] = &Vec::from_iter(faulted.map(|profile| profile.rank))[..] {
        let text = format!("{} {}, which `cudatrace why` looks into", rank_list(ranks), Trouble::Faulted);
        found.push(Caveat::blocking(text));
    }
    let is_blocked = |profile: &Profile<'_>| matches!(profile.activity, Activity::Blocked(_));
    let some_wait_for_others = profiles.iter().any(is_blocked) && !profiles.iter().all(is_blocked);
    // The stages of a pipeline launch different kernels, and so does a rank that logs or evaluates.
    let has_roles = calls.as_ref().is_some_and(|calls| calls.agreed.is_some())
        && profiles.iter().all(|profile| profile.activity == Activity::Exited);
    let differs = groups.len() > 1 && !has_roles && !gaps.has_holes() && filters.len() == 1;
    let calls_differ = calls.as_ref().is_some_and(|calls| calls.failure().is_some());
    if groups.len() == 1 && profiles.len() > 1 && !some_wait_for_others && !calls_differ {
        found.push(Caveat::scope(
            "arguments were not compared: `cudatrace diff` on two ranks' files compares them".into(),
        ));
    }
    Ok(RankDiff {
        collectives: calls,
        has_roles,
        reference_by,
        narrowing: narrowing(selection),
        verdict: Verdict::of(differs || calls_differ || some_wait_for_others, &found),
        caveats: found,
        compared: level,
        changes: groups.iter().filter_map(Group::change).collect(),
        groups,
    })
}

/// Reads ranks that came equally far again from one id, so that their digests can agree.
fn cut_alike<'a>(profiles: &mut [Profile<'a>], pass: Pass<'a>) -> Result<(), Error> {
    let pass = Pass { progress: &|_| {}, ..pass };
    let mut cuts = BTreeMap::<LaunchId, LaunchId>::new();
    for profile in profiles.iter().filter(|profile| profile.launches > 0) {
        let cut = cuts.entry(profile.last_id).or_default();
        *cut = profile.cut.max(*cut);
    }
    for profile in profiles {
        if let Some(&cut) = cuts.get(&profile.last_id).filter(|&&cut| cut > profile.cut) {
            *profile = Profile::read(pass, profile.index, cut, |_, _| {})?.0;
        }
    }
    Ok(())
}

/// The largest group first; among equals the one that came furthest.
fn group<'a>(
    profiles: &'a [Profile<'a>],
    level: Level,
    is_cut: bool,
    selection: &Selection,
) -> Result<Vec<Members<'a>>, Error> {
    let order = |members: &Members<'_>| (Reverse(members.len()), Reverse(members[0].last_id), members[0].rank);
    let mut by_digest = BTreeMap::<_, Members<'a>>::new();
    for profile in profiles {
        // Whole steps fewer leave the kept launches alike, and show only in the ids.
        by_digest.entry((profile.digest(level), is_cut.then_some(profile.last_id))).or_default().push(profile);
    }
    let mut apart = Vec::from_iter(by_digest.into_values());
    apart.sort_by_key(order);
    if !is_cut {
        return Ok(apart);
    }
    let mut groups = Vec::<Members<'a>>::new();
    'next: for members in apart {
        for larger in groups.iter_mut().take(MOST_MERGE_TRIES) {
            if find_divergence(members[0], larger[0], level, selection)? == Divergence::Never {
                larger.extend(members);
                continue 'next;
            }
        }
        groups.push(members);
    }
    groups.iter_mut().for_each(|members| members.sort_by_key(|profile| profile.rank));
    groups.sort_by_key(order);
    Ok(groups)
}

fn describe(members: &[Members<'_>], level: Level, selection: &Selection) -> Result<Vec<Group>, Error> {
    let Some(reference) = members.first().map(|members| members[0]) else {
        return Ok(Vec::new());
    };
    let mut divergences = vec![Divergence::Never];
    for members in &members[1..] {
        divergences.push(find_divergence(members[0], reference, level, selection)?);
    }
    let ids = |divergence: &Divergence| match *divergence {
        Divergence::At { own, reference } => (own, reference),
        _ => (None, None),
    };
    let mut expected_ids: Vec<LaunchId> = divergences.iter().filter_map(|divergence| ids(divergence).1).collect();
    expected_ids.sort_unstable();

    let (mut groups, mut expected, mut symbolizer) = (Vec::new(), Vec::new(), Symbolizer::default());
    for (members, divergence) in members.iter().zip(&divergences) {
        let (first, (own_id, expected_id)) = (members[0], ids(divergence));
        let wanted = if groups.is_empty() { &expected_ids[..] } else { own_id.as_slice() };
        let (last_launches, mut shown) = first.show(selection, wanted, &mut symbolizer)?;
        let kind = match (own_id, expected_id) {
            (Some(_), None) => DivergenceKind::Continues,
            (None, Some(_)) => DivergenceKind::Stops,
            (None, None) if first.last_id < reference.last_id => DivergenceKind::Stops,
            (None, None) if first.last_id > reference.last_id => DivergenceKind::Continues,
            _ => DivergenceKind::Differs,
        };
        let divergence = if groups.is_empty() {
            expected = shown;
            None
        } else {
            let expected = expected.iter().find(|launch| Some(launch.id) == expected_id).cloned();
            Some(GroupDivergence { kind, launch: shown.pop(), expected })
        };
        groups.push(Group {
            ranks: members.iter().map(|profile| profile.rank).collect(),
            process: first.source.process.key.clone(),
            launches: first.launches,
            divergence,
            last_launches,
            states: states(members),
            last_id: first.last_id,
            cut: first.cut,
            is_running: members.iter().any(|profile| profile.is_running),
        });
    }
    Ok(groups)
}

fn states(members: &Members<'_>) -> Vec<RankState> {
    let mut ranks = BTreeMap::<&Activity, Vec<u32>>::new();
    for profile in members {
        ranks.entry(&profile.activity).or_default().push(profile.rank);
    }
    let each = ranks.into_iter().map(|(what, ranks)| {
        let (state, call) = match what {
            Activity::Blocked(call) => ("blocked", Some(call.clone())),
            Activity::Exited => ("exited", None),
            Activity::Running => ("running", None),
            Activity::Unknown => ("unknown", None),
        };
        RankState { ranks, state, call, what: what.clone() }
    });
    each.collect()
}

//! Chooses the one process that stands for each rank, and says who is left out or missing.

use std::cmp::Reverse;
use std::time::SystemTime;

use cudatrace_trace::read::Error;

use super::profile::{Level, Profile};
use crate::collectives::{Account, Ledger};
use crate::diff::verdict::Caveat;
use crate::fmt::{counted, rank_list};
use crate::model::TraceGaps;
use crate::pass::Pass;

pub struct Roster<'a> {
    /// By rank.
    pub profiles: Vec<Profile<'a>>,
    /// Of every process, with a rank or without.
    pub accounts: Vec<Account>,
    pub caveats: Vec<Caveat>,
}

impl<'a> Roster<'a> {
    pub fn read(pass: Pass<'a>, gaps: &mut TraceGaps) -> Result<Self, Error> {
        let attempts = pass.trace.attempts();
        let last_attempt = attempts.iter().copied().max().unwrap_or(0);
        let (mut all, mut unranked, mut accounts) = (Vec::new(), Vec::new(), Vec::new());
        let now_unix_ns = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64);
        for (index, source) in pass.trace.sources.iter().enumerate() {
            if attempts[index] == last_attempt {
                let mut ledger = Ledger::default();
                let (profile, model) = Profile::read(pass, index, 0, |model, event| ledger.add(model, event))?;
                accounts.push(ledger.close(pass, index, &model, profile.is_running.then_some(now_unix_ns), false));
                if source.process.rank.is_some() {
                    gaps.add(&model.gaps);
                    all.push(profile);
                } else if profile.launches > 0 {
                    unranked.push(profile);
                }
            }
        }
        all.sort_by_key(|profile| (profile.rank, Reverse(profile.last_id)));
        let (mut profiles, mut spare) = (Vec::<Profile<'a>>::new(), Vec::new());
        for profile in all {
            match profiles.last() {
                Some(busiest) if busiest.rank == profile.rank => spare.push(profile),
                _ => profiles.push(profile),
            }
        }
        spare.retain(|profile| profile.launches > 0);

        let mut roster = Self { profiles, accounts, caveats: Vec::new() };
        roster.caveats.extend(gaps.missing_ranks_text().map(Caveat::blocking));
        if !roster.profiles.is_empty() {
            roster.leave_out(&spare, &unranked);
        }
        roster.caveats.extend(roster.too_few().map(|text| Caveat::blocking(text.to_owned())));
        if last_attempt > 0 {
            let times = counted(last_attempt as u64, "time");
            let text = format!("torchrun restarted the workers {times}, and only the last ones are compared");
            roster.caveats.push(Caveat::note(text));
        }
        Ok(roster)
    }

    /// A process that began as a rank's did is a worker, not a helper, and may be the one that strayed.
    fn leave_out(&mut self, spare: &[Profile<'_>], unranked: &[Profile<'_>]) {
        let is_stray_worker = |other: &&Profile<'_>| {
            let is_worker = other.source.process.local_rank.is_some() && other.source.process.rank.is_none()
                || self.profiles.iter().any(|it| other.cut > 0 || it.first_kernel == other.first_kernel);
            let digest = other.digest(Level::Dimensions);
            is_worker && self.profiles.iter().all(|it| it.digest(Level::Dimensions) != digest)
        };
        if let Some(stray) = spare.iter().chain(unranked).find(is_stray_worker) {
            let process = &stray.source.process;
            let standing = match process.rank {
                Some(rank) => format!("shares rank {rank} with a busier process"),
                None => "has no rank".to_owned(),
            };
            return self.caveats.push(Caveat::blocking(format!(
                "pid {} {standing}, and its {} unlike any rank's; give each worker a RANK of its own, or choose \
                 with --pid",
                process.pid,
                if stray.launches == 1 {
                    "launch is".into()
                } else {
                    format!("{} are", counted(stray.launches, "launch"))
                },
            )));
        }
        let mut crowded: Vec<u32> = spare.iter().map(|profile| profile.rank).collect();
        crowded.dedup();
        if !crowded.is_empty() {
            let ranks = rank_list(&crowded);
            self.caveats.push(Caveat::note(format!(
                "several processes launched as {ranks}; the busiest is compared, and --pid chooses others"
            )));
        }
        if !unranked.is_empty() {
            let processes = counted(unranked.len() as u64, "process");
            self.caveats.push(Caveat::note(format!("left out: {processes} that launched with no rank")));
        }
    }

    fn too_few(&self) -> Option<&'static str> {
        match &self.profiles[..] {
            [] => {
                Some("no process has a rank: none had RANK, LOCAL_RANK, OMPI_COMM_WORLD_RANK, PMI_RANK or SLURM_PROCID")
            }
            [_] => Some("there is only one rank to compare"),
            all if all.iter().all(|profile| profile.launches == 0) => Some("no rank has a launch to compare"),
            _ => None,
        }
    }
}

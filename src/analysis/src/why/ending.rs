//! How a job ended or where it stands, for when no CUDA call says what is wrong with it.

use std::sync::Arc;

use cudatrace_trace::event::{CommandEnd, LossKind, Process};
use cudatrace_trace::text::{Duration, Elapsed};

use super::memory::Held;
use super::query::Query;
use crate::activity::{LEAST_STALL_NS, Pause, least_stall_ns};
use crate::findings::{Finding, Kind, LastCall, Owner};
use crate::fmt::{counted, process_name};
use crate::model::State;
use crate::stacks::Symbolizer;

/// Where one process stands at the end of its trace.
pub struct Standing {
    pub process: Arc<Process>,
    pub state: State,
    pub command_end: Option<CommandEnd>,
    /// It has an error or a hang of its own.
    pub is_explained: bool,
    /// Its last launches are not known to have finished.
    pub left_work: bool,
    /// A sentence and its evidence, if its memory was still growing.
    pub growth: Option<(String, Vec<String>)>,
    pub has_launched: bool,
    pub has_evicted: bool,
    is_recording: bool,
    last_call: LastCall,
    /// How long it has gone without a call, where that can be known, and no call or mark shows it to be waiting.
    quiet: Option<Pause>,
    longest_pause_ns: u64,
}

impl Standing {
    pub fn of(query: &Query<'_>, is_explained: bool, symbolizer: &mut Symbolizer) -> Self {
        let Query { source, model, activity, evidence, .. } = query;
        let state = if evidence.running_at_unix_ns.is_some() && model.ended_ns.is_none() {
            State::Running
        } else {
            model.state()
        };
        let open = model.open_calls.first().filter(|_| state != State::Exited);
        let until_ns = match state {
            State::Exited => model.ended_ns,
            State::Running | State::Unfinished => query.now_ns(),
        };
        // A filtered or lossy trace is silent about calls that were made.
        let shows_every_call = model.gaps.filter.is_none() && !model.gaps.lost;
        let is_idle = shows_every_call && open.is_none() && evidence.moving_streams.is_empty();
        let stack = open.and_then(|call| activity.stack_of(call)).or(activity.last_stack.as_ref());
        let quiet = until_ns
            .map(|until| Pause { length_ns: until.saturating_sub(activity.last_ns), since_ns: activity.last_ns });
        // A job that gives up after a time-out makes a few more calls on its way out.
        let (quiet, longest_pause_ns) = match state {
            State::Running => (quiet, activity.longest_pause_ns().max(activity.trailing.length_ns)),
            State::Exited | State::Unfinished => (quiet.max(Some(activity.trailing)), activity.longest_pause_ns()),
        };
        let held = Held::on_gpu(model, None);
        // An allocator that reports its tensors reports a refusal too.
        let may_hide_a_refusal = model.tensors.is_empty()
            || !shows_every_call
            || model.gaps.losses.iter().any(|it| it.kind == LossKind::Ops);
        Self {
            process: source.process.clone(),
            state,
            command_end: model.command_end,
            is_explained,
            left_work: !model.has_awaited_the_last_launch(),
            growth: held
                .growth()
                .filter(|_| may_hide_a_refusal)
                .map(|growth| (format!("it held {}, and took {growth}", held.in_words()), held.holders(symbolizer))),
            has_launched: activity.launches > 0,
            has_evicted: model.gaps.evicted.is_some(),
            is_recording: source.is_recording(),
            last_call: LastCall {
                owner: Owner(source.process.clone()),
                state,
                api: open.map(|call| &*call.api).or(activity.last_call()).map(str::to_owned),
                returned: open.is_none(),
                time_ns: open.map_or(activity.last_ns, |call| call.time_ns),
                call_site: stack.and_then(|stack| symbolizer.call_site(stack)),
            },
            quiet: quiet.filter(|_| is_idle),
            longest_pause_ns,
        }
    }

    /// How long it has been, or was at its end, without a call, if that is far longer than it is used to.
    pub fn stall(&self) -> Option<Pause> {
        let least = least_stall_ns(self.longest_pause_ns);
        self.quiet.filter(|quiet| quiet.length_ns >= least && self.has_launched)
    }

    /// Whether it has been quiet for long enough to be worth a word, stalled or not.
    pub fn long_pause(&self) -> Option<Duration> {
        self.quiet.map(|quiet| quiet.length_ns).filter(|&ns| ns >= LEAST_STALL_NS && self.has_launched).map(Duration)
    }

    /// It is gone without having reached `exit`, and nothing says that the command ended well.
    fn has_vanished(&self) -> bool {
        self.state == State::Unfinished && self.is_recording && self.command_end.is_none()
    }

    fn stall_in_words(&self, stall: Pause) -> String {
        let (quiet, since) = (Duration(stall.length_ns), Elapsed(stall.since_ns));
        let pause = Duration(self.longest_pause_ns);
        format!("no CUDA call for {quiet}, since {since}, where its longest pause had lately been {pause}")
    }

    fn last_unix_ns(&self) -> u64 {
        self.process.start_unix_ns.saturating_add(self.last_call.time_ns)
    }

    /// Why others wait for it in vain, if it is gone or has stalled. `is_any_left` says that the job outlived it.
    pub fn as_a_cause(&self, consequence: &str, is_any_left: bool) -> Option<Finding> {
        if self.state == State::Running {
            let finding = self.as_stalled(self.stall()?);
            return Some(Finding { summary: format!("{}; {consequence}", finding.summary), ..finding });
        }
        let summary = format!("it was killed or crashed with no CUDA error, and {consequence}");
        let (summary, reason) = match (self.state, self.stall()) {
            (State::Exited, _) => return None,
            (_, Some(stall)) if !is_any_left => {
                let summary = format!(
                    "it made no CUDA call for {} before the job ended, and {consequence}",
                    Duration(stall.length_ns)
                );
                (summary, format!("it had stalled or died: {}", self.stall_in_words(stall)))
            }
            _ if is_any_left => (summary, "its own output should say why; if not, see dmesg".to_owned()),
            _ => (
                summary,
                "the others are gone too; if all were killed at once, it had stalled or was only behind".to_owned(),
            ),
        };
        Some(Finding { reason, ..self.finding(Kind::JobFailed, summary) })
    }

    fn as_stalled(&self, stall: Pause) -> Finding {
        let reason = "it is alive and in no CUDA call that is traced, so it waits for something else, works on the CPU, \
                      or is idle on purpose";
        let note = match self.process.modes.stacks {
            true => format!("a host debugger shows where it is now, as `py-spy dump --pid {}` does", self.process.pid),
            false => "to get each last call's line, record again with --stacks".to_owned(),
        };
        let finding = self.finding(Kind::Stalled, format!("stalled: {}", self.stall_in_words(stall)));
        Finding { reason: reason.to_owned(), notes: vec![note], ..finding }
    }

    fn finding(&self, kind: Kind, summary: String) -> Finding {
        Finding::new(kind, &self.process, self.last_call.time_ns, summary)
    }
}

/// Each process's last call, leaving out helpers that launched nothing.
pub fn last_calls(all: &[Standing]) -> Vec<LastCall> {
    let has_any_launched = all.iter().any(|it| it.has_launched);
    let wanted = all.iter().filter(|it| it.has_launched || it.process.rank.is_some() || !has_any_launched);
    wanted.map(|it| it.last_call.clone()).collect()
}

/// A live job in which no process is getting on, and one is in no CUDA call.
pub fn stalled(all: &[Standing]) -> Option<Finding> {
    let live = || all.iter().filter(|it| it.state == State::Running && !it.is_explained);
    let is_bystander =
        |it: &Standing| !it.has_launched && it.quiet.is_some_and(|quiet| quiet.length_ns >= LEAST_STALL_NS);
    if live().any(|it| it.stall().is_none() && !is_bystander(it)) {
        return None;
    }
    let stalls = || live().filter_map(|it| Some((it, it.stall()?)));
    let (first, stall) = stalls().min_by_key(|(it, _)| it.last_unix_ns())?;
    let mut finding = Finding { count: stalls().count() as u64, ..first.as_stalled(stall) };
    if let others @ 1.. = finding.count - 1 {
        finding.summary += &format!("; likewise {}", counted(others, "other process"));
    }
    Some(finding)
}

/// A job that failed or was killed, where no process has an error or a hang to show for it.
pub fn failed(all: &[Standing]) -> Option<Finding> {
    let has_failed = |it: &&Standing| it.command_end.is_some_and(|end| !end.is_success());
    // A forked helper leaves by `_exit`, which is no failure while the rest of the job ends well.
    let is_whole_job = all.iter().all(Standing::has_vanished);
    let is_lost = |it: &&Standing| it.has_vanished() && it.has_launched && (is_whole_job || it.process.rank.is_some());
    // The process that fell silent first is the likeliest to have brought the others down.
    let earliest = |it: &&Standing| (!it.has_launched, it.last_unix_ns());
    let first =
        all.iter().filter(has_failed).min_by_key(earliest).or(all.iter().filter(is_lost).min_by_key(earliest))?;

    let how = match first.command_end {
        Some(end) => format!("the command {end}"),
        None => "the process was killed or crashed before it reached exit".to_owned(),
    };
    let mut finding = first.finding(Kind::JobFailed, format!("{how}, and no CUDA call in the trace explains it"));
    finding.command = first.command_end;
    finding.count = 1;
    let growing = all.iter().find_map(|it| Some((it, it.growth.as_ref()?)));
    finding.reason = match (first.stall(), growing, first.command_end) {
        (Some(stall), ..) => format!("it had stalled: {}", first.stall_in_words(stall)),
        (None, Some((growing, (growth, holders))), _) => {
            finding.evidence.clone_from(holders);
            if !growing.process.modes.ops {
                finding.notes.push("under PyTorch, --ops records a refusal and who holds each tensor".to_owned());
            }
            let name = process_name(growing.process.rank, growing.process.pid);
            let whose = if all.len() > 1 { format!(" in {name}") } else { String::new() };
            format!("it may have run out of memory{whose}, which an allocator can refuse with no CUDA error: {growth}")
        }
        (None, None, Some(end)) => usual_cause(end).to_owned(),
        (None, None, None) => {
            let since = Elapsed(first.last_call.time_ns);
            format!("it may have stalled first: it made no CUDA call after {since}, and when it ended is not recorded")
        }
    };
    if !first.process.modes.stacks && first.last_call.api.is_some() {
        finding.notes.push("to get the lines, record again with --stacks".to_owned());
    }
    Some(finding)
}

/// A rank that is gone, in a job whose other ranks are stuck in collectives.
pub fn deserted(all: &[Standing]) -> Option<Finding> {
    let is_gone = |it: &&Standing| it.state != State::Running && it.has_launched && it.process.rank.is_some();
    let first = all.iter().filter(|it| is_gone(it) && !it.is_explained).min_by_key(|it| it.last_unix_ns())?;
    let how = if first.state == State::Exited { "it reached exit" } else { "it was killed or crashed" };
    let summary = format!("{how} with no CUDA error, while other ranks were waiting in a collective");
    let reason = match first.stall() {
        Some(stall) => format!("it had stalled: {}", first.stall_in_words(stall)),
        None => "they may have been waiting for it; its own output should say why it left".to_owned(),
    };
    Some(Finding { reason, count: 1, ..first.finding(Kind::JobFailed, summary) })
}

fn usual_cause(end: CommandEnd) -> &'static str {
    // A shell gives 128 and the signal's number for a program that was killed.
    match end.signal.or(end.exit_code.map(|code| code.saturating_sub(128))) {
        Some(9) => "SIGKILL comes from a user, a scheduler's limit, or the host running out of memory; see dmesg",
        Some(1 | 2 | 15) => "it was told to stop, by a user, a scheduler or a launcher",
        Some(4 | 7 | 8 | 11) => {
            "that is a crash on the host, as from reading GPU memory there; a core dump has its stack"
        }
        _ => {
            "its own output should say why; the host's work and the results were not examined (`cudatrace check` looks at pointers, races and captures)"
        }
    }
}

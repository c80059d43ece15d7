//! Which launch a running or killed process is stuck on.

use std::cmp::Reverse;

use cudatrace_trace::event::Event;
use cudatrace_trace::read::Error;
use cudatrace_trace::status;
use cudatrace_trace::text::{Duration, Elapsed};

use super::candidates::{Progress, Queue, Queues, Ranking};
use super::eviction;
use super::query::{Query, Selected};
use super::sign::CHANGED;
use super::suspicion::{Candidate, Scorer, is_collective};
use super::symptom::Symptom;
use crate::findings::{Finding, Kind};
use crate::fmt::{counted, process_name};
use crate::model::{Options, UnsuccessfulCall};
use crate::stacks::Symbolizer;

/// A call of a live or exiting process that has been open for less than this is just slow.
const PATIENCE_NS: u64 = 1_000_000_000;
/// How many candidates are described, beyond the oldest of each stream.
const DESCRIBED: usize = 2;
const STREAMS_DESCRIBED: usize = 32;

pub fn explain(query: &Query<'_>, symbolizer: &mut Symbolizer) -> Result<Option<Selected>, Error> {
    let model = &query.model;
    let call = stuck_call(query);
    let marks = model.stream_marks().iter();
    let is_moving = |stream| query.evidence.moving_streams.contains(&stream);
    let mut behind = marks.filter(|it| it.finished_id < it.marked_id && !is_moving(it.stream));
    // A program may exit with work queued.
    if call.is_none() && (model.ended_ns.is_some() || behind.next().is_none()) {
        return Ok(None);
    }

    let (mut scorer, mut ranking, mut last_oldest) = (Scorer::new(Symptom::Hang, model), Ranking::default(), None);
    let options = Options::with_tensors();
    // Where marks are shared, a blocked process may be waiting for a launch that has none behind it.
    let may_lack_a_mark = call.is_some() && query.source.process.modes.launches_to_a_mark() > 1;
    let (queues, _) = Queues::walk(query, options, |then, event, progress, selected| {
        let (Some(candidate), Event::Launch(launch)) = (scorer.add(then, event, progress), event) else { return };
        // A live process has launched more since its marks were read.
        let is_news = query.evidence.running_at_unix_ns.is_some()
            && launch.status.is_some()
            && model.marks.is_some()
            && !may_lack_a_mark
            && (model.mark(launch.stream)).is_none_or(|it| it.finished_id >= it.marked_id);
        if is_moving(launch.stream) || is_news {
            return;
        }
        let is_first = progress == Progress::Oldest && last_oldest.replace(launch.stream) != Some(launch.stream);
        let is_recent = model.marks.is_some() || !model.order.precedes_a_wait(launch.id);
        let is_awaited = call.is_some_and(|call| call.stream == Some(launch.stream));
        // A launch that merely differs from earlier ones is no likelier than the one that the GPU came to first.
        let weight = Some(candidate.strongest()).filter(|&weight| weight > CHANGED);
        // A stream whose marks lag is likelier stuck than one whose last launches merely have none.
        let is_behind = model.mark(launch.stream).is_some_and(|it| it.finished_id < it.marked_id);
        let rank = (
            !is_recent,
            may_lack_a_mark && !is_behind && !is_awaited,
            Reverse(weight),
            !is_first,
            !is_awaited,
            launch.id,
        );
        ranking.add(rank, (candidate, is_first), selected);
    })?;
    let dropped = queues.blind_streams().find(|mark| !is_moving(mark.stream));
    if call.is_none() && ranking.count == 0 && dropped.is_none() {
        return Ok(None);
    }

    let likeliest = ranking.iter().next().map(|it| &it.0);
    let mut finding = opening(query, call, likeliest);
    finding.site = call.and_then(|call| symbolizer.site(query.activity.stack_of(call)?));
    finding.count = ranking.count;
    finding.launches = ranking.iter().map(|(candidate, _)| candidate.launch.id).collect();
    if !query.evidence.moving_streams.is_empty() {
        finding.may_be_harmless = true;
        let note = "other streams are moving, and this work may be waiting for them";
        finding.notes.push(note.to_owned());
    }
    // A graph holds more than kernels, any of which could be what is stuck.
    finding.certain = ranking.count == 1
        && !finding.may_be_harmless
        && queues.are_complete()
        && ranking.iter().all(|(Candidate { launch, .. }, _)| {
            let queue = queues.streams.get(&launch.stream);
            launch.graph.is_none() && queue.is_some_and(|queue| queue.is_pinned_down())
        });
    let firsts = ranking.iter().take(STREAMS_DESCRIBED).filter(|it| it.1);
    for (candidate, is_first) in ranking.iter().take(query.detail.at_most(firsts.count() + DESCRIBED)) {
        let queue = queues.streams.get(&candidate.launch.stream).filter(|_| *is_first);
        finding.suspects.push(candidate.describe(queue.map(|queue| describe_oldest(query, queue)), symbolizer));
    }
    finding.reason = dropped.map_or_else(
        || reason(query, &finding, likeliest),
        |mark| {
            let others = counted(finding.count, "launch");
            format!("the GPU is perhaps stuck in {}; other candidates: {others}", eviction::in_words(mark))
        },
    );
    let kernel = likeliest.filter(|_| dropped.is_none()).map(|it| &it.launch.shape.kernel);
    finding.collective = kernel.filter(|it| is_collective(it)).map(|it| it.short_name().to_owned());
    if let Some(call) = call.filter(|call| status::is_nccl(&call.api) && !finding.certain) {
        // NCCL connects the ranks on the host, inside the first call that needs each connection.
        finding.reason = format!("{} has not returned, so it probably waits for another rank", call.api);
        finding.collective = Some(call.api.to_string());
    } else if finding.collective.is_some() {
        finding.notes.push("`cudatrace diff --ranks` shows where the ranks' launches part".to_owned());
    }
    let modes = &query.source.process.modes;
    finding.notes.extend(query.record_again(match ranking.count {
        1.. if !modes.marks => Some(("to see how far the GPU has come", "--marks")),
        2.. if modes.launches_to_a_mark() > 1 => Some(("to narrow it to one launch", "--marks=1")),
        _ => None,
    }));
    let selected = ranking.any_selected || !query.pass.selection.narrows_events();
    let call_selected = call.is_some_and(|call| call.selected);
    Ok(Some((finding, selected || call_selected)))
}

/// Says so in the first finding where two processes are stuck in collectives that cannot meet.
pub fn compare_collectives(findings: &mut [Finding]) {
    // A send meets a receive, whatever else the ranks do.
    let collective = |it: &Finding| it.collective.clone().filter(|name| it.certain && !name.contains("SendRecv"));
    let Some(own) = findings.first().and_then(collective) else { return };
    if let Some((other, name)) =
        findings.iter().find_map(|it| Some((&it.owner.0, collective(it).filter(|name| *name != own)?)))
    {
        let other = process_name(other.rank, other.pid);
        findings[0]
            .evidence
            .push(format!("{other} is stuck in another collective, {name}; in one group, the two cannot meet"));
    }
}

/// The oldest call that has not returned, unless it may yet.
fn stuck_call<'a>(query: &'a Query<'_>) -> Option<&'a UnsuccessfulCall> {
    let (model, evidence) = (&query.model, query.evidence);
    let now_ns = (evidence.running_at_unix_ns.map(|it| query.since_start(it))).or(model.ended_ns);
    model.open_calls.iter().find(|call| {
        let is_fed = match call.stream {
            Some(stream) => evidence.moving_streams.contains(&stream),
            None => !evidence.moving_streams.is_empty(),
        };
        !is_fed && now_ns.is_none_or(|now| now.saturating_sub(call.time_ns) >= PATIENCE_NS)
    })
}

fn opening(query: &Query<'_>, call: Option<&UnsuccessfulCall>, likeliest: Option<&Candidate>) -> Finding {
    let running_at = query.evidence.running_at_unix_ns;
    let mut summary = match (call, running_at) {
        (Some(call), Some(now)) => {
            let age = Duration(query.since_start(now).saturating_sub(call.time_ns));
            let (api, time) = (&call.api, Elapsed(call.time_ns));
            format!("still running, and in {api} for {age}, since {time}")
        }
        (Some(call), None) => {
            let (api, time) = (&call.api, Elapsed(call.time_ns));
            format!("the process ended inside {api}, which it called at {time}")
        }
        (None, Some(_)) => "still running, with work on the GPU that is not moving".to_owned(),
        (None, None) => "the process was killed or crashed with work on the GPU".to_owned(),
    };
    let command = query.model.command_end.filter(|end| !end.is_success());
    if let Some(end) = command {
        let since_ns = call.map_or(query.activity.last_ns, |call| call.time_ns);
        let later_ns = query.since_start(end.unix_ns).saturating_sub(since_ns);
        let call = if call.is_some() { "that call began" } else { "the last CUDA call" };
        summary += &format!("; {} after {call}, the command {end}", Duration(later_ns));
        if later_ns < PATIENCE_NS {
            summary += ", so this need not be a hang";
        }
    }
    let times = [call.map(|it| it.time_ns), likeliest.map(|it| it.launch.time_ns)];
    let time_ns = times.into_iter().flatten().min().unwrap_or(0);
    Finding {
        api: call.map(|call| call.api.to_string()),
        command,
        ..Finding::new(Kind::Unfinished, &query.source.process, time_ns, summary)
    }
}

fn reason(query: &Query<'_>, finding: &Finding, likeliest: Option<&Candidate>) -> String {
    let Some(likeliest) = likeliest else {
        let api = finding.api.as_deref().unwrap_or("a call");
        return format!("{api} has not returned, and no recorded launch is unfinished, so it waits for something else");
    };
    let (named, launches) = (likeliest.launch.title(finding.suspects.first()), counted(finding.count, "launch"));
    let which = match query.model.marks {
        _ if finding.certain => return format!("the GPU has not come past {named} (certain: the marks show it)"),
        Some(_) => "that the GPU may be in, by the marks",
        None => "not known to have finished",
    };
    match likeliest.strongest() > CHANGED || finding.count == 1 {
        true => format!("the GPU is likeliest stuck in {named}; candidates: {launches} {which}"),
        false => format!("the GPU has work that it has not finished; candidates, oldest first: {launches} {which}"),
    }
}

/// Where the oldest launch of a stream stands.
fn describe_oldest(query: &Query<'_>, queue: &Queue) -> String {
    let (oldest, stream) = (&queue.oldest, queue.oldest.op.stream);
    let what = if oldest.id == oldest.last_id { "the oldest" } else { "its graph launch is the oldest" };
    let mut text = if queue.is_pinned_down() {
        format!("{what} unfinished on stream {stream}")
    } else {
        format!("{what} on stream {stream} that is not known to have finished")
    };
    text += &format!(", made at {}", Elapsed(oldest.op.time_ns));
    let age = |unix_ns| Duration(query.since_start(unix_ns).saturating_sub(oldest.op.time_ns));
    match (query.evidence.running_at_unix_ns, &query.model.marks) {
        (Some(now), _) => text += &format!(", {} ago", age(now)),
        (None, Some(marks)) => {
            text += &format!(", {} before the marks were read", age(marks.read_unix_ns));
        }
        (None, None) => {}
    }
    if queue.len > 1 {
        text += &format!(", with {} behind it", counted(queue.len - 1, "launch"));
    }
    text
}

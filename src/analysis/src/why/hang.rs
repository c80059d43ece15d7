//! Which launch a running or killed process is stuck on.

use cudatrace_trace::event::{Event, LaunchId};
use cudatrace_trace::read::Error;
use cudatrace_trace::text::{Duration, Elapsed};

use super::candidates::{Progress, Queue, Queues, Ranking};
use super::query::{Query, Selected};
use crate::findings::{Finding, Kind, OwnedLaunch};
use crate::fmt::counted;
use crate::model::{Options, UnsuccessfulCall};
use crate::stacks::Symbolizer;

/// A call of a live or exiting process that has been open for less than this is just slow.
const PATIENCE_NS: u64 = 1_000_000_000;
/// How many candidates are described, beyond the oldest of each stream.
const DESCRIBED: usize = 4;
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

    let mut ranking = Ranking::default();
    let mut last_oldest = None;
    let (queues, _) = Queues::walk(query, Options::default(), |_, event, progress, selected| {
        let (Event::Launch(launch), Progress::Oldest | Progress::Later) = (event, progress) else {
            return;
        };
        // A live process has launched more since its marks were read.
        let is_news = query.evidence.running_at_unix_ns.is_some()
            && launch.status.is_some()
            && model.marks.is_some()
            && (model.mark(launch.stream)).is_none_or(|it| it.finished_id >= it.marked_id);
        if is_moving(launch.stream) || is_news {
            return;
        }
        let is_first = progress == Progress::Oldest && last_oldest.replace(launch.stream) != Some(launch.stream);
        let is_recent = model.marks.is_some() || !model.order.precedes_a_wait(launch.id);
        let is_awaited = call.is_some_and(|call| call.stream == Some(launch.stream));
        let rank = (!is_recent, !is_first, !is_awaited, launch.id);
        ranking.add(rank, (OwnedLaunch::of(launch), is_first), selected);
    })?;
    if call.is_none() && ranking.count == 0 {
        return Ok(None);
    }

    let mut finding = opening(query, call, ranking.iter().next().map(|it| &it.0));
    finding.count = ranking.count;
    finding.launches = ranking.iter().map(|(launch, _)| launch.id).collect();
    if !query.evidence.moving_streams.is_empty() {
        finding.may_be_harmless = true;
        let note = "other streams are moving, and this work may be waiting for them";
        finding.notes.push(note.to_owned());
    }
    // A graph holds more than kernels, any of which could be what is stuck.
    finding.certain = ranking.count == 1
        && !finding.may_be_harmless
        && queues.are_complete()
        && ranking.iter().all(|(launch, _)| {
            let queue = queues.streams.get(&launch.stream);
            launch.graph.is_none() && queue.is_some_and(|queue| queue.is_pinned_down)
        });
    finding.reason = reason(query, &finding.launches, ranking.count, finding.certain);
    let firsts = ranking.iter().take(STREAMS_DESCRIBED).filter(|it| it.1);
    for (launch, is_first) in ranking.iter().take(firsts.count() + DESCRIBED) {
        let queue = queues.streams.get(&launch.stream).filter(|_| *is_first);
        let remarks = queue.map(|queue| describe_oldest(query, queue));
        let suspect = launch.describe(Vec::from_iter(remarks), symbolizer);
        finding.suspects.push(suspect);
    }
    if !query.source.process.modes.marks && ranking.count > 0 {
        let advice = "to see how far the GPU has come, record again with --marks";
        finding.notes.push(advice.to_owned());
    }
    let selected = ranking.any_selected || !query.pass.selection.narrows_events();
    let call_selected = call.is_some_and(|call| call.selected);
    Ok(Some((finding, selected || call_selected)))
}

/// On the process's own clock.
fn since_start(query: &Query<'_>, unix_ns: u64) -> u64 {
    unix_ns.saturating_sub(query.source.process.start_unix_ns)
}

/// The oldest call that has not returned, unless it may yet.
fn stuck_call<'a>(query: &'a Query<'_>) -> Option<&'a UnsuccessfulCall> {
    let (model, evidence) = (&query.model, query.evidence);
    let now_ns = (evidence.running_at_unix_ns.map(|it| since_start(query, it))).or(model.ended_ns);
    model.open_calls.iter().find(|call| {
        let is_fed = match call.stream {
            Some(stream) => evidence.moving_streams.contains(&stream),
            None => !evidence.moving_streams.is_empty(),
        };
        !is_fed && now_ns.is_none_or(|now| now.saturating_sub(call.time_ns) >= PATIENCE_NS)
    })
}

fn opening(query: &Query<'_>, call: Option<&UnsuccessfulCall>, oldest: Option<&OwnedLaunch>) -> Finding {
    let running_at = query.evidence.running_at_unix_ns;
    let summary = match (call, running_at) {
        (Some(call), Some(now)) => {
            let age = Duration(since_start(query, now).saturating_sub(call.time_ns));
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
    let times = [call.map(|it| it.time_ns), oldest.map(|it| it.time_ns)];
    let time_ns = times.into_iter().flatten().min().unwrap_or(0);
    Finding {
        api: call.map(|call| call.api.to_string()),
        ..Finding::new(Kind::Unfinished, &query.source.process, time_ns, summary)
    }
}

fn reason(query: &Query<'_>, ids: &[LaunchId], count: u64, certain: bool) -> String {
    let launches = counted(count, "launch");
    match (ids, &query.model.marks) {
        ([], _) => "no recorded launch is unfinished, so it waits for something else".to_owned(),
        ([id], _) if certain => {
            format!("the GPU has not come past launch #{id} (certain: the marks show it)")
        }
        (_, Some(_)) => format!("candidates: {launches} that the GPU may be in, by the marks"),
        (_, None) => format!("candidates, oldest first: {launches} not known to have finished"),
    }
}

/// Where the oldest launch of a stream stands.
fn describe_oldest(query: &Query<'_>, queue: &Queue) -> String {
    let (oldest, stream) = (&queue.oldest, queue.oldest.op.stream);
    let what = if oldest.id == oldest.last_id { "the oldest" } else { "its graph launch is the oldest" };
    let mut text = if queue.is_pinned_down {
        format!("{what} unfinished on stream {stream}")
    } else {
        format!("{what} on stream {stream} that is not known to have finished")
    };
    text += &format!(", made at {}", Elapsed(oldest.op.time_ns));
    let age = |unix_ns| Duration(since_start(query, unix_ns).saturating_sub(oldest.op.time_ns));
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

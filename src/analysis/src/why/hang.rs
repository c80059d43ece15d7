//! Which launch a running or killed process is stuck on.

use cudatrace_trace::event::{Event, LaunchId};
use cudatrace_trace::read::Error;
use cudatrace_trace::text::{Duration, Elapsed};

use super::candidates::{Queue, Queues, Ranking, State};
use super::survey::Attempt;
use super::{Selected, Subject};
use crate::findings::{Finding, Kept, Kind};
use crate::report::wording::counted;
use crate::stacks::Symbolizer;

/// A call of a live or exiting process that has been open for less than this is just slow.
const PATIENCE_NS: u64 = 1_000_000_000;
/// How many candidates are described, beyond the oldest of each stream.
const DESCRIBED: usize = 4;
const STREAMS_DESCRIBED: usize = 32;

pub fn explain(subject: &Subject<'_>, symbolizer: &mut Symbolizer) -> Result<Option<Selected>, Error> {
    let survey = &subject.survey;
    let call = stuck_call(subject);
    let marks = survey.marks.iter().flat_map(|marks| &marks.streams);
    let is_moving = |stream| subject.evidence.moving_streams.contains(&stream);
    let mut behind = marks.filter(|it| it.finished_id < it.marked_id && !is_moving(it.stream));
    // A program may exit with work queued.
    if call.is_none() && (survey.ended_ns.is_some() || behind.next().is_none()) {
        return Ok(None);
    }

    let mut ranking = Ranking::default();
    let mut last_oldest = None;
    let queues = Queues::walk(subject, |event, state, selected| {
        let (Event::Launch(launch), State::Oldest | State::Later) = (event, state) else {
            return;
        };
        // A live process has launched more since its marks were read.
        let is_news = subject.evidence.running_at_unix_ns.is_some()
            && launch.status.is_some()
            && survey.marks.is_some()
            && (survey.mark(launch.stream)).is_none_or(|it| it.finished_id >= it.marked_id);
        if is_moving(launch.stream) || is_news {
            return;
        }
        let is_first = state == State::Oldest && last_oldest.replace(launch.stream) != Some(launch.stream);
        let is_recent = survey.marks.is_some() || launch.id >= survey.finished.last_wait_id;
        let is_awaited = call.is_some_and(|call| call.stream == Some(launch.stream));
        let rank = (!is_recent, !is_first, !is_awaited, launch.id);
        ranking.add(rank, (Kept::of(launch), is_first), selected);
    })?;
    if call.is_none() && ranking.count == 0 {
        return Ok(None);
    }

    let mut finding = opening(subject, call, ranking.iter().next().map(|it| &it.0));
    finding.count = ranking.count;
    finding.launches = ranking.iter().map(|(launch, _)| launch.id).collect();
    if !subject.evidence.moving_streams.is_empty() {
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
    finding.reason = reason(subject, &finding.launches, ranking.count, finding.certain);
    let firsts = ranking.iter().take(STREAMS_DESCRIBED).filter(|it| it.1);
    for (launch, is_first) in ranking.iter().take(firsts.count() + DESCRIBED) {
        let queue = queues.streams.get(&launch.stream).filter(|_| *is_first);
        let remarks = queue.map(|queue| standing(subject, queue));
        let suspect = launch.describe(Vec::from_iter(remarks), symbolizer);
        finding.suspects.push(suspect);
    }
    if !subject.source.process.modes.marks && ranking.count > 0 {
        let advice = "to see how far the GPU has come, record again with --marks";
        finding.notes.push(advice.to_owned());
    }
    let selected = ranking.any_selected || !subject.pass.selection.narrows_events();
    let call_selected = call.is_some_and(|call| call.selected);
    Ok(Some((finding, selected || call_selected)))
}

/// On the process's own clock.
fn since_start(subject: &Subject<'_>, unix_ns: u64) -> u64 {
    unix_ns.saturating_sub(subject.source.process.start_unix_ns)
}

/// The oldest call that has not returned, unless it may yet.
fn stuck_call<'a>(subject: &'a Subject<'_>) -> Option<&'a Attempt> {
    let (survey, evidence) = (&subject.survey, subject.evidence);
    let now_ns = (evidence.running_at_unix_ns.map(|it| since_start(subject, it))).or(survey.ended_ns);
    survey.open_calls.iter().find(|call| {
        let is_fed = match call.stream {
            Some(stream) => evidence.moving_streams.contains(&stream),
            None => !evidence.moving_streams.is_empty(),
        };
        !is_fed && now_ns.is_none_or(|now| now.saturating_sub(call.time_ns) >= PATIENCE_NS)
    })
}

fn opening(subject: &Subject<'_>, call: Option<&Attempt>, oldest: Option<&Kept>) -> Finding {
    let running_at = subject.evidence.running_at_unix_ns;
    let summary = match (call, running_at) {
        (Some(call), Some(now)) => {
            let age = Duration(since_start(subject, now).saturating_sub(call.time_ns));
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
        ..Finding::new(Kind::Unfinished, &subject.source.process, time_ns, summary)
    }
}

fn reason(subject: &Subject<'_>, ids: &[LaunchId], count: u64, certain: bool) -> String {
    let launches = counted(count, "launch");
    match (ids, &subject.survey.marks) {
        ([], _) => "no recorded launch is unfinished, so it waits for something else".to_owned(),
        ([id], _) if certain => {
            format!("the GPU has not come past launch #{id} (certain: the marks show it)")
        }
        (_, Some(_)) => format!("candidates: {launches} that the GPU may be in, by the marks"),
        (_, None) => format!("candidates, oldest first: {launches} not known to have finished"),
    }
}

/// Where the oldest launch of a stream stands.
fn standing(subject: &Subject<'_>, queue: &Queue) -> String {
    let (oldest, stream) = (&queue.oldest, queue.oldest.stream);
    let what = if oldest.id == oldest.last_id { "the oldest" } else { "its graph launch is the oldest" };
    let mut text = if queue.is_pinned_down {
        format!("{what} unfinished on stream {stream}")
    } else {
        format!("{what} on stream {stream} that is not known to have finished")
    };
    text += &format!(", made at {}", Elapsed(oldest.time_ns));
    let age = |unix_ns| Duration(since_start(subject, unix_ns).saturating_sub(oldest.time_ns));
    match (subject.evidence.running_at_unix_ns, &subject.survey.marks) {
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

//! "Never sure and wrong", held against a model of streams in which the cause is known.

use cudatrace_analysis::findings::Detail;
use cudatrace_analysis::pass::Pass;
use cudatrace_analysis::why::{Evidence, why};
use cudatrace_trace::event::{Blame, LaunchId};
use cudatrace_trace::read::{Selection, Trace};
use proptest::prelude::*;

use crate::story::*;

const STREAMS: u32 = 3;

#[derive(Clone, Copy, Debug)]
enum Act {
    Launch,
    Replay,
    Wait,
    WaitForDevice,
}

#[derive(Clone, Copy, Debug)]
struct Call {
    act: Act,
    tid: u32,
    stream: u32,
    pointer: u64,
    /// The thread is held up between a launch and its mark, until its next call.
    marks_late: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Work {
    Kernel { id: LaunchId, pointer: u64 },
    Mark(LaunchId),
}

#[derive(Default)]
struct Gpu {
    /// By stream, its work, and how much of it a wait has seen done.
    queues: [(Vec<Work>, usize); STREAMS as usize + 1],
    late_marks: Vec<(u32, u32, LaunchId)>,
    /// Its id, stream and pointer.
    culprit: Option<(LaunchId, u32, u64)>,
}

impl Gpu {
    /// The first kernel with an id of `from` or more is the one that goes wrong.
    fn run(&mut self, story: &mut Story, call: Call, from: LaunchId) {
        for (_, stream, id) in self.late_marks.extract_if(.., |mark| mark.0 == call.tid) {
            self.queues[stream as usize].0.push(Work::Mark(id));
        }
        story.by(call.tid).on(call.stream);
        let first = story.next_id;
        let ids = match call.act {
            Act::Launch => first..story.scale(call.pointer).next_id,
            Act::Replay => first + 1..story.replay(1, &[call.pointer; 2]).next_id,
            Act::Wait => return self.wait(story, Some(call.stream)),
            Act::WaitForDevice => return self.wait(story, None),
        };
        let (queue, pointer) = (&mut self.queues[call.stream as usize].0, call.pointer);
        queue.extend(ids.clone().map(|id| Work::Kernel { id, pointer }));
        let wrong = ids.clone().find(|&id| id >= from);
        self.culprit = self.culprit.or(wrong.map(|id| (id, call.stream, pointer)));
        if call.marks_late {
            self.late_marks.push((call.tid, call.stream, ids.end - 1));
        } else {
            queue.push(Work::Mark(ids.end - 1));
        }
    }

    /// A wait that covers the culprit would not succeed, so it is not made.
    fn wait(&mut self, story: &mut Story, stream: Option<u32>) {
        let covers = |other| stream.is_none_or(|own| own == other);
        if !self.culprit.is_some_and(|(_, stream, _)| covers(stream)) {
            story.wait_for("cuStreamSynchronize", stream, story.next_id);
            for (_, (queue, done)) in (0..).zip(&mut self.queues).filter(|it| covers(it.0)) {
                *done = queue.len();
            }
        }
    }

    /// The culprit's stream stands at it; the others have gone `further` than was waited for.
    fn marks(&self, culprit: Work, further: usize) -> Vec<(u32, LaunchId, LaunchId)> {
        let id = |work: &Work| match work {
            Work::Mark(id) => Some(*id),
            Work::Kernel { .. } => None,
        };
        let mark = |(stream, (queue, done)): (u32, &(Vec<Work>, usize))| {
            let stop = queue.iter().position(|work| *work == culprit);
            let stop = stop.unwrap_or(queue.len().min(done + further));
            let finished = queue[..stop].iter().rev().find_map(id);
            (stream, finished.unwrap_or(0), queue.iter().filter_map(id).max().unwrap_or(0))
        };
        (0..).zip(&self.queues).skip(1).map(mark).collect()
    }
}

fn calls() -> impl Strategy<Value = Vec<Call>> {
    let act = prop_oneof![
        6 => Just(Act::Launch),
        1 => Just(Act::Replay),
        2 => Just(Act::Wait),
        1 => Just(Act::WaitForDevice),
    ];
    (1..=2u32, 1..=STREAMS).prop_flat_map(move |(threads, streams)| {
        let pointers = prop::sample::select(vec![X, X + 8, WILD]);
        let parts = (act.clone(), 1..=threads, 1..=streams, pointers, prop::bool::weighted(0.3));
        let call = |(act, tid, stream, pointer, marks_late)| Call { act, tid, stream, pointer, marks_late };
        prop::collection::vec(parts.prop_map(call), 6..16)
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_cause_is_always_a_candidate_and_nothing_else_is_certain(
        calls in calls(),
        from in 1..7u64,
        further in 0..12usize,
        (hangs, has_marks, has_dump) in any::<(bool, bool, bool)>(),
    ) {
        let (mut story, mut gpu) = (Story::new(), Gpu::default());
        for call in calls {
            gpu.run(&mut story, call, from);
        }
        let Some((id, stream, pointer)) = gpu.culprit else { return Ok(()) };
        story.by(3).on(stream).returning((!hangs).then_some(ILLEGAL_ADDRESS)).wait();
        if has_marks {
            story.marks(&gpu.marks(Work::Kernel { id, pointer }, further));
        }
        if has_dump && !hangs {
            story.dump(pointer, Blame::Warp);
        }

        let selection = &Selection::default();
        let trace = &Trace::open(story.close(), selection).unwrap();
        let answer = why(Pass { trace, selection, progress: &|_| {} }, &[Evidence::default()], Detail::Usual).unwrap();
        let finding = &answer.findings[0];
        prop_assert!(finding.launches.contains(&id), "it is #{}:\n{}", id, answer.to_text(Detail::Usual));
        prop_assert!(!finding.certain || finding.launches == [id], "{}", answer.to_text(Detail::Usual));
    }
}

//! Facts that are stored apart from their launch: GPU times, scans and ranges.

use cudatrace_trace::event::*;
use cudatrace_trace::read::Selection;

use crate::model::*;

fn span(id: LaunchId) -> GpuSpan {
    GpuSpan { start_ns: id * 7, end_ns: id * 9, source: TimeSource::Cupti }
}

#[test]
fn gpu_times_that_come_late_and_out_of_order_reach_their_launches() {
    let is_timed = |id: &LaunchId| !id.is_multiple_of(5);
    let time = |id| Item::Note(Note::bare(Body::GpuTime(GpuTime { id, span: span(id) })));
    let mut items = Vec::new();
    for first in [1, 3001] {
        items.extend(numbered(first..first + 3000));
        items.extend((first.max(2)..first + 3000).rev().filter(is_timed).map(time));
    }
    items.push(time(1));
    let plain = recording(&items);
    for form in [compacted(&plain), plain, log(&items).into()] {
        let found = read(form).unwrap();
        assert_eq!(found.len(), 6000);
        for launch in launches(&found) {
            assert_eq!(launch.gpu, Some(launch.id).filter(is_timed).map(span));
        }
    }
}

#[test]
fn scans_that_come_late_and_out_of_order_reach_their_launches_and_copies() {
    let buffer = |address| Buffer { address, bytes: 64, ..Buffer::default() };
    let scan =
        |id, copy, buffers| Item::Note(Note { next_id: 3001, ..Note::bare(Body::Scan(Scan { id, copy, buffers })) });
    let copy = Transfer { number: Some(7), ..Transfer::default() };
    let mut items = numbered(1..3001);
    items.push(Item::Note(Note { next_id: 3001, ..Note::bare(Body::Copy(copy)) }));
    items.push(scan(2990, Some(7), vec![buffer(7)]));
    items.extend((2..3001).rev().map(|id| scan(id, None, vec![buffer(id); id as usize % 3])));
    let plain = recording(&items);
    for form in [compacted(&plain), plain, log(&items).into()] {
        let found = read(form).unwrap();
        for launch in launches(&found) {
            assert_eq!(launch.buffers, (launch.id > 1).then(|| vec![buffer(launch.id); launch.id as usize % 3]));
        }
        let [Item::Note(last)] = &found[3000..] else { panic!("{:?}", &found[3000..]) };
        assert_eq!(last.body, Body::Copy(Transfer { buffer: Some(buffer(7)), ..copy }));
    }
}

/// `(` and `)` push and pop a thread's range, `[` and `]` start and end the process's, and `k`
/// launches. Each step is its thread, its sign and a one-letter name.
fn script(steps: &str) -> Vec<Item> {
    let mut next_id = 1;
    let items = (1..).zip(steps.split(' ')).map(|(time_ns, step)| {
        let (tid, sign, name) = (step[..1].parse().unwrap(), &step[1..2], &step[2..]);
        if sign == "k" {
            next_id += 1;
            let launch = Launched::numbered(next_id - 1);
            return Item::from(Launched { tid, time_ns, ..launch });
        }
        let range = Range {
            range: name.as_bytes()[0].into(),
            name: name.into(),
            edge: if "([".contains(sign) { Edge::Start } else { Edge::End },
            thread: "()".contains(sign),
        };
        Item::Note(Note { tid, time_ns, next_id, ..Note::bare(Body::Range(range)) })
    });
    items.collect()
}

#[test]
fn a_launch_is_inside_its_own_threads_ranges_and_the_processs() {
    // Thread 3 pushes nothing, and so works for the others.
    let items = script("1k 1(a 1k 1(b 1k 2(c 2k 2)c 2k 3k 1)b 1k 1)a 2[p 1k 1]p 2k");
    for form in [recording(&items), log(&items).into()] {
        let found = read(&form).unwrap();
        let labels = launches(&found).into_iter().map(|launch| launch.range.as_deref());
        let labels: String = labels.map(|label| label.unwrap_or("-")).collect();
        assert_eq!(labels, "-abc-bap-");
        for (name, kept) in [("a", &[2, 3, 6, 7][..]), ("c", &[4]), ("p", &[8])] {
            let selection = Selection { range: Some(name.to_owned()), ..Selection::default() };
            let found = read_path(stored(&form).path(), &selection).unwrap();
            assert_eq!(ids(&found), kept, "{name}");
        }
    }
}

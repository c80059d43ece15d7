//! Traces that the shim wrote on the stand-in driver, which every later version must read the same.
//!
//! Those of version 1 come from `test-programs/command/sample.c`. Never write them again: a new version of the
//! format gets samples of its own.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use cudatrace_trace::event::{Body, Event, Note, Stack};
use cudatrace_trace::json::Renderer;
use cudatrace_trace::read::{Selection, Trace};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::Value;

use crate::damage::cap_memory;
use crate::exercise;
use crate::model::*;
use crate::strategies::seeded;

pub fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples").join(name)
}

fn json_of(path: &Path) -> String {
    let (mut text, all) = (String::new(), Selection::default());
    let source = Trace::open(path, &all).unwrap().sources.remove(0);
    let (renderer, mut events) = (Renderer::new(&source.process), source.events(&all).unwrap());
    Renderer::process(&mut text, &source.process);
    let mut stacks = HashSet::new();
    let mut render = |event: Event<'_>| {
        if let Some(stack) = event.stack().filter(|stack| stacks.insert(stack.id)) {
            renderer.note(&mut text, &Note::bare(Body::Stack(Stack::clone(stack))));
        }
        renderer.event(&mut text, event);
    };
    while events.next(&mut render).is_some() {}
    text
}

/// Later versions may add fields. A failure in `name` or an argument's `type` alone is a change of
/// spelling, which is allowed: edit the expected line.
fn holds(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::Object(found), Value::Object(expected)) => {
            expected.iter().all(|(key, value)| found.get(key).is_some_and(|found| holds(found, value)))
        }
        (Value::Array(found), Value::Array(expected)) => {
            found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| holds(a, b))
        }
        _ => found == expected,
    }
}

/// A stack's line stands anywhere ahead of its first use, and a later version may find an earlier use.
fn stacks_first(json: &str) -> impl Iterator<Item = &str> {
    let (stacks, events): (Vec<_>, Vec<_>) = json.lines().partition(|line| line.starts_with(r#"{"type":"stack""#));
    stacks.into_iter().chain(events)
}

#[test]
fn the_recording_gives_the_json_that_it_first_gave() {
    let expected = fs::read_to_string(sample("v1-expected.jsonl")).unwrap();
    let parse = |line| serde_json::from_str(line).unwrap();
    for name in ["v1.ctrace", "v1-compacted.ctrace", "v1-expected.jsonl"] {
        let found = json_of(&sample(name));
        assert_eq!(found.lines().count(), expected.lines().count(), "{name}");
        for (found, expected) in stacks_first(&found).zip(stacks_first(&expected)) {
            let is_same = holds(&serde_json::from_str(found).unwrap(), &parse(expected));
            assert!(is_same, "{name}:\n{found}\n{expected}");
        }
    }
}

#[test]
fn every_form_holds_what_the_program_did() {
    for name in ["v1.ctrace", "v1-compacted.ctrace", "v1-live.jsonl"] {
        let items = read_path(&sample(name), &Selection::default()).unwrap();
        let all = launches(&items);
        // The numbers that the program gave to the launches that `keep` picks.
        let numbers = |keep: &dyn Fn(&Launched) -> bool| {
            let kept = all.iter().filter(|launch| keep(launch));
            Vec::from_iter(kept.map(|launch| launch.args.as_ref().unwrap()[0]))
        };
        for caller in [1, 2] {
            assert_eq!(numbers(&|it| it.args.as_ref().unwrap()[8] == caller), [1, 2, 3], "{name}");
        }
        assert_eq!(numbers(&|it| it.graph.is_some()), [10, 11, 10, 12, 12], "{name}");
        assert_eq!(numbers(&|it| it.range.as_deref() == Some("step")).len(), 5, "{name}");
        assert_eq!(numbers(&|it| it.captured), [20], "{name}");
        assert_eq!(numbers(&|it| it.status != Some(0)), [30], "{name}");
        assert_eq!((all.len(), losses(&items).len()), (13, 0), "{name}");
        let failed_loads = items.iter().filter(
            |item| matches!(item, Item::Note(note) if matches!(note.body, Body::Load(_)) && note.failure().is_some()),
        );
        assert_eq!(failed_loads.count(), 1, "{name}");
    }
}

/// `churn graphs 100` under `--keep 256K`: graphs of 50 kernels, then the three of one that was defined long before.
#[test]
fn version_2_has_entries_in_pieces() {
    let items = read_path(&sample("v2-keep.ctrace.zst"), &Selection::default()).unwrap();
    let all = launches(&items);
    let (churned, last) = all.split_at(all.len() - 4);
    let first_argument = |launch: &Launched| launch.args.as_ref().unwrap()[0];
    assert!(
        churned.len() >= 500 && churned.iter().map(|it| first_argument(it)).eq((1..=50).cycle().take(churned.len()))
    );
    assert_eq!(Vec::from_iter(last[..3].iter().map(|it| first_argument(it))), [1, 2, 3]);
    assert_eq!((last[3].id, losses(&items).len()), (100 * 51 + 10, 1));
}

/// `small_stack` with 40 kernels, where no thread could seal the chunk before the last.
#[test]
fn version_2_has_lanes_with_two_unsealed_chunks() {
    let items = read_path(&sample("v2-busy.ctrace.zst"), &Selection::default()).unwrap();
    assert_eq!((ids(&items), losses(&items).len()), (Vec::from_iter(1..=40), 0));
}

#[test]
fn a_cut_anywhere_is_reported_and_invents_nothing() {
    cap_memory();
    for name in ["v1.ctrace", "v1-compacted.ctrace"] {
        let bytes = fs::read(sample(name)).unwrap();
        let whole = ids(&read(&bytes).unwrap());
        // A lane's unused room is zeros, where one cut is like the next.
        for len in (64..bytes.len()).filter(|&len| bytes[len] != 0).step_by(3) {
            let found = read(&bytes[..len]).unwrap();
            assert!(!losses(&found).is_empty(), "{name}: {len}");
            assert!(ids(&found).iter().all(|id| whole.contains(id)), "{name}: {len}");
        }
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    /// Only the shim writes unsealed chunks, graphs and patches.
    #[test]
    fn no_flipped_bit_makes_a_reader_panic(flips in vec((any::<Index>(), 0..8_u8), 1..6), is_mended: bool) {
        cap_memory();
        let mut bytes = fs::read(sample("v1.ctrace")).unwrap();
        let used = bytes.chunks(64).enumerate().filter(|(_, part)| **part != [0; 64][..part.len()]);
        let used = Vec::from_iter(used.flat_map(|(at, part)| 64 * at..64 * at + part.len()));
        for (place, bit) in flips {
            bytes[*place.get(&used)] ^= 1 << bit;
        }
        if is_mended {
            exercise::mend_checksums(&mut bytes);
        }
        exercise::read(&bytes);
    }
}

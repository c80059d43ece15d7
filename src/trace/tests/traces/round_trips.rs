//! What is written is what is read, in every form.

use std::fs::{self, File};
use std::ops::ControlFlow;

use cudatrace_trace::amend::{append_note, compact, compact_while};
use cudatrace_trace::event::{Body, Note};
use cudatrace_trace::format::record::kind;
use cudatrace_trace::format::{BlockHeader, Encoder, block};
use cudatrace_trace::read::Selection;
use proptest::prelude::*;

use crate::model::*;
use crate::strategies::{items, seeded};

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn a_recording_reads_back(items in items(120)) {
        prop_assert_eq!(read(recording(&items)).unwrap(), items);
    }

    #[test]
    fn a_log_reads_back(items in items(60)) {
        prop_assert_eq!(read(log(&items)).unwrap(), items);
    }

    #[test]
    fn compaction_keeps_every_event(items in items(120)) {
        let once = compacted(&recording(&items));
        prop_assert_eq!(&read(&once).unwrap(), &items);
        prop_assert_eq!(read(compacted(&once)).unwrap(), items);
    }

    #[test]
    fn launches_written_in_any_order_are_read_by_id(
        order in Just(Vec::from_iter(1..40_u64)).prop_shuffle()
    ) {
        let shuffled = numbered(order);
        prop_assert_eq!(read(recording(&shuffled)).unwrap(), numbered(1..40));
        prop_assert_eq!(read(log(&shuffled)).unwrap(), numbered(1..40));
    }
}

#[test]
fn a_recording_of_several_packs_shrinks_and_stays_whole() {
    let items = numbered(1..120_000);
    let plain = recording(&items);
    let packed = compacted(&plain);
    assert!(plain.len() > 2 << 20 && packed.len() < plain.len() / 2);
    assert!(read(packed).unwrap() == items);
}

#[test]
fn compaction_shows_no_second_file_and_can_be_stopped_half_way() {
    let mut bytes = recording(&[]);
    let mut chunk = Encoder::new(vec![0; 1 << 20]);
    chunk.plain(kind::VOID, &(), &vec![0; (1 << 20) - 4]);
    for sequence in 0..40 {
        bytes.extend(BlockHeader { sequence, ..BlockHeader::new(block::SEALED) }.frame(chunk.records()));
    }
    let (folder, bytes) = (tempfile::tempdir().unwrap(), with_length(bytes));
    let path = folder.path().join("long.ctrace");
    fs::write(&path, &bytes).unwrap();
    let files = || folder.path().read_dir().unwrap().count();
    let compact_up_to = |most: f64| {
        let mut shares = Vec::new();
        let outcome = compact_while(&path, &mut |share| {
            assert_eq!(files(), 1, "a kill would leave another");
            shares.push(share);
            if share > most { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        assert!(shares.len() > 1 && shares.is_sorted() && files() == 1, "{shares:?}");
        (outcome.map_err(|error| error.kind()), shares.last() == Some(&1.0))
    };
    assert_eq!(compact_up_to(0.5), (Err(std::io::ErrorKind::Interrupted), false));
    assert!(fs::read(&path).unwrap() == bytes);
    assert_eq!(compact_up_to(1.0), (Ok(()), true));
    assert!(path.metadata().unwrap().len() < 1 << 20);
}

#[test]
fn a_note_added_after_compaction_is_read_last() {
    let mut items = numbered(1..4);
    let file = stored(compacted(&recording(&items)));
    let note = Note::bare(Body::Fault(Box::default()));
    append_note(file.path(), &note).unwrap();
    items.push(Item::Note(note));
    assert_eq!(read_path(file.path(), &Selection::default()).unwrap(), items);
}

#[test]
fn a_running_process_keeps_its_file() {
    let bytes = recording(&numbered(1..4));
    let file = stored(&bytes);
    let held = File::open(&file).unwrap();
    held.lock().unwrap();
    let error = compact(file.path()).unwrap_err();
    assert!(error.to_string().contains("running"), "{error}");
    assert_eq!(fs::read(file).unwrap(), bytes);
}

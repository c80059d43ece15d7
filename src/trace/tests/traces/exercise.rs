//! Does everything that a reader does with a file of any content. The fuzzers share it.

use std::io::Write;

use cudatrace_trace::format::{BLOCK_MAGIC, BlockHeader, block};
use cudatrace_trace::json::Renderer;
use cudatrace_trace::names::Filter;
use cudatrace_trace::read::{RunChoice, Selection, Trace};
use cudatrace_trace::settings::NameStyle;
use cudatrace_trace::snapshot::Snapshot;
use cudatrace_trace::text;
use zerocopy::{FromBytes, IntoBytes};

/// Replays can make a small file stand for any number of launches, which is no hang.
const MOST_EVENTS: usize = 100_000;

/// Whatever opens has all the bytes that it claims, or says that it is damaged.
pub fn read_snapshot(bytes: &[u8]) {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let Ok(snapshot) = Snapshot::open(file.path(), 64 << 20) else { return };
    let _ = snapshot.image();
    let left = snapshot.result().into_iter().flat_map(|after| after.regions.iter().chain(&after.variables));
    for blob in snapshot.before.regions.iter().map(|it| &it.contents).chain(left) {
        let read: Result<u64, _> = snapshot.chunks(blob).map(|chunk| chunk.map(|(_, it)| it.len() as u64)).sum();
        assert!(read.ok().is_none_or(|bytes| bytes == blob.bytes));
    }
}

/// An error is a fine outcome; a panic, a hang or a forged line is not.
pub fn read(bytes: &[u8]) {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let whole = Selection { run: RunChoice::All, ..Selection::default() };
    let narrow = Selection { kernel: Filter::parse("a"), range: Some("e".to_owned()), ..whole.clone() };
    let Ok(trace) = Trace::open(file.path(), &whole) else {
        return;
    };
    let mut lines = String::new();
    for source in &trace.sources {
        let renderer = Renderer::new(&source.process);
        let part = source.survey(1 << 20).ok().flatten().map(|survey| {
            let early = Selection { until_ns: Some(1 << 30), ..whole.clone() };
            source.events_around(&survey, survey.excerpt(&[3..=4], &early), &whole)
        });
        if let Some(mut events) = part {
            (0..MOST_EVENTS).find(|_| !events.advance());
        }
        let Ok(mut events) = source.events(&narrow) else {
            continue;
        };
        for _ in 0..MOST_EVENTS {
            if !events.advance_any() {
                break;
            }
            events.is_selected();
            lines.clear();
            let visited = events.with(|event| {
                text::write_event(&mut lines, &source.process, event, NameStyle::Short);
                assert_eq!(lines.matches(char::is_control).count(), 1, "{lines:?}");
                renderer.event(&mut lines, event);
            });
            assert!(visited.is_some());
            assert_eq!(lines.matches('\n').count(), 2, "{lines:?}");
        }
        assert!((0.0..=1.0).contains(&events.progress()));
    }
}

/// Gives every block that has a checksum the right one.
pub fn mend_checksums(bytes: &mut [u8]) {
    for at in (0..bytes.len()).step_by(8).rev() {
        let Ok((mut header, rest)) = BlockHeader::read_from_prefix(&bytes[at..]) else {
            continue;
        };
        if header.magic == BLOCK_MAGIC
            && header.kind != block::LANE
            && let Some(payload) = rest.get(..header.used as usize)
        {
            header.checksum = header.checksum_with(payload);
            header.write_to_prefix(&mut bytes[at..]).unwrap();
        }
    }
}

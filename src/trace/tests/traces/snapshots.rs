//! Snapshots that the tests write, damaged ones, and the frozen one of version 1.

use std::fs;
use std::path::Path;

use cudatrace_trace::event::Dtype;
use cudatrace_trace::snapshot::{After, Before, Blob, CHUNK_BYTES, DEFAULT_LIMIT, Error, Region, Snapshot, Writer};
use proptest::prelude::*;

use crate::exercise;

/// Each buffer is reversed by the launch. `edit` has its way with the description.
fn written(buffers: &[Vec<u8>], edit: impl FnOnce(&mut Before)) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = Writer::new(file.reopen().unwrap()).unwrap();
    let mut before = Before { id: 38, process: "node-1".to_owned(), grid: [4, 2, 1], ..Before::default() };
    before.image = Some(writer.blob_of(b".version 8.1").unwrap());
    for (at, bytes) in (1..).zip(buffers) {
        let contents = writer.blob_of(bytes).unwrap();
        before.regions.push(Region { address: at << 32, dtype: Some(Dtype::HALF), contents, ..Region::default() });
    }
    edit(&mut before);
    writer.before(&before).unwrap();
    let regions = buffers.iter().map(|it| writer.blob_of(&reversed(it)).unwrap()).collect();
    writer.after(&After { regions, ..After::default() }).unwrap();
    fs::read(file).unwrap()
}

fn reversed(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().rev().copied().collect()
}

fn open(bytes: &[u8]) -> Result<Snapshot, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Snapshot::open(file.path(), DEFAULT_LIMIT)
}

fn contents(snapshot: &Snapshot, blob: &Blob) -> Vec<u8> {
    snapshot.chunks(blob).flat_map(|chunk| chunk.unwrap().1).collect()
}

fn buffers() -> impl Strategy<Value = Vec<Vec<u8>>> {
    let repeats = prop_oneof![4 => Just(1), 1 => Just(CHUNK_BYTES / 16)];
    let buffer = (prop::collection::vec(any::<u8>(), 1..40), repeats).prop_map(|(part, times)| part.repeat(times));
    prop::collection::vec(buffer, 0..3)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn what_is_written_is_read(buffers in buffers()) {
        let snapshot = open(&written(&buffers, |_| {})).unwrap();
        prop_assert_eq!(snapshot.before.regions.len(), buffers.len());
        for (at, bytes) in buffers.iter().enumerate() {
            prop_assert!(&contents(&snapshot, &snapshot.before.regions[at].contents) == bytes);
            prop_assert!(contents(&snapshot, &snapshot.result().unwrap().regions[at]) == reversed(bytes));
        }
    }

    #[test]
    fn any_description_is_refused_or_safe_to_read(address: u64, bytes: u64, chunks in prop::collection::vec(0..5_u32, 0..3)) {
        let contents = Blob { bytes: bytes >> (bytes % 64), chunks };
        exercise::read_snapshot(&written(&[vec![1, 2], vec![3]], |before| {
            before.regions[1] = Region { address, contents, ..Region::default() };
        }));
    }
}

#[test]
fn every_cut_and_every_changed_byte_is_noticed() {
    let whole = written(&[vec![1, 2, 3, 4]], |_| {});
    for at in 0..whole.len() {
        let mut changed = whole.clone();
        changed[at] ^= 1 << (at % 8);
        assert!(open(&whole[..at]).is_err() && open(&changed).is_err(), "byte {at}");
    }
}

#[test]
fn equal_chunks_are_stored_once_and_a_huge_claim_is_refused() {
    let noise =
        Vec::from_iter((0..CHUNK_BYTES as u64).map(|at| twox_hash::XxHash3_64::oneshot(&at.to_le_bytes()) as u8));
    assert!(written(&[noise.repeat(3), noise], |_| {}).len() < 2 * CHUNK_BYTES + 4096);
    let huge = written(&[vec![0; CHUNK_BYTES]], |before| {
        before.regions[0].contents = Blob { bytes: 1 << 40, chunks: vec![1; 1 << 20] };
    });
    assert!(matches!(open(&huge), Err(Error::TooLarge { .. })));
}

#[test]
fn the_frozen_snapshot_of_version_1_opens_whole() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/v1.cusnap");
    let snapshot = Snapshot::open(&path, DEFAULT_LIMIT).unwrap();
    let (before, after) = (&snapshot.before, snapshot.result().unwrap());
    assert_eq!((before.id, before.grid, before.block), (2, [4, 1, 1], [256, 1, 1]));
    assert_eq!((before.kernel.symbol.as_deref(), before.args.len()), (Some("_Z5applyPf5Inputf"), 36));
    assert!(snapshot.image().unwrap().unwrap().starts_with(b".version 8.1"));
    let floats =
        |blob| Vec::from_iter(contents(&snapshot, blob).as_chunks().0.iter().map(|it| f32::from_le_bytes(*it)));
    let sums = |launches: f32| Vec::from_iter((0..1000).map(|it| launches * (2.0 * it as f32 + 0.5)));
    assert_eq!((floats(&before.regions[0].contents), floats(&after.regions[0])), (sums(1.0), sums(2.0)));
    assert_eq!((&*before.variables[0].name, floats(&after.variables[0])), ("state", vec![2.0, 2.0, 0.0, 0.0]));
}

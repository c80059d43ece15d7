//! A cut or damaged recording gives up what is readable, and says where the rest went.

use std::fs;
use std::io::Read;
use std::ops::Range;

use cudatrace_trace::amend::compact;
use cudatrace_trace::event::LossKind;
use cudatrace_trace::format::record::{self, kind};
use cudatrace_trace::format::{BlockHeader, Encoder, FileHeader, MAX_BLOCK_LEN, Stamp, VERSION, block, flag};
use cudatrace_trace::read::{Cause, Selection, Trace};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use zerocopy::FromBytes;

use crate::exercise;
use crate::model::*;
use crate::strategies::{items, seeded};

const HEADER_LEN: usize = size_of::<FileHeader>();

/// Makes an allocation that is sized by a damaged field abort the tests.
pub fn cap_memory() {
    let limit = libc::rlimit { rlim_cur: 2 << 30, rlim_max: 2 << 30 };
    // SAFETY: `limit` is live.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
}

/// Each block's header, and where that and its payload lie.
fn blocks(bytes: &[u8]) -> Vec<(BlockHeader, Range<usize>)> {
    let (mut found, mut at) = (Vec::new(), HEADER_LEN);
    while let Ok((header, _)) = BlockHeader::read_from_prefix(&bytes[at..]) {
        let payload = at + size_of::<BlockHeader>();
        found.push((header, at..payload + header.used as usize));
        at = payload + header.span as usize;
    }
    found
}

fn chunks(bytes: &[u8]) -> Vec<Range<usize>> {
    let blocks = blocks(bytes).into_iter();
    let sealed = blocks.filter(|(header, _)| header.kind == block::SEALED);
    sealed.map(|(_, place)| place).collect()
}

fn says_where(items: &[Item]) -> bool {
    let mut losses = losses(items).into_iter();
    losses.any(|loss| loss.kind == LossKind::Damaged && loss.reason.contains("byte "))
}

#[test]
fn a_cut_at_any_byte_leaves_every_whole_launch() {
    cap_memory();
    let items = numbered(1..=20);
    let whole = recording(&items);
    let record_len = whole.len() - recording(&items[..18]).len();
    let (record_len, end) = (record_len / 2, chunks(&whole)[0].end);
    for len in 4..whole.len() {
        let found = match read(&whole[..len]) {
            Err(error) if len < HEADER_LEN => {
                assert!(matches!(error.cause, Cause::CutHeader), "{len}: {error}");
                continue;
            }
            found => found.unwrap(),
        };
        let cut = end.saturating_sub(len).div_ceil(record_len).min(items.len());
        assert_eq!(launches(&found), launches(&items[..20 - cut]), "{len}");
        let mut reasons = losses(&found).into_iter().map(|loss| &loss.reason);
        let place = format!("cut off at byte {len} ");
        assert!(reasons.any(|reason| reason.contains(&place)), "{len}");
    }
}

#[test]
fn a_cut_in_a_compacted_recording_leaves_a_true_beginning() {
    cap_memory();
    let items = numbered(1..=20_000);
    let whole = compacted(&recording(&items));
    let mut most = 0;
    for len in (HEADER_LEN..whole.len()).step_by(whole.len() / 20) {
        let found = read(&whole[..len]).unwrap();
        let kept = launches(&found);
        assert!(kept == launches(&items[..kept.len()]) && kept.len() >= most);
        assert!(says_where(&found), "{len}");
        most = kept.len();
    }
    assert!(most > items.len() / 2, "{most}");
}

#[test]
fn a_flipped_bit_costs_only_its_own_chunk() {
    cap_memory();
    // Nearly 32 KB of arguments leave room for two launches in a chunk.
    let large = |id| {
        let mut launch = Launched::numbered(id);
        launch.kernel.layout.as_mut().unwrap().params[0].size = 30_000;
        launch.args = Some(vec![id as u8; 30_000]);
        Item::from(launch)
    };
    let items: Vec<_> = (1..=8).map(large).collect();
    let whole = recording(&items);
    assert_eq!(chunks(&whole).len(), 4);
    for (index, chunk) in chunks(&whole).into_iter().enumerate() {
        let mut others = launches(&items);
        others.drain(2 * index..2 * index + 2);
        let header_bits = 0..8 * size_of::<BlockHeader>();
        for bit in header_bits.chain((400..8 * chunk.len()).step_by(40_001)) {
            let mut bytes = whole.clone();
            bytes[chunk.start + bit / 8] ^= 1 << (bit % 8);
            let found = read(bytes).unwrap();
            let place = format!("bit {bit} of chunk {index}: {:?} {:?}", ids(&found), losses(&found));
            assert!(launches(&found) == others && says_where(&found), "{place}");
        }
    }
}

#[test]
fn a_flipped_bit_in_the_dictionary_costs_no_launch() {
    cap_memory();
    let whole = recording(&numbered(1..=3));
    for (_, place) in blocks(&whole).iter().filter(|(header, _)| header.kind == block::DICTIONARY) {
        for bit in (0..8 * place.len()).filter(|bit| *bit < 200 || bit % 29 == 0) {
            let mut bytes = whole.clone();
            bytes[place.start + bit / 8] ^= 1 << (bit % 8);
            let found = read(bytes).unwrap();
            assert_eq!(ids(&found), [1, 2, 3], "bit {bit} of {place:?}");
            assert!(says_where(&found), "bit {bit} of {place:?}");
        }
    }
}

#[test]
fn compaction_hides_no_missing_chunk() {
    let whole = recording(&numbered(1..10_000));
    for gone in &chunks(&whole)[..2] {
        let rest = &whole[gone.end.next_multiple_of(8)..];
        let bytes = with_length([&whole[..gone.start], rest].concat());
        let (before, after) = (read(&bytes).unwrap(), read(compacted(&bytes)).unwrap());
        assert!(says_where(&before) && says_where(&after));
        assert_eq!(ids(&after), ids(&before));
    }
}

#[test]
fn a_damaged_file_is_not_compacted() {
    let mut bytes = recording(&numbered(1..100));
    let last = chunks(&bytes)[0].end - 1;
    bytes[last] ^= 1;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.ctrace");
    fs::write(&path, &bytes).unwrap();
    let error = compact(&path).unwrap_err();
    assert!(error.to_string().contains("damaged"), "{error}");
    assert_eq!(fs::read(path).unwrap(), bytes);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_newer_version_is_refused_by_name() {
    let mut bytes = recording(&numbered(1..3));
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("old.ctrace"), &bytes).unwrap();
    bytes[std::mem::offset_of!(FileHeader, version)] = VERSION as u8 + 1;
    fs::write(folder.path().join("new.ctrace"), &bytes).unwrap();
    let error = Trace::open(folder.path(), &Selection::default()).unwrap_err();
    let (message, version) = (error.to_string(), format!("version {}", VERSION + 1));
    assert!(message.contains("new.ctrace") && message.contains(&version), "{message}");
}

/// A file with a chunk of `records` in each of many lanes.
fn lanes_of(records: &[u8], flags: u8, count: u32) -> Vec<u8> {
    let chunk = |lane| BlockHeader { lane, flags, ..BlockHeader::new(block::SEALED) }.frame(records);
    with_length(recording(&[]).into_iter().chain((1..=count).flat_map(chunk)).collect())
}

#[test]
fn small_chunks_cannot_claim_much_memory() {
    cap_memory();
    let mut chunk = Encoder::new(vec![0; 256]);
    chunk.anchor(1, 1, 0, 1.0);
    chunk.plain(kind::SHAPE, &record::Shape { slot: u16::MAX, ..Default::default() }, &[]);
    chunk.timed(kind::LAUNCH, u16::MAX, Stamp::default(), 0);
    assert_eq!(read(lanes_of(chunk.records(), 0, 1000)).unwrap().len(), 1000);

    let zeros = std::io::repeat(0).take(MAX_BLOCK_LEN as u64 - 256);
    let bomb = zstd::encode_all(chunk.records().chain(zeros), 1).unwrap();
    let found = read(lanes_of(&bomb, flag::ZSTD, 16)).unwrap();
    assert_eq!(losses(&found).len(), 16);
}

/// Values that lengths, counts and ids go wrong with.
fn field() -> impl Strategy<Value = Vec<u8>> {
    let edges = vec![0, 1, 0xffff, 1 << 27, 1 << 31, u32::MAX.into(), u64::MAX];
    let value = prop_oneof![select(edges), 0..64_u64, any::<u64>()];
    (value, select(vec![1, 2, 4, 8])).prop_map(|(value, len)| value.to_le_bytes()[..len].to_vec())
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn no_field_makes_a_reader_panic(
        items in items(12),
        changes in vec((any::<Index>(), field()), 1..8),
        is_mended: bool,
    ) {
        cap_memory();
        let mut bytes = recording(&items);
        for (place, field) in changes {
            let at = place.index(bytes.len() / field.len()) * field.len();
            bytes[at..at + field.len()].copy_from_slice(&field);
        }
        if is_mended {
            exercise::mend_checksums(&mut bytes);
        }
        exercise::read(&bytes);
    }
}

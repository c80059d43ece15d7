//! A snapshot, with its checksums made right so that the fuzzer gets past them.
#![no_main]

#[allow(dead_code)]
#[path = "../../tests/traces/exercise.rs"]
mod exercise;

use cudatrace_trace::snapshot::{Header, Record};
use zerocopy::{FromBytes, IntoBytes};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    exercise::read_snapshot(bytes);
    let mut sealed = Header::new(bytes.len() as u64).as_bytes().to_vec();
    let mut rest = bytes.get(sealed.len()..).unwrap_or_default();
    while let Ok((record, after)) = Record::read_from_prefix(rest) {
        let (frame, after) = after.split_at(after.len().min(record.stored as usize));
        sealed.extend([Record { checksum: record.checksum_with(frame), ..record }.as_bytes(), frame].concat());
        rest = after;
    }
    exercise::read_snapshot(&sealed);
});

//! A process's file. Most inputs get their checksums mended, to reach the code behind them.
#![no_main]

#[path = "../../tests/traces/exercise.rs"]
mod exercise;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut bytes = bytes.to_vec();
    if bytes.len() % 4 != 1 {
        exercise::mend_checksums(&mut bytes);
    }
    exercise::read(&bytes);
});

//! PTX text.
#![no_main]

#[allow(dead_code)]
#[path = "../../tests/images/exercise.rs"]
mod exercise;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if bytes.windows(8).any(|word| word == b".version") {
        exercise::image(bytes)
    }
});

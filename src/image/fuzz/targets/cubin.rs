//! Bare cubins.
#![no_main]

#[allow(dead_code)]
#[path = "../../tests/images/exercise.rs"]
mod exercise;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if bytes.starts_with(b"\x7fELF") {
        exercise::image(bytes)
    }
});

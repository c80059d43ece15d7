//! Fatbins, alone or in an object or archive.
#![no_main]

#[allow(dead_code)]
#[path = "../../tests/images/exercise.rs"]
mod exercise;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| { exercise::image(bytes) });

//! Kernel symbols.
#![no_main]

#[allow(dead_code)]
#[path = "../../tests/images/exercise.rs"]
mod exercise;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| { exercise::name(&String::from_utf8_lossy(bytes)) });

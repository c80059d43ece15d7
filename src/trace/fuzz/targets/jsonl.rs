//! A JSON Lines log.
#![no_main]

#[allow(dead_code)]
#[path = "../../tests/traces/exercise.rs"]
mod exercise;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| exercise::read(bytes));

//! NCCL's calls: recording them on a stand-in NCCL, matching them across ranks, and their profile.

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code, reason = "the tests of `why` use the rest")]
#[path = "../why/answer.rs"]
mod answer;
mod disagreements;
mod gaps;
mod job;
mod profile;
mod recorded;
mod recording;
mod waits;

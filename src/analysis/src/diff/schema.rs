//! What a comparison of two runs holds. The field names are those of `diff --json`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::changes::{Change, FirstDivergence, Kind, Summary};
use super::environment::Difference;
use super::time::TimeChange;
use super::verdict::{Caveat, Verdict};

#[derive(Debug, Serialize)]
pub struct Diff {
    pub verdict: Verdict,
    /// The words of the conditions that failed.
    pub failed: Vec<&'static str>,
    pub(super) caveats: Vec<Caveat>,
    pub(super) a: Side,
    pub(super) b: Side,
    pub(super) environment: Vec<Difference>,
    pub(super) aligned: bool,
    pub(super) summary: Summary,
    pub(super) first_divergence: Option<FirstDivergence>,
    pub(super) changes: Vec<Change>,
    pub(super) time: Option<TimeChange>,
    #[serde(skip)]
    pub(super) launches_by_kind: BTreeMap<Kind, u64>,
    #[serde(skip)]
    pub(super) factors: BTreeMap<Kind, f64>,
    #[serde(skip)]
    pub(super) knows_environment: bool,
    #[serde(skip)]
    pub(super) is_gated: bool,
    /// The flags that narrowed both traces.
    #[serde(skip)]
    pub(super) narrowing: Option<String>,
    /// What "no change" is said of.
    #[serde(skip)]
    pub(super) compared: Vec<&'static str>,
    /// How many launches had their results compared, if both runs were scanned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) data_compared: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct Side {
    /// Of its first process that launched anything.
    pub argv: Vec<String>,
    pub processes: usize,
    pub launches: u64,
    /// Those of the launches that graph replays made.
    pub launches_in_graphs: u64,
    pub kernels: usize,
    /// Fewer than `kernels` where one name has several compilations.
    #[serde(skip)]
    pub names: usize,
    /// The words that only this side's kernel names have, the most launched first.
    #[serde(skip)]
    pub own_words: Vec<(String, u64)>,
}

//! `--fail-on`: which differences count.

use std::str::FromStr;

use super::changes::Kind;
use super::schema::Diff;
use super::trust::Trust;

/// GPU times differ a little between any two runs.
const DEFAULT_TIME_GROWTH: Growth = Growth::Percent(5.0);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    /// A change of any kind.
    Any,
    Kind(Kind),
    Environment,
    Launches(Growth),
    /// Of the sum of the kernels' GPU times.
    Time(Growth),
}

/// The most that is allowed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Growth {
    Amount(u64),
    Percent(f64),
}

impl Growth {
    fn percent(text: &str) -> Option<Self> {
        let percent: f64 = text.strip_suffix('%')?.trim().parse().ok()?;
        (percent.is_finite() && percent >= 0.0).then_some(Self::Percent(percent))
    }

    fn is_exceeded(self, a: u64, b: u64) -> bool {
        let growth = b.saturating_sub(a);
        match self {
            Self::Amount(most) => growth > most,
            Self::Percent(most) => 100.0 * growth as f64 > most * a as f64,
        }
    }
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_lowercase();
        let (word, limit) = match text.split_once('=') {
            Some((word, limit)) => (word.trim(), Some(limit.trim())),
            None => (text.trim(), None),
        };
        let kind = Kind::ALL.into_iter().find(|kind| kind.word() == word);
        match (word, limit, kind) {
            (_, None, Some(kind)) => Ok(Self::Kind(kind)),
            ("any", None, _) => Ok(Self::Any),
            ("environment", None, _) => Ok(Self::Environment),
            ("launches", None, _) => Ok(Self::Launches(Growth::Amount(0))),
            ("launches", Some(limit), _) => (limit.parse().ok().map(Growth::Amount))
                .or(Growth::percent(limit))
                .map(Self::Launches)
                .ok_or("the growth to allow is a count or a share, as in launches=10 or launches=2%".into()),
            ("time", None, _) => Ok(Self::Time(DEFAULT_TIME_GROWTH)),
            ("time", Some(limit), _) => {
                Growth::percent(limit).map(Self::Time).ok_or("the growth to allow is a share, as in time=5%".into())
            }
            _ => Err(format!(
                "expected any, {}, environment, launches[=N|N%] or time[=N%]",
                Kind::ALL.map(Kind::word).join(", ")
            )),
        }
    }
}

impl Condition {
    /// The words of what failed, or why that cannot be told.
    pub(super) fn judge(self, diff: &Diff, trust: &Trust) -> Result<Vec<&'static str>, String> {
        let failed_if = |holds: bool, word| Ok(if holds { vec![word] } else { Vec::new() });
        let unknown = |word: &str, why: &str| Err(format!("--fail-on {word} cannot be judged: {why}"));
        let is_certain = |kind: &Kind| diff.launches_by_kind.contains_key(kind) && !trust.explains(*kind);
        match self {
            Self::Any if !diff.aligned && trust.has_holes == [false; 2] => Ok(vec!["any"]),
            Self::Any => Ok(Kind::ALL.into_iter().filter(is_certain).map(Kind::word).collect()),
            Self::Kind(kind) if is_certain(&kind) => Ok(vec![kind.word()]),
            Self::Kind(kind) if !diff.aligned => unknown(kind.word(), "the launches were not aligned"),
            Self::Kind(Kind::Data) if diff.data_compared.is_none() => unknown("data", "record both runs with --scan"),
            Self::Kind(Kind::Data) if !trust.is_fully_scanned => unknown("data", "some results were not scanned"),
            Self::Kind(Kind::Scalar) if trust.coverage.without_values > 0 => {
                unknown("scalar", "arguments' values were not recorded")
            }
            Self::Kind(Kind::Struct) if trust.coverage.without_opaques > 0 => {
                unknown("struct", "arguments' values were not recorded")
            }
            Self::Kind(kind @ (Kind::Code | Kind::Registers)) if trust.coverage.without_code > 0 => {
                unknown(kind.word(), "the machine code of some kernels is unknown")
            }
            Self::Kind(Kind::Process | Kind::Removed | Kind::Added) => Ok(Vec::new()),
            Self::Kind(kind) if trust.coverage.may_hide_pairs(&diff.summary) => {
                unknown(kind.word(), "some launches may have partners that were not found")
            }
            Self::Kind(_) => Ok(Vec::new()),
            Self::Environment if !trust.knows_environment => unknown("environment", "a trace does not record it"),
            Self::Environment => failed_if(!diff.environment.is_empty(), "environment"),
            Self::Launches(_) if !trust.is_whole => unknown("launches", "launches are missing"),
            Self::Launches(most) => failed_if(most.is_exceeded(diff.a.launches, diff.b.launches), "launches"),
            Self::Time(most) => match &diff.time {
                Some(time) if trust.is_whole && trust.is_fully_timed => {
                    failed_if(most.is_exceeded(time.a.kernel_total_ns, time.b.kernel_total_ns), "time")
                }
                Some(_) => unknown("time", "the two sides' times do not cover the same"),
                None => unknown("time", "record both runs with --timing"),
            },
        }
    }
}

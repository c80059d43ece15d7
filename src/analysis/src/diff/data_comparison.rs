//! Gathers what the data of each pair of processes show, and puts that into the comparison.

use cudatrace_trace::event::LaunchId;
use cudatrace_trace::read::Error;

use super::changes::{Change, DataCause, FirstDivergence, Kind};
use super::data;
use super::process::ProcessLaunches;
use super::schema::Diff;
use super::verdict::Caveat;
use crate::pass::Pass;
use crate::stacks::Symbolizer;

#[derive(Default)]
pub struct DataComparison {
    /// One for each pair of processes whose results part.
    changes: Vec<Change>,
    guess: Option<String>,
    compared: Option<u64>,
    symbolizer: Symbolizer,
}

impl DataComparison {
    pub fn add(
        &mut self,
        passes: [Pass<'_>; 2],
        pair: [&ProcessLaunches; 2],
        ids: &[[LaunchId; 2]],
        rank: Option<u32>,
    ) -> Result<(), Error> {
        let [Some(a), Some(b)] = pair.map(|process| process.scans.as_ref()) else { return Ok(()) };
        let (parting, sides) = (data::follow([a, b], ids), [0, 1].map(|side| (passes[side], pair[side].index)));
        *self.compared.get_or_insert(0) += parting.compared;
        self.changes.extend(data::explain(&parting, sides, rank, &mut self.symbolizer)?);
        if self.changes.is_empty() && self.guess.is_none() {
            self.guess = data::describe_guess(&parting, sides[0], &mut self.symbolizer)?;
        }
        Ok(())
    }

    pub fn add_to(mut self, diff: &mut Diff) {
        diff.data_compared = self.compared;
        // One rank's difference comes to all the others.
        let order = |it: &Change| it.data.as_ref().map(|data| (data.cause == DataCause::Collective, data.next_id));
        self.changes.sort_by_key(order);
        let Some((first, (_, id))) = self.changes.first().and_then(|first| Some((first, order(first)?))) else {
            return diff.caveats.extend(self.guess.map(Caveat::note));
        };
        diff.launches_by_kind.insert(Kind::Data, self.changes.iter().map(|change| change.count).sum());
        // A change of the launch itself is explained with its result.
        if diff.first_divergence.as_ref().is_none_or(|other| other.location.a.or(other.location.b) >= Some(id)) {
            let (kernel, location, origin) = (first.kernel.clone(), first.launches[0], first.origin.clone());
            diff.first_divergence =
                Some(FirstDivergence { kind: Kind::Data, kernel, location, origin, change: first.clone() });
        }
        diff.changes.append(&mut self.changes);
    }
}

//! Compares the data of two scanned runs: the first launch whose result differs, and why it does.

mod arguments;
mod follow;
mod found;
mod scans;
mod sharing;

use cudatrace_trace::event::{Direction, LaunchId};
use cudatrace_trace::read::Error;

use super::changes::{Change, DataCause, DataFacts, KernelName, Kind, Location};
use super::origin::Origin;
use crate::findings::OwnedLaunch;
use crate::fmt::counted;
use crate::pass::Pass;
use crate::stacks::{Symbolizer, called_operator};
use crate::usage::step_of;
use arguments::Weight;
pub use follow::{Parting, follow};
use found::Found;
pub use scans::Scans;

const MOST_ARGUMENTS: usize = 4;

/// Parts of the names of operators that PyTorch documents as not deterministic on a GPU.
const NOT_DETERMINISTIC: [&str; 17] = [
    "index_add",
    "index_copy",
    "index_put",
    "index_reduce",
    "scatter",
    "put_",
    "bincount",
    "histc",
    "cumsum",
    "embedding_",
    "attention_backward",
    "convolution_backward",
    "pool",
    "upsample",
    "grid_sampler",
    "_pad",
    "ctc_loss",
];

/// `sides` are each run's pass and process.
pub fn explain(
    parting: &Parting,
    sides: [(Pass<'_>, usize); 2],
    rank: Option<u32>,
    symbolizer: &mut Symbolizer,
) -> Result<Option<Change>, Error> {
    let Some((root, result)) = parting.confirmed else { return Ok(None) };
    let [Some(a), Some(reached)] = Found::read(sides[0].0, sides[0].1, [root.subjects[0], result.subjects[0]])? else {
        return Ok(None);
    };
    let [Some(b)] = Found::read(sides[1].0, sides[1].1, [root.subjects[1]])? else { return Ok(None) };
    let buffer = a.buffer_at(root.address).map_or("a buffer", |it| a.name_of(it)).to_owned();
    let mut reasons = match a.work.launch.as_ref().zip(b.work.launch.as_ref()) {
        Some((own, other)) => of_launches([(own, &a), (other, &b)]),
        None if a.direction == Some(Direction::DeviceToHost) => Reasons::new(
            DataCause::Unscanned,
            false,
            "which took different bytes to the host; no scanned launch explains that",
        ),
        None => Reasons::new(DataCause::Host, true, "which brought different bytes from the host"),
    };
    let later = Some(parting.differing)
        .filter(|&count| count > 1)
        .map(|count| format!("; the results of {} differ in all", counted(count, "launch")));
    reasons.evidence.push(format!("the difference is in {buffer}{}", later.unwrap_or_default()));
    if root.subjects != result.subjects && a.work.launch.is_some() {
        let which = if reached.work.launch.is_some() { "a result of a known type" } else { "the host" };
        reasons.evidence.push(format!("it reached {which} in {}", reached.work.title(symbolizer)));
    }
    if root.is_over_other_bytes {
        reasons
            .evidence
            .push("what it wrote over differed too, so the cause may be bytes that nothing has written".to_owned());
    }
    if root.is_shared {
        reasons.evidence.push(
            "other streams, or branches of its graph, use that buffer too, so the difference may be their work"
                .to_owned(),
        );
    }
    let step = step_of(sides[0].0, sides[0].1, a.work.id, symbolizer)?.map(|step| format!(", step {step}"));
    let ids = [&a, &b].map(|it| it.work.launch.as_ref().map(|launch| launch.id));
    let in_b = ids[1].filter(|_| ids[0] != ids[1]).map(|id: LaunchId| format!(" (#{id} of B)"));
    let summary = format!(
        "The results first differ {}at {}{}{}: {}, {}",
        rank.map(|rank| format!("in rank {rank} ")).unwrap_or_default(),
        a.work.place(),
        in_b.unwrap_or_default(),
        step.unwrap_or_default(),
        a.work.name(symbolizer),
        reasons.clause
    );
    let Reasons { cause, is_certain, argument, evidence, .. } = reasons;
    let kernel =
        |it: &Found| it.work.launch.as_ref().map(|launch| KernelName::of(&launch.shape.kernel)).unwrap_or_default();
    let op = a.work.op.as_ref().map(|op| called_operator(op).name.to_string());
    Ok(Some(Change {
        count: parting.differing,
        argument,
        origin: Origin { op, call_site: a.work.site(symbolizer).map(|site| site.line) },
        launches: vec![Location { rank, a: ids[0], b: ids[1], origins: [0; 2] }],
        data: Some(DataFacts {
            cause,
            certain: is_certain && !root.is_over_other_bytes && !root.is_shared,
            buffer,
            summary,
            evidence,
            next_id: a.work.id,
        }),
        ..Change::new(Kind::Data, kernel(&a))
    }))
}

/// A difference that reached no result, for a note.
pub fn describe_guess(
    parting: &Parting,
    (pass, index): (Pass<'_>, usize),
    symbolizer: &mut Symbolizer,
) -> Result<Option<String>, Error> {
    let Some(guess) = parting.guess else { return Ok(None) };
    let [found] = Found::read(pass, index, [guess.subjects[0]])?;
    let what = match guess.is_shared {
        true => {
            "a buffer differs that other streams or branches also use, so its scans may have caught them at work; \
                 the difference was not seen to reach another result or the host"
        }
        false => {
            "bytes differ that were not seen to reach a result of a known type or the host, as those of workspaces do"
        }
    };
    Ok(found.map(|found| format!("{what}; the first in {}", found.work.title(symbolizer))))
}

struct Reasons {
    cause: DataCause,
    is_certain: bool,
    /// It ends the answer's first line.
    clause: &'static str,
    argument: Option<usize>,
    evidence: Vec<String>,
}

impl Reasons {
    fn new(cause: DataCause, is_certain: bool, clause: &'static str) -> Self {
        Self { cause, is_certain, clause, argument: None, evidence: Vec::new() }
    }
}

fn of_launches(sides: [(&OwnedLaunch, &Found); 2]) -> Reasons {
    let [a, b] = sides.map(|(launch, _)| launch);
    let code =
        |it: &OwnedLaunch| (it.shape.kernel.names().map(|names| names.full.clone()), it.shape.kernel.facts.code_hash);
    if code(a) != code(b) {
        return Reasons::new(DataCause::Kernel, true, "where the runs have different kernels");
    } else if a.shape.kernel.facts.symbol.as_ref().is_some_and(|symbol| symbol.contains("nccl")) {
        return Reasons::new(
            DataCause::Collective,
            false,
            "a collective: another rank's data differ, or the order of its sums",
        );
    } else if a.args.is_none() || b.args.is_none() {
        return Reasons::new(DataCause::Unscanned, false, "whose arguments were not recorded");
    }
    let changes = arguments::changes(sides);
    let is_known_to_vary = a.op.as_ref().is_some_and(|op| NOT_DETERMINISTIC.iter().any(|part| op.name.contains(part)));
    let weight = changes
        .first()
        .map(|change| change.weight)
        .filter(|&it| it == Weight::Value || !(is_known_to_vary && it == Weight::Doubtful));
    let mut reasons = match weight {
        Some(Weight::Value) => Reasons::new(DataCause::Argument, true, "where an argument differs"),
        Some(Weight::Input) => Reasons::new(DataCause::Input, false, "which was given another input"),
        _ if (a.shape.grid, a.shape.block) != (b.shape.grid, b.shape.block) => {
            Reasons::new(DataCause::Kernel, true, "which has other dimensions")
        }
        Some(Weight::Doubtful) => Reasons::new(DataCause::Argument, false, "where an argument probably differs"),
        None => Reasons::new(
            DataCause::Nondeterminism,
            is_known_to_vary,
            "whose inputs were equal, so it is not deterministic",
        ),
    };
    let told = changes.iter().filter(|change| Some(change.weight) == weight).take(MOST_ARGUMENTS);
    reasons.evidence.extend(told.clone().map(|change| change.text.clone()));
    reasons.argument = told.map(|change| change.argument).next();
    reasons.evidence.extend(match weight {
        Some(Weight::Value) if changes.iter().all(|it| it.weight != Weight::Input) => Some("its inputs were equal"),
        Some(Weight::Value) => None,
        Some(Weight::Input) => Some("no earlier result differs, so the host chose that input, or something that was not scanned wrote it"),
        Some(Weight::Doubtful) => Some("its inputs were equal; if those bytes are padding, the kernel is not deterministic"),
        None if is_known_to_vary => Some("this operator adds in no fixed order; torch.use_deterministic_algorithms(True) replaces it or refuses it"),
        None => Some("no argument was seen to differ, but addresses and the padding of structs cannot be compared, and it may read memory that was not scanned"),
    }.map(str::to_owned));
    reasons
}

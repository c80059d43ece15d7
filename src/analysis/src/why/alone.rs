//! The command that takes a snapshot of the launch that is blamed.

use cudatrace_trace::event::Process;

use crate::findings::{Finding, Kind};
use crate::fmt::quoted;

/// A program that is given in its arguments would bury the answer.
const LONGEST_COMMAND: usize = 200;

/// `None` unless the finding names a launch that could be run alone.
pub fn command(finding: &Finding) -> Option<String> {
    let is_of_kernel = matches!(finding.kind, Kind::DeviceFault | Kind::Unfinished | Kind::FirstNan);
    let suspect = finding.suspects.first().filter(|_| is_of_kernel && !finding.may_be_harmless)?;
    let Process { argv, modes, rank, world_size, .. } = &*finding.owner.0;
    let name = suspect.call.split(['<', '#', '{', ',']).next()?.rsplit("::").find(|part| !part.is_empty())?;
    if name.starts_with("nccl") {
        return None;
    }
    // Tensors make a snapshot smaller, and give its buffers their types.
    let ops = if modes.ops { " --ops" } else { "" };
    let own = Vec::from_iter(argv.iter().map(|word| quoted(word))).join(" ");
    // A rank's own command is not the one that started the job.
    let is_rank = rank.is_some() && *world_size != Some(1);
    let program = if is_rank || !(1..LONGEST_COMMAND).contains(&own.len()) { "YOUR COMMAND" } else { &own };
    Some(format!(
        "cudatrace record -o snapshot{ops} --snapshot {} -- {program}",
        quoted(&format!("{}:{name}", suspect.id))
    ))
}

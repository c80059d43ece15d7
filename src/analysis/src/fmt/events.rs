//! Processes, launches and notes.

use cudatrace_trace::event::{Dim3, Launch, LaunchId, Note, Process};
use cudatrace_trace::settings::NameStyle;
use cudatrace_trace::text::{self, Dims, Escaped};

/// `rank 3`, or else `pid 4242`
pub fn process_name(rank: Option<u32>, pid: u32) -> String {
    match rank {
        Some(rank) => format!("rank {rank}"),
        None => format!("pid {pid}"),
    }
}

/// `rank 3, pid 4242`
fn rank_and_pid(process: &Process) -> String {
    match process.rank {
        Some(rank) => format!("rank {rank}, pid {}", process.pid),
        None => format!("pid {}", process.pid),
    }
}

/// `rank 3, pid 4242 on node7`, escaped.
pub fn process_on_host(process: &Process) -> String {
    match process.host.as_str() {
        "" => rank_and_pid(process),
        host => format!("{} on {}", rank_and_pid(process), Escaped(host)),
    }
}

/// `python, rank 3, pid 4242`, not escaped.
pub fn process_title(process: &Process) -> String {
    match program(&process.argv) {
        Some(program) => format!("{program}, {}", rank_and_pid(process)),
        None => rank_and_pid(process),
    }
}

/// The file name of a command's program.
pub fn program(argv: &[String]) -> Option<&str> {
    argv.first()?.rsplit('/').next()
}

/// When something happened, given the last launch before it.
pub fn after_launch(id: LaunchId) -> String {
    match id {
        0 => "before the first launch".to_owned(),
        id => format!("after launch #{id}"),
    }
}

/// `<<<(64,64), 256, 4096>>>`
pub fn shape(grid: Dim3, block: Dim3, shared_bytes: u64) -> String {
    let (grid, block) = (Dims(grid), Dims(block));
    match shared_bytes {
        0 => format!("<<<{grid}, {block}>>>"),
        shared => format!("<<<{grid}, {block}, {shared}>>>"),
    }
}

/// A note's line in a log, less the id, time and process that it begins with.
pub fn note_line(note: &Note) -> String {
    let mut line = String::new();
    text::write_note(&mut line, &Process::default(), note);
    line.split_once("] ").map_or(&*line, |(_, rest)| rest).trim_end().to_owned()
}

/// A launch as text shows it, in two parts: `<<<grid, block>>>`, and the arguments between the
/// parentheses. They borrow from `buffer`.
pub fn call_parts<'a>(buffer: &'a mut String, launch: &Launch<'_>) -> (&'a str, &'a str) {
    const JOINT: &str = ">>>(";
    buffer.clear();
    text::write_call(buffer, launch, NameStyle::Short, &mut |_, _, _| {});
    // The name may hold anything, so it is passed over by its length.
    let name_len = Escaped(launch.kernel().short_name()).to_string().len();
    let call = &buffer[name_len..buffer.len() - 1];
    let arguments_at = call.find(JOINT).expect("a call has its dimensions") + JOINT.len();
    (&call[..arguments_at - 1], &call[arguments_at..])
}

//! What `why`, `check` and `memory` share: their flags, their output and their exit codes.

use std::process::ExitCode;

use cudatrace_analysis::findings::{Answer, Detail};
use cudatrace_analysis::pass::Pass;
use cudatrace_trace::read;

use crate::console::print_verdict;
use crate::progress::Progress;
use crate::reading::{self, Narrowing, TracePaths};

#[derive(Debug, clap::Args)]
pub struct Question {
    #[command(flatten)]
    trace: TracePaths,
    /// One JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    narrowing: Narrowing,
}

impl Question {
    pub fn answer(
        &self,
        detail: Detail,
        analyse: impl FnOnce(Pass<'_>) -> Result<Answer, read::Error>,
    ) -> anyhow::Result<ExitCode> {
        self.answer_with(analyse, |answer| answer.to_text(detail), |answer| answer.verdict.exit_code())
    }

    pub fn answer_with<A: serde::Serialize>(
        &self,
        analyse: impl FnOnce(Pass<'_>) -> Result<A, read::Error>,
        to_text: impl FnOnce(&A) -> String,
        exit_code: impl FnOnce(&A) -> u8,
    ) -> anyhow::Result<ExitCode> {
        let selection = self.narrowing.selection();
        let trace = reading::open(&self.trace.paths, &selection)?;
        let progress = Progress::new("reading");
        let answer = analyse(Pass { trace: &trace, selection: &selection, progress: &|done| progress.set(done) })?;
        drop(progress);
        reading::warn_of_losses(&trace);
        let text = if self.json { serde_json::to_string(&answer)? + "\n" } else { to_text(&answer) };
        print_verdict(&text, exit_code(&answer))
    }
}

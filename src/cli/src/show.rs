//! `cudatrace show`: prints a trace's launches.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use cudatrace_trace::event::Event;
use cudatrace_trace::json::Renderer;
use cudatrace_trace::settings::NameStyle;
use cudatrace_trace::text;

use crate::reading::{self, Narrowing};

/// Print the launches of a trace
#[derive(Debug, clap::Args)]
pub struct Args {
    /// A recording folder, one file of it, or a JSON Lines log
    trace: PathBuf,
    /// One JSON object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    narrowing: Narrowing,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let selection = args.narrowing.selection();
    let trace = reading::open(&args.trace, &selection)?;
    let (mut out, mut line) = (BufWriter::new(io::stdout().lock()), String::new());
    for source in &trace.sources {
        let renderer = Renderer::new(&source.process);
        if args.json {
            Renderer::process(&mut line, &source.process);
        }
        let mut events = source.events(&selection)?;
        let render = |line: &mut String, event: Event<'_>| match event {
            _ if args.json => renderer.event(line, event),
            Event::Note(note) if !text::is_listed(note) => {}
            _ => text::write_event(line, &source.process, event, NameStyle::Short),
        };
        loop {
            let more = events.next(|event| render(&mut line, event)).is_some();
            out.write_all(line.as_bytes())?;
            line.clear();
            if !more {
                break;
            }
        }
    }
    out.flush()?;
    reading::warn_of_losses(&trace);
    Ok(ExitCode::SUCCESS)
}

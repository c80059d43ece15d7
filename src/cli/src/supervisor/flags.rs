//! The flags of `run` and `record`. Each sets one of the shim's variables.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::ValueHint;
use cudatrace_trace::names::Filter;
use cudatrace_trace::settings::{ArgMode, Expected, Format, NameStyle, ScanMode, Timing, parse_marks, parse_size, var};
use cudatrace_trace::wanted::Wanted;

use super::executable::locate;

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// Where the trace goes: *.log, *.txt or - is text, *.jsonl is JSON Lines, anything else a
    /// recording folder; %p, %h and %r are pid, host and rank
    #[arg(short, long, value_name = "PATH")]
    pub(super) output: Option<PathBuf>,
    /// The format, whatever the path implies
    #[arg(long, value_name = "text|jsonl|binary", value_parser = checked(Format::parse))]
    pub(super) format: Option<String>,
    /// `sizes` keeps the program's data out of the trace [default: values]
    #[arg(long, value_name = "values|sizes", value_parser = checked(ArgMode::parse))]
    args: Option<String>,
    /// Keep only kernels whose name, symbol or tag contains TEXT; `|` separates alternatives
    #[arg(long, value_name = "TEXT", value_parser = checked(parse_filter))]
    pub(super) kernel: Option<String>,
    /// How text spells kernel names [default: short]
    #[arg(long, value_name = "short|full", value_parser = checked(NameStyle::parse))]
    names: Option<String>,
    /// Keep only the newest part of each process's recording, such as 256M
    #[arg(long, value_name = "SIZE", value_parser = checked(parse_size))]
    pub(super) keep: Option<String>,
    /// Take each kernel's start and end on the GPU. `sampled` times few, and is cheap enough to leave on
    #[arg(long, value_name = "cupti|events|sampled", value_parser = checked(Timing::parse))]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    timing: Option<String>,
    /// Have the GPU mark each launch as it finishes, so that `why` can name a stuck kernel. With N it
    /// marks every Nth, which costs less and leaves N candidates
    #[arg(long, value_name = "N", value_parser = checked(parse_marks))]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    marks: Option<String>,
    /// When a kernel faults, have the driver leave a dump for `why` and abort the process
    #[arg(long)]
    fault_dump: bool,
    /// Take each launch's native and Python call sites
    #[arg(long)]
    stacks: bool,
    /// Record PyTorch's operators and tensors
    #[arg(long)]
    ops: bool,
    /// Read what each launch reaches on the GPU, so that `why` finds the first NaN and `diff` the first
    /// different result; implies --ops and --stacks. `full` also reads what is already known
    #[arg(long, value_name = "fast|full", value_parser = checked(ScanMode::parse))]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    scan: Option<String>,
    /// The most bytes that --scan reads for one launch; past it the largest buffers are skipped [default: 4G]
    #[arg(long, value_name = "SIZE", value_parser = checked(parse_size))]
    scan_limit: Option<String>,
    /// Save launches for `cudatrace rerun`: an id; a part of a kernel's name, with @N for its Nth launch; or `each`,
    /// the first of every kernel. Commas separate several. ID:NAME warns if that launch is of another kernel
    #[arg(long, value_name = "WHICH", value_parser = checked(Wanted::parse_list))]
    snapshot: Option<String>,
    /// The most memory that one snapshot holds [default: 16G]
    #[arg(long, value_name = "SIZE", value_parser = checked(parse_size))]
    snapshot_limit: Option<String>,
    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    pub(super) command: Vec<OsString>,
}

impl Flags {
    /// `argv` with `--timing events` joined into `--timing=events`, or the same for `--scan` or `--marks`, if that is what it
    /// holds. Since the value may be left out, it has been taken for the start of the command.
    pub fn with_value_joined(&self, argv: &[OsString]) -> Option<Vec<OsString>> {
        let flag_at = argv.len().checked_sub(self.command.len() + 1)?;
        let [value, next, ..] = &self.command[..] else {
            return None;
        };
        let (flag, value) = argv[flag_at].to_str().zip(value.to_str()).filter(|&(flag, value)| match flag {
            "--timing" => Timing::parse(value).is_ok(),
            "--scan" => ScanMode::parse(value).is_ok(),
            // `--marks yes` ran the program of that name before the flag took a value.
            "--marks" => value.parse::<u32>().is_ok(),
            _ => false,
        })?;
        // `true` and `yes` are programs too.
        let is_program = next != "--" && locate(value.as_ref()).is_some();
        let joined = [format!("{flag}={value}").into()];
        (!is_program).then(|| [&argv[..flag_at], &joined, &argv[flag_at + 2..]].concat())
    }

    /// The variables that were given a flag, but for the output. The others are inherited.
    pub(super) fn variables(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let values = [
            (var::FORMAT, self.format.as_deref()),
            (var::ARGS, self.args.as_deref()),
            (var::KERNEL, self.kernel.as_deref()),
            (var::NAMES, self.names.as_deref()),
            (var::KEEP, self.keep.as_deref()),
            (var::TIMING, self.timing.as_deref()),
            (var::MARKS, self.marks.as_deref()),
            (var::FAULT_DUMP, self.fault_dump.then_some("1")),
            (var::STACKS, self.stacks.then_some("1")),
            (var::OPS, self.ops.then_some("1")),
            (var::SCAN, self.scan.as_deref()),
            (var::SCAN_LIMIT, self.scan_limit.as_deref()),
            (var::SNAPSHOT, self.snapshot.as_deref()),
            (var::SNAPSHOT_LIMIT, self.snapshot_limit.as_deref()),
        ];
        values.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }
}

/// Checks a value with the parser that the shim will use, and keeps it as it was typed.
fn checked<T>(parse: fn(&str) -> Result<T, Expected>) -> impl Fn(&str) -> Result<String, Expected> + Clone {
    move |text| parse(text).map(|_| text.to_owned())
}

fn parse_filter(text: &str) -> Result<Filter, Expected> {
    Filter::parse(text).ok_or(Expected("a part of a kernel's name"))
}

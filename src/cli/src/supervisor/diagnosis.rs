//! Says why a trace is empty, or may lack a process.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use cudatrace_trace::settings::Milestone;
use cudatrace_trace::text::Escaped;

use super::executable::{Obstacle, calls_dlmopen};
use super::milestones::Milestones;
use super::untraced::{Cause, UntracedProcess};

const NAMES_SHOWN: usize = 4;

/// Programs that start others without our environment, or somewhere else altogether.
const DROPPERS: [&str; 11] = [
    "sudo",
    "su",
    "doas",
    "ssh",
    "docker",
    "podman",
    "kubectl",
    "systemd-run",
    "systemctl",
    "apptainer",
    "singularity",
];

pub struct Diagnosis<'a> {
    pub command: &'a [OsString],
    pub kernel_filter: Option<&'a str>,
    pub milestones: &'a Milestones,
    pub untraced: &'a [UntracedProcess],
    /// A recording was asked for, and none of our processes left a file in it.
    pub lacks_recording: bool,
}

impl Diagnosis<'_> {
    /// What was seen, then what that suggests. Empty if there is nothing to explain.
    pub fn explain(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let furthest = self.milestones.furthest();
        let missed = self.untraced.iter().filter(|process| process.uses_cuda && process.cause != Cause::Namespace);
        let (missed, apart) = (Vec::from_iter(missed), self.with_namespace());
        if furthest != Some(Milestone::Launch) {
            match &apart {
                Some(program) if furthest < Some(Milestone::Filtered) => {
                    lines.push(format!("no kernel launch was traced: none reached the shim in {program}"));
                }
                _ => {
                    lines.push(format!("no kernel launch was traced: {}", self.finding(furthest)));
                    if missed.is_empty() {
                        lines.extend(self.cause(furthest));
                    }
                }
            }
        } else if self.lacks_recording {
            lines.push(format!(
                "warning: {} launched kernels, but left no file in the recording; likely it could not write there, or was given another CUDATRACE_OUTPUT",
                self.programs(Milestone::Launch)
            ));
        }
        lines.extend(apart.map(|program| {
            format!(
                "warning: {program} uses dlmopen, and a preload does not reach a new linker namespace, so any \
                 launches made from one are missing; load the CUDA code with dlopen to trace it"
            )
        }));
        lines.extend(missed.iter().take(NAMES_SHOWN).map(|process| {
            format!(
                "warning: {} loaded CUDA without the shim, so any launches of its own are missing; {}",
                name(process),
                remedy(process)
            )
        }));
        if missed.len() > NAMES_SHOWN {
            lines.push(format!("warning: so did {} more processes", missed.len() - NAMES_SHOWN));
        }
        lines
    }

    /// The name of a program that had the shim, and that may have used CUDA in another linker namespace.
    fn with_namespace(&self) -> Option<String> {
        let preloaded = self.milestones.at(Milestone::Preloaded).map(|reached| Path::new(&reached.program));
        let caller = BTreeSet::from_iter(preloaded).into_iter().find(|program| calls_dlmopen(program));
        // An audit library has a namespace too, so one that was only seen counts only if nothing was traced.
        let has_launched = |pid| self.milestones.at(Milestone::Launch).any(|reached| reached.pid == pid);
        let seen = self.untraced.iter().find(|it| it.cause == Cause::Namespace && !has_launched(it.pid));
        let program = caller.or(seen.map(|process| &*process.program))?;
        Some(Escaped(&program.file_name()?.to_string_lossy()).to_string())
    }

    fn finding(&self, furthest: Option<Milestone>) -> String {
        let Some(milestone) = furthest else {
            return "the shim reported from no process".to_owned();
        };
        let programs = self.programs(milestone);
        match milestone {
            Milestone::Preloaded => format!("the shim was in {programs}, which never loaded CUDA"),
            Milestone::Runtime => {
                format!("{programs} registered kernels with the CUDA runtime, and launched none")
            }
            Milestone::Driver => format!("{programs} loaded the CUDA driver, and launched nothing"),
            Milestone::Filtered | Milestone::Launch => format!(
                "{programs} launched kernels, and none matches --kernel '{}'",
                Escaped(self.kernel_filter.unwrap_or_default())
            ),
        }
    }

    fn cause(&self, furthest: Option<Milestone>) -> Option<String> {
        if furthest <= Some(Milestone::Preloaded)
            && let Some(cause) = self.lost_preload()
        {
            return Some(cause);
        }
        let guess = match furthest {
            None => "likely the loader could not start it or refused the shim; see its own message above",
            Some(Milestone::Preloaded) if !has_driver() => {
                "likely cause: no NVIDIA driver is visible here, so CUDA could not be loaded"
            }
            Some(Milestone::Preloaded) => {
                "likely it did its work on the CPU, ended early, or left it to a process that lacks \
                 LD_PRELOAD (a server, a container, another node)"
            }
            Some(Milestone::Runtime | Milestone::Driver) if !has_driver() => {
                "likely cause: no NVIDIA GPU is visible here"
            }
            Some(Milestone::Runtime | Milestone::Driver) => {
                "likely it found no usable GPU (see CUDA_VISIBLE_DEVICES) or ended before its first kernel"
            }
            Some(Milestone::Filtered | Milestone::Launch) => "trace without the filter to see their names",
        };
        Some(guess.to_owned())
    }

    fn lost_preload(&self) -> Option<String> {
        let mut preloaded = self.milestones.at(Milestone::Preloaded);
        // A setuid bit does nothing on some mounts and in some containers.
        if let Some(obstacle) = Obstacle::of(&self.command[0])
            && !preloaded.any(|reached| obstacle.is_in(reached.program.as_ref()))
        {
            return Some(obstacle.to_string());
        }
        let file_name = |word: &OsString| Some(Path::new(word).file_name()?.to_str()?.to_owned());
        let started = self.milestones.at(Milestone::Preloaded).map(|r| OsString::from(&r.program));
        let mut programs = self.command.iter().take(1).cloned().chain(started);
        let dropper = programs.find_map(|p| file_name(&p).filter(|name| DROPPERS.contains(&name.as_str())));
        if let Some(name) = dropper.or_else(|| clears_preload(self.command).then(|| "env".to_owned())) {
            return Some(format!(
                "likely `{name}` dropped the preload (LD_PRELOAD); put `cudatrace` after it, just before the program"
            ));
        }
        let process = self.untraced.first()?;
        Some(format!("{} ran without the shim; {}", name(process), remedy(process)))
    }

    /// `python3 and sh (5 processes)`
    fn programs(&self, milestone: Milestone) -> String {
        let reached = || self.milestones.at(milestone);
        let names = reached().map(|r| r.program.rsplit('/').next().unwrap_or_default());
        let names: BTreeSet<_> = names.collect();
        let shown = names.iter().take(NAMES_SHOWN).map(|name| Escaped(name).to_string());
        let mut text = shown.collect::<Vec<_>>().join(", ");
        if names.len() > NAMES_SHOWN {
            text += " and others";
        }
        match reached().map(|r| r.pid).collect::<BTreeSet<_>>().len() {
            1 => text,
            count => format!("{text} ({count} processes)"),
        }
    }
}

fn name(process: &UntracedProcess) -> String {
    format!("{} (pid {})", Escaped(&process.program.to_string_lossy()), process.pid)
}

fn remedy(process: &UntracedProcess) -> &'static str {
    if process.cause == Cause::Refused {
        "it had LD_PRELOAD, so likely it is setuid or cannot see the shim's file (see `cudatrace lib --to`)"
    } else {
        "likely whatever started it dropped the preload: pass LD_PRELOAD and CUDATRACE_* on to it"
    }
}

/// Whether the command is `env` with an argument that takes `LD_PRELOAD` away.
fn clears_preload(command: &[OsString]) -> bool {
    let mut words = command.iter().map(|word| word.to_string_lossy());
    words.any(|word| word == "env" || word.ends_with("/env"))
        && words
            .take_while(|word| word.starts_with('-') || word.contains('=') || word == "LD_PRELOAD")
            .any(|word| ["-i", "-", "--ignore-environment"].contains(&&*word) || word.contains("LD_PRELOAD"))
}

/// The device files of the driver on Linux, under WSL2 and on Jetson.
fn has_driver() -> bool {
    ["/dev/nvidiactl", "/dev/dxg", "/dev/nvmap"].iter().any(|path| Path::new(path).exists())
}

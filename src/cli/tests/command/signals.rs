//! `run` and `record` are as good as absent to whoever signals the job.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::FromRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::{null, null_mut};

use libc::{SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGUSR1};

use crate::running::{Running, eventually};
use crate::support::{Build, cudatrace, succeed};
use crate::{can_unshare, done, wrapped};

fn listener() -> Command {
    let mut command = cudatrace();
    command.arg("run").arg(Build::cc().source("command/signals.c").output("signals"));
    command
}

fn is_stopped(job: &Running) -> bool {
    let status = fs::read_to_string(format!("/proc/{}/status", job.pid()));
    status.unwrap().contains("State:\tT")
}

#[test]
fn each_signal_is_passed_on_and_the_exit_code_comes_back() {
    let mut job = Running::start(listener().process_group(0));
    job.line();
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGUSR1, libc::SIGRTMIN() + 3, SIGTSTP] {
        job.signal(signal);
        assert_eq!(job.line(), signal.to_string());
    }
    eventually(|| is_stopped(&job));
    for signal in [SIGCONT, SIGTERM] {
        job.signal(signal);
        assert_eq!(job.line(), signal.to_string());
    }
    assert_eq!(job.end(), Some(7));
}

#[test]
fn ctrl_c_arrives_once() {
    let (mut keyboard, mut terminal) = (0, 0);
    let mut command = listener();
    // SAFETY: the descriptors are new and owned here; the child makes only system calls.
    let mut keyboard = unsafe {
        assert_eq!(libc::openpty(&mut keyboard, &mut terminal, null_mut(), null(), null()), 0);
        command.pre_exec(move || {
            libc::setsid();
            libc::ioctl(terminal, libc::TIOCSCTTY, 0);
            Ok(())
        });
        File::from_raw_fd(keyboard)
    };
    let job = Running::start(&mut command);
    job.line();
    // Held back until the program has taken the first, so that a second cannot merge with it.
    job.signal(SIGSTOP);
    eventually(|| is_stopped(&job));
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!(job.line(), SIGINT.to_string());
    job.signal(SIGCONT);
    assert_eq!(job.line(), SIGCONT.to_string());
}

#[test]
fn a_killed_program_gives_128_plus_its_signal() {
    for (signal, code) in [("KILL", 137), ("TERM", 143), ("INT", 130)] {
        let script = format!("kill -{signal} $$");
        // A test run that was started in the background inherits an ignored SIGINT.
        let ended = done(cudatrace().args(["run", "--", "env", "--default-signal", "sh", "-c", &script]));
        assert_eq!(ended.status.code(), Some(code));
    }
}

#[test]
fn killing_the_command_kills_the_program() {
    let job = Running::start(&mut listener());
    job.line();
    job.signal(SIGKILL);
    assert_eq!(job.next_line(), None);
}

#[test]
fn ignored_and_blocked_signals_are_inherited() {
    let show = ["grep", "^Sig[BI]", "/proc/self/status"];
    let mut seen = Vec::new();
    for wrapper in [&["env"][..], &["env", "--ignore-signal=HUP,PIPE,CHLD,INT", "--block-signal=USR1,TERM"]] {
        let untraced = succeed(&mut wrapped(wrapper, Command::new(show[0]).args(&show[1..])));
        let traced = succeed(&mut wrapped(wrapper, cudatrace().arg("run").args(show)));
        assert_eq!(traced, untraced);
        seen.push(untraced);
    }
    assert_ne!(seen[0], seen[1]);
}

#[test]
fn as_a_containers_first_process_it_reaps_orphans_and_passes_signals_on() {
    let container = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"];
    if !can_unshare("a container's first process", &container) {
        return;
    }
    // The subshell ends at once, so its `sleep` falls to pid 1, and stays in /proc until reaped.
    let script = "orphan=$(sleep 0.1 >/dev/null & echo $!)
        while [ -e /proc/$orphan ]; do sleep 0.05; done
        trap 'exit 9' TERM
        echo $PPID
        sh -c 'kill -TERM 1'
        while :; do sleep 0.05; done";
    let ended = done(&mut wrapped(&container, cudatrace().args(["run", "sh", "-c", script])));
    assert_eq!((ended.status.code(), &*ended.stdout), (Some(9), "1\n"));
}

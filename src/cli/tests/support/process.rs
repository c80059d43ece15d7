//! Running a command to its end, or to a deadline.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;

/// A process that has ended.
#[derive(Debug)]
pub struct Finished {
    pub pid: u32,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// Runs `command`; past `timeout`, kills it and its children and fails the test.
pub fn finish(command: &mut Command, timeout: Duration) -> Finished {
    // Files, since a pipe stays open for as long as any stray grandchild lives.
    let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
    let mut child = command
        .stdin(Stdio::null())
        .stdout(stdout.try_clone().unwrap())
        .stderr(stderr.try_clone().unwrap())
        .process_group(0)
        .spawn()
        .unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    let pid = child.id();
    let (sender, ended) = mpsc::channel();
    std::thread::spawn(move || sender.send(child.wait().unwrap()));
    let Ok(status) = ended.recv_timeout(timeout) else {
        // SAFETY: takes no pointer, and the group is the one made for the child above.
        unsafe { libc::killpg(pid.cast_signed(), libc::SIGKILL) };
        panic!("{command:?} still ran after {timeout:?}\n{}", text(stderr));
    };
    Finished { pid, status, stdout: text(stdout), stderr: text(stderr) }
}

/// The output of a tool that has to succeed.
pub fn succeed(command: &mut Command) -> String {
    // Long enough for a release build or a download on a slow machine.
    let done = finish(command, Duration::from_secs(30 * 60));
    assert!(done.status.success(), "{command:?} ended with {}\n{}{}", done.status, done.stdout, done.stderr);
    done.stdout
}

fn text(mut file: File) -> String {
    let mut bytes = Vec::new();
    file.rewind().unwrap();
    file.read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

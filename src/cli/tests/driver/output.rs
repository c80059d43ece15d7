//! The trace goes where it was told to, never into the program's files, and failing to write it
//! costs the program nothing.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use cudatrace_trace::event::LossKind;

use crate::case::{Case, Outcome, distinct, done, files_under, launches_in, program, saxpy_lines};
use crate::streamed::{Numbers, Tally, preloaded};
use crate::support::{Build, Format, shim};

/// Runs saxpy under the shim in a shell, which can first change what surrounds it. In `script`,
/// `saxpy COUNT` is the traced program. Only it has the preload.
fn in_shell(wrapper: &[&str], output: &str, script: &str) -> Case {
    let script =
        format!("trace=$LD_PRELOAD; unset LD_PRELOAD; saxpy() {{ LD_PRELOAD=$trace \"$0\" \"$@\"; }}; {script}");
    let case = Case::of("env").args(wrapper).args(["sh", "-c", &script]).arg(program("saxpy", &[]));
    case.env("CUDATRACE_OUTPUT", output).unlogged().sharing_stderr()
}

#[track_caller]
fn assert_one_warning(run: &Outcome, cause: &str) {
    assert!(run.status.success(), "{}", run.status);
    let warns = run.stderr.lines().count() == 1 && run.stderr.starts_with("cudatrace") && run.stderr.contains(cause);
    assert!(warns, "expected one warning of {cause:?}, not {:?}", run.stderr);
}

#[track_caller]
fn assert_losses_counted(run: &Outcome, trace: &str, launched: u64) {
    let tally = Tally::of(&run.folder.path().join(trace));
    assert!(tally.returned > 0 && tally.lost() > 0, "{tally:?}");
    assert_eq!(tally.returned + tally.lost(), launched, "{tally:?}");
    assert!(tally.losses.iter().all(|loss| loss.kind == LossKind::Unrecorded), "{tally:?}");
    let shown = run.cudatrace(&["show", "--last", "1", trace]);
    assert!(shown.stderr.contains(&tally.losses[0].reason), "{shown:?}");
}

#[test]
fn the_trace_goes_on_after_the_program_takes_over_every_descriptor() {
    for (output, launches) in [("out", 300_000), ("out.jsonl", 100)] {
        let case = Case::new("descriptors").args(["close", "5", &(launches - 5).to_string()]);
        let run = case.env("CUDATRACE_OUTPUT", output).unlogged().run();
        assert_eq!(run.stdout, "descriptor 3 holds mine\n");
        assert_eq!(Tally::of(&run.folder.path().join(output)).callers[&0], Numbers { first: 1, last: launches });
    }
    let text = Case::new("descriptors").args(["close", "5", "5"]).format(Format::Text).run();
    assert_eq!(saxpy_lines(&text.log).len(), 10);
}

#[test]
fn a_file_that_became_descriptor_two_gets_no_log_and_no_warning() {
    for output in ["", "/dev/stderr", "/dev/null/impossible"] {
        for before in ["5", "0"] {
            let case = Case::new("descriptors").args(["stderr", before, "5"]).env("CUDATRACE_OUTPUT", output);
            assert_eq!(case.sharing_stderr().run().stdout, "descriptor 2 holds mine\n");
        }
    }
}

#[test]
fn a_relative_path_is_fixed_at_start_up_for_children_too() {
    for (format, name) in [(Format::Jsonl, "trace.jsonl"), (Format::Recording, "trace")] {
        let run = Case::new("wanderer").format(format).env("CUDATRACE_OUTPUT", name).run();
        run.assert_exact();
        assert_eq!((run.of_type("process").len(), distinct(&run.launches(), "pid")), (2, 2));
        assert_eq!(files_under(&run.folder.path().join("elsewhere")), [] as [&OsStr; 0]);
    }
}

#[test]
fn trace_files_are_private() {
    for output in ["out.log", "out.jsonl", "new/out"] {
        let run = in_shell(&[], output, "umask 0; saxpy 1").run();
        let [file] = &files_under(run.folder.path())[..] else { panic!("{output}: expected one file") };
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{output}");
    }
}

#[test]
fn a_closed_pipe_raises_no_signal() {
    let script = "exec 4>&1; { saxpy 20000 3>&1 >&4; echo $? >&4; } | head -c 100 >/dev/null";
    assert_one_warning(&in_shell(&[], "/dev/fd/3", script).run(), "pipe");

    // The warning has nowhere to go either.
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = preloaded(program("saxpy", &[]), "");
    let status = command.arg("10").stdout(Stdio::null()).stderr(writer).status().unwrap();
    assert!(status.success(), "{status}");
}

#[test]
fn a_named_pipe_gets_text_and_without_a_reader_stops_nothing() {
    // Holding both ends, the shell can read the lines once the program has ended.
    let read = in_shell(&[], "fifo", "mkfifo fifo; exec 3<>fifo; saxpy 3 3>&-; exec 4<fifo 3>&-; cat <&4 >seen").run();
    assert_eq!(saxpy_lines(&read.file("seen")).len(), 3);
    assert_one_warning(&in_shell(&[], "fifo", "mkfifo fifo; saxpy 3").run(), "fifo");
}

#[test]
fn a_slow_reader_of_a_non_blocking_pipe_loses_no_line() {
    let (mut reader, writer) = std::io::pipe().unwrap();
    // SAFETY: takes no pointer, and `writer` keeps the descriptor open.
    unsafe { libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(&writer), libc::F_SETFL, libc::O_NONBLOCK) };
    let mut child =
        preloaded(program("saxpy", &[]), "").arg("5000").stdout(Stdio::null()).stderr(writer).spawn().unwrap();
    std::thread::sleep(std::time::Duration::from_millis(200));
    assert_eq!(saxpy_lines(&std::io::read_to_string(&mut reader).unwrap()).len(), 5000);
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_file_size_limit_raises_no_signal() {
    // In blocks of 512 bytes.
    let limited =
        |output, blocks: u32, count: u32| in_shell(&[], output, &format!("ulimit -f {blocks}; saxpy {count}")).run();
    let recording = limited("out", 16_384, 400_000);
    assert_one_warning(&recording, "large");
    assert_losses_counted(&recording, "out", 400_000);
    assert_one_warning(&limited("out", 1, 10), "large");
    assert_one_warning(&limited("out.log", 100, 1000), "large");

    let log = limited("out.jsonl", 100, 1000);
    assert_one_warning(&log, "large");
    let tally = Tally::of(&log.folder.path().join("out.jsonl"));
    assert!(tally.returned > 0 && !tally.losses.is_empty(), "{tally:?}");
}

#[test]
fn an_output_that_cannot_be_written_costs_one_warning() {
    for output in ["/dev/full", "file/out", "file/out.jsonl", "file/out.log", "folder.log", "file"] {
        let run = in_shell(&[], output, "echo mine >file; mkdir folder.log; saxpy 100; cat file").run();
        assert_one_warning(&run, output);
    }
}

#[test]
fn a_full_or_read_only_disk_costs_one_warning() {
    const PRIVATE_MOUNTS: [&str; 3] = ["unshare", "--map-root-user", "--mount"];
    if !done(Command::new("env").args(PRIVATE_MOUNTS).args(["mount", "-t", "tmpfs", "none", "/tmp"])).status.success() {
        // Past the test runner's capture, so that it is seen.
        let notice = b"SKIPPED: the full-disk test needs a private mount, which this system refuses\n";
        return std::io::Write::write_all(&mut std::io::stderr(), notice).unwrap();
    }
    let on_disk = |options: &str, output: &str, count: u32| {
        let script = format!("mkdir disk && mount -t tmpfs -o {options} none disk && saxpy {count} && cp -r disk kept");
        in_shell(&PRIVATE_MOUNTS, output, &script).run()
    };
    for output in ["disk/out", "disk/out.jsonl", "disk/out.log"] {
        assert_one_warning(&on_disk("ro", output, 10), "Read-only");
        assert_one_warning(&on_disk("size=4k", output, 100), "disk");
    }
    // The last 256 MiB are left to the program.
    for (name, launches) in [("out", 600_000), ("out.jsonl", 50_000)] {
        let run = on_disk("size=266m", &format!("disk/{name}"), launches);
        assert_one_warning(&run, "256 MiB");
        assert_losses_counted(&run, &format!("kept/{name}"), launches.into());
        assert!(crate::case::bytes_under(&run.folder.path().join("kept")) <= 12 << 20);
    }
}

#[test]
fn a_file_system_without_fallocate_or_mmap_loses_nothing_in_silence() {
    let refuse = Build::cc().source("hazards/refuse.c").output("refuse");
    for call in ["fallocate", "mmap"] {
        let run = in_shell(&[refuse.to_str().unwrap(), call], "out", "saxpy 200000").run();
        let tally = Tally::of(&run.folder.path().join("out"));
        assert_eq!(tally.returned + tally.lost(), 200_000, "{call}: {tally:?}");
        assert!(call == "mmap" || tally.lost() == 0, "{tally:?}");
        assert!((u64::from(tally.lost() > 0)..=1).contains(&(run.stderr.lines().count() as u64)), "{}", run.stderr);
    }
}

#[test]
fn processes_share_a_log_line_by_line() {
    let run = in_shell(&[], "out.jsonl", "for i in 1 2 3 4; do saxpy 2000 & done; wait").preload(&[shim()]).run();
    let launches = launches_in(&run.file("out.jsonl"));
    assert_eq!((launches.len(), distinct(&launches.iter().collect::<Vec<_>>(), "process")), (8000, 4));
}

const ODD_NAMES: [&[u8]; 7] = [
    b"two\n#9 lines\r",
    b"a \"quoted\\\" name",
    b"\x1b[2J\x1b]0;title\x07",
    b"</script><script>alert</script>",
    b"=1+2",
    "\u{9b}31m \u{202e}backwards".as_bytes(),
    b"not \xff\xfe UTF-8",
];

fn odd_names() -> Case {
    // No PTX can hold these names, so the shim warns that it has no layouts of its own.
    Case::new("named_kernels").args(ODD_NAMES.map(OsStr::from_bytes)).sharing_stderr()
}

#[track_caller]
fn assert_safe_for_a_terminal(text: &str) {
    let is_active = |c: char| c != '\n' && c.is_control() || c == '\u{202e}';
    assert!(!text.contains(is_active) && !text.contains("\n#9 lines"), "{text:?}");
}

#[test]
fn odd_kernel_names_stay_text_in_logs() {
    for run in odd_names().exact() {
        let shown = run.cudatrace(&["show", run.trace.to_str().unwrap()]).stdout;
        assert_eq!(shown.matches("<<<").count(), ODD_NAMES.len());
        assert_safe_for_a_terminal(&shown);
    }
    for names in ["short", "full"] {
        let run = odd_names().format(Format::Text).env("CUDATRACE_NAMES", names).run();
        assert_eq!(run.log.matches("<<<").count(), ODD_NAMES.len());
        assert_safe_for_a_terminal(&run.log);
        assert_safe_for_a_terminal(&run.stderr);
    }
}

#[test]
fn odd_kernel_names_stay_text_in_reports_and_exports() {
    let run = odd_names().format(Format::Recording).run();
    let succeed = |args: &[&str]| {
        let done = run.cudatrace(args);
        assert!(done.status.success(), "{done:?}");
        done.stdout
    };
    assert_safe_for_a_terminal(&succeed(&["report", "trace"]));
    succeed(&["export", "trace", "--to", "csv", "-o", "out.csv"]);
    for csv in [succeed(&["report", "trace", "--csv"]), run.file("out.csv")] {
        assert!(csv.contains("=1+2") && !csv.contains(",=1+2") && !csv.contains("\"=1+2"), "{csv}");
    }
    succeed(&["report", "trace", "--html", "out.html"]);
    let html = run.file("out.html");
    assert!(html.contains("alert") && !html.contains("<script>alert"));
}

#[test]
fn a_low_limit_on_descriptors_does_not_stop_the_trace() {
    for output in ["out", "out.jsonl"] {
        let run = in_shell(&[], output, "ulimit -n 16; saxpy 5").run();
        assert_eq!(Tally::of(&run.folder.path().join(output)).returned, 5);
    }
}

#[test]
fn a_trace_that_is_deleted_is_warned_of_once() {
    for (output, pattern) in [("out.jsonl", "out.jsonl"), ("out", "out/*")] {
        let run = Case::new("deleted_trace").arg(pattern).env("CUDATRACE_OUTPUT", output).sharing_stderr().run();
        assert_eq!((run.stderr.matches("was deleted").count(), run.ran().len()), (1, 6), "{}", run.stderr);
    }
}

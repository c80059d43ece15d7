//! Finding what a process left outside its trace, folding it in, and removing only what is its own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cudatrace_trace::event::Process;
use cudatrace_trace::format::marks;
use cudatrace_trace::settings::ArgMode;
use tempfile::TempPath;

use crate::answer::{ask, command};
use crate::core_file::{Core, longs};
use crate::story::*;
use crate::support::json_lines;

fn this_host(process: &mut Process) {
    process.host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap().trim_end().into();
}

fn count_of(kind: &str, trace: &Path) -> usize {
    let lines = json_lines(&command("show --json", trace).stdout);
    lines.iter().filter(|line| line["type"] == kind).count()
}

/// Launch 2 of 3 faults, and the driver was told to write to `pattern` in the recording's folder.
fn dumped(pattern: &str, edit: fn(&mut Process)) -> Story {
    let mut story = Story::of(|process, folder| {
        process.dump_file = Some(folder.join(pattern).display().to_string());
        process.modes.fault_dump = true;
        edit(process);
    });
    story.scale(X).scale(X + 8).scale(X).fault().close();
    story
}

fn leave_dump(story: &Story, name: &str, core: &Core) -> PathBuf {
    let path = story.folder.path().join(name);
    fs::write(&path, core.bytes()).unwrap();
    path
}

#[test]
fn what_a_dump_says_is_folded_in_once_and_outlives_it() {
    let mut story = dumped("fault-4242.dump", this_host);
    let dump = leave_dump(&story, "fault-4242.dump", &Core::of(X + 8));
    let words = "illegal address in scale, block 3, thread 7, instruction 0x7f0010000040, at /src/scale.cu:15";
    story.ask("why").is_sure_of("device_fault", &[2]).says(words);
    assert_eq!(count_of("fault", story.close()), 1);
    fs::remove_file(dump).unwrap();
    story.ask("why").is_sure_of("device_fault", &[2]).says(words);
}

#[test]
fn an_old_driver_s_dump_is_as_sure_as_a_new_one_s_unless_the_process_went_on() {
    let aborted = |after: fn(&mut Story) -> &mut Story| {
        let mut story = Story::of(|process, folder| {
            process.dump_file = Some(folder.join("fault-4242.dump").display().to_string());
        });
        // The first launch is the second's twin, and only the wait tells them apart.
        after(story.scale(X + 8).wait().scale(X + 8).returning(None).wait()).close();
        let dump = leave_dump(&story, "fault-4242.dump", &Core { has_metadata: false, ..Core::of(X + 8) });
        File::open(dump).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        story.ask("why")
    };
    aborted(|story| story).is_sure_of("device_fault", &[2]).says("the driver aborted");
    let exited = aborted(Story::exit);
    let launched = aborted(|story| {
        story.now_ns += 10_000_000_000;
        story.by(2).scale(X)
    });
    for answer in [exited, launched] {
        assert_eq!(answer.findings()[0]["certain"], false, "{}", answer.text);
    }
}

#[test]
fn another_host_s_dump_is_read_beside_its_trace_and_nothing_is_changed() {
    let mut story = dumped("/moved/away/fault-4242.dump", |_| {});
    leave_dump(&story, "fault-4242.dump", &Core::of(X + 8));
    let before = fs::read(&story.path).unwrap();
    story.ask("why").is_sure_of("device_fault", &[2]);
    assert_eq!(fs::read(&story.path).unwrap(), before);
}

#[test]
fn the_user_s_pattern_is_filled_in() {
    let mut story = dumped("core.%h.%t.%p", |_| {});
    leave_dump(&story, "core.node7.1798194589.4243", &Core::of(X));
    story.ask("why").says("no dump of this process was found");
    leave_dump(&story, "core.node7.1798194589.4242", &Core::of(X + 8));
    story.ask("why").is_sure_of("device_fault", &[2]);
}

#[test]
fn a_dump_under_a_fixed_name_is_believed_only_if_it_can_be_no_other_s() {
    let mut story = dumped("fixed.dump", |process| process.start_unix_ns = 1 << 60);
    let dump = File::open(leave_dump(&story, "fixed.dump", &Core::of(X + 8))).unwrap();
    story.ask("why").is_sure_of("device_fault", &[2]);
    for another_run in [SystemTime::UNIX_EPOCH, SystemTime::now() + Duration::from_secs(600)] {
        dump.set_modified(another_run).unwrap();
        story.ask("why").suspects("device_fault", &[3, 2, 1]);
    }

    let mut story = dumped("fixed.dump", |process| process.rank = Some(1));
    leave_dump(&story, "fixed.dump", &Core::of(X + 8));
    story.ask("why").suspects("device_fault", &[3, 2, 1]).says("put %p");
}

#[test]
fn a_cut_dump_is_named_and_the_trace_still_answers() {
    let mut story = dumped("fault-4242.dump", this_host);
    fs::write(story.folder.path().join("fault-4242.dump"), &Core::of(X).bytes()[..300]).unwrap();
    let answer = story.ask("why");
    answer.suspects("device_fault", &[3, 2, 1]).says("fault-4242.dump cannot be used: it is cut off");
}

#[test]
fn args_sizes_keeps_the_dump_s_arguments_out_of_the_trace() {
    let mut story = dumped("fault-4242.dump", |process| {
        this_host(process);
        process.modes.args = ArgMode::Sizes;
    });
    leave_dump(&story, "fault-4242.dump", &Core::of(X + 8));
    let answer = story.ask("why");
    assert!(answer.says("thread 7").findings()[0]["fault"]["params"].is_null());
}

/// A page in which launch 1 of 3 has finished, and the key of the process that it would belong to.
fn page() -> (TempPath, String) {
    let (folder, prefix) = marks::PATH_PREFIX.rsplit_once('/').unwrap();
    let file = tempfile::Builder::new().prefix(prefix).tempfile_in(folder).unwrap();
    fs::write(&file, [&marks::MAGIC[..], &longs(&[0, 1, 1, 3, 0])].concat()).unwrap();
    let key = file.path().to_str().unwrap()[marks::PATH_PREFIX.len()..].to_owned();
    (file.into_temp_path(), key)
}

fn killed(marks_file: &Path, key: &str) -> Story {
    let mut story = Story::of(|process, _| {
        this_host(process);
        (process.key, process.marks_file) = (key.into(), Some(marks_file.display().to_string()));
    });
    story.until(3).close();
    story
}

#[test]
fn a_killed_process_s_marks_are_folded_in_once_and_removed() {
    let (page, key) = page();
    let mut story = killed(&page, &key);
    story.ask("why").is_sure_of("unfinished", &[2]);
    assert!(!page.exists());
    assert_eq!(count_of("marks", story.close()), 1);
}

#[test]
fn a_running_process_s_marks_and_a_log_s_are_only_read() {
    let (page, key) = page();
    let mut story = killed(&page, &key);
    let log = story.folder.path().join("log.jsonl");
    fs::write(&log, command("show --json", story.close()).stdout).unwrap();
    ask("why", &log).is_sure_of("unfinished", &[2]);

    let alive = File::open(&story.path).unwrap();
    alive.lock().unwrap();
    story.ask("why").is_sure_of("unfinished", &[2]).says("still running");
    assert!(page.exists());
    assert_eq!(count_of("marks", story.close()), 0);
}

#[test]
fn a_trace_cannot_have_another_file_removed() {
    let (page, key) = page();
    let elsewhere = tempfile::NamedTempFile::new().unwrap();
    fs::copy(&page, &elsewhere).unwrap();
    killed(elsewhere.path(), &key).ask("why").suspects("job_failed", &[]);
    killed(&page, "another-process").ask("why").suspects("job_failed", &[]);
    assert!(page.exists());

    fs::write(&page, "not marks").unwrap();
    killed(&page, &key).ask("why").suspects("job_failed", &[]);
    fs::remove_file(&page).unwrap();
    std::os::unix::fs::symlink(elsewhere.path(), &page).unwrap();
    killed(&page, &key).ask("why").suspects("job_failed", &[]);
    assert!(page.is_symlink() && elsewhere.path().exists());
}

//! Traces and flags as people bring them. The packing is done by the system's own `tar` and `gzip`.

use std::fs::{self, File};
use std::process::Command;

use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::support::{Finished, json_lines, shim, succeed, without_settings};
use crate::{assert_has, cudatrace_in, done, saxpy};

/// What macOS begins a `._` file with.
const APPLE_DOUBLE: &[u8] = b"\x00\x05\x16\x07\x00\x02\x00\x00Mac OS X        ";
const ALL: &str = "0:1 1:1 1:2 2:1 2:2 2:3";

/// Three ranks, of which rank N launches N + 1 times: as `rec/N.ctrace`, and again as `logs/N.jsonl`.
struct Job(TempDir);

impl Job {
    fn new() -> Self {
        let job = Self(tempdir().unwrap());
        for rank in 0..3 {
            for output in ["made", "logs/%r.jsonl"] {
                let mut app = without_settings(saxpy());
                app.arg((rank + 1).to_string()).current_dir(&job.0).env("RANK", rank.to_string());
                succeed(app.env("LD_PRELOAD", shim()).env("CUDATRACE_OUTPUT", output));
            }
            job.shell(&format!("mkdir -p rec && mv made/*.ctrace rec/{rank}.ctrace"));
        }
        job
    }

    fn shell(&self, script: &str) {
        succeed(Command::new("sh").args(["-ec", script]).current_dir(&self.0));
    }

    fn zstd(&self, name: &str) {
        let path = self.0.path().join(name);
        let packed = zstd::encode_all(File::open(&path).unwrap(), 0).unwrap();
        fs::write(self.0.path().join(format!("{name}.zst")), packed).unwrap();
    }

    fn run(&self, args: &str) -> Finished {
        done(&mut cudatrace_in(&self.0, &Vec::from_iter(args.split(' '))))
    }

    /// Each launch as `RANK:ID`, from a `show` that has nothing to warn of.
    #[track_caller]
    fn launches(&self, args: &str) -> String {
        let shown = self.run(&format!("show --json {args}"));
        assert_eq!((shown.status.code(), &*shown.stderr), (Some(0), ""), "{args}");
        launches_in(&shown.stdout)
    }

    #[track_caller]
    fn assert_refused(&self, args: &str, parts: &[&str]) {
        let refused = self.run(args);
        assert_eq!((refused.status.code(), &*refused.stdout), (Some(2), ""), "{args}: {}", refused.stderr);
        assert_has(&refused.stderr, parts);
    }
}

fn launches_in(json: &str) -> String {
    let lines = json_lines(json);
    let rank = |launch: &Value| &lines.iter().find(|line| line["process"] == launch["process"]).unwrap()["rank"];
    let launches = lines.iter().filter(|line| line["type"] == "launch");
    let mut launches = Vec::from_iter(launches.map(|launch| format!("{}:{}", rank(launch), launch["id"])));
    launches.sort();
    launches.join(" ")
}

#[test]
fn compressed_files_read_like_plain_ones() {
    let job = Job::new();
    for name in ["rec/2.ctrace", "logs/2.jsonl"] {
        job.shell(&format!("gzip -k {name}; cp {name}.gz renamed"));
        job.zstd(name);
        let plain = job.run(&format!("show --json {name}")).stdout;
        assert_eq!(launches_in(&plain), "2:1 2:2 2:3");
        for packed in [&format!("{name}.gz"), &format!("{name}.zst"), "renamed"] {
            assert_eq!(job.run(&format!("show --json {packed}")).stdout, plain, "{packed}");
        }
        for piped in [name, "renamed"] {
            let input = File::open(job.0.path().join(piped)).unwrap();
            let shown = cudatrace_in(&job.0, &["show", "--json", "-"]).stdin(input).output().unwrap();
            assert_eq!(String::from_utf8(shown.stdout).unwrap(), plain, "{piped} on stdin");
        }
    }
    job.shell("gzip -c logs/?.jsonl > joined.jsonl.gz");
    assert_eq!(job.launches("joined.jsonl.gz"), ALL);
}

#[test]
fn folders_archives_and_globs_give_every_process_once() {
    let job = Job::new();
    job.shell(
        "tar -cf rec.tar rec; tar -czf rec.tgz -C rec .; tar --format=pax -czf logs.tar.gz logs
         cp -r rec each; gzip each/0.ctrace; gzip -k each/1.ctrace; tar -czf each.tar.gz each
         cp -r logs named; mv named/0.jsonl named/0.JSON; gzip -k named/1.jsonl
         printf '{\\n  \"lr\": 1\\n}\\n' > named/config.json; echo 'epoch 1' > named/train.log
         cp -r rec beside; cp logs/0.jsonl beside; tar -cf beside.tar beside/0.jsonl beside/?.ctrace",
    );
    job.zstd("rec.tar");
    for trace in [
        "rec",
        "logs",
        "rec.tar",
        "rec.tgz",
        "rec.tar.zst",
        "logs.tar.gz",
        "each",
        "each.tar.gz",
        "named",
        "beside",
        "beside.tar",
        "rec/0.ctrace rec/1.ctrace rec/2.ctrace",
        "logs/0.jsonl rec/1.ctrace logs/2.jsonl",
        "rec rec/1.ctrace rec.tgz",
    ] {
        assert_eq!(job.launches(trace), ALL, "{trace}");
    }
}

#[test]
fn every_reader_answers_the_same_of_an_archive_and_of_a_glob() {
    let job = Job::new();
    job.shell("tar -czf rec.tar.gz rec");
    for verb in ["report --json", "why --json", "check --json", "diff --json --ranks", "export --to csv -o -"] {
        let [folder, archive, glob] = ["rec", "rec.tar.gz", "rec/0.ctrace rec/1.ctrace rec/2.ctrace"].map(|trace| {
            let answer = job.run(&format!("{verb} {trace}"));
            (answer.status.code(), answer.stdout)
        });
        assert!(folder.0 != Some(2) && !folder.1.is_empty(), "{verb}: {folder:?}");
        assert_eq!([&archive, &glob], [&folder; 2], "{verb}");
    }
    assert_eq!(job.run("diff rec rec.tar.gz").status.code(), Some(0));
    job.assert_refused("diff rec/0.ctrace rec/1.ctrace rec/2.ctrace", &["given 3", "--ranks"]);
    job.assert_refused("diff rec", &["second trace"]);
}

#[test]
fn the_files_that_macos_adds_are_ignored() {
    let job = Job::new();
    for name in ["rec/._0.ctrace", "logs/._0.jsonl"] {
        fs::write(job.0.path().join(name), APPLE_DOUBLE).unwrap();
    }
    job.shell("tar -czf rec.tgz rec");
    for trace in ["rec", "logs", "rec.tgz"] {
        assert_eq!(job.launches(trace), ALL);
        assert_eq!(job.run(&format!("why {trace}")).status.code(), Some(0), "{trace}");
    }
}

#[test]
fn what_cannot_be_read_is_refused_with_its_cause() {
    let job = Job::new();
    job.shell(
        "gzip -c logs/2.jsonl | head -c 300 > cut.jsonl.gz; tar -cz rec | head -c -4 > cut.tgz
         tar -c rec | head -c 2000 > cut.tar; python3 -m zipfile -c rec.zip rec; tar -czf rec.tgz rec
         mkdir text; echo '#1 +0.000412s [4242] saxpy<<<1, 1>>>()' > text/a.log; tar -cf nothing.tar rec.zip",
    );
    job.assert_refused("show cut.jsonl.gz", &["cut.jsonl.gz", "gzip data is cut off"]);
    job.assert_refused("show cut.tgz", &["cut.tgz", "gzip data is cut off"]);
    job.assert_refused("show cut.tar", &["cut.tar", "tar data is cut off"]);
    job.assert_refused("show rec.zip", &["packed with zip; unpack it"]);
    job.assert_refused("show text", &["text/a.log", "text log"]);
    job.assert_refused("show nothing.tar", &["archive holds no recording"]);
    job.assert_refused("show rec absent", &["absent: No such file"]);
    job.assert_refused("show --follow rec.tgz", &["--follow needs a recording; a packed one"]);
    let stuck = done(cudatrace_in(&job.0, &["show", "rec.tgz"]).env("TMPDIR", "/absent"));
    assert_has(&stuck.stderr, &["see TMPDIR"]);
}

#[test]
fn a_part_that_is_left_out_is_named_and_the_trace_is_not_clean() {
    let job = Job::new();
    job.shell(
        "cp -r logs split; rm split/2.jsonl; split -n l/2 --additional-suffix=.jsonl logs/2.jsonl split/; echo x > x",
    );
    for (trace, parts) in [("split", ["left out split/a", "join them with `cat`"]), ("rec x", ["left out x", "not a"])]
    {
        let answer = job.run(&format!("why {trace}"));
        assert_eq!(answer.status.code(), Some(3), "{trace}");
        assert_has(&answer.stderr, &parts);
    }
}

#[test]
fn flags_take_ranges_any_case_and_compound_times() {
    let job = Job::new();
    assert_eq!(job.launches("rec --rank 0-1"), "0:1 1:1 1:2");
    assert_eq!(job.launches("--rank 0,2-2 --id #2-#3,9 --stream 1-4 rec"), "2:2 2:3");
    assert_eq!(job.launches("rec --until 1h30m"), ALL);
    assert_eq!(job.run("show rec --since 1h30m").stdout, "");
    for (typed, plain) in [
        ("report rec --by SHAPE", "report rec --by shape"),
        ("export rec -o - --to CSV", "export rec -o - --to csv"),
        ("completions Bash", "completions bash"),
    ] {
        let typed = job.run(typed);
        assert!(typed.status.success(), "{}", typed.stderr);
        assert_eq!(typed.stdout, job.run(plain).stdout);
    }
    job.assert_refused("show rec --rank 3-0", &["lower end first"]);
}

#[test]
fn a_rank_that_is_not_there_is_named() {
    let job = Job::new();
    for verb in ["show", "report", "why", "check", "diff --ranks"] {
        job.assert_refused(&format!("{verb} rec --rank 9"), &["no process", "(rank 2)"]);
        assert_has(&job.run(&format!("{verb} rec --rank 1-3,9")).stderr, &["has rank 3, 9\n"]);
    }
    assert_has(&job.run("show rec --rank 0-4294967295").stderr, &["has rank 3, 4, 5, 6, 7, 8, 9, 10, ...\n"]);
    assert_has(&job.run("show rec --since 2s --until 1s").stderr, &["--since is later than --until"]);
}

#[test]
fn timing_takes_its_value_after_a_space_unless_that_is_the_program() {
    let folder = tempdir().unwrap();
    let timing = |args: &str| {
        let args = format!("run {args} printenv CUDATRACE_TIMING");
        succeed(&mut cudatrace_in(&folder, &Vec::from_iter(args.split(' '))))
    };
    for args in ["--timing=events --", "--timing events --", "--timing events", "--timing events --marks --"] {
        assert_eq!(timing(args), "events\n", "{args}");
    }
    assert_eq!(timing("--timing"), "1\n");
    assert_eq!(timing("--timing -- env"), "1\n");
    assert_eq!(timing("--timing true --"), "true\n");
    assert_eq!(timing("--timing true"), "");
}

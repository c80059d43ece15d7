//! The variables, as people type them.

use std::fs;

use serde_json::{Value, json};

use crate::case::{Case, Outcome, SAXPY, column, done, files_under, launches_in, of_args, program, saxpy_lines};
use crate::streamed::preloaded;
use crate::support::{Format, cudatrace, json_lines};

fn saxpy() -> Case {
    Case::new("saxpy").arg("3")
}

fn modes(run: &Outcome) -> &Value {
    &run.of_type("process")[0]["modes"]
}

/// The format of what a run left under `name`, which must hold its three launches.
fn format_at(run: &Outcome, name: &str) -> Format {
    let (format, launches) = match run.folder.path().join(name).is_dir() {
        true => (Format::Recording, launches_in(&run.cudatrace(&["show", "--json", name]).stdout).len()),
        false if run.file(name).starts_with('{') => (Format::Jsonl, launches_in(&run.file(name)).len()),
        false => (Format::Text, saxpy_lines(&run.file(name)).len()),
    };
    assert_eq!(launches, 3, "{name}");
    format
}

#[test]
fn by_default_text_goes_to_stderr_and_a_dash_means_stdout() {
    let app = program("saxpy", &[]);
    let unset = done(preloaded(&app, "").env_remove("CUDATRACE_OUTPUT").arg("3"));
    assert_eq!((saxpy_lines(&unset.stderr).len(), saxpy_lines(&unset.stdout).len()), (3, 0));
    let first = saxpy_lines(&unset.stderr)[0];
    let call = "saxpy<<<2, 256>>>(int:4=1, float:4=0.5, float*:8=0x0, float*:8=0x9e3779b97f4a7c15)";
    assert!(first.starts_with("#1 +") && first.ends_with(&format!("s [{}] {call}", unset.pid)), "{first}");

    for output in ["-", " - ", "/dev/stdout"] {
        let run = done(preloaded(&app, output).arg("3"));
        assert_eq!((saxpy_lines(&run.stdout).len(), run.stderr.as_str()), (3, ""), "{output}");
        assert!(run.stdout.contains("\ncuCtxSynchronize: 0"), "the program's own line is whole: {}", run.stdout);
    }
    let json = done(preloaded(&app, "").env("CUDATRACE_FORMAT", "jsonl").arg("3"));
    assert_eq!(launches_in(&json.stderr).len(), 3);
}

#[test]
fn the_name_picks_the_format_unless_one_is_given() {
    for (name, given, format) in [
        ("a.log", "", Format::Text),
        ("a.TXT", "", Format::Text),
        ("a.jsonl", "", Format::Jsonl),
        ("new folder/a.json", "", Format::Jsonl),
        ("a", "", Format::Recording),
        ("deep/er/run.1/", "", Format::Recording),
        ("a", " Text ", Format::Text),
        ("a.log", "JSONL", Format::Jsonl),
        ("a.jsonl", "binary", Format::Recording),
    ] {
        let run = saxpy().env("CUDATRACE_OUTPUT", name).env("CUDATRACE_FORMAT", given).run();
        assert_eq!(format_at(&run, name), format, "{name} {given}");
    }
}

#[test]
fn a_path_can_hold_the_pid_host_and_rank() {
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let ranks = [("RANK", "4"), ("OMPI_COMM_WORLD_RANK", " 3 "), ("PMI_RANK", "2"), ("SLURM_PROCID", "1")];
    for skipped in 0..=ranks.len() {
        let case = saxpy().env("CUDATRACE_OUTPUT", "%h/%r-%p.jsonl");
        let run = ranks[skipped..].iter().fold(case, |case, (name, rank)| case.env(name, rank)).run();
        let rank = ranks.len() - skipped;
        let process = &json_lines(&run.file(&format!("{}/{rank}-{}.jsonl", host.trim(), run.pid)))[0];
        assert_eq!((&process["rank"], &process["host"]), (&json!((rank > 0).then_some(rank)), &json!(host.trim())));
    }
}

#[test]
fn nothing_is_overwritten_and_readers_take_the_newest_run() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["out", "out.jsonl"] {
        let trace = folder.path().join(name);
        for (step, launches) in [("0", "2"), ("1", "3"), ("1", "4")] {
            let mut command = preloaded(program("saxpy", &[]), &trace);
            assert!(done(command.arg(launches).env("SLURM_JOB_ID", "77").env("SLURM_STEP_ID", step)).status.success());
        }
        let newest = done(cudatrace().args(["show", "--json"]).arg(&trace));
        let all = done(cudatrace().args(["show", "--json", "--run", "all"]).arg(&trace));
        assert_eq!((launches_in(&newest.stdout).len(), launches_in(&all.stdout).len()), (7, 9), "{name}");
        assert!(newest.stderr.contains("--run"), "{}", newest.stderr);
    }
}

#[test]
fn sizes_keeps_the_programs_data_out_of_the_trace() {
    for (name, count) in [("saxpy", "1"), ("graph_replays", "2"), ("entry_points", "")] {
        let case = Case::new(name).args([count, "2"]);
        // The checksum that is the last argument of launch 1, as bytes, as hex bytes and as a pointer.
        let secrets = [&0x9e37_79b9_7f4a_7c15_u64.to_le_bytes()[..], b"157c4a7fb979379e", b"9e3779b97f4a7c15"];
        let leaks = |run: &Outcome| {
            let mut files = files_under(run.folder.path()).into_iter().map(|file| fs::read(file).unwrap());
            files.any(|bytes| secrets.iter().any(|secret| bytes.windows(secret.len()).any(|part| part == *secret)))
        };
        for format in Format::ALL {
            assert!(leaks(&case.clone().format(format).env("CUDATRACE_ARGS", "Values").run()));
            let run = case.clone().format(format).env("CUDATRACE_ARGS", " SIZES ").run();
            assert!(!leaks(&run), "{name} {format:?}");
            for launch in run.launches() {
                assert_eq!(of_args(launch, "size"), json!([4, 4, 8, 8]));
                assert_eq!(
                    [of_args(launch, "bytes"), of_args(launch, "value")],
                    [(); 2].map(|()| json!(vec![Value::Null; 4]))
                );
            }
        }
    }
}

#[test]
fn the_kernel_filter_ignores_spaces_and_leaves_gaps() {
    let case = Case::new("named_kernels").args([SAXPY, "_Z4blurIfLi3EEvifPT_S1_", "plain_name", SAXPY]);
    for (filter, ids) in [
        ("saxpy", json!([1, 4])),
        ("_Z4blur", json!([2])),
        ("blur<float,3>", json!([2])),
        (" blur < float , 3 > | plain ", json!([2, 3])),
        ("plain|", json!([3])),
        ("nothing", json!([])),
        (" ", json!([1, 2, 3, 4])),
    ] {
        for run in case.clone().env("CUDATRACE_KERNEL", filter).structured() {
            assert_eq!(column(&run.launches(), "id"), ids, "{filter:?}");
            assert_eq!(modes(&run)["kernel"].is_string(), filter != " ");
        }
    }
}

#[test]
fn text_shortens_long_names_unless_asked_not_to() {
    let spaces: String = (0..30).map(|i| format!("11namespace{i:02}")).collect();
    let case = Case::new("named_kernels").arg(format!("_ZN{spaces}6kernelEifPfS{}_", "T")).format(Format::Text);
    let line = |names| {
        case.clone()
            .env("CUDATRACE_NAMES", names)
            .run()
            .log
            .lines()
            .find(|line| line.contains("<<<"))
            .unwrap()
            .to_owned()
    };
    let (short, full) = (line("short"), line(" FULL"));
    assert!((0..30).all(|i| full.contains(&format!("namespace{i:02}::"))), "{full}");
    assert!(short.contains("kernel") && short.len() < full.len() / 2, "{short}");
    assert_eq!(line("").len().abs_diff(short.len()) / 4, 0);
}

#[test]
fn switches_and_sizes_are_read_however_they_are_typed() {
    let read = |variable, value, mode: &str| {
        let run = saxpy().with_extra_calls().format(Format::Recording).env(variable, value).run();
        run.assert_exact();
        modes(&run)[mode].clone()
    };
    for (value, on) in
        [("1", true), ("true", true), (" ON ", true), ("Yes", true), ("0", false), ("off", false), ("", false)]
    {
        assert_eq!(read("CUDATRACE_MARKS", value, "marks"), on, "{value:?}");
        assert_eq!(read("CUDATRACE_STACKS", value, "stacks"), on, "{value:?}");
        assert_eq!(read("CUDATRACE_FAULT_DUMP", value, "fault_dump"), on, "{value:?}");
    }
    for (value, bytes) in [("256M", 256u64 << 20), ("256mb", 256 << 20), (" 1.5 GiB ", 3 << 29)] {
        assert_eq!(read("CUDATRACE_KEEP", value, "keep"), bytes);
    }
    assert_eq!(read("CUDATRACE_TIMING", " Events", "timing"), "events");
    assert_eq!(read("CUDATRACE_TIMING", "OFF", "timing"), "off");
}

#[test]
fn nonsense_gets_one_line_and_the_default() {
    let defaults = saxpy().run();
    for name in ["FORMAT", "ARGS", "NAMES", "KEEP", "TIMING", "MARKS", "FAULT_DUMP", "STACKS", "LOG"] {
        let variable = format!("CUDATRACE_{name}");
        let run = saxpy().env(&variable, "ban=an=a\n\x1b[0m").sharing_stderr().run();
        run.assert_exact();
        assert_eq!(modes(&run), modes(&defaults));
        let one_line = run.stderr.lines().count() == 1 && !run.stderr.contains('\x1b');
        assert!(one_line && run.stderr.contains(&variable), "{variable}: {:?}", run.stderr);
    }
}

#[test]
fn diagnostics_go_to_stderr_and_not_into_the_trace() {
    for run in saxpy().env("CUDATRACE_LOG", "debug").sharing_stderr().exact() {
        assert!(run.stderr.contains("cudatrace"), "{:?}", run.stderr);
    }
    saxpy().env("CUDATRACE_LOG", "off").exact();
}

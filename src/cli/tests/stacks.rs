//! `--stacks`, against Python's own `traceback`, libgcc's unwinder and the compiler's `__LINE__`.

mod support;

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use cudatrace_analysis::stacks::Symbolizer;
use cudatrace_trace::event::{NativeFrame, Stack};
use serde_json::{Value, json};
use support::{Build, Format, Run, Traced, debug_shim, json_lines, kit, repo, succeed, test_program};

const PYTHONS: [&str; 5] = ["3.10", "3.11", "3.12", "3.13", "3.14"];

fn with_stacks(program: impl AsRef<Path>) -> Traced {
    Traced::new(program.as_ref()).env("CUDATRACE_STACKS", "1")
}

/// The stack of each launch in a live log, which must have defined it before, and only once.
fn stacks(run: &Run) -> Vec<Stack> {
    let mut defined: Vec<(&Value, Stack)> = Vec::new();
    let mut used = Vec::new();
    for record in &run.records {
        let own = || defined.iter().filter(|it| *it.0 == record["process"]);
        if record["type"] == "stack" {
            let stack: Stack = serde_json::from_value(record.clone()).unwrap();
            for (_, earlier) in own() {
                assert_ne!(earlier.id, stack.id);
                let renumbered = Stack { id: stack.id, ..earlier.clone() };
                assert_ne!(renumbered, stack, "stored twice");
            }
            defined.push((&record["process"], stack));
        } else if record["type"] == "launch" {
            let found = own().find(|it| record["stack"] == it.1.id);
            used.push(found.unwrap_or_else(|| panic!("no stack: {record}")).1.clone());
        }
    }
    assert!(!used.is_empty(), "no launch was traced");
    used
}

fn file_name(frame: &NativeFrame) -> &str {
    frame.object.rsplit('/').next().unwrap()
}

fn python(version: &str, scenario: &str) -> Traced {
    let launcher = Build::on_driver("stacks/launcher.c").args(["-shared", "-fPIC"]);
    with_stacks(kit("cpython").join(version).join("bin/python"))
        .arg(test_program("stacks/launches.py"))
        .arg(launcher.output("launcher.so"))
        .arg(scenario)
}

fn matches_traceback(version: &str, scenario: &str) -> Vec<Stack> {
    let run = python(version, scenario).run().success();
    let (stacks, said) = (stacks(&run), json_lines(&run.stdout));
    assert_eq!(stacks.len(), said.len(), "{version}");
    for (stack, said) in stacks.iter().zip(said) {
        assert_eq!(json!(stack.python), said, "{version}");
        assert_eq!(stack.python_missing, None);
        assert_eq!(file_name(&stack.native[0]), "launcher.so");
    }
    stacks
}

#[test]
fn layouts_are_those_of_the_headers() {
    let squeeze = |text: String| text.split_whitespace().collect::<String>();
    let table = repo().join("shim/src/knowledge/python/layout.rs");
    let table = squeeze(fs::read_to_string(table).unwrap());
    assert_eq!(table.matches("Layout{minor").count(), PYTHONS.len());
    for version in PYTHONS {
        let headers = kit("cpython").join(format!("{version}/include/python{version}"));
        let build = Build::cc().arg("-isystem").arg(headers);
        let printer = build.source("stacks/python_layout.c").output("layout");
        let entry = squeeze(succeed(&mut Command::new(printer)));
        assert!(table.contains(&format!("{{{entry}}}")), "{version}: {entry}");
    }
}

#[test]
fn python_frames_are_those_of_traceback() {
    for version in PYTHONS {
        matches_traceback(version, "forms");
    }
}

#[test]
fn a_reused_code_address_gives_the_new_line() {
    for version in PYTHONS {
        matches_traceback(version, "reuse");
    }
}

#[test]
fn a_loop_stores_each_line_once() {
    // Later versions change their native path as they warm up.
    let stacks = matches_traceback("3.10", "repeats");
    let ids: Vec<_> = stacks.iter().map(|stack| stack.id).collect();
    // The first stack is that of the module's load.
    assert_eq!(ids, [2, 3].repeat(100));
}

#[test]
fn missing_python_frames_are_explained() {
    let cases = [("native_thread", "this thread is not running Python code"), ("shutdown", "Python is shutting down")];
    for version in PYTHONS {
        for (scenario, reason) in cases {
            let stack = &stacks(&python(version, scenario).run().success())[0];
            assert_eq!(stack.python, [], "{version}");
            assert_eq!(stack.python_missing.as_deref(), Some(reason), "{version}");
            assert_eq!(file_name(&stack.native[0]), "launcher.so");
        }
    }
}

#[test]
fn python_ends_while_a_daemon_thread_launches() {
    for version in PYTHONS {
        let stacks = stacks(&python(version, "daemon").run().success());
        for stack in stacks {
            match stack.python.first() {
                Some(frame) => assert_eq!(frame.function, "<lambda>"),
                None => assert_eq!(stack.python_missing.unwrap(), "Python is shutting down"),
            }
        }
    }
}

#[test]
fn python_is_found_in_a_library_that_is_opened_late() {
    let embedder = Build::on_driver("stacks/embedder.c").output("embedder");
    for version in PYTHONS {
        let home = kit("cpython").join(version);
        let traced = with_stacks(&embedder).arg(home.join(format!("lib/libpython{version}.so")));
        let stacks = stacks(&traced.env("PYTHONHOME", home).run().success());
        assert_eq!((&stacks[0].python, &stacks[0].python_missing), (&vec![], &None));
        assert_eq!(
            json!(stacks[1].python),
            json!([
                {"file": "<string>", "line": 3, "function": "step"},
                {"file": "<string>", "line": 4, "function": "<module>"},
            ])
        );
    }
}

#[test]
fn other_pythons_are_named_and_left_alone() {
    for (flags, name) in [
        ("-DVERSION=0x036300f0", "Python 3.99"),
        ("-DVERSION=0x030e00a1", "a pre-release of Python 3.14"),
        ("-DVERSION=0x030d00f0 -DMARK=_Py_DecRefShared", "a free-threaded build of Python 3.13"),
        ("-DVERSION=0x030c00f0 -DMARK=_Py_NegativeRefcount", "a debug build of Python 3.12"),
        ("-UVERSION", "Python older than 3.10"),
    ] {
        let build = Build::on_driver("stacks/other_python.c").arg("-rdynamic");
        let program = build.args(flags.split(' ')).output("python");
        let stack = &stacks(&with_stacks(program).run().success())[0];
        assert_eq!(stack.python_missing, Some(format!("{name} is not supported")));
        assert_eq!(file_name(&stack.native[0]), "python");
    }
}

#[test]
fn a_recording_holds_the_same_stacks() {
    let traced = python("3.12", "reuse").format(Format::Recording);
    let run = traced.run().success();
    let recorded: Vec<_> = stacks(&run).iter().map(|it| json!(it.python)).collect();
    assert_eq!(recorded, json_lines(&run.stdout));
}

fn frames(scenario: &str) -> Traced {
    with_stacks(Build::on_driver("stacks/frames.c").arg("-O2").output("frames")).arg(scenario)
}

/// For each launch, our frames and libgcc's, from the caller of the function that launched.
fn beside_libgcc(traced: &Traced) -> Vec<(Vec<Value>, Vec<Value>)> {
    let run = traced.run().success();
    let (stacks, said) = (stacks(&run), json_lines(&run.stdout));
    assert_eq!(stacks.len(), said.len());
    let spell = |frame| json!([file_name(frame), format!("{:#x}", frame.address)]);
    let mut pairs = Vec::new();
    for (stack, said) in stacks.iter().zip(said) {
        assert_eq!(stack.python_missing, None);
        let ours = stack.native[1..].iter().map(spell).collect();
        pairs.push((ours, said.as_array().unwrap().clone()));
    }
    pairs
}

#[test]
fn native_frames_are_those_of_libgcc() {
    for scenario in ["plain", "small-thread", "coroutine", "exit", "fork"] {
        for traced in [frames(scenario), frames(scenario).preload(debug_shim())] {
            for (ours, theirs) in beside_libgcc(&traced) {
                assert_eq!(ours, theirs, "{scenario}");
            }
        }
    }
}

#[test]
fn a_walk_ends_at_the_limit_and_at_a_signal() {
    let (ours, theirs) = &beside_libgcc(&frames("deep"))[0];
    assert_eq!(ours[..], theirs[..255]);

    let (ours, theirs) = &beside_libgcc(&frames("signal"))[0];
    assert_eq!(ours[..], theirs[..ours.len()]);
    // The comparison, qsort, its caller in the handler, and libc's return from the signal.
    let mut objects: Vec<_> = ours.iter().map(|frame| &frame[0]).collect();
    objects.dedup();
    assert_eq!(objects, ["frames", "libc.so.6", "frames", "libc.so.6"]);
}

#[test]
fn a_walk_ends_at_generated_code() {
    let run = frames("generated").run().success();
    let lines = Symbolizer::default().lines(&stacks(&run)[0]);
    let generated = format!("{} (code in no file)", run.stdout.trim());
    assert_eq!(lines.last(), Some(&generated));
}

#[test]
fn wrong_unwind_information_does_no_harm() {
    let run = frames("lies").run().success();
    assert_eq!((stacks(&run).len(), run.stdout.as_str()), (16, ""));
}

#[test]
fn a_closed_library_is_forgotten() {
    let plugin = |room: u32| {
        let build = Build::cc().args(["-O2", "-shared", "-fPIC", &format!("-DROOM={room}")]);
        build.source("stacks/plugin.c").output(&format!("{room}.so"))
    };
    let traced = frames("plugins").args([200, 600, 200].map(plugin));
    for (ours, theirs) in beside_libgcc(&traced) {
        assert_eq!(ours, theirs);
    }
    let stacks = stacks(&traced.run());
    // The first stack is that of the module's load.
    assert_eq!(stacks.iter().map(|it| it.id).collect::<Vec<_>>(), [2, 3, 2]);
}

#[test]
fn threads_share_a_stack() {
    let stacks = stacks(&frames("threads").run().success());
    assert_eq!(stacks.len(), 400);
    assert_eq!(stacks.iter().collect::<HashSet<_>>().len(), 1);
}

fn call_sites_program(kit_name: &str, flags: &[&str]) -> PathBuf {
    let build = Build::nvcc(kit_name).source("stacks/call_sites.cu");
    build.arg("-cudart=shared").args(flags).output("app")
}

fn call_sites(stacks: &[Stack]) -> Vec<String> {
    let mut symbolizer = Symbolizer::default();
    let sites = stacks.iter().map(|stack| symbolizer.call_site(stack));
    sites.map(Option::unwrap).collect()
}

fn said_sites(run: &Run) -> Vec<String> {
    let site = |line: &str| format!("call_sites.cu:{}", line.replace(' ', " in "));
    run.stdout.lines().map(site).collect()
}

#[test]
fn the_call_site_is_the_line_of_the_chevrons() {
    for kit_name in ["12", "13"] {
        for level in ["-O0", "-O2"] {
            let program = call_sites_program(kit_name, &["-g", level]);
            let run = with_stacks(program).run().success();
            assert_eq!(call_sites(&stacks(&run)), said_sites(&run), "{kit_name} {level}");
        }
    }
}

#[test]
fn without_debug_information_the_call_site_is_a_function() {
    for level in ["-O0", "-O2"] {
        let run = with_stacks(call_sites_program("13", &[level])).run().success();
        for site in call_sites(&stacks(&run)) {
            assert!(site.starts_with("app+0x") && site.ends_with(" in forward"), "{level}: {site}");
        }
    }
}

/// With no driver a static runtime makes no launch, so the stack is put together from `nm`'s list.
#[test]
fn a_static_runtime_is_never_the_call_site() {
    let build = Build::nvcc("13").source("stacks/call_sites.cu");
    let program = build.arg("-Xlinker=--build-id=none").output("app");
    let symbols = succeed(Command::new("nm").arg(&program));
    let frame = |name: &str| {
        let line = symbols.lines().find(|it| it[19..].starts_with(name)).unwrap();
        NativeFrame {
            object: program.display().to_string(),
            build_id: None,
            address: u64::from_str_radix(&line[..16], 16).unwrap() + 4,
        }
    };
    let mut functions = symbols.lines().filter_map(|it| Some(it.split_once(" t ")?.1));
    let internal = functions.find(|it| it.starts_with("libcudart_"));
    let path = [internal.unwrap(), "__cudaLaunchKernel", "cudaLaunchKernel", "_Z7forwardv"];
    let stack = Stack { native: path.map(frame).into(), ..Stack::default() };
    let site = format!("app+{:#x} in forward", stack.native[3].address);
    assert_eq!(call_sites(&[stack]), [site]);
}

#[test]
fn a_binary_that_changes_after_the_run_is_never_misread() {
    let folder = tempfile::tempdir().unwrap();
    let [app, debug] = ["app", "app.debug"].map(|name| folder.path().join(name));
    fs::copy(call_sites_program("13", &["-g", "-O2"]), &app).unwrap();
    let objcopy = |args: &[&str]| succeed(Command::new("objcopy").args(args).current_dir(&folder));
    objcopy(&["--only-keep-debug", "app", "app.debug"]);
    objcopy(&["--strip-all", "--add-gnu-debuglink=app.debug", "app"]);
    let run = with_stacks(&app).run().success();
    let stacks = stacks(&run);
    assert_eq!(call_sites(&stacks), said_sites(&run));

    let innermost = || Symbolizer::default().lines(&stacks[0]).remove(0);
    let place = format!("{}+{:#x}", app.display(), stacks[0].native[0].address);
    fs::remove_file(debug).unwrap();
    assert_eq!(innermost(), place);
    fs::copy(call_sites_program("13", &["-g", "-O0"]), &app).unwrap();
    assert_eq!(innermost(), format!("{place} (the file is not the build that ran)"));
    fs::remove_file(&app).unwrap();
    assert_eq!(innermost(), format!("{place} (the file is not here)"));
    succeed(Command::new("mkfifo").arg(&app));
    assert_eq!(innermost(), format!("{place} (the file cannot be read as a binary)"));
}

//! Programs built by the real nvcc, run on the real libcudart. With no driver every launch fails,
//! but only after it has crossed the runtime's hooks with its true kernel, shape and arguments.

mod support;

use std::path::PathBuf;

use serde_json::{Value, json};
use support::{Build, Format, Run, Traced, cudatrace, json_lines, kit, said, stand_in, succeed};

const KITS: [&str; 2] = ["12", "13"];
const SEPARATE: [&str; 2] = ["separate.cu", "separate_other.cu"];
const VECTOR_ADD: &str = "_Z10vector_addIfjEvPKT_S2_PS0_T0_";

fn shared_runtime(kit_name: &str, sources: &[&str], flags: &[&str]) -> Traced {
    let sources = sources.iter().map(|source| format!("cuda/{source}"));
    let build = sources.fold(Build::nvcc(kit_name), Build::source);
    Traced::new(build.arg("-cudart=shared").args(flags).output("app"))
}

/// The checked runs of a program under each nvcc, as JSON Lines and as a recording.
fn witnessed(sources: &[&str], flags: &[&str]) -> Vec<(&'static str, Run)> {
    let runs = |name| shared_runtime(name, sources, flags).witnessed().map(|run| (name, run));
    KITS.into_iter().flat_map(runs).collect()
}

/// One field of each of a list of objects.
fn column<'a>(objects: impl IntoIterator<Item = &'a Value>, field: &str) -> Value {
    objects.into_iter().map(|object| object[field].clone()).collect()
}

fn of_arguments(launch: &Value, field: &str) -> Value {
    column(launch["args"].as_array().unwrap(), field)
}

/// What `<<<>>>` compiles to.
fn chevron_call(kit_name: &str) -> &'static str {
    match kit_name {
        "12" => "cudaLaunchKernel",
        _ => "__cudaLaunchKernel",
    }
}

#[test]
fn a_host_stub_is_logged_as_its_device_kernel() {
    for (kit_name, run) in witnessed(&["axpy.cu"], &[]) {
        let [first, again, wide, plain, _] = run.launches()[..] else { panic!("{}", run.log) };
        assert_eq!(first["api"], chevron_call(kit_name));
        assert_eq!(first["symbol"], "_Z4axpyIfEvT_PKS0_PS0_i");
        assert_eq!(first["args_from"], "cubin");
        assert_eq!(first["pid"], run.pid);
        assert!(first["object"].as_str().unwrap().ends_with("/app"));
        assert_eq!(first["host_fn"], again["host_fn"]);
        assert_ne!(first["host_fn"], wide["host_fn"]);
        assert_eq!(again["args"][0]["value"], -0.5);
        assert_eq!(wide["args"][0]["value"], 0.25);
        assert_eq!(plain["symbol"], "plain_name");
        assert_eq!(of_arguments(plain, "offset"), json!([0, 8, 10, 12]));
    }
}

#[test]
fn a_stripped_binary_keeps_its_names() {
    witnessed(&["axpy.cu"], &["-O2", "-Xlinker=-s"]);
}

#[test]
fn same_named_static_kernels_keep_their_own_modules_and_sizes() {
    for (_, run) in witnessed(&["same_name.cu", "same_name_other.cu"], &[]) {
        let launches = run.launches();
        let (ours, other) = (launches[0], launches[2]);
        assert_eq!(ours["symbol"], other["symbol"]);
        assert_ne!(ours["module"], other["module"]);
        assert_eq!(ours["module"], launches[1]["module"]);
        assert_eq!(other["module"], launches[3]["module"]);
    }
}

#[test]
fn an_explicit_launch_gets_its_sizes_from_the_cubin() {
    for (_, run) in witnessed(&["arguments.cu"], &["-arch=sm_80", "--extended-lambda"]) {
        let saxpy = run.launches()[0];
        assert_eq!(saxpy["api"], "cudaLaunchKernel");
        assert_eq!(saxpy["args_from"], "cubin");
        assert_eq!(of_arguments(saxpy, "size"), json!([4, 4, 8, 8]));
        assert_eq!(of_arguments(saxpy, "offset"), json!([0, 4, 8, 16]));
        assert_eq!(of_arguments(saxpy, "type"), json!(["int", "float", "float*", "float*"]));
        assert_eq!(saxpy["args"][0]["value"], 1 << 20);
        assert_eq!(saxpy["args"][1]["value"].as_f64(), Some(2.0));
    }
}

fn separately_compiled(flags: &[&str], args_from: &str) {
    for (_, run) in witnessed(&SEPARATE, flags) {
        let launches = run.launches();
        assert_eq!(column(launches.clone(), "args_from"), json!(vec![args_from; 4]));
        assert_eq!(launches[1]["name"], "local(float*, float)");
    }
}

#[test]
fn separate_compilation() {
    separately_compiled(&["-rdc=true"], "cubin");
}

#[test]
fn separate_compilation_to_ptx_only() {
    separately_compiled(&["-rdc=true", "-gencode=arch=compute_80,code=compute_80"], "ptx");
}

#[test]
fn link_time_optimisation() {
    separately_compiled(&["-rdc=true", "-dlto", "-arch=sm_80"], "cubin");
}

fn launch_forms(flags: &[&str], suffix: &str, default_streams: usize) {
    for (kit_name, run) in witnessed(&["launch_forms.cu"], flags) {
        let launches = run.launches();
        let (ex, chevrons) = ("cudaLaunchKernelExC", chevron_call(kit_name));
        let calls = [ex, ex, ex, "cudaLaunchCooperativeKernel", chevrons, chevrons];
        let calls = calls.map(|call| format!("{call}{suffix}"));
        assert_eq!(column(launches.clone(), "api"), json!(calls));
        let clusters = json!([null, [2, 1, 1], null, null, null, null]);
        assert_eq!(column(launches.clone(), "cluster"), clusters);
        let cooperative = json!([null, null, true, true, null, null]);
        assert_eq!(column(launches.clone(), "cooperative"), cooperative);
        let streams = json!([1, 1, 1, 1, 1, default_streams]);
        assert_eq!(column(launches.clone(), "stream"), streams);
        assert_ne!(launches[4]["tid"], launches[5]["tid"]);
    }
}

#[test]
fn extended_and_cooperative_launches() {
    launch_forms(&["-arch=sm_90"], "", 1);
}

#[test]
fn each_thread_has_its_own_per_thread_stream() {
    launch_forms(&["-arch=sm_90", "--default-stream=per-thread"], "_ptsz", 2);
}

fn vector_add(kit_name: &str, kind: &str) -> PathBuf {
    let build = Build::nvcc(kit_name).source("cuda/vector_add.cu");
    build.arg(format!("-{kind}")).output(&format!("vector_add.{kind}"))
}

#[test]
fn a_template_kernel_loaded_from_ptx() {
    let loader = Build::nvcc("13").source("cuda/load_ptx.cu").arg("-ldl");
    let loader = Traced::new(loader.output("load_ptx")).env("LD_LIBRARY_PATH", stand_in().parent().unwrap());
    for kit_name in KITS {
        for run in loader.clone().arg(vector_add(kit_name, "ptx")).witnessed() {
            let launch = run.launches()[0];
            assert_eq!(launch["api"], "cuLaunchKernel");
            assert_eq!(launch["symbol"], VECTOR_ADD);
            assert_eq!(launch["args_from"], "ptx");
            assert_eq!(launch["args"][3]["value"], 100);
        }
    }
}

#[test]
fn inspect_finds_a_template_however_its_spaces_are_typed() {
    let ptx = vector_add("13", "ptx");
    for name in
        ["vector_add<float, unsigned int>", "vector_add<float,unsigned int>", "vector_add < float ,  unsigned  int >"]
    {
        let found = succeed(cudatrace().arg("inspect").arg(&ptx).args(["--json", "--kernel", name]));
        assert_eq!(column(&json_lines(&found), "symbol"), json!([VECTOR_ADD]), "{name}");
    }
}

#[test]
fn the_three_legacy_calls_make_one_whole_record() {
    let runtime = kit("9.2").join("lib/libcudart.so.9.2");
    let app = Build::cc().source("cuda/legacy.c").arg(&runtime).finds(&runtime);
    let legacy = Traced::new(app.output("legacy")).arg(vector_add("12", "fatbin"));
    let untraced = legacy.untraced();
    for format in Format::STRUCTURED {
        let run = legacy.clone().format(format).run().success();
        assert_eq!(run.stdout, untraced.stdout);
        let launches = run.launches();
        let statuses = column(&said(&run.stdout, "launch"), "launch");
        assert_eq!(column(launches.clone(), "status"), statuses);
        assert_eq!(column(launches.clone(), "grid"), json!([[3, 2, 1], [5, 2, 1]]));
        for (launch, n) in launches.into_iter().zip([100, 200]) {
            assert_eq!(launch["api"], "cudaLaunch");
            assert_eq!(launch["symbol"], VECTOR_ADD);
            assert_eq!(launch["block"], json!([64, 1, 1]));
            assert_eq!(launch["shared_bytes"], 128);
            assert_eq!(launch["args_from"], "call");
            assert_eq!(of_arguments(launch, "offset"), json!([0, 8, 16, 24]));
            assert_eq!(of_arguments(launch, "value"), json!(["0x1000", "0x2000", "0x3000", n]));
        }
    }
}

/// Libraries that bring a runtime of their own, opened by a program that has none.
mod plugins {
    use std::path::Path;

    use super::*;

    fn plugin(kit_name: &str, kernel: &str, value: &str) -> Build {
        Build::nvcc(kit_name)
            .source("cuda/plugin.cu")
            .args(["-shared", "-ldl", "-Xcompiler=-fPIC"])
            // Unique symbols, which the C++ library's headers bring, would keep it from unloading.
            .arg("-Xcompiler=-fno-gnu-unique")
            .args([format!("-DKERNEL={kernel}"), format!("-DVALUE={value}")])
    }

    fn linked(plugin: Build) -> PathBuf {
        plugin.arg("-cudart=shared").output("plugin.so")
    }

    fn host() -> Build {
        Build::cc().source("cuda/plugin_host.c").arg("-ldl")
    }

    /// Also checks that each plugin's calls went to its own runtime.
    fn run_plugins(steps: &[&Path]) -> [Run; 2] {
        let runs = Traced::new(host().output("host")).args(steps).witnessed();
        for run in &runs {
            let reached = column(&said(&run.stdout, "own_runtime"), "own_runtime");
            assert_eq!(reached, json!(vec![true; run.launches().len()]));
            let stubs = column(&said(&run.stdout, "stub"), "stub");
            assert_eq!(column(run.launches(), "host_fn"), stubs);
        }
        runs
    }

    #[test]
    fn runtimes_12_and_13_each_get_their_own_calls() {
        let old = linked(plugin("12", "first", "int"));
        let new = linked(plugin("13", "other", "double"));
        for steps in [[&old, &new, &old], [&new, &old, &new]] {
            for run in run_plugins(&steps.map(PathBuf::as_path)) {
                assert_eq!(column(run.launches(), "object"), json!(steps));
            }
        }
    }

    #[test]
    fn a_renamed_copy_of_the_runtime_gets_its_own_calls() {
        // As auditwheel renames the libraries that it puts in a wheel.
        let name = "libcudart-1a2b3c4d.so.12";
        let rename = r#""$0" --set-soname "$1" "$2" --output "$4""#;
        let copy = Build::tool("sh")
            .args(["-c", rename])
            .arg(kit("python").join("bin/patchelf"))
            .arg(name)
            .arg(kit("12").join("lib/libcudart.so.12"))
            .output(name);
        let folder = copy.parent().unwrap().display();
        let renamed = plugin("12", "other", "double")
            .args(["-cudart=none".into(), format!("-L{folder}"), format!("-Xlinker=-l:{name},-rpath={folder}")])
            .output("plugin.so");
        let plain = linked(plugin("12", "first", "int"));
        run_plugins(&[&renamed, &plain, &renamed]);
        run_plugins(&[&plain, &renamed, &plain]);
    }

    #[test]
    fn a_plugin_at_a_closed_one_s_address_is_not_taken_for_it() {
        let close = Path::new("close");
        // The loader tries a library's own address first, so each lands where the last one was.
        // Functions that are padded to one length put the stubs at one offset.
        let placed = |plugin: Build| {
            linked(plugin.args(["-Xlinker=-Ttext-segment=0x200000000000", "-Xcompiler=-falign-functions=4096"]))
        };
        for kit_name in KITS {
            let first = placed(plugin(kit_name, "first", "int"));
            let other = placed(plugin(kit_name, "other", "double"));
            let steps = [&first, close, &other, close, &first, close, &other];
            for run in run_plugins(&steps) {
                let launches = run.launches();
                let stubs = column(launches, "host_fn");
                assert_eq!(stubs, json!(vec![&stubs[0]; 4]), "the address did not come back");
            }
        }
    }

    #[test]
    fn launches_before_main_and_after_it() {
        for kit_name in KITS {
            let library = linked(plugin(kit_name, "first", "int").arg("-DWHOLE_LIFE"));
            // Linked, its constructor runs before the shim's own.
            let linking = host().arg("-Wl,--no-as-needed").arg(&library);
            for host in [host(), linking] {
                for run in Traced::new(host.output("host")).arg(&library).witnessed() {
                    let values = run.launches().into_iter().map(|launch| &launch["args"][1]);
                    assert_eq!(column(values, "value"), json!([1, 7, 3, 2]));
                }
            }
        }
    }
}

//! `cudatrace inspect`, and the image reader behind it, on what real compilers make.

#[path = "inspect/bad_files.rs"]
mod bad_files;
#[path = "inspect/cuobjdump.rs"]
mod cuobjdump;
#[path = "inspect/reader.rs"]
mod reader;
mod support;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use support::{Build, cudatrace, json_lines, kit, succeed};

fn inspect(file: &Path, flags: &[&str]) -> String {
    succeed(cudatrace().arg("inspect").arg(file).args(flags))
}

fn kernels(file: &Path) -> Vec<Value> {
    json_lines(&inspect(file, &["--json"]))
}

/// The distinct values of a text field, sorted.
fn distinct<'a>(kernels: &'a [Value], field: &str) -> Vec<&'a str> {
    let mut values: Vec<_> = kernels.iter().map(|k| k[field].as_str().unwrap()).collect();
    values.sort_unstable();
    values.dedup();
    values
}

fn signatures(kit_name: &str) -> Build {
    let build = Build::nvcc(kit_name).source("images/signatures.cu");
    build.args(["-std=c++17", "--extended-lambda"])
}

/// Cubins and PTX on both sides of each change in the formats: with nvcc 12, sm_80 and sm_90a are
/// ABI 7 and sm_100f is ABI 8.
fn signatures_program(kit_name: &str) -> PathBuf {
    let targets =
        ["80", "90a", "100f"].map(|arch| format!("-gencode=arch=compute_{arch},code=[sm_{arch},compute_{arch}]"));
    let build = signatures(kit_name).args(targets);
    let grouped = (kit_name == "13.5").then_some("--concat");
    build.args(grouped).output("signatures")
}

fn separate_objects(kit_name: &str) -> [PathBuf; 2] {
    ["separate", "separate_other"].map(|name| {
        let build = Build::nvcc(kit_name).source(format!("cuda/{name}.cu"));
        build.arg("-dc").output(&format!("{name}.o"))
    })
}

#[test]
fn agrees_with_cuobjdump_on_every_signature() {
    for kit_name in ["12", "13", "13.5"] {
        let program = signatures_program(kit_name);
        let listed = cuobjdump::assert_agrees(kit_name, &program);
        assert_eq!(listed.len(), 17 * 6);

        // cuobjdump gives no layout for PTX, so hold it against the cubin made from it.
        for ptx in listed.iter().filter(|kernel| kernel["args_from"] == "ptx") {
            let arch = ptx["arch"].as_str().unwrap().replace("compute", "sm");
            let same = |kernel: &&Value| kernel["arch"] == arch && kernel["name"] == ptx["name"];
            assert_eq!(ptx["args"], listed.iter().find(same).unwrap()["args"]);
        }
    }
}

#[test]
fn the_grouped_program_does_hold_a_group() {
    let mut dump = Command::new(kit("13.5").join("bin/cuobjdump"));
    assert!(succeed(dump.arg(signatures_program("13.5"))).contains("concatenated entry"));
}

#[test]
fn agrees_with_cuobjdump_in_every_compression_mode() {
    for kit_name in ["12", "13"] {
        for mode in ["none", "speed", "balance", "size"] {
            let build = Build::nvcc(kit_name).source("cuda/vector_add.cu");
            let build = build.args(["-fatbin", "-Xfatbin=-compress-all", "--compress-mode", mode]);
            let listed = cuobjdump::assert_agrees(kit_name, &build.output("k.fatbin"));
            assert_eq!(distinct(&listed, "args_from"), ["cubin", "ptx"]);
        }
    }
}

#[test]
fn agrees_with_cuobjdump_on_every_kind_of_file() {
    for kit_name in ["12", "13"] {
        let nvcc = || Build::nvcc(kit_name);
        let objects = separate_objects(kit_name);
        let same_names = ["cuda/same_name.cu", "cuda/same_name_other.cu"];
        let library = same_names.iter().fold(nvcc(), Build::source);
        let small = nvcc().source("cuda/vector_add.cu");
        for file in [
            nvcc().args(&objects).output("linked"),
            nvcc().arg("-lib").args(&objects).output("libseparate.a"),
            objects[0].clone(),
            library.args(["-shared", "-Xcompiler=-fPIC"]).output("same.so"),
            nvcc().source("cuda/arguments.cu").args(["-c", "-G", "-arch=sm_80", "--extended-lambda"]).output("debug.o"),
            small.args(["-cubin", "-arch=sm_90a"]).output("k.cubin"),
        ] {
            cuobjdump::assert_agrees(kit_name, &file);
        }
    }
}

#[test]
fn agrees_with_cuobjdump_on_the_traced_programs() {
    for kit_name in ["12", "13"] {
        for name in ["arguments", "axpy", "launch_forms", "saxpy"] {
            let build = Build::nvcc(kit_name).source(format!("cuda/{name}.cu"));
            let build = build.args(["-fatbin", "-arch=sm_90", "--extended-lambda"]);
            cuobjdump::assert_agrees(kit_name, &build.output("k.fatbin"));
        }
    }
}

#[test]
fn agrees_with_cuobjdump_on_curand() {
    let listed = cuobjdump::assert_agrees("13", &kit("curand").join("lib/libcurand.so.10"));
    assert!(listed.len() > 2000);
}

#[test]
fn a_program_linked_from_ptx_alone_has_its_kernels() {
    let sources = ["cuda/separate.cu", "cuda/separate_other.cu"];
    let build = sources.iter().fold(Build::nvcc("13"), Build::source);
    let build = build.args(["-rdc=true", "-gencode=arch=compute_75,code=compute_75"]);
    let listed = kernels(&build.output("ptx_only"));
    assert_eq!(distinct(&listed, "args_from"), ["ptx"]);
    assert!(distinct(&listed, "name").contains(&"apply(float*, int)"));
}

#[test]
fn finds_a_template_however_its_spaces_are_typed() {
    const SYMBOL: &str = "_Z10vector_addIfjEvPKT_S2_PS0_T0_";
    let build = Build::nvcc("13").source("cuda/vector_add.cu");
    let ptx = build.arg("-ptx").output("k.ptx");
    for text in
        ["vector_add<float, unsigned int>", "vector_add<float,unsigned int>", " vector_add < float ,  unsigned  int > "]
    {
        let expected = format!(
            "module 1, compute_75\n  vector_add<float, unsigned int>\
             (float const*:8, float const*:8, float*:8, unsigned int:4)\n    {SYMBOL}\n"
        );
        assert_eq!(inspect(&ptx, &["--kernel", text]), expected);
    }
    let arg = |offset, size, name| json!({"offset": offset, "size": size, "type": name});
    let expected = json!({
        "symbol": SYMBOL,
        "name": "void vector_add<float, unsigned int>(float const*, float const*, float*, unsigned int)",
        "module": 1,
        "arch": "compute_75",
        "args_from": "ptx",
        "args": [
            arg(0, 8, "float const*"),
            arg(8, 8, "float const*"),
            arg(16, 8, "float*"),
            arg(24, 4, "unsigned int"),
        ],
    });
    let listed = inspect(&ptx, &["--json", "--kernel", "<float"]);
    assert_eq!(json_lines(&listed), [expected]);
}

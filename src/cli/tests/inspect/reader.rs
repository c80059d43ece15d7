//! What the reader tells the shim and `inspect` does not print, on real compilers' output.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use cudatrace_image::names::{ArgClass, Names};
use cudatrace_image::{ComputeCapability, Index, KernelInfo, measure, modules};

use crate::support::{Build, kit, succeed, test_program};
use crate::{distinct, kernels, signatures_program};

/// Every kernel of `file`, as the shim would find it on a device of capability 9.0.
fn found(file: &Path) -> Vec<(Names, KernelInfo)> {
    let bytes = fs::read(file).unwrap();
    let modules = modules(&bytes).unwrap();
    let parts: Vec<_> = modules.iter().map(|module| module.image).collect();
    let device = Some(ComputeCapability { major: 9, minor: 0 });
    let mut index = Index::default();
    let find = |symbol| (Names::of(symbol), index.find(&parts, symbol, device).unwrap());
    distinct(&kernels(file), "symbol").into_iter().map(find).collect()
}

fn named<'a>(found: &'a [(Names, KernelInfo)], name: &str) -> &'a (Names, KernelInfo) {
    let is_it = |(names, _): &&(Names, _)| names.short.split('<').next() == Some(name);
    found.iter().find(is_it).expect(name)
}

#[test]
fn types_and_sizes_are_the_compilers() {
    for kit_name in ["12", "13"] {
        let program = signatures_program(kit_name);
        let (found, truth) = (found(&program), succeed(&mut Command::new(&program)));
        assert_eq!(truth.lines().count(), found.len());
        for line in truth.lines() {
            let name = line.split(' ').next().unwrap();
            let (names, info) = named(&found, name);
            assert_eq!(info.arch.to_string(), "sm_90a");
            assert_eq!(info.max_threads, (name == "bounded").then_some(192));

            let sizes: Vec<_> = info.params.iter().flatten().map(|p| p.size).collect();
            let mut ours = name.to_owned();
            for (arg, size) in std::iter::zip(names.arg_types(&sizes), sizes) {
                let class: Option<ArgClass> = arg.map(|arg| arg.class);
                let class = class.map_or("unknown".into(), |class| format!("{class:?}"));
                ours += &format!(" {}:{size}", class.to_lowercase());
            }
            // An `extern "C"` name holds no types.
            let unmangled = (name == "f").then_some("f unknown:4 unknown:8");
            assert_eq!(ours, unmangled.unwrap_or(line));
        }
    }
}

#[test]
fn only_kernels_that_reach_a_launch_may_launch_from_the_device() {
    for (kit_name, output) in [("12", "-cubin"), ("12", "-link"), ("13", "-ptx"), ("13", "-link"), ("13", "-dlto")] {
        let build = Build::nvcc(kit_name).source("images/device_launch.cu");
        let build = build.args(["-rdc=true", "-arch=sm_90", output]);
        let found = found(&build.output("device_launch"));
        let launching = found.iter().filter(|(_, info)| info.may_launch_from_device);
        let launching: Vec<_> = launching.map(|(names, _)| &names.short).collect();
        let expected = ["directly", "graph", "in_callee", "through_pointer"];
        let expected = expected.map(|how| format!("launches_{how}"));
        assert_eq!(launching, expected.each_ref(), "{kit_name} {output}");
        assert!(!named(&found, "only_calls").1.may_launch_from_device);
    }
}

#[test]
fn only_kernels_that_reach_an_assertion_can_assert() {
    let builds: [(&str, &[&str]); 8] = [
        ("12", &["-cubin", "-arch=sm_80"]),
        ("12", &["-cubin", "-arch=sm_90"]),
        ("12", &["-ptx", "-arch=sm_90"]),
        ("13", &["-cubin", "-arch=sm_90"]),
        ("13", &["-cubin", "-arch=sm_100"]),
        ("13", &["-cubin", "-arch=sm_90", "-G"]),
        ("13", &["-ptx", "-arch=sm_90"]),
        ("13", &["-link", "-arch=sm_90", "-rdc=true"]),
    ];
    for (kit_name, flags) in builds {
        let file = Build::nvcc(kit_name).source("images/asserts.cu").args(flags).output("asserts");
        let found = found(&file);
        assert_eq!(found.len(), 6);
        for (names, info) in &found {
            let expected = Some(names.short.starts_with("asserts_"));
            assert_eq!(info.can_assert, expected, "{} from {kit_name} {flags:?}", names.short);
        }
        // In a whole program's cubin, each kernel's attributes also list the outside functions that it needs.
        if flags[0] == "-cubin" && !flags.contains(&"-G") {
            let dump = succeed(Command::new(kit(kit_name).join("bin/cuobjdump")).arg("-elf").arg(&file));
            let sections = dump.split("\n.nv.").filter_map(|section| section.strip_prefix("info."));
            let asserting = sections.filter(|section| section.contains("externs:\t__assertfail"));
            let theirs = asserting.map(|section| Names::of(section.lines().next().unwrap().trim()).short);
            let ours = found.iter().filter(|(_, info)| info.can_assert == Some(true));
            let ours: BTreeSet<_> = ours.map(|(names, _)| names.short.clone()).collect();
            assert_eq!(ours, theirs.collect(), "{kit_name} {flags:?}");
        }
    }
}

#[test]
fn tags_and_code_hashes_survive_a_rebuild_in_another_folder() {
    let source = fs::read(test_program("cuda/separate.cu")).unwrap();
    let [first, second] = ["here", "somewhere/else"].map(|folder| {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(folder);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("separate.cu"), &source).unwrap();
        let build = Build::nvcc("13").arg(folder.join("separate.cu"));
        let build = build.args(["-cubin", "-rdc=true", "-arch=sm_90", "-I"]);
        build.arg(test_program("cuda")).output("k.cubin")
    });
    let symbols = |file| distinct(&kernels(file), "symbol").join(" ");
    assert_ne!(symbols(&first), symbols(&second));
    let identities = |file| {
        let identity = |(names, info): (Names, KernelInfo)| (names.tag, info.code_hash.unwrap());
        let mut all: Vec<_> = found(file).into_iter().map(identity).collect();
        all.sort();
        all
    };
    assert_eq!(identities(&first), identities(&second));
}

#[test]
fn real_images_measure_their_files_length() {
    for kit_name in ["12", "13"] {
        for flags in [&["-fatbin"][..], &["-cubin", "-arch=sm_120"], &["-cubin", "-rdc=true"]] {
            let build = Build::nvcc(kit_name).source("cuda/vector_add.cu");
            let mut image = fs::read(build.args(flags).output("image")).unwrap();
            let length = image.len();
            image.resize(length + (64 << 10), 0xab);
            let measured = measure(&mut |at, buffer| {
                buffer.copy_from_slice(&image[at..at + buffer.len()]);
                buffer.len()
            });
            assert_eq!(measured, Ok(length), "{kit_name} {flags:?}");
        }
    }
}

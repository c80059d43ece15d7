//! Holds the hook table, and every declaration of a foreign type, against NVIDIA's own headers: the last of
//! CUDA 12 and the newest of 13, each with NCCL's. The C++ compiler is the judge.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use cudatrace_image::abi::{self, Library};
use cudatrace_trace::event::{ElementType, Reduction};
use cudatrace_trace::status;

use super::left_out::LEFT_OUT;
use super::proc_address::NEWEST_KNOWN;
use super::table::{HOOKS, HookId};

/// With the internal switch, the headers declare every variant of a function under its own symbol.
const INCLUDES: &str = "
#include <cuda.h>
#include <cudaTypedefs.h>
#include <cudaProfiler.h>
#include <cudaProfilerTypedefs.h>
#include <cuda_runtime_api.h>
#include <cupti_activity.h>
#include <cupti_callbacks.h>
// NCCL's header includes these for its users. They bring overloads and need a further package.
#define __CUDA_RUNTIME_H__
#define __CUDA_FP16_H__
#define __CUDA_BF16_H__
#define __CUDA_FP8_H__
#include <nccl.h>
#include <nvtx3/nvToolsExt.h>
#if __has_include(<nvtx3/nvToolsExtPayload.h>)
#include <nvtx3/nvToolsExtPayload.h>
#endif
#include <stddef.h>
#include <type_traits>
";

/// How many words a function's arguments take, as a row counts them; and whether they have these sizes.
const HELPERS: &str = "
template <class R, class... A> constexpr size_t words(R (*)(A...)) {
    size_t registers = 0, stack = 0;
    ([&] {
        size_t own = (sizeof(A) + 7) / 8;
        if (std::is_floating_point_v<A>) return;
        (own <= 2 && registers + own <= 6 ? registers : stack) += own;
    }(), ...);
    return stack ? 6 + stack : registers;
}
template <size_t... S, class R, class... A> constexpr bool has_sizes(R (*)(A...)) { return ((sizeof(A) == S) && ...); }
";

/// What no public header declares. The tests on real runtimes, NVTX and PyTorch call each of these.
fn is_private(name: &str) -> bool {
    let legacy = ["cudaConfigureCall", "cudaSetupArgument", "cudaLaunch", "cudaLaunch_ptsz"];
    ["__cuda", "InitializeInjection", "_ZN"].iter().any(|start| name.starts_with(start)) || legacy.contains(&name)
}

struct Headers {
    include: [PathBuf; 2],
    /// Every identifier in them, once preprocessed.
    names: BTreeSet<String>,
    /// Those that are followed by a parameter list.
    functions: BTreeSet<String>,
}

static KITS: LazyLock<[Headers; 2]> = LazyLock::new(|| ["headers-12", "headers-13"].map(Headers::of_kit));

fn include_of(kit: &str) -> PathBuf {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/toolchain");
    let root = Command::new(script).arg(kit).stderr(Stdio::inherit()).output().unwrap();
    assert!(root.status.success(), "kit {kit} could not be installed");
    Path::new(String::from_utf8(root.stdout).unwrap().trim()).join("include")
}

impl Headers {
    fn of_kit(kit: &str) -> Self {
        let include = [kit, "nccl"].map(include_of);
        let mut headers = Self { include, names: BTreeSet::new(), functions: BTreeSet::new() };
        let text = headers.compile(&["-E", "-P", "-dD"], "").unwrap();
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        for line in text.lines() {
            headers.names.extend(line.split(|c| !is_word(c)).map(str::to_owned));
            let before_parentheses = line.split_inclusive('(').filter_map(|part| part.strip_suffix('('));
            let called = before_parentheses.filter_map(|part| part.trim_end().rsplit(|c| !is_word(c)).next());
            headers.functions.extend(called.filter(|_| !line.starts_with('#')).map(str::to_owned));
        }
        headers
    }

    /// The compiler's output, or its complaints.
    fn compile(&self, flags: &[&str], code: &str) -> Result<String, String> {
        let mut command = Command::new("c++");
        command.args(["-std=c++17", "-w", "-D__CUDA_API_VERSION_INTERNAL", "-xc++", "-"]).args(flags);
        command.args(self.include.iter().flat_map(|folder| ["-isystem".as_ref(), folder.as_os_str()]));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut compiler = command.spawn().expect("c++ is installed");
        compiler.stdin.take().unwrap().write_all(format!("{INCLUDES}{code}").as_bytes()).unwrap();
        let done = compiler.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if done.status.success() { Ok(text(done.stdout)) } else { Err(text(done.stderr)) }
    }
}

/// A C++ condition about something that the headers name.
struct Claim {
    subject: String,
    condition: String,
}

fn claim(subject: &str, condition: String) -> Claim {
    Claim { subject: subject.to_owned(), condition }
}

/// Each claim must hold in every kit that has its subject, and one kit must have it.
fn judge(claims: &[Claim]) -> Result<(), String> {
    if let Some(claim) = claims.iter().find(|claim| !KITS.iter().any(|kit| kit.names.contains(&claim.subject))) {
        return Err(format!("no header has {}", claim.subject));
    }
    for kit in &*KITS {
        let mut code = HELPERS.to_owned();
        for Claim { condition, .. } in claims.iter().filter(|claim| kit.names.contains(&claim.subject)) {
            writeln!(code, "static_assert({condition}, \"{condition}\");").unwrap();
        }
        kit.compile(&["-fsyntax-only"], &code)?;
    }
    Ok(())
}

#[track_caller]
fn hold(claims: &[Claim]) {
    assert!(!claims.is_empty());
    judge(claims).unwrap_or_else(|complaints| panic!("{complaints}"));
}

#[test]
fn a_wrong_claim_is_refused() {
    for condition in ["words(cuLaunchKernel) == 10", "offsetof(CUlaunchConfig, hStream) == 28"] {
        assert!(judge(&[claim("cuLaunchKernel", condition.to_owned())]).unwrap_err().contains(condition));
    }
    assert!(judge(&[claim("cuLaunchKernal", "true".to_owned())]).is_err());
}

#[test]
fn structs_have_the_headers_layouts() {
    let mut claims = Vec::new();
    for facts in [abi::cuda::STRUCTS, abi::cupti::STRUCTS, abi::nvtx::STRUCTS].into_iter().flatten() {
        for name in facts.c_names {
            let compared = if facts.is_prefix { ">=" } else { "==" };
            claims.push(claim(name, format!("sizeof({name}) {compared} {}", facts.size)));
            for abi::FieldFacts { c_name, offset, size } in facts.fields {
                // An array or a struct of ours can stand for several fields.
                let fits = format!("{size} % sizeof((({name} *)0)->{c_name}) == 0");
                claims.push(claim(name, format!("offsetof({name}, {c_name}) == {offset} && {fits}")));
            }
        }
    }
    hold(&claims);
}

#[test]
fn constants_have_the_headers_values() {
    let constants =
        [abi::cuda::CONSTANTS, abi::cupti::CONSTANTS, abi::nvtx::CONSTANTS, abi::nccl::CONSTANTS].into_iter().flatten();
    // A cast to a pointer is no constant expression, but the compiler can tell when it folds to a constant.
    let holds =
        |it: &abi::ConstantFacts| format!("__builtin_constant_p((size_t){} == {} ? 1 : rand())", it.c_name, it.value);
    hold(&constants.map(|it| claim(it.c_name, holds(it))).collect::<Vec<_>>());
}

#[test]
fn nccl_s_numbers_have_the_headers_names() {
    // NCCL spells `float8_e4m3` as `ncclFloat8e4m3`.
    let in_c = |name: String| format!("nccl{}{}", name[..1].to_uppercase(), name[1..].replace('_', ""));
    let dtypes = (0..).map(ElementType::of_number).take_while(|it| *it != ElementType::Unknown);
    let mut lists = [Vec::from_iter(dtypes.map(|it| in_c(it.to_string()))), Vec::new(), vec!["ncclSuccess".to_owned()]];
    lists[0].push("ncclNumTypes".to_owned());
    lists[1].extend((0..abi::nccl::reduction::BUILT_IN).map(|it| in_c(Reduction::of_number(it).to_string())));
    lists[2].extend((1..).map_while(status::nccl_name).chain(["ncclNumResults"]).map(str::to_owned));
    let numbered = lists.iter().flat_map(|names| names.iter().enumerate());
    hold(&Vec::from_iter(numbered.map(|(number, name)| claim(name, format!("{name} == {number}")))));
}

#[test]
fn the_functions_that_we_call_take_what_we_pass() {
    let mut claims = Vec::new();
    for facts in abi::driver::FUNCTIONS.iter().chain(abi::cupti::FUNCTIONS).chain(abi::nccl::FUNCTIONS) {
        let sizes = facts.parameter_sizes.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
        claims.extend(facts.symbols.iter().map(|symbol| claim(symbol, format!("has_sizes<{sizes}>({symbol})"))));
    }
    hold(&claims);
}

#[test]
fn each_row_has_its_functions_words_and_version() {
    let mut claims = Vec::new();
    for hook in HOOKS.iter().filter(|hook| !is_private(hook.function.api.name)) {
        let (name, words) = (hook.function.api.name, hook.function.words);
        claims.push(claim(name, format!("words({name}) == {words}")));
        if hook.function.is_driver() && !hook.function.per_thread {
            let variant = format!("PFN_{}_v{}", base_name(name), hook.since);
            claims.push(claim(&variant, format!("std::is_same_v<{variant}, decltype(&{name})>")));
        }
    }
    hold(&claims);
}

#[test]
fn the_table_claims_to_know_no_cuda_newer_than_its_headers() {
    let newest = &KITS[1];
    let code = format!("static_assert(CUDA_VERSION / 10 == {NEWEST_KNOWN} / 10);");
    newest.compile(&["-fsyntax-only"], &code).unwrap_or_else(|complaints| panic!("{complaints}"));
}

fn base_name(name: &str) -> &str {
    name.split_once('_').map_or(name, |(base, _)| base)
}

/// Whether a function's name says that it launches, copies, captures, allocates or communicates. The runtime does all but
/// reject a launch through the driver.
fn must_be_accounted_for(name: &str) -> bool {
    let driver = [
        "Launch",
        "Memcpy",
        "Cpy",
        "Memset",
        "Decompress",
        "Capture",
        "Recapture",
        "Instantiate",
        "GraphExec",
        "Alloc",
        "MemCreate",
        "ArrayCreate",
        "3DCreate",
        "MemMap",
        "MemUnmap",
        "MemFree",
        "MemRelease",
        "HostRegister",
        "Import",
        "AddressReserve",
    ];
    let nccl = ["Reduce", "cast", "Gather", "Scatter", "Allto", "Send", "Recv", "Signal", "Group", "CommInit"];
    match Library::of(name.as_bytes()) {
        Some(Library::Driver) => driver.iter().any(|word| name.contains(word)),
        Some(Library::Runtime) => name.contains("Launch"),
        Some(Library::Nccl) => nccl.iter().any(|word| name.contains(word)),
        _ => false,
    }
}

#[test]
fn every_entry_point_that_matters_is_hooked_or_left_out_for_a_reason() {
    let all: BTreeSet<&str> = KITS.iter().flat_map(|kit| &kit.functions).map(String::as_str).collect();
    let unhooked =
        all.into_iter().filter(|name| must_be_accounted_for(name) && HookId::named(name.as_bytes()).is_none());
    let unhooked: BTreeSet<&str> = unhooked.map(|name| name.trim_end_matches("_ptsz")).collect();
    let listed: BTreeSet<&str> = LEFT_OUT.iter().flat_map(|(_reason, names)| names.split_whitespace()).collect();
    let (unlisted, stale): (Vec<_>, Vec<_>) =
        (unhooked.difference(&listed).collect(), listed.difference(&unhooked).collect());
    assert!(unlisted.is_empty(), "neither hooked nor listed in left_out.rs: {unlisted:?}");
    assert!(stale.is_empty(), "listed in left_out.rs, but hooked or in no header: {stale:?}");
}

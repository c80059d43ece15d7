//! NVIDIA's cuobjdump as the source of expected values.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde_json::Value;

use crate::support::{Build, kit};

/// One kernel of one cubin.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Facts {
    symbol: String,
    arch: String,
    /// Offset and size, by ordinal.
    params: BTreeMap<u64, (u64, u64)>,
    registers: u64,
    shared_bytes: u64,
}

/// Checks that `inspect` and cuobjdump find the same kernels in the cubins of `file`, with the
/// same parameters and resources. Returns all that `inspect` listed.
pub fn assert_agrees(kit_name: &str, file: &Path) -> Vec<Value> {
    let listed = crate::kernels(file);
    let from_cubins = listed.iter().filter(|k| k["args_from"] != "ptx");
    let mut ours: Vec<_> = from_cubins.map(facts).collect();
    let mut theirs = dump(kit_name, file);
    ours.sort();
    theirs.sort();
    assert!(!theirs.is_empty(), "{file:?} has no kernels");
    for (ours, theirs) in std::iter::zip(&ours, &theirs) {
        assert_eq!(ours, theirs, "{file:?}");
    }
    assert_eq!(ours.len(), theirs.len(), "{file:?}");
    listed
}

fn facts(kernel: &Value) -> Facts {
    let number = |value: &Value| value.as_u64().unwrap();
    let params = kernel["args"].as_array().unwrap().iter();
    let params = params.map(|arg| (number(&arg["offset"]), number(&arg["size"])));
    Facts {
        symbol: kernel["symbol"].as_str().unwrap().into(),
        arch: kernel["arch"].as_str().unwrap().into(),
        params: (0..).zip(params).collect(),
        registers: number(&kernel["registers"]),
        shared_bytes: number(&kernel["static_shared_bytes"]),
    }
}

/// A library's dump is hundreds of megabytes of hex and takes half a minute, so the rest of it is cached.
fn dump(kit_name: &str, file: &Path) -> Vec<Facts> {
    let script = r#""$0" -elf -res-usage "$1" >"$3.whole" && grep -av '^0x' "$3.whole" >"$3""#;
    let cuobjdump = kit(kit_name).join("bin/cuobjdump");
    let text = Build::tool("sh").args(["-c", script]).arg(cuobjdump).arg(file).output("dump");
    let mut dump = Dump::default();
    for line in BufReader::new(File::open(text).unwrap()).split(b'\n') {
        dump.read(String::from_utf8_lossy(&line.unwrap()).trim());
    }
    dump.kernels
}

#[derive(Default)]
struct Dump {
    kernels: Vec<Facts>,
    /// From the fatbin entry's header, which a group's members and bare cubins lack.
    entry_arch: Option<String>,
    arch: String,
    /// The function whose attributes or resources are being listed.
    function: String,
    /// The kernels of the current cubin whose resources are still to come.
    pending: BTreeMap<String, Facts>,
}

impl Dump {
    fn read(&mut self, line: &str) {
        if line.starts_with("Fatbin ") {
            self.entry_arch = None;
        } else if let Some(arch) = line.strip_prefix("arch = ") {
            self.entry_arch = Some(arch.into());
        } else if line.starts_with("64bit elf:") || line.starts_with("64-bit ELF:") {
            assert!(self.pending.is_empty(), "{:?}", self.pending);
            let own = || format!("sm_{}", word_after(line, "sm="));
            self.arch = self.entry_arch.take().unwrap_or_else(own);
        } else if let Some(function) = line.strip_prefix(".nv.info.") {
            self.function = function.into();
        } else if line.starts_with(".nv.") {
            self.function.clear();
        } else if let Some(function) = line.strip_prefix("Function ") {
            self.function = function.trim_end_matches(':').into();
        } else if line.ends_with("EIATTR_MAXREG_COUNT") || line.ends_with("EIATTR_PARAM_CBANK") {
            // Device functions have attributes too, but not these.
            self.kernel();
        } else if line.starts_with("Value:\tIndex") {
            let hex = |label| u64::from_str_radix(&word_after(line, label)[2..], 16).unwrap();
            let param = (hex("Offset  : "), hex("Size    : "));
            if let Some(kernel) = self.kernel() {
                kernel.params.insert(hex("Ordinal : "), param);
            }
        } else if line.starts_with("REG:")
            && let Some(mut kernel) = self.pending.remove(&self.function)
        {
            kernel.registers = word_after(line, "REG:").parse().unwrap();
            kernel.shared_bytes = word_after(line, "SHARED:").parse().unwrap();
            self.kernels.push(kernel);
        }
    }

    fn kernel(&mut self) -> Option<&mut Facts> {
        let symbol = Some(self.function.clone()).filter(|symbol| !symbol.is_empty())?;
        Some(self.pending.entry(symbol.clone()).or_insert_with(|| Facts {
            symbol,
            arch: self.arch.clone(),
            ..Facts::default()
        }))
    }
}

fn word_after<'a>(line: &'a str, label: &str) -> &'a str {
    let (_, rest) = line.split_once(label).unwrap();
    rest.split([' ', '\t', ',']).next().unwrap()
}

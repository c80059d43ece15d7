//! The fields of the structs that a kernel takes, from its binary's debug information.

mod dwarf;

use std::collections::HashMap;
use std::fs::{self, File};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use cudatrace_image::{Code, ComputeCapability};
use cudatrace_trace::event::{Argument, Field, Kernel};
use cudatrace_trace::names::ArgClass;
use cudatrace_trace::text;
use object::{Object, ReadCache};

use dwarf::DebugInfo;

/// A larger binary would take seconds to search.
const LARGEST_BINARY: u64 = 512 << 20;
/// `nvcc -G` alone leaves the types only in the device code, which takes unpacking.
const LARGEST_WITHOUT_HOST_TYPES: u64 = 16 << 20;

/// Of one parameter. It is empty for a scalar, and wherever the fields are not known.
pub fn of(kernel: &Kernel, argument: usize) -> &[Field] {
    let all = kernel.fields.get_or_init(|| read(kernel).unwrap_or_default());
    all.get(argument).map_or(&[], Vec::as_slice)
}

/// Takes them from the kernel's own cubin, which has them if it was built with `-G`.
pub fn learn_from_cubin(kernel: &Kernel, cubin: &[u8]) {
    if let Some(fields) = DebugInfo::of(cubin).and_then(|info| info.parameters(kernel)) {
        let _ = kernel.fields.set(fields);
    }
}

/// Whether an argument is a struct, or is too long to be anything else.
pub fn is_struct(argument: &Argument<'_>) -> bool {
    argument.ty.map_or(argument.param.size > 8, |ty| ty.class == ArgClass::Opaque && argument.param.size > 1)
}

/// A struct's parts, each with its name and value: its fields, or else its words, of which runs of zero are joined.
pub fn parts(kernel: &Kernel, index: usize, bytes: &[u8]) -> Vec<(String, String)> {
    let fields = of(kernel, index);
    if !fields.is_empty() {
        return fields.iter().map(|field| (field.name.clone(), text::value(&field.of(bytes)))).collect();
    }
    let (words, mut at) = (Vec::from_iter(bytes.chunks(8)), 0);
    let is_zero = |word: &[u8]| word.iter().all(|&byte| byte == 0);
    let part = |run: &[&[u8]]| {
        let (start, length) = (at, run.iter().map(|word| word.len()).sum::<usize>());
        at += length;
        let word = run[0].iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        let value = if word == 0 { "0".to_owned() } else { format!("{word:#0width$x}", width = 2 + 2 * length) };
        (format!("bytes {start} to {}", at - 1), value)
    };
    words.chunk_by(|a, b| is_zero(a) && is_zero(b)).map(part).collect()
}

/// A binary that may describe its kernels' types.
struct Binary {
    bytes: Vec<u8>,
    host: Option<DebugInfo>,
}

impl Binary {
    fn open(path: &str) -> Option<Arc<Self>> {
        static OPENED: LazyLock<Mutex<HashMap<String, Option<Arc<Binary>>>>> = LazyLock::new(Mutex::default);
        let read = || {
            let length = fs::metadata(path).ok().filter(|it| it.is_file() && it.len() <= LARGEST_BINARY)?.len();
            let headers = ReadCache::new(File::open(path).ok()?);
            let has_types = || object::File::parse(&headers).is_ok_and(|it| it.has_debug_symbols());
            let bytes = (length <= LARGEST_WITHOUT_HOST_TYPES || has_types()).then(|| fs::read(path).ok())??;
            Some(Arc::new(Self { host: DebugInfo::of(&bytes), bytes }))
        };
        OPENED.lock().unwrap_or_else(PoisonError::into_inner).entry(path.to_owned()).or_insert_with(read).clone()
    }
}

fn read(kernel: &Kernel) -> Option<Vec<Vec<Field>>> {
    kernel.arguments(None).any(|it| is_struct(&it)).then_some(())?;
    let (facts, symbol) = (&kernel.facts, kernel.facts.symbol.as_deref()?);
    let binary = Binary::open(facts.object.as_deref()?)?;
    let capability = |arch: &String| {
        let number: u32 = arch.trim_matches(|it: char| !it.is_ascii_digit()).parse().ok()?;
        Some(ComputeCapability { major: number / 10, minor: number % 10 })
    };
    // A binary that has been rebuilt since may have its fields in another order.
    let devices = facts.architectures.iter().filter_map(capability);
    let mut builds = devices.filter_map(|device| Code::in_file(&binary.bytes, symbol, Some(device)).ok());
    let code = builds.find(|code| code.info.code_hash == facts.code_hash)?;
    let on_host = binary.host.as_ref().and_then(|info| info.parameters(kernel));
    on_host.or_else(|| DebugInfo::of(&code.bytes)?.parameters(kernel))
}

//! Reads one line of JSON Lines.

use std::sync::Arc;

use serde::Deserialize;

use crate::event::{
    ArgsFrom, Body, Buffer, Dim3, GpuSpan, GraphPlace, KernelFacts, Layout, MAX_ARGUMENT_BYTES, Note, Param, Process,
    TimeSource,
};

/// A line, and the process that it belongs to.
pub(crate) struct Line {
    pub process: String,
    pub pid: u32,
    pub parsed: Parsed,
}

pub(crate) enum Parsed {
    Process(Box<Process>),
    Launch(Box<ParsedLaunch>),
    Note(Box<Note>),
}

pub(crate) struct ParsedLaunch {
    pub fields: LaunchFields,
    pub captured: bool,
    pub kernel: KernelFacts,
    pub args: Option<Vec<u8>>,
    pub gpu: Option<GpuSpan>,
}

#[derive(Deserialize)]
struct Typed {
    #[serde(rename = "type")]
    kind: String,
}

#[derive(Deserialize)]
struct Envelope {
    #[serde(rename = "type")]
    kind: String,
    process: Option<String>,
    #[serde(default)]
    pid: u32,
}

#[derive(Deserialize)]
pub(crate) struct LaunchFields {
    pub id: u64,
    #[serde(default)]
    pub tid: u32,
    #[serde(default)]
    pub time_ns: u64,
    pub host_ns: Option<u64>,
    #[serde(default)]
    pub api: Arc<str>,
    /// A line without the field says nothing went wrong; `null` says the call never returned.
    #[serde(default = "success")]
    pub status: Option<i32>,
    pub grid: Dim3,
    pub block: Dim3,
    #[serde(default)]
    pub shared_bytes: u64,
    #[serde(default)]
    pub stream: u32,
    pub device: Option<u32>,
    pub cluster: Option<Dim3>,
    pub cooperative: Option<bool>,
    pub graph: Option<GraphPlace>,
    pub stack: Option<u32>,
    pub op: Option<u32>,
    #[serde(default)]
    pub ops: Vec<Arc<str>>,
    pub range: Option<Arc<str>>,
    pub buffers: Option<Vec<Buffer>>,
    name: Option<String>,
    symbol: Option<String>,
    module: Option<u32>,
    object: Option<String>,
    #[serde(default, with = "crate::event::optional_hex")]
    host_fn: Option<u64>,
    args: Option<Vec<ArgumentFields>>,
    args_from: Option<ArgsFrom>,
    registers: Option<u32>,
    static_shared_bytes: Option<u32>,
    max_threads: Option<u32>,
    #[serde(default, with = "crate::event::optional_hex")]
    code_hash: Option<u64>,
    #[serde(default)]
    architectures: Vec<String>,
    can_assert: Option<bool>,
    gpu_start_ns: Option<u64>,
    gpu_end_ns: Option<u64>,
    #[serde(default)]
    gpu_time_from: TimeSource,
}

fn success() -> Option<i32> {
    Some(0)
}

/// `value` is left unread: `bytes` is exact, and survives tools that round large numbers.
#[derive(Deserialize)]
struct ArgumentFields {
    size: u32,
    #[serde(default)]
    offset: u32,
    bytes: Option<String>,
    #[serde(rename = "type")]
    ty: Option<String>,
}

/// `None` for a type that this version does not know.
pub(crate) fn parse_line(text: &[u8]) -> Result<Option<Line>, serde_json::Error> {
    let envelope: Envelope = match serde_json::from_slice(text) {
        Err(_) if serde_json::from_slice(text).is_ok_and(|Typed { kind }| !is_known(&kind)) => {
            return Ok(None);
        }
        envelope => envelope?,
    };
    let process = envelope.process.unwrap_or_else(|| envelope.pid.to_string());
    let parsed = match envelope.kind.as_str() {
        "process" => Parsed::Process(Box::new(Process { key: process.clone(), ..serde_json::from_slice(text)? })),
        "launch" | "capture" => {
            let launch = launch(serde_json::from_slice(text)?, envelope.kind == "capture");
            Parsed::Launch(Box::new(launch.map_err(<serde_json::Error as serde::de::Error>::custom)?))
        }
        // Their own numbers would be taken for those of a note's call site and operator.
        "stack" => Parsed::Note(Box::new(Note::bare(Body::Stack(serde_json::from_slice(text)?)))),
        "operator" => Parsed::Note(Box::new(Note::bare(Body::Operator(serde_json::from_slice(text)?)))),
        _ if !is_known(&envelope.kind) => return Ok(None),
        _ => Parsed::Note(serde_json::from_slice(text)?),
    };
    Ok(Some(Line { process, pid: envelope.pid, parsed }))
}

/// An unknown type may use a known field name for something else, so it is not parsed at all.
fn is_known(kind: &str) -> bool {
    matches!(kind, "process" | "launch" | "capture")
        || !matches!(Body::deserialize(serde_json::json!({ "type": kind })), Ok(Body::Unknown))
}

fn launch(mut fields: LaunchFields, captured: bool) -> Result<ParsedLaunch, String> {
    let arguments = fields.args.take();
    let layout = arguments.as_ref().map(|arguments| Layout {
        from: fields.args_from.unwrap_or(ArgsFrom::Call),
        params: arguments.iter().map(|argument| Param { offset: argument.offset, size: argument.size }).collect(),
    });
    if layout.as_ref().is_some_and(|layout| layout.packed_len() > MAX_ARGUMENT_BYTES) {
        return Err(format!("the arguments exceed CUDA's limit of {MAX_ARGUMENT_BYTES} bytes"));
    }
    let is_unmangled = fields.symbol.as_ref().is_some_and(|symbol| !symbol.contains("_Z"));
    let declared = arguments.as_ref().filter(|all| is_unmangled && all.iter().any(|it| it.ty.is_some()));
    let kernel = KernelFacts {
        param_types: declared.into_iter().flatten().map(|argument| argument.ty.clone()).collect(),
        // A name is its own demangling, so it can stand in for a symbol that was cut from the log.
        symbol: fields.symbol.take().or(fields.name.take()),
        module: fields.module,
        object: fields.object.take(),
        host_fn: fields.host_fn,
        layout,
        registers: fields.registers,
        static_shared_bytes: fields.static_shared_bytes,
        max_threads: fields.max_threads,
        code_hash: fields.code_hash,
        architectures: std::mem::take(&mut fields.architectures),
        can_assert: fields.can_assert,
    };
    let args = arguments.as_deref().map(packed).transpose()?.flatten();
    let times = fields.gpu_start_ns.zip(fields.gpu_end_ns);
    let gpu = times.map(|(start_ns, end_ns)| GpuSpan { start_ns, end_ns, source: fields.gpu_time_from });
    Ok(ParsedLaunch { fields, captured, kernel, args, gpu })
}

fn packed(arguments: &[ArgumentFields]) -> Result<Option<Vec<u8>>, String> {
    let mut packed = Vec::new();
    for (index, argument) in arguments.iter().enumerate() {
        let Some(hex) = &argument.bytes else {
            return Ok(None);
        };
        if hex.len() != 2 * argument.size as usize || hex_simd::decode_append(hex, &mut packed).is_err() {
            return Err(format!("`bytes` of argument {index} is not {} bytes in hex", argument.size));
        }
    }
    Ok(Some(packed))
}

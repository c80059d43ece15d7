//! What a snapshot holds.

use std::fmt::{self, Display};

use cudatrace_trace::event::{Dim3, LaunchId};
use cudatrace_trace::snapshot::{NodePlace, REFUSED, Snapshot};
use cudatrace_trace::status;
use cudatrace_trace::text::{self, Bytes, Escaped};
use serde::Serialize;

use super::{Call, buffers};
use crate::fields;
use crate::fmt::counted;

#[derive(Serialize)]
pub struct Listing<'a> {
    id: LaunchId,
    process: &'a str,
    name: Option<&'a str>,
    symbol: Option<&'a str>,
    call: String,
    grid: Dim3,
    block: Dim3,
    shared_bytes: u64,
    graph: Option<NodePlace>,
    operator: Option<&'a str>,
    expected_kernel: Option<&'a str>,
    compute_capability: Option<[u32; 2]>,
    /// `finished`, `refused`, `unfinished`, or the error.
    original: String,
    args: Vec<ListedArgument<'a>>,
    buffers: Vec<ListedBuffer<'a>>,
    image_bytes: Option<u64>,
    memory_bytes: u64,
    file_bytes: u64,
    obstacles: &'a [String],
    omissions: &'a [String],
}

#[derive(Serialize)]
struct ListedArgument<'a> {
    #[serde(rename = "type")]
    ty: Option<&'a str>,
    size: u32,
    value: String,
    /// Of a struct: each part's name and value.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    parts: Vec<(String, String)>,
}

#[derive(Serialize)]
struct ListedBuffer<'a> {
    name: String,
    role: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    variable: Option<&'a str>,
    address: String,
    bytes: u64,
    dtype: Option<&'static str>,
    shape: Option<&'a [u64]>,
    changed: Option<bool>,
}

impl<'a> Listing<'a> {
    pub fn of(snapshot: &'a Snapshot, call: &'a Call) -> Self {
        let (before, kernel) = (&snapshot.before, &*call.shape.kernel);
        let args = kernel.arguments(Some(&call.args)).enumerate().map(|(index, it)| ListedArgument {
            ty: it.ty.map(|ty| ty.name.as_str()),
            size: it.param.size,
            value: text::value(&it),
            parts: it
                .bytes
                .filter(|_| fields::is_struct(&it))
                .map_or(Vec::new(), |it| fields::parts(kernel, index, it)),
        });
        let buffers = buffers(snapshot, kernel).into_iter().map(|it| ListedBuffer {
            changed: it.was_changed(),
            name: it.name,
            role: it.role,
            variable: it.variable,
            address: format!("{:#x}", it.address),
            bytes: it.before.bytes,
            dtype: it.dtype.map(|it| it.name()),
            shape: it.shape,
        });
        Self {
            id: before.id,
            process: &before.process,
            name: kernel.names().map(|names| names.full.as_str()),
            symbol: before.kernel.symbol.as_deref(),
            call: call.text(),
            grid: before.grid,
            block: before.block,
            shared_bytes: before.shared_bytes,
            graph: before.graph,
            operator: before.operator.as_deref(),
            expected_kernel: before.expected_kernel.as_deref(),
            compute_capability: before.compute_capability,
            original: match snapshot.after.as_ref().map(|after| after.status) {
                None => "unfinished".to_owned(),
                Some(0) => "finished".to_owned(),
                Some(REFUSED) => "refused".to_owned(),
                Some(code) => status::name("cuda", code).into_owned(),
            },
            args: args.collect(),
            buffers: buffers.collect(),
            image_bytes: before.image.as_ref().map(|image| image.bytes),
            memory_bytes: snapshot.memory_bytes(),
            file_bytes: snapshot.file_bytes,
            obstacles: &before.obstacles,
            omissions: &before.omissions,
        }
    }
}

impl Display for Listing<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "#{} {}", self.id, self.call)?;
        if let Some(expected) = self.expected_kernel {
            writeln!(out, "  WARNING: this is not {}, which was asked for", Escaped(expected))?;
        }
        for (index, argument) in self.args.iter().enumerate() {
            for (name, value) in &argument.parts {
                writeln!(out, "  argument {index}, {}: {value}", Escaped(name))?;
            }
        }
        self.operator.iter().try_for_each(|operator| writeln!(out, "  for {}", Escaped(operator)))?;
        self.graph.iter().try_for_each(|place| writeln!(out, "  node {} of graph {}", place.node, place.graph))?;
        let ending = match self.original.as_str() {
            "finished" => "ran to its end".to_owned(),
            "unfinished" => "was not seen to end".to_owned(),
            "refused" => "was refused by the driver".to_owned(),
            error => format!("faulted with {error}"),
        };
        let gpu = self.compute_capability.map(|[major, minor]| format!(" on an sm_{major}{minor} GPU"));
        writeln!(out, "the original {ending}{}, in process {}", gpu.unwrap_or_default(), Escaped(self.process))?;
        let (count, image) = (counted(self.buffers.len() as u64, "buffer"), Bytes(self.image_bytes.unwrap_or(0)));
        let (memory, file) = (Bytes(self.memory_bytes), Bytes(self.file_bytes));
        writeln!(out, "{memory} in {count}, and {image} of code, in a file of {file}")?;
        // C++ headers leave many empty objects in a module.
        for it in self.buffers.iter().filter(|it| it.variable.is_none() || it.bytes > 1 || it.changed == Some(true)) {
            let changed = if it.changed == Some(true) { ", changed" } else { "" };
            writeln!(out, "  {} at {}: {}{changed}", it.name, it.address, it.role)?;
        }
        self.obstacles.iter().try_for_each(|why| writeln!(out, "it cannot be rerun: {}", Escaped(why)))?;
        self.omissions.iter().try_for_each(|what| writeln!(out, "note: {}", Escaped(what)))
    }
}

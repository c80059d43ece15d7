//! Writes JSON Lines. Launches are written by hand, around text prepared once for each kernel,
//! because a live log writes them on the launching thread.

use serde::Serialize;

use crate::digits::{non_finite, push_address, push_float, push_hex, push_int};
use crate::event::{Dim3, Event, Kernel, KernelJson, Launch, Note, Operator, Process, Value};
use crate::status;

/// Writes one process's lines. Each method appends a line and its newline.
#[derive(Debug)]
pub struct Renderer {
    key: String,
    pid: u32,
    /// `"process":"…"`
    process_field: String,
}

impl Renderer {
    pub fn new(process: &Process) -> Self {
        let mut process_field = String::new();
        field(&mut process_field, "process", &process.key);
        Self { key: process.key.clone(), pid: process.pid, process_field }
    }

    pub fn process(out: &mut String, process: &Process) {
        #[derive(Serialize)]
        #[serde(tag = "type", rename = "process")]
        struct Line<'a> {
            #[serde(flatten)]
            process: &'a Process,
        }
        push_json(out, &Line { process });
        out.push('\n');
    }

    /// An event refers to its stack and its operator by number: write those as notes first.
    pub fn event(&self, out: &mut String, event: Event<'_>) {
        match event {
            Event::Launch(launch) => self.launch(out, launch),
            Event::Note(note) => self.note(out, note),
        }
    }

    pub fn note(&self, out: &mut String, note: &Note) {
        #[derive(Serialize)]
        struct Line<'a> {
            #[serde(flatten)]
            note: &'a Note,
            #[serde(skip_serializing_if = "Option::is_none")]
            error: Option<std::borrow::Cow<'static, str>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            ops: Option<Vec<&'a str>>,
            process: &'a str,
            pid: u32,
        }
        let error = note.failure().and_then(|call| Some(status::name(&call.api, call.status?)));
        push_json(
            out,
            &Line { note, error, ops: note.op.as_deref().map(Operator::path), process: &self.key, pid: self.pid },
        );
        out.push('\n');
    }

    pub fn launch(&self, out: &mut String, launch: &Launch<'_>) {
        let (shape, kernel) = (launch.shape, launch.kernel());
        let text = kernel.json.get_or_init(|| KernelJson::of(kernel));
        out.push_str(if launch.captured { r#"{"type":"capture""# } else { r#"{"type":"launch""# });
        out.push_str(&self.process_field);
        number(out, ",\"id\":", Some(launch.id));
        number(out, ",\"pid\":", Some(self.pid));
        number(out, ",\"tid\":", Some(launch.tid));
        number(out, ",\"time_ns\":", Some(launch.time_ns));
        number(out, ",\"host_ns\":", launch.host_ns);
        if launch.api.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            out.extend([",\"api\":\"", launch.api, "\""]);
        } else {
            field(out, "api", launch.api);
        }
        out.push_str(&text.identity);
        dims(out, ",\"grid\":[", shape.grid);
        dims(out, ",\"block\":[", shape.block);
        number(out, ",\"shared_bytes\":", Some(shape.shared_bytes));
        number(out, ",\"stream\":", Some(launch.stream));
        number(out, ",\"device\":", launch.device);
        if let Some(cluster) = shape.cluster {
            dims(out, ",\"cluster\":[", cluster);
        }
        if shape.cooperative {
            out.push_str(",\"cooperative\":true");
        }
        out.push_str(",\"args\":");
        Self::arguments(out, launch);
        out.push_str(&text.resources);
        number(out, ",\"status\":", launch.status);
        if let Some(code) = launch.status.filter(|&code| code != 0) {
            field(out, "error", &status::name(launch.api, code));
            field(out, "architectures", &kernel.facts.architectures);
        }
        if let Some(place) = &launch.graph {
            field(out, "graph", place);
        }
        if let Some(span) = launch.gpu {
            number(out, ",\"gpu_start_ns\":", Some(span.start_ns));
            number(out, ",\"gpu_end_ns\":", Some(span.end_ns));
            field(out, "gpu_time_from", &span.source);
        }
        if let Some(stack) = launch.stack {
            number(out, ",\"stack\":", Some(stack.id));
        }
        if let Some(op) = launch.op {
            number(out, ",\"op\":", Some(op.id));
            field(out, "ops", &op.path());
        }
        if let Some(range) = launch.range {
            field(out, "range", range);
        }
        known_field(out, "buffers", launch.buffers);
        out.push_str("}\n");
    }

    /// Appends the value of a launch's `args`, with no newline.
    pub fn arguments(out: &mut String, launch: &Launch<'_>) {
        let kernel = launch.kernel();
        let text = kernel.json.get_or_init(|| KernelJson::of(kernel));
        if kernel.facts.layout.is_none() {
            return out.push_str("null");
        }
        out.push('[');
        for (index, (argument, opening)) in launch.arguments().zip(&text.params).enumerate() {
            if index > 0 {
                out.push(',');
            }
            out.push_str(opening);
            if let Some(known) = argument.value() {
                out.push_str(",\"value\":");
                value(out, known);
            }
            if let Some(bytes) = argument.bytes {
                out.push_str(",\"bytes\":\"");
                push_hex(out, bytes);
                out.push('"');
            }
            out.push('}');
        }
        out.push(']');
    }
}

impl KernelJson {
    fn of(kernel: &Kernel) -> Self {
        let facts = &kernel.facts;
        let hex = |value: u64| format!("{value:#x}");
        let mut identity = String::new();
        field(&mut identity, "name", &kernel.names().map(|names| &names.full));
        field(&mut identity, "symbol", &facts.symbol);
        field(&mut identity, "module", &facts.module);
        known_field(&mut identity, "object", facts.object.as_ref());
        known_field(&mut identity, "host_fn", facts.host_fn.map(hex));

        let params = kernel.arguments(None).map(|argument| {
            let mut text = format!("{{\"size\":{},\"offset\":{}", argument.param.size, argument.param.offset);
            known_field(&mut text, "type", argument.ty.map(|ty| &ty.name));
            text
        });

        let mut resources = String::new();
        field(&mut resources, "args_from", &facts.layout.as_ref().map(|layout| layout.from));
        known_field(&mut resources, "registers", facts.registers);
        known_field(&mut resources, "static_shared_bytes", facts.static_shared_bytes);
        known_field(&mut resources, "max_threads", facts.max_threads);
        known_field(&mut resources, "code_hash", facts.code_hash.map(hex));
        known_field(&mut resources, "can_assert", facts.can_assert);
        Self { identity, params: params.collect(), resources }
    }
}

fn value(out: &mut String, value: Value) {
    match value {
        Value::Signed(value) => push_int(out, value),
        Value::Unsigned(value) => push_int(out, value),
        Value::Bool(value) => push_int(out, u8::from(value)),
        Value::F32(value) if value.is_finite() => push_float(out, value),
        Value::F64(value) if value.is_finite() => push_float(out, value),
        Value::F32(value) => push_json(out, non_finite(value.into())),
        Value::F64(value) => push_json(out, non_finite(value)),
        Value::Pointer(address) => {
            out.push('"');
            push_address(out, address);
            out.push('"');
        }
    }
}

fn number(out: &mut String, opening: &str, value: Option<impl itoa::Integer>) {
    out.push_str(opening);
    match value {
        Some(value) => push_int(out, value),
        None => out.push_str("null"),
    }
}

fn dims(out: &mut String, opening: &str, [x, y, z]: Dim3) {
    number(out, opening, Some(x));
    number(out, ",", Some(y));
    number(out, ",", Some(z));
    out.push(']');
}

fn field<T: Serialize + ?Sized>(out: &mut String, name: &str, value: &T) {
    out.extend([",\"", name, "\":"]);
    push_json(out, value);
}

fn known_field(out: &mut String, name: &str, value: Option<impl Serialize>) {
    if let Some(value) = value {
        field(out, name, &value);
    }
}

fn push_json<T: Serialize + ?Sized>(out: &mut String, value: &T) {
    out.push_str(&serde_json::to_string(value).expect("events have only string keys"));
}

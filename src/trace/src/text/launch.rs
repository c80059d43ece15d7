//! A launch, written the way CUDA source writes one.

use std::fmt::Write;

use super::line::{write_moment, write_outcome};
use super::{Dims, Duration, Escaped};
use crate::digits::{non_finite, push_address, push_float, push_hex, push_int};
use crate::event::{Argument, Launch, Process, Value};
use crate::settings::NameStyle;

/// Appends a launch's line and its newline.
pub fn write_launch(out: &mut String, process: &Process, launch: &Launch<'_>, names: NameStyle) {
    write_annotated_launch(out, process, launch, names, &mut |_, _, _| {});
}

/// The same, with `annotate` as in [`write_call`].
pub fn write_annotated_launch(
    out: &mut String,
    process: &Process,
    launch: &Launch<'_>,
    names: NameStyle,
    annotate: &mut dyn FnMut(&mut String, usize, &Argument<'_>),
) {
    out.push('#');
    push_int(out, launch.id);
    out.push(' ');
    write_moment(out, process, launch.time_ns);
    if launch.captured {
        out.push_str("captured ");
    }
    if let Some(place) = launch.graph {
        let _ = write!(out, "  graph {} node {}: ", place.id, place.node);
    }
    write_call(out, launch, names, annotate);
    write_outcome(out, launch.api, launch.status);
    if let Some(span) = launch.gpu {
        let _ = write!(out, " ran {}", Duration(span.duration_ns()));
    }
    if let Some(op) = launch.op {
        let _ = write!(out, " for {}", Escaped(&op.name));
    }
    if let Some(range) = launch.range {
        let _ = write!(out, " in \"{}\"", Escaped(range));
    }
    out.push('\n');
}

/// Appends `name<<<grid, block>>>(arguments)`. `annotate` may add to each argument, given its index.
pub fn write_call(
    out: &mut String,
    launch: &Launch<'_>,
    names: NameStyle,
    annotate: &mut dyn FnMut(&mut String, usize, &Argument<'_>),
) {
    let (shape, kernel) = (launch.shape, launch.kernel());
    match (kernel.names(), names) {
        (Some(known), NameStyle::Full) => Escaped(&known.full).push_to(out),
        _ => Escaped(kernel.short_name()).push_to(out),
    }
    out.push_str("<<<");
    Dims(shape.grid).push_to(out);
    out.push_str(", ");
    Dims(shape.block).push_to(out);
    if shape.shared_bytes != 0 || launch.stream != 1 {
        out.push_str(", ");
        push_int(out, shape.shared_bytes);
    }
    if launch.stream != 1 {
        out.push_str(", stream ");
        push_int(out, launch.stream);
    }
    if let Some(device @ 1..) = launch.device {
        out.push_str(", device ");
        push_int(out, device);
    }
    if let Some(cluster) = shape.cluster {
        out.push_str(", cluster ");
        Dims(cluster).push_to(out);
    }
    if shape.cooperative {
        out.push_str(", cooperative");
    }
    out.push_str(">>>(");
    if kernel.facts.layout.is_none() {
        out.push_str("arguments unknown");
    }
    for (index, argument) in launch.arguments().enumerate() {
        if index > 0 {
            out.push_str(", ");
        }
        write_argument(out, &argument, names);
        annotate(out, index, &argument);
    }
    out.push(')');
}

/// `type:size=value`, with `?` for a type that the name does not give.
fn write_argument(out: &mut String, argument: &Argument<'_>, names: NameStyle) {
    match (argument.ty, names) {
        (Some(ty), NameStyle::Full) => Escaped(&ty.name).push_to(out),
        (Some(ty), NameStyle::Short) => Escaped(&ty.short).push_to(out),
        (None, _) => out.push('?'),
    }
    out.push(':');
    push_int(out, argument.param.size);
    if argument.bytes.is_some() {
        out.push('=');
        write_value(out, argument);
    }
}

/// An argument's value, as a launch's line has it.
pub fn value(argument: &Argument<'_>) -> String {
    let mut text = String::new();
    write_value(&mut text, argument);
    text
}

fn write_value(out: &mut String, argument: &Argument<'_>) {
    let Some(bytes) = argument.bytes else { return };
    match argument.value() {
        Some(Value::Signed(value)) => push_int(out, value),
        Some(Value::Unsigned(value)) => push_int(out, value),
        Some(Value::Bool(value)) => out.push_str(if value { "true" } else { "false" }),
        Some(Value::F32(value)) if value.is_finite() => push_float(out, value),
        Some(Value::F64(value)) if value.is_finite() => push_float(out, value),
        Some(Value::F32(value)) => out.push_str(non_finite(value.into())),
        Some(Value::F64(value)) => out.push_str(non_finite(value)),
        Some(Value::Pointer(address)) => push_address(out, address),
        // Untyped words are most often pointers and counts, which read best as one number.
        None if argument.ty.is_none() && matches!(bytes.len(), 1 | 2 | 4 | 8) => {
            push_address(out, bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)));
        }
        None if bytes.len() <= 8 => {
            out.push('{');
            push_hex(out, bytes);
            out.push('}');
        }
        None => out.push_str("{…}"),
    }
}

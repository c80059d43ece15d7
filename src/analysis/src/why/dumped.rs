//! What a fault dump said: in words, and held against launches.

use cudatrace_trace::event::{Blame, Fault, Launch};
use cudatrace_trace::names::Names;

use crate::fmt::index3;

pub fn in_words(dump: &Fault) -> String {
    let exception = dump.exception.as_deref().unwrap_or("an exception");
    let mut text = format!("the fault dump says: {exception}");

    if let Some(symbol) = &dump.symbol {
        let is_blamed = dump.blame != Blame::Running;
        let how = if is_blamed { "in" } else { "while the GPU ran" };
        text += &format!(" {how} {}", Names::of(symbol).short);
    }
    for (what, index) in [("block", dump.block_index), ("thread", dump.thread_index)] {
        text.extend(index.map(|it| format!(", {what} {}", index3(it))));
    }
    text.extend(dump.address.map(|it| format!(", instruction {it:#x}")));
    if let Some((file, line)) = dump.file.as_ref().zip(dump.line) {
        text += &format!(", at {file}:{line}");
    }
    text
}

/// What a dump said, to hold launches against. Whatever either side lacks rules nothing out.
pub struct Dump<'a> {
    fault: &'a Fault,
    params: Option<Vec<u8>>,
}

impl<'a> Dump<'a> {
    pub fn new(fault: &'a Fault) -> Self {
        let params = fault.params.as_deref();
        Self { fault, params: params.and_then(|hex| hex_simd::decode_to_vec(hex).ok()) }
    }

    pub fn may_be_kernel(&self, launch: &Launch<'_>) -> bool {
        let symbols = (self.fault.symbol.as_ref()).zip(launch.kernel().facts.symbol.as_ref());
        symbols.is_none_or(|(dumped, own)| dumped == own)
    }

    pub fn may_be(&self, launch: &Launch<'_>) -> bool {
        let same_arguments = launch.arguments().all(|argument| {
            let (offset, size) = (argument.param.offset as usize, argument.param.size as usize);
            let dumped = (self.params.as_ref()).and_then(|it| it.get(offset..offset + size));
            dumped.zip(argument.bytes).is_none_or(|(a, b)| a == b)
        });
        self.fault.grid.is_none_or(|it| it == launch.shape.grid)
            && self.fault.block.is_none_or(|it| it == launch.shape.block)
            && same_arguments
    }
}

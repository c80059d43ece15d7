//! Puts a snapshot's memory in place before a run, and reads it back after.

use std::hash::Hasher;
use std::ops::Range;

use cudatrace_analysis::snapshot::comparison::Comparison;
use cudatrace_analysis::snapshot::outcome::Run;
use cudatrace_analysis::snapshot::{Buffer, Call, buffers};
use cudatrace_image::Code;
use cudatrace_trace::snapshot::{CHUNK_BYTES, Snapshot};
use twox_hash::XxHash3_64;

use super::gpu::{Failure, Gpu, must};
use super::launch::Loaded;
use super::memory;

pub struct Stage<'a> {
    gpu: &'a Gpu,
    snapshot: &'a Snapshot,
    kernel: Loaded<'a>,
    args: Vec<u8>,
    /// Each with its address here, unless the code lacks that variable.
    buffers: Vec<(Buffer<'a>, Option<u64>)>,
    padding: Vec<Range<u64>>,
    /// The driver chooses where variables go. Where each was, in order, and where it begins now.
    moves: Vec<(Range<u64>, u64)>,
}

impl<'a> Stage<'a> {
    pub fn new(
        gpu: &'a Gpu,
        snapshot: &'a Snapshot,
        call: &'a Call,
        code: &Code,
        doubts: &mut Vec<String>,
    ) -> Result<Self, Failure> {
        let before = &snapshot.before;
        memory::reserve(gpu, &before.regions)?;
        gpu.enter_context()?;
        let padding = memory::map(gpu, &before.regions)?;
        let kernel = Loaded::new(gpu, code, &call.shape, &before.attributes)?;
        let (mut moves, mut missing) = (Vec::new(), Vec::new());
        let place = |buffer: Buffer<'a>| {
            let own = buffer.address;
            let Some(name) = buffer.variable else { return (buffer, Some(own)) };
            let address = kernel.variable(name).filter(|&(_, bytes)| bytes == buffer.before.bytes).map(|it| it.0);
            match address {
                Some(address) => moves.push((own..own.saturating_add(buffer.before.bytes), address)),
                None => missing.push(name),
            }
            (buffer, address)
        };
        let buffers = buffers(snapshot, &call.shape.kernel).into_iter().map(place).collect();
        moves.sort_by_key(|(was, _)| was.start);
        if let Some(first) = missing.first() {
            doubts
                .push(format!("the code lacks {} of its variables, or gives them other sizes: {first}", missing.len()));
        }
        let mut stage = Self { gpu, snapshot, kernel, args: Vec::new(), buffers, padding, moves };
        for argument in call.shape.kernel.arguments(Some(&call.args)) {
            stage.args.extend(stage.relocated(argument.bytes.unwrap_or_default().to_vec()));
        }
        Ok(stage)
    }

    /// With every pointer to a variable made to follow it.
    fn relocated(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        let Some((first, last)) = self.moves.first().zip(self.moves.last()) else { return bytes };
        for word in bytes.as_chunks_mut().0 {
            let address = u64::from_le_bytes(*word);
            if (first.0.start..last.0.end).contains(&address) {
                let (was, now) = &self.moves[self.moves.partition_point(|(was, _)| was.start <= address) - 1];
                *word = if was.contains(&address) { (now + (address - was.start)).to_le_bytes() } else { *word };
            }
        }
        bytes
    }

    pub fn restore(&self, padding: u8) -> Result<(), Failure> {
        for gap in &self.padding {
            must("clearing its memory", |()| self.gpu.call.fill(gap.start, padding, gap.end - gap.start, 0))?;
        }
        for (buffer, address) in self.buffers.iter().filter_map(|(buffer, address)| Some((buffer, (*address)?))) {
            for chunk in self.snapshot.chunks(buffer.before) {
                let (offset, bytes) = chunk?;
                self.gpu.write(address + offset, &self.relocated(bytes))?;
            }
        }
        Ok(())
    }

    pub fn launch(&self) -> Result<Option<u64>, Failure> {
        self.kernel.launch(&self.args)
    }

    pub fn examine(&self, padding: u8, kernel_ns: Option<u64>) -> Result<Run, Failure> {
        let (mut hasher, mut comparisons) = (XxHash3_64::new(), Vec::new());
        for (buffer, address) in &self.buffers {
            let (mut comparison, mut originals) =
                (Comparison::default(), buffer.after.map(|it| self.snapshot.chunks(it)));
            for piece in address.iter().flat_map(|&start| pieces(start..start + buffer.before.bytes)) {
                let bytes = self.gpu.read(piece.0, piece.1)?;
                hasher.write(&bytes);
                if let Some(original) = originals.as_mut().and_then(Iterator::next) {
                    comparison.add(buffer.dtype, &self.relocated(original?.1), &bytes);
                }
            }
            comparisons.extend(buffer.after.map(|_| comparison));
        }
        let mut stray_write = None;
        for (start, length) in self.padding.iter().cloned().flat_map(pieces) {
            let bytes = self.gpu.read(start, length)?;
            stray_write = stray_write.or(bytes.iter().position(|&byte| byte != padding).map(|at| start + at as u64));
        }
        Ok(Run { kernel_ns, hash: hasher.finish(), comparisons, stray_write })
    }
}

/// The address and length of each chunk.
fn pieces(span: Range<u64>) -> impl Iterator<Item = (u64, usize)> {
    span.clone().step_by(CHUNK_BYTES).map(move |start| (start, (span.end - start).min(CHUNK_BYTES as u64) as usize))
}

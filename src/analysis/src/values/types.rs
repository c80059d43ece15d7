//! Which type a buffer has, where the launch that reached it does not say.

use std::collections::BTreeMap;

use cudatrace_trace::event::{Buffer, Contents, Counts, Dtype, Event, Operator, TensorType};
use cudatrace_trace::text::Bytes;

use crate::model::ProcessModel;

/// Further allocations get no type from other launches.
const MOST_ALLOCATIONS: usize = 1 << 18;

/// By address and size, the one type that kernels' parameters give an allocation, or `None` if they give several.
/// A library's kernel hides its pointers in a struct, and the program's own kernel before or after it does not.
#[derive(Debug, Default)]
pub struct Types(BTreeMap<(u64, u64), Option<Dtype>>);

impl Types {
    pub fn add(&mut self, event: Event<'_>) {
        let Event::Launch(launch) = event else { return };
        for buffer in launch.buffers.into_iter().flatten().filter(|it| !it.tensor && it.dtype.is_some()) {
            if self.0.len() < MOST_ALLOCATIONS || self.0.contains_key(&(buffer.address, buffer.bytes)) {
                self.0
                    .entry((buffer.address, buffer.bytes))
                    .or_insert(buffer.dtype)
                    .take_if(|it| Some(*it) != buffer.dtype);
            }
        }
    }

    pub fn of(&self, buffer: &Buffer) -> Option<Dtype> {
        buffer.dtype.or_else(|| *self.0.get(&(buffer.address, buffer.bytes)).filter(|_| !buffer.tensor)?)
    }

    /// Of the part of an allocation that a copy moves.
    pub fn of_part(&self, part: &Buffer) -> Option<Dtype> {
        part.dtype.or_else(|| {
            let (&(start, _), _) = self.0.range(..=(part.address, u64::MAX)).next_back().filter(|_| !part.tensor)?;
            // Allocations of several sizes may have had that address.
            let mut around = self.0.range((start, part.end() - start)..=(start, u64::MAX)).map(|(_, dtype)| *dtype);
            let dtype = around.next()?.filter(|&first| around.all(|it| it == Some(first)))?;
            part.address.is_multiple_of(dtype.element_bytes()?).then_some(dtype)
        })
    }
}

/// `None` if it was not read as that type.
pub(super) fn counts(contents: Contents, dtype: Dtype) -> Option<Counts> {
    match contents.readings {
        _ if !dtype.is_floating() => Some(Counts::default()),
        Some(readings) => readings.of(dtype),
        None => Some(contents.counts),
    }
}

/// That of its tensor, or else of an input of its operator, if one fits.
pub(super) fn shape(buffer: &Buffer, dtype: Dtype, model: &ProcessModel, op: Option<&Operator>) -> Option<Vec<u64>> {
    let tensor = model.tensors.at(buffer.address).filter(|_| buffer.tensor);
    let own = tensor.and_then(|it| it.tensor.block.facts.tensor_type());
    let fits = |ty: &TensorType| {
        ty.dtype == dtype
            && ty.shape.iter().try_fold(dtype.element_bytes().unwrap_or(0), |all, &it| all.checked_mul(it))
                == Some(buffer.bytes)
    };
    own.into_iter()
        .chain(op.into_iter().flat_map(|op| op.inputs.iter().flatten().cloned()))
        .find(fits)
        .map(|ty| ty.shape)
}

/// `half[8, 128]`; `4 KiB of float`; `4 KiB of no known type`
pub(super) fn in_words(bytes: u64, dtype: Option<Dtype>, shape: Option<&[u64]>) -> String {
    match dtype.zip(shape) {
        Some((dtype, shape)) => TensorType { dtype, shape: shape.to_vec() }.to_string(),
        None => format!("{} of {}", Bytes(bytes), dtype.map_or("no known type", Dtype::name)),
    }
}

pub fn describe_buffer(buffer: &Buffer, model: &ProcessModel, op: Option<&Operator>) -> String {
    in_words(buffer.bytes, buffer.dtype, buffer.dtype.and_then(|dtype| shape(buffer, dtype, model, op)).as_deref())
}

//! Reads the types of an operator's inputs.
//!
//! PyTorch's own accessors can throw, or call into Python. So the layout is learned from a tensor whose type is
//! known, and every read goes through the kernel until real inputs have confirmed it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use cudatrace_trace::event::Dtype;

use crate::sys::{Leaked, foreign, leak};

/// PyTorch's own limit.
pub const MAX_DIMENSIONS: usize = 64;
const MAX_INPUTS: usize = 64;
/// How many tensors may fail to show the layout, and how many inputs must confirm it.
const TRIES: u32 = 16;

/// The address of a `c10::TensorImpl`.
#[derive(Clone, Copy)]
pub struct TensorImpl(pub usize);

pub struct Input<'a> {
    pub dtype: Dtype,
    pub shape: &'a [u64],
}

/// A `c10::IValue`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Value {
    payload: usize,
    tag: u32,
}

impl Value {
    const TENSOR: u32 = 1;
    /// Well above the last.
    const TAGS: u32 = 64;
}

/// The fields of a `c10::TensorImpl` from `sizes_and_strides_` to `data_type_`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Geometry {
    dimensions: usize,
    /// With more dimensions than fit here, the first word points to them.
    sizes: [u64; 5],
    strides: [u64; 5],
    storage_offset: u64,
    elements: u64,
    dtype: u16,
}

struct Layout {
    /// That of a dense tensor. A sparse, nested or undefined one has another, and is not read.
    virtual_table: usize,
    geometry: usize,
}

pub struct Tensors {
    layout: Leaked<Layout>,
    misses: AtomicU32,
    confirmations: AtomicU32,
    is_contradicted: AtomicBool,
}

impl Default for Tensors {
    fn default() -> Self {
        Self { layout: Leaked::none(), misses: 0.into(), confirmations: 0.into(), is_contradicted: false.into() }
    }
}

impl Tensors {
    pub fn is_unreadable(&self) -> bool {
        self.is_contradicted.load(Relaxed) || (self.layout.get().is_none() && self.misses.load(Relaxed) >= TRIES)
    }

    pub fn is_learning(&self) -> bool {
        self.layout.get().is_none() && !self.is_unreadable()
    }

    /// `tensor` has just been made, with this type.
    pub fn learn(&self, tensor: TensorImpl, made: &Input<'_>) {
        if !(1..=5).contains(&made.shape.len()) || made.shape.contains(&0) {
            return;
        }
        let elements = made.shape.iter().fold(1, |product: u64, &size| product.wrapping_mul(size));
        let fits = |at: &usize| {
            // SAFETY: any bytes are a `Geometry`.
            unsafe { read::<Geometry>(tensor.0 + at, false) }.is_some_and(|it| {
                let counts = (it.dimensions, it.storage_offset, it.elements, it.dtype);
                counts == (made.shape.len(), 0, elements, made.dtype.0.into()) && it.sizes.starts_with(made.shape)
            })
        };
        // SAFETY: any bytes are an address.
        match ((8..256).step_by(8).find(fits), unsafe { read(tensor.0, false) }) {
            (Some(geometry), Some(virtual_table)) => self.layout.set(Some(leak(Layout { virtual_table, geometry }))),
            _ => drop(self.misses.fetch_add(1, Relaxed)),
        }
    }

    /// Gives each of `count` values, or none of them.
    ///
    /// # Safety
    /// They are the inputs of an operator whose start callback this is, if PyTorch's layout is the one expected.
    pub(super) unsafe fn for_each_input(&self, first: usize, count: usize, mut visit: impl FnMut(Option<Input<'_>>)) {
        let Some(layout) = self.layout.get().filter(|_| count <= MAX_INPUTS && !self.is_unreadable()) else { return };
        let is_sure = self.confirmations.load(Relaxed) >= TRIES;
        for index in 0..count {
            // SAFETY: the caller's promise, where inputs have confirmed the layout.
            let Some(tensor) = (unsafe { layout.dense_tensor(first + index * size_of::<Value>(), is_sure) }) else {
                return self.is_contradicted.store(true, Relaxed);
            };
            // One that is not the first shows that a value's size is right too.
            if !is_sure && index > 0 && tensor.is_some() {
                self.confirmations.fetch_add(1, Relaxed);
            }
            // SAFETY: it has the virtual table of the tensor that showed this layout, and is alive.
            visit(tensor.and_then(|tensor| unsafe { layout.input(tensor) }));
        }
    }
}

impl Layout {
    /// `None` if the bytes are no value at all.
    ///
    /// # Safety
    /// If `is_sure`, a value is at `address`.
    unsafe fn dense_tensor(&self, address: usize, is_sure: bool) -> Option<Option<TensorImpl>> {
        // SAFETY: the caller's promise; a tensor's payload points to an object with a virtual table.
        unsafe {
            let value = read::<Value>(address, is_sure).filter(|value| value.tag < Value::TAGS)?;
            let is_dense = value.tag == Value::TENSOR && read::<usize>(value.payload, is_sure)? == self.virtual_table;
            Some(is_dense.then_some(TensorImpl(value.payload)))
        }
    }

    /// # Safety
    /// `tensor` is a dense one, which does not change during `'a`.
    unsafe fn input<'a>(&self, tensor: TensorImpl) -> Option<Input<'a>> {
        // SAFETY: the caller's promise.
        unsafe {
            let geometry = &*((tensor.0 + self.geometry) as *const Geometry);
            let shape = match geometry.dimensions {
                count @ ..=5 => &geometry.sizes[..count],
                count @ ..=MAX_DIMENSIONS => std::slice::from_raw_parts(geometry.sizes[0] as *const u64, count),
                _ => return None,
            };
            Some(Input { dtype: geometry.dtype.try_into().map_or(Dtype::UNKNOWN, Dtype), shape })
        }
    }
}

/// # Safety
/// Any bytes are a `T`. If `is_sure`, one is at `address`.
#[inline(always)]
unsafe fn read<T: Copy>(address: usize, is_sure: bool) -> Option<T> {
    if is_sure {
        // SAFETY: the caller's promise.
        return unsafe { foreign::read(address as *const T) };
    }
    let mut bytes = [0; size_of::<Geometry>()];
    let bytes = &mut bytes[..size_of::<T>()];
    // SAFETY: the bytes have all been copied.
    (foreign::read_unsure(address, bytes) == bytes.len())
        .then(|| unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HALF: Input<'_> = Input { dtype: Dtype(5), shape: &[3, 4] };

    /// A virtual table, other fields, and the geometry of [`HALF`].
    fn tensor(virtual_table: u64) -> Vec<u64> {
        [&[virtual_table, 1, 2][..], &[2, 3, 4, 0, 0, 0, 4, 1, 0, 0, 0, 0, 12, 5], &[0; 40]].concat()
    }

    fn inputs(tensors: &Tensors, values: &[[u64; 2]]) -> Vec<Option<Vec<u64>>> {
        let mut shapes = Vec::new();
        let visit = |input: Option<Input<'_>>| shapes.push(input.map(|it| it.shape.to_vec()));
        // SAFETY: so few inputs do not confirm the layout, so every read is checked.
        unsafe { tensors.for_each_input(values.as_ptr() as usize, values.len(), visit) };
        shapes
    }

    #[test]
    fn only_a_tensor_like_the_one_that_showed_the_layout_is_read() {
        let (tensors, dense, sparse) = (Tensors::default(), tensor(0x1000), tensor(0x2000));
        let values = [[dense.as_ptr() as u64, 1], [7, 4], [sparse.as_ptr() as u64, 1]];
        assert_eq!(inputs(&tensors, &values), []);
        tensors.learn(TensorImpl(dense.as_ptr() as usize), &HALF);
        assert_eq!(inputs(&tensors, &values), [Some(vec![3, 4]), None, None]);
    }

    #[test]
    fn values_of_another_layout_end_the_reading_and_not_the_program() {
        let (tensors, dense) = (Tensors::default(), tensor(0x1000));
        tensors.learn(TensorImpl(dense.as_ptr() as usize), &HALF);
        assert_eq!(inputs(&tensors, &[[8, 1]]), []);
        assert!(tensors.is_unreadable());
    }

    #[test]
    fn tensors_of_another_layout_are_given_up_on() {
        let (tensors, other) = (Tensors::default(), [0_u64; 64]);
        (0..TRIES).for_each(|_| tensors.learn(TensorImpl(other.as_ptr() as usize), &HALF));
        assert!(tensors.is_unreadable());
    }
}

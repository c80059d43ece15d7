//! What a launch asks for, whichever call or graph node it comes from.

use std::marker::PhantomData;

use cudatrace_image::abi::cuda::{ArgumentList, ExtraList, KernelNodeParamsV1, extra};
use cudatrace_trace::event::{Dim3, Param, Shape};
use smallvec::SmallVec;

use super::kernels::ResolvedKernel;
use super::streams::StreamHandle;
use crate::sys::foreign;

#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    pub function: usize,
    pub grid: Dim3,
    pub block: Dim3,
    pub shared_bytes: u64,
    pub stream: StreamHandle,
    /// All zeros for none.
    pub cluster: Dim3,
    pub cooperative: bool,
    pub arguments: Arguments<'a>,
}

impl Request<'_> {
    /// A graph's kernel node. `kernel` stands in for a null function.
    ///
    /// # Safety
    /// The node's argument lists are as a launch's, for as long as the request lives.
    pub unsafe fn of_node(params: &KernelNodeParamsV1, kernel: usize) -> Self {
        Self {
            function: if params.function == 0 { kernel } else { params.function },
            grid: params.grid,
            block: params.block,
            shared_bytes: params.shared_bytes.into(),
            // SAFETY: the caller's promise.
            arguments: unsafe { Arguments::of_lists(params.arguments, params.extra) },
            ..Self::default()
        }
    }

    pub fn shape(&self, kernel: &ResolvedKernel) -> Shape {
        Shape {
            kernel: kernel.kernel.clone(),
            grid: self.grid,
            block: self.block,
            shared_bytes: self.shared_bytes,
            cluster: Some(self.cluster).filter(|cluster| *cluster != [0; 3]),
            cooperative: self.cooperative,
        }
    }
}

/// A launch's arguments, where the program has them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Arguments<'a>(Source, PhantomData<&'a [u8]>);

#[derive(Clone, Copy, Debug, Default)]
enum Source {
    List(ArgumentList),
    /// The parameter block itself, and its length.
    Block(*const u8, usize),
    #[default]
    Unknown,
}

impl<'a> Arguments<'a> {
    /// The driver's two ways to pass arguments. The runtime has only the first.
    ///
    /// # Safety
    /// Each list is null, or is as `cuLaunchKernel` takes it for as long as the result lives.
    #[inline(always)]
    pub unsafe fn of_lists(list: ArgumentList, extra: ExtraList) -> Self {
        if extra.is_null() || !list.is_null() {
            return Self(Source::List(list), PhantomData);
        }
        // SAFETY: the caller's promise.
        Self(unsafe { read_extra(extra) }.unwrap_or_default(), PhantomData)
    }

    pub fn of_block(block: Option<&'a [u8]>) -> Self {
        Self(block.map_or(Source::Unknown, |block| Source::Block(block.as_ptr(), block.len())), PhantomData)
    }

    /// Lays the arguments end to end in `out`, which is at least that long. False if any is not there.
    ///
    /// # Safety
    /// `params` are those of the kernel that is launched, since a list does not say how long anything is.
    #[inline(always)]
    pub unsafe fn pack(self, params: &[Param], out: &mut [u8]) -> bool {
        #[inline(always)]
        unsafe fn gather(params: &[Param], mut out: &mut [u8], source: impl Fn(usize, &Param) -> *const u8) -> bool {
            for (index, param) in params.iter().enumerate() {
                let Some(room) = out.split_off_mut(..param.size as usize) else {
                    return false;
                };
                // SAFETY: `source` gives null or the parameter's bytes.
                if !unsafe { foreign::copy(source(index, param), room) } {
                    return false;
                }
            }
            true
        }
        // SAFETY: a list has an entry for each parameter, and a block is read only within its length.
        unsafe {
            match self.0 {
                Source::List(list) => gather(params, out, |index, _| foreign::read_at(list, index).unwrap_or_default()),
                Source::Block(block, len) => gather(params, out, |_, param| {
                    let is_inside = !block.is_null() && param.offset as usize + param.size as usize <= len;
                    if is_inside { block.add(param.offset as usize) } else { std::ptr::null() }
                }),
                Source::Unknown => params.is_empty(),
            }
        }
    }

    /// As [`pack`](Self::pack), but a block may end early, as NCCL's do, and the rest of `out` is left alone.
    ///
    /// # Safety
    /// As for `pack`.
    pub unsafe fn pack_what_is_given(self, params: &[Param], out: &mut [u8]) -> bool {
        let mut given = SmallVec::<[Param; 16]>::from(params);
        if let Source::Block(_, len) = self.0 {
            given.retain(|param| (param.offset as usize) < len);
            given
                .iter_mut()
                .for_each(|param| param.size = (param.size as usize).min(len - param.offset as usize) as u32);
        }
        // SAFETY: the caller's promise.
        unsafe { self.pack(&given, out) }
    }
}

/// An unknown key may change what the others mean, and how long the list is.
///
/// # Safety
/// `list` is as `cuLaunchKernel` takes it.
unsafe fn read_extra(list: ExtraList) -> Option<Source> {
    let (mut block, mut len) = (None, None);
    for index in (0..8).step_by(2) {
        // SAFETY: each key but the last is followed by a value, and a size's value points to it.
        unsafe {
            match foreign::read_at(list, index)? {
                extra::END => return Some(Source::Block(block?, len?)),
                extra::BUFFER => block = foreign::read_at(list.cast(), index + 1),
                extra::BUFFER_SIZE => len = foreign::read(foreign::read_at(list.cast(), index + 1)?),
                _ => break,
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use std::ptr::null;

    use super::*;

    const PARAMS: [Param; 2] = [Param { offset: 0, size: 1 }, Param { offset: 4, size: 4 }];

    fn packed(list: ArgumentList, extra: ExtraList) -> Option<[u8; 5]> {
        let mut out = [0; 5];
        // SAFETY: each test gives lists for `PARAMS`.
        unsafe { Arguments::of_lists(list, extra).pack(&PARAMS, &mut out) }.then_some(out)
    }

    #[test]
    fn a_list_is_packed_unless_an_entry_is_null() {
        let (first, second) = ([7], [1, 2, 3, 4]);
        assert_eq!(packed([first.as_ptr(), second.as_ptr()].as_ptr(), null()), Some([7, 1, 2, 3, 4]));
        assert_eq!(packed([first.as_ptr(), null()].as_ptr(), null()), None);
        assert_eq!(packed(null(), null()), None);
    }

    #[test]
    fn an_extra_buffer_loses_its_padding_and_is_not_read_past_its_size() {
        let block: [u8; 8] = [7, 99, 99, 99, 1, 2, 3, 4];
        let with = |len: usize, last_key| {
            let list = [extra::BUFFER_SIZE, &raw const len as usize, extra::BUFFER, block.as_ptr() as usize, last_key];
            packed(null(), list.as_ptr())
        };
        assert_eq!(with(8, extra::END), Some([7, 1, 2, 3, 4]));
        assert_eq!(with(7, extra::END), None);
        assert_eq!(with(8, 77), None);
    }

    #[test]
    fn a_block_that_ends_early_gives_what_it_has() {
        let mut out = [0; 5];
        // SAFETY: a block is read only within its length.
        assert!(unsafe { Arguments::of_block(Some(&[7, 99, 99, 99, 1, 2])).pack_what_is_given(&PARAMS, &mut out) });
        assert_eq!(out, [7, 1, 2, 0, 0]);
    }
}

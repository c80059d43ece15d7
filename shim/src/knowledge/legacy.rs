//! What the legacy launch calls have set up. They take their dimensions and arguments a call at a time.

use std::sync::Mutex;

use cudatrace_trace::event::{Dim3, MAX_ARGUMENT_BYTES, Param};

use crate::sys::{self, Map};

/// A configuration that fails is never launched, and must not pile up.
const MOST_CONFIGURED: usize = 64;

#[derive(Clone, Default)]
pub struct Setup {
    pub grid: Dim3,
    pub block: Dim3,
    pub shared_bytes: u64,
    pub stream: usize,
    pub params: Vec<Param>,
    bytes: Vec<u8>,
    /// An argument was null or out of range, so the values are not all there.
    is_broken: bool,
}

impl Setup {
    /// `None` stands for an argument that is not there.
    pub fn store(&mut self, offset: usize, argument: Option<&[u8]>) {
        let end = argument.and_then(|bytes| offset.checked_add(bytes.len())).filter(|&end| end <= MAX_ARGUMENT_BYTES);
        let (Some(argument), Some(end)) = (argument, end) else {
            self.is_broken = true;
            return;
        };
        self.bytes.resize(self.bytes.len().max(end), 0);
        self.bytes[offset..end].copy_from_slice(argument);
    }

    pub fn set_len(&mut self, len: usize) {
        self.bytes.resize(len.min(MAX_ARGUMENT_BYTES), 0);
    }

    /// The parameter block, if it is whole.
    pub fn block(&self) -> Option<&[u8]> {
        (!self.is_broken).then_some(&self.bytes)
    }
}

/// The driver keeps a setup with each function.
#[derive(Default)]
pub struct FunctionSetups(Mutex<Map<usize, Setup>>);

impl FunctionSetups {
    pub fn get(&self, function: usize) -> Option<Setup> {
        sys::lock(&self.0).get(&function).cloned()
    }

    pub fn change(&self, function: usize, change: impl FnOnce(&mut Setup)) {
        change(sys::lock(&self.0).entry(function).or_default());
    }
}

/// The runtime keeps a stack of them with each thread, since an argument can hold a launch itself.
#[derive(Default)]
pub struct ThreadSetups {
    configured: Vec<Setup>,
    /// The layout of the latest launch.
    pub declared: Vec<Param>,
}

impl ThreadSetups {
    pub fn push(&mut self, grid: Dim3, block: Dim3, shared_bytes: u64, stream: usize) {
        self.configured.drain(..self.configured.len().saturating_sub(MOST_CONFIGURED));
        self.configured.push(Setup { grid, block, shared_bytes, stream, ..Setup::default() });
    }

    pub fn add_argument(&mut self, offset: usize, size: usize, argument: Option<&[u8]>) {
        if let Some(setup) = self.configured.last_mut().filter(|setup| setup.params.len() < MAX_ARGUMENT_BYTES) {
            setup.params.push(Param { offset: offset as u32, size: size as u32 });
            setup.store(offset, argument);
        }
    }

    pub fn pop(&mut self) -> Option<Setup> {
        let mut setup = self.configured.pop()?;
        setup.params.sort_by_key(|param| param.offset);
        Some(setup)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_go_to_the_innermost_configuration_in_any_order() {
        let mut setups = ThreadSetups::default();
        setups.push([1; 3], [1; 3], 0, 0);
        setups.push([2; 3], [1; 3], 0, 0);
        setups.add_argument(4, 1, Some(&[9]));
        setups.add_argument(0, 2, Some(&[1, 2]));
        let inner = setups.pop().unwrap();
        assert_eq!((inner.grid, inner.block()), ([2; 3], Some(&[1, 2, 0, 0, 9][..])));
        assert_eq!(inner.params, [Param { offset: 0, size: 2 }, Param { offset: 4, size: 1 }]);
        assert_eq!(setups.pop().unwrap().params, []);
    }

    #[test]
    fn an_argument_that_is_missing_or_out_of_range_leaves_no_values() {
        for (offset, argument) in [(0, None), (MAX_ARGUMENT_BYTES, Some(&[1][..])), (usize::MAX, Some(&[1]))] {
            let mut setup = Setup::default();
            setup.store(offset, argument);
            setup.store(0, Some(&[1]));
            assert_eq!(setup.block(), None);
        }
    }
}

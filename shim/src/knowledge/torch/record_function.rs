//! `at::RecordFunction`, which PyTorch hands to a callback at the start and end of each operator.

use std::ffi::{CStr, c_char};
use std::mem::transmute;

use super::tensors::{Input, Tensors};
use crate::loader::objects::{self, Object};
use crate::sys::foreign;

/// `at::RecordScope`.
const OPERATOR_SCOPE: u8 = 0;
const NODE_SCOPE: u8 = 1;
/// The sequence number of an operator that can make no node.
const NO_SEQUENCE: u64 = u64::MAX;

/// The address of one, which is good until the callback that was given it returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct RecordFunction(usize);

/// A start callback returns a `std::unique_ptr`, through a hidden first argument.
type Start = extern "C" fn(&mut usize, RecordFunction) -> &mut usize;
type End = extern "C" fn(RecordFunction, usize);

pub struct Callbacks {
    pub operator: Start,
    /// A node of the backward pass.
    pub node: Start,
    pub end: End,
}

/// `at::RecordFunctionCallback`. It is passed on the stack, so a longer one reads `spare` as fields that are off.
#[repr(C)]
struct Callback {
    start: Start,
    end: End,
    share_sampled: f64,
    scopes: [bool; 10],
    needs_inputs: bool,
    spare: [u8; 61],
}

/// What names a node of the backward pass: each thread numbers those that it makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeId {
    pub thread: u64,
    pub sequence: u64,
}

pub struct Torch {
    add_callback: unsafe extern "C-unwind" fn(Callback) -> u64,
    name: unsafe extern "C" fn(RecordFunction) -> *const c_char,
    fields: Option<Fields>,
    pub tensors: Tensors,
}

/// Where the fields with no accessor are, in words, and the functions that give their values a meaning.
struct Fields {
    /// The inputs follow it, as a pointer and a count.
    sequence: usize,
    forward_thread: usize,
    next_sequence: extern "C" fn() -> u64,
    this_thread: extern "C" fn() -> u64,
}

impl Torch {
    /// `None` unless a PyTorch with these interfaces is loaded.
    pub fn find() -> Option<Self> {
        let (add_callback, name, others) = objects::find_map(|object| {
            let add_callback = object.function("_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE")?;
            Some((add_callback, object.function("_ZNK2at14RecordFunction4nameEv")?, Fields::functions(object)))
        })?;
        // SAFETY: a mangled name gives its function's parameters.
        unsafe {
            Some(Self {
                add_callback: transmute::<usize, unsafe extern "C-unwind" fn(Callback) -> u64>(add_callback),
                name: transmute::<usize, unsafe extern "C" fn(RecordFunction) -> *const c_char>(name),
                fields: others.and_then(|functions| Fields::find(functions)),
                tensors: Tensors::default(),
            })
        }
    }

    /// Whether operators can have inputs, and nodes the operator that made them.
    pub fn knows_fields(&self) -> bool {
        self.fields.is_some()
    }

    pub fn add_callbacks(&self, callbacks: &Callbacks) {
        // A node's inputs are gradients, whose shapes its operators have anyway.
        for (scope, start) in [(OPERATOR_SCOPE, callbacks.operator), (NODE_SCOPE, callbacks.node)] {
            let scopes = std::array::from_fn(|each| each == usize::from(scope));
            let needs_inputs = scope == OPERATOR_SCOPE && self.knows_fields();
            let callback =
                Callback { start, end: callbacks.end, share_sampled: 1.0, scopes, needs_inputs, spare: [0; _] };
            // SAFETY: PyTorch takes a lock of its own, and the functions are in a library that is never unloaded.
            unsafe { (self.add_callback)(callback) };
        }
    }

    /// # Safety
    /// This is a callback that was given `record`, and the name is not kept past it.
    pub unsafe fn name<'a>(&self, record: RecordFunction) -> &'a [u8] {
        // SAFETY: the caller's promise.
        unsafe { foreign::c_str((self.name)(record)) }.map_or(&[], CStr::to_bytes)
    }

    /// The next node that the calling thread will make.
    pub fn next_node(&self) -> Option<NodeId> {
        self.fields.as_ref().map(|it| NodeId { thread: (it.this_thread)(), sequence: (it.next_sequence)() })
    }

    /// The number of the first node that an operator makes, if it can make any.
    ///
    /// # Safety
    /// This is the start callback that was given `operator`.
    pub unsafe fn first_node(&self, operator: RecordFunction) -> Option<u64> {
        let fields = self.fields.as_ref()?;
        // SAFETY: the caller's promise.
        let sequence = unsafe { operator.word(fields.sequence) };
        // Only the right field would equal PyTorch's own count.
        (sequence != NO_SEQUENCE && sequence == (fields.next_sequence)()).then_some(sequence)
    }

    /// `None` for a node that no operator made, such as one that adds to a parameter's gradient.
    ///
    /// # Safety
    /// This is a callback that was given `node`.
    pub unsafe fn node_id(&self, node: RecordFunction) -> Option<NodeId> {
        let fields = self.fields.as_ref()?;
        // SAFETY: the caller's promise.
        let [thread, sequence] = [fields.forward_thread, fields.sequence].map(|at| unsafe { node.word(at) });
        (sequence != NO_SEQUENCE).then_some(NodeId { thread, sequence })
    }

    /// # Safety
    /// This is the start callback that was given `operator`.
    pub unsafe fn for_each_input(&self, operator: RecordFunction, visit: impl FnMut(Option<Input<'_>>)) {
        if let Some(fields) = &self.fields {
            // SAFETY: the caller's promise; PyTorch keeps the inputs alive during a start callback.
            unsafe {
                let [first, count] = [1, 2].map(|after| operator.word(fields.sequence + after) as usize);
                self.tensors.for_each_input(first, count, visit);
            }
        }
    }
}

impl RecordFunction {
    /// # Safety
    /// It is alive, and its constructor writes that word.
    unsafe fn word(self, index: usize) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { (self.0 as *const u64).add(index).read() }
    }
}

impl Fields {
    fn functions(object: Object<'_>) -> Option<[usize; 4]> {
        Some([
            object.function("_ZN2at14RecordFunctionC1ENS_11RecordScopeE")?,
            object.function("_ZN2at14RecordFunctionD1Ev")?,
            object.function("_ZN2at15sequence_number4peekEv")?,
            object.function("_ZN2at14RecordFunction15currentThreadIdEv")?,
        ])
    }

    /// Has PyTorch construct one that is never started, and looks at what it wrote.
    ///
    /// # Safety
    /// The addresses are those of [`Self::functions`].
    unsafe fn find([construct, destroy, next_sequence, this_thread]: [usize; 4]) -> Option<Self> {
        const UNWRITTEN: u64 = 0xa5a5_a5a5_a5a5_a5a5;
        // Ten times the size that one has.
        let mut words = vec![UNWRITTEN; 512];
        // SAFETY: a mangled name gives its function's parameters, and the buffer holds the object in between.
        unsafe {
            transmute::<usize, unsafe extern "C" fn(*mut u64, u8)>(construct)(words.as_mut_ptr(), OPERATOR_SCOPE);
            let places = Self::places(&words);
            transmute::<usize, unsafe extern "C" fn(*mut u64)>(destroy)(words.as_mut_ptr());
            let [next_sequence, this_thread] =
                [next_sequence, this_thread].map(|it| transmute::<usize, extern "C" fn() -> u64>(it));
            places.map(|(sequence, forward_thread)| Self { sequence, forward_thread, next_sequence, this_thread })
        }
    }

    /// A new one holds no sequence number, no inputs, in later versions an empty `std::unordered_map` of
    /// keyword inputs, no outputs, and no forward thread.
    fn places(words: &[u64]) -> Option<(usize, usize)> {
        (0..words.len()).find_map(|at| match words[at..] {
            [NO_SEQUENCE, 0, 0, 0, 0, 0, 0, ..] => Some((at, at + 6)),
            [NO_SEQUENCE, 0, 0, _, 1, 0, 0, _, 0, 0, 0, 0, 0, 0, ..] => Some((at, at + 13)),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layout_that_is_not_known_is_refused() {
        let with = |fields: &[u64]| Fields::places(&[&[7, 0, NO_SEQUENCE], fields, &[9; 16]].concat());
        assert_eq!(with(&[0; 6]), Some((2, 8)));
        assert_eq!(with(&[0; 5]), None);
        assert_eq!(with(&[3, 0, 0, 0, 0, 0]), None);
        assert_eq!(Fields::places(&[0; 64]), None);
    }
}

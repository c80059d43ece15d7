//! What a launch is known to do with the memory that its arguments reach.
//!
//! A kernel does not say which pointers it writes through, nor how far it goes. PyTorch's conventions and the
//! open operator say so for some, and the rest are left unknown.

use std::ops::Range;
use std::sync::Arc;

use cudatrace_trace::event::{Launch, LaunchId, Operator, TensorType, Value};

use crate::model::{Origin, Pointer, ProcessModel, Tensor, elements};

/// How surely the kernel was meant to have an address, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tie {
    /// A word of a struct, which may be stale padding.
    Word,
    /// Such a word, whose tensor has the type of one of the operator's inputs.
    Fitting,
    Sure,
}

#[derive(Debug)]
pub struct Use {
    pub pointer: Pointer,
    pub tie: Tie,
    pub is_write: bool,
    /// The operator made the tensor for its result.
    pub is_output: bool,
    /// Bytes that it is known to reach.
    pub reach: Option<Range<u64>>,
}

/// For the current launch, given its pointers.
pub fn uses_of(model: &ProcessModel, launch: &Launch<'_>, mut pointers: Vec<Pointer>) -> Vec<Use> {
    pointers.retain(|pointer| pointer.tensor.is_some() || pointer.is_meant() && pointer.allocation().is_some());
    let name = launch.kernel().short_name().split(['<', '#']).next().unwrap_or_default();
    let mut context =
        Context { launch, name, given_id: model.capture_of(launch).unwrap_or(launch.id), older: Vec::new() };
    // An operator on lists of tensors has hundreds, and no inputs to hold them against.
    let has_inputs = context.inputs().next().is_some();
    for tensor in pointers.iter().filter(|_| has_inputs).filter_map(|pointer| Some(&pointer.tensor.as_ref()?.tensor)) {
        if tensor.elements().is_some() && !context.is_output(tensor) && !context.older.contains(tensor) {
            context.older.push(tensor.clone());
        }
    }
    pointers.into_iter().map(|pointer| context.use_of(pointer)).collect()
}

/// Whether two calls were made inside the same outermost operator, or a repeat of it with equal inputs.
pub fn share_an_operator(a: Option<&Arc<Operator>>, b: Option<&Arc<Operator>>) -> bool {
    let outermost = |op: Option<&Arc<Operator>>| Some(op?.outwards().last()?.id);
    outermost(a).is_some_and(|id| outermost(b) == Some(id))
}

struct Context<'a> {
    launch: &'a Launch<'a>,
    /// The kernel's, without template arguments.
    name: &'a str,
    /// The launch that was given the arguments: itself, or its capture.
    given_id: LaunchId,
    /// The tensors of known type that the arguments reach, but for the operator's results.
    older: Vec<Arc<Tensor>>,
}

impl Context<'_> {
    fn use_of(&self, pointer: Pointer) -> Use {
        let tensor = pointer.tensor.as_ref().map(|it| &*it.tensor);
        let is_output = tensor.is_some_and(|it| self.is_output(it));
        let tie = match tensor {
            _ if pointer.is_meant() || is_output => Tie::Sure,
            Some(tensor) => self.tie_of(tensor),
            None => Tie::Word,
        };
        let whole = tensor.map(Tensor::data).filter(|data| data.start == pointer.address);
        let (is_write, reach) = match (pointer.origin, tensor) {
            // PyTorch's elementwise kernels take an array of pointers, with the result first.
            (Origin::Field(at), _) if pointer.is_declared && self.name.contains("elementwise_kernel") => {
                (at == 0, self.elementwise_reach(&pointer, tensor))
            }
            (_, Some(tensor)) => {
                let is_input = self.inputs().any(|input| fits(tensor, input));
                let is_first_use = pointer.is_meant() && tensor.is_new_to(self.given_id);
                let is_write = !self.is_const(&pointer) && (is_output || is_first_use || self.is_in_place(tensor));
                (is_write, whole.filter(|_| is_output && is_write || is_input && self.reads_whole_inputs()))
            }
            (_, None) => (false, None),
        };
        Use { pointer, tie, is_write, is_output, reach }
    }

    fn inputs(&self) -> impl Iterator<Item = &TensorType> {
        self.launch.op.into_iter().flat_map(|op| op.inputs.iter().flatten())
    }

    fn op_name(&self) -> &str {
        self.launch.op.and_then(|op| op.name.strip_prefix("aten::")).unwrap_or_default()
    }

    /// A workspace has no type, and may be left alone.
    fn is_output(&self, tensor: &Tensor) -> bool {
        tensor.is_new_to(self.given_id)
            && tensor.elements().is_some()
            && !self.op_name().is_empty()
            && share_an_operator(tensor.block.op.as_ref(), self.launch.op)
    }

    /// A stale word that reaches a live tensor leaves more tensors than the operator has inputs to account for.
    fn tie_of(&self, tensor: &Tensor) -> Tie {
        let Some(input) = self.inputs().find(|input| fits(tensor, input)) else { return Tie::Word };
        let wanted = self.inputs().filter(|input| fits(tensor, input)).count();
        match self.older.iter().filter(|other| fits(other, input)).count() <= wanted {
            true if self.older.len() <= self.inputs().count() => Tie::Sure,
            true => Tie::Fitting,
            false => Tie::Word,
        }
    }

    /// An operator whose name ends in an underscore writes its first input.
    fn is_in_place(&self, tensor: &Tensor) -> bool {
        let first = self.launch.op.and_then(|op| op.inputs.first()?.as_ref());
        self.op_name().ends_with('_')
            && first.is_some_and(|it| fits(tensor, it))
            && self.inputs().filter(|input| fits(tensor, input)).count() == 1
    }

    fn is_const(&self, pointer: &Pointer) -> bool {
        self.launch.kernel().types()[pointer.argument].as_ref().is_some_and(|ty| ty.name.ends_with(" const*"))
    }

    /// Others pick rows, as a look-up in a table or a cache does.
    fn reads_whole_inputs(&self) -> bool {
        let op = self.op_name();
        matches!(self.name, "elementwise_kernel" | "reduce_kernel")
            || ["mm", "convolution", "softmax", "layer_norm"].iter().any(|end| op.ends_with(end))
    }

    /// These kernels take the count of elements first. Without an offset calculator the elements are dense.
    fn elementwise_reach(&self, pointer: &Pointer, tensor: Option<&Tensor>) -> Option<Range<u64>> {
        let mut types = self.launch.kernel().types().iter().flatten();
        let is_strided = types.any(|ty| ty.name.starts_with("OffsetCalculator"));
        let Value::Signed(count) = self.launch.arguments().next()?.value()? else { return None };
        let count = u64::try_from(count).ok().filter(|&count| count > 0 && !is_strided)?;
        // A view can have another type than its tensor was made with.
        let size = tensor.and_then(|tensor| {
            let dtype = tensor.block.facts.dtype?;
            let is_own = tensor.elements() == Some(count) || self.inputs().any(|input| input.dtype == dtype);
            dtype.element_bytes().filter(|_| is_own)
        });
        let end = pointer.address.saturating_add(count.saturating_mul(size.unwrap_or(1)));
        Some(pointer.address..tensor.map_or(end, |it| end.min(it.block.range().end)))
    }
}

/// A transposed or reshaped view has the elements of its tensor.
fn fits(tensor: &Tensor, input: &TensorType) -> bool {
    tensor.block.facts.dtype == Some(input.dtype) && tensor.elements() == Some(elements(&input.shape))
}

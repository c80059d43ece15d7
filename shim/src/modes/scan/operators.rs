//! What PyTorch's commonest operators are known to leave alone, so that it need not be read again.

use cudatrace_trace::event::Operator;

#[derive(Clone, Copy, Debug, Default)]
pub struct OperatorTraits {
    /// The number of the outermost open operator that writes only to tensors of its own making.
    pub call: Option<u32>,
    /// The innermost is such an operator.
    pub is_functional: bool,
    /// The innermost writes through no pointer that lies in memory.
    pub is_direct: bool,
    /// The innermost is one of cuDNN's, whose tensors of no known type are large and hold no result.
    pub has_workspaces: bool,
    /// The numbers of the innermost few, or 0.
    open: [u32; 4],
    first_input_bytes: Option<u64>,
}

impl OperatorTraits {
    pub fn of(innermost: Option<&Operator>) -> Self {
        let Some(innermost) = innermost else { return Self::default() };
        let is_direct = arity(innermost).is_some()
            || matches!(&*innermost.name, "aten::cudnn_batch_norm" | "aten::arange" | "aten::cumsum");
        let call = innermost.outwards().filter(|operator| is_functional(operator)).last().map(|it| it.id);
        let mut ids = innermost.outwards().map(|operator| operator.id);
        let first_input_bytes = innermost.inputs.first().and_then(Option::as_ref).and_then(|input| {
            input.shape.iter().try_fold(input.dtype.element_bytes()?, |all, &size| all.checked_mul(size))
        });
        Self {
            call,
            is_functional: is_functional(innermost),
            is_direct,
            has_workspaces: matches!(&*innermost.name, "aten::cudnn_convolution" | "aten::convolution_backward"),
            open: [(); 4].map(|()| ids.next().unwrap_or(0)),
            first_input_bytes,
        }
    }

    /// Whether an elementwise kernel here fills all of a new tensor: it is the operator's result, or an operator
    /// around this one made it, and has it filled or copied into. Unless `is_meant`, the kernel may hold only a stale
    /// pointer to it, and an operator's other new tensors are just where those point.
    pub fn fills(&self, maker: Option<u32>, bytes: u64, is_meant: bool) -> bool {
        // PyTorch splits a larger tensor among several launches.
        let is_for_one_launch = bytes < 1 << 31;
        let is_target = |maker| self.open.contains(&maker) && self.first_input_bytes == Some(bytes);
        let is_filled = |maker| match maker == self.open[0] {
            true => is_meant || self.is_functional,
            false => is_meant && is_target(maker),
        };
        is_for_one_launch && maker.is_some_and(is_filled)
    }
}

/// The operator that wants the tensor which is being made.
pub fn maker(innermost: Option<&Operator>) -> Option<u32> {
    let maker = innermost?.outwards().find(|operator| !operator.name.contains("empty"))?;
    // Any other is a range of the program's own code, which may leave a tensor half written.
    maker.name.starts_with("aten::").then_some(maker.id)
}

/// The form with `out=` has the same name and more arguments.
fn is_functional(operator: &Operator) -> bool {
    arity(operator).is_some_and(|arity| arity.is_none_or(|arity| arity == operator.inputs.len()))
}

/// `Some(None)` for one that has no form with `out=`.
fn arity(operator: &Operator) -> Option<Option<usize>> {
    Some(Some(match operator.name.strip_prefix("aten::")? {
        "neg" | "rsqrt" | "silu" => 1,
        "bmm" | "cat" | "div" | "gelu" | "mm" | "mul" | "pow" | "silu_backward" => 2,
        "add" | "gelu_backward" | "index_select" | "_log_softmax" | "_softmax" | "sub" | "threshold_backward" => 3,
        "gather" | "_log_softmax_backward_data" | "mean" | "_softmax_backward_data" | "sum" => 4,
        "addmm" | "baddbmm" | "native_layer_norm" => 5,
        "max_pool2d_with_indices" => 6,
        "max_pool2d_with_indices_backward" | "native_layer_norm_backward" => 8,
        "cudnn_batch_norm_backward" | "cudnn_convolution" => 9,
        "native_batch_norm_backward" => 10,
        "convolution_backward" => 11,
        "_cudnn_attention_backward"
        | "_cudnn_attention_forward"
        | "_efficient_attention_backward"
        | "_efficient_attention_forward"
        | "_flash_attention_backward"
        | "_flash_attention_forward" => return Some(None),
        _ => return None,
    }))
}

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
}

impl OperatorTraits {
    pub fn of(innermost: Option<&Operator>) -> Self {
        let Some(innermost) = innermost else { return Self::default() };
        let is_direct = arity(innermost).is_some() || &*innermost.name == "aten::cudnn_batch_norm";
        let call = innermost.outwards().filter(|operator| is_functional(operator)).last().map(|it| it.id);
        Self { call, is_functional: is_functional(innermost), is_direct }
    }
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

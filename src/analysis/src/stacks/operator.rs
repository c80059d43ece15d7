//! Which of the open operators a user would name.

use cudatrace_trace::event::Operator;

/// The outermost operator, which is the one that the call site's line calls. In the backward pass
/// that is a node, such as `MmBackward0`, without the engine's frame around it.
pub fn called_operator(innermost: &Operator) -> &Operator {
    let is_engine = |operator: &&Operator| operator.name.starts_with("autograd::engine::");
    innermost.outwards().filter(|operator| !is_engine(operator)).last().unwrap_or(innermost)
}

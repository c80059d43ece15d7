//! Whether two users of a buffer may run side by side, so that the scans of each can see the other's work.

use cudatrace_trace::event::{GraphPlace, Launch};

use crate::model::{ProcessModel, StreamOp};

/// A launch or a copy, and its place if it is a graph's.
pub type User = (StreamOp, Option<GraphPlace>);

pub fn user_of(model: &ProcessModel, launch: &Launch<'_>) -> Option<User> {
    model.order.latest(launch.stream).map(|&op| (op, launch.graph))
}

pub fn is_unordered(model: &ProcessModel, (last, last_place): User, (own, own_place): User) -> bool {
    let order = &model.order;
    match last_place.zip(own_place).filter(|(last, own)| last.id == own.id) {
        // The driver puts a replay behind the one before.
        Some((last, own)) if last.replay != own.replay => false,
        Some((last, own)) => order.graph(own.id).is_some_and(|graph| !graph.is_before(last.node, own.node)),
        None => last.stream != own.stream && !order.is_before(&last, &own),
    }
}

//! Whether `--keep` dropped a launch that the GPU had not finished.

use cudatrace_trace::event::{LaunchId, StreamMark};

use crate::model::ProcessModel;

/// Whether the trace has every unfinished launch of the mark's stream, up to `id`.
pub fn has_all_up_to(model: &ProcessModel, mark: &StreamMark, id: LaunchId) -> bool {
    model.gaps.evicted.is_none_or(|evicted| {
        mark.finished_id >= evicted
            || mark.kept_id.is_some_and(|kept| kept >= id.min(evicted))
            || model.order.stream_is_past(mark.stream, model.order.device_of(mark.stream), evicted)
    })
}

/// The streams that are behind, and whose first unfinished launch may be gone.
pub fn blind_streams(model: &ProcessModel) -> impl Iterator<Item = &StreamMark> {
    let behind = model.stream_marks().iter().filter(|mark| mark.finished_id < mark.marked_id);
    behind.filter(|mark| !has_all_up_to(model, mark, mark.marked_id))
}

/// Whether there are marks, and all that they show to be unfinished is in the trace.
pub fn hides_no_hang(model: &ProcessModel) -> bool {
    model.marks.is_some() && blind_streams(model).next().is_none()
}

/// What is known of a launch that is not in the trace.
pub fn in_words(mark: &StreamMark) -> String {
    let which = match mark.finished_id {
        0 => "the first".to_owned(),
        id => format!("the next after launch #{id}"),
    };
    format!("a launch that --keep dropped, {which} on stream {}", mark.stream)
}

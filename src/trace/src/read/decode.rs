//! Cuts a chunk into records, and turns stored notes back into events.

use zerocopy::FromBytes;

use crate::event::{
    Alloc, Body, Dtype, Edge, EventUse, Free, GraphLaunch, Group, LaunchId, Memory, Range, Transfer, Wait,
};
use crate::format::StoredCollective;
use crate::format::record::{self, kind};

/// The kind and whole length of the record at the start of `bytes`, unless that is damaged.
#[inline]
pub(super) fn record_head(bytes: &[u8]) -> Option<(u8, usize)> {
    let head = u32::from_le_bytes(*bytes.first_chunk()?);
    let (kind, len) = (head as u8, (head >> 8) as usize * 4);
    (kind != 0 && len != 0 && len <= bytes.len()).then_some((kind, len))
}

/// Each record's kind and bytes, head included, up to the first damage.
pub(super) fn records(mut bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (kind, len) = record_head(bytes)?;
        Some((kind, bytes.split_off(..len)?))
    })
}

#[inline]
pub(super) fn fields<T: FromBytes>(bytes: &[u8]) -> Option<T> {
    T::read_from_prefix(bytes).ok().map(|(fields, _)| fields)
}

/// Whether a record of this kind says something of the next timed one.
#[inline]
pub(super) fn is_extra(kind: u8) -> bool {
    matches!(kind, kind::STACK | kind::OPERATOR | kind::PLACE | kind::LABEL)
}

pub(super) fn anchor(body: &[u8]) -> Option<record::Anchor> {
    fields(body).filter(|anchor: &record::Anchor| (0.0..1e3).contains(&anchor.ns_per_tick.get()))
}

#[inline(always)]
pub(super) fn time_ns(anchor: &record::Anchor, ticks: u32) -> u64 {
    anchor.time_ns.get().saturating_add((f64::from(ticks) * anchor.ns_per_tick.get()) as i64 as u64)
}

/// Fields, and the optional ones after them, which are zero where the record ends first.
fn extended<T: FromBytes, Optional: FromBytes + Default>(bytes: &[u8]) -> Option<(T, Optional)> {
    let (first, rest) = T::read_from_prefix(bytes).ok()?;
    Some((first, fields(rest).unwrap_or_default()))
}

fn wait(payload: &[u8]) -> Option<Wait> {
    let (record::Wait { before_id, stream, device }, record::Awaited { event, context }) = extended(payload)?;
    let (stream, device) = (stream.get(), device.get());
    Some(Wait { stream, device, before_id: before_id.get(), event: event.get(), context: context.get() })
}

fn event_use(payload: &[u8]) -> Option<EventUse> {
    let record::EventUse { event, stream, context } = fields(payload)?;
    Some(EventUse { event: event.get(), stream: stream.get(), context: context.get() })
}

fn tensor(payload: &[u8]) -> Option<Alloc> {
    let (tensor, sizes) = record::Tensor::read_from_prefix(payload).ok()?;
    let shape = match tensor.dimensions.get() {
        Some(count) => {
            Some(sizes.as_chunks().0.get(..count as usize)?.iter().map(|&it| u64::from_le_bytes(it)).collect())
        }
        None => None,
    };
    Some(Alloc {
        address: tensor.address.get(),
        bytes: tensor.bytes.get(),
        memory: Memory::Tensor,
        device: tensor.device.get(),
        dtype: tensor.dtype.get().map(|number| number.try_into().map_or(Dtype::UNKNOWN, Dtype)),
        shape,
        allocated_bytes: tensor.allocated_bytes.get().checked_sub(1),
        reserved_bytes: tensor.reserved_bytes.get().checked_sub(1),
        ..Alloc::default()
    })
}

pub(super) fn text(bytes: &[u8]) -> Option<(record::Text, std::sync::Arc<str>)> {
    let (text, rest) = record::Text::read_from_prefix(bytes).ok()?;
    Some((text, String::from_utf8_lossy(rest.get(..text.len.into())?).into()))
}

pub(super) fn graph_launch(id: LaunchId, replay: &record::Replay) -> GraphLaunch {
    let record::Replay { graph, replay, kernels, stream, device, .. } = *replay;
    GraphLaunch { id, graph, replay: replay.get(), kernels, stream, device: device.get() }
}

/// `None` if the payload is damaged.
pub(super) fn body(kind: u8, payload: &[u8]) -> Option<Body> {
    let nonzero = |value: u64| (value != 0).then_some(value);
    Some(match kind {
        kind::COPY => {
            let (copy, spans): (record::Transfer, record::Spans) = extended(payload)?;
            let (_, record::TimedSpans { timing, .. }) = extended::<record::Transfer, _>(payload)?;
            Body::Copy(Transfer {
                buffer: None,
                direction: record::DIRECTIONS.get(usize::from(copy.direction)).copied().unwrap_or_default(),
                bytes: copy.bytes.get(),
                from: nonzero(copy.from.get()),
                to: nonzero(copy.to.get()),
                stream: copy.stream,
                blocking: copy.blocking != 0,
                from_span: nonzero(spans.from.get()),
                to_span: nonzero(spans.to.get()),
                number: nonzero(timing.number.get()),
                gpu: timing.span(),
            })
        }
        kind::COLLECTIVE => {
            let (stored, place): (StoredCollective, record::Place) = extended(payload)?;
            Body::Collective(stored.restore(&place))
        }
        kind::GROUP => {
            let record::Group { group, is_end } = fields(payload)?;
            Body::Group(Group { group, edge: if is_end == 0 { Edge::Start } else { Edge::End } })
        }
        kind::SYNC => Body::Sync(wait(payload)?),
        kind::QUERY => Body::Query(wait(payload)?),
        kind::EVENT_RECORD => Body::EventRecord(event_use(payload)?),
        kind::STREAM_WAIT => Body::StreamWait(event_use(payload)?),
        kind::ALLOC => {
            let (alloc, context): (record::Alloc, record::Maybe) = extended(payload)?;
            Body::Alloc(Alloc {
                address: alloc.address.get(),
                bytes: alloc.bytes.get(),
                memory: record::MEMORIES.get(alloc.memory as usize).copied().unwrap_or_default(),
                device: alloc.device.get(),
                stream: alloc.stream.get(),
                context: context.get(),
                ..Alloc::default()
            })
        }
        kind::TENSOR => Body::Alloc(tensor(payload)?),
        kind::FREE | kind::TENSOR_FREE => {
            let free: record::Free = fields(payload)?;
            Body::Free(Free {
                address: free.address.get(),
                bytes: nonzero(free.bytes.get()),
                stream: free.stream.get(),
                tensor: kind == kind::TENSOR_FREE,
            })
        }
        kind::RANGE => {
            let (text, name) = text(payload)?;
            let edge = if text.flags & record::range::END == 0 { Edge::Start } else { Edge::End };
            Body::Range(Range { range: text.number.get(), name, edge, thread: text.flags & record::range::THREAD != 0 })
        }
        kind::JSON => serde_json::from_slice(payload).ok()?,
        _ => Body::Unknown,
    })
}

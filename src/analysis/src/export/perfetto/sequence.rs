//! A sequence of Perfetto packets, with its tracks and its interned strings.

use std::collections::HashMap;
use std::io::{self, Write};

use super::proto::{self, DebugAnnotation, Interned, InternedData, TracePacket, TrackDescriptor, TrackEvent, Value};

/// Past this much interned text the tables start again, so that memory stays bounded.
const MOST_INTERNED_BYTES: usize = 32 << 20;
const ENTRY_BYTES: usize = 64;

pub(super) type Track = u64;

#[derive(Default)]
struct Strings {
    known: HashMap<Box<str>, u64>,
    /// Those that no packet has defined yet.
    new: Vec<Interned>,
    bytes: usize,
}

impl Strings {
    fn intern(&mut self, text: &str) -> u64 {
        if let Some(&iid) = self.known.get(text) {
            return iid;
        }
        let iid = self.known.len() as u64 + 1;
        self.known.insert(text.into(), iid);
        self.new.push(Interned { iid, text: text.to_owned() });
        self.bytes += text.len() + ENTRY_BYTES;
        iid
    }
}

/// Names, keys and values that are interned belong to the very next event that is written.
pub(super) struct PacketSequence<W> {
    out: W,
    buffer: Vec<u8>,
    last_track: Track,
    names: Strings,
    keys: Strings,
    values: Strings,
    is_fresh: bool,
}

impl<W: Write> PacketSequence<W> {
    pub fn new(out: W) -> Self {
        Self {
            out,
            buffer: Vec::new(),
            last_track: 0,
            names: Strings::default(),
            keys: Strings::default(),
            values: Strings::default(),
            is_fresh: true,
        }
    }

    pub fn track(&mut self, track: TrackDescriptor) -> io::Result<Track> {
        self.last_track += 1;
        let uuid = self.last_track;
        self.packet(TracePacket {
            track_descriptor: Some(TrackDescriptor { uuid, ..track }),
            ..TracePacket::default()
        })?;
        Ok(uuid)
    }

    pub fn value(&mut self, key: &str, value: Value) -> DebugAnnotation {
        DebugAnnotation { name_iid: self.keys.intern(key), value: Some(value) }
    }

    pub fn text(&mut self, key: &str, text: &str) -> DebugAnnotation {
        let value = Value::InternedString(self.values.intern(text));
        self.value(key, value)
    }

    /// With no end, it is an instant.
    pub fn slice(&mut self, name: &str, start_ns: u64, end_ns: Option<u64>, event: TrackEvent) -> io::Result<()> {
        let track_uuid = event.track_uuid;
        let r#type = end_ns.map_or(proto::INSTANT, |_| proto::SLICE_BEGIN);
        let name_iid = self.names.intern(name);
        self.event(start_ns, TrackEvent { r#type, name_iid, ..event })?;
        if let Some(end_ns) = end_ns {
            let end = TrackEvent { r#type: proto::SLICE_END, track_uuid, ..TrackEvent::default() };
            self.event(end_ns, end)?;
        }
        if self.names.bytes + self.keys.bytes + self.values.bytes > MOST_INTERNED_BYTES {
            (self.names, self.keys, self.values) = Default::default();
            self.is_fresh = true;
        }
        Ok(())
    }

    pub fn count(&mut self, track_uuid: Track, time_ns: u64, value: u64) -> io::Result<()> {
        let counter_value = Some(value.try_into().unwrap_or(i64::MAX));
        self.event(time_ns, TrackEvent { r#type: proto::COUNTER, track_uuid, counter_value, ..TrackEvent::default() })
    }

    fn event(&mut self, time_ns: u64, event: TrackEvent) -> io::Result<()> {
        let tables = [&mut self.names, &mut self.keys, &mut self.values];
        let new = tables.map(|strings| std::mem::take(&mut strings.new));
        let any_new = new.iter().any(|strings| !strings.is_empty());
        let [event_names, debug_annotation_names, debug_annotation_string_values] = new;
        self.packet(TracePacket {
            timestamp: Some(time_ns),
            track_event: Some(event),
            interned_data: any_new.then_some(InternedData {
                event_names,
                debug_annotation_names,
                debug_annotation_string_values,
            }),
            sequence_flags: proto::NEEDS_INCREMENTAL_STATE,
            ..TracePacket::default()
        })
    }

    fn packet(&mut self, mut packet: TracePacket) -> io::Result<()> {
        packet.trusted_packet_sequence_id = 1;
        if std::mem::take(&mut self.is_fresh) {
            packet.sequence_flags |= proto::INCREMENTAL_STATE_CLEARED;
        }
        self.buffer.clear();
        prost::encoding::message::encode(proto::PACKET_FIELD, &packet, &mut self.buffer);
        self.out.write_all(&self.buffer)
    }
}

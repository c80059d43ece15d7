"""usage: FILE  The slices and counters of a trace, read with Perfetto's published schema."""

import json
import sys
from collections import defaultdict
from pathlib import Path

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TracePacket, TrackEvent

trace = Trace.FromString(Path(sys.argv[1]).read_bytes())
whole = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == whole, "a field is not in the schema"

tracks, events, counters, interned = {}, [], defaultdict(list), None
for packet in trace.packet:
    assert packet.trusted_packet_sequence_id
    if packet.sequence_flags & TracePacket.SEQ_INCREMENTAL_STATE_CLEARED:
        interned = defaultdict(dict)
    for table, entries in packet.interned_data.ListFields():
        for entry in entries:
            text = entry.name if hasattr(entry, "name") else entry.str.decode()
            assert text not in interned[table.name].values(), f"{text} is interned twice"
            interned[table.name][entry.iid] = text
    if packet.HasField("track_descriptor"):
        tracks[packet.track_descriptor.uuid] = packet.track_descriptor
    if packet.track_event.type == TrackEvent.TYPE_COUNTER:
        track = tracks[packet.track_event.track_uuid]
        assert track.counter.unit == track.counter.UNIT_SIZE_BYTES
        counters[track.name].append(packet.track_event.counter_value)
    elif packet.HasField("track_event"):
        event, args = packet.track_event, {}
        for annotation in event.debug_annotations:
            kind = annotation.WhichOneof("value")
            value = getattr(annotation, kind)
            if kind == "string_value_iid":
                value = interned["debug_annotation_string_values"][value]
            args[interned["debug_annotation_names"][annotation.name_iid]] = value
        name = interned["event_names"][event.name_iid] if event.type != TrackEvent.TYPE_SLICE_END else None
        events.append((packet.timestamp, event, name, args))

processes = {track.process.pid: track.process.process_name for track in tracks.values() if track.HasField("process")}
slices, stacks, arrows = [], defaultdict(list), {}
# Perfetto sorts by time, and then pairs beginnings and ends track by track.
for time, event, name, args in sorted(events, key=lambda event: event[0]):
    track = tracks[event.track_uuid]
    if event.type == TrackEvent.TYPE_SLICE_END:
        begun = stacks[track.uuid].pop()
        begun["length"] = time - begun["start"]
        continue
    pid = track.thread.pid or tracks[track.parent_uuid or track.uuid].process.pid
    found = {"name": name, "start": time, "track": track.name, "process": processes[pid], "args": args}
    arrows.update(dict.fromkeys(event.flow_ids, found))
    for arrow in event.terminating_flow_ids:
        found["from"] = arrows.pop(arrow)
    if event.type == TrackEvent.TYPE_SLICE_BEGIN:
        stacks[track.uuid].append(found)
    slices.append(found)
assert not any(stacks.values()), "a slice has no end"
print(json.dumps({"pids": len(processes), "slices": slices, "counters": counters}))

//! Replays as the recorder stores them: a dictionary entry, patches, and one record a replay.

use cudatrace_trace::event::{Body, GraphLaunch, Stack, Wait};
use cudatrace_trace::format::record::{Config, Outcome, Patch, kind};
use cudatrace_trace::format::{BlockHeader, Encoder, Entry, GraphEntry, NodeEntry, NotePayload, Stamp, block};

use crate::model::*;

/// The device and the stack's number of each event in a recording of one chunk, which has three stacks and a
/// graph of two nodes. The first node is on device 1 and was captured under stack 2.
fn places(fill: impl FnOnce(&mut Encoder<Vec<u8>>)) -> Vec<(Option<u32>, Option<u32>)> {
    let node = |device, stack| NodeEntry {
        op: None,
        kernel: 1,
        grid: [1; 3],
        block: [1; 3],
        shared_bytes: 0,
        cluster: None,
        cooperative: false,
        args: None,
        enabled: true,
        hidden: false,
        device,
        stack,
    };
    let graph = Entry::Graph(GraphEntry { id: 1, nodes: vec![node(Some(1), Some(2)), node(None, None)] });
    let stacks = (1..=3).map(|id| Entry::Stack(Stack { id, ..Stack::default() }));
    let mut bytes = recording(&[]);
    bytes.extend(stacks.chain([graph]).flat_map(|entry| entry.to_block()));
    let mut chunk = Encoder::new(vec![0; 1024]);
    chunk.anchor(1, 1, 0, 1.0);
    fill(&mut chunk);
    bytes.extend(BlockHeader::new(block::SEALED).frame(chunk.records()));
    let place = |item: Item| match item {
        Item::Launch(launch) => (launch.device, launch.stack.as_ref().map(|stack| stack.id)),
        Item::Note(note) => (None, note.stack.map(|stack| stack.id)),
    };
    read(with_length(bytes)).unwrap().into_iter().map(place).collect()
}

#[test]
fn a_graph_s_kernel_has_its_node_s_device_and_its_capture_s_stack_even_once_patched() {
    for patched in [0, 1] {
        let found = places(|chunk| {
            if patched == 1 {
                chunk.plain(kind::GRAPH_PATCH, &Patch { graph: 1, node: 0, config: Config::default() }, &[]);
            }
            chunk.plain(kind::STACK, &1_u32, &[]);
            let launch = GraphLaunch { id: 1, graph: 1, replay: 1, kernels: 2, stream: 1, device: Some(0) };
            let open = chunk.note(0, Stamp::default(), &NotePayload::replay(&launch, 1, patched));
            chunk.finish(open, Outcome::new(0, None));
        });
        assert_eq!(found, [(None, Some(1)), (Some(1), Some(2)), (Some(0), Some(1))]);
    }
}

#[test]
fn the_stack_of_a_void_record_is_not_the_next_one_s() {
    let found = places(|chunk| {
        let wait = Body::Sync(Wait::default());
        chunk.plain(kind::STACK, &3_u32, &[]);
        let open = chunk.note(0, Stamp::default(), &NotePayload::of(&wait));
        chunk.void(open);
        chunk.note(0, Stamp::default(), &NotePayload::of(&wait));
    });
    assert_eq!(found, [(None, None)]);
}

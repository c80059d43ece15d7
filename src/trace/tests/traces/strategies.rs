//! Generates traces. Seeded, so that a failure repeats; `src/trace/fuzz` searches further.

use std::sync::Arc;

use cudatrace_trace::event::*;
use cudatrace_trace::format::record::{DIRECTIONS, MEMORIES};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::model::{Item, Launched};

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_time: 10_000,
        ..ProptestConfig::default()
    }
}

/// One process's events, in the order that they are read in.
pub fn items(most: usize) -> impl Strategy<Value = Vec<Item>> {
    let steps = || prop_oneof![8 => 1..3_u64, 1 => 1..1_u64 << 34];
    let events = vec(kernel(), 1..5).prop_flat_map(move |kernels| {
        let launch = select(kernels).prop_flat_map(launch).prop_map(Item::from);
        let item = prop_oneof![2 => launch, 1 => note().prop_map(Item::Note)];
        vec((item, 1..4_u32, steps(), steps()), 0..most)
    });
    events.prop_map(|events| {
        let (mut next_id, mut time_ns) = (1, 0);
        let placed = events.into_iter().map(|(mut item, tid, ids, ns)| {
            time_ns += ns;
            match &mut item {
                Item::Launch(launch) => {
                    (launch.id, launch.tid, launch.time_ns) = (next_id, tid, time_ns);
                    next_id += ids;
                }
                Item::Note(note) => {
                    (note.next_id, note.tid, note.time_ns) = (next_id, tid, time_ns);
                    if let Body::GraphLaunch(launch) = &mut note.body {
                        launch.id = next_id;
                        next_id += ids;
                    }
                }
            }
            item
        });
        placed.collect()
    })
}

fn text() -> impl Strategy<Value = String> {
    vec(any::<char>(), 0..8).prop_map(String::from_iter)
}

fn small() -> impl Strategy<Value = Option<u32>> {
    option::of(0..9_u32)
}

fn nonzero() -> impl Strategy<Value = Option<u64>> {
    option::of(1..=u64::MAX)
}

fn kernel() -> impl Strategy<Value = KernelFacts> {
    let sized = |symbol: &str, sizes: &[u32]| Just((Some(symbol.to_owned()), Some(sizes.to_vec())));
    let sizes = vec(prop_oneof![9 => 1..17_u32, 1 => 1..8000_u32], 0..4);
    let signature = prop_oneof![
        sized("_Z5saxpyifPfS_", &[4, 4, 8, 8]),
        sized("_Z4eachbdmc", &[1, 8, 8, 1]),
        (option::of(text()), option::of(sizes)),
    ];
    let numbers = (small(), small(), small(), small(), nonzero(), nonzero(), any::<Option<bool>>());
    (signature, option::of(text()), numbers).prop_map(|((symbol, sizes), object, numbers)| {
        let param = |(index, size): (u32, u32)| Param { offset: index * 8000, size };
        KernelFacts {
            symbol,
            object,
            layout: sizes.map(|sizes| Layout { from: ArgsFrom::Ptx, params: (0..).zip(sizes).map(param).collect() }),
            module: numbers.0,
            registers: numbers.1,
            static_shared_bytes: numbers.2,
            max_threads: numbers.3,
            host_fn: numbers.4,
            code_hash: numbers.5,
            architectures: Vec::new(),
            can_assert: numbers.6,
            param_types: Vec::new(),
        }
    })
}

/// A status too wide for its field takes the place of the call's length.
fn call() -> impl Strategy<Value = Call> {
    let outcome = prop_oneof![
        6 => (option::of(0..1_u64 << 47), select(vec![0, 0, 0, 1, 700, 65_533]).prop_map(Some)),
        1 => (Just(None), option::of(any::<i32>())),
    ];
    let api = prop_oneof![4 => Just("cuLaunchKernel".to_owned()), 1 => text()];
    (api, outcome).prop_map(|(api, (host_ns, status))| Call { api: api.into(), status, host_ns })
}

fn launch(kernel: KernelFacts) -> impl Strategy<Value = Launched> {
    let args = match kernel.layout.as_ref().map(Layout::packed_len) {
        None => Just(None).boxed(),
        // JSON cannot tell no arguments from no values for them.
        Some(0) => Just(Some(Vec::new())).boxed(),
        Some(len) => option::of(vec(any::<u8>(), 17))
            .prop_map(move |bytes| Some(bytes?.into_iter().cycle().take(len).collect()))
            .boxed(),
    };
    let shape = any::<(Dim3, Dim3, u64, Option<Dim3>, bool)>();
    let place = any::<(u32, u32, u64)>().prop_map(|(id, node, replay)| GraphPlace { id, node, replay });
    let sources = select(vec![TimeSource::Cupti, TimeSource::Events]);
    let span =
        (any::<[u64; 2]>(), sources).prop_map(|([start_ns, end_ns], source)| GpuSpan { start_ns, end_ns, source });
    let stack = (1..4_u32).prop_map(stack);
    let op = (1..4_u32).prop_map(operator);
    let extras = (option::of(place), option::of(span), option::of(stack), option::of(text()), option::of(op));
    let target = (any::<u32>(), small(), any::<bool>(), option::of(vec(buffer(), 0..3)));
    (call(), args, shape, target, extras).prop_map(move |(call, args, shape, target, extras)| Launched {
        api: call.api.to_string(),
        status: call.status,
        host_ns: call.host_ns,
        kernel: kernel.clone(),
        args,
        grid: shape.0,
        block: shape.1,
        shared_bytes: shape.2,
        cluster: shape.3,
        cooperative: shape.4,
        stream: target.0,
        device: target.1,
        captured: target.2,
        buffers: target.3,
        graph: extras.0,
        gpu: extras.1,
        stack: extras.2,
        op: extras.4,
        range: extras.3.map(Arc::from),
        ..Launched::default()
    })
}

fn buffer() -> impl Strategy<Value = Buffer> {
    let dtype = option::of(select(vec![Dtype(0), Dtype::HALF, Dtype::UNKNOWN]));
    let skipped = option::of(select(vec![Skipped::TooLarge, Skipped::Foreign, Skipped::Freed, Skipped::Unknown]));
    let side = || option::of((any::<u64>(), prop_oneof![Just([0; 8]), any::<[u32; 8]>()]));
    (any::<([u64; 2], u16, [bool; 4])>(), dtype, skipped, [side(), side()]).prop_map(
        |(plain, dtype, skipped, sides)| {
            let ([address, bytes], argument, [tensor, new, carried, read_only]) = plain;
            let [before, after] =
                sides.map(|side| side.map(|(hash, words)| Contents::of_words(hash, words, dtype.is_some())));
            Buffer { address, bytes, argument, tensor, dtype, new, carried, read_only, skipped, before, after }
        },
    )
}

fn stack(id: u32) -> Arc<Stack> {
    Arc::new(Stack {
        id,
        native: vec![NativeFrame { object: "/srv/app".to_owned(), build_id: None, address: u64::MAX - u64::from(id) }],
        python: vec![PythonFrame::default(); id as usize],
        forward: vec![PythonFrame { class: Some("Block".to_owned()), ..PythonFrame::default() }; id as usize - 1],
        python_missing: None,
    })
}

/// Each is inside the one before.
fn operator(id: u32) -> Arc<Operator> {
    let input = |index| (index != 1).then(|| TensorType { dtype: Dtype(5), shape: vec![u64::MAX; index] });
    Arc::new(Operator {
        id,
        name: format!("aten::op{id}").into(),
        parent: (id > 1).then(|| operator(id - 1)),
        inputs: (0..id as usize).map(input).collect(),
        forward: (id == 2).then(|| "aten::mm".into()),
    })
}

fn tensor() -> impl Strategy<Value = Alloc> {
    let dtype = option::of(select(vec![Dtype(0), Dtype(15), Dtype::UNKNOWN]));
    let totals = [option::of(0..u64::MAX), option::of(0..u64::MAX)];
    (any::<[u64; 2]>(), small(), dtype, option::of(vec(any::<u64>(), 0..7)), totals).prop_map(
        |([address, bytes], device, dtype, shape, [allocated_bytes, reserved_bytes])| {
            let place = Alloc { address, bytes, memory: Memory::Tensor, device, ..Alloc::default() };
            Alloc { dtype, shape, allocated_bytes, reserved_bytes, ..place }
        },
    )
}

fn collective() -> impl Strategy<Value = Collective> {
    let kinds = (0..12_u32, 0..14_u32, option::of(0..7_u32), option::of(any::<(bool, i32)>()));
    let graph = option::of((1..u32::MAX, any::<u32>(), any::<u64>()));
    let launches = (any::<u32>(), vec(0..64_u64, 0..3));
    (kinds, any::<([u64; 2], [u32; 3], [bool; 2])>(), nonzero(), small(), launches, graph).prop_map(
        |((operation, dtype, reduction, target), plain, sequence, group, (first, offsets), graph)| {
            let ([communicator, count], [rank, ranks, stream], [captured, in_progress]) = plain;
            Collective {
                operation: Operation::of_number(operation),
                communicator: CommunicatorId(communicator),
                dtype: ElementType::of_number(dtype),
                reduction: reduction.map(Reduction::of_number),
                root: target.filter(|it| it.0).map(|it| it.1),
                peer: target.filter(|it| !it.0).map(|it| it.1),
                launches: offsets.into_iter().map(|offset| u64::from(first) + offset).collect(),
                graph: graph.map(|(id, node, replay)| GraphPlace { id, node, replay }),
                sequence,
                rank,
                ranks,
                count,
                stream,
                group,
                captured,
                in_progress,
            }
        },
    )
}

fn note() -> impl Strategy<Value = Note> {
    let image = || {
        (small(), option::of(text()), vec(text(), 0..3)).prop_map(|(module, symbol, architectures)| Image {
            module,
            object: symbol.clone(),
            symbol,
            architectures,
        })
    };
    let copy = (select(&DIRECTIONS[..]), nonzero(), nonzero(), any::<(u64, u32, bool)>(), nonzero(), nonzero());
    let alloc = (select(&MEMORIES[..]), small(), small(), option::of(text()), any::<[u64; 2]>(), small());
    let wait = || {
        (small(), small(), any::<u64>(), small(), small())
            .prop_map(|(stream, device, before_id, event, context)| Wait { stream, device, before_id, event, context })
    };
    let used = || (small(), small(), small()).prop_map(|(event, stream, context)| EventUse { event, stream, context });
    let kinds = select(vec![
        StreamKind::Legacy,
        StreamKind::PerThread,
        StreamKind::Blocking,
        StreamKind::NonBlocking,
        StreamKind::Unknown,
    ]);
    let node = (vec(any::<u32>(), 0..3), nonzero()).prop_map(|(after, capture)| NodeEdges { after, capture });
    let body = prop_oneof![
        image().prop_map(Body::Load),
        image().prop_map(Body::Error),
        (copy, nonzero(), nonzero(), option::of(buffer())).prop_map(|(copy, number, end_ns, buffer)| {
            let buffer = buffer.filter(|_| number.is_some());
            let (direction, from, to, (bytes, stream, blocking), from_span, to_span) = copy;
            let gpu = end_ns.map(|end_ns| GpuSpan { start_ns: end_ns / 2, end_ns, source: TimeSource::Cupti });
            Body::Copy(Transfer {
                direction,
                bytes,
                from,
                to,
                stream,
                blocking,
                from_span,
                to_span,
                number,
                gpu,
                buffer,
            })
        }),
        alloc.prop_map(|(memory, device, stream, name, [address, bytes], context)| {
            Body::Alloc(Alloc { address, bytes, memory, device, stream, name, context, ..Alloc::default() })
        }),
        tensor().prop_map(Body::Alloc),
        collective().prop_map(Body::Collective),
        (any::<u32>(), select(vec![Edge::Start, Edge::End]))
            .prop_map(|(group, edge)| Body::Group(Group { group, edge })),
        (any::<u64>(), nonzero(), small(), any::<bool>())
            .prop_map(|(address, bytes, stream, tensor)| { Body::Free(Free { address, bytes, stream, tensor }) }),
        wait().prop_map(Body::Sync),
        wait().prop_map(Body::Query),
        used().prop_map(Body::EventRecord),
        used().prop_map(Body::StreamWait),
        (any::<u32>(), small(), small(), kinds)
            .prop_map(|(stream, device, context, kind)| { Body::Stream(Stream { stream, device, context, kind }) }),
        (any::<u32>(), select(vec![Edge::Start, Edge::End]))
            .prop_map(|(stream, edge)| Body::StreamCapture(StreamCapture { stream, edge })),
        (small(), small()).prop_map(|(context, device)| Body::ContextEnd(ContextEnd { context, device })),
        (any::<u32>(), vec(node, 0..3)).prop_map(|(graph, nodes)| Body::Graph(Graph { graph, nodes })),
        (any::<[u32; 3]>(), any::<u64>(), small()).prop_map(|([graph, kernels, stream], replay, device)| {
            Body::GraphLaunch(GraphLaunch { id: 0, graph, replay, kernels, stream, device })
        }),
        // A start would label the launches after it; `folding` tests that.
        (any::<u64>(), text(), any::<bool>()).prop_map(|(range, name, thread)| {
            Body::Range(Range { range, name: name.into(), edge: Edge::End, thread })
        }),
        (nonzero(), text()).prop_map(|(count, reason)| { Body::Loss(Loss { kind: LossKind::Unseen, count, reason }) }),
        (option::of(text()), small())
            .prop_map(|(model, max_threads)| { Body::Device(Device { model, max_threads, ..Device::default() }) }),
    ];
    let site = option::of((1..4_u32).prop_map(stack));
    let op = option::of((1..4_u32).prop_map(operator));
    (body, option::of(call()), site, op).prop_map(|(body, call, stack, op)| Note {
        call,
        stack,
        op,
        ..Note::bare(body)
    })
}

//! A reader of an excerpt is given just what a reader of the whole is, for all that it is promised.

use std::ops::RangeInclusive;

use cudatrace_trace::event::*;
use cudatrace_trace::format::record::{self, Config, Outcome, Patch, config, kind};
use cudatrace_trace::format::{
    BlockHeader, Encoder, Entry, FileHeader, GraphEntry, NodeEntry, NotePayload, Stamp, block, flag, scan,
};
use cudatrace_trace::read::{Selection, Trace};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use zerocopy::IntoBytes;

use crate::model::*;
use crate::samples::sample;
use crate::strategies::seeded;

const NODES: u32 = 3;

/// A launch's id, or a note's `next_id`; the time; and whether it is kept wherever it is and before an excerpt.
fn place(item: &Item) -> (LaunchId, u64, [bool; 2]) {
    match item {
        Item::Launch(launch) => (launch.id, launch.time_ns, [false, launch.captured]),
        Item::Note(note) => {
            let is_history =
                matches!(note.body, Body::Alloc(_) | Body::Free(_) | Body::Range(_) | Body::GraphLaunch(_));
            (note.next_id, note.time_ns, [matches!(note.body, Body::Loss(_) | Body::Device(_)), is_history])
        }
    }
}

/// Holds the events around `ids` and between two times against the whole. Returns how many were left out.
fn left_out(bytes: &[u8], ids: &[RangeInclusive<LaunchId>], [since_ns, until_ns]: [Option<u64>; 2]) -> usize {
    let (file, all) = (stored(bytes), Selection::default());
    let whole = read_path(file.path(), &all).unwrap();
    let source = Trace::open(file.path(), &all).unwrap().sources.remove(0);
    let Some(survey) = source.survey(usize::MAX).unwrap() else {
        assert!(losses(&whole).iter().any(|loss| loss.kind == LossKind::Damaged));
        return 0;
    };
    let excerpt = survey.excerpt(ids, &Selection { since_ns, until_ns, ..all.clone() });
    let mut events = source.events_around(&survey, excerpt, &all);
    let found = Vec::from_iter(std::iter::from_fn(|| events.next(Item::of)));

    let is_wanted = |item: &Item| {
        let (id, ns, _) = place(item);
        (ids.is_empty() || ids.iter().any(|span| span.contains(&id)))
            && (since_ns.unwrap_or(0)..=until_ns.unwrap_or(u64::MAX)).contains(&ns)
    };
    let end = whole.iter().rposition(is_wanted).unwrap_or(0);
    // Outside the excerpt, a launch may lack its results and its range.
    let bare = |item: &Item| match item {
        Item::Launch(it) if !is_wanted(item) => Launched { gpu: None, buffers: None, range: None, ..it.clone() }.into(),
        Item::Note(it @ Note { body: Body::Copy(_), .. }) if !is_wanted(item) => {
            Item::Note(Note { body: Body::Copy(Transfer::default()), ..it.clone() })
        }
        _ => item.clone(),
    };
    let mut rest = found.iter().map(bare).peekable();
    for (at, item) in whole.iter().enumerate() {
        let (_, _, [always, before]) = place(item);
        let is_given = rest.next_if_eq(&bare(item)).is_some();
        assert!(is_given || !(always || is_wanted(item) || before && at < end), "{item:?}\nnot {:?}", rest.peek());
    }
    assert_eq!(rest.next(), None);
    assert!(launches(&whole).iter().all(|launch| launch.id <= survey.last_id()));
    whole.len() - found.len()
}

/// One thread's chunks, or those of the results that come later.
struct Lane {
    header: BlockHeader,
    chunk: Encoder<Vec<u8>>,
    anchor: Option<(LaunchId, u64)>,
}

/// Writes as the recorder does, with clocks that disagree, but seals a chunk whenever it is told to.
struct Job {
    bytes: Vec<u8>,
    lanes: [Lane; 4],
    next_id: LaunchId,
    now_ns: u64,
}

impl Job {
    const TIMES: usize = 3;

    fn new(is_ring: bool) -> Self {
        let mut process = process();
        process.modes.keep = is_ring.then_some(1 << 20);
        let shape = Launched::numbered(0);
        let node = |_| NodeEntry {
            kernel: 1,
            grid: shape.grid,
            block: shape.block,
            shared_bytes: 0,
            cluster: None,
            cooperative: false,
            args: None,
            enabled: true,
            hidden: false,
            device: None,
            stack: None,
            op: None,
        };
        let entries = [
            Entry::Process(process),
            Entry::Kernel { id: 1, facts: shape.kernel.clone() },
            Entry::Stack(Stack { id: 1, ..Stack::default() }),
            Entry::Graph(GraphEntry { id: 1, nodes: (0..NODES).map(node).collect() }),
        ];
        let mut bytes = FileHeader::default().as_bytes().to_vec();
        bytes.extend(entries.iter().flat_map(Entry::to_block));
        let lanes = [0, 0, 0, flag::TIMES].map(|flags| BlockHeader { flags, ..BlockHeader::new(block::SEALED) });
        let lane = |at: usize| Lane {
            header: BlockHeader { lane: at as u32, first_id: u64::MAX, ..lanes[at] },
            chunk: Encoder::new(vec![0; 1 << 20]),
            anchor: None,
        };
        Self { bytes, lanes: std::array::from_fn(lane), next_id: 1, now_ns: 20_000 }
    }

    fn stamp(&mut self, thread: usize, random: u8) -> Stamp {
        let lane = &mut self.lanes[thread];
        self.now_ns += u64::from(random) * 8;
        if lane.anchor.is_none() {
            // Slot 1 is captured in some chunks and not in others.
            for slot in 0..2 {
                let flags = config::VALUES | if slot == 1 && random.is_multiple_of(2) { config::CAPTURED } else { 0 };
                let config = Config { kernel: 1, flags, grid: [random.into(); 3], ..Config::default() };
                lane.chunk.plain(kind::SHAPE, &record::Shape { slot, config, ..Default::default() }, &[]);
            }
        }
        let (id, ns) = lane.anchor.filter(|_| !random.is_multiple_of(31)).unwrap_or_else(|| {
            lane.chunk.anchor(thread as u32, self.next_id, self.now_ns - u64::from(random) * 50, 0.5);
            (self.next_id, self.now_ns)
        });
        lane.anchor = Some((id, ns));
        if random.is_multiple_of(5) {
            lane.chunk.plain(kind::STACK, &1_u32, &[]);
        }
        Stamp { id_offset: (self.next_id - id) as u16, ticks: (2 * (self.now_ns - ns)) as u32 }
    }

    fn note(&mut self, thread: usize, random: u8, payload: &NotePayload<'_>) {
        let stamp = self.stamp(thread, random);
        let chunk = &mut self.lanes[thread].chunk;
        let open = chunk.note(0, stamp, payload);
        chunk.finish(open, Outcome::new(0, None));
    }

    fn launch(&mut self, thread: usize, slot: u16, random: u8) {
        let stamp = self.stamp(thread, random);
        let chunk = &mut self.lanes[thread].chunk;
        let (open, args) = chunk.timed(kind::LAUNCH, slot, stamp, 4);
        args.fill(random);
        chunk.finish(open, Outcome::new(0, Some(9)));
        self.end_launch(random);
    }

    fn end_launch(&mut self, random: u8) {
        let (id, span) = (self.next_id, self.span());
        self.results().gpu_time(id, span);
        if random.is_multiple_of(7) {
            self.scan(None);
        }
        self.next_id += 1;
    }

    fn span(&self) -> GpuSpan {
        GpuSpan { start_ns: self.now_ns, end_ns: self.now_ns + 5, source: TimeSource::Cupti }
    }

    fn results(&mut self) -> &mut Encoder<Vec<u8>> {
        let lane = &mut self.lanes[Self::TIMES];
        lane.header.first_id = lane.header.first_id.min(self.next_id);
        &mut lane.chunk
    }

    fn scan(&mut self, copy: Option<u64>) {
        let (mut stored, buffers) = (Vec::new(), vec![Buffer { address: self.now_ns, ..Buffer::default() }]);
        scan::encode(&Scan { id: self.next_id, copy, buffers }, &mut stored);
        self.results().plain(kind::SCAN, &(), &stored);
    }

    fn seal(&mut self, lane: usize, is_lost: bool) {
        let Lane { header, chunk, anchor } = &mut self.lanes[lane];
        if chunk.used() > 0 {
            self.bytes.extend(header.frame(chunk.records()).into_iter().filter(|_| !is_lost));
            (header.sequence, header.first_id, *anchor) = (header.sequence + 1, u64::MAX, None);
            header.flags &= flag::TIMES;
            chunk.clear();
        }
    }

    fn act(&mut self, (thread, action, random): (usize, u8, u8)) {
        let number = u64::from(random % 4);
        let range = |edge| Body::Range(Range { range: number, name: number.to_string().into(), edge, thread: true });
        let body = match action {
            0 => range(Edge::Start),
            1 => range(Edge::End),
            2 => Body::Alloc(Alloc { address: self.now_ns, bytes: 8, ..Alloc::default() }),
            3 => Body::Free(Free { address: self.now_ns, ..Free::default() }),
            4 => Body::Sync(Wait::default()),
            5 if number == 0 => Body::Loss(Loss { kind: LossKind::Unseen, count: Some(1), reason: String::new() }),
            5 => Body::Load(Image::default()),
            6 => {
                let (copy, from_id, span) = (self.now_ns, self.next_id, self.span());
                self.results().copy_time(&CopyTime { copy, from_id, span });
                self.scan(Some(copy));
                self.launch(thread, 0, random | 1);
                Body::Copy(Transfer { number: Some(copy), ..Transfer::default() })
            }
            7 => return self.replay(thread, random),
            8 => return self.launch(thread, 1, random),
            9 => {
                let note = Note { time_ns: 1, ..Note::bare(range(Edge::Start)) };
                self.lanes[thread].header.flags |= flag::CHECKPOINT;
                return self.note(thread, random, &NotePayload::checkpoint(&note, self.now_ns));
            }
            10..14 => return self.seal(thread, random < 4),
            14..17 => return self.seal(Self::TIMES, false),
            _ => return (0..=random % 16).for_each(|at| self.launch(thread, 0, random.wrapping_mul(at) | 1)),
        };
        self.note(thread, random, &NotePayload::of(&body));
    }

    /// A lane's first replay may have no patch before it, which is a loss.
    fn replay(&mut self, thread: usize, random: u8) {
        if random.is_multiple_of(2) {
            let patch = Patch { graph: 1, node: 1, config: Config { grid: [random.into(); 3], ..Config::default() } };
            self.lanes[thread].chunk.plain(kind::GRAPH_PATCH, &patch, &[]);
        }
        let launch = GraphLaunch { id: self.next_id, graph: 1, replay: 1, kernels: NODES, stream: 1, device: None };
        self.note(thread, random, &NotePayload::replay(&launch, 1, 1));
        self.next_id += 1;
        (0..NODES).for_each(|_| self.end_launch(random));
    }

    fn finish(mut self, evicted_id: Option<LaunchId>) -> Vec<u8> {
        (0..self.lanes.len()).for_each(|lane| self.seal(lane, false));
        let (length, evicted_id) = (self.bytes.len() as u64, evicted_id.unwrap_or(0));
        let header = FileHeader { length, evicted_id, evicted_ns: 1000 * evicted_id, ..FileHeader::default() };
        header.write_to_prefix(&mut self.bytes).unwrap();
        self.bytes
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn an_excerpt_is_as_in_the_whole(
        actions in vec((prop_oneof![4 => Just(0), 1 => 1..3_usize], 0..40_u8, any::<u8>()), 0..300),
        ids in vec((0..1000_u64, 0..30_u64), 0..3),
        times in [option::of(0..600_000_u64), option::of(0..1_200_000_u64)],
        evicted_id in option::weighted(0.3, 1..300_u64),
        damage in option::weighted(0.1, any::<prop::sample::Index>()),
    ) {
        let mut job = Job::new(evicted_id.is_some());
        let start = job.bytes.len();
        actions.into_iter().for_each(|action| job.act(action));
        let mut bytes = job.finish(evicted_id);
        if let Some(at) = damage.filter(|_| bytes.len() > start) {
            let at = start + at.index(bytes.len() - start);
            bytes[at] ^= 1;
        }
        left_out(&bytes, &Vec::from_iter(ids.into_iter().map(|(id, more)| id..=id + more)), times);
    }
}

#[test]
fn most_of_a_long_recording_is_left_out_compacted_or_not() {
    let mut job = Job::new(false);
    // Void records make it long enough for several compacted chunks, and cost no time to compare.
    for at in 0..30_000_u32 {
        job.launch(0, 0, at as u8 | 1);
        job.lanes[0].chunk.plain(kind::VOID, &[0_u8; 200], &[]);
        if at % 200 == 199 {
            [(at / 200 % 10) as u8, 13, 14].into_iter().for_each(|action| job.act((0, action, 6)));
        }
    }
    let (end_ns, raw) = (job.now_ns, job.finish(None));
    for bytes in [compacted(&raw), raw] {
        assert!(left_out(&bytes, &[15_000..=15_001], [None; 2]) > 15_000);
        assert!(left_out(&bytes, &[], [None, Some(end_ns / 10)]) > 15_000);
        assert!(left_out(&bytes, &[], [Some(end_ns / 10 * 9), None]) > 15_000);
    }
}

#[test]
fn so_it_is_in_recordings_of_the_first_release() {
    for name in ["v1.ctrace", "v1-compacted.ctrace"] {
        let bytes = std::fs::read(sample(name)).unwrap();
        let sum: usize = (0..20).map(|id| left_out(&bytes, &[id..=id], [None; 2])).sum();
        assert!(sum > 0, "{name}");
    }
}

//! Events as plain values that can be compared, and the ways between them and files.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use cudatrace_trace::event::*;
use cudatrace_trace::format::FileHeader;
use cudatrace_trace::json::Renderer;
use cudatrace_trace::read::{Error, Selection, Trace};
use cudatrace_trace::write::Writer;
use tempfile::NamedTempFile;
use zerocopy::IntoBytes;

#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    Launch(Launched),
    Note(Note),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Launched {
    pub id: LaunchId,
    pub tid: u32,
    pub time_ns: u64,
    pub host_ns: Option<u64>,
    pub api: String,
    pub status: Option<i32>,
    pub kernel: KernelFacts,
    pub grid: Dim3,
    pub block: Dim3,
    pub shared_bytes: u64,
    pub cluster: Option<Dim3>,
    pub cooperative: bool,
    pub stream: u32,
    pub device: Option<u32>,
    pub captured: bool,
    pub args: Option<Vec<u8>>,
    pub graph: Option<GraphPlace>,
    pub gpu: Option<GpuSpan>,
    pub stack: Option<Arc<Stack>>,
    pub op: Option<Arc<Operator>>,
    pub range: Option<Arc<str>>,
    pub buffers: Option<Vec<Buffer>>,
}

impl Launched {
    /// `scale(int)`, given its own id, at that many microseconds.
    pub fn numbered(id: LaunchId) -> Self {
        Self {
            id,
            tid: 1,
            time_ns: id * 1000,
            api: "cuLaunchKernel".to_owned(),
            status: Some(0),
            kernel: KernelFacts {
                symbol: Some("_Z5scalei".to_owned()),
                layout: Some(Layout { from: ArgsFrom::Cubin, params: vec![Param { offset: 0, size: 4 }] }),
                ..KernelFacts::default()
            },
            grid: [8, 1, 1],
            block: [32, 1, 1],
            stream: 1,
            args: Some((id as u32).to_le_bytes().into()),
            ..Self::default()
        }
    }
}

impl From<Launched> for Item {
    fn from(launch: Launched) -> Self {
        Self::Launch(launch)
    }
}

impl Item {
    pub fn of(event: Event<'_>) -> Self {
        let launch = match event {
            Event::Note(note) => return Self::Note(note.clone()),
            Event::Launch(launch) => launch,
        };
        Self::from(Launched {
            id: launch.id,
            tid: launch.tid,
            time_ns: launch.time_ns,
            host_ns: launch.host_ns,
            api: launch.api.to_owned(),
            status: launch.status,
            kernel: launch.kernel().facts.clone(),
            grid: launch.shape.grid,
            block: launch.shape.block,
            shared_bytes: launch.shape.shared_bytes,
            cluster: launch.shape.cluster,
            cooperative: launch.shape.cooperative,
            stream: launch.stream,
            device: launch.device,
            captured: launch.captured,
            args: launch.args.map(Vec::from),
            graph: launch.graph,
            gpu: launch.gpu,
            stack: launch.stack.cloned(),
            op: launch.op.cloned(),
            range: launch.range.cloned(),
            buffers: launch.buffers.map(Vec::from),
        })
    }

    pub fn with<T>(&self, visit: impl FnOnce(Event<'_>) -> T) -> T {
        let own = match self {
            Self::Note(note) => return visit(Event::Note(note)),
            Self::Launch(own) => own,
        };
        let shape = Shape {
            kernel: Arc::new(Kernel::new(0, own.kernel.clone())),
            grid: own.grid,
            block: own.block,
            shared_bytes: own.shared_bytes,
            cluster: own.cluster,
            cooperative: own.cooperative,
        };
        visit(Event::Launch(&Launch {
            tid: own.tid,
            time_ns: own.time_ns,
            host_ns: own.host_ns,
            status: own.status,
            stream: own.stream,
            device: own.device,
            captured: own.captured,
            args: own.args.as_deref(),
            graph: own.graph,
            gpu: own.gpu,
            stack: own.stack.as_ref(),
            op: own.op.as_ref(),
            range: own.range.as_ref(),
            buffers: own.buffers.as_deref(),
            ..Launch::new(own.id, &own.api, &shape)
        }))
    }
}

pub fn numbered(ids: impl IntoIterator<Item = LaunchId>) -> Vec<Item> {
    let launches = ids.into_iter().map(Launched::numbered);
    launches.map(Item::from).collect()
}

pub fn launches(items: &[Item]) -> Vec<&Launched> {
    let launches = items.iter().filter_map(|item| match item {
        Item::Launch(launch) => Some(launch),
        Item::Note(_) => None,
    });
    launches.collect()
}

pub fn ids(items: &[Item]) -> Vec<LaunchId> {
    launches(items).iter().map(|launch| launch.id).collect()
}

pub fn losses(items: &[Item]) -> Vec<&Loss> {
    let losses = items.iter().filter_map(|item| match item {
        Item::Note(Note { body: Body::Loss(loss), .. }) => Some(loss),
        _ => None,
    });
    losses.collect()
}

pub fn process() -> Process {
    Process {
        key: "node7-4242-9f3a".to_owned(),
        pid: 4242,
        host: "node7".to_owned(),
        argv: vec!["./app".to_owned()],
        start_unix_ns: 1_700_000_000_123_456_789,
        ..Process::default()
    }
}

/// A process's file, with its length in the header as the recorder keeps it.
pub fn recording(items: &[Item]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), &process()).unwrap();
    for item in items {
        let written = item.with(|event| match event {
            Event::Launch(launch) => writer.launch(launch),
            Event::Note(note) => writer.note(note),
        });
        written.unwrap();
    }
    with_length(writer.finish().unwrap())
}

pub fn with_length(mut bytes: Vec<u8>) -> Vec<u8> {
    let header = FileHeader { length: bytes.len() as u64, ..FileHeader::default() };
    header.write_to_prefix(&mut bytes).unwrap();
    bytes
}

pub fn log(items: &[Item]) -> String {
    let (mut text, renderer) = (String::new(), Renderer::new(&process()));
    Renderer::process(&mut text, &process());
    for item in items {
        let op = item.with(|event| event.op().cloned());
        for operator in Vec::from_iter(op.iter().flat_map(|op| op.outwards())).into_iter().rev() {
            renderer.note(&mut text, &Note::bare(Body::Operator(operator.clone())));
        }
        if let Some(stack) = item.with(|event| event.stack().cloned()) {
            renderer.note(&mut text, &Note::bare(Body::Stack(Stack::clone(&stack))));
        }
        item.with(|event| renderer.event(&mut text, event));
    }
    text
}

pub fn stored(bytes: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

pub fn compacted(bytes: &[u8]) -> Vec<u8> {
    let file = stored(bytes);
    cudatrace_trace::amend::compact(file.path()).unwrap();
    fs::read(file).unwrap()
}

pub fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<Item>, Error> {
    read_path(stored(bytes).path(), &Selection::default())
}

pub fn read_path(path: &Path, selection: &Selection) -> Result<Vec<Item>, Error> {
    let mut items = Vec::new();
    for source in Trace::open(path, selection)?.sources {
        let mut events = source.events(selection)?;
        items.extend(std::iter::from_fn(|| events.next(Item::of)));
    }
    Ok(items)
}

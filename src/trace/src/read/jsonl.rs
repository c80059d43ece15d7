//! Converts a JSON Lines log into blocks in a temporary file, so that one reader serves both forms
//! and a bad line is found before any result is printed.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::path::Path;
use std::sync::Arc;

use serde::de::IgnoredAny;

use super::index::{Index, read_block_header};
use super::{Cause, Source, spool};
use crate::event::{
    Body, Kernel, KernelFacts, Launch, LaunchId, Loss, LossKind, Note, Operator, Process, Shape, Stack,
};
use crate::json::{Line, Parsed, ParsedLaunch, parse_line};
use crate::write::Writer;

const MAX_LINE_LEN: usize = 16 << 20;
/// With a byte-order mark and CRLF.
const MAX_RAW_LEN: usize = MAX_LINE_LEN + 5;
/// Threads write their lines out of order; this much of the log is put in order at a time.
const BATCH_LEN: usize = 16 << 20;

pub(super) fn import(path: &Path, mut input: impl BufRead) -> Result<Vec<Source>, Cause> {
    if matches!(input.fill_buf()?, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        return Err(Cause::Line { line: 1, reason: "the file is in UTF-16; save it as UTF-8".to_owned() });
    }
    let mut log = Log { spool: Arc::new(spool::create()?), processes: Vec::new(), places: HashMap::new(), last: 0 };
    let (mut raw, mut batch_len) = (Vec::new(), 0);
    // An unfinished line is forgiven only if nothing follows it.
    let mut unfinished: Option<(Cause, u64, Vec<u8>)> = None;
    for line in 1.. {
        raw.clear();
        let mut limited = input.by_ref().take(MAX_RAW_LEN as u64 + 1);
        if limited.read_until(b'\n', &mut raw)? == 0 {
            break;
        }
        let mut text = content(&raw);
        let bad = |reason: String| Cause::Line { line, reason };
        if text.is_empty() && raw.len() <= MAX_RAW_LEN {
            continue;
        } else if let Some((cause, ..)) = unfinished {
            return Err(cause);
        } else if matches!(text, [b'['] | [b'[', b'{', ..]) {
            return Err(bad("this is a JSON array; `jq -c '.[]'` gives one object a line".to_owned()));
        } else if log.processes.is_empty() && !text.starts_with(b"{") {
            let is_text = matches!(text, [b'#' | b'+', b'0'..=b'9', ..]);
            return Err(if is_text { Cause::TextLog } else { Cause::NotATrace });
        } else if text.len() > MAX_LINE_LEN || raw.len() > MAX_RAW_LEN {
            return Err(bad("it is longer than 16 MiB".to_owned()));
        }
        batch_len += text.len();
        let parsed = parse_line(text).or_else(|error| {
            let (cuts, last) = split_joined(text).ok_or(error)?;
            for cut in cuts {
                log.add_cut(cut, format!("line {line} begins with another that is cut off"));
            }
            text = last;
            parse_line(last)
        });
        match parsed {
            Ok(parsed) => parsed.into_iter().for_each(|parsed| log.add(parsed)),
            Err(_) if is_unfinished(text) => {
                let cause = bad("the object is not finished; each must be on one line (with jq, use -c)".to_owned());
                unfinished = Some((cause, line, text.to_vec()));
            }
            Err(error) => {
                return Err(bad(error.to_string().replace(" at line 1 column ", " at column ")));
            }
        }
        if batch_len >= BATCH_LEN {
            batch_len = 0;
            log.write_batch()?;
        }
    }
    match unfinished {
        Some((cause, ..)) if log.processes.is_empty() => return Err(cause),
        Some((_, line, cut)) => log.add_cut(&cut, format!("the log's last line, line {line}, is cut off")),
        None => {}
    }
    log.write_batch()?;
    let into_source = |process: ProcessLog| {
        let mut index = process.writer.finish()?.0;
        index.sort();
        Ok(Source::imported(path, process.process, index))
    };
    log.processes.into_iter().map(into_source).collect()
}

/// A line without what editors put around it, or the zeros that a crashed machine leaves after it.
fn content(raw: &[u8]) -> &[u8] {
    let raw = raw.strip_prefix("\u{feff}".as_bytes()).unwrap_or(raw);
    let len = raw.iter().rposition(|&byte| byte != 0).map_or(0, |at| at + 1);
    raw[..len].trim_ascii()
}

/// Whether `text` is the beginning of some JSON.
fn is_unfinished(text: &[u8]) -> bool {
    let ends_early = |text: &[u8]| serde_json::from_slice::<IgnoredAny>(text).is_err_and(|error| error.is_eof());
    // The parser calls a number that stops after `.`, `e` or a sign invalid, not unfinished.
    ends_early(text) || ends_early(&[text, b"0"].concat())
}

/// A process that is killed in mid-line leaves the next writer's line joined to its own, and that
/// one may be cut too. Gives the earlier lines, and the last.
fn split_joined(mut text: &[u8]) -> Option<(Vec<&[u8]>, &[u8])> {
    const OPENING: &[u8] = br#"{"type":""#;
    let begins_line = |part: &[u8]| part.starts_with(b"{") && (is_unfinished(part) || parse_line(part).is_ok());
    let mut cuts = Vec::new();
    while let Some(at) = text[1..].windows(OPENING.len()).position(|bytes| bytes == OPENING) {
        let cut;
        (cut, text) = text.split_at(1 + at);
        cuts.push(begins_line(cut).then_some(cut)?);
    }
    begins_line(text).then_some((cuts, text))
}

struct Log {
    spool: Arc<File>,
    processes: Vec<ProcessLog>,
    places: HashMap<String, usize>,
    /// The place of the process that wrote last.
    last: usize,
}

impl Log {
    fn add(&mut self, line: Line) {
        self.last = *self.places.entry(line.process).or_insert_with_key(|key| {
            self.processes.push(ProcessLog {
                process: Process { key: key.clone(), pid: line.pid, ..Process::default() },
                writer: Writer::of_blocks(Spool(Index::empty(self.spool.clone()), self.spool.clone())),
                kernels: HashMap::new(),
                stacks: HashMap::new(),
                operators: HashMap::new(),
                paths: HashMap::new(),
                batch: Vec::new(),
                next_id: 1,
            });
            self.processes.len() - 1
        });
        self.processes[self.last].add(line.parsed);
    }

    /// Counts a cut line against the process that it names, or else the one that wrote last.
    fn add_cut(&mut self, cut: &[u8], reason: String) {
        if let Ok(whole) = parse_line(cut) {
            // Only its newline is missing.
            return whole.into_iter().for_each(|whole| self.add(whole));
        }
        let cut = String::from_utf8_lossy(cut);
        let named = self.processes.iter().position(|log| cut.contains(&format!(r#""process":"{}""#, log.process.key)));
        if let Some(process) = self.processes.get_mut(named.unwrap_or(self.last)) {
            let loss = Body::Loss(Loss { kind: LossKind::Damaged, count: Some(1), reason });
            process.add(Parsed::Note(Box::new(Note { next_id: process.next_id, ..Note::bare(loss) })));
        }
    }

    fn write_batch(&mut self) -> io::Result<()> {
        self.processes.iter_mut().try_for_each(ProcessLog::write_batch)
    }
}

struct ProcessLog {
    process: Process,
    writer: Writer<Spool>,
    kernels: HashMap<KernelFacts, Arc<Kernel>>,
    stacks: HashMap<u32, Arc<Stack>>,
    operators: HashMap<u32, Arc<Operator>>,
    /// By parent and name, the operators of launches whose `operator` lines were left out of the log.
    paths: HashMap<(Option<u32>, Arc<str>), Arc<Operator>>,
    batch: Vec<((LaunchId, bool, u64), Parsed)>,
    next_id: LaunchId,
}

impl ProcessLog {
    fn add(&mut self, mut parsed: Parsed) {
        let order = match &mut parsed {
            Parsed::Process(process) => return self.process = std::mem::take(process),
            Parsed::Launch(launch) => (launch.fields.id, true, launch.fields.time_ns),
            Parsed::Note(note) => match &mut note.body {
                Body::Stack(stack) => {
                    return drop(self.stacks.insert(stack.id, Arc::new(std::mem::take(stack))));
                }
                Body::Operator(operator) => {
                    let operator = std::mem::take(operator).resolved(|id| self.operators.get(&id).cloned());
                    return drop(self.operators.insert(operator.id, Arc::new(operator)));
                }
                Body::GraphLaunch(launch) => (launch.id, true, note.time_ns),
                _ => {
                    // A line that does not say where it fell, fell where it stands.
                    note.next_id = if note.next_id == 0 && !matches!(note.body, Body::End | Body::CommandEnd(_)) {
                        self.next_id
                    } else {
                        note.next_id
                    };
                    (note.next_id, false, note.time_ns)
                }
            },
        };
        if order.1 {
            self.next_id = self.next_id.max(order.0.saturating_add(1));
        }
        self.batch.push((order, parsed));
    }

    fn write_batch(&mut self) -> io::Result<()> {
        self.batch.sort_by_key(|(order, _)| *order);
        for (_, parsed) in std::mem::take(&mut self.batch) {
            match parsed {
                Parsed::Launch(launch) => self.write_launch(*launch)?,
                Parsed::Note(mut note) => {
                    note.stack = note.stack.and_then(|stack| self.stacks.get(&stack.id).cloned());
                    note.op = note.op.and_then(|op| self.operators.get(&op.id).cloned());
                    self.writer.note(&note)?;
                }
                Parsed::Process(_) => {}
            }
        }
        self.writer.flush()
    }

    /// The innermost of operators that are known by their names alone.
    fn operator_of_path(&mut self, names: &[Arc<str>]) -> Option<Arc<Operator>> {
        names.iter().take(Operator::MAX_DEPTH).fold(None, |parent: Option<Arc<Operator>>, name| {
            let (key, id) = ((parent.as_ref().map(|it| it.id), name.clone()), u32::MAX - self.paths.len() as u32);
            let new = || Arc::new(Operator { id, name: name.clone(), parent, ..Operator::default() });
            Some(self.paths.entry(key).or_insert_with(new).clone())
        })
    }

    fn write_launch(&mut self, ParsedLaunch { fields, captured, kernel, args, gpu }: ParsedLaunch) -> io::Result<()> {
        let op =
            fields.op.and_then(|id| self.operators.get(&id).cloned()).or_else(|| self.operator_of_path(&fields.ops));
        let kernel = self.kernels.entry(kernel).or_insert_with_key(|facts| Arc::new(Kernel::new(0, facts.clone())));
        let shape = Shape {
            kernel: kernel.clone(),
            grid: fields.grid,
            block: fields.block,
            shared_bytes: fields.shared_bytes,
            cluster: fields.cluster,
            cooperative: fields.cooperative.unwrap_or(false),
        };
        self.writer.launch(&Launch {
            id: fields.id,
            tid: fields.tid,
            time_ns: fields.time_ns,
            host_ns: fields.host_ns,
            api: &fields.api,
            status: fields.status,
            shape: &shape,
            stream: fields.stream,
            device: fields.device,
            captured,
            args: args.as_deref(),
            graph: fields.graph,
            gpu,
            stack: fields.stack.and_then(|id| self.stacks.get(&id)),
            op: op.as_ref(),
            range: fields.range.as_ref(),
            buffers: fields.buffers.as_deref(),
        })
    }
}

/// Appends one process's blocks to the file that all share, and indexes them.
struct Spool(Index, Arc<File>);

impl Write for Spool {
    fn write(&mut self, block: &[u8]) -> io::Result<usize> {
        let offset = self.1.metadata()?.len();
        spool::Appender(&self.1).write_all(block)?;
        let header = read_block_header(&self.1, offset).ok_or_else(|| io::Error::other("an entry is too large"))?;
        self.0.add(offset, header);
        Ok(block.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

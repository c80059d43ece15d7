//! Decompresses and parses entries on several threads, and hands them over in order.

use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use cudatrace_image::{Decoder, Entry, Module, Table};

/// Each thread's heap reserves 64 MiB of address space. This many leave room under a 2 GiB limit
/// for the largest entry.
const MAX_THREADS: usize = 10;
/// How far the readers may get ahead of the output, in decompressed bytes. This bounds memory:
/// an entry that is larger is read alone.
const WINDOW_BYTES: u64 = 61 << 20;
/// Small entries are read in batches of about this size, so that threads seldom wake each other.
const BATCH_BYTES: u64 = 1 << 20;

/// One entry to read.
pub struct Task<'a> {
    /// From 1.
    pub module_number: usize,
    pub module: &'a Module<'a>,
    pub entry: &'a Entry,
}

impl<'a> Task<'a> {
    pub fn all(modules: &'a [Module]) -> Vec<Task<'a>> {
        let of_module = |(module_number, module): (usize, &'a Module)| {
            module.entries.iter().map(move |entry| Task { module_number, module, entry })
        };
        (1..).zip(modules).flat_map(of_module).collect()
    }

    /// A measure of the work. A header's claim counts only so far, since it may be absurd.
    pub fn size(&self) -> u64 {
        self.entry.size().clamp(1 << 10, WINDOW_BYTES)
    }
}

/// Tasks for one thread, and where to send the tables of each.
type Batch<'a> = (&'a [Task<'a>], Sender<Vec<Vec<Table>>>);

/// Work on a table that need not wait for its turn.
type Prepare<'a> = &'a (dyn Fn(&Table) + Sync);

/// Calls `visit` with the tables of each task in turn, until it fails.
pub fn read_in_order<E>(
    tasks: &[Task],
    prepare: Prepare,
    mut visit: impl FnMut(&Task, Vec<Table>) -> Result<(), E>,
) -> Result<(), E> {
    let (submit, queue) = mpsc::channel();
    let queue = &Mutex::new(queue);
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    // `submit` moves in, so that leaving early closes the queue and ends the readers.
    thread::scope(move |scope| {
        for _ in 0..threads.min(MAX_THREADS).min(tasks.len()) {
            scope.spawn(|| serve(queue, prepare));
        }
        let mut waiting = batches(tasks).peekable();
        let mut started = VecDeque::new();
        let mut ahead = 0;
        loop {
            while let Some((batch, size)) =
                waiting.next_if(|(_, size)| started.is_empty() || ahead + size <= WINDOW_BYTES)
            {
                let (sender, result) = mpsc::channel();
                submit.send((batch, sender)).expect("the queue is open");
                started.push_back((batch, size, result));
                ahead += size;
            }
            let Some((batch, size, result)) = started.pop_front() else {
                return Ok(());
            };
            let tables = result.recv().expect("a reader does not panic");
            std::iter::zip(batch, tables).try_for_each(|(task, tables)| visit(task, tables))?;
            ahead -= size;
        }
    })
}

/// Runs of tasks with their total sizes.
fn batches<'a>(mut tasks: &'a [Task<'a>]) -> impl Iterator<Item = (&'a [Task<'a>], u64)> {
    std::iter::from_fn(move || {
        let (mut count, mut size) = (0, 0);
        while let Some(task) = tasks.get(count).filter(|_| size < BATCH_BYTES) {
            count += 1;
            size += task.size();
        }
        Some((tasks.split_off(..count)?, size)).filter(|_| count > 0)
    })
}

fn serve(queue: &Mutex<Receiver<Batch>>, prepare: Prepare) {
    let mut decoder = Decoder::default();
    let next = || queue.lock().ok()?.recv().ok();
    while let Some((batch, result)) = next() {
        let read = |task: &Task| decoder.read(task.module.image, task.entry);
        let tables: Vec<_> = batch.iter().map(read).collect();
        tables.iter().flatten().for_each(prepare);
        if result.send(tables).is_err() {
            return;
        }
    }
}

//! The distinct stacks of one process.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use cudatrace_trace::event::{NativeFrame, PythonFrame, Stack};

use crate::sys;

/// The frames that all of a process's stacks may hold, at about 200 bytes each.
const MAX_STORED_FRAMES: usize = 1 << 20;

#[derive(Default)]
pub struct StackTable(Mutex<Table>);

#[derive(Default)]
struct Table {
    stacks: HashSet<Unnumbered>,
    frames: usize,
}

/// A stack as a key of the table: equal to any other with the same frames.
struct Unnumbered(Arc<Stack>);

impl Unnumbered {
    fn content(&self) -> (&[NativeFrame], [&[PythonFrame]; 2], &Option<String>) {
        (&self.0.native, [&self.0.python, &self.0.forward], &self.0.python_missing)
    }
}

impl PartialEq for Unnumbered {
    fn eq(&self, other: &Self) -> bool {
        self.content() == other.content()
    }
}

impl Eq for Unnumbered {}

impl std::hash::Hash for Unnumbered {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.content().hash(state);
    }
}

impl StackTable {
    /// The lock is held across `define`, so that no thread can use an id that is not yet written.
    pub fn intern(&self, mut stack: Stack, define: impl FnOnce(&Stack)) -> Arc<Stack> {
        let mut table = sys::lock(&self.0);
        stack.id = table.stacks.len() as u32 + 1;
        let mut key = Unnumbered(Arc::new(stack));
        if table.frames >= MAX_STORED_FRAMES && !table.stacks.contains(&key) {
            key = Unnumbered(Arc::new(Stack {
                id: key.0.id,
                python_missing: Some("no native ones either: too many distinct stacks".to_owned()),
                ..Stack::default()
            }));
        }
        if let Some(known) = table.stacks.get(&key) {
            return Arc::clone(&known.0);
        }
        define(&key.0);
        table.frames += key.0.native.len() + key.0.python.len() + key.0.forward.len();
        let stack = Arc::clone(&key.0);
        table.stacks.insert(key);
        stack
    }
}

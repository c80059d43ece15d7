//! A launch that is held on to, and then described.

use std::sync::Arc;

use cudatrace_trace::event::{GraphPlace, Launch, LaunchId, Shape, Stack};
use cudatrace_trace::settings::NameStyle;
use cudatrace_trace::text;
use serde::Serialize;

use crate::stacks::Symbolizer;

/// A [`Launch`] that outlives its reader.
#[derive(Clone, Debug)]
pub(crate) struct OwnedLaunch {
    pub id: LaunchId,
    pub time_ns: u64,
    pub shape: Shape,
    pub stream: u32,
    pub device: Option<u32>,
    pub args: Option<Box<[u8]>>,
    pub graph: Option<GraphPlace>,
    stack: Option<Arc<Stack>>,
    range: Option<Arc<str>>,
}

#[derive(Debug, Serialize)]
pub struct Suspect {
    pub id: LaunchId,
    pub stream: u32,
    pub name: Option<String>,
    /// As `show` writes it.
    pub call: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph: Option<GraphPlace>,
    /// What is known of its arguments and its state.
    pub remarks: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_site: Option<String>,
    /// Its Python frames, or why there are none.
    #[serde(skip)]
    pub python: Vec<String>,
}

impl OwnedLaunch {
    pub fn of(launch: &Launch<'_>) -> Self {
        Self {
            id: launch.id,
            time_ns: launch.time_ns,
            shape: launch.shape.clone(),
            stream: launch.stream,
            device: launch.device,
            args: launch.args.map(Box::from),
            graph: launch.graph,
            stack: launch.stack.cloned(),
            range: launch.range.cloned(),
        }
    }

    pub fn describe(&self, mut remarks: Vec<String>, symbolizer: &mut Symbolizer) -> Suspect {
        let launch = Launch {
            stream: self.stream,
            device: self.device,
            args: self.args.as_deref(),
            ..Launch::new(self.id, "", &self.shape)
        };
        let mut call = String::new();
        text::write_call(&mut call, &launch, NameStyle::Short, &mut |_, _, _| {});
        remarks.extend(self.range.iter().map(|it| format!("in the range \"{it}\"")));
        let stack = self.stack.as_deref();
        let python = stack.map(|stack| Stack { native: Vec::new(), ..stack.clone() });
        Suspect {
            id: self.id,
            stream: self.stream,
            name: self.shape.kernel.names().map(|names| names.full.clone()),
            call,
            graph: self.graph,
            remarks,
            call_site: stack.and_then(|stack| symbolizer.call_site(stack)),
            python: python.map_or_else(Vec::new, |stack| symbolizer.lines(&stack)),
        }
    }
}

//! A launch that is held on to, and then described.

use std::sync::Arc;

use cudatrace_trace::event::{GraphPlace, Launch, LaunchId, Operator, Shape, Stack};
use cudatrace_trace::settings::NameStyle;
use cudatrace_trace::text;
use serde::Serialize;

use crate::stacks::{Site, Symbolizer};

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
    pub stack: Option<Arc<Stack>>,
    /// Of a graph's kernel whose `stack` is known to be its capture's.
    pub replay_stack: Option<Arc<Stack>>,
    pub op: Option<Arc<Operator>>,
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
    /// The operators that were open, outermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ops: Vec<String>,
    /// The innermost, with its inputs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    /// What is known of its arguments and its state.
    pub remarks: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_site: Option<Site>,
    /// Where its graph was launched; `call_site` is then where it was captured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay_site: Option<String>,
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
            replay_stack: None,
            op: launch.op.cloned(),
            range: launch.range.cloned(),
        }
    }

    /// Its kernel's name without namespaces and template arguments, for text that its own line follows.
    pub fn bare_name(&self) -> &str {
        let name = self.shape.kernel.short_name();
        let bare = name.split(['<', '#']).next().and_then(|qualified| qualified.rsplit("::").next());
        bare.filter(|bare| !bare.is_empty()).unwrap_or(name)
    }

    /// `launch #38 of scale at model.py:88 in forward`, given its description if it has one.
    pub fn title(&self, described: Option<&Suspect>) -> String {
        let name = self.bare_name();
        // An offset in a framework's library would only stand in the way.
        let lacks_python = self.stack.as_ref().is_some_and(|stack| stack.python_missing.is_some());
        let site = described
            .and_then(|it| it.call_site.as_ref())
            .filter(|_| !lacks_python)
            .map(|site| format!(" at {}", site.line));
        let op = self.op.as_ref().map(|op| format!(" for {}", op.name));
        format!("launch #{} of {name}{}{}", self.id, op.unwrap_or_default(), site.unwrap_or_default())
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
        Suspect {
            id: self.id,
            stream: self.stream,
            name: self.shape.kernel.names().map(|names| names.full.clone()),
            call,
            graph: self.graph,
            ops: self.op.iter().flat_map(|op| op.path()).map(str::to_owned).collect(),
            operator: self.op.as_ref().map(ToString::to_string),
            remarks,
            call_site: self.stack.as_ref().and_then(|stack| symbolizer.site(stack)),
            replay_site: self.replay_stack.as_ref().and_then(|stack| symbolizer.call_site(stack)),
        }
    }
}

//! The shim's `tracing` subscriber, through which warnings and `CUDATRACE_LOG`'s diagnostics go to stderr.
//!
//! The stock `fmt` layer and registry keep thread-locals with destructors, and abort when a kernel
//! is launched from an exit handler. This layer keeps none.

use std::fmt::{self, Write};
use std::sync::Mutex;

use cudatrace_trace::text::Escaped;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber, span};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::config::{Config, Inherited};
use crate::sys::descriptor::Descriptor;
use crate::sys::guard::without_cancellation;
use crate::sys::{self, Leaked};

struct Stderr {
    descriptor: Descriptor,
    turn: Mutex<()>,
}

static STDERR: Leaked<Stderr> = Leaked::none();

/// Call this in each process that is to warn of anything.
pub fn open_stderr(config: &Config) {
    let open = |stream: &Inherited| sys::leak(Stderr { descriptor: stream.descriptor(), turn: Mutex::default() });
    STDERR.set(config.stderr.as_ref().map(open));
}

/// In a forked child, whose copy would keep a pipe open for as long as it lives.
pub fn close_stderr() {
    if let Some(stderr) = STDERR.get() {
        STDERR.set(None);
        stderr.descriptor.close();
    }
}

/// Call this once in a process and its forks.
pub fn install(config: &Config) -> Result<(), String> {
    let parsed = config.log.as_deref().map(|filter| filter.to_lowercase().parse::<Targets>()).transpose();
    let chosen = parsed.as_ref().ok().cloned().flatten().unwrap_or_default();
    // Warnings are not diagnostics, and no filter silences them.
    let _ = tracing::subscriber::set_global_default(Spanless.with(Lines { chosen }));
    std::panic::set_hook(Box::new(|panic| tracing::debug!("{panic}")));
    parsed.map(drop).map_err(|error| format!("CUDATRACE_LOG: {error}; using the default"))
}

struct Lines {
    chosen: Targets,
}

impl<S: Subscriber> Layer<S> for Lines {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        self.wants(metadata)
    }

    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> tracing::subscriber::Interest {
        if self.wants(metadata) {
            tracing::subscriber::Interest::always()
        } else {
            tracing::subscriber::Interest::never()
        }
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let Some(stderr) = STDERR.get() else {
            return;
        };
        let metadata = event.metadata();
        let mut message = Message(String::new());
        event.record(&mut message);
        let line = match *metadata.level() {
            Level::WARN | Level::ERROR => format!("cudatrace: {}\n", Escaped(&message.0)),
            level => format!("cudatrace {level} {}: {}\n", metadata.target(), Escaped(&message.0)),
        };
        // A warning that cannot be written has nowhere else to go.
        let _turn = sys::lock(&stderr.turn);
        let _ = without_cancellation(|| stderr.descriptor.check()?.append(line.as_bytes(), 0));
    }
}

impl Lines {
    fn wants(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= Level::WARN || self.chosen.would_enable(metadata.target(), metadata.level())
    }
}

struct Message(String);

impl Visit for Message {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let _ = match field.name() {
            "message" => write!(self.0, "{value:?}"),
            name => write!(self.0, " {name}={value:?}"),
        };
    }
}

/// The base under the layer. The shim opens no spans, so there is nothing to store.
struct Spanless;

impl Subscriber for Spanless {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn event(&self, _: &Event<'_>) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

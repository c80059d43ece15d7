//! The shim's `tracing` subscriber, through which the live log, warnings and `CUDATRACE_LOG`'s
//! diagnostics all go.
//!
//! The stock `fmt` layer and registry keep thread-locals with destructors, and abort when a kernel
//! is launched from an exit handler. This layer keeps none.

use std::fmt::{self, Write};

use cudatrace_trace::text::Escaped;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber, span};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::config::Config;
use crate::session;

/// The target of events that carry finished `lines` of the live log, about `launches` launches.
pub const LIVE: &str = "live";

pub fn install(config: &Config) -> Result<(), String> {
    let parsed = config.log.as_deref().map(|filter| filter.to_lowercase().parse::<Targets>()).transpose();
    let chosen = parsed.as_ref().ok().cloned().flatten().unwrap_or_default();
    // Warnings and the live log are not diagnostics, and no filter silences them.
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
        let Some(session) = session::existing() else {
            return;
        };
        let metadata = event.metadata();
        if metadata.target() == LIVE {
            return event.record(&mut LiveLines { session, launches: 0 });
        }
        let mut message = Message(String::new());
        event.record(&mut message);
        let line = match *metadata.level() {
            Level::WARN | Level::ERROR => format!("cudatrace: {}\n", Escaped(&message.0)),
            level => format!("cudatrace {level} {}: {}\n", metadata.target(), Escaped(&message.0)),
        };
        session.write_stderr(&line);
    }
}

impl Lines {
    fn wants(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == LIVE
            || *metadata.level() <= Level::WARN
            || self.chosen.would_enable(metadata.target(), metadata.level())
    }
}

/// Fields are visited in the order written, `launches` first.
struct LiveLines {
    session: &'static session::Session,
    launches: u64,
}

impl Visit for LiveLines {
    fn record_u64(&mut self, _: &Field, launches: u64) {
        self.launches = launches;
    }

    fn record_str(&mut self, _: &Field, lines: &str) {
        if let Some(live) = self.session.live_log() {
            live.write(self.session, lines, self.launches);
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn fmt::Debug) {}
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

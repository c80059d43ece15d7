//! `--timing=sampled`: GPU times for a few repeats of each kernel and each graph, and nothing added to the rest.
//!
//! Direct launches are timed with events, since they stay slow once CUPTI has recorded any, even after it is switched off.

mod countdown;
mod replays;

use std::sync::{Arc, OnceLock};

use cudatrace_trace::event;
use cudatrace_trace::settings::Timing;

use super::events::{Events, Pair};
use super::join::untimed_loss;
use super::start::Started;
use crate::config;
use crate::modes::collector::LateSource;
use crate::modes::mode::{Event, Mode, PreparedLaunch, Services, Submission, WarmHook, WarmHooks, Work};
use crate::output::{LateResult, Time};
use countdown::Countdown;
use replays::Replays;

/// In launches of one kernel.
const INTERVAL: u32 = 256;

pub struct Sampler {
    services: Services,
    events: Started<Events>,
    replays: Replays,
    /// Read at the first sample, since scripts set the variable from within.
    do_launches_block: OnceLock<bool>,
}

pub enum PendingSample {
    Launch(Pair),
    Replay { is_timed: bool },
}

impl WarmHook for Arc<Countdown> {
    fn admits(&self) -> bool {
        self.skips()
    }
}

/// A kernel's first launch loads it, which a pair of events would count.
fn countdown_of(launch: &PreparedLaunch) -> Arc<Countdown> {
    launch.kernel.attachments.get_or_init(|| Countdown::new(1, launch.kernel.id))
}

impl Mode for Sampler {
    type PerThread = ();
    type Pending = PendingSample;

    fn new(settings: &event::Modes, services: Services) -> Option<Self> {
        let (events, do_launches_block) = Default::default();
        let new = || Self { services, events, replays: Replays::new(services), do_launches_block };
        (settings.timing == Timing::Sampled).then(new)
    }

    fn allows_warm_path(&'static self, launch: &PreparedLaunch, hooks: &mut WarmHooks) -> bool {
        hooks.push(Box::new(countdown_of(launch)));
        true
    }

    fn before(&self, submission: &Submission<'_>) -> Option<PendingSample> {
        let Submission { driver, stream, .. } = *submission;
        match submission.work {
            Work::Graph(nodes) => Some(PendingSample::Replay { is_timed: self.replays.before(submission, nodes)? }),
            Work::Kernel { launch, .. } => {
                let countdown = Some(countdown_of(launch)).filter(|countdown| !countdown.skips())?;
                countdown.restart(INTERVAL);
                let pair = self.events.get()?.before(self.services.trace, driver, stream, *submission.ids.start())?;
                Some(PendingSample::Launch(pair))
            }
        }
    }

    fn after(&self, submission: &Submission<'_>, pending: PendingSample, succeeded: bool) {
        let Submission { driver, stream, .. } = *submission;
        match (pending, self.events.get()) {
            (PendingSample::Replay { is_timed }, _) => self.replays.after(submission, is_timed, succeeded),
            (PendingSample::Launch(pair), Some(events)) if succeeded => {
                let is_set = || config::value("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value != "0");
                events.end_sample(
                    self.services.trace,
                    driver,
                    stream,
                    pair,
                    *self.do_launches_block.get_or_init(is_set),
                );
            }
            (PendingSample::Launch(pair), Some(events)) => events.after(driver, stream, pair, false),
            (PendingSample::Launch(_), None) => {}
        }
    }

    fn notify(&'static self, event: Event) {
        match event {
            Event::DriverReady => {
                if self.events.start(Events::default).is_some() {
                    self.services.collector.add(self);
                }
                self.replays.start();
            }
            Event::ContextEnding(context) => self.events.get().into_iter().for_each(|events| events.forget(context)),
            Event::GraphDestroyed(graph) => self.replays.forget(graph),
            Event::CuptiTaken => self.replays.hand_over(),
            _ => {}
        }
    }
}

impl LateSource for Sampler {
    fn collect(&self, is_last: bool) -> Vec<LateResult> {
        let Some((events, driver)) = self.events.get().zip(self.services.cuda.driver.get()) else {
            return Vec::new();
        };
        let times = events.collect(driver).into_iter().map(|time| LateResult::GpuTime(Time::OfLaunch(time)));
        times.chain(is_last.then(|| untimed_loss(events.untimed())).flatten()).collect()
    }
}

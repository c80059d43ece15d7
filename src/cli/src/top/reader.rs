//! Makes frames on a thread of its own, so that the keys work however long reading takes.

use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use cudatrace_analysis::fmt::quoted;
use cudatrace_analysis::top::{Frame, Watch};
use cudatrace_trace::read::{RunChoice, Selection, Source, Trace};

use crate::follow::Follower;
use crate::system::now_unix_ns;

/// Reading that has taken less than this is not worth a word.
const QUIET_FOR: Duration = Duration::from_secs(1);

pub enum Update {
    /// The next frame is late, and this share of it has been read.
    Reading(f64),
    Frame(Box<Frame>),
}

pub struct Reader {
    pub paths: Vec<PathBuf>,
    pub selection: Selection,
    pub trace: Trace,
    pub watch: Watch,
    pub interval: Duration,
}

impl Reader {
    /// The thread ends with the receiver. It changes nothing, so nobody need wait for it.
    pub fn start(self) -> Receiver<Update> {
        let (sender, updates) = mpsc::sync_channel(1);
        thread::spawn(move || self.run(&sender));
        updates
    }

    fn run(self, sender: &SyncSender<Update>) {
        let Self { paths, selection, mut trace, mut watch, interval } = self;
        let can_grow = trace.sources.iter().all(Source::is_in_place);
        let mut follower = can_grow.then(|| Follower::of(&mut trace, &paths, &selection));
        let older_runs = trace.other_runs.clone();
        loop {
            let began = Instant::now();
            let progress = |done| {
                if began.elapsed() > QUIET_FOR {
                    // The screen has yet to take the last one, or is gone.
                    let _ = sender.try_send(Update::Reading(done));
                }
            };
            let mut frame = watch.refresh(&trace, &now_unix_ns, &progress);
            if let Some(newer) = trace.other_runs.iter().find(|run| !older_runs.contains(run)) {
                tell_of_run(&mut frame, newer, trace.run.as_deref().filter(|_| selection.run == RunChoice::Newest));
            }
            if sender.send(Update::Frame(Box::new(frame))).is_err() {
                return;
            }
            thread::sleep(interval.saturating_sub(began.elapsed()));
            if let Some(follower) = follower.as_mut().filter(|follower| follower.is_due()) {
                follower.scan(&mut trace);
            }
        }
    }
}

/// The view stays with its own run, since a restart would otherwise hide the failure that caused it.
/// `unnamed` is that run, if the command for `why` does not name it, and so would now read the newer one.
fn tell_of_run(frame: &mut Frame, newer: &str, unnamed: Option<&str>) {
    frame.notes.insert(0, format!("another run has begun; `--run {}` watches it", quoted(newer)));
    if let Some((command, run)) = frame.why_command.as_mut().zip(unnamed) {
        *command += &format!(" --run {}", quoted(run));
    }
}

//! Profiles one process: counts its events, and passes its launches on a window at a time.

use cudatrace_trace::event::{Body, Launch, LaunchId, Modes, Note, Process, TimeSource, Transfer};
use cudatrace_trace::settings::Timing;
use foldhash::HashMap;

use super::bound::cost_of_a_call_ns;
use super::causes::{Evidence, Investigation};
use super::host::HostLog;
use super::sample::{A_COPY, KernelRow, Phase, Sample};
use super::schema::{Calls, Copies, ProcessReport, Totals};
use super::step::{Steps, WINDOW};
use super::utilization::Utilization;
use crate::model::{ProcessModel, State, an_nccl_call, an_ordering_call, not_a_cuda_call};

/// A launch call that takes this long is doing something else too, such as loading its kernel.
const SLOW_LAUNCH_NS: u64 = 50_000;
const THREADS_TOLD_APART: usize = u64::BITS as usize - 1;

#[derive(Debug)]
pub(super) struct Profiler {
    report: ProcessReport,
    window: Vec<Sample>,
    window_len: usize,
    /// Launches since gaps were last looked up in the host's log, which is slow.
    unexplained: usize,
    steps: Steps,
    utilization: Utilization,
    host: HostLog,
    causes: Investigation,
    /// The launches that have become samples.
    samples: u64,
    stream_devices: HashMap<u32, u32>,
    modes: Modes,
    threads: Vec<u32>,
    last_thread: Option<(u32, u8)>,
    first_ns: Option<u64>,
    next_id: LaunchId,
    /// Where the last graph was replayed from. Its kernels have the stacks of their capture.
    replay_stack: u32,
    /// These three wait for the next sample.
    unseen: bool,
    waits: u8,
    graph_call_ns: Option<u64>,
}

impl Profiler {
    pub fn new(process: &Process) -> Self {
        Self {
            report: ProcessReport {
                process: process.key.clone(),
                pid: process.pid,
                rank: process.rank,
                host: process.host.clone(),
                argv: process.argv.clone(),
                state: State::Unfinished,
                totals: Totals::default(),
                step: None,
                gpus: Vec::new(),
                waits: Calls::default(),
                loads: Calls::default(),
                copies: Vec::new(),
                losses: Vec::new(),
                span_ns: 0,
                launch_calls: Calls::default(),
                stuck_in: None,
                has_faulted: false,
            },
            window: Vec::new(),
            window_len: WINDOW,
            unexplained: 0,
            steps: Steps::default(),
            utilization: Utilization::default(),
            host: HostLog::default(),
            causes: Investigation::new(&process.modes),
            samples: 0,
            stream_devices: HashMap::default(),
            modes: process.modes.clone(),
            threads: Vec::new(),
            last_thread: None,
            first_ns: None,
            next_id: 1,
            replay_stack: 0,
            unseen: false,
            waits: 0,
            graph_call_ns: None,
        }
    }

    pub fn capture(&mut self, launch: &Launch<'_>) {
        self.report.totals.captures += 1;
        self.pass_id(launch.id);
    }

    #[inline]
    pub fn launch(&mut self, model: &ProcessModel, launch: &Launch<'_>, kernel: KernelRow) {
        self.pass_id(launch.id);
        let first_ns = *self.first_ns.get_or_insert(launch.time_ns);
        let report = &mut self.report;
        report.span_ns = launch.time_ns.saturating_sub(first_ns);
        report.totals.launches += 1;
        if let Some(ns) = launch.host_ns {
            report.launch_calls.add(ns);
            if ns >= SLOW_LAUNCH_NS {
                self.host.call(&launch.api.into(), launch.time_ns, ns);
            }
        }
        if launch.failed() {
            return report.totals.failed += 1;
        }
        if let Some(span) = launch.gpu {
            report.totals.timed += 1;
            report.totals.timed_by_events += u64::from(span.source == TimeSource::Events);
        }
        // Samples say nothing of what the GPU did between them.
        let gpu = launch.gpu.filter(|_| self.modes.timing != Timing::Sampled);
        let call_ns = match launch.graph {
            Some(_) => self.graph_call_ns.take(),
            None => Some(launch.host_ns.unwrap_or(0)),
        };
        let sample = Sample {
            id: launch.id,
            time_ns: launch.time_ns,
            start_ns: gpu.map_or(0, |span| span.start_ns),
            end_ns: gpu.map_or(0, |span| span.end_ns.max(span.start_ns)),
            host_ns: call_ns.unwrap_or(0).try_into().unwrap_or(u32::MAX),
            kernel,
            stack: if launch.graph.is_some() { self.replay_stack } else { launch.stack.map_or(0, |stack| stack.id) },
            node: launch.graph.map_or(0, |place| place.node as u16),
            thread: self.thread(launch.tid),
            device: device_number(launch.device),
            waits: std::mem::take(&mut self.waits),
            phase: Phase::OUTSIDE,
            timed: gpu.is_some(),
            is_call: call_ns.is_some(),
            in_graph: launch.graph.is_some(),
            after_unseen: std::mem::take(&mut self.unseen),
            starts_step: false,
        };
        self.causes.launch(launch, &sample);
        self.samples += 1;
        self.window.push(sample);
        if self.window.len() >= self.window_len {
            self.pass_window_on(model, false);
        }
    }

    #[inline(never)]
    #[deny(clippy::wildcard_enum_match_arm)]
    pub fn note(&mut self, model: &ProcessModel, note: &Note, selected: bool) {
        if let (Body::Range(_), Some(span)) = (&note.body, model.ranges.just_ended()) {
            self.host.range(span);
        }
        // A gap between two selected launches may hold calls that are not selected.
        let host_ns = note.call.as_ref().and_then(|call| call.host_ns).unwrap_or(0);
        if let Some(call) = &note.call {
            self.host.call(&call.api, note.time_ns, host_ns);
        }
        self.causes.note(note, || self.threads.len() == THREADS_TOLD_APART || self.threads.contains(&note.tid));
        if let Body::Stream(stream) = &note.body {
            self.stream_devices.insert(stream.stream, stream.device.unwrap_or(0));
        } else if let Body::Copy(copy) = &note.body {
            self.sweep_copy(note, copy, host_ns);
        }
        if !selected {
            return;
        }
        let report = &mut self.report;
        match &note.body {
            Body::GraphLaunch(launch) => {
                report.totals.graph_launches += 1;
                report.launch_calls.add(host_ns);
                self.graph_call_ns = Some(host_ns);
                self.replay_stack = note.stack.as_ref().map_or(0, |stack| stack.id);
                self.pass_id(launch.id);
            }
            Body::Sync(_) => {
                report.waits.add(host_ns);
                self.waits = self.waits.saturating_add(1);
            }
            Body::Load(_) => report.loads.add(host_ns),
            Body::Copy(copy) if note.failure().is_none() => {
                let copies = &mut report.copies;
                let known = copies.iter().position(|sum| sum.direction == copy.direction);
                let at = known.unwrap_or_else(|| {
                    copies.push(Copies { direction: copy.direction, ..Copies::default() });
                    copies.len() - 1
                });
                copies[at].add(copy, host_ns);
            }
            // These have no total of their own, and show only in the gaps that they cause.
            Body::Copy(_)
            | Body::Alloc(_)
            | Body::Free(_)
            | Body::Error(_)
            | an_nccl_call!()
            | an_ordering_call!()
            | not_a_cuda_call!() => {}
        }
    }

    fn sweep_copy(&mut self, note: &Note, copy: &Transfer, host_ns: u64) {
        // The time that is split begins with the first launch.
        let Some(span) = copy.gpu.filter(|_| self.samples > 0) else { return };
        let sample = Sample {
            time_ns: note.time_ns,
            start_ns: span.start_ns,
            end_ns: span.end_ns.max(span.start_ns),
            host_ns: host_ns.try_into().unwrap_or(u32::MAX),
            kernel: A_COPY,
            device: device_number(self.stream_devices.get(&copy.stream).copied()),
            timed: true,
            is_call: true,
            ..Sample::default()
        };
        self.unseen |= !self.utilization.add_copy(self.samples, sample);
    }

    /// Ids are consecutive, so a jump means launches that the trace or the selection lacks.
    #[inline]
    fn pass_id(&mut self, id: LaunchId) {
        self.unseen |= id > self.next_id;
        self.next_id = id.saturating_add(1);
    }

    #[inline]
    fn thread(&mut self, tid: u32) -> u8 {
        if let Some((_, number)) = self.last_thread.filter(|last| last.0 == tid) {
            return number;
        }
        let known = self.threads.iter().position(|&known| known == tid);
        let number = known.unwrap_or(self.threads.len());
        if known.is_none() && number < THREADS_TOLD_APART {
            self.threads.push(tid);
        }
        self.last_thread = Some((tid, number as u8));
        number as u8
    }

    #[cold]
    fn pass_window_on(&mut self, model: &ProcessModel, is_last: bool) {
        let settled = self.steps.mark(&mut self.window, is_last);
        self.utilization.add(&self.window[..settled], is_last);
        self.causes.settle(&self.window, settled);
        self.unexplained += settled;
        if is_last || self.unexplained >= WINDOW / 4 {
            self.unexplained = 0;
            self.utilization.explain_gaps(&self.host, &model.ranges);
        }
        self.window_len = self.steps.window_len();
        self.window.drain(..settled);
    }

    pub fn finish(
        mut self,
        model: &ProcessModel,
        kernel_name: &dyn Fn(KernelRow) -> String,
    ) -> (ProcessReport, Evidence) {
        self.pass_window_on(model, true);
        let (phase, step) = self.steps.finish(kernel_name).unzip();
        let by_events = self.report.totals.timed_by_events * 2 > self.report.totals.timed;
        let mut gpus = self.utilization.finish(phase, cost_of_a_call_ns(&self.modes, by_events));
        for gpu in &mut gpus {
            gpu.model = model.devices.get(&gpu.device).and_then(|device| device.model.clone());
        }
        let stuck_in = model.open_calls.last().map(|call| call.api.to_string());
        let report = ProcessReport {
            step,
            gpus,
            state: model.state(),
            stuck_in,
            has_faulted: model.has_faulted(),
            losses: model.gaps.losses.clone(),
            ..self.report
        };
        (report, self.causes.finish(phase, model, kernel_name))
    }
}

fn device_number(device: Option<u32>) -> u8 {
    device.unwrap_or(0).try_into().unwrap_or(u8::MAX)
}

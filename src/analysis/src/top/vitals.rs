//! The figures of one process, kept up to date by its events.

use std::sync::Arc;

use cudatrace_trace::event::{Body, Event, GpuSpan, Launch, LaunchId, Loss, LossKind, Note};

use super::busiest::{Busiest, KernelRow, KernelRows};
use super::memory::Gauges;
use super::recent::{Recent, Window};
use super::step::StepSearch;
use super::untimed::Untimed;
use crate::activity::Activity;
use crate::model::ProcessModel;

/// What a launch is added to, beside its own process's figures.
pub struct Job<'a> {
    pub busiest: &'a mut Busiest,
    pub start_unix_ns: u64,
    /// How many launches may wait for a GPU time; 0 where none will come.
    pub most_untimed: usize,
}

#[derive(Debug, Default)]
pub struct Vitals {
    pub activity: Activity,
    pub memory: Gauges,
    /// Of those that the selection keeps.
    pub launches: u64,
    pub last_id: LaunchId,
    pub has_missed: bool,
    /// The last launch's kernel and range.
    pub last_kernel: Option<KernelRow>,
    pub last_range: Option<Arc<str>>,
    pub search: Option<StepSearch>,
    untimed: Untimed,
    kernel_rows: KernelRows,
    /// The launches up to this id were counted before the reader started over.
    counted_id: LaunchId,
    recent: Recent<u64>,
    /// The first and the last launch of those in `recent`'s unbroken stretch, on the wall clock.
    stretch_unix_ns: Option<(u64, u64)>,
}

impl Vitals {
    #[inline]
    pub fn add(&mut self, model: &ProcessModel, event: Event<'_>, selected: bool, job: &mut Job<'_>) {
        self.activity.add(model, event);
        match event {
            Event::Launch(launch) => self.add_launch(launch, selected, job),
            Event::Note(Note { body: Body::Loss(loss), next_id, .. }) => self.add_loss(loss, *next_id),
            Event::Note(_) => self.memory.add(model),
        }
    }

    #[inline]
    fn add_launch(&mut self, launch: &Launch<'_>, selected: bool, job: &mut Job<'_>) {
        let cell = job.busiest.cell_of(launch, &mut self.kernel_rows);
        self.last_kernel = Some(cell.kernel);
        if self.last_range.as_ref().map(Arc::as_ptr) != launch.range.map(Arc::as_ptr) {
            self.last_range = launch.range.cloned();
        }
        self.last_id = self.last_id.max(launch.id);
        if launch.id <= self.counted_id {
            if let Some(span) = launch.gpu {
                self.add_late_time(launch.id, span, job.busiest);
            }
            return;
        } else if launch.captured || !selected {
            return;
        }
        let unix_ns = job.start_unix_ns.saturating_add(launch.time_ns);
        let slice = job.busiest.window.slice(unix_ns);
        let (first, last) = self.stretch_unix_ns.unwrap_or((unix_ns, unix_ns));
        self.stretch_unix_ns = Some((first.min(unix_ns), last.max(unix_ns)));
        self.launches += 1;
        if let Some(count) = self.recent.at(slice) {
            *count += 1;
        }
        if launch.failed() {
            return;
        }
        job.busiest.add_launch(cell, slice);
        match launch.gpu {
            Some(span) => job.busiest.add_time(cell, slice, span),
            None if job.most_untimed > 0 => self.untimed.add(launch.id, cell, slice, job.most_untimed),
            None => {}
        }
        if let Some(search) = &mut self.search {
            search.add(launch, cell.kernel);
        }
    }

    pub fn add_late_time(&mut self, id: LaunchId, span: GpuSpan, busiest: &mut Busiest) {
        if let Some((cell, slice)) = self.untimed.take(id) {
            busiest.add_time(cell, slice, span);
        }
    }

    /// Where launches are missing, rates and steps count from the next one.
    #[cold]
    fn add_loss(&mut self, loss: &Loss, next_id: LaunchId) {
        // Ahead of every launch, the count is the last id that is gone.
        let last_id = loss.count.map(|count| if next_id <= 1 { count } else { next_id - 1 });
        let is_missed = loss.kind == LossKind::Evicted && last_id.is_none_or(|id| id > self.counted_id);
        self.has_missed |= is_missed;
        if is_missed || loss.kind == LossKind::Unrecorded {
            (self.recent, self.stretch_unix_ns) = (Recent::default(), None);
            if let Some(search) = &mut self.search {
                search.break_off();
            }
        }
    }

    pub fn kernels_met(&self) -> usize {
        self.kernel_rows.count()
    }

    /// A new reader and a new model will give the process's events from the oldest that are left.
    pub fn start_over(&mut self) {
        self.memory.start_over();
        (self.activity, self.kernel_rows) = Default::default();
        self.counted_id = self.last_id;
    }

    /// Gives up what only further events would need.
    pub fn close(&mut self) {
        (self.search, self.untimed, self.kernel_rows) = Default::default();
    }

    /// In the window that ends now, or without `now_unix_ns` at the last launch.
    pub fn launches_per_second(&self, window: Window, now_unix_ns: Option<u64>) -> Option<f64> {
        let Some((first, last)) = self.stretch_unix_ns else {
            return now_unix_ns.filter(|_| self.launches == 0).map(|_| 0.0);
        };
        let end = last.max(now_unix_ns.unwrap_or(0));
        let slice = window.slice(end);
        let length_ns = end - first.max(window.start_unix_ns(slice));
        (length_ns > 0).then(|| self.recent.until(slice).sum::<u64>() as f64 * 1e9 / length_ns as f64)
    }
}

//! Time: cheap ticks, and what they mean in nanoseconds since the session began.

use std::time::{Instant, SystemTime};

use crate::arch::{counter, counter_is_invariant};

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    origin: Instant,
    /// The time-stamp counter at the origin; `None` where it is unfit, and ticks are nanoseconds.
    origin_ticks: Option<u64>,
    pub start_unix_ns: u64,
}

/// What ticks mean, from one reading of them on.
#[derive(Clone, Copy, Debug)]
pub struct Calibration {
    pub time_ns: u64,
    pub ns_per_tick: f64,
    /// For how many ticks the rate can be trusted: no longer than it was measured over.
    pub span: u32,
}

impl Clock {
    pub fn start() -> Self {
        let is_fit = counter_is_fit();
        let start_unix_ns = unix_ns();
        let (origin, ticks) = read_both();
        Self { origin, origin_ticks: is_fit.then_some(ticks), start_unix_ns }
    }

    pub fn now_ns(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    #[inline(always)]
    pub fn ticks(&self) -> u64 {
        if self.origin_ticks.is_some() { counter() } else { self.now_ns() }
    }

    /// `ticks` is a recent reading.
    pub fn calibrate(&self, ticks: u64) -> Calibration {
        let Some(origin_ticks) = self.origin_ticks else {
            return Calibration { time_ns: ticks, ns_per_tick: 1.0, span: u32::MAX };
        };
        let (now, now_ticks) = read_both();
        let (now_ns, baseline) = ((now - self.origin).as_nanos() as u64, now_ticks.wrapping_sub(origin_ticks).max(1));
        let ns_per_tick = now_ns as f64 / baseline as f64;
        let ago_ns = (now_ticks.saturating_sub(ticks) as f64 * ns_per_tick) as u64;
        Calibration { time_ns: now_ns.saturating_sub(ago_ns), ns_per_tick, span: baseline.min(1 << 30) as u32 }
    }
}

pub fn unix_ns() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64)
}

/// Both clocks at one moment; read again if the thread was interrupted between them.
fn read_both() -> (Instant, u64) {
    let mut tries = 4;
    loop {
        let (before, now, after) = (counter(), Instant::now(), counter());
        tries -= 1;
        if after.wrapping_sub(before) < 1000 || tries == 0 {
            return (now, before.midpoint(after));
        }
    }
}

/// The counter must tick steadily, and the kernel must not have given up on it. Under a hypervisor
/// the kernel often prefers another source though the counter is sound.
fn counter_is_fit() -> bool {
    let source = std::fs::read_to_string("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    match source.as_deref().map(str::trim) {
        Ok("tsc") => true,
        Ok("hpet" | "acpi_pm" | "jiffies") => false,
        _ => counter_is_invariant(),
    }
}

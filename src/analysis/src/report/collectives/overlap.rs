//! How much of one process's time in collectives other kernels ran beside, in bounded memory.

use cudatrace_trace::event::GpuSpan;

use crate::report::schema::CollectiveRow;

/// Kernels come in the order of their launches. Those that run together are taken to be within this many.
const REACH: usize = 1 << 14;

/// A device, a start and an end.
type Span = (Option<u32>, u64, u64);

/// The rows whose calls a kernel carries, each with its share of the time.
type Shares = Vec<(usize, f64)>;

#[derive(Default)]
pub struct Overlap {
    compute: Vec<Span>,
    /// Each with how many kernels came before it.
    collectives: Vec<(Span, usize, Shares)>,
    kernels: usize,
}

impl Overlap {
    #[inline]
    pub fn add_compute(&mut self, device: Option<u32>, span: GpuSpan, rows: &mut [CollectiveRow]) {
        self.compute.push((device, span.start_ns, span.end_ns.max(span.start_ns)));
        self.count(rows);
    }

    pub fn add_collective(&mut self, device: Option<u32>, span: GpuSpan, shares: Shares, rows: &mut [CollectiveRow]) {
        self.collectives.push(((device, span.start_ns, span.end_ns), self.kernels, shares));
        self.count(rows);
    }

    #[inline]
    fn count(&mut self, rows: &mut [CollectiveRow]) {
        self.kernels += 1;
        if self.kernels.is_multiple_of(REACH) {
            self.settle(self.kernels - REACH, rows);
            self.compute.drain(..self.compute.len().saturating_sub(2 * REACH));
        }
    }

    pub fn finish(mut self, rows: &mut [CollectiveRow]) {
        self.settle(usize::MAX, rows);
    }

    /// Measures the collectives that came before this many kernels.
    #[cold]
    fn settle(&mut self, before: usize, rows: &mut [CollectiveRow]) {
        let due = self.collectives.partition_point(|it| it.1 < before);
        let mut busy = if due == 0 { Vec::new() } else { self.compute.clone() };
        busy.sort_unstable();
        busy.dedup_by(|next, last| {
            let touches = next.0 == last.0 && next.1 <= last.2;
            last.2 = if touches { last.2.max(next.2) } else { last.2 };
            touches
        });
        for ((device, start, end), _, shares) in self.collectives.drain(..due) {
            let from = busy.partition_point(|it| (it.0, it.2) <= (device, start));
            let beside = busy[from..].iter().take_while(|it| it.0 == device && it.1 < end);
            let overlap_ns: u64 = beside.map(|it| it.2.min(end).saturating_sub(it.1.max(start))).sum();
            for (row, share) in shares {
                rows[row].overlap_ns = rows[row].overlap_ns.saturating_add((overlap_ns as f64 * share) as u64);
            }
        }
    }
}

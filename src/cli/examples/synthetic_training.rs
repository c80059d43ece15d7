//! Writes the timed recording of a made-up training job, for `scripts/benchmarks/report.py`.
//!
//! usage: synthetic_training FOLDER LAUNCHES

// The tests use the rest of it.
#[allow(dead_code)]
#[path = "../tests/profile/job.rs"]
mod job;

use job::{Job, Random, SAXPY};

const LAUNCHES_A_STEP: u64 = 1000;
const KERNELS: u64 = 100;

fn main() {
    let [_, folder, launches] = &std::env::args().collect::<Vec<_>>()[..] else {
        panic!("usage: synthetic_training FOLDER LAUNCHES");
    };
    let launches: u64 = launches.parse().expect("LAUNCHES is a number");
    let mut random = Random(1);
    // Every other launch has four arguments, and the rest are of many kernels.
    let step: Vec<(String, u64)> = (0..LAUNCHES_A_STEP)
        .map(|nth| {
            let other = format!("kernel_{}", random.below(KERNELS));
            let symbol = if nth % 2 == 0 { SAXPY.into() } else { other };
            (symbol, 1_000 + random.below(20_000))
        })
        .collect();
    let mut job = Job::new(folder.as_ref(), None);
    for _ in 0..launches / LAUNCHES_A_STEP {
        job.range("step", |job| {
            for (nth, (symbol, gpu_ns)) in (0..).zip(&step) {
                // A second thread does the second half, as autograd's does, and some of it on a side stream.
                job.tid = 100 + u32::from(nth >= LAUNCHES_A_STEP / 2);
                job.stream = 1 + u32::from(nth % 50 == 49);
                (job.grid, job.n) = (1 + nth as u32 % 6, nth as u32);
                job.now_ns += random.below(10_000);
                job.launch(symbol, gpu_ns + random.below(500));
            }
            job.tid = 100;
            job.synchronize();
        });
    }
    job.finish();
}

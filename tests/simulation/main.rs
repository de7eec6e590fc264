//! Several engines, a coordinator, a log and an app on a virtual clock. The seed picks the settings and the faults.
//! Then the cluster and the app heal, though bad records stay bad, and the lag must reach 0.
//!
//! `SEEDS=0..100000` or `SEEDS=42..43` chooses other seeds than the usual ones.

mod app;
mod blame;
mod checks;
mod faults;
mod node;
mod plan;
mod stalls;
mod world;
mod writes;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

const USUAL_SEEDS: (u64, u64) = (0, 1500);

#[test]
fn every_promise_holds_under_every_fault() {
    let chosen = std::env::var("SEEDS").ok().map(|seeds| {
        let (first, end) = seeds.split_once("..").expect("SEEDS=FIRST..END");
        (first.parse().unwrap(), end.parse().unwrap())
    });
    let (first, end) = chosen.unwrap_or(USUAL_SEEDS);
    let (next, passed, started) = (AtomicU64::new(first), AtomicU64::new(0), Instant::now());
    let run_seeds = || {
        loop {
            let seed = next.fetch_add(1, Relaxed);
            if seed >= end {
                break;
            }
            if std::panic::catch_unwind(|| world::World::new(seed).run()).is_err() {
                next.store(end, Relaxed);
                return Some(seed);
            }
            passed.fetch_add(1, Relaxed);
        }
        None
    };
    let failed: Vec<u64> = std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..std::thread::available_parallelism().unwrap().get()).map(|_| scope.spawn(run_seeds)).collect();
        threads.into_iter().filter_map(|thread| thread.join().unwrap()).collect()
    });
    if let Some(seed) = failed.iter().min() {
        panic!("seed {seed} failed; run it alone with SEEDS={seed}..{} TRACE=1", seed + 1);
    }
    println!("{} seeds passed in {:.0?}", passed.into_inner(), started.elapsed());
}

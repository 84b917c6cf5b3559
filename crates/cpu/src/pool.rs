//! Threads that share out the tasks of one operation after another, microseconds apart.
//!
//! Each thread has a lane of consecutive tasks, so it reads memory in one stream. It takes them
//! from the front, then helps the others from the back. The caller waits for tasks, never for
//! threads: one that is asleep or descheduled only loses its lane.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, iter};

/// A wait spins for this long, and then offers its core to any other thread.
const SPIN: Duration = Duration::from_micros(30);
/// After this long it sleeps. That outlasts the host's work between two steps.
const PATIENCE: Duration = Duration::from_micros(1000);

/// Takes a task's index and its thread's.
type Job<'a> = &'a (dyn Fn(usize, usize) + Sync);

pub struct Pool {
    shared: Arc<Shared>,
    /// Threads 1 and up; the caller is thread 0. Locked while a job runs.
    workers: Mutex<Vec<JoinHandle<()>>>,
}

struct Shared {
    lanes: Vec<Lane>,
    /// Written while `unfinished` is zero, and read only by a thread that has claimed a task.
    job: UnsafeCell<Job<'static>>,
    unfinished: AtomicUsize,
    panicked: AtomicBool,
    closed: AtomicBool,
}

// SAFETY: see `job`.
unsafe impl Sync for Shared {}

/// The unclaimed tasks: their start in the low half and their end in the high one.
#[derive(Default)]
#[repr(align(128))]
struct Lane(AtomicU64);

impl Lane {
    fn unclaimed(bounds: u64) -> Range<usize> {
        bounds as u32 as usize..(bounds >> 32) as usize
    }

    /// A claim stalls its thread's stream of reads, so the owner takes a third of what is left at once.
    fn claim(&self, is_owner: bool) -> Option<Range<usize>> {
        let share = |tasks: Range<usize>| match is_owner {
            true => tasks.start..tasks.start + tasks.len().div_ceil(3),
            false => tasks.end - 1..tasks.end,
        };
        let shrink = |bounds| {
            let tasks = Self::unclaimed(bounds);
            let taken = (!tasks.is_empty()).then(|| share(tasks).len() as u64)?;
            Some(if is_owner { bounds + taken } else { bounds - (taken << 32) })
        };
        Some(share(Self::unclaimed(self.0.fetch_update(Acquire, Relaxed, shrink).ok()?)))
    }
}

impl Shared {
    fn work(&self, thread: usize) {
        let mut finished = 0;
        for lane in (thread..self.lanes.len()).chain(0..thread) {
            for task in iter::from_fn(|| self.lanes[lane].claim(lane == thread)).flatten() {
                // SAFETY: the job lives until this task is counted, below.
                let job = unsafe { *self.job.get() };
                if catch_unwind(AssertUnwindSafe(|| job(task, thread))).is_err() {
                    self.panicked.store(true, Relaxed);
                }
                finished += 1;
            }
        }
        self.unfinished.fetch_sub(finished, AcqRel);
    }

    fn serve(&self, thread: usize) {
        let has_tasks = || !Lane::unclaimed(self.lanes[thread].0.load(Relaxed)).is_empty();
        while !self.closed.load(Acquire) {
            wait(|| has_tasks() || self.closed.load(Relaxed), thread::park);
            self.work(thread);
        }
    }
}

fn wait(is_over: impl Fn() -> bool, sleep: impl Fn()) {
    let mut start = Instant::now();
    while !is_over() {
        match start.elapsed() {
            waited if waited < SPIN => std::hint::spin_loop(),
            waited if waited < PATIENCE => thread::yield_now(),
            _ => {
                sleep();
                start = Instant::now() - (PATIENCE - SPIN);
            }
        }
    }
}

impl Pool {
    pub fn new(threads: usize) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            lanes: (0..threads).map(|_| Lane::default()).collect(),
            job: UnsafeCell::new(&|_, _| ()),
            unfinished: AtomicUsize::new(0),
            panicked: AtomicBool::new(false),
            closed: AtomicBool::new(false),
        });
        let mut pool = Self { shared, workers: Mutex::default() };
        for thread in 1..threads {
            let shared = Arc::clone(&pool.shared);
            let builder = thread::Builder::new().name(format!("kernels-{thread}"));
            let worker = builder.spawn(move || shared.serve(thread))?;
            pool.workers.get_mut().unwrap_or_else(PoisonError::into_inner).push(worker);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.shared.lanes.len()
    }

    /// Calls `job(task, thread)` once for each task, and returns when all have. Jobs do not nest.
    pub fn run(&self, tasks: usize, job: Job) {
        let workers = self.workers.lock().unwrap_or_else(PoisonError::into_inner);
        if tasks <= 1 || workers.is_empty() {
            return (0..tasks).for_each(|task| job(task, 0));
        }
        assert!(u32::try_from(tasks).is_ok());
        let shared = &*self.shared;
        // SAFETY: no task is claimed now, and none will be when this function ends.
        unsafe { *shared.job.get() = std::mem::transmute::<Job, Job<'static>>(job) };
        shared.unfinished.store(tasks, Relaxed);
        let bound = |lane: usize| (lane * tasks).div_ceil(shared.lanes.len()) as u64;
        for (index, lane) in shared.lanes.iter().enumerate() {
            lane.0.store(bound(index + 1) << 32 | bound(index), Release);
        }
        workers.iter().for_each(|worker| worker.thread().unpark());
        shared.work(0);
        // Sleeping frees this core for a worker that lost its own in the middle of a task.
        wait(|| shared.unfinished.load(Acquire) == 0, || thread::sleep(SPIN));
        assert!(!shared.panicked.swap(false, Relaxed), "a kernel panicked");
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closed.store(true, Release);
        for worker in self.workers.get_mut().unwrap_or_else(PoisonError::into_inner).drain(..) {
            worker.thread().unpark();
            // A worker catches its tasks' panics, so there is no error to report.
            worker.join().ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_each_task_runs_once(pool: &Pool, tasks: usize) {
        let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
        pool.run(tasks, &|task, _| _ = runs[task].fetch_add(1, Relaxed));
        assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
    }

    #[test]
    fn each_task_runs_once_with_more_threads_than_cores() {
        let pool = Pool::new(64).unwrap();
        (0..300).for_each(|tasks| assert_each_task_runs_once(&pool, tasks));
    }

    #[test]
    fn sleeping_workers_wake_for_a_job() {
        let pool = Pool::new(3).unwrap();
        thread::sleep(PATIENCE * 20);
        let all_three = std::sync::Barrier::new(3);
        let threads = Mutex::new(Vec::new());
        pool.run(3, &|_, thread| {
            all_three.wait();
            threads.lock().unwrap().push(thread);
        });
        let mut threads = threads.into_inner().unwrap();
        threads.sort_unstable();
        assert_eq!(threads, [0, 1, 2]);
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_lives_on() {
        let pool = Pool::new(3).unwrap();
        let run = || pool.run(9, &|task, _| assert_ne!(task, 7));
        assert!(catch_unwind(AssertUnwindSafe(run)).is_err());
        assert_each_task_runs_once(&pool, 9);
    }
}

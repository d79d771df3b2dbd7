//! The plans that are kept for each handle, and the tunings that they all share.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::mem;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use cuda_driver::Result;
use rustc_hash::FxHashMap;

use super::algorithm::Algorithm;
use super::job::Job;
use super::kernel::Kernel;
use super::plan::Plan;
use super::problem::{Alignments, Problem};
use crate::ffi::Precision;
use crate::handle::{Handle, lock};

/// A model has a handful of forms for each sequence length, and may meet thousands of lengths.
const CAPACITY: usize = 8192;
/// A plan whose k is 0 holds zeros in device memory, so fewer of those are kept.
const CAPACITY_WITH_ZEROS: usize = 64;

/// A form, the alignment of its operands, and what was allowed. A plan for less alignment would run
/// too, but more slowly, so it does not count as a match.
type Key = (Problem, Alignments, Precision);

#[derive(Default)]
pub(crate) struct Plans {
    /// The plans whose k is not 0, and those whose k is.
    kept: [Vec<(Key, Plan)>; 2],
    /// The index of each in its list. The standard hasher would double the cost of a `matmul`.
    places: FxHashMap<Key, usize>,
    evictions: u64,
}

impl Plans {
    pub(crate) fn find(
        &mut self,
        handle: &Handle,
        job: &Job<'_>,
        precision: Precision,
    ) -> Result<&mut Plan> {
        let key = (job.problem, job.pointers.alignments(), precision);
        let has_zeros = job.problem.a.columns() == 0;
        let kept = &mut self.kept[usize::from(has_zeros)];
        if let Some(&index) = self.places.get(&key) {
            return Ok(&mut kept[index].1);
        }
        let (entry, mut index) = ((key, Plan::new(handle, job, precision)?), kept.len());
        if index < if has_zeros { CAPACITY_WITH_ZEROS } else { CAPACITY } {
            kept.push(entry);
        } else {
            // Replacing the oldest would make every lookup miss in a cycle of one form too many.
            self.evictions += 1;
            let random = BuildHasherDefault::<DefaultHasher>::new().hash_one(self.evictions);
            index = random as usize % kept.len();
            self.places.remove(&mem::replace(&mut kept[index], entry).0);
        }
        self.places.insert(key, index);
        Ok(&mut kept[index].1)
    }
}

/// The algorithms that autotuning has chosen. They are apart from the plans, so none is evicted.
#[derive(Default)]
pub(crate) struct Tunings {
    /// By the part of a problem that cuBLASLt computes.
    chosen: Mutex<HashMap<Key, Algorithm>>,
    /// How many have been stored. It lets a run skip the lock while there is nothing new.
    count: AtomicU64,
}

impl Tunings {
    pub(super) fn store(&self, kernel: &Kernel, alignments: Alignments, algorithm: Algorithm) {
        lock(&self.chosen).insert((kernel.problem, alignments, kernel.precision), algorithm);
        self.count.fetch_add(1, Ordering::Release);
    }

    /// Gives `plan` the algorithm that was chosen for its form, if there is one.
    pub(crate) fn apply(&self, plan: &mut Plan) {
        let count = self.count.load(Ordering::Acquire);
        if mem::replace(&mut plan.tunings_seen, count) != count
            && let Some(kernel) = &plan.kernel
            && let Some(chosen) =
                lock(&self.chosen).get(&(kernel.problem, plan.alignments, plan.precision))
        {
            plan.algorithm = *chosen;
        }
    }
}

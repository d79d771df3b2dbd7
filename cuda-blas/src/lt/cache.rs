//! The plans that a [`Blas`] keeps for products that bring none.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::mem;

use cuda_driver::Enqueue;

use super::problem::{Alignments, Pointers, Problem};
use crate::handle::Handle;
use crate::precision::Precision;
use crate::{Blas, Element, Matmul, MatmulInput, Plan, Result};

/// A model has a handful of forms for each sequence length, and may meet thousands of lengths.
const CAPACITY: usize = 8192;
/// A plan whose k is 0 holds zeros in device memory, so fewer of those are kept.
const CAPACITY_WITH_ZEROS: usize = 64;

impl Blas {
    /// Queues `matmul`, as a rule as one cuBLASLt call.
    ///
    /// The first product of each form makes a [`Plan`], and up to 8,192 of those are kept. Past
    /// that, a new one replaces one at random. To tune a plan or to skip the search for it, use
    /// [`matmul_with`](Self::matmul_with).
    #[doc(alias = "cublasLtMatmul")]
    pub fn matmul<A: MatmulInput<B, D>, B: Element, D: Element>(
        &mut self,
        queue: &impl Enqueue,
        matmul: Matmul<'_, A, B, D>,
    ) -> Result<()> {
        let plan = self.plans.find(&self.handle, matmul.problem(), matmul.pointers()?)?;
        self.handle.matmul(queue, plan, matmul)
    }
}

/// A form, the alignment of its operands, and what was allowed. A plan for less alignment would run
/// too, but more slowly, so it does not count as a match.
type Key = (Problem, Alignments, Precision);

/// They were all made for the current workspace.
#[derive(Default)]
pub(crate) struct Plans {
    /// The plans whose k is not 0, and those whose k is.
    kept: [Vec<(Key, Plan)>; 2],
    /// The index of each in its list.
    places: HashMap<Key, usize>,
    evictions: u64,
}

impl Plans {
    #[inline]
    pub(super) fn find(
        &mut self,
        handle: &Handle,
        problem: Problem,
        pointers: Pointers,
    ) -> Result<&mut Plan> {
        let key = (problem, pointers.alignments(), handle.precision);
        let has_zeros = problem.a.columns() == 0;
        let kept = &mut self.kept[usize::from(has_zeros)];
        if let Some(&index) = self.places.get(&key) {
            return Ok(&mut kept[index].1);
        }
        let (entry, mut index) = ((key, Plan::new(handle, problem, pointers)?), kept.len());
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

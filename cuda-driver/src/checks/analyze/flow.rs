//! The kernel's basic blocks, which of them dominate which, and the registers that are written once.

use std::ops::Range;

use crate::base::Result;
use crate::checks::refusal::Budget;
use crate::checks::tree::{ASSERT, END, Instruction, Kernel, LABEL, Operand, PRINTF, Register};

pub(in crate::checks) struct Flow {
    /// The instructions of each block that can run. A block comes after those that dominate it.
    pub(in crate::checks) blocks: Vec<Range<usize>>,
    /// Each block's subtree in a preorder of the dominator tree.
    subtrees: Vec<Range<usize>>,
    definitions: Vec<Option<usize>>,
}

fn stops(it: &Instruction<'_>) -> bool {
    matches!(it.opcode, "bra" | "brx" | "ret" | "exit" | "trap" | ASSERT | END)
}

fn labels<'i>(it: &'i Instruction<'_>) -> impl Iterator<Item = usize> + 'i {
    it.operands.iter().flat_map(Operand::elements).filter_map(|operand| match operand {
        Operand::Label(label) => Some(*label),
        _ => None,
    })
}

impl Flow {
    pub(super) fn new(kernel: &Kernel<'_>) -> Result<Self> {
        let (blocks, successors) = split(kernel);
        let order = reverse_postorder(&successors);
        let mut ranks = vec![0; blocks.len()];
        order.iter().enumerate().for_each(|(rank, &block)| ranks[block] = rank);
        let mut predecessors = vec![Vec::new(); order.len()];
        for (rank, &block) in order.iter().enumerate() {
            successors[block].iter().for_each(|&next| predecessors[ranks[next]].push(rank));
        }
        let mut flow = Self {
            blocks: order.iter().map(|&block| blocks[block].clone()).collect(),
            subtrees: subtrees(&dominators(&predecessors)?),
            definitions: Vec::new(),
        };
        flow.definitions = flow.find_definitions(kernel);
        Ok(flow)
    }

    /// The indices of the instructions that can run.
    pub(in crate::checks) fn instructions(&self) -> impl Iterator<Item = usize> {
        self.blocks.iter().cloned().flatten()
    }

    /// Whether every path to the block `later` passes through `earlier`.
    pub(super) fn dominates(&self, earlier: usize, later: usize) -> bool {
        self.subtrees[earlier].contains(&self.subtrees[later].start)
    }

    /// The one instruction that writes a register, if it runs before every read of it.
    pub(in crate::checks) fn definition(&self, register: Register) -> Option<usize> {
        self.definitions[register.index]
    }

    fn find_definitions(&self, kernel: &Kernel<'_>) -> Vec<Option<usize>> {
        let count = kernel.registers.all.len();
        let (mut written, mut is_spoiled) = (vec![None; count], vec![false; count]);
        for (block, range) in self.blocks.iter().enumerate() {
            for at in range.clone() {
                let it = &kernel.code[at];
                for read in it.reads() {
                    let is_set =
                        written[read.index].is_some_and(|(by, _)| self.dominates(by, block));
                    is_spoiled[read.index] |= !is_set;
                }
                for target in it.writes() {
                    let earlier = written[target.index].replace((block, at));
                    is_spoiled[target.index] |= earlier.is_some() || it.guard.is_some();
                }
            }
        }
        let pairs = written.into_iter().zip(is_spoiled);
        pairs.map(|(write, is_spoiled)| Some(write.filter(|_| !is_spoiled)?.1)).collect()
    }
}

/// Gives the blocks in the order of the text, and the successors of each.
fn split(kernel: &Kernel<'_>) -> (Vec<Range<usize>>, Vec<Vec<usize>>) {
    let code = &kernel.code;
    let mut is_target = vec![false; kernel.labels];
    code.iter().filter(|it| stops(it)).flat_map(labels).for_each(|label| is_target[label] = true);

    let (mut blocks, mut homes, mut start) = (Vec::new(), vec![0; kernel.labels], 0);
    for (at, it) in code.iter().enumerate() {
        if it.opcode == LABEL {
            labels(it).for_each(|label| homes[label] = blocks.len());
        }
        let is_entered =
            |next: &Instruction<'_>| next.opcode == LABEL && labels(next).any(|it| is_target[it]);
        // No check may move above a `printf`, which should be seen before the failure that follows it.
        if stops(it) || it.opcode == PRINTF || code.get(at + 1).is_none_or(is_entered) {
            blocks.push(start..at + 1);
            start = at + 1;
        }
    }
    let successors = blocks.iter().enumerate().map(|(block, range)| {
        let last = &code[range.end - 1];
        let goes_on = (!stops(last) || last.guard.is_some()) && block + 1 < blocks.len();
        let targets = labels(last).filter(|_| stops(last)).map(|label| homes[label]);
        goes_on.then_some(block + 1).into_iter().chain(targets).collect()
    });
    let successors = successors.collect();
    (blocks, successors)
}

fn reverse_postorder(successors: &[Vec<usize>]) -> Vec<usize> {
    let (mut order, mut is_seen) = (Vec::new(), vec![false; successors.len()]);
    let mut path = vec![(0, successors[0].iter().rev())];
    is_seen[0] = true;
    while let Some((block, rest)) = path.last_mut() {
        match rest.find(|&&next| !is_seen[next]) {
            Some(&next) => {
                is_seen[next] = true;
                path.push((next, successors[next].iter().rev()));
            }
            None => {
                order.push(*block);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}

/// Each block's immediate dominator, by the method of Cooper, Harvey and Kennedy.
fn dominators(predecessors: &[Vec<usize>]) -> Result<Vec<usize>> {
    const UNKNOWN: usize = usize::MAX;
    let edges: usize = predecessors.iter().map(Vec::len).sum();
    let mut budget = Budget::new((1 << 24) + 256 * edges, "control flow as tangled as this");
    let mut parents = vec![UNKNOWN; predecessors.len()];
    parents[0] = 0;
    loop {
        let mut has_changed = false;
        for (block, before) in predecessors.iter().enumerate().skip(1) {
            budget.spend(before.len())?;
            let mut common = UNKNOWN;
            // Latest first, so that many branches to one exit walk the tree only once.
            for mut other in before.iter().rev().copied().filter(|&it| parents[it] != UNKNOWN) {
                while common != UNKNOWN && common != other {
                    budget.spend(1)?;
                    let later = if common > other { &mut common } else { &mut other };
                    *later = parents[*later];
                }
                common = other;
            }
            has_changed |= std::mem::replace(&mut parents[block], common) != common;
        }
        if !has_changed {
            return Ok(parents);
        }
    }
}

fn subtrees(parents: &[usize]) -> Vec<Range<usize>> {
    let mut sizes = vec![1; parents.len()];
    (1..parents.len()).rev().for_each(|block| sizes[parents[block]] += sizes[block]);
    // Each range grows to its full size as the block's children take their places in it.
    let mut ranges = vec![0..1; parents.len()];
    for block in 1..parents.len() {
        let start = ranges[parents[block]].end;
        ranges[parents[block]].end += sizes[block];
        ranges[block] = start..start + 1;
    }
    ranges
}

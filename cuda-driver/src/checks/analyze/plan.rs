//! Decides which accesses need a check, which can share one, and where each goes.
//!
//! Every access in a basic block runs if its first does. So their checks may come early, and those a
//! constant apart need only one, of the bytes from the lowest to the highest.

use std::collections::HashMap;
use std::ops::Range;

use super::values::{Terms, Values, integer_type};
use super::{Candidates, Flow, Origins};
use crate::checks::tree::{
    Access, Address, Base, Guard, Instruction, Kernel, Kind, Operand, Place, Register, Space,
};

/// Checks under one branch. More would keep too many addresses in registers.
const MAX_BATCH: usize = 4;
/// Accesses further apart than this do not share a check, so that no span overflows 32 bits.
const MAX_DISTANCE: i64 = 1 << 24;
/// How many instructions may move to bring one check forward.
const MAX_MOVED: usize = 16;
/// How many earlier checks of an address are looked at for one that covers an access.
const MAX_RECALLED: usize = 16;

/// One access among those of a check.
#[derive(Clone, Copy)]
pub(in crate::checks) struct Member {
    /// Its address has the base of the check's first access.
    pub(in crate::checks) access: Access,
    instruction: usize,
}

impl Member {
    pub(in crate::checks) fn place<'a>(&self, kernel: &Kernel<'a>) -> Option<Place<'a>> {
        kernel.code[self.instruction].place
    }
}

pub(in crate::checks) struct Check {
    /// All the bytes of its members, as one access.
    pub(in crate::checks) span: Access,
    pub(in crate::checks) candidates: Candidates,
    /// The lowest, the highest and the first write, in the order in which they run. One of them
    /// fails if the span does.
    pub(in crate::checks) members: Vec<Member>,
}

impl Check {
    fn add(&mut self, member: Member) {
        self.members.push(member);
        let accesses = || self.members.iter().map(|member| member.access).enumerate();
        let end = |access: &Access| access.address.offset + access.bytes as i64;
        let lowest = accesses().min_by_key(|it| it.1.address.offset).unwrap_or((0, self.span));
        let highest = accesses().min_by_key(|it| -end(&it.1)).unwrap_or(lowest);
        let write = accesses().position(|it| it.1.is_write);
        let bytes = (end(&highest.1) - lowest.1.address.offset) as u64;
        self.span = Access { bytes, is_write: write.is_some(), ..lowest.1 };
        let mut indices = 0..;
        self.members.retain(|_| [Some(lowest.0), Some(highest.0), write].contains(&indices.next()));
    }
}

/// Checks that share a branch.
pub(in crate::checks) struct Batch {
    /// The instruction that it comes before.
    pub(in crate::checks) position: usize,
    /// Later instructions that compute its addresses, and so move before it.
    pub(in crate::checks) moved: Vec<usize>,
    /// That of its one access, if it has a guard.
    pub(in crate::checks) guard: Option<Guard>,
    pub(in crate::checks) checks: Vec<Check>,
}

pub(in crate::checks) struct Plan {
    /// In order of position.
    pub(in crate::checks) batches: Vec<Batch>,
    pub(in crate::checks) is_moved: Vec<bool>,
}

/// What addresses that are a constant apart have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Family {
    terms: Terms,
    space: Space,
    bits: u32,
    candidates: Candidates,
}

/// A check that later accesses of its family may join, or rely on.
struct Earlier {
    block: usize,
    batch: usize,
    check: usize,
    /// The constant in the sum of its base.
    constant: i64,
}

struct Planner<'k, 'a> {
    kernel: &'k Kernel<'a>,
    flow: &'k Flow,
    origins: &'k Origins,
    values: Values<'k, 'a>,
    plan: Plan,
    families: HashMap<Family, Vec<Earlier>>,
    /// The batch of this block that may take more checks.
    open: Option<usize>,
    last_writes: Vec<Option<usize>>,
}

impl Access {
    /// The width that its address is checked in. The hardware drops the rest of a shared or local one.
    pub(in crate::checks) fn bits(&self) -> u32 {
        match self.space {
            Space::Shared | Space::Local => 32,
            _ => self.address.register().map_or(64, |register| register.bits),
        }
    }
}

impl Plan {
    pub(super) fn new(kernel: &Kernel<'_>, flow: &Flow, origins: &Origins) -> Self {
        let mut planner = Planner {
            kernel,
            flow,
            origins,
            values: Values::new(kernel, flow),
            plan: Self { batches: Vec::new(), is_moved: vec![false; kernel.code.len()] },
            families: HashMap::new(),
            open: None,
            last_writes: vec![None; kernel.registers.all.len()],
        };
        for (block, range) in flow.blocks.iter().enumerate() {
            (planner.values.block, planner.open) = (block, None);
            for at in range.clone() {
                let it = &kernel.code[at];
                it.accesses
                    .iter()
                    .for_each(|&access| planner.cover(Member { access, instruction: at }));
                planner.values.step(it);
                it.writes().for_each(|target| planner.last_writes[target.index] = Some(at));
            }
        }
        let mut plan = planner.plan;
        plan.batches.iter_mut().for_each(|batch| batch.moved.sort_unstable());
        plan.batches.sort_by_key(|batch| batch.position);
        plan
    }
}

impl Planner<'_, '_> {
    fn cover(&mut self, mut member: Member) {
        let (mut access, guard) = (member.access, self.kernel.code[member.instruction].guard);
        let sum = self.values.address(access.address, access.bits());
        let candidates = self.origins.candidates(self.kernel, &access);
        let is_inside = sum.as_offset().is_some_and(|(id, offset)| {
            let region = &self.kernel.regions[id];
            // The other analyses take an access to lie among its candidates.
            candidates.may_be(id)
                && region.space() == access.space
                && !(access.is_write && region.is_read_only())
                && region.fixed_size().is_some_and(|size| offset + access.bytes <= size)
        });
        if is_inside && access.extent.is_none() {
            return;
        }

        // A check of a fixed offset then needs no subtraction.
        if let Some((region, offset)) = sum.as_fixed()
            && matches!(self.kernel.regions[region].kind, Kind::Argument(_))
            && access.space == Space::Global
            && candidates == Candidates::Among(vec![region])
        {
            access.address = Address { base: Base::Region(region), offset };
            member.access = access;
        }
        let check = Check { span: access, candidates: candidates.clone(), members: vec![member] };
        if access.extent.is_some() {
            self.add_batch(check, guard);
            return;
        }
        let family =
            Family { terms: sum.terms, space: access.space, bits: access.bits(), candidates };
        if self.reuse(&family, sum.constant, member, guard.is_none()) {
            return;
        }
        if guard.is_some() {
            self.add_batch(check, guard);
            return;
        }
        let batch = self.place(check);
        let (block, check) = (self.values.block, self.plan.batches[batch].checks.len() - 1);
        let constant = sum.constant.wrapping_sub(access.address.offset);
        self.families.entry(family).or_default().push(Earlier { block, batch, check, constant });
    }

    /// Whether an earlier check covers the access, or has been widened to.
    fn reuse(&mut self, family: &Family, constant: i64, member: Member, may_widen: bool) -> bool {
        let (block, access) = (self.values.block, member.access);
        for earlier in self.families.get(family).into_iter().flatten().rev().take(MAX_RECALLED) {
            let check = &mut self.plan.batches[earlier.batch].checks[earlier.check];
            let (span, offset) = (check.span, constant.wrapping_sub(earlier.constant));
            let distance = offset.wrapping_sub(span.address.offset);
            if !self.flow.dominates(earlier.block, block)
                || !(-MAX_DISTANCE..MAX_DISTANCE).contains(&distance)
            {
                continue;
            }
            if distance >= 0
                && distance as u64 + access.bytes <= span.bytes
                && (span.is_write || !access.is_write)
            {
                return true;
            }
            // A row of the launch's table may be writable only in part.
            let is_alike = span.is_write == access.is_write || check.candidates != Candidates::Any;
            let is_small = span.bytes.max(access.bytes) < MAX_DISTANCE as u64;
            if earlier.block == block && may_widen && is_alike && is_small {
                let address = Address { offset, ..span.address };
                check.add(Member { access: Access { address, ..access }, ..member });
                return true;
            }
        }
        false
    }

    fn add_batch(&mut self, check: Check, guard: Option<Guard>) -> usize {
        let position = check.members[0].instruction;
        self.plan.batches.push(Batch { position, moved: Vec::new(), guard, checks: vec![check] });
        self.plan.batches.len() - 1
    }

    /// Puts a check in the open batch if its address can be had there, and else in a new one.
    fn place(&mut self, check: Check) -> usize {
        if check.candidates == Candidates::Any {
            return self.add_batch(check, None);
        }
        if let Some(open) =
            self.open.filter(|&open| self.plan.batches[open].checks.len() < MAX_BATCH)
        {
            let (between, mut moved) =
                (self.plan.batches[open].position..check.members[0].instruction, Vec::new());
            if check
                .span
                .address
                .register()
                .is_none_or(|base| self.gather(base, &between, &mut moved))
            {
                moved.iter().for_each(|&at| self.plan.is_moved[at] = true);
                self.plan.batches[open].moved.extend(moved);
                self.plan.batches[open].checks.push(check);
                return open;
            }
        }
        let batch = self.add_batch(check, None);
        *self.open.insert(batch)
    }

    /// Finds the instructions that must move for a register to have its value before `between`.
    fn gather(&self, register: Register, between: &Range<usize>, moved: &mut Vec<usize>) -> bool {
        let write = self.last_writes[register.index].filter(|at| between.contains(at));
        let Some(at) = write.filter(|at| !self.plan.is_moved[*at] && !moved.contains(at)) else {
            return true;
        };
        moved.push(at);
        let it = &self.kernel.code[at];
        moved.len() <= MAX_MOVED
            && self.flow.definition(register).is_some()
            && is_movable(it)
            && it.reads().all(|source| self.gather(source, between, moved))
    }
}

/// Whether it is cheap, and does nothing but compute one integer from its operands.
fn is_movable(it: &Instruction<'_>) -> bool {
    let is_arithmetic = matches!(
        it.opcode,
        "mov"
            | "add"
            | "sub"
            | "mul"
            | "mad"
            | "shl"
            | "shr"
            | "and"
            | "or"
            | "xor"
            | "not"
            | "neg"
            | "min"
            | "max"
            | "cvt"
            | "cvta"
            | "selp"
    );
    let is_steady = |operand: &Operand<'_>| match operand {
        Operand::Special(_, axis) => !axis.is_empty(),
        other => matches!(other, Operand::Register(_) | Operand::Integer(_) | Operand::Region(_)),
    };
    is_arithmetic
        && !it.has("cc")
        && it.modifiers.last().is_some_and(|ty| integer_type(ty).is_some())
        && it.operands.iter().all(is_steady)
}

//! Guesses which regions each register may point into.
//!
//! A wrong guess would fail a correct kernel, so whatever is in doubt gets no guess, and is then
//! checked against everything that the kernel may use.

use std::collections::{BTreeSet, HashMap};

use super::Flow;
use crate::checks::tree::{
    ASSERT, Access, Base, Instruction, Kernel, Kind, Operand, PRINTF, RegionId, Register, Space,
};

/// A register that may point into more regions than this gets no guess.
const MAX_REGIONS: usize = 16;

#[derive(Clone, PartialEq)]
enum Guess {
    /// No instruction that writes it has been looked at yet.
    Pending,
    /// Perhaps null, so it does not spoil a pointer that shares its register.
    Constant,
    Number,
    /// From memory, so either a number or a pointer.
    Loaded,
    /// A pointer into one of these, in order.
    Pointer(Vec<RegionId>),
    /// Made from pointers in some other way.
    Mixed,
}

use Guess::{Constant, Loaded, Mixed, Number, Pending, Pointer};

impl Guess {
    fn either(self, other: Self) -> Self {
        match (self, other) {
            (Pending, it) | (it, Pending) | (Constant, it) | (it, Constant) => it,
            (Pointer(mut all), Pointer(more)) => {
                all.extend(more);
                all.sort_unstable();
                all.dedup();
                if all.len() > MAX_REGIONS { Mixed } else { Pointer(all) }
            }
            (Pointer(_) | Mixed, _) | (_, Pointer(_) | Mixed) => Mixed,
            (Loaded, _) | (_, Loaded) => Loaded,
            (Number, Number) => Number,
        }
    }

    fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Pending, _) | (_, Pending) => Pending,
            (Mixed, _) | (_, Mixed) | (Pointer(_), Pointer(_)) => Mixed,
            (it @ Pointer(_), _) | (_, it @ Pointer(_)) => it,
            (Loaded, _) | (_, Loaded) => Loaded,
            _ => Number,
        }
    }

    fn minus(self, other: Self) -> Self {
        match (self, other) {
            (Pending, _) | (_, Pending) => Pending,
            (Pointer(left), Pointer(right)) if left == right && left.len() == 1 => Number,
            (_, Pointer(_)) | (Pointer(_), Loaded) => Mixed,
            (left, right) => left.plus(right),
        }
    }

    /// After an operation that leaves no pointer whole.
    fn scrambled(self) -> Self {
        match self {
            Pending => Pending,
            Pointer(_) | Mixed => Mixed,
            _ => Number,
        }
    }
}

/// The regions that an access is checked against.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::checks) enum Candidates {
    Among(Vec<RegionId>),
    /// All of [`Origins::exposed`], and what the launch declares.
    Any,
}

impl Candidates {
    pub(super) fn may_be(&self, region: RegionId) -> bool {
        match self {
            Self::Among(regions) => regions.contains(&region),
            Self::Any => true,
        }
    }
}

pub(in crate::checks) struct Origins {
    guesses: Vec<Guess>,
    /// The regions that a pointer with no guess may point into, by the space that it is used in.
    exposed: HashMap<Space, Vec<RegionId>>,
    /// Whether the kernel's parameters have generic addresses.
    converts_parameters: bool,
    grid_barrier: RegionId,
}

impl Origins {
    pub(super) fn new(kernel: &mut Kernel<'_>, flow: &Flow) -> Self {
        let grid_barrier = kernel.add_region(Kind::GridBarrier, 4, 4);
        let (order, count): (Vec<_>, _) =
            (flow.instructions().collect(), kernel.registers.all.len());
        let code = || order.iter().map(|&at| &kernel.code[at]);
        let mut origins = Self {
            guesses: vec![Constant; count],
            exposed: HashMap::new(),
            converts_parameters: code().any(|it| it.opcode == "cvta" && it.space() == Space::Param),
            grid_barrier,
        };
        let mut readers = vec![Vec::new(); count];
        for (rank, it) in code().enumerate() {
            it.reads().for_each(|register| readers[register.index].push(rank));
            it.writes().for_each(|register| origins.guesses[register.index] = Pending);
        }
        // A guess only ever widens, and can do so only a few times.
        let mut due: BTreeSet<_> = (0..order.len()).collect();
        while let Some(rank) = due.pop_first() {
            let it = &kernel.code[order[rank]];
            let result = origins.result(kernel, it);
            for target in it.writes().filter(|target| target.bits > 1) {
                let wider = origins.guesses[target.index].clone().either(result.clone());
                if wider != origins.guesses[target.index] {
                    origins.guesses[target.index] = wider;
                    due.extend(&readers[target.index]);
                }
            }
        }
        let exposed = origins.find_exposed(kernel, code());
        for space in [Space::Generic, Space::Global, Space::Shared, Space::Local, Space::Param] {
            let regions = origins.in_space(kernel, &exposed, space).collect();
            origins.exposed.insert(space, regions);
        }
        origins
    }

    /// The regions that a register may point into. Empty if there is no guess.
    pub(in crate::checks) fn of(&self, register: Register) -> &[RegionId] {
        if let Pointer(regions) = &self.guesses[register.index] { regions } else { &[] }
    }

    pub(super) fn candidates(&self, kernel: &Kernel<'_>, access: &Access) -> Candidates {
        let guessed = match &access.address.base {
            Base::Region(region) => std::slice::from_ref(region),
            Base::Register(register) => self.of(*register),
        };
        let regions: Vec<_> = self.in_space(kernel, guessed, access.space).collect();
        if regions.is_empty() { Candidates::Any } else { Candidates::Among(regions) }
    }

    pub(in crate::checks) fn exposed(&self, space: Space) -> Vec<RegionId> {
        self.exposed.get(&space).cloned().unwrap_or_default()
    }

    fn in_space(
        &self,
        kernel: &Kernel<'_>,
        regions: &[RegionId],
        space: Space,
    ) -> impl Iterator<Item = RegionId> {
        regions.iter().copied().filter(move |&region| {
            match (kernel.regions[region].space(), space) {
                (Space::Param, Space::Generic) => self.converts_parameters,
                (own, _) => own == space || space == Space::Generic,
            }
        })
    }

    fn operand(&self, operand: &Operand<'_>) -> Guess {
        match operand {
            Operand::Region(region) => Pointer(vec![*region]),
            Operand::Special("%envreg1" | "%envreg2", _) => Pointer(vec![self.grid_barrier]),
            // A large one may be an address that was written into the source.
            Operand::Integer(value) if value.unsigned_abs() >> 32 > 0 => Loaded,
            Operand::Integer(_) => Constant,
            Operand::Register(register) if register.bits > 1 => {
                self.guesses[register.index].clone()
            }
            Operand::Vector(parts) => self.combined(parts),
            _ => Number,
        }
    }

    /// The result of an operation that has no rule of its own.
    fn combined(&self, operands: &[Operand<'_>]) -> Guess {
        let guesses = || operands.iter().map(|operand| self.operand(operand));
        // The barrier's address is put together from two halves.
        let is_barrier =
            |it: &Guess| matches!(it, Pointer(regions) if *regions == [self.grid_barrier]);
        match guesses().find(is_barrier) {
            Some(barrier) => barrier,
            None => match guesses().fold(Number, Guess::plus) {
                Pointer(_) => Mixed,
                other => other,
            },
        }
    }

    fn result(&self, kernel: &Kernel<'_>, it: &Instruction<'_>) -> Guess {
        if let Some(argument) = kernel.argument_loaded_by(it) {
            return Pointer(vec![argument]);
        }
        if it.addresses().next().is_some() {
            return if it.element().is_some_and(|(_, bytes)| bytes < 4) { Number } else { Loaded };
        }
        let of = |operand| self.operand(operand);
        let is_unpacked = it.operands.first().is_some_and(|target| target.elements().len() > 1);
        let rest = self.combined(it.sources());
        match (it.opcode, it.sources()) {
            _ if is_unpacked => rest,
            ("mov" | "cvta", [source]) => of(source),
            ("selp" | "slct" | "min" | "max", [a, b, ..]) => of(a).either(of(b)),
            _ if matches!(rest, Pointer(_)) => rest,
            ("add" | "or" | "xor", [a, b]) => of(a).plus(of(b)),
            ("sub", [a, b]) => of(a).minus(of(b)),
            ("mad", [a, b, c]) => of(a).plus(of(b)).scrambled().plus(of(c)),
            // These test an alignment, and the next rounds down to one.
            ("and", [_, Operand::Integer(0..4096)]) | ("rem", [_, Operand::Integer(_)]) => Number,
            ("and", [a, Operand::Integer(..0)]) => of(a),
            ("cvt", [source]) => match of(source) {
                Pointer(all)
                    if all.iter().all(|&it| kernel.regions[it].space() != Space::Global) =>
                {
                    Pointer(all)
                }
                _ => rest,
            },
            ("mul" | "shl" | "shr" | "div" | "rem", _) => rest.scrambled(),
            _ => rest,
        }
    }

    /// An array of the kernel's own is exposed once its address goes where the guesses do not follow.
    fn find_exposed<'i>(
        &self,
        kernel: &Kernel<'_>,
        code: impl Iterator<Item = &'i Instruction<'i>>,
    ) -> Vec<RegionId> {
        let kinds = kernel.regions.iter().map(|region| &region.kind);
        let mut is_exposed: Vec<_> =
            kinds.map(|kind| matches!(kind, Kind::Argument(_) | Kind::Variable { .. })).collect();
        for it in code.filter(|it| !matches!(it.opcode, "setp" | "isspacep" | PRINTF | ASSERT)) {
            let keeps = |region| {
                it.accesses.is_empty()
                    && it.writes().all(|target| self.of(target).contains(&region))
            };
            for source in it.sources().iter().flat_map(Operand::elements) {
                if let Pointer(regions) = self.operand(source) {
                    regions.into_iter().for_each(|region| is_exposed[region] |= !keeps(region));
                }
            }
        }
        (0..is_exposed.len()).filter(|&region| is_exposed[region]).collect()
    }
}

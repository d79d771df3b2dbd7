//! A kernel as one list of instructions, with numbers in place of names.

use std::fmt;
use std::slice;

// Opcodes of the pass's own. The source cannot name them, since they are not on the list of those allowed.
/// Its operand is the label that it defines.
pub(super) const LABEL: &str = "label";
pub(super) const NO_UNROLL: &str = "nounroll";
/// `result, format, arguments`.
pub(super) const PRINTF: &str = "printf";
/// A failed assertion: `expression, file, line`.
pub(super) const ASSERT: &str = "assert";
/// The end of a function that should have returned before it.
pub(super) const END: &str = "end";

/// An index into [`Kernel::regions`].
pub(super) type RegionId = usize;
pub(super) type Label = usize;

#[derive(Default)]
pub(super) struct Kernel<'a> {
    pub(super) name: &'a str,
    pub(super) version: (u32, u32),
    /// `sm_90a` is `(90, "a")`.
    pub(super) target: (u32, &'static str),
    /// Such as `.maxntid`, with its numbers.
    pub(super) directives: Vec<(&'a str, Vec<u64>)>,
    /// The first regions are the parameters themselves, in order.
    pub(super) parameters: Vec<Parameter<'a>>,
    pub(super) regions: Vec<Region<'a>>,
    pub(super) registers: Registers,
    pub(super) labels: usize,
    pub(super) code: Vec<Instruction<'a>>,
}

impl<'a> Kernel<'a> {
    pub(super) fn add_region(&mut self, kind: Kind<'a>, bytes: u64, align: u64) -> RegionId {
        self.regions.push(Region { kind, bytes, align });
        self.regions.len() - 1
    }

    /// The view whose pointer an instruction loads from the kernel's parameters.
    pub(super) fn argument_loaded_by(&self, it: &Instruction<'_>) -> Option<RegionId> {
        match (it.opcode, it.addresses().next()?, it.element()?.1) {
            ("ld", Address { base: Base::Region(region), offset: 0 }, 8) => {
                self.parameters.get(region)?.argument
            }
            _ => None,
        }
    }

    pub(super) fn add_label(&mut self) -> Label {
        self.labels += 1;
        self.labels - 1
    }
}

pub(super) struct Parameter<'a> {
    /// Its type, unless it is an array or a vector.
    pub(super) scalar: Option<&'a str>,
    /// The view that it points to.
    pub(super) argument: Option<RegionId>,
}

/// Memory that the kernel may use.
pub(super) struct Region<'a> {
    pub(super) kind: Kind<'a>,
    /// It means nothing for an argument or dynamic shared memory, whose sizes the launch chooses.
    pub(super) bytes: u64,
    pub(super) align: u64,
}

#[derive(PartialEq)]
pub(super) enum Kind<'a> {
    /// The bytes of a kernel's parameter.
    Value(usize),
    /// The view that a kernel's parameter points to.
    Argument(usize),
    /// A variable of the original module.
    Variable {
        symbol: &'a str,
        is_writable: bool,
    },
    /// A string or a table of the compiler's, which is copied. Bytes past `contents` are zero.
    Table {
        symbol: &'a str,
        contents: Vec<u8>,
    },
    Shared(&'a str),
    DynamicShared,
    Local,
    /// A parameter or a result of a call. Lowering makes it registers, or `Local`.
    Frame,
    /// The word that the driver gives a cooperative launch for the grid's barrier.
    GridBarrier,
}

impl Region<'_> {
    pub(super) fn space(&self) -> Space {
        match self.kind {
            Kind::Value(_) | Kind::Frame => Space::Param,
            Kind::Shared(_) | Kind::DynamicShared => Space::Shared,
            Kind::Local => Space::Local,
            _ => Space::Global,
        }
    }

    pub(super) fn is_read_only(&self) -> bool {
        use Kind::{Table, Value, Variable};
        matches!(self.kind, Value(_) | Table { .. } | Variable { is_writable: false, .. })
    }

    pub(super) fn fixed_size(&self) -> Option<u64> {
        (!matches!(self.kind, Kind::Argument(_) | Kind::DynamicShared)).then_some(self.bytes)
    }

    /// A table's text, if it ends within the table.
    pub(super) fn text(&self) -> Option<&[u8]> {
        let Kind::Table { contents, .. } = &self.kind else { return None };
        let end = contents.iter().position(|&byte| byte == 0).unwrap_or(contents.len());
        ((end as u64) < self.bytes).then(|| &contents[..end])
    }
}

/// There is no constant space: its variables are read through their global addresses.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Space {
    Generic,
    Global,
    Shared,
    Local,
    Param,
}

impl Space {
    pub(super) fn named(modifier: &str) -> Option<Self> {
        Some(match modifier {
            "global" | "const" => Self::Global,
            "shared" | "shared::cta" => Self::Shared,
            "local" => Self::Local,
            "param" | "param::entry" | "param::func" => Self::Param,
            _ => return None,
        })
    }

    /// Its modifier. A generic address has none.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Generic => "",
            Self::Global => "global",
            Self::Shared => "shared",
            Self::Local => "local",
            Self::Param => "param",
        }
    }
}

/// The size of a type that memory can hold.
pub(super) fn type_bytes(name: &str) -> Option<u64> {
    Some(match name {
        "b8" | "u8" | "s8" => 1,
        "b16" | "u16" | "s16" | "f16" | "bf16" => 2,
        "b32" | "u32" | "s32" | "f32" | "f16x2" | "bf16x2" => 4,
        "b64" | "u64" | "s64" | "f64" => 8,
        "b128" => 16,
        _ => return None,
    })
}

/// The elements of `v2`, `v4` or `v8`.
pub(super) fn vector_length(name: &str) -> Option<u64> {
    [("v2", 2), ("v4", 4), ("v8", 8)].iter().find(|it| it.0 == name).map(|it| it.1)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Register {
    /// Among all the kernel's registers.
    pub(super) index: usize,
    /// A predicate has 1.
    pub(super) bits: u32,
    /// Among those of its width.
    number: u32,
}

/// The name and the type of the registers of each width, by its logarithm.
const CLASSES: [(&str, &str); 8] = [
    ("%p", "pred"),
    ("", ""),
    ("", ""),
    ("%rb", "b8"),
    ("%rs", "b16"),
    ("%r", "b32"),
    ("%rd", "b64"),
    ("%rq", "b128"),
];

impl fmt::Display for Register {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", CLASSES[self.bits.ilog2() as usize].0, self.number)
    }
}

#[derive(Clone, Default)]
pub(super) struct Registers {
    pub(super) all: Vec<Register>,
    counts: [u32; 8],
}

impl Registers {
    pub(super) fn add(&mut self, bits: u32) -> Register {
        let count = &mut self.counts[bits.ilog2() as usize];
        let register = Register { index: self.all.len(), bits, number: *count };
        *count += 1;
        self.all.push(register);
        register
    }

    pub(super) fn declarations(&self) -> String {
        let used = CLASSES.iter().zip(self.counts).filter(|(_, count)| *count > 0);
        used.map(|((name, ty), count)| format!(".reg .{ty} {name}<{count}>;\n")).collect()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Guard {
    pub(super) predicate: Register,
    pub(super) is_negated: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Base {
    Register(Register),
    Region(RegionId),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Address {
    pub(super) base: Base,
    pub(super) offset: i64,
}

impl Address {
    pub(super) fn register(&self) -> Option<Register> {
        if let Base::Register(register) = self.base { Some(register) } else { None }
    }
}

#[derive(Clone, PartialEq)]
pub(super) enum Operand<'a> {
    Register(Register),
    /// `!p`.
    Not(Register),
    /// `r.b0`, in a video instruction.
    Part(Register, &'a str),
    Integer(i64),
    /// As it is to be printed.
    Float(String),
    /// Such as `%tid` and `.x`.
    Special(&'a str, &'a str),
    /// A region's address in its own space. Only a `mov` with no guard has one.
    Region(RegionId),
    /// `_`.
    Sink,
    /// `{a, b}`, or the labels of a `brx.idx`.
    Vector(Vec<Operand<'a>>),
    /// `a|b`.
    Pair(Vec<Operand<'a>>),
    Address(Address),
    Label(Label),
}

impl Operand<'_> {
    /// Its parts, or itself if it has none.
    pub(super) fn elements(&self) -> &[Self] {
        match self {
            Self::Vector(parts) | Self::Pair(parts) => parts,
            _ => slice::from_ref(self),
        }
    }

    pub(super) fn registers(&self) -> impl Iterator<Item = Register> {
        self.elements().iter().filter_map(|element| match element {
            Self::Register(it) | Self::Not(it) | Self::Part(it, _) => Some(*it),
            Self::Address(address) => address.register(),
            _ => None,
        })
    }
}

/// A line of the C++ source.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub(super) file: &'a str,
    pub(super) line: u32,
}

/// Bytes that an instruction touches.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub(super) address: Address,
    pub(super) space: Space,
    /// With an `extent`, this is only the size that an error shows.
    pub(super) bytes: u64,
    /// The size, where only a run tells it. It has 64 bits, and 0 means that nothing is touched.
    pub(super) extent: Option<Register>,
    pub(super) is_write: bool,
}

#[derive(Clone)]
pub(super) struct Instruction<'a> {
    pub(super) guard: Option<Guard>,
    pub(super) opcode: &'a str,
    /// Without their dots.
    pub(super) modifiers: Vec<&'a str>,
    pub(super) operands: Vec<Operand<'a>>,
    pub(super) place: Option<Place<'a>>,
    /// Lowering fills these in.
    pub(super) accesses: Vec<Access>,
}

impl<'a> Instruction<'a> {
    /// `name` is an opcode with its modifiers, such as `mul.wide.u32`.
    pub(super) fn new(name: &'a str, operands: impl Into<Vec<Operand<'a>>>) -> Self {
        let mut words = name.split('.');
        let opcode = words.next().unwrap_or(name);
        let (modifiers, operands) = (words.collect(), operands.into());
        Self { guard: None, opcode, modifiers, operands, place: None, accesses: Vec::new() }
    }

    pub(super) fn name(&self) -> String {
        self.modifiers.iter().fold(self.opcode.to_owned(), |name, word| name + "." + word)
    }

    pub(super) fn has(&self, modifier: &str) -> bool {
        self.modifiers.contains(&modifier)
    }

    pub(super) fn space(&self) -> Space {
        self.modifiers.iter().find_map(|it| Space::named(it)).unwrap_or(Space::Generic)
    }

    /// The first type among its modifiers, with its size.
    pub(super) fn element(&self) -> Option<(&'a str, u64)> {
        self.modifiers.iter().find_map(|&name| Some((name, type_bytes(name)?)))
    }

    pub(super) fn vector_length(&self) -> u64 {
        self.modifiers.iter().find_map(|name| vector_length(name)).unwrap_or(1)
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = Address> {
        self.operands.iter().filter_map(|operand| match operand {
            Operand::Address(address) => Some(*address),
            _ => None,
        })
    }

    /// How many of its first operands it writes: one or none.
    fn results(&self) -> usize {
        let writes = match self.opcode {
            "bar" | "barrier" => self.has("red"),
            "bra" | "brx" | "nanosleep" | "pmevent" | "cp" | LABEL | ASSERT => false,
            _ => !matches!(self.operands.first(), None | Some(Operand::Address(_))),
        };
        usize::from(writes).min(self.operands.len())
    }

    pub(super) fn sources(&self) -> &[Operand<'a>] {
        &self.operands[self.results()..]
    }

    pub(super) fn writes(&self) -> impl Iterator<Item = Register> {
        self.operands[..self.results()].iter().flat_map(Operand::registers)
    }

    /// With what its guard and its checks read.
    pub(super) fn reads(&self) -> impl Iterator<Item = Register> {
        let sources = self.sources().iter().flat_map(Operand::registers);
        let extents = self.accesses.iter().filter_map(|access| access.extent);
        sources.chain(extents).chain(self.guard.map(|guard| guard.predicate))
    }
}

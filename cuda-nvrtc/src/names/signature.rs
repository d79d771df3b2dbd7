//! Compares a kernel's C++ parameters, as the probe reported them, with a Rust signature.

use std::any::TypeId;

use cuda_driver::{ParamInfo, Passing, TensorMap};
use half::{bf16, f16};

use super::demangle;
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Class {
    Signed,
    Unsigned,
    /// Plain `char` and enums, whose sign is the compiler's choice.
    Integer,
    Float,
    Half,
    BFloat,
    E4M3,
    E5M2,
    Bool,
    /// Known only by its size and alignment.
    Other,
}

/// A C++ parameter. For a pointer or a reference, all but `name` describe the pointee.
#[derive(Clone, Debug)]
pub(crate) struct Parameter {
    pub(crate) name: String,
    pub(crate) passing: Passing,
    pub(crate) class: Class,
    /// Zero for `void` and incomplete types.
    pub(crate) size: usize,
    pub(crate) align: usize,
    /// More than one for a vector type such as `float4`, whose `class` is that of a lane.
    pub(crate) lanes: usize,
}

/// `None` if the report is about something other than a single kernel.
pub(crate) fn parse_report(report: &str) -> Option<Vec<Parameter>> {
    let (_, mut rest) = report.split_once("7__factsIJ")?;
    let mut facts = Vec::new();
    while let Some(literal) = rest.strip_prefix("Ly") {
        let digits;
        (digits, rest) = literal.split_once('E')?;
        facts.push(digits.parse::<u64>().ok()?);
    }
    let names = demangle::inner_arguments(report).unwrap_or_default();
    let parameters = facts.iter().enumerate();
    Some(parameters.map(|(index, &fact)| Parameter::new(fact, names.get(index + 1))).collect())
}

impl Parameter {
    /// Unpacks `fact`, the number in which `probe.h` encodes one parameter's kind, size and
    /// alignment.
    fn new(fact: u64, name: Option<&String>) -> Self {
        let passing = match (fact & 16 != 0, fact & 32 != 0) {
            (false, _) => Passing::Value,
            (true, true) => Passing::In,
            (true, false) => Passing::InOut,
        };
        let name = name.cloned().unwrap_or_else(|| match passing {
            Passing::Value => "T".into(),
            Passing::In => "const T*".into(),
            _ => "T*".into(),
        });
        let (class, lanes) = match fact & 15 {
            1 => (Class::Signed, 1),
            2 => (Class::Unsigned, 1),
            3 => (Class::Float, 1),
            4 => (Class::Bool, 1),
            5 => (Class::Integer, 1),
            _ => cuda_type(&name).unwrap_or((Class::Other, 1)),
        };
        let (size, align) = ((fact >> 32) as usize, (fact as u32 >> 8) as usize);
        Self { name, passing, class, size, align, lanes }
    }

    /// Why `rust` cannot be this parameter.
    pub(crate) fn objection(&self, rust: &ParamInfo) -> Option<String> {
        if self.passing != rust.passing() {
            let why = match (self.passing, rust.passing()) {
                (Passing::Value, _) => "The kernel takes a value, not a buffer.",
                (_, Passing::Value) => "The kernel takes a buffer, not a value.",
                (Passing::In, _) => "The kernel only reads it.",
                _ => "The kernel may write it. If it does not, declare it `const`.",
            };
            return Some(why.into());
        }
        if self.accepts(rust) {
            return None;
        }
        let by_layout = self.class == Class::Other || element(rust).is_none();
        let layout = |size, align| format!("has size {size} and alignment {align}");
        let (cpp, rust) = (layout(self.size, self.align), layout(rust.size(), rust.align()));
        let why = by_layout.then(|| format!("The C++ type {cpp}, and the Rust type {rust}."));
        Some(why.unwrap_or_default())
    }

    /// Whether it is `cuda.h`'s tensor map, or a kernel's own declaration of that.
    pub(crate) fn is_tensor_map(&self) -> bool {
        self.can_hold_tensor_map() && self.name.trim_end_matches("_st").ends_with("CUtensorMap")
    }

    /// `cuda.h` aligns a map to 64 bytes in CUDA 12, and to 128 in CUDA 13.
    fn can_hold_tensor_map(&self) -> bool {
        self.passing == Passing::Value && self.size == 128 && self.align >= 64
    }

    fn accepts(&self, rust: &ParamInfo) -> bool {
        if rust.type_id() == TypeId::of::<TensorMap>() {
            return self.can_hold_tensor_map();
        }
        if self.size == 0 {
            return true;
        }
        let Some((class, lanes)) = element(rust).filter(|_| self.class != Class::Other) else {
            return (self.size, self.align) == (rust.size(), rust.align());
        };
        let same_class = match self.class {
            Class::Integer => matches!(class, Class::Signed | Class::Unsigned),
            // Rust's `bool` is not `Pod`.
            Class::Bool => class == Class::Unsigned,
            // Most programs hold FP8 values as `u8`.
            Class::E4M3 | Class::E5M2 => class == self.class || class == Class::Unsigned,
            _ => self.class == class,
        };
        // Vectorized kernels take a buffer of `f32` as `float4*`.
        let is_buffer_of_lanes = lanes == 1 && self.passing != Passing::Value;
        same_class
            && self.size / self.lanes == rust.size() / lanes
            && (self.lanes == lanes || is_buffer_of_lanes)
    }

    /// The Rust type that fits, if there is a standard one.
    pub(crate) fn rust_type(&self) -> Option<String> {
        let bits = 8 * self.size / self.lanes;
        let lane = match self.class {
            Class::Signed | Class::Integer => format!("i{bits}"),
            Class::Unsigned | Class::Bool => format!("u{bits}"),
            Class::Float | Class::Half => format!("f{bits}"),
            Class::BFloat => "bf16".into(),
            Class::E4M3 => "F8E4M3".into(),
            Class::E5M2 => "F8E5M2".into(),
            Class::Other => return self.is_tensor_map().then(|| "TensorMap".into()),
        };
        let element = if self.lanes == 1 { lane } else { format!("[{lane}; {}]", self.lanes) };
        Some(spell(self.passing, &element))
    }
}

/// The class and lanes of CUDA's half, vector and complex types.
fn cuda_type(name: &str) -> Option<(Class, usize)> {
    let name = name.trim_end_matches(['*', '&']).rsplit(' ').next()?;
    if let Some(part) = complex_part(name) {
        return cuda_type(&format!("{part}2"));
    }
    let name = name.trim_end_matches("_16a").trim_end_matches("_32a");
    let (base, lanes) = match name {
        "__half" => return Some((Class::Half, 1)),
        "__nv_bfloat16" => return Some((Class::BFloat, 1)),
        "__nv_fp8_e4m3" => return Some((Class::E4M3, 1)),
        "__nv_fp8_e5m2" => return Some((Class::E5M2, 1)),
        _ => name.split_at_checked(name.len().checked_sub(1)?)?,
    };
    let class = match base {
        "__half" => Class::Half,
        "__nv_bfloat16" => Class::BFloat,
        "float" | "double" => Class::Float,
        "char" | "short" | "int" | "long" | "longlong" => Class::Signed,
        "uchar" | "ushort" | "uint" | "ulong" | "ulonglong" => Class::Unsigned,
        _ => return None,
    };
    Some((class, lanes.parse().ok().filter(|lanes| (1..=4).contains(lanes))?))
}

/// The `T` of libcu++'s or Thrust's `complex<T>`. Both sit in an inline namespace whose name varies.
fn complex_part(name: &str) -> Option<&str> {
    let (namespace, part) = name.strip_suffix('>')?.split_once("::complex<")?;
    let is_known = ["cuda::std", "thrust"].iter().any(|known| namespace.starts_with(known));
    let is_real = matches!(part, "float" | "double" | "__half" | "__nv_bfloat16");
    (is_known && is_real && !namespace.contains('<')).then_some(part)
}

/// The class and lanes of a Rust type. Types of crates that this one does not depend on are
/// recognised by name.
fn element(rust: &ParamInfo) -> Option<(Class, usize)> {
    let path = rust.type_name();
    match (path.split("::").next()?, path.rsplit("::").next()?, rust.size()) {
        ("num_complex", "Complex<f32>" | "Complex<f64>", _) => Some((Class::Float, 2)),
        (_, "F8E4M3", 1) => Some((Class::E4M3, 1)),
        (_, "F8E5M2", 1) => Some((Class::E5M2, 1)),
        _ => scalar(rust.type_id()),
    }
}

/// The class and lanes of a Rust number, or of a short array of them.
fn scalar(id: TypeId) -> Option<(Class, usize)> {
    fn lanes<T: 'static>(id: TypeId) -> Option<usize> {
        let ids = [
            TypeId::of::<T>(),
            TypeId::of::<[T; 2]>(),
            TypeId::of::<[T; 3]>(),
            TypeId::of::<[T; 4]>(),
        ];
        ids.iter().position(|&known| known == id).map(|index| index + 1)
    }
    type Lanes = fn(TypeId) -> Option<usize>;
    let classes: [(Class, &[Lanes]); 5] = [
        (Class::Signed, &[lanes::<i8>, lanes::<i16>, lanes::<i32>, lanes::<i64>, lanes::<isize>]),
        (Class::Unsigned, &[lanes::<u8>, lanes::<u16>, lanes::<u32>, lanes::<u64>, lanes::<usize>]),
        (Class::Float, &[lanes::<f32>, lanes::<f64>]),
        (Class::Half, &[lanes::<f16>]),
        (Class::BFloat, &[lanes::<bf16>]),
    ];
    classes
        .iter()
        .find_map(|(class, types)| Some((*class, types.iter().find_map(|lanes| lanes(id))?)))
}

fn spell(passing: Passing, element: &str) -> String {
    match passing {
        Passing::Value => element.into(),
        Passing::In => format!("In<{element}>"),
        _ => format!("InOut<{element}>"),
    }
}

fn spell_rust(parameter: &ParamInfo) -> String {
    let name = parameter.type_name().replace("half::binary16::", "").replace("half::bfloat::", "");
    spell(parameter.passing(), &name)
}

/// `names` holds the parameters' names, as far as they are known.
pub(crate) fn check(
    kernel: &str,
    cpp: &[Parameter],
    names: &[String],
    rust: &[ParamInfo],
) -> Result<()> {
    let name_of =
        |index: usize| names.get(index).filter(|name| names.len() == cpp.len() && !name.is_empty());
    let mut faults = Vec::new();
    if cpp.len() != rust.len() {
        let plural = if cpp.len() == 1 { "" } else { "s" };
        let (cpp, rust) = (cpp.len(), rust.len());
        faults
            .push(format!("It takes {cpp} parameter{plural}, and the Rust signature has {rust}."));
    } else {
        for (index, (cpp, rust)) in cpp.iter().zip(rust).enumerate() {
            let Some(why) = cpp.objection(rust) else { continue };
            let name = name_of(index).map(|name| format!(" (`{name}`)")).unwrap_or_default();
            let (number, rust) = (index + 1, spell_rust(rust));
            let mut sentences = vec![
                format!("Parameter {number}{name} is `{}` in C++ and `{rust}` in Rust.", cpp.name),
                why,
            ];
            sentences.extend(cpp.rust_type().map(|fix| format!("Use `{fix}`.")));
            sentences.retain(|sentence| !sentence.is_empty());
            faults.push(sentences.join(" "));
        }
    }
    if faults.is_empty() {
        return Ok(());
    }
    let declared = cpp.iter().enumerate().map(|(index, parameter)| match name_of(index) {
        Some(name) => format!("{} {name}", parameter.name),
        None => parameter.name.clone(),
    });
    let message = format!(
        "the signature does not match kernel `{kernel}`. {}\n   C++: ({})\n  Rust: ({})",
        faults.join(" "),
        declared.collect::<Vec<_>>().join(", "),
        rust.iter().map(spell_rust).collect::<Vec<_>>().join(", "),
    );
    Err(Error::new(ErrorKind::Signature, message))
}

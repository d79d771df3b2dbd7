//! Reads a kernel's C++ parameters from the probe's report. `cuda-driver` checks Rust types against them.

use std::any::TypeId;

use cuda_driver::internal::{Class, Passing};
use cuda_driver::{Dynamic, Parameter, Signature};

use super::demangle;

/// Whether a kernel of this signature can do without its declaration, if that cannot be read. An
/// argument list is then checked by its sizes alone.
pub(crate) fn may_go_undeclared<S: Signature>() -> bool {
    TypeId::of::<S>() == TypeId::of::<Dynamic>()
}

/// Gives the parameters the names that the scan of the source found, if it found as many.
pub(crate) fn add_names(parameters: &mut [Parameter], names: &[String]) {
    if parameters.len() == names.len() {
        parameters.iter_mut().zip(names).for_each(|(it, name)| it.name.clone_from(name));
    }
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
    Some(parameters.map(|(index, &fact)| parameter(fact, names.get(index + 1))).collect())
}

/// Unpacks `fact`, the number in which `probe.h` encodes one parameter's kind, size and
/// alignment.
fn parameter(fact: u64, name: Option<&String>) -> Parameter {
    let passing = match (fact & 16 != 0, fact & 32 != 0) {
        (false, _) => Passing::Value,
        (true, true) => Passing::In,
        (true, false) => Passing::InOut,
    };
    let type_name = name.cloned().unwrap_or_else(|| match passing {
        Passing::Value => "T".into(),
        Passing::In => "const T*".into(),
        Passing::InOut => "T*".into(),
    });
    let (class, lanes) = match fact & 15 {
        1 => (Class::Signed, 1),
        2 => (Class::Unsigned, 1),
        3 => (Class::Float, 1),
        4 => (Class::Bool, 1),
        5 => (Class::Integer, 1),
        _ => cuda_type(&type_name).unwrap_or((Class::Other, 1)),
    };
    let (size, align) = ((fact >> 32) as usize, (fact as u32 >> 8) as usize);
    Parameter { name: String::new(), type_name, passing, class, size, align, lanes }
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

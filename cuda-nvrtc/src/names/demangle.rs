//! Reads the part of the Itanium mangling that kernel names and parameter types use.
//!
//! A full demangler would add a sixth to the library's build time. What this one does not know is
//! shown mangled, or described by its size.

/// Substitutions let a short symbol stand for a huge name.
const MAX_LENGTH: usize = 1 << 16;
const MAX_DEPTH: usize = 64;

/// The qualified name of a symbol with its template arguments, or else the symbol itself.
pub(crate) fn name(symbol: &str) -> String {
    Parser::new(symbol).and_then(|mut parser| parser.name()).unwrap_or_else(|| symbol.into())
}

/// The expression that picks this kernel from its overloads, as `static_cast<void(*)(int)>(k)` does.
pub(crate) fn cast(symbol: &str) -> Option<String> {
    let mut parser = Parser::new(symbol)?;
    let name = parser.name()?;
    // Unlike a type's, a function's whole name is no substitution.
    parser.substitutions.pop();
    if name.ends_with('>') {
        parser.template_arguments = parser.argument_lists.pop()?;
        parser.eat("v").then_some(())?;
    }
    let mut parameters = Vec::new();
    while !parser.rest.is_empty() && parser.rest != "v" {
        parameters.push(parser.type_name()?);
    }
    Some(format!("static_cast<void(*)({})>({name})", parameters.join(", ")))
}

/// For the symbol of `function<Type<A, B>>`, the names of `A` and `B`.
pub(super) fn inner_arguments(symbol: &str) -> Option<Vec<String>> {
    let mut parser = Parser::new(symbol)?;
    parser.name()?;
    parser.argument_lists.into_iter().nth_back(1)
}

struct Parser<'a> {
    rest: &'a str,
    substitutions: Vec<String>,
    /// Every template argument list, in the order in which they ended.
    argument_lists: Vec<Vec<String>>,
    /// Those of the function whose parameters are being read.
    template_arguments: Vec<String>,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn new(symbol: &'a str) -> Option<Self> {
        // Relocatable code puts a prefix before the symbol of a static kernel.
        let is_prefixed = symbol.starts_with("__nv_static_");
        let rest =
            if is_prefixed { symbol.split_once("__Z")?.1 } else { symbol.strip_prefix("_Z")? };
        let (substitutions, argument_lists, template_arguments) = Default::default();
        Some(Self { rest, substitutions, argument_lists, template_arguments, depth: 0 })
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn take_until(&mut self, end: char) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(taken)
    }

    fn remember(&mut self, text: String) -> Option<String> {
        self.substitutions.push(text.clone());
        (text.len() < MAX_LENGTH).then_some(text)
    }

    /// `_` is 0, `0_` is 1, and so on.
    fn index(&mut self, radix: u32) -> Option<usize> {
        match self.take_until('_')? {
            "" => Some(0),
            digits => usize::from_str_radix(digits, radix).ok()?.checked_add(1),
        }
    }

    fn identifier(&mut self) -> Option<&'a str> {
        let (digits, rest) = self.rest.split_at(self.rest.find(|c: char| !c.is_ascii_digit())?);
        let (identifier, rest) = rest.split_at_checked(digits.parse().ok()?)?;
        self.rest = rest;
        Some(identifier)
    }

    fn name(&mut self) -> Option<String> {
        let is_nested = self.eat("N");
        let mut name = String::new();
        loop {
            if self.eat("St") {
                name = "std".into();
                continue;
            }
            if self.eat("S") {
                let index = self.index(36)?;
                name = self.substitutions.get(index)?.clone();
            } else {
                self.eat("L");
                let part = self.identifier()?;
                if !part.starts_with("_GLOBAL__N") && !part.starts_with("_INTERNAL") {
                    name = if name.is_empty() { part.into() } else { format!("{name}::{part}") };
                }
                name = self.remember(name)?;
            }
            if self.eat("I") {
                let arguments = self.arguments()?;
                name = self.remember(format!("{name}<{}>", arguments.join(", ")))?;
                self.argument_lists.push(arguments);
            }
            if !is_nested || self.eat("E") {
                return Some(name);
            }
        }
    }

    fn arguments(&mut self) -> Option<Vec<String>> {
        let mut arguments = Vec::new();
        let mut open_lists = 1;
        while open_lists > 0 {
            if self.eat("E") {
                open_lists -= 1;
            } else if self.eat("J") {
                open_lists += 1;
            } else if self.eat("L") {
                arguments.push(self.literal()?);
            } else {
                arguments.push(self.type_name()?);
            }
        }
        Some(arguments)
    }

    fn literal(&mut self) -> Option<String> {
        let is_builtin = self.rest.starts_with(|first: char| first.is_ascii_lowercase());
        let type_name = self.type_name()?;
        let value = self.take_until('E')?.replace('n', "-");
        Some(match (type_name.as_str(), value.as_str()) {
            ("bool", "0") => "false".into(),
            ("bool", _) => "true".into(),
            ("float" | "double", _) => return None,
            _ if is_builtin => value,
            _ => format!("({type_name}){value}"),
        })
    }

    fn type_name(&mut self) -> Option<String> {
        self.depth += 1;
        let name = if self.depth < MAX_DEPTH { self.compound_type() } else { None };
        self.depth -= 1;
        name
    }

    fn compound_type(&mut self) -> Option<String> {
        if let Some((_, name)) = BUILTINS.iter().find(|(code, _)| self.eat(code)) {
            return Some((*name).into());
        }
        let qualifiers = [("r", "__restrict__"), ("V", "volatile"), ("K", "const")];
        let qualifiers: Vec<_> =
            qualifiers.iter().filter(|(code, _)| self.eat(code)).map(|q| q.1).collect();
        let name = if !qualifiers.is_empty() {
            let (qualifiers, inner) = (qualifiers.join(" "), self.type_name()?);
            if inner.ends_with('*') {
                format!("{inner} {qualifiers}")
            } else {
                format!("{qualifiers} {inner}")
            }
        } else if self.eat("P") {
            self.type_name()? + "*"
        } else if self.eat("R") {
            self.type_name()? + "&"
        } else if self.eat("T") {
            let index = self.index(10)?;
            self.template_arguments.get(index)?.clone()
        } else if self.eat("A") {
            let length = self.take_until('_')?;
            format!("{}[{length}]", self.type_name()?)
        } else if self.eat("F") {
            let types = self.arguments()?;
            let (result, parameters) = types.split_first()?;
            format!("{result}({})", parameters.join(", "))
        } else {
            return self.name();
        };
        self.remember(name)
    }
}

#[rustfmt::skip]
const BUILTINS: &[(&str, &str)] = &[
    ("v", "void"), ("b", "bool"), ("c", "char"), ("a", "signed char"), ("h", "unsigned char"),
    ("s", "short"), ("t", "unsigned short"), ("i", "int"), ("j", "unsigned int"), ("l", "long"),
    ("m", "unsigned long"), ("x", "long long"), ("y", "unsigned long long"), ("n", "__int128"),
    ("o", "unsigned __int128"), ("f", "float"), ("d", "double"), ("e", "long double"),
    ("w", "wchar_t"), ("Ds", "char16_t"), ("Di", "char32_t"), ("Du", "char8_t"),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_they_are_written() {
        for (symbol, expected) in [
            ("saxpy", "saxpy"),
            ("_Z5saxpyfPKfPfj", "saxpy"),
            ("_ZN4blas2v25scaleIfLi256ELb1EEEvPT_", "blas::v2::scale<float, 256, true>"),
            ("_ZN29_GLOBAL__N__00000000_4_k_cu_k2anEPi", "an"),
            ("_Z1kIN1a1PIiEEPKS2_Lin3EL4Mode2EEvv", "k<a::P<int>, const a::P<int>*, -3, (Mode)2>"),
            ("_Z1kIXadL_Z1fvEEEvv", "_Z1kIXadL_Z1fvEEEvv"),
        ] {
            assert_eq!(name(symbol), expected);
        }
    }

    #[test]
    fn a_cast_spells_out_the_parameters() {
        for (symbol, expected) in [
            ("_Z1kv", "static_cast<void(*)()>(k)"),
            ("_Z1kPKfS0_j", "static_cast<void(*)(const float*, const float*, unsigned int)>(k)"),
            ("_ZN1a1kENS_1PEPS0_", "static_cast<void(*)(a::P, a::P*)>(a::k)"),
            ("_Z1kIfiEvPT_S1_T0_", "static_cast<void(*)(float*, float*, int)>(k<float, int>)"),
        ] {
            assert_eq!(cast(symbol).as_deref(), Some(expected));
        }
    }

    #[test]
    fn every_truncated_symbol_gives_a_name() {
        let symbol = "_ZN1a1kIJPA4_KfFviES_Lj7EEEEvv";
        assert!((1..=symbol.len()).all(|end| !name(&symbol[..end]).is_empty()));
    }
}

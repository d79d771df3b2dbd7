//! The byte format of cache keys and entries.

use crate::compiled::Artifact;
use crate::includes::dependencies::{Dependency, State};
use crate::kernels::{Declaration, Declarations, Symbols};
use crate::{Diagnostic, Severity};

pub(crate) trait Codec: Sized {
    fn encode(&self, output: &mut Vec<u8>);

    /// Takes one value from the front of `input`.
    fn decode(input: &mut &[u8]) -> Option<Self>;
}

pub(crate) fn encode_bytes(bytes: &[u8], output: &mut Vec<u8>) {
    (bytes.len() as u64).encode(output);
    output.extend_from_slice(bytes);
}

pub(crate) fn decode_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(u64::decode(input)?).ok()?;
    input.split_off(..length)
}

impl Codec for u64 {
    fn encode(&self, output: &mut Vec<u8>) {
        output.extend_from_slice(&self.to_le_bytes());
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        Some(Self::from_le_bytes(input.split_off(..8)?.try_into().ok()?))
    }
}

impl Codec for u32 {
    fn encode(&self, output: &mut Vec<u8>) {
        u64::from(*self).encode(output);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        u64::decode(input)?.try_into().ok()
    }
}

impl Codec for bool {
    fn encode(&self, output: &mut Vec<u8>) {
        output.push(u8::from(*self));
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        input.split_off_first().map(|&byte| byte != 0)
    }
}

impl Codec for String {
    fn encode(&self, output: &mut Vec<u8>) {
        encode_bytes(self.as_bytes(), output);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        str::from_utf8(decode_bytes(input)?).ok().map(Self::from)
    }
}

impl Codec for Box<[u8]> {
    fn encode(&self, output: &mut Vec<u8>) {
        encode_bytes(self, output);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        decode_bytes(input).map(Self::from)
    }
}

impl<T: Codec> Codec for Vec<T> {
    fn encode(&self, output: &mut Vec<u8>) {
        (self.len() as u64).encode(output);
        self.iter().for_each(|item| item.encode(output));
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        (0..u64::decode(input)?).map(|_| T::decode(input)).collect()
    }
}

impl<T: Codec> Codec for Option<T> {
    fn encode(&self, output: &mut Vec<u8>) {
        self.is_some().encode(output);
        self.iter().for_each(|value| value.encode(output));
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        if bool::decode(input)? { T::decode(input).map(Some) } else { Some(None) }
    }
}

impl<A: Codec, B: Codec> Codec for (A, B) {
    fn encode(&self, output: &mut Vec<u8>) {
        self.0.encode(output);
        self.1.encode(output);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        Some((A::decode(input)?, B::decode(input)?))
    }
}

impl Codec for State {
    fn encode(&self, output: &mut Vec<u8>) {
        let tagged: (u64, u64) = match *self {
            Self::NoFolder => (0, 0),
            Self::NoFile => (1, 0),
            Self::Content(value) => (2, value),
            Self::Stamp(value) => (3, value),
            Self::Location(value) => (4, value),
        };
        tagged.encode(output);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        match <(u64, u64)>::decode(input)? {
            (0, _) => Some(Self::NoFolder),
            (1, _) => Some(Self::NoFile),
            (2, value) => Some(Self::Content(value)),
            (3, value) => Some(Self::Stamp(value)),
            (4, value) => Some(Self::Location(value)),
            _ => None,
        }
    }
}

impl Codec for Severity {
    fn encode(&self, output: &mut Vec<u8>) {
        output.push(*self as u8);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        let tag = *input.split_off_first()?;
        [Self::Error, Self::Warning, Self::Note].into_iter().find(|&known| known as u8 == tag)
    }
}

macro_rules! field_by_field {
    ($($name:ident { $($field:ident),* })*) => {$(
        impl Codec for $name {
            fn encode(&self, output: &mut Vec<u8>) {
                $(self.$field.encode(output);)*
            }

            fn decode(input: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: Codec::decode(input)?),* })
            }
        }
    )*};
}

field_by_field! {
    Dependency { path, state }
    Diagnostic { severity, message, file, line, column, source_line, skipped, notes }
    Declaration { name, is_template, parameters }
    Declarations { kernels }
    Symbols { kernels, names, reports }
    Artifact {
        dependencies, builtins, architecture, is_relocatable, ptx, cubin, lto_ir, log, warnings, symbols,
        declarations
    }
}

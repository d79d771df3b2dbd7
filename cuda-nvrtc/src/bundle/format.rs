//! The bytes of a bundle, which `docs/shipping.md` specifies.
//!
//! Every later release reads these versions, so nothing here may change, and none of it is shared
//! with the cache's codec, which may. A change needs a new version, read beside these.

use cuda_driver::Parameter;
use cuda_driver::internal::{Class, Passing};

use super::checked::CheckedCode;
use super::{Entry, Slice};
use crate::load::code::Code;
use crate::options::architecture::Architecture;
use crate::options::architecture::Format;
use crate::{Error, ErrorKind, Result};

/// The line ends and the high bit make a transfer as text fail at once.
const MAGIC: &[u8; 8] = b"\x89CSB\r\n\x1a\n";
const VERSION: u32 = 2;
const HEADER_BYTES: usize = 24;

// Each value is stored as its index. A class that is not listed is stored as `Other`.
const FORMATS: [Format; 2] = [Format::Cubin, Format::Ptx];
const FLAGS: [bool; 2] = [false, true];
const PASSINGS: [Passing; 3] = [Passing::Value, Passing::In, Passing::InOut];
const CLASSES: [Class; 10] = [
    Class::Other,
    Class::Signed,
    Class::Unsigned,
    Class::Integer,
    Class::Bool,
    Class::Float,
    Class::Half,
    Class::BFloat,
    Class::E4M3,
    Class::E5M2,
];

pub(super) fn encode(slices: &[Slice]) -> Vec<u8> {
    let mut body = Writer(Vec::new());
    body.list(slices, Writer::slice);
    let body = body.0;
    let (checksum, length) =
        (crc32fast::hash(&body).to_le_bytes(), (body.len() as u64).to_le_bytes());
    [MAGIC, &VERSION.to_le_bytes()[..], &checksum, &length, &body].concat()
}

pub(super) fn decode(bytes: &[u8]) -> Result<Vec<Slice>> {
    let refuse =
        |why: &str| Error::new(ErrorKind::InvalidImage, format!("cannot read the bundle: {why}"));
    let size = bytes.len();
    if !bytes.starts_with(&MAGIC[..size.min(MAGIC.len())]) {
        return Err(refuse(match bytes.starts_with(&MAGIC[..4]) {
            true => "it is damaged, as a copy in text mode would leave it. Treat it as binary.",
            false => "this is some other file. `Program::bundle` makes one.",
        }));
    }
    let truncated = |whole: &str| {
        refuse(&format!("it is truncated, to {size} bytes{whole}. Copy or make it again."))
    };
    let mut reader = Reader(bytes.get(MAGIC.len()..).unwrap_or_default());
    let version = reader.array().map(u32::from_le_bytes).ok_or_else(|| truncated(""))?;
    if version > VERSION {
        return Err(refuse(&format!(
            "its format has version {version}, and this release of cuda-safe reads up to \
             {VERSION}. Update cuda-safe, or make the bundle again with this release."
        )));
    }
    let checksum = reader.array().map(u32::from_le_bytes).ok_or_else(|| truncated(""))?;
    let length = reader.array().map(u64::from_le_bytes).ok_or_else(|| truncated(""))?;
    if (reader.0.len() as u64) < length {
        return Err(truncated(&format!(" of {}", length.saturating_add(HEADER_BYTES as u64))));
    }
    if version == 0 || reader.0.len() as u64 != length || crc32fast::hash(reader.0) != checksum {
        return Err(refuse("it is damaged, and fails its checksum. Copy or make it again."));
    }
    let slices = reader
        .list(|input| input.slice(version))
        .filter(|all| !all.is_empty() && reader.0.is_empty());
    slices.ok_or_else(|| refuse("its contents are malformed. Make it again."))
}

struct Writer(Vec<u8>);

impl Writer {
    fn number(&mut self, value: usize) {
        self.0.extend((value as u64).to_le_bytes());
    }

    fn tag<T: PartialEq>(&mut self, known: &[T], value: T) {
        self.0.push(known.iter().position(|known| *known == value).unwrap_or(0) as u8);
    }

    fn bytes(&mut self, bytes: impl AsRef<[u8]>) {
        self.number(bytes.as_ref().len());
        self.0.extend(bytes.as_ref());
    }

    fn list<T>(&mut self, items: &[T], write: impl Fn(&mut Self, &T)) {
        self.number(items.len());
        items.iter().for_each(|item| write(self, item));
    }

    fn slice(&mut self, slice: &Slice) {
        self.bytes(&slice.architecture.name);
        self.list(&slice.codes, Self::code);
        self.list(&slice.kernels, Self::entry);
        self.list(&slice.variables, |out, (symbol, name)| {
            out.bytes(symbol);
            out.bytes(name);
        });
        self.list(&slice.checked, |out, code| {
            out.bytes(&code.ptx);
            out.bytes(&code.cubin);
        });
    }

    fn code(&mut self, code: &Code) {
        self.tag(&FORMATS, code.format);
        self.tag(&FLAGS, code.needs_linking);
        self.list(&code.images, |out, image| out.bytes(image));
    }

    fn entry(&mut self, entry: &Entry) {
        self.bytes(&entry.symbol);
        self.list(&entry.names, |out, name| out.bytes(name));
        self.tag(&FLAGS, entry.parameters.is_some());
        entry.parameters.iter().for_each(|parameters| self.list(parameters, Self::parameter));
    }

    fn parameter(&mut self, parameter: &Parameter) {
        self.bytes(&parameter.name);
        self.bytes(&parameter.type_name);
        self.tag(&PASSINGS, parameter.passing);
        self.tag(&CLASSES, parameter.class);
        [parameter.size, parameter.align, parameter.lanes].into_iter().for_each(|n| self.number(n));
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn number(&mut self) -> Option<usize> {
        u64::from_le_bytes(self.array()?).try_into().ok()
    }

    fn tag<T: Copy>(&mut self, known: &[T]) -> Option<T> {
        known.get(usize::from(*self.0.split_off_first()?)).copied()
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?;
        self.0.split_off(..length)
    }

    fn text(&mut self) -> Option<String> {
        str::from_utf8(self.bytes()?).ok().map(String::from)
    }

    /// The count reserves no memory. Each item takes bytes, so a false count soon runs out of them.
    fn list<T>(&mut self, read: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number()?).map(|_| read(self)).collect()
    }

    fn slice(&mut self, version: u32) -> Option<Slice> {
        Some(Slice {
            architecture: Architecture::parse(&self.text()?).ok()?,
            codes: self.list(Self::code)?,
            kernels: self.list(Self::entry)?,
            variables: self.list(|input| Some((input.text()?, input.text()?)))?,
            checked: if version > 1 { self.list(Self::checked)? } else { Vec::new() }.into(),
        })
    }

    fn checked(&mut self) -> Option<CheckedCode> {
        Some(CheckedCode { ptx: self.text()?, cubin: self.bytes()?.into() })
    }

    fn code(&mut self) -> Option<Code> {
        let (format, needs_linking) = (self.tag(&FORMATS)?, self.tag(&FLAGS)?);
        let images = self.list(|input| input.bytes().map(Box::from))?;
        let is_valid = if needs_linking { !images.is_empty() } else { images.len() == 1 };
        is_valid.then_some(Code { format, needs_linking, images })
    }

    fn entry(&mut self) -> Option<Entry> {
        Some(Entry {
            symbol: self.text()?,
            names: self.list(Self::text).filter(|names| !names.is_empty())?,
            parameters: if self.tag(&FLAGS)? { Some(self.list(Self::parameter)?) } else { None },
        })
    }

    fn parameter(&mut self) -> Option<Parameter> {
        Some(Parameter {
            name: self.text()?,
            type_name: self.text()?,
            passing: self.tag(&PASSINGS)?,
            class: self.tag(&CLASSES)?,
            size: self.number().filter(|&size| u32::try_from(size).is_ok())?,
            align: self.number()?,
            lanes: self.number().filter(|&lanes| lanes > 0)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bundle::rust;

    const VERSION_1: &[u8] = include_bytes!("../../tests/bundles/version_1.bundle");

    const VERSION_2: &[u8] = include_bytes!("../../tests/bundles/version_2.bundle");

    #[test]
    fn version_2_is_written_as_it_was_read() {
        assert_eq!(encode(&decode(VERSION_2).unwrap()), VERSION_2);
    }

    #[test]
    fn version_1_is_read_whole() {
        let (mut old, slices) = (&VERSION_1[HEADER_BYTES + 8..], decode(VERSION_1).unwrap());
        for slice in &slices {
            // Version 2 ends each slice with one more list, which is empty here.
            let mut new = Writer(Vec::new());
            new.slice(slice);
            old = old.strip_prefix(new.0.strip_suffix(&[0; 8]).unwrap()).unwrap();
        }
        assert!(old.is_empty() && !slices.is_empty());
    }

    /// The checksum is made to fit, so that the damage reaches the parser.
    #[test]
    fn any_contents_give_a_bundle_or_an_error() {
        // With the images cut short, most changes hit the structure.
        let mut slices = decode(VERSION_1).unwrap();
        let codes = slices.iter_mut().flat_map(|slice| &mut slice.codes);
        codes.flat_map(|code| &mut code.images).for_each(|image| *image = image[..4].into());
        slices[0].checked = [CheckedCode { ptx: "ret;".into(), cubin: vec![1, 2] }].into();
        let (original, mut random) = (encode(&slices), fastrand::Rng::with_seed(1));
        let (mut read, mut refused) = (0, 0);
        for _ in 0..3000 {
            let mut bytes = original.clone();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(HEADER_BYTES..bytes.len());
                bytes[at] = [0, 1, 0xff, b'\n', random.u8(..)][random.usize(..5)];
            }
            let checksum = crc32fast::hash(&bytes[HEADER_BYTES..]);
            bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
            match decode(&bytes) {
                Ok(slices) => {
                    assert_eq!(encode(&slices), bytes);
                    let _ = rust::generate(&slices, "k.bundle");
                    read += 1;
                }
                Err(error) => {
                    assert!(error.to_string().contains("malformed"), "{error}");
                    refused += 1;
                }
            }
        }
        assert!(read > 100 && refused > 100, "{read} read, {refused} refused");
    }
}

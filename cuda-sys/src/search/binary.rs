//! Looks at a file before the system loader does, since glibc's crashes on a truncated one.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::{Host, Os, Reason};

/// Enough of a file's start to hold the ELF or PE headers of any real library.
const HEAD_SIZE: u64 = 4096;
const NOT_A_LIBRARY: &str = "is not a shared library";

/// Says what is wrong with the file at `path`, if it cannot be a library for `host`.
pub(crate) fn inspect(host: &Host, path: &Path) -> Result<(), Reason> {
    let unreadable = |error: io::Error| {
        let text = match error.kind() {
            io::ErrorKind::NotFound if path.is_symlink() => "is a broken link".into(),
            io::ErrorKind::NotFound => "does not exist".into(),
            _ => format!("cannot be read: {error}"),
        };
        Reason { text, os_error: error.raw_os_error() }
    };
    let metadata = path.metadata().map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(if metadata.is_dir() { "is a folder" } else { NOT_A_LIBRARY }.into());
    }
    if metadata.len() == 0 {
        return Err("is empty".into());
    }
    let mut head = Vec::with_capacity(HEAD_SIZE as usize);
    (File::open(path).and_then(|file| file.take(HEAD_SIZE).read_to_end(&mut head)))
        .map_err(unreadable)?;

    let header = match host.os {
        Os::Linux if head.starts_with(b"\x7fELF") => elf(&head),
        Os::Windows if head.starts_with(b"MZ") => portable_executable(&head),
        Os::Mac => return Ok(()),
        _ => return Err(NOT_A_LIBRARY.into()),
    };
    let size = metadata.len();
    match header {
        None => Err("is truncated or damaged".into()),
        Some(Header { arch, .. }) if arch != host.arch => {
            Err(format!("is built for {arch}, and this program for {}", host.arch).into())
        }
        Some(Header { end, .. }) if end > size => {
            Err(format!("is truncated: it has {size} of at least {end} bytes").into())
        }
        Some(_) => Ok(()),
    }
}

struct Header {
    arch: &'static str,
    /// The end of the last part that the headers point to.
    end: u64,
}

fn elf(head: &[u8]) -> Option<Header> {
    let field = |at, size| little_endian(head, at, size);
    let (is_64_bit, machine) = (field(4, 1)? == 2, field(18, 2)?);
    let arch = match machine {
        3 => "x86",
        21 => "powerpc64",
        40 => "arm",
        62 => "x86_64",
        183 => "aarch64",
        _ => "another processor",
    };
    if !is_64_bit {
        return Some(Header { arch, end: 0 });
    }
    let (segments, segment_size, segment_count) = (field(32, 8)?, field(54, 2)?, field(56, 2)?);
    let (sections, section_size, section_count) = (field(40, 8)?, field(58, 2)?, field(60, 2)?);
    let mut end = (sections.checked_add(section_size * section_count)?)
        .max(segments.checked_add(segment_size * segment_count)?);
    // patchelf may move the segment table beyond `head`. Then the loop stops early, and the end of
    // the section table, which comes later in the file, serves as the bound.
    for index in 0..segment_count {
        let segment = segments + index * segment_size;
        let Some(offset) = field(segment.checked_add(8)?, 8) else { break };
        let Some(size) = field(segment + 32, 8) else { break };
        end = end.max(offset.checked_add(size)?);
    }
    Some(Header { arch, end })
}

fn portable_executable(head: &[u8]) -> Option<Header> {
    const SECTION_SIZE: u64 = 40;
    let field = |at, size| little_endian(head, at, size);
    let start = field(60, 4)?;
    let arch = match field(start + 4, 2)? {
        0x14c => "x86",
        0x8664 => "x86_64",
        0xaa64 => "aarch64",
        _ => "another processor",
    };
    let sections = start + 24 + field(start + 20, 2)?;
    let mut end = 0;
    for index in 0..field(start + 6, 2)? {
        let section = sections + index * SECTION_SIZE;
        end = end.max(field(section + 20, 4)? + field(section + 16, 4)?);
    }
    Some(Header { arch, end })
}

fn little_endian(bytes: &[u8], at: u64, size: usize) -> Option<u64> {
    let bytes = bytes.get(usize::try_from(at).ok()?..)?.get(..size)?;
    Some(bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}

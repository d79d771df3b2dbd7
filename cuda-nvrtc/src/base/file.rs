//! Reads source files, up to a limit.

use std::fs::File;
use std::io::Read;

use crate::{Error, ErrorKind, Result};

pub(crate) const MAX_SOURCE_BYTES: usize = 64 << 20;

/// Reads a file, stopping one byte past the limit so that the caller can tell that it is too long.
pub(crate) fn read(path: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let error =
        |cause: &_| Error::new(ErrorKind::InvalidArgument, format!("cannot read {path}: {cause}"));
    File::open(path)
        .and_then(|file| file.take(MAX_SOURCE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| error(&cause).with_source(cause))?;
    Ok(bytes)
}

//! The folder of kernels, which is read at run time so that tuning needs no rebuild.
//!
//! Its files are trusted as the program's own source is: a launch relies on what their comments say.
//! `examples/tensor_cores.rs` includes this file, so it uses nothing else of the benchmarks.

use std::env;
use std::path::{Path, PathBuf};

use cuda_safe::nvrtc::Program;

/// Names a copy of `benches/kernels` to use in its place.
const VARIABLE: &str = "CUDA_SAFE_BENCH_KERNELS";

/// Where the file of this name is. It is an error if there is none.
pub(crate) fn path(name: &str) -> Result<PathBuf, String> {
    let folder = match env::var_os(VARIABLE) {
        Some(folder) if !folder.is_empty() => PathBuf::from(folder),
        _ => Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/kernels"),
    };
    let path = folder.join(name);
    match path.metadata() {
        Ok(_) => Ok(path),
        Err(error) => Err(format!(
            "cannot read {}: {error}. Set {VARIABLE} to a copy of benches/kernels.",
            path.display()
        )),
    }
}

/// The source of this name, which finds its headers beside it.
pub(crate) fn program(name: &str) -> Result<Program, String> {
    path(name).map(Program::from_file)
}

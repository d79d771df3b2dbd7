//! The toolkit's static library that lets one kernel launch another.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use cuda_driver::ErrorKind::Unavailable;
use cuda_sys::Nvrtc;

use super::symbols::with_linkage;
use crate::compile::compiled::Artifact;
use crate::{Error, Result};

const FILE: &str = if cfg!(windows) { "cudadevrt.lib" } else { "libcudadevrt.a" };

/// Ends the error of a program that was linked with it and did not load.
pub(super) const NOTE: &str = "\nThis program launches from a kernel or calls the device runtime, \
    so the toolkit's cudadevrt library was linked in. That is machine code, which needs a real GPU \
    and a driver that is no older than the toolkit.";

/// Whether a unit refers to a function such as `cudaLaunchDeviceV2`, and no other defines it.
pub(super) fn is_called_by(units: &[Artifact]) -> bool {
    let symbols = |linkage| units.iter().flat_map(move |unit| with_linkage(&unit.ptx, linkage));
    let defined: BTreeSet<_> = symbols(".visible").chain(symbols(".weak")).collect();
    symbols(".extern").filter(|symbol| !defined.contains(symbol)).any(|symbol| {
        let rest = symbol.trim_start_matches("__").strip_prefix("cuda");
        rest.is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_uppercase()))
    })
}

/// Reads the library from NVRTC's own install. A toolkit has it beside NVRTC. With wheels it is in
/// the runtime's package, which is found through its headers.
pub(super) fn read() -> Result<Box<[u8]>> {
    let mut folders: Vec<PathBuf> = Vec::new();
    if let Some(nvrtc) = Nvrtc::locate() {
        let packages = nvrtc.include_dirs().iter().filter_map(|headers| headers.parent());
        folders.extend(nvrtc.path().parent().map(Path::to_owned));
        folders.extend(packages.flat_map(|it| ["lib", "lib64", "lib/x64"].map(|lib| it.join(lib))));
    }
    let path = folders.iter().map(|folder| folder.join(FILE)).find(|path| path.is_file());
    let path = path.ok_or_else(|| {
        let message = format!(
            "a launch from a kernel, like any call into the device runtime, must be linked with \
             {FILE}, and NVRTC's install has none. Install the CUDA runtime's package of NVRTC's \
             version, or set CUDA_HOME to a whole toolkit."
        );
        Error::new(Unavailable, message)
    })?;
    fs::read(&path).map(Vec::into).map_err(|cause| {
        let message = format!("cannot read {}: {cause}", path.display());
        Error::new(Unavailable, message).with_source(cause)
    })
}

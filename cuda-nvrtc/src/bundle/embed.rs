//! What a build script does with a bundle: the files for the crate, and the lines for cargo.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::{Bundle, rust};
use crate::base::invalid;
use crate::{Error, ErrorKind, Result};

/// The variables that choose a compiler outright.
const VARIABLES: [&str; 4] = ["CUDA_SAFE_NVRTC", "CUDA_SAFE_NVJITLINK", "CUDA_HOME", "CUDA_PATH"];

pub(super) fn embed(bundle: &Bundle, file: &Path) -> Result<()> {
    let refuse = |why: &str| invalid(format!("cannot embed as {file:?}: {why}"));
    let path = match env::var_os("OUT_DIR") {
        Some(folder) => PathBuf::from(folder).join(file),
        None if file.is_absolute() => file.into(),
        None => {
            return Err(refuse("OUT_DIR is not set. Outside a build.rs, give an absolute path."));
        }
    };
    let name = file.file_name().and_then(|name| name.to_str());
    let name = name.ok_or_else(|| refuse("name a file in UTF-8, such as `kernels.rs`"))?;
    let bundle_name = format!("{name}.bundle");
    let source = rust::generate(&bundle.slices, &bundle_name)?;
    let instructions = instructions(bundle)?;
    write(&path.with_file_name(bundle_name), &bundle.to_bytes())?;
    write(&path, source.as_bytes())?;
    print!("{instructions}");
    Ok(())
}

fn instructions(bundle: &Bundle) -> Result<String> {
    let mut lines = String::new();
    for path in &bundle.origin.paths {
        // Cargo reads one instruction from each line, and trims it.
        if path.contains(['\n', '\r']) || path.trim() != path {
            let message = format!("cannot tell cargo to watch {path:?}. Rename it.");
            return Err(invalid(message));
        }
        lines += &format!("cargo::rerun-if-changed={path}\n");
    }
    // A bundle that was read from bytes has no paths. Then print no `rerun-if` line at all, so that
    // cargo keeps its default of watching the whole package.
    if !lines.is_empty() {
        lines.extend(VARIABLES.map(|name| format!("cargo::rerun-if-env-changed={name}\n")));
    }
    let entries = bundle.slices.iter().flat_map(|slice| &slice.kernels);
    let unread = entries.filter(|it| it.parameters.is_none()).map(|it| it.unreadable());
    let mut unread: Vec<_> = unread.collect();
    unread.sort();
    unread.dedup();
    for warning in bundle.warnings().iter().map(ToString::to_string).chain(unread) {
        lines.extend(warning.lines().map(|line| format!("cargo::warning={line}\n")));
    }
    Ok(lines)
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    fs::write(path, bytes).map_err(|cause| {
        let message = format!("cannot write {}: {cause}", path.display());
        Error::new(ErrorKind::InvalidArgument, message).with_source(cause)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Cache, Program};

    #[test]
    fn cargo_watches_each_file_and_the_folder_if_those_may_not_be_all() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("a b.cuh"), "__global__ void k() { int unused; }").unwrap();
        fs::write(folder.path().join("k.cu"), "#include \"a b.cuh\"").unwrap();
        let program = Program::from_file(folder.path().join("k.cu")).cache(Cache::off());
        let lines = |program: Program| instructions(&program.bundle(&["sm_80"]).unwrap()).unwrap();
        let folder = crate::source::text::absolute(folder.path()).unwrap();
        let watch = |end: &str| format!("cargo::rerun-if-changed={folder}{end}\n");

        let traced = lines(program.clone());
        assert!(
            traced.contains(&watch("/k.cu")) && traced.contains(&watch("/a b.cuh")),
            "{traced}"
        );
        assert!(!traced.contains(&watch("")) && traced.contains("cargo::warning="), "{traced}");
        assert!(traced.lines().all(|line| line.starts_with("cargo::")), "{traced}");
        assert!(lines(program.define("WHEN", "__DATE__")).contains(&watch("")));
    }
}

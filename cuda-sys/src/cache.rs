//! Where results are kept between runs.

use std::env;
use std::path::PathBuf;

/// The folder in which these crates keep compiled kernels and tunings, or `None` if caching is off.
///
/// It is `CUDA_SAFE_CACHE_DIR`, or else `cuda-safe` in `$XDG_CACHE_HOME`, `%LOCALAPPDATA%` or
/// `~/.cache`. It may not exist yet. `CUDA_SAFE_NO_CACHE=1` turns caching off.
pub fn cache_folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if variable("CUDA_SAFE_NO_CACHE").is_some_and(|value| value.as_os_str() != "0") {
        return None;
    }
    variable("CUDA_SAFE_CACHE_DIR").or_else(|| {
        let user = variable(if cfg!(windows) { "LOCALAPPDATA" } else { "XDG_CACHE_HOME" });
        let user = user.filter(|folder| folder.is_absolute());
        Some(user.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("cuda-safe"))
    })
}

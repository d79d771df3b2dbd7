//! The time of a clean debug build of saxpy, written with each library.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::timing::best_of;

const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");
/// Single builds differ by about 15%.
const ROUNDS: usize = 3;

/// The features that match cuda-safe's defaults.
const CUDARC: &str = r#"cudarc = { version = "=0.19.10", default-features = false, features = [
    "std", "driver", "nvrtc", "cublas", "cublaslt", "f16", "dynamic-loading", "cuda-13000",
] }"#;

pub fn measure() -> Result<()> {
    let repository = Path::new(PACKAGE).join("../..");
    let mut programs = [
        (
            format!("cuda-safe = {{ path = {repository:?} }}"),
            include_str!("../../../examples/saxpy.rs"),
        ),
        (CUDARC.into(), include_str!("../examples/saxpy.rs")),
    ];
    let seconds =
        best_of(ROUNDS, &mut programs, |(dependency, source)| clean_build(dependency, source))?;
    println!("\n| Clean debug build of saxpy | cuda-safe | cudarc |\n|---|--:|--:|");
    println!("| CPU-seconds | {:.1} | {:.1} |", seconds[0], seconds[1]);
    Ok(())
}

/// The CPU-seconds to build a program with this one dependency. A crate for each keeps one
/// library's features from reaching the dependencies that it shares with the other.
fn clean_build(dependency: &str, source: &str) -> Result<f64> {
    let folder = env::current_exe()?.with_file_name("clean-build");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(folder.join("src"))?;
    fs::write(folder.join("src/main.rs"), source)?;
    let package = "[package]\nname = \"user\"\nedition = \"2024\"\n[workspace]";
    fs::write(folder.join("Cargo.toml"), format!("{package}\n[dependencies]\n{dependency}\n"))?;

    cargo(&folder, "fetch")?;
    let before = cpu_seconds_of_children()?;
    cargo(&folder, "build")?;
    let seconds = cpu_seconds_of_children()? - before;
    fs::remove_dir_all(&folder)?;
    Ok(seconds)
}

fn cargo(folder: &Path, command: &str) -> Result<()> {
    let status = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
        .args([command, "--quiet"])
        .current_dir(folder)
        .env("CARGO_TARGET_DIR", folder.join("target"))
        // As for a dependency from a registry or from git, and with no compiler cache.
        .env("CARGO_INCREMENTAL", "0")
        .env("RUSTC_WRAPPER", "")
        .status()
        .context("cannot run cargo")?;
    ensure!(status.success(), "`cargo {command}` failed in {}", folder.display());
    Ok(())
}

#[cfg(unix)]
fn cpu_seconds_of_children() -> Result<f64> {
    // SAFETY: the structure holds only integers.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: the output is valid.
    let status = unsafe { libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage) };
    ensure!(status == 0, std::io::Error::last_os_error());
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Ok(seconds(usage.ru_utime) + seconds(usage.ru_stime))
}

#[cfg(not(unix))]
fn cpu_seconds_of_children() -> Result<f64> {
    anyhow::bail!("the build's CPU time is measured only on Unix")
}

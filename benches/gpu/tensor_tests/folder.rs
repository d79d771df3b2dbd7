//! Reading the kernels from another folder. Its variable is set for a new process of these tests.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::suite::{Result, kernel_files, kernels, sweep};

#[test]
fn a_kernel_with_its_header_and_the_sweep_can_be_read() -> Result {
    assert!(!sweep::read()?.is_empty());
    kernel_files::program(kernels::SUM)?.compile("sm_80")?;
    Ok(())
}

/// Runs the test above. The error is what it printed.
fn read_from(folder: &Path) -> std::result::Result<(), String> {
    let output = Command::new(env::current_exe().unwrap())
        .arg("a_kernel_with_its_header_and_the_sweep_can_be_read")
        .env("CUDA_SAFE_BENCH_KERNELS", folder)
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if text.contains("ok. 1 passed") { Ok(()) } else { Err(text) }
}

#[test]
fn the_variable_names_a_folder_whose_edits_need_no_rebuild() -> Result {
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path().join("my kérnels");
    let error = read_from(&folder).unwrap_err();
    assert!(error.contains("my kérnels") && error.contains("CUDA_SAFE_BENCH_KERNELS"), "{error}");

    fs::create_dir(&folder)?;
    for name in [sweep::FILE, kernels::SUM, "reduce.cuh"] {
        let text = fs::read_to_string(kernel_files::path(name)?)?;
        let lines = Vec::from_iter(text.trim_start_matches('\u{feff}').lines());
        fs::write(folder.join(name), format!("\u{feff}{}\r\n", lines.join("\r\n")))?;
    }
    read_from(&folder)?;

    fs::write(folder.join("reduce.cuh"), "#error the header was edited")?;
    let error = read_from(&folder).unwrap_err();
    assert!(error.contains("the header was edited"), "{error}");
    Ok(())
}

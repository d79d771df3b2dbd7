//! Packs what a GPU host needs to run the probes, tests, examples and benchmarks with no Rust.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use jzon::JsonValue;

use crate::{Result, peers, system, toolkits};

const SIZE_LIMIT: u64 = 32 << 20;
/// The test targets that run unchanged on the simulator and on a GPU.
const SUITES: [&str; 2] = ["conformance", "benchmarks"];
/// These stay plain files beside the archive, so that they can be changed on the host.
const SCRIPTS: [&str; 5] = ["run", "rows.sh", "host.sh", "dlpack/round_trip.py", "gpt2/speed.py"];

/// The newest of the pinned toolkits. The probes try its CUBINs on the host's driver.
const NEWEST_NVRTC: &str = "13.5";

/// A cargo target that goes into the kit.
struct Program {
    /// Its kind, in cargo's words.
    kind: String,
    name: String,
    source: String,
    /// Its path in the kit.
    destination: String,
}

pub(crate) fn command() -> Result {
    let programs = programs()?;
    let mut files = build(&programs)?;
    files.push((peers::build()?, "benches/peers"));

    let kit = system::target_dir()?.join("gpu-kit");
    let unpacked = kit.with_extension("unpacked");
    system::remove_folder(&kit)?;
    system::remove_folder(&unpacked)?;
    for (executable, destination) in files {
        let destination = with_folder(unpacked.join(destination))?;
        system::run(Command::new("strip").arg("-o").args([&destination, &executable]))?;
    }
    compile_cubins(&unpacked)?;

    // The programs share most of their code. xz looks far enough back to find that, and gzip does not.
    let archive = with_folder(kit.join("programs.tar.xz"))?;
    system::run(Command::new("tar").arg("-cJf").arg(&archive).arg("-C").arg(&unpacked).arg("."))?;
    system::remove_folder(&unpacked)?;
    let mut size = archive.metadata()?.len();
    let scripts = system::workspace().join("xtask/gpu-kit");
    for script in SCRIPTS {
        size += fs::copy(scripts.join(script), with_folder(kit.join(script))?)?;
    }
    size += copy_folder(&system::workspace().join("benches/kernels"), &kit.join("kernels"))?;

    let summary = format!("{} holds {:.1} MiB", kit.display(), size as f64 / f64::from(1 << 20));
    if size > SIZE_LIMIT {
        return Err(format!("{summary}, and the limit is {} MiB", SIZE_LIMIT >> 20).into());
    }
    println!("{summary}. Copy it to a GPU host, and start `gpu-kit/run OUT_DIR` there.");
    Ok(())
}

/// Makes the folder that `file` is to be in.
fn with_folder(file: PathBuf) -> Result<PathBuf> {
    file.parent().map_or(Ok(()), fs::create_dir_all)?;
    Ok(file)
}

/// Gives the size of what it copied.
fn copy_folder(source: &Path, destination: &Path) -> Result<u64> {
    fs::create_dir_all(destination)?;
    let mut size = 0;
    for entry in fs::read_dir(source)? {
        let entry = entry?;
        let (from, to) = (entry.path(), destination.join(entry.file_name()));
        size += if from.is_dir() { copy_folder(&from, &to)? } else { fs::copy(from, to)? };
    }
    Ok(size)
}

/// Compiles the probes' kernel for each family of devices.
fn compile_cubins(kit: &Path) -> Result {
    let (nvrtc, folder) = (toolkits::library(NEWEST_NVRTC)?, kit.join("cubins"));
    fs::create_dir(&folder)?;
    for architecture in ["sm_80", "sm_90", "sm_100", "sm_120"] {
        let cubin = folder.join(format!("{NEWEST_NVRTC}-{architecture}.cubin"));
        let mut compile = Command::new(kit.join("examples/compile"));
        compile.arg(system::workspace().join("xtask/probes/src/experiments/store.cu"));
        compile.env("CUDA_SAFE_NVRTC", &nvrtc).args(["--arch", architecture, "-o"]).arg(&cubin);
        system::run(&mut compile)?;
    }
    Ok(())
}

fn programs() -> Result<Vec<Program>> {
    let metadata = ["metadata", "--no-deps", "--format-version", "1"];
    let metadata = jzon::parse(&system::output(system::cargo().args(metadata))?)?;
    let packages = metadata["packages"].members().filter(|package| package["name"] != "xtask");
    let targets = packages.flat_map(|package| {
        package["targets"].members().filter_map(move |target| program(&package["name"], target))
    });
    Ok(targets.collect())
}

fn program(package: &JsonValue, target: &JsonValue) -> Option<Program> {
    let (kind, name) = (target["kind"][0].as_str()?, target["name"].as_str()?);
    let is_program = target["crate_types"].contains("bin");
    let destination = match kind {
        "test" if SUITES.contains(&name) => format!("tests/{package}-{name}"),
        "example" if *package == "gpt2" => format!("programs/{name}"),
        "example" if is_program => format!("examples/{name}"),
        // The other benchmarks use no GPU, so they would waste the host's time.
        "bench" if name == "gpu" => format!("benches/{name}"),
        "bin" => format!("programs/{name}"),
        "cdylib" if *package == "dlpack-bridge" => format!("dlpack/lib{name}.so"),
        _ => return None,
    };
    let source = target["src_path"].as_str()?.into();
    Some(Program { kind: kind.into(), name: name.into(), source, destination })
}

/// Builds all of them in one go, and gives each one's executable and its path in the kit.
fn build(programs: &[Program]) -> Result<Vec<(PathBuf, &str)>> {
    let flag = |program: &Program| match &*program.kind {
        "cdylib" => "--lib".into(),
        kind => format!("--{kind}={}", program.name),
    };
    let flags: BTreeSet<String> = programs.iter().map(flag).collect();
    let mut cargo = system::cargo();
    cargo.args(["build", "--release", "--workspace", "--message-format=json-render-diagnostics"]);
    let messages = system::output(cargo.args(flags))?;
    let messages: Vec<JsonValue> =
        messages.lines().map(jzon::parse).collect::<jzon::Result<_>>()?;

    let executable_of = |program: &Program| {
        let is_it = |target: &JsonValue| {
            target["src_path"] == *program.source && target["kind"][0] == *program.kind
        };
        let mut built = messages.iter().filter(|message| is_it(&message["target"]));
        built.find_map(|message| {
            let mut outputs = message["filenames"].members().filter_map(JsonValue::as_str);
            let library = outputs.find(|file| file.ends_with(".so"));
            message["executable"].as_str().or(library).map(Path::new)
        })
    };
    let mut files = Vec::new();
    for program in programs {
        let executable = executable_of(program)
            .ok_or_else(|| format!("cargo built nothing from {}", program.source))?;
        files.push((executable.to_owned(), program.destination.as_str()));
    }
    Ok(files)
}

//! What the kernel cache saves and costs, on the real NVRTC. It needs no GPU.
//!
//! Every sample is the first compile of a new process, timed inside that process. The kinds of
//! sample take turns, so that load on the machine falls on all of them alike.

use std::error::Error;
use std::ffi::CString;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, ptr};

use cuda_safe::nvrtc::{Cache, PrecompiledHeaders, Program};
use cuda_safe::sys::nvrtc::nvrtcResult;
use cuda_safe::sys::{Nvrtc, Version};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const ARCHITECTURE: &str = "sm_90";

const SAXPY: &str = r#"
extern "C" __global__ void saxpy(float a, const float* x, float* y, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = a * x[i] + y[i];
}"#;

const CUB: &str = r#"
#include <cub/block/block_reduce.cuh>
extern "C" __global__ void block_sums(const float* x, float* sums) {
    using Reduce = cub::BlockReduce<float, 256>;
    __shared__ Reduce::TempStorage storage;
    float sum = Reduce(storage).Sum(x[blockIdx.x * 256 + threadIdx.x]);
    if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}"#;

const CUTLASS: &str = r#"
#include <cute/tensor.hpp>
extern "C" __global__ void fill_column(float* x) {
    auto matrix = cute::make_tensor(x, cute::make_shape(cute::Int<32>{}, 8));
    matrix(threadIdx.x, 1) = 1;
}"#;

/// Names CUTLASS's `include` folder.
const CUTLASS_VARIABLE: &str = "CUTLASS_INCLUDE";

/// In the order of a round. A miss fills the cache for the hit that follows it. The last two also add
/// a safe launch's checks, and assemble them.
const KINDS: [&str; 7] = ["open", "bare", "miss", "hit", "pch", "checked miss", "checked hit"];

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    if let [flag, kind, source, cache] = &arguments[..]
        && flag == "--sample"
    {
        println!("{}", sample(kind, source, cache.as_ref())?.as_secs_f64());
        return Ok(());
    }
    let version = Nvrtc::get()?.version();
    // `cargo test --benches` passes no `--bench`, and only checks that this runs.
    let is_timed = arguments.iter().any(|argument| argument == "--bench");
    println!(
        "NVRTC {version}, {ARCHITECTURE}. Median ms; bare, miss and pch exclude opening NVRTC.\n"
    );
    println!("| source | rounds | {} | bare / hit | miss / bare |", KINDS.join(" | "));
    println!("{}|", "|---".repeat(KINDS.len() + 4));
    report("saxpy", SAXPY, if is_timed { 61 } else { 1 })?;
    if version < Version::new(12, 9) {
        println!("\nCUB was not measured: it needs NVRTC 12.9.");
    } else if is_timed {
        report("CUB block reduction", CUB, 7)?;
        match env::var_os(CUTLASS_VARIABLE) {
            Some(_) => report("CuTe tensor", CUTLASS, 3)?,
            None => println!("\nCUTLASS was not measured: set {CUTLASS_VARIABLE} to its headers."),
        }
    }
    Ok(())
}

fn report(name: &str, source: &str, rounds: usize) -> Result<()> {
    let cache = env::temp_dir().join(format!("cuda-safe-bench-{}", std::process::id()));
    let mut samples = KINDS.map(|_| Vec::new());
    for _ in 0..rounds {
        for (kind, samples) in KINDS.iter().zip(&mut samples) {
            let mut child = Command::new(env::current_exe()?);
            let output = child.args(["--sample", kind, source]).arg(&cache).output()?;
            if !output.status.success() {
                return Err(String::from_utf8_lossy(&output.stderr).into());
            }
            samples.push(1e3 * str::from_utf8(&output.stdout)?.trim().parse::<f64>()?);
        }
        fs::remove_dir_all(&cache)?;
    }
    let [_, bare, miss, hit, ..] = &samples;
    let ratio = |a: &[f64], b: &[f64]| median(a.iter().zip(b).map(|(a, b)| a / b).collect());
    let (speedup, overhead) = (ratio(bare, hit), ratio(miss, bare));
    let times = samples.map(|samples| format!("{:.2}", median(samples))).join(" | ");
    println!("| {name} | {rounds} | {times} | {speedup:.0} | {overhead:.3} |");
    Ok(())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn sample(kind: &str, source: &str, cache: &Path) -> Result<Duration> {
    if !matches!(kind, "open" | "hit" | "checked hit") {
        Nvrtc::get()?;
    }
    let headers = PrecompiledHeaders::new();
    let cutlass = env::var(CUTLASS_VARIABLE).ok().filter(|_| source == CUTLASS);
    let program = |source: &str| cutlass.iter().fold(Program::new(source), Program::include_dir);
    let with_headers = |source: &str| {
        program(source).cache(Cache::off()).precompiled_headers(&headers).compile(ARCHITECTURE)
    };
    if kind == "pch" {
        with_headers(&source.replace("float", "int"))?;
    }
    let start = Instant::now();
    match kind {
        "open" => drop(Nvrtc::get()?),
        "bare" => compile_bare(source, cutlass.as_deref())?,
        // A bundle does that work as a first launch does, and needs no driver.
        "checked miss" | "checked hit" => {
            drop(program(source).cache(Cache::at(cache)).bundle(&[ARCHITECTURE])?)
        }
        "pch" => drop(with_headers(source)?),
        _ => {
            let compiled = program(source).cache(Cache::at(cache)).compile(ARCHITECTURE)?;
            assert_eq!(compiled.is_from_cache(), kind == "hit");
        }
    }
    Ok(start.elapsed())
}

/// The least that gets a CUBIN out of NVRTC.
fn compile_bare(source: &str, cutlass: Option<&str>) -> Result<()> {
    let nvrtc = Nvrtc::get()?;
    let mut options = vec![format!("-arch={ARCHITECTURE}"), "-std=c++17".into()];
    options.extend(cutlass.iter().flat_map(|dir| [format!("-I{dir}"), "-default-device".into()]));
    options.extend(nvrtc.include_dirs().iter().map(|dir| format!("-I{}", dir.display())));
    options.extend((nvrtc.version() >= Version::new(12, 9)).then(|| "--no-cache".into()));
    let options =
        options.into_iter().map(CString::new).collect::<std::result::Result<Vec<_>, _>>()?;
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    let (api, source, none) = (nvrtc.api(), CString::new(source)?, ptr::null());
    let check = |result| assert_eq!(result, nvrtcResult::NVRTC_SUCCESS);
    let (mut program, mut size) = (ptr::null_mut(), 0);
    // SAFETY: the strings outlive the calls, and the buffer has the size that NVRTC asked for.
    unsafe {
        check(api.nvrtcCreateProgram.get()?(
            &mut program,
            source.as_ptr(),
            ptr::null(),
            0,
            none,
            none,
        ));
        check(api.nvrtcCompileProgram.get()?(program, options.len().try_into()?, options.as_ptr()));
        check(api.nvrtcGetCUBINSize.get()?(program, &mut size));
        check(api.nvrtcGetCUBIN.get()?(program, vec![0; size].as_mut_ptr()));
        check(api.nvrtcDestroyProgram.get()?(&mut program));
    }
    Ok(())
}

//! Benchmarks on a GPU, each beside its baseline: `cargo bench --bench gpu [-- FILTER]`.
//!
//! This process only hands out the rows and keeps the table. Each group runs in a worker process,
//! so that a kernel which hangs or faults costs one row.
//!
//! `tests.rs` runs the same benchmarks once at a tiny size, on a GPU or on the simulator.

mod measure;
mod schedule;
mod suite;
mod table;
mod worker;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};
use std::{env, fs};

use cuda_safe::driver::Device;
use cuda_safe::sys::Driver;

use schedule::Schedule;
use suite::{Benchmark, Result, Scale};
use table::{Outcome, Table};
use worker::Workers;

/// Goes beside criterion's own files.
const TABLE: &str = "gpu.md";
/// Several times what the slowest row should take, with its compiling and autotuning.
const ROW_LIMIT: Duration = Duration::from_secs(20);

fn main() -> Result<ExitCode> {
    // `cargo test --all-targets` runs this program too, with no such flag.
    if !has_flag("--bench") {
        return Ok(ExitCode::SUCCESS);
    }
    // Criterion's `--test` runs each benchmark once and times nothing, so the simulator may do it.
    let (device, is_timed) = (Device::new(0).and_then(|device| device.name()), !has_flag("--test"));
    let is_simulator = device.as_ref().is_ok_and(|it| it.to_lowercase().contains("simulator"));
    let scale = if is_simulator && !is_timed { Scale::Tiny } else { Scale::Full };
    let filter = env::args().nth(1).filter(|arg| !arg.starts_with('-')).unwrap_or_default();
    let mut benchmarks = suite::all(scale);
    benchmarks.retain(|benchmark| benchmark.name.contains(&filter));

    if let Ok(group) = env::var(worker::GROUP) {
        measure::serve(&group, &benchmarks, scale, is_timed);
    } else if has_flag("--list") {
        benchmarks.iter().for_each(|benchmark| println!("{}: benchmark", benchmark.name));
    } else if benchmarks.is_empty() {
        println!("skipped: no GPU benchmark has {filter:?} in its name");
    } else {
        match device {
            Err(error) => skip(&benchmarks, &error.to_string()),
            Ok(_) if is_simulator && is_timed => {
                skip(
                    &benchmarks,
                    "there is no GPU, and the simulator's timings would mean nothing",
                );
            }
            Ok(device) => return run(&benchmarks, &device, is_timed),
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn has_flag(flag: &str) -> bool {
    env::args().any(|arg| arg == flag)
}

fn skip(benchmarks: &[Benchmark], reason: &str) {
    let mut groups: Vec<_> = benchmarks.iter().map(Benchmark::group).collect();
    groups.dedup();
    println!("skipped: {} GPU benchmarks ({}): {reason}", benchmarks.len(), groups.join(", "));
}

fn run(benchmarks: &[Benchmark], device: &str, is_timed: bool) -> Result<ExitCode> {
    let driver = Driver::get()?.version().map_or("?".into(), |version| version.to_string());
    let meaning = match is_timed {
        true => "The ratio is cuda-safe's speed over the baseline's",
        false => "A rehearsal: results were checked, and nothing was timed",
    };
    let names: Vec<&str> = benchmarks.iter().map(|benchmark| &*benchmark.name).collect();
    let mut table = Table::new(format!("{device}, CUDA {driver} driver. {meaning}."), &names);
    let folder = env::var_os("CRITERION_HOME").map_or("target/criterion".into(), PathBuf::from);
    save(&table, &folder)?;

    let program = env::current_exe()?;
    let row_limit = seconds("CUDA_SAFE_BENCH_ROW_SECONDS")?.unwrap_or(ROW_LIMIT);
    let mut workers = Workers::new(row_limit, || {
        let mut command = Command::new(&program);
        command.args(env::args_os().skip(1));
        command
    });
    let mut schedule = Schedule::new(&names, seconds("CUDA_SAFE_BENCH_SECONDS")?);
    let start = Instant::now();
    while let Some(turn) = schedule.next(start.elapsed()) {
        let outcome = workers.run(names[turn.row], turn.measurement, turn.time_left);
        if matches!(outcome, Outcome::Hung(_)) {
            schedule.postpone_rows_like(turn.row);
        }
        table.set(turn.row, outcome);
        table.notes.clone_from(&workers.notes);
        // Saved as it grows, so that a run which is cut short leaves its figures.
        save(&table, &folder)?;
    }
    drop(workers);
    println!("\n{table}\nThe table is in {}\n\n{}", folder.join(TABLE).display(), table.summary());
    Ok(if table.has_failure() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// The time that a variable gives, if it is set.
fn seconds(variable: &str) -> Result<Option<Duration>> {
    let Some(text) = env::var_os(variable).filter(|text| !text.is_empty()) else { return Ok(None) };
    match text.to_str().and_then(|text| text.parse::<u32>().ok()) {
        Some(seconds @ 1..) => Ok(Some(Duration::from_secs(seconds.into()))),
        _ => Err(format!("{variable} is {text:?}, not a whole number of seconds above 0").into()),
    }
}

fn save(table: &Table, folder: &Path) -> Result {
    let path = folder.join(TABLE);
    fs::create_dir_all(folder)
        .and_then(|()| fs::write(&path, table.to_string()))
        .map_err(|error| format!("cannot write {}: {error}", path.display()).into())
}

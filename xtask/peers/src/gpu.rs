//! Launches, graph replays and uploads on the real driver, timed until the device has finished them.

use anyhow::{Result, ensure};
use cuda_safe::driver::Context;

use crate::contenders::{self, Contender, LEN, NAMES, Operation, raw};
use crate::report::{self, Row, Target};
use crate::timing::{best_of, nanoseconds_each};

const ROUNDS: usize = 40;
const KERNELS_PER_ROUND: u32 = 2000;
const TARGETS: &[Target] =
    &[("raw", 1.03), ("cudarc-default", 1.0), ("cudarc-stream", 1.0), ("cudarc-untracked", 1.0)];

type Prepare = fn(&dyn Contender) -> Result<Operation>;

/// With the number of kernels or copies that each one runs, which is also what it first writes.
const OPERATIONS: &[(&str, Prepare, u32)] = &[
    ("launch", |it| it.launch(), 1),
    ("unchecked_launch", |it| it.unchecked_launch(), 1),
    ("dynamic_launch", |it| it.dynamic_launch(), 1),
    ("eager", |it| it.eager(), 1),
    ("replay_10", |it| it.replay(10), 10),
    ("graph_replay", |it| it.replay(100), 100),
    ("replay_1000", |it| it.replay(1000), 1000),
    ("small_upload", |it| it.small_upload(), 1),
];

/// The rows that were timed, and how many failed.
pub fn measure() -> Result<(Vec<Row>, usize)> {
    let context = Context::new(0)?;
    let (device, contenders) = (context.device().name()?, contenders::all()?);
    let has_pools = context.memory_pool().is_stream_ordered();
    if has_pools {
        raw::keep_freed_memory()?;
    }
    let is_timed = !device.to_lowercase().contains("simulator");
    if is_timed {
        println!("Time for one operation on {device}, CUDA {} driver\n", context.driver_version());
        report::print_header();
    }
    let (mut rows, mut failures) = (Vec::new(), 0);
    for &(name, prepare, kernels) in OPERATIONS {
        if name == "eager" && !has_pools {
            println!("skipped {name}: needs memory pools");
            continue;
        }
        let outcome = checked(&contenders, prepare, kernels).and_then(|operations| {
            is_timed.then(|| time(name, operations, KERNELS_PER_ROUND / kernels)).transpose()
        });
        match outcome {
            Ok(Some(row)) => rows.push(row),
            Ok(None) => println!("{name} is right, and was not timed: {device} is not a GPU"),
            Err(error) => {
                println!("FAILED {name}: {error:#}");
                failures += 1;
            }
        }
    }
    Ok((rows, failures))
}

/// Each contender's operation, whose first run has written the right result.
fn checked(
    contenders: &[Box<dyn Contender>],
    prepare: Prepare,
    kernels: u32,
) -> Result<Vec<Operation>> {
    let mut operations = Vec::new();
    for (contender, who) in contenders.iter().zip(NAMES) {
        let mut operation = prepare(contender.as_ref())?;
        operation.run(1)?;
        let output = raw::read_output(&operation)?;
        ensure!(output == [kernels as f32; LEN], "{who} gave {output:?}");
        operations.push(operation);
    }
    Ok(operations)
}

fn time(name: &'static str, mut operations: Vec<Operation>, count: u32) -> Result<Row> {
    let nanoseconds = best_of(ROUNDS, &mut operations, |operation| {
        nanoseconds_each(count, || operation.run(count).and_then(|()| raw::synchronize()))
    })?;
    let row = Row { operation: name, nanoseconds };
    let cells = row.nanoseconds.iter().map(|time| format!("{:.3} µs", time / 1e3));
    report::print_row(name, cells, &row.verdicts(TARGETS));
    Ok(row)
}

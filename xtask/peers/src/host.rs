//! The cost of each operation on the host, against the do-nothing driver.

use std::thread;

use anyhow::Result;

use crate::contenders::{self, Contender, Operation};
use crate::null_driver::NullDriver;
use crate::report::{self, Row, Target, verdict};
use crate::timing::{best_of, nanoseconds_each, nanoseconds_each_in_parallel};

const ROUNDS: usize = 3000;
const PER_ROUND: u32 = 2000;
const THREAD_ROUNDS: usize = 1000;
/// Long beside a thread's start, and short beside the scheduler's time slice.
const THREAD_ROUND_NANOSECONDS: f64 = 5e5;
const LEAST_SCALING: f64 = 1.7;

type Prepare = fn(&dyn Contender) -> Result<Operation>;

/// Cheaper than cudarc in the two modes that can be its fastest.
const CHEAPEST: &[Target] = &[("cudarc-default", 1.0), ("cudarc-untracked", 1.0)];

const OPERATIONS: &[(&str, Prepare, &[Target])] = &[
    ("launch", |it| it.launch(), CHEAPEST),
    ("unchecked_launch", |it| it.unchecked_launch(), CHEAPEST),
    ("dynamic_launch", |it| it.dynamic_launch(), &[]),
    ("eager", |it| it.eager(), CHEAPEST),
    ("unchecked_eager", |it| it.unchecked_eager(), CHEAPEST),
    ("replay_10", |it| it.replay(10), &[]),
    ("replay_1000", |it| it.replay(1000), &[]),
    ("small_upload", |it| it.small_upload(), &[]),
    ("alloc_free", |it| it.alloc_free(), &[]),
    ("gemm", |it| it.gemm(), &[]),
    ("lt_matmul", |it| it.lt_matmul(), &[]),
    ("all_reduce", |it| it.all_reduce(), &[]),
];

pub fn measure() -> Result<Vec<Row>> {
    let driver = NullDriver::load()?;
    let contenders = contenders::all()?;
    println!("Host time and library calls for one operation, on a driver that does nothing\n");
    report::print_header();
    let rows = measure_operations(&driver, &contenders)?;
    measure_scaling(&contenders, &rows[0])?;
    Ok(rows)
}

/// All rows take turns too, so that each is spread over longer than a slow spell of the machine.
fn measure_operations(driver: &NullDriver, contenders: &[Box<dyn Contender>]) -> Result<Vec<Row>> {
    let mut operations = Vec::new();
    for (_, prepare, _) in OPERATIONS {
        for contender in contenders {
            operations.push(prepare(contender.as_ref())?);
        }
    }
    let times = best_of(ROUNDS, &mut operations, |operation| {
        nanoseconds_each(PER_ROUND, || operation.run(PER_ROUND))
    })?;
    let by_row = operations.chunks_mut(contenders.len()).zip(times.chunks(contenders.len()));
    let mut rows = Vec::new();
    for (&(name, _, targets), (operations, nanoseconds)) in OPERATIONS.iter().zip(by_row) {
        let mut cells = Vec::new();
        for (operation, time) in operations.iter_mut().zip(nanoseconds) {
            let calls = driver.count_calls(|| operation.run(PER_ROUND))?;
            cells.push(format!("{time:.1} ns ({})", (calls as f64 / f64::from(PER_ROUND)).round()));
        }
        let row = Row { operation: name, nanoseconds: nanoseconds.to_vec() };
        report::print_row(name, cells.into_iter(), &row.verdicts(targets));
        rows.push(row);
    }
    Ok(rows)
}

/// The launches a second of two threads that read the same weights, over those of one thread.
fn measure_scaling(contenders: &[Box<dyn Contender>], launch: &Row) -> Result<()> {
    if thread::available_parallelism()?.get() < 2 {
        println!("\nSkipped the launches from two threads, as there is one core.");
        return Ok(());
    }
    // A second set has weights and kernels of its own, and so shows what the machine allows.
    let twins = contenders::all()?;
    let mut teams = Vec::new();
    for ((contender, twin), nanoseconds) in contenders.iter().zip(&twins).zip(&launch.nanoseconds) {
        let count = (THREAD_ROUND_NANOSECONDS / nanoseconds).ceil() as u32;
        teams.push((count, vec![contender.launch()?]));
        teams.push((count, vec![contender.launch()?, contender.launch()?]));
        teams.push((count, vec![contender.launch()?, twin.launch()?]));
    }
    let times = best_of(THREAD_ROUNDS, &mut teams, |(count, team)| {
        nanoseconds_each_in_parallel(*count, team)
    })?;
    let gains = |team: usize| times.chunks(3).map(|it| it[0] / it[team]).collect::<Vec<_>>();
    let (shared, apart) = (gains(1), gains(2));
    let print = |name: &str, gains: &[f64], verdict: &str| {
        report::print_row(name, gains.iter().map(|gain| format!("{gain:.2}x")), verdict);
    };
    let judged = format!("at least {LEAST_SCALING}x: {}", verdict(shared[0] >= LEAST_SCALING));
    print("two threads, shared weights", &shared, &judged);
    print("two threads, separate weights", &apart, "the control");
    if apart[0] < LEAST_SCALING {
        println!("\nEven the control did not scale. Measure again on two idle, physical cores.");
    }
    Ok(())
}

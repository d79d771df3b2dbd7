//! Both ends of running rows in a process that may hang or crash.
//!
//! A request is a line on the worker's input: the milliseconds to sample for, or `-`, and a name.
//! An answer is a marked line of its output. The first one says that the worker is ready.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use crate::suite::group_of;
use crate::table::Outcome;

/// Makes the program a worker for the group that it names.
pub(crate) const GROUP: &str = "CUDA_SAFE_BENCH_WORKER";
/// Tells answers from what criterion and the libraries print.
const MARK: &str = "answer> ";
/// A worker has this many rows' time to get ready. PyTorch is slow to load from a cold disk.
const ROWS_TO_START: u32 = 3;
const TIME_TO_LEAVE: Duration = Duration::from_secs(5);

/// Keeps one worker at a time: a new one for each group, and after each row that goes wrong.
pub(crate) struct Workers<F> {
    row_limit: Duration,
    command: F,
    current: Option<Worker>,
    /// What workers said as they got ready, such as PyTorch's version.
    pub(crate) notes: Vec<String>,
}

impl<F: Fn() -> Command> Workers<F> {
    pub(crate) fn new(row_limit: Duration, command: F) -> Self {
        Self { row_limit, command, current: None, notes: Vec::new() }
    }

    pub(crate) fn run(
        &mut self,
        name: &str,
        measurement: Option<Duration>,
        time_left: Option<Duration>,
    ) -> Outcome {
        let deadline = time_left.map(|left| Instant::now() + left);
        let outcome = self.ask(name, measurement, deadline).unwrap_or_else(|outcome| outcome);
        // After a fault every call on its context fails, so the next row needs a new process.
        if let Some(mut worker) = self.current.take_if(|_| outcome.is_failure()) {
            worker.kill();
        }
        outcome
    }

    fn ask(
        &mut self,
        name: &str,
        measurement: Option<Duration>,
        deadline: Option<Instant>,
    ) -> Result<Outcome, Outcome> {
        self.current.take_if(|worker| worker.group != group_of(name));
        let is_new = self.current.is_none();
        let worker = match &mut self.current {
            Some(worker) => worker,
            none => none.insert(
                Worker::start((self.command)(), group_of(name))
                    .map_err(|error| Outcome::Failed(format!("cannot start a worker: {error}")))?,
            ),
        };
        if is_new {
            match worker.answer(ROWS_TO_START * self.row_limit, deadline)?.split_once(' ') {
                Some(("failed", reason)) => return Err(Outcome::Failed(reason.into())),
                Some((_, note)) if !note.is_empty() && !self.notes.iter().any(|it| it == note) => {
                    self.notes.push(note.into());
                }
                _ => {}
            }
        }
        let milliseconds = measurement.map_or("-".into(), |time| time.as_millis().to_string());
        // If the worker is gone, the wait for its answer tells how it ended.
        let _ =
            writeln!(worker.child.stdin.as_mut().expect("it is piped"), "{milliseconds} {name}");
        let answer = worker.answer(self.row_limit, deadline)?;
        Ok(match answer.split_once(' ') {
            Some(("measured", cells)) => Outcome::Measured(cells.into()),
            Some(("checked", _)) => Outcome::Checked,
            Some(("skipped", reason)) => Outcome::Skipped(reason.into()),
            Some(("failed", reason)) => Outcome::Failed(reason.into()),
            _ => Outcome::Failed(format!("the worker gave the odd answer {answer:?}")),
        })
    }
}

struct Worker {
    group: String,
    child: Child,
    answers: Receiver<String>,
}

impl Worker {
    fn start(mut command: Command, group: &str) -> io::Result<Self> {
        command.env(GROUP, group).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn()?;
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        let (sender, answers) = mpsc::channel();
        thread::spawn(move || {
            for line in output.split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line);
                match line.split_once(MARK) {
                    Some((_, answer)) => drop(sender.send(answer.to_owned())),
                    None => println!("{line}"),
                }
            }
        });
        Ok(Self { group: group.into(), child, answers })
    }

    fn answer(&mut self, limit: Duration, deadline: Option<Instant>) -> Result<String, Outcome> {
        let left = deadline.map_or(limit, |end| end.saturating_duration_since(Instant::now()));
        self.answers.recv_timeout(limit.min(left)).map_err(|error| match error {
            RecvTimeoutError::Timeout if left < limit => Outcome::NotRun,
            RecvTimeoutError::Timeout => Outcome::Hung(limit),
            RecvTimeoutError::Disconnected => Outcome::Failed(match self.child.wait() {
                Ok(status) => format!("its process crashed ({status})"),
                Err(error) => format!("its process was lost: {error}"),
            }),
        })
    }

    /// Either call fails only if the process has ended already.
    fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // The end of its input asks it to leave, which lets a profiler finish its report.
        drop(self.child.stdin.take());
        let start = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) && start.elapsed() < TIME_TO_LEAVE {
            thread::sleep(Duration::from_millis(10));
        }
        self.kill();
    }
}

/// In a worker: each row to run, and the time to sample it for if that is given.
pub(crate) fn requests() -> impl Iterator<Item = (String, Option<Duration>)> {
    io::stdin().lines().map_while(|line| {
        let line = line.ok()?;
        let (milliseconds, name) = line.split_once(' ')?;
        Some((name.to_owned(), milliseconds.parse().ok().map(Duration::from_millis)))
    })
}

/// In a worker: `kind` is `ready`, and then `measured`, `checked`, `skipped` or `failed`.
pub(crate) fn answer(kind: &str, text: &str) {
    println!("{MARK}{kind} {}", text.lines().next().unwrap_or_default());
}

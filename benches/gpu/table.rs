//! The closing table, in Markdown.

use std::fmt;
use std::time::Duration;

use crate::suite::Speed;

pub(crate) struct Figures {
    pub(crate) ours: Speed,
    pub(crate) baseline: Speed,
    pub(crate) baseline_name: &'static str,
    /// The least speed that we aim for, as a multiple of the baseline's.
    pub(crate) target: Option<f64>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Outcome {
    /// With its [`Figures`], as text.
    Measured(String),
    /// Right, and not timed.
    Checked,
    Skipped(String),
    Failed(String),
    /// It was stopped after this long.
    Hung(Duration),
    NotRun,
}

impl Outcome {
    /// A missed target is a finding, not a failure.
    pub(crate) fn is_failure(&self) -> bool {
        matches!(self, Self::Failed(_) | Self::Hung(_) | Self::NotRun)
    }

    /// What it counts as, and the reason where there is one.
    fn describe(&self) -> (&'static str, Option<String>) {
        match self {
            Self::Measured(_) => ("measured", None),
            Self::Checked => ("checked", None),
            Self::Skipped(reason) => ("skipped", Some(reason.clone())),
            Self::Failed(error) => ("FAILED", Some(error.clone())),
            Self::Hung(limit) => ("FAILED", Some(format!("it hung, and was stopped at {limit:?}"))),
            Self::NotRun => ("NOT RUN", Some("out of time".into())),
        }
    }
}

pub(crate) struct Table {
    heading: String,
    pub(crate) notes: Vec<String>,
    rows: Vec<(String, Outcome)>,
}

impl Table {
    /// Every row is there from the start, so that the table of a run that was killed lacks none.
    pub(crate) fn new(heading: String, names: &[&str]) -> Self {
        let rows = names.iter().map(|&name| (name.into(), Outcome::NotRun)).collect();
        Self { heading, notes: Vec::new(), rows }
    }

    pub(crate) fn set(&mut self, row: usize, outcome: Outcome) {
        self.rows[row].1 = outcome;
    }

    pub(crate) fn has_failure(&self) -> bool {
        self.rows.iter().any(|(_, outcome)| outcome.is_failure())
    }

    /// A line for each row that has no result, the gravest first, and then the counts.
    pub(crate) fn summary(&self) -> String {
        let (mut lines, mut counts) = (Vec::new(), Vec::new());
        for kind in ["measured", "checked", "FAILED", "skipped", "NOT RUN"] {
            let described = self.rows.iter().map(|(name, outcome)| (name, outcome.describe()));
            let rows: Vec<_> = described.filter(|(_, (it, _))| *it == kind).collect();
            if !rows.is_empty() {
                counts.push(format!("{} {}", rows.len(), kind.to_lowercase()));
            }
            for (name, (_, reason)) in rows {
                lines.extend(reason.map(|reason| format!("{kind} {name}: {reason}\n")));
            }
        }
        format!("{}{} benchmarks: {}", lines.concat(), self.rows.len(), counts.join(", "))
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for paragraph in [&self.heading].into_iter().chain(&self.notes) {
            writeln!(f, "{paragraph}\n")?;
        }
        writeln!(f, "| Benchmark | cuda-safe | Baseline | Its figure | Ratio | Target |")?;
        writeln!(f, "|---|--:|---|--:|--:|---|")?;
        for (name, outcome) in &self.rows {
            write!(f, "| {name:<30} | ")?;
            match (outcome, outcome.describe()) {
                (Outcome::Measured(figures), _) => write!(f, "{figures}"),
                (_, (kind, Some(reason))) => write!(f, "| | | | {kind}: {reason}"),
                (_, (kind, None)) => write!(f, "| | | | {kind}"),
            }?;
            writeln!(f, " |")?;
        }
        Ok(())
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { ours, baseline, baseline_name, target } = self;
        let ratio = ours.over(*baseline);
        write!(f, "{ours:>14} | {baseline_name:<13} | {baseline:>14} | {ratio:.3} | ")?;
        match *target {
            Some(least) if ratio >= least => write!(f, "{least:.2}, met"),
            Some(least) => write!(f, "{least:.2}, MISSED"),
            None => write!(f, "none"),
        }
    }
}

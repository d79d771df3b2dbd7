//! Decides which row runs next and for how long, so that a limited time yields the most figures.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::suite::group_of;

/// How long a row is sampled: the longest while time allows, and never less than the shortest.
pub(crate) const MEASUREMENT: RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_millis(500);
/// The part of a row's time that goes to its samples. The rest makes its inputs and warms it up.
const SAMPLED_PART: f64 = 0.4;
/// A group may take this many times its even share of the time, since rows differ in cost.
const GROUP_SLACK: f64 = 2.0;

pub(crate) struct Turn {
    pub(crate) row: usize,
    /// Given only when time is limited, as is `time_left`.
    pub(crate) measurement: Option<Duration>,
    pub(crate) time_left: Option<Duration>,
}

/// Rows run in order. Those that are postponed get what time is left after all the others.
pub(crate) struct Schedule<'a> {
    names: &'a [&'a str],
    budget: Option<Duration>,
    waiting: VecDeque<usize>,
    postponed: VecDeque<usize>,
    /// The group that is running, and when its time is up.
    group: Option<(&'a str, Duration)>,
}

impl<'a> Schedule<'a> {
    /// The names of a group are next to each other.
    pub(crate) fn new(names: &'a [&'a str], budget: Option<Duration>) -> Self {
        let waiting = (0..names.len()).collect();
        Self { names, budget, waiting, postponed: VecDeque::new(), group: None }
    }

    /// What to run, `now` after the start. There is nothing once the rows or the time are used up.
    pub(crate) fn next(&mut self, now: Duration) -> Option<Turn> {
        let time_left = self.budget.map(|budget| budget.saturating_sub(now));
        if let Some(time_left) = time_left {
            if time_left.is_zero() {
                return None;
            }
            self.limit_group(now, time_left);
        }
        let rows_left = (self.waiting.len() + self.postponed.len()) as f64;
        let row = self.waiting.pop_front().or_else(|| self.postponed.pop_front())?;
        let measurement = time_left.map(|left| {
            left.mul_f64(SAMPLED_PART / rows_left).clamp(*MEASUREMENT.start(), *MEASUREMENT.end())
        });
        Some(Turn { row, measurement, time_left })
    }

    /// A kernel that hangs at one shape probably hangs at the others, and each hang is costly.
    pub(crate) fn postpone_rows_like(&mut self, row: usize) {
        let without_shape = |name: &'a str| name.rsplit_once('/').map(|(start, _)| start);
        let hung = without_shape(self.names[row]);
        self.postpone(|name| without_shape(name) == hung);
    }

    /// Postpones the rest of a group whose time is up, and gives a group that starts its limit.
    fn limit_group(&mut self, now: Duration, time_left: Duration) {
        if let Some((group, _)) = self.group.filter(|&(_, end)| now >= end) {
            self.postpone(|name| group_of(name) == group);
        }
        let mut groups = self.waiting.iter().map(|&row| group_of(self.names[row])).peekable();
        let Some(&next) = groups.peek() else { return };
        if self.group.is_none_or(|(group, _)| group != next) {
            let rows = groups.filter(|&group| group == next).count();
            let share = GROUP_SLACK * rows as f64 / self.waiting.len() as f64;
            self.group = Some((next, now + time_left.mul_f64(share)));
        }
    }

    fn postpone(&mut self, is_chosen: impl Fn(&'a str) -> bool) {
        let (chosen, rest): (VecDeque<_>, _) =
            self.waiting.iter().partition(|&&row| is_chosen(self.names[row]));
        self.waiting = rest;
        self.postponed.extend(chosen);
    }
}

//! Predicts a call's cost from earlier calls like it.

use std::time::Duration;

use torchscope_memory::Outcome;
use torchscope_torch::Result;

/// Until this many calls have completed, the next may still be much shorter than they were.
const ENOUGH_CALLS: u32 = 3;

/// What one call took.
#[derive(Clone, Copy)]
pub struct Sample {
    /// The processor time of all its threads.
    pub work: Duration,
    pub elapsed: Duration,
    pub largest_block: usize,
    /// If not, it failed or was stopped, and would have taken at least this much.
    pub is_complete: bool,
}

impl Sample {
    pub fn of<T>(outcome: &Outcome<Result<T>>, work: Duration, elapsed: Duration) -> Self {
        let is_complete = outcome.value.is_ok() && outcome.refusal.is_none();
        Self { work, elapsed, largest_block: outcome.largest_block, is_complete }
    }
}

/// The part of a call that a batch would share: its linear layers that have large weights and few rows.
#[derive(Clone, Copy, Default)]
pub struct Sharing {
    pub time: Duration,
    /// The most that such a layer had.
    pub rows: usize,
}

/// What a call adds to a batch that it joins.
#[derive(Clone, Copy)]
pub struct Load {
    pub work: Duration,
    pub bytes: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Estimate {
    /// `None` where a batch would gain little.
    pub load_in_batch: Option<Load>,
    completed: u32,
    /// The range of recent calls' work. Each end moves toward the latest call.
    least: Duration,
    most: Duration,
    /// Moving averages of the elapsed time and of its error, as TCP keeps for a round trip.
    mean: Duration,
    deviation: Duration,
}

impl Estimate {
    /// For work that is known to be short.
    pub fn of_trivial_work() -> Self {
        Self { completed: ENOUGH_CALLS, ..Self::default() }
    }

    pub fn add(&mut self, sample: Sample) {
        let Sample { work, is_complete, .. } = sample;
        if is_complete {
            let raised = if self.completed == 0 { work } else { self.least + self.least / 8 };
            (self.least, self.most) = (work.min(raised), work.max(self.most / 2));
            self.completed = self.completed.saturating_add(1);
        } else {
            self.raise_most(work);
        }
        self.add_time(sample);
    }

    /// For a call in a batch, whose own work is not known.
    pub fn add_time(&mut self, Sample { elapsed, is_complete, .. }: Sample) {
        if self.mean.is_zero() {
            self.mean = elapsed;
        } else if is_complete || elapsed > self.mean {
            self.deviation = (3 * self.deviation + elapsed.abs_diff(self.mean)) / 4;
            self.mean = (3 * self.mean + elapsed) / 4;
        }
    }

    /// Notes how much a complete call that ran alone could have shared.
    pub fn add_sharing(&mut self, sample: Sample, Sharing { time, rows }: Sharing) {
        /// Reading a weight takes about as long as multiplying it by this many rows.
        const ROWS_PER_READ: usize = 16;
        let share = time.div_duration_f64(sample.elapsed).min(1.0);
        let own = 1.0 - share + share * rows as f64 / rows.max(ROWS_PER_READ) as f64;
        self.load_in_batch = (share > 1.0 / 3.0)
            .then(|| Load { work: self.least.mul_f64(own), bytes: sample.largest_block });
    }

    /// Notes that a call which is still running has done this much work.
    pub fn raise_most(&mut self, work: Duration) {
        self.most = self.most.max(work);
    }

    pub fn least_work(&self) -> Duration {
        if self.completed < ENOUGH_CALLS { Duration::ZERO } else { self.least }
    }

    pub fn most_work(&self) -> Duration {
        if self.completed == 0 { Duration::MAX } else { self.most }
    }

    /// Whether the cost seems to depend on the values of the arguments. It does until it is known.
    pub fn varies_widely(&self) -> bool {
        self.most_work() / 8 >= self.least_work()
    }

    /// The time within which most calls end, under the load that recent ones met. Zero if none has run.
    pub fn usual_time(&self) -> Duration {
        self.mean + (4 * self.deviation).clamp(self.mean / 8, self.mean)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(calls: impl IntoIterator<Item = (u64, bool)>) -> Estimate {
        let mut estimate = Estimate::default();
        for (millis, is_complete) in calls {
            let time = Duration::from_millis(millis);
            estimate.add(Sample { work: time, elapsed: time, largest_block: 0, is_complete });
        }
        estimate
    }

    fn range(estimate: Estimate) -> [u128; 2] {
        [estimate.least_work(), estimate.most_work()].map(|work| work.as_millis())
    }

    #[test]
    fn a_cost_is_anything_until_calls_complete() {
        assert_eq!(range(after([(50, false)])), [0, Duration::MAX.as_millis()]);
        assert_eq!(range(after([(80, true)])), [0, 80]);
        assert_eq!(range(after([(80, true); 3])), [80, 80]);
    }

    #[test]
    fn the_range_covers_a_mix_and_forgets_an_outlier() {
        assert_eq!(range(after([(8, true), (800, true), (8, true)])), [8, 400]);
        assert_eq!(range(after([(800, true)].into_iter().chain([(8, true); 7]))), [8, 8]);
    }

    #[test]
    fn the_usual_time_has_a_margin_that_follows_the_noise() {
        assert_eq!(after([(80, true); 9]).usual_time().as_millis(), 90);
        assert_eq!(after([(80, true), (120, true)]).usual_time().as_millis(), 90 + 40);
    }

    #[test]
    fn a_call_that_was_cut_short_can_only_raise_the_usual_time() {
        assert_eq!(after([(80, true), (1, false)]).usual_time().as_millis(), 90);
        assert_eq!(after([(80, true), (120, false)]).usual_time().as_millis(), 130);
    }
}

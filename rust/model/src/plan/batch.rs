//! Runs one plan for several calls at once, so that each large weight is read once for all of them.
//!
//! Each call has its own frame and its own limits, and runs every step by itself. Only the product of a
//! linear layer is computed beforehand, for the rows of all. A row's bits depend on no other row.

use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use torchscope_kernels::{self as kernels, Context, InputRows};
use torchscope_memory::Operation;
use torchscope_torch::{Result, Stack};

use super::array::Array;
use super::call::{Frame, Sums};
use super::operators::linear::{Operands, constant_bytes};
use super::step::Step;
use crate::history::Sharing;
use crate::overhead::Metering;

/// A smaller weight stays in the cache from one call to the next.
const LARGE_WEIGHT: usize = 128 << 10;
/// With more rows than this, a call's arithmetic hides the reading of the weight.
const FEW_ROWS: usize = 48;
/// Calls may join until this share of the large layers has run. They first catch up, which reads those weights again.
const JOINING_SHARE: usize = 4;

/// The positions of the steps that are linear layers with large, constant weights. `frame` has only constants.
pub(super) fn shared_steps(steps: &[Step], frame: &Frame) -> Vec<usize> {
    let is_shared =
        |step: &Step| step.linear_layer(frame).and_then(constant_bytes) >= Some(LARGE_WEIGHT);
    (0..steps.len()).filter(|&position| is_shared(&steps[position])).collect()
}

/// One call in a batch.
pub(crate) struct Member<'p> {
    pub operation: Operation,
    pub metering: Metering,
    /// The method's arguments.
    pub stack: Stack,
    /// The error, once the call has failed.
    pub(super) frame: Result<Frame<'p>>,
    /// How many of the shared steps it has run.
    pub(super) stage: usize,
}

impl<'p> Member<'p> {
    /// Runs `work` under the call's limits, unless the call has failed. A failure frees its values.
    fn attempt<T>(&mut self, work: impl FnOnce(&mut Frame<'p>) -> Result<T>) -> Option<T> {
        let frame = self.frame.as_mut().ok()?;
        let outcome = self.metering.during(|| self.operation.enter(|| work(frame)));
        outcome.value.map_err(|error| self.frame = Err(error)).ok()
    }
}

pub(super) struct Batch<'p> {
    pub steps: &'p [Step],
    pub shared_steps: &'p [usize],
    pub context: &'p Context,
}

impl<'p> Batch<'p> {
    /// Runs every step for the members, and for those that `admit` gives until it has been told to give the last.
    pub fn run(
        &self,
        members: &mut Vec<Member<'p>>,
        admit: &mut dyn FnMut(bool) -> Vec<Member<'p>>,
    ) -> Sharing {
        let (stages, mut is_open, mut sharing) =
            (self.shared_steps.len(), true, Sharing::default());
        let stages_of = |members: &[Member]| {
            members
                .iter()
                .filter(|member| member.frame.is_ok())
                .map(|member| member.stage)
                .collect::<Vec<_>>()
        };
        loop {
            if is_open {
                is_open = stages_of(members)
                    .into_iter()
                    .max()
                    .is_some_and(|stage| stage < stages / JOINING_SHARE);
                members.extend(admit(!is_open));
            }
            let Some(stage) = stages_of(members).into_iter().min().filter(|&stage| stage < stages)
            else {
                break;
            };
            let mut hindmost: Vec<_> =
                members.iter_mut().filter(|member| member.stage == stage).collect();
            self.run_stage(stage, &mut hindmost, &mut sharing);
        }
        members
            .iter_mut()
            .for_each(|member| self.run_steps(member, self.start_of(stages)..self.steps.len()));
        sharing
    }

    fn start_of(&self, stage: usize) -> usize {
        stage.checked_sub(1).map_or(0, |before| self.shared_steps[before] + 1)
    }

    fn run_steps(&self, member: &mut Member<'p>, positions: Range<usize>) {
        member.attempt(|frame| self.steps[positions].iter().try_for_each(|step| step.run(frame)));
    }

    /// Runs the steps up to a shared one, and that one.
    fn run_stage(&self, stage: usize, members: &mut [&mut Member<'p>], sharing: &mut Sharing) {
        let position = self.shared_steps[stage];
        let mut operands = Vec::new();
        for member in members.iter_mut() {
            self.run_steps(member, self.start_of(stage)..position);
            let own = member.attempt(|frame| {
                Ok(self.steps[position].linear_layer(frame).and_then(Operands::of))
            });
            operands.push(own.flatten().filter(|own| own.rows <= FEW_ROWS));
        }
        let (start, rows) = (Instant::now(), operands.iter().flatten().map(|own| own.rows).max());
        self.multiply(members, operands);
        for member in members {
            self.run_steps(member, position..position + 1);
            member.frame.iter().for_each(|frame| drop(frame.sums.take()));
            member.stage += 1;
        }
        sharing.time += rows.map_or(Duration::ZERO, |_| start.elapsed());
        sharing.rows = sharing.rows.max(rows.unwrap_or(0));
    }

    /// Leaves each member's part of the product in its frame. Without memory for that, each computes its own.
    fn multiply(&self, members: &[&mut Member<'p>], operands: Vec<Option<Operands>>) {
        let sharers: Vec<_> = (members.iter().zip(operands))
            .filter_map(|(member, own)| member.frame.as_ref().ok().zip(own))
            .collect();
        let [(_, Operands { weights, bias, .. }), _, ..] = &sharers[..] else { return };
        let inputs: Vec<_> = sharers
            .iter()
            .map(|(_, own)| InputRows { matrix: own.matrix(), count: own.rows })
            .collect();
        let Ok(all) = kernels::linear_of_all(
            self.context,
            &inputs,
            weights,
            bias.as_ref().map(Array::floats),
        ) else {
            return;
        };
        let (all, mut start) = (Rc::new(all), 0);
        for (frame, own) in &sharers {
            frame.sums.set(Some(Sums { all: all.clone(), start }));
            start += own.rows * weights.shape().outputs;
        }
    }
}

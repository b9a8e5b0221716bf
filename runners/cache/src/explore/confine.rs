//! Finds the range of an address for which the machine knows none that is narrow enough, as after a `%`.

use leak_machine::ir::Range;
use leak_machine::program::Ending;
use leak_machine::symbolic::{Answer, Goal, Kind, Term, Terms};
use leak_machine::x86::Flow;
use leak_machine::{Event, Sight};

use super::steer::Steering;
use super::{Explorer, Halt};
use crate::terms::Plan;

/// The most work for trying every input, and how many are sampled otherwise.
const EXHAUSTIVE: u64 = 100_000_000;
const SAMPLES: u64 = 4096;
/// How many of the path's conditions are looked at, and how often the solver may widen the range.
const CONDITIONS: usize = 16;
const WIDENINGS: u32 = 12;
/// No wider range is of any use.
const WIDEST: u64 = 16 << 20;

impl Explorer<'_> {
    /// Runs one instruction, and again with its address's range if the machine could not follow that.
    pub(super) fn step_confined(&mut self) -> Result<Result<(), Ending>, Halt> {
        let (mut ranges, mut has_failed) = (Vec::new(), false);
        loop {
            self.program.machine_mut().confine(&ranges);
            let result = self.step();
            self.program.machine_mut().confine(&[]);
            let (result, machine) = (result?, self.program.machine());
            let coloured = || machine.events().iter().filter(|event| event.word.colours().any());
            let Some(event) = coloured().find(|event| event.sight.steers()).filter(|_| !has_failed)
            else {
                return Ok(result);
            };
            // A range goes by the address's value, so the instruction must have no second address.
            let instruction = machine.last_instruction();
            let is_single = [Sight::Load, Sight::Store]
                .iter()
                .all(|sight| coloured().filter(|event| event.sight == *sight).count() <= 1)
                && instruction.flow == Flow::Next
                && !instruction.decoded.is_string_instruction()
                && !instruction.decoded.is_stack_instruction();
            let is_new = ranges.iter().all(|(value, _)| *value != event.word.value);
            let range = (event.sight == Sight::Unbounded && is_single && is_new)
                .then(|| self.effort.steering.range(machine.terms(), event));
            match range.flatten() {
                Some(range) => ranges.push((event.word.value, range)),
                None if ranges.is_empty() => return Ok(result),
                // A fork runs the instruction again with other values, and must meet the same choices.
                None => (ranges, has_failed) = (Vec::new(), true),
            }
            let (before, input) = (self.take_before(), self.input.clone());
            self.return_to(&before, &input)?;
        }
    }
}

impl Steering {
    /// A range that holds each value of an event's term on its path.
    fn range(&mut self, terms: &Terms, event: &Event) -> Option<Range> {
        let term = event.word.term;
        (term != Term::UNKNOWN && !terms.is_full()).then_some(())?;
        // A run may be handed any declassified value.
        let plan = |roots: &[Term]| {
            Plan::new(terms, roots, |term| terms.node(term).kind == Kind::Released)
        };
        let own = plan(&[term]);
        self.work.spend(own.size).then_some(())?;
        // The conditions that need no other input.
        let mut conditions = Vec::from_iter(terms.conditions(event.path).take(CONDITIONS));
        conditions.retain(|(condition, _)| {
            let both = plan(&[term, *condition]);
            self.work.spend(both.size) && both.inputs.len() == own.inputs.len()
        });
        let plan = plan(&Vec::from_iter(
            [term].into_iter().chain(conditions.iter().map(|(term, _)| *term)),
        ));
        let inputs =
            Vec::from_iter(plan.inputs.iter().map(|(term, slot)| (terms.node(*term), *slot)));
        let size = |range: Range| (range.high - range.low).saturating_add(1);
        let all = inputs.iter().map(|(node, _)| size(node.range)).fold(1, u64::saturating_mul);
        let is_exhaustive = all.saturating_mul(plan.cost()) <= EXHAUSTIVE.min(self.work.0 / 2);
        let tries = if is_exhaustive { all } else { SAMPLES };
        self.work.afford(tries * plan.cost()).then_some(())?;

        let (mut range, mut slots) = (Range::exactly(event.word.value), plan.slots.clone());
        for mut rest in 0..tries {
            for (node, slot) in &inputs {
                let values = size(node.range);
                slots[*slot] = node.range.low
                    + if is_exhaustive { rest % values } else { self.rng.u64(..values) };
                rest /= values;
            }
            plan.run(&mut slots);
            if conditions
                .iter()
                .zip(&plan.outputs[1..])
                .all(|((_, value), slot)| slots[*slot] == *value)
            {
                range = range.join(Range::exactly(slots[plan.outputs[0]]));
            }
        }
        if range.high - range.low <= WIDEST && is_exhaustive {
            return Some(range);
        } else if range.high - range.low > WIDEST {
            // The conditions that were left out may be what keeps it within bounds.
            range = Range::exactly(event.word.value);
        }
        (!terms.is_released(term)).then_some(())?;
        for widening in 0..WIDENINGS {
            let below = range.low.checked_sub(1).map(|high| Range::new(0, high));
            let above = range.high.checked_add(1).map(|low| Range::new(low, u64::MAX));
            let mut is_open = false;
            for (outside, is_above) in [(below, false), (above, true)] {
                match self.solver.solve(terms, event.path, term, &Goal::Within(vec![outside?])) {
                    Answer::Impossible => continue,
                    Answer::Unknown => return None,
                    Answer::Found(_) if is_above => {
                        range.high = range.high.saturating_add(8 << (2 * widening))
                    }
                    Answer::Found(_) => range.low = range.low.saturating_sub(8 << (2 * widening)),
                }
                is_open = true;
            }
            if !is_open {
                return Some(range);
            }
        }
        None
    }
}

//! Follows each value of a branch, target, count or address, and merges what comes of them.

use leak_machine::program::{Bookmark, Input};
use leak_machine::x86::Flow;
use leak_machine::{Event, Side, Sight};

use super::join::Join;
use super::steer::VALUES;
use super::{Before, Exit, Explorer, Halt};
use crate::model::{Fork, Step};

/// How many forks may be open at once.
const DEPTH: usize = 1100;
/// How many inputs are kept as starting points for witnesses.
const SEEDS: usize = 4096;

/// How the machine is made to take an arm.
enum Way {
    /// By running on this input.
    Seated(Input),
    /// By jumping there, as no input is known that does.
    Forced,
}

/// An arm that some input gets through.
struct Arm {
    value: u64,
    steps: Vec<Step>,
    side: Side,
    bookmark: Bookmark,
    /// The input that it ended with, unless it was forced.
    input: Option<Input>,
    exit: Exit,
}

/// A choice whose arms are being followed.
struct Choice<'e> {
    event: &'e Event,
    /// Which of its instruction's choices it is.
    index: usize,
    source: u32,
    before: Box<Before>,
    join: Join,
    /// The input that led to it.
    home: Input,
}

impl Explorer<'_> {
    /// Follows each value of the `index`th choice of the last instruction. Nothing if it has only one.
    pub(super) fn choose(
        &mut self,
        event: &Event,
        index: usize,
        steps: &mut Vec<Step>,
    ) -> Result<Option<Exit>, Halt> {
        let (present, ways) = (event.word.value, self.other_ways(event)?);
        if ways.is_empty() {
            // The solver takes a declassified value for the secret that it was, but a run may be handed another.
            let terms = self.program.machine().terms();
            let mut involved = terms.conditions(terms.path()).map(|(term, _)| term);
            if event.sight == Sight::Assumption || involved.any(|term| terms.is_released(term)) {
                steps.push(Step::Keep { source: self.recorder.condition(event), value: present });
            }
            return Ok(None);
        } else if self.open >= DEPTH {
            return Err(
                self.limit(format!("more than {DEPTH} of its branches lie within each other"))
            );
        }
        let source = self.recorder.choice(self.program, &self.tracer, event);
        let before = self.take_before();
        if let Sight::Target(_) = event.sight {
            let targets = Vec::from_iter(ways.iter().map(|(target, _)| *target).chain([present]));
            self.graph.add_targets(self.program, before.pc, &targets);
        }
        let instruction = self.program.machine().last_instruction();
        let pc = match instruction.flow {
            Flow::Branch { .. } | Flow::Direct { .. } | Flow::Indirect { .. } => {
                self.graph.join(self.program, before.pc)
            }
            _ => Some(instruction.end()),
        };
        let (join, home) = (Join { pc, depth: before.depth }, self.input.clone());
        let choice = Choice { event, index, source, before, join, home };

        let (count, outer) = (ways.len() + 1, self.recorder.enter(source));
        self.open += 1;
        let mut arms = Vec::new();
        for (value, way) in [(present, Way::Seated(choice.home.clone()))].into_iter().chain(ways) {
            arms.extend(self.follow(&choice, value, way)?);
        }
        self.recorder.leave(outer);
        self.open -= 1;
        self.before.pc = choice.before.pc;
        self.merge(&choice, arms.len() < count, arms, steps).map(Some)
    }

    fn other_ways(&mut self, event: &Event) -> Result<Vec<(u64, Way)>, Halt> {
        if event.sight == Sight::Assumption {
            return Ok(Vec::new());
        }
        let others = self.others(event);
        if !others.complete && event.sight != Sight::Branch {
            return Err(self.limit(match event.sight {
                Sight::Trap => "this division may fault".into(),
                _ if others.found.len() >= VALUES => {
                    format!("an address, count or target here has more than {VALUES} values")
                }
                _ => "the values of an address, count or target here could not be listed".into(),
            }));
        }
        let forced = (!others.complete).then_some((event.word.value ^ 1, Way::Forced));
        Ok(others
            .found
            .into_iter()
            .map(|(value, input)| (value, Way::Seated(input)))
            .chain(forced)
            .collect())
    }

    /// Nothing if `assume` discards every input that takes the arm.
    fn follow(&mut self, choice: &Choice, value: u64, mut way: Way) -> Result<Option<Arm>, Halt> {
        let Choice { event, before, .. } = choice;
        if let Way::Seated(input) = &way {
            let on_path = self.return_to(before, input)?;
            if value == event.word.value {
                // This is the input that came here.
            } else if !on_path || self.value_of(event) != value {
                way = Way::Forced;
            } else if self.seeds.len() < SEEDS {
                self.seeds.push(input.clone());
            }
        }
        let mut steps = Vec::new();
        let settled = match way {
            Way::Seated(_) => choice.index + 1,
            Way::Forced => self.force(choice, value, &mut steps).map(|()| 0)?,
        };
        let exit = self.run(&mut steps, Some(choice.join), settled)?;
        if exit == Exit::Discarded {
            return Ok(None);
        }
        let side = self.program.machine_mut().side(&before.checkpoint);
        self.spend(4 * side.size() as u64)?;
        let input = matches!(way, Way::Seated(_)).then(|| self.input.clone());
        Ok(Some(Arm { value, steps, side, bookmark: self.program.bookmark(), input, exit }))
    }

    /// Runs a branch again, and goes on as if its condition had this value.
    fn force(&mut self, choice: &Choice, value: u64, steps: &mut Vec<Step>) -> Result<(), Halt> {
        self.return_to(&choice.before, &choice.home)?;
        self.step()?.map_err(|ending| self.ended(ending))?;
        let instruction = self.program.machine().last_instruction();
        let (Flow::Branch { target, .. }, Sight::Branch) = (instruction.flow, choice.event.sight)
        else {
            return Err(
                self.limit("the values of an address, count or target here could not be followed")
            );
        };
        let next = if value == 1 { target } else { instruction.end() };
        self.program.machine_mut().force(&choice.before.checkpoint, next);
        self.recorder.accesses(self.program, &self.tracer, steps);
        Ok(())
    }

    /// Goes on from the end of the arms.
    fn merge(
        &mut self,
        choice: &Choice,
        discards: bool,
        arms: Vec<Arm>,
        steps: &mut Vec<Step>,
    ) -> Result<Exit, Halt> {
        let Some(first) = arms.first() else { return Ok(Exit::Discarded) };
        let (exit, source) = (first.exit, choice.source);
        if arms.iter().any(|arm| arm.exit != exit || !arm.side.meets(&first.side)) {
            return Err(self.limit("the sides of this branch do not meet again"));
        }
        let Some(input) = arms.iter().rev().find_map(|arm| arm.input.as_ref()) else {
            return Err(
                self.limit("no input was found that satisfies an `assume` after this branch")
            );
        };
        self.return_to(&choice.before, input)?;
        self.draws_agree &= arms.iter().all(|arm| arm.bookmark.drawn() == first.bookmark.drawn());
        let furthest = arms.iter().map(|arm| &arm.bookmark).max_by_key(|bookmark| bookmark.drawn());
        furthest.into_iter().for_each(|bookmark| self.program.return_to(bookmark));
        let split = |arm: Arm| ((arm.value, arm.steps), (arm.value, arm.side));
        let (mut arms, sides): (Vec<_>, Vec<_>) = arms.into_iter().map(split).unzip();
        self.program.machine_mut().merge(choice.event.word, &sides);
        self.tracer.end_repeat();
        if let [(value, only)] = &mut arms[..] {
            steps.push(Step::Keep { source, value: *value });
            steps.append(only);
        } else {
            steps.push(Step::Fork(Box::new(Fork { source, discards, arms })));
        }
        Ok(exit)
    }
}

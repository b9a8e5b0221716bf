//! A difference between two runs, in words.

use std::ops::ControlFlow;

use leak_check::{Allowance, Exhibit, Finding, Label};
use leak_machine::ir::Unit;
use leak_machine::program::{Place, Program};
use leak_machine::x86::Transfer;
use leak_machine::{Sight, Sights, Tracking};

use super::Checker;
use super::pair::{Difference, Pair};
use super::run::Manner;
use super::sites::{Role, SiteId};
use super::witness::Witness;
use crate::speculation::{Guess, GuessKind};

/// What it is that depends on a secret.
pub(super) fn noun(sight: Sight) -> &'static str {
    match sight {
        Sight::Branch => "a branch",
        Sight::Target(Transfer::Jump) => "the target of a jump",
        Sight::Target(Transfer::Call) => "the target of a call",
        Sight::Target(Transfer::Return) => "the target of a return",
        Sight::Load => "the address of a load",
        Sight::Store => "the address of a store",
        Sight::Unbounded => "an address",
        Sight::Shape | Sight::Marker => "the extent of an access",
        Sight::Operand(Unit::Divider) => "an operand of a division",
        Sight::Operand(Unit::Multiplier) => "an operand of a multiplication",
        Sight::Value => "a value that is loaded",
        Sight::Trap => "whether a division faults",
        Sight::Assumption => "an assumption",
    }
}

fn value(sight: Sight, value: Option<u64>) -> String {
    match (sight, value) {
        (_, None) => "something else".into(),
        (Sight::Branch, Some(taken)) => ["not taken", "taken"][taken as usize].into(),
        (Sight::Trap, Some(faults)) => ["no fault", "a fault"][faults as usize].into(),
        (_, Some(value @ ..256)) => value.to_string(),
        (_, Some(value)) => format!("{value:#x}"),
    }
}

fn detail(sight: Sight, values: [Option<u64>; 2]) -> String {
    match (sight, values) {
        (Sight::Load | Sight::Store, [Some(first), Some(second)]) => match first.abs_diff(second) {
            1 => "the two runs' addresses are 1 byte apart".into(),
            distance => format!("the two runs' addresses are {distance} bytes apart"),
        },
        (Sight::Target(_), _) => "the two runs go to different places".into(),
        (_, [None, _]) => "the first run does otherwise here".into(),
        _ => format!(
            "{} in the first run, {} in the second",
            value(sight, values[0]),
            value(sight, values[1])
        ),
    }
}

/// Each argument and draw, with whether it is secret and its value in each run.
fn arguments(program: &Program, Pair { cases, draws }: &Pair) -> Vec<(String, bool, [String; 2])> {
    let leaves = program.leaves().iter().enumerate().map(|(index, leaf)| {
        (
            leaf.name.clone(),
            leaf.secret,
            cases.each_ref().map(|case| leaf.show(&case.input, case.input.lengths[index])),
        )
    });
    let draws = (1..).zip(draws[0].iter().zip(&draws[1])).map(|(number, (first, second))| {
        let name =
            format!("{} #{number}", if first.classified { "classified" } else { "randomness" });
        (name, true, [first.text.clone(), second.text.clone()])
    });
    leaves.chain(draws).collect()
}

/// `name = value` for each, of which there may be many.
pub(super) fn listing(values: impl Iterator<Item = (String, String)>) -> String {
    const SHOWN: usize = 8;
    let all = Vec::from_iter(values.map(|(name, value)| format!("{name} = {value}")));
    let more = all.len().checked_sub(SHOWN + 1).map(|more| format!(", and {} more", more + 1));
    all[..all.len().min(SHOWN)].join(", ") + &more.unwrap_or_default()
}

impl Checker<'_> {
    pub(super) fn label(&mut self, place: &Place, text: &str) -> Option<Label> {
        Some(Label {
            location: self.runner.program.chain(place).location()?.clone(),
            text: text.into(),
        })
    }

    pub(super) fn finding(
        &mut self,
        role: &Role,
        difference: &Difference,
        with_story: bool,
    ) -> Option<Finding> {
        let Role::Leak { kind, subject, transient, .. } = role else { return None };
        let site = &self.sites.sites[difference.site];
        let (sight, place) = (site.sight, site.place.clone());
        let labels = if *transient && with_story { self.story(difference) } else { Vec::new() };
        let program = &mut *self.runner.program;
        let chain = program.chain(&place);
        let instruction = program
            .machine_mut()
            .instruction(place.pc)
            .map(|instruction| instruction.text())
            .unwrap_or_default();
        let round = (difference.round > 0)
            .then(|| format!(", when it has run {} times", difference.round + 1));
        let mut notes =
            vec![format!("the instruction is `{instruction}`{}", round.unwrap_or_default())];

        let arguments = arguments(program, &difference.pair);
        let list = |run: usize, differing: bool| {
            let shown =
                arguments.iter().filter(|(_, _, values)| (values[0] != values[1]) == differing);
            listing(shown.map(|(name, _, values)| (name.clone(), values[run].clone())))
        };
        let lists = [
            ("first run: ", list(0, true)),
            ("second run:", list(1, true)),
            ("both runs: ", list(0, false)),
        ];
        notes.extend(
            lists
                .iter()
                .filter(|(_, list)| !list.is_empty())
                .map(|(title, list)| format!("{title} {list}")),
        );
        if lists[0].1.is_empty() {
            notes.push(
                "the runs' secrets differ further on than is shown; the witness has them whole"
                    .into(),
            );
        }
        if difference.pair.cases[1].source.is_some() {
            notes.push("at each `declassify`, both runs have the same value".into());
        }
        let row = |(name, secret, [first, second]): (String, bool, [String; 2])| {
            [if secret { format!("{name} (secret)") } else { name }, first, second]
        };
        let [first, second] = difference.values.map(|seen| value(sight, seen));
        let rows = arguments.into_iter().map(row).chain([[instruction, first, second]]).collect();
        let fix = if *transient {
            "mask the index or put an `lfence` after the guess; if this is intended"
        } else {
            "if this is intended"
        };
        Some(Finding {
            kind: kind.name().into(),
            subject: subject.clone(),
            location: chain.location().cloned(),
            speculative: *transient,
            message: format!(
                "{} depends on a secret{}",
                noun(sight),
                if *transient { " on a wrong path" } else { "" }
            ),
            detail: detail(sight, difference.values),
            labels,
            frames: chain.frames,
            notes,
            help: Some(format!(
                "{fix}, add `{}` to the attribute",
                Allowance::suggested(*kind, subject)
            )),
            exhibits: vec![Exhibit::Runs { rows }],
            witness: Some(Witness::new(*kind, subject, &difference.pair).to_json()),
        })
    }

    /// The guesses that led to a transient leak, and the load that fetched its secret.
    fn story(&mut self, difference: &Difference) -> Vec<Label> {
        let (guessed, fetched) = self.retrace(difference.site, &difference.guesses, difference);
        let text = |guess: &Guess| match guess.kind {
            GuessKind::Jump(_) if guess.clause == "cond" => "the CPU guesses this branch wrongly",
            GuessKind::Jump(_) => "the CPU guesses wrongly where this goes",
            GuessKind::Bypass => "later loads bypass this store",
            GuessKind::Fault => "the CPU runs on past this fault",
        };
        let guesses = guessed.iter().zip(difference.guesses.iter().map(text));
        let steps =
            guesses.chain(fetched.iter().map(|place| (place, "this then reads the secret")));
        Vec::from_iter(steps)
            .into_iter()
            .filter_map(|(place, text)| self.label(place, text))
            .collect()
    }

    /// Runs the first of a pair again, to see where the guesses are made and a secret is loaded after them.
    fn retrace(
        &mut self,
        site: SiteId,
        wanted: &[Guess],
        difference: &Difference,
    ) -> (Vec<Place>, Option<Place>) {
        let mut guessed =
            Vec::from_iter(wanted.iter().map(|guess| Place { pc: guess.pc, callers: Vec::new() }));
        // The load, and whether a public input chose its address.
        let (mut fetched, mut steered_load, mut is_done) = (None::<(Place, bool)>, 0, false);
        let watched = Vec::from_iter(wanted.iter().map(|guess| guess.pc));
        let followed = watched.iter().copied().collect();
        let (sights, sites) = (self.runner.contract.sights(), &mut self.sites);
        self.runner.program.machine_mut().set_sights(Sights { values: true, ..sights });
        let manner = Manner {
            watched: &watched,
            guesses: Some(&followed),
            ..Manner::new(Tracking::Coloured).like(self.longest)
        };
        self.runner.run(&difference.pair.cases[0], manner, |program, event, guesses| {
            if !wanted.starts_with(guesses) {
                return ControlFlow::Continue(());
            }
            if wanted.get(guesses.len()).is_some_and(|guess| guess.pc == event.pc) {
                guessed[guesses.len()] = program.place(event.pc);
                fetched = fetched.take().filter(|_| !guesses.is_empty());
            }
            if event.word.secret != 0 && guesses == wanted && sites.of(program, event, true) == site
            {
                is_done = true;
                return ControlFlow::Break(());
            }
            match event.sight {
                Sight::Load if event.word.public != 0 => steered_load = event.pc,
                Sight::Value
                    if event.word.secret != 0
                        && !guesses.is_empty()
                        && fetched.as_ref().is_none_or(|(_, steered)| !steered) =>
                {
                    fetched = Some((program.place(event.pc), steered_load == event.pc));
                }
                _ => {}
            }
            ControlFlow::Continue(())
        });
        self.runner.program.machine_mut().set_sights(sights);
        (guessed, fetched.filter(|_| is_done).map(|(place, _)| place))
    }
}

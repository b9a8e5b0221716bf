//! Many programs, or many rounds of one, against one contract.

use std::path::PathBuf;

use fastrand::Rng;
use leak_check::{Evidence, Outcome};
use leak_contract::Contract;
use serde::{Deserialize, Serialize};

use crate::analyser::{FALSE_ALARM, STAGES};
use crate::generator::{Category, Generator, Settings};
use crate::inputs::Recipe;
use crate::sandbox::Conditions;
use crate::tester::{Program, Rigour, Tally, Tester};
use crate::{Platform, Trouble, Violation};

/// Where programs come from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Source {
    /// One program, tried with new inputs in each round. `.include` looks in `folder`.
    Written {
        text: String,
        folder: Option<PathBuf>,
    },
    Generated(Settings),
}

/// What a program is tested against, and how.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Terms {
    pub contract_name: String,
    pub contract: Contract,
    pub conditions: Conditions,
    pub recipe: Recipe,
}

/// All that decides a test of the CPU, but for the CPU.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Campaign {
    pub terms: Terms,
    pub source: Source,
    /// The most rounds: a generated program is one.
    pub rounds: u64,
    pub seed: u64,
    /// Remarks on how it was declared.
    pub notes: Vec<String>,
}

/// A round that did not end clean.
#[derive(Serialize, Deserialize)]
pub enum Find {
    Violation(Box<Violation>),
    /// With the text of the program.
    Trouble(Trouble, String),
}

/// What a whole campaign came to.
#[derive(Serialize, Deserialize)]
pub struct Summary {
    /// The verdict if there is no `find`, and the notes in any case.
    pub outcome: Outcome,
    pub find: Option<Find>,
    pub platform: Option<Platform>,
}

enum Supply {
    Written(Box<Program>),
    Generated(Box<Generator>),
}

/// A campaign under way.
pub struct Run<'a> {
    campaign: &'a Campaign,
    supply: Supply,
    tester: Tester,
    platform: Platform,
}

impl Campaign {
    pub fn start(&self) -> Result<Run<'_>, Trouble> {
        let supply = match &self.source {
            Source::Written { text, folder } => {
                Supply::Written(Box::new(Program::new(text.clone(), folder.as_ref())?))
            }
            Source::Generated(settings) => Supply::Generated(
                Generator::new(settings)
                    .map(Box::new)
                    .map_err(|error| Trouble::Unable(error.to_string()))?,
            ),
        };
        let mut tester = Tester::new(&self.terms.contract, &self.terms.conditions)?;
        let platform = tester.rig.platform()?;
        Ok(Run { campaign: self, supply, tester, platform })
    }

    /// Runs until the first violation. A generated program that is undecided does not stop the search.
    pub fn check(&self) -> Summary {
        let mut run = match self.start() {
            Ok(run) => run,
            Err(trouble) => {
                let outcome = trouble.outcome("the program");
                let find = Some(Find::Trouble(trouble, String::new()));
                return Summary { outcome, find, platform: None };
            }
        };
        let (mut find, is_generated) = (None, matches!(self.source, Source::Generated(_)));
        for round in 0..self.rounds {
            match run.round(round) {
                None => {}
                Some(it @ Find::Trouble(Trouble::Undecided { .. }, _)) if is_generated => {
                    find.get_or_insert(it);
                }
                last => {
                    find = last;
                    break;
                }
            }
        }
        Summary { outcome: run.outcome(), find, platform: Some(run.platform) }
    }
}

impl Run<'_> {
    pub fn tally(&self) -> &Tally {
        &self.tester.tally
    }

    pub fn platform(&self) -> &Platform {
        &self.platform
    }

    /// Tests the program and inputs that the campaign's seed gives this round, whatever rounds came before.
    pub fn round(&mut self, round: u64) -> Option<Find> {
        let Campaign { terms, seed, .. } = self.campaign;
        let seed = Rng::with_seed(Rng::with_seed(*seed).u64(..) ^ round).u64(..);
        let program = match &self.supply {
            Supply::Written(program) => Program::clone(program),
            Supply::Generated(generator) => {
                let text = generator.program(seed);
                match Program::new(text.clone(), None) {
                    Ok(program) => Program { is_brief: true, ..program },
                    Err(trouble) => return Some(Find::Trouble(trouble, text)),
                }
            }
        };
        match self.tester.search(&program, (&terms.recipe, seed), Rigour::Full) {
            Ok(case) => {
                let origin = (terms.clone(), self.platform.clone(), seed);
                let violation = Violation::new(&mut self.tester.model, &program, case?, origin);
                Some(Find::Violation(Box::new(violation)))
            }
            // Noise that begins halfway is no reason to skip the test, and so to pass the run.
            Err(Trouble::Unable(reason)) => {
                Some(Find::Trouble(Trouble::Broken(reason), program.text))
            }
            Err(trouble) => Some(Find::Trouble(trouble, program.text)),
        }
    }

    /// The verdict if every round so far was clean, with notes on what was covered.
    pub fn outcome(&self) -> Outcome {
        let (tally, calibration) = (self.tally(), self.tester.rig.calibration());
        let mut outcome = match tally.pairs {
            0 => Outcome::inconclusive(
                "no two inputs had the same contract trace, so nothing was compared; \
                 try a contract that shows less",
            ),
            _ => Outcome::holds(Evidence::Sampled),
        };
        let rounds = match self.supply {
            Supply::Written(_) => "rounds",
            Supply::Generated(_) => "programs",
        };
        let Tally { programs, inputs, pairs, .. } = tally;
        outcome.notes = vec![
            format!("{rounds}: {programs}; inputs: {inputs}; pairs with equal traces: {pairs}"),
            tally.to_string(),
            format!(
                "a cached line reloads in {} cycles and a flushed one in {}; chance passes each of \
                 {} trials at most once in {:.0} times",
                calibration.hit,
                calibration.miss,
                STAGES.len(),
                1.0 / FALSE_ALARM
            ),
        ];
        if self.platform.prevents_store_bypass() {
            let state = &self.platform.store_bypass;
            outcome.notes.push(format!("Spectre V4 cannot show here: store bypass is `{state}`"));
        }
        if let Source::Generated(settings) = &self.campaign.source {
            let lacking = settings.categories.iter().filter(|category| !category.is_on_this_cpu());
            let lacking = Vec::from_iter(lacking.map(Category::to_string));
            if !lacking.is_empty() {
                outcome
                    .notes
                    .push(format!("left out, as this CPU lacks them: {}", lacking.join(", ")));
            }
        }
        outcome.notes.extend(self.campaign.notes.iter().cloned());
        outcome
    }
}

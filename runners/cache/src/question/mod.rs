//! CHALICE's question: given one observation, which secrets remain possible?

mod input;
mod survey;

use std::collections::BTreeMap;

use leak_check::{Bits, Evidence, Exhibit, Outcome};
use leak_machine::program::{Ending, Program};
use serde::{Deserialize, Serialize};

use self::survey::{Secrets, Survey};
use crate::analysis::{Failure, Request, Shared};
use crate::cache::{Seen, Watcher};
use crate::case::{Case, finish};
use crate::layout::Objects;
use crate::lower::{Oracle, Simulation};
use crate::model::Model;
use crate::problem::Problem;
use crate::runs::Runs;
use crate::setting::{Observer, Work};
use crate::slices;
use crate::space::{Space, Values, by_secrecy};

/// The titles of an answer's exhibits, which have a bar for each secret byte.
pub const RULED_OUT: &str = "values ruled out";
pub const UNDECIDED: &str = "values undecided";

/// What an attacker saw.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Observation {
    Misses(u64),
    /// For each touch, whether it missed.
    HitMiss(Vec<bool>),
}

impl Observation {
    /// Reads a row of `H` and `M`.
    pub fn hit_miss(text: &str) -> Result<Self, String> {
        let touch = |letter: char| match letter.to_ascii_uppercase() {
            'H' => Ok(false),
            'M' => Ok(true),
            _ => Err(format!("`{letter}` is neither H, a hit, nor M, a miss")),
        };
        text.chars()
            .filter(|letter| !letter.is_whitespace())
            .map(touch)
            .collect::<Result<_, _>>()
            .map(Self::HitMiss)
    }

    pub fn observer(&self) -> Observer {
        if let Self::Misses(_) = self { Observer::Misses } else { Observer::HitMiss }
    }
}

/// One observation, of the code as linked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    /// Without one, it is what the setting's observer sees of `input`.
    pub observation: Option<Observation>,
    /// Arguments by name, as typed. The attacker knows the public ones.
    pub input: Vec<(String, String)>,
}

/// What is known so far.
#[derive(Default)]
struct Answer {
    /// Each survey, with those of its secrets that fit the observation.
    surveys: Vec<(Survey, Secrets)>,
    /// log2 of the ratio of all secrets to those that fit.
    lower: f64,
    upper: f64,
    /// What random secrets suggest, if the bounds do not meet.
    estimate: Option<f64>,
}

impl Answer {
    /// Adds a slice that must give the one observation that its survey kept.
    fn add(&mut self, survey: Survey) {
        let fitting = survey.giving(|_| true);
        let bits = (survey.kept.count as f64 / fitting.count as f64).log2();
        self.lower += if survey.is_complete { bits } else { 0.0 };
        self.upper += if survey.is_complete { bits } else { survey.bits };
        self.estimate = self
            .estimate
            .filter(|_| survey.is_complete || fitting.count >= 10)
            .map(|sum| sum + bits);
        self.surveys.push((survey, fitting));
    }

    /// Takes slices whose misses must add up to `total`.
    fn add_up(&mut self, surveys: Vec<Survey>, total: i128) {
        let add = |sums: &BTreeMap<i128, f64>, survey: &Survey| {
            let mut next = BTreeMap::new();
            for ((sum, chance), (misses, secrets)) in
                sums.iter().flat_map(|sum| survey.by_digest.iter().map(move |own| (sum, own)))
            {
                *next.entry(sum + *misses as i128).or_default() +=
                    chance * secrets.count as f64 / survey.kept.count as f64;
            }
            next
        };
        let nothing = BTreeMap::from([(0, 1.0)]);
        // How likely each sum of the first slices is.
        let mut before = vec![nothing.clone()];
        surveys.iter().for_each(|survey| before.push(add(&before[before.len() - 1], survey)));
        let bits = 0.0 - before[surveys.len()].get(&total).copied().unwrap_or(0.0).min(1.0).log2();
        (self.lower, self.upper) = (bits, bits);
        let mut after = nothing;
        for (index, survey) in surveys.into_iter().enumerate().rev() {
            let fitting = survey.giving(|misses| {
                before[index].keys().any(|sum| after.contains_key(&(total - sum - misses as i128)))
            });
            after = add(&after, &survey);
            self.surveys.push((survey, fitting));
        }
    }

    /// For each secret byte: its name, how many values are ruled out, and how many are neither that nor shown to fit.
    fn bytes(&self, space: &Space, point: &[u8]) -> Vec<(String, [u32; 2])> {
        let mut users = BTreeMap::<usize, Vec<_>>::new();
        for (survey, fitting) in &self.surveys {
            for (index, (offset, mask)) in survey.bytes.iter().enumerate() {
                let values =
                    |secrets: &Secrets| secrets.values.get(index).copied().unwrap_or_default();
                users.entry(*offset).or_default().push((
                    survey.is_complete,
                    *mask,
                    values(&survey.kept),
                    values(fitting),
                ));
            }
        }
        let has_example = self.surveys.iter().all(|(_, fitting)| !fitting.values.is_empty());
        let (secret, _) = by_secrecy(&space.all_digits());
        let bytes = secret
            .iter()
            .flat_map(|digit| digit.masks().map(|(offset, mask)| (offset, mask, digit.values)));
        let byte = |(offset, free, values): (usize, u8, Values)| {
            let users = users.get(&offset).map_or(&[][..], Vec::as_slice);
            let mut counts = [0; 2];
            for value in (0..=255).filter(|value| {
                matches!(values, Values::Range { .. }) || (value ^ point[offset]) & !free == 0
            }) {
                let mut complete = users.iter().filter(|(is_complete, ..)| *is_complete);
                if !complete.clone().all(|(_, mask, kept, _)| kept.contains(value & mask)) {
                    continue;
                } else if !complete.all(|(_, mask, _, fitting)| fitting.contains(value & mask)) {
                    counts[0] += 1;
                } else if !has_example
                    || !users.iter().all(|(_, mask, _, fitting)| fitting.contains(value & mask))
                {
                    counts[1] += 1;
                }
            }
            (name(space, offset), counts)
        };
        bytes.map(byte).collect()
    }
}

fn name(space: &Space, offset: usize) -> String {
    let Some(leaf) = space.leaf_at(offset) else {
        return format!("drawn[{}]", offset - space.arguments);
    };
    let (index, byte) = ((offset - leaf.offset) / leaf.size, (offset - leaf.offset) % leaf.size);
    let element =
        if leaf.count > 1 { format!("{}[{index}]", leaf.name) } else { leaf.name.clone() };
    if leaf.size > 1 { format!("{element}, byte {byte}") } else { element }
}

struct Asking<'a> {
    problem: Problem<'a>,
    watcher: Watcher,
    point: &'a [u8],
    enumeration: Work,
    sampling: Work,
}

impl Asking<'_> {
    fn observe(&mut self, oracle: &mut dyn Oracle) -> Option<Seen> {
        self.watcher.begin();
        oracle.run(self.point, &mut self.watcher).then(|| self.watcher.finish())
    }

    /// Surveys one of `left` models for `wanted`, which is given what the point shows there. Also gives that.
    fn survey(
        &mut self,
        model: &Model,
        left: usize,
        wanted: impl Fn(Option<Seen>) -> Option<u128>,
    ) -> Option<(Survey, Option<Seen>)> {
        let mut simulation = Simulation::new(&self.problem, model)?;
        let (digits, _) = by_secrecy(&self.problem.digits(model, &mut Work(u64::MAX))?);
        let seen = self.observe(&mut simulation);
        let survey = self.sampling.lend(self.sampling.0 / left as u64, |sampling| {
            Survey::new(
                &mut simulation,
                &mut self.watcher,
                &digits,
                self.point,
                wanted(seen),
                [&mut self.enumeration, sampling],
            )
        });
        Some((survey, seen))
    }

    /// `own` is what the point shows, if it returns.
    fn answer(&mut self, model: &Model, own: Option<Seen>, wanted: u128) -> Option<Answer> {
        let (observer, mut answer) =
            (self.problem.setting.observer, Answer { estimate: Some(0.0), ..Answer::default() });
        let slices = own
            .and_then(|_| slices::split(&self.problem, model, &mut self.enumeration))
            .unwrap_or_default();
        let as_point = |seen: Option<Seen>| seen.map(|seen| seen.digest);
        if let (Observer::Misses, Some(own), 2..) = (observer, own, slices.len()) {
            let sampling = std::mem::replace(&mut self.sampling, Work(0));
            let surveys = slices.iter().map(|slice| {
                self.survey(slice, 1, |_| None).filter(|(survey, _)| survey.is_complete)
            });
            let surveys = surveys.collect::<Option<Vec<_>>>();
            self.sampling = sampling;
            if let Some(surveys) = surveys {
                let in_slices: u64 =
                    surveys.iter().flat_map(|(_, seen)| seen).map(|seen| seen.misses).sum();
                let total = wanted as i128 - i128::from(own.misses - in_slices);
                answer.add_up(surveys.into_iter().map(|(survey, _)| survey).collect(), total);
                return Some(answer);
            }
        } else if slices.len() > 1 && as_point(own) == Some(wanted) {
            for (index, slice) in slices.iter().enumerate() {
                answer.add(self.survey(slice, slices.len() - index, as_point)?.0);
            }
            return Some(self.with_singles(model, answer));
        }
        answer.add(self.survey(model, 1, |_| Some(wanted))?.0);
        Some(if as_point(own) == Some(wanted) { self.with_singles(model, answer) } else { answer })
    }

    /// Adds what single steps of a trace rule out, where there were too many secrets to try.
    fn with_singles(&mut self, model: &Model, mut answer: Answer) -> Answer {
        let is_wanted =
            self.problem.setting.observer == Observer::LineTrace && answer.lower < answer.upper;
        let singles = is_wanted
            .then(|| slices::singles(&self.problem, model, &mut self.enumeration))
            .flatten();
        let mut proven = Answer::default();
        for single in singles.into_iter().flatten() {
            let survey = self.survey(&single, 1, |seen| seen.map(|seen| seen.digest));
            survey
                .into_iter()
                .filter(|(survey, _)| survey.is_complete)
                .for_each(|(survey, _)| proven.add(survey));
        }
        answer.lower = answer.lower.max(proven.lower);
        answer.surveys.append(&mut proven.surveys);
        answer
    }
}

pub(crate) fn answer(
    program: &mut Program,
    request: Request,
    question: &Question,
) -> Result<Outcome, Failure> {
    let mut input = input::parse(program.leaves(), &question.input).map_err(Failure::Other)?;
    if let ending @ (Ending::Panicked { .. } | Ending::Failed { .. } | Ending::TooLong { .. }) =
        finish(program, &input)
    {
        return Ok(program.explain(&ending));
    }
    let (mut shared, observes) = (Shared::new(request, program.leaves()), program.observes());
    let mut case = Case::explore(program, &input, &mut shared)?;
    if program.observes() != observes {
        case = Case::explore(program, &input, &mut shared)?;
    }
    input.drawn = case.space.input(&case.seeds[0]).drawn;
    let (setting, space, point) = (request.setting, &case.space, case.space.point(&input));
    let (objects, methods, seed) =
        (&Objects::linked(setting.cache), request.methods, request.subject.seed);
    let problem =
        Problem { setting, methods, terms: &case.terms, space, objects, seeds: &case.seeds, seed };
    let (watcher, enumeration, sampling) = (
        Watcher::new(setting, Default::default()),
        shared.budget.enumeration,
        shared.budget.search,
    );
    let mut asking = Asking { problem, watcher, point: &point, enumeration, sampling };

    let mut runs = Runs::new(program, space, setting);
    runs.lead(&point);
    let own = asking.observe(&mut runs);
    let mut notes = Vec::from_iter(
        Some(space.show(&point, false))
            .filter(|public| !public.is_empty())
            .map(|public| format!("with {public}")),
    );
    let wanted = match (&question.observation, own) {
        (Some(Observation::Misses(misses)), _) => u128::from(*misses),
        (Some(Observation::HitMiss(missed)), _) => Watcher::digest_of_hits_and_misses(missed),
        (None, None) => return Ok(Outcome::error("`assume` discards that input")),
        (None, Some(own)) => {
            let seen = match setting.observer {
                Observer::Misses => format!(": {} misses", own.misses),
                Observer::HitMiss => format!(": {}", asking.watcher.hits_and_misses()),
                _ => String::new(),
            };
            notes.push(format!("the observation is that of {}{seen}", space.show(&point, true)));
            own.digest
        }
    };
    let modelled = case
        .model
        .as_ref()
        .filter(|_| case.draws_agree)
        .and_then(|model| asking.answer(model, own, wanted));
    let answer = modelled.unwrap_or_else(|| {
        let (mut answer, (digits, _)) =
            (Answer { estimate: Some(0.0), ..Answer::default() }, by_secrecy(&space.all_digits()));
        let work = [&mut asking.enumeration, &mut asking.sampling];
        answer.add(Survey::new(
            &mut runs,
            &mut asking.watcher,
            &digits,
            &point,
            Some(wanted),
            work,
        ));
        answer
    });
    if let Some(failure) = runs.failure {
        return Err(Failure::Run(Box::new(failure)));
    } else if !answer.lower.is_finite() {
        let example =
            own.map(|own| format!("; {} gives {} misses", space.show(&point, true), own.misses));
        return Ok(Outcome::error(format!(
            "no secret gives that observation{}",
            example.unwrap_or_default()
        )));
    }
    if answer.surveys.iter().any(|(_, fitting)| fitting.values.is_empty() && fitting.count == 0) {
        notes.push("no secret was found that gives this observation, and there may be none".into());
    }
    let estimate = answer.estimate.filter(|_| answer.lower < answer.upper);
    notes.extend(estimate.map(|bits| format!("random secrets suggest about {bits:.1} bits")));
    let bytes = answer.bytes(space, &point);
    let exhibit = |(index, title): (usize, &str)| Exhibit::Histogram {
        title: title.into(),
        bars: bytes.iter().map(|(name, counts)| (name.clone(), counts[index].into())).collect(),
    };
    Ok(Outcome {
        bits: Some(Bits { lower: answer.lower, upper: answer.upper }),
        notes,
        exhibits: [(0, RULED_OUT), (1, UNDECIDED)].map(exhibit).into(),
        ..Outcome::holds(if answer.lower < answer.upper {
            Evidence::Sampled
        } else {
            Evidence::AllSecrets
        })
    })
}

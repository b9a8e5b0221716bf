//! From bounds to a verdict, with where the bits come from.

use std::collections::BTreeMap;

use fastrand::Rng;
use leak_check::{Allowance, Bits, Evidence, Finding, Label, LeakKind, Outcome};
use leak_machine::Chain;
use leak_machine::program::{Ending, Input, Program};

use crate::analysis::{Analysis, Failure, Request, Share};
use crate::case::finish;
use crate::count::Count;
use crate::setting::{Accesses, Layout, Observer};
use crate::space::Space;
use crate::witness::{self, Witness};

/// How many lines an `inconclusive` points at.
const LABELS: usize = 3;
/// How many other secrets are tried to see whether a secret decides a panic.
const SECRETS: usize = 64;

/// Bits rounded up, as a `max_bits` that holds.
fn at_most(count: Count) -> f64 {
    let bits = count.bits_at_most();
    [(bits * 100.0).round(), (bits * 100.0).ceil(), (bits * 100.0).ceil() + 1.0]
        .map(|hundredths| hundredths / 100.0)
        .into_iter()
        .find(|enough| *enough >= bits)
        .unwrap_or(bits)
}

fn at_least(count: Count) -> f64 {
    (count.bits_at_least() * 100.0).floor() / 100.0
}

pub fn outcome(program: &mut Program, request: &Request, analysis: &Analysis) -> Outcome {
    if !analysis.has_kept {
        return Outcome::error("`assume` discards every input");
    } else if !analysis.has_secret {
        return Outcome::error(
            "it has no secret: mark an argument `#[secret]`, or call `classify`",
        );
    } else if !analysis.read_secret && analysis.lower() == Count::ONE {
        return Outcome::error(
            "the observed code reads no secret on any input, so there is nothing to check; \
             return the result, or the optimiser removes the work",
        );
    }
    let (lower, upper) = (analysis.lower(), analysis.upper);
    let bits = Bits { lower: lower.bits_at_least(), upper: upper.bits_at_most() };
    let is_sure = analysis.gap.as_ref().is_none_or(|gap| !gap.is_grave);
    let mut outcome = match request.max_bits {
        Some(max_bits) if bits.lower > max_bits => violated(program, request, analysis),
        max_bits if is_sure && max_bits.is_none_or(|max_bits| bits.upper <= max_bits) => {
            holds(program, request, analysis)
        }
        max_bits => inconclusive(program, request, analysis, max_bits),
    };
    let lines = analysis.allowed.iter().map(|site| {
        let chain = program.chain(&site.place);
        (site.kind, chain.subject().to_owned(), chain.location().map(ToString::to_string))
    });
    outcome.allowed = std::collections::BTreeSet::from_iter(lines).len();
    outcome.bits = Some(bits);
    outcome
}

/// How many observations there are, in words.
fn observations(request: &Request, analysis: &Analysis) -> String {
    let what = match request.setting.observer {
        Observer::LineTrace => "traces of lines",
        Observer::Misses => "numbers of misses",
        Observer::HitMiss => "lists of hits and misses",
        Observer::Occupancy => "occupancies of the sets",
        Observer::FinalLines => "final contents of the cache",
    };
    match (analysis.lower(), analysis.upper) {
        (lower, upper) if lower == upper => {
            format!("the secrets give exactly {upper} different {what}")
        }
        (lower, upper) => {
            format!("the secrets give at least {lower} different {what}, and at most {upper}")
        }
    }
}

fn gap_note(program: &mut Program, analysis: &Analysis) -> Option<(String, Option<Label>)> {
    let gap = analysis.gap.as_ref()?;
    let location = gap.place.as_ref().and_then(|place| program.chain(place).location().cloned());
    let at = location.as_ref().map(|location| format!(" (at {location})")).unwrap_or_default();
    let label =
        location.map(|location| Label { location, text: "runs were followed up to here".into() });
    Some((format!("not every run was followed: {}{at}", gap.cause), label))
}

fn holds(program: &mut Program, request: &Request, analysis: &Analysis) -> Outcome {
    let mut outcome = Outcome::holds(Evidence::AllInputs);
    if request.max_bits.is_none() && analysis.upper > Count::ONE {
        outcome.notes.push(observations(request, analysis));
        let ranked = ranked(program, &analysis.shares).into_iter();
        outcome.labels.extend(ranked.take(LABELS).filter_map(|line| line.label()));
        outcome.exhibits.extend(
            analysis.shown.as_ref().map(|shown| witness::histogram(program, request, shown)),
        );
    }
    outcome.notes.extend(
        gap_note(program, analysis)
            .map(|(note, _)| note + ", so the upper bound is the size of the secret"),
    );
    if analysis.evicts {
        outcome.notes.push(
            "lines can be evicted, so this holds for the code and the other data as linked here"
                .into(),
        );
    }
    outcome
}

/// A source line, with the bits that it adds.
struct Line {
    chain: Chain,
    kind: LeakKind,
    /// Its part of all the lines' bits, if that is known.
    share: f64,
}

impl Line {
    fn detail(&self) -> String {
        let what = if self.kind == LeakKind::Branch {
            "a secret decides this branch"
        } else {
            "a secret decides this address"
        };
        match self.share * 100.0 {
            0.0 => what.into(),
            ..1.0 => format!("{what}: under 1% of the leak"),
            percent => format!("{what}: {percent:.0}% of the leak"),
        }
    }

    fn label(&self) -> Option<Label> {
        Some(Label { location: self.chain.location()?.clone(), text: self.detail() })
    }

    fn finding(self) -> Finding {
        let noun = if self.kind == LeakKind::Branch { "branch" } else { "memory access" };
        Finding {
            kind: self.kind.name().into(),
            subject: self.chain.subject().into(),
            location: self.chain.location().cloned(),
            message: format!("a {noun} in `{}` leaks through the cache", self.chain.subject()),
            detail: self.detail(),
            frames: self.chain.frames,
            ..Finding::default()
        }
    }
}

/// The source lines of some sites, those with the most bits first.
fn ranked(program: &mut Program, shares: &[Share]) -> Vec<Line> {
    let (mut lines, total) =
        (BTreeMap::new(), shares.iter().map(|(.., bits)| bits).sum::<f64>().max(f64::MIN_POSITIVE));
    for (place, kind, bits) in shares {
        let chain = program.chain(place);
        let key = (
            chain.location().map(|at| (at.file.clone(), at.line)),
            chain.subject().to_owned(),
            *kind,
        );
        lines.entry(key).or_insert(Line { chain, kind: *kind, share: 0.0 }).share += bits / total;
    }
    let mut lines = Vec::from_iter(lines.into_values());
    // Shares that differ only by rounding keep the order of the source.
    lines.sort_by_key(|line| std::cmp::Reverse((line.share * 1e6).round() as u64));
    lines
}

fn violated(program: &mut Program, request: &Request, analysis: &Analysis) -> Outcome {
    let shown = analysis.shown.as_ref().expect("a lower bound above 1 has witnesses");
    let pair = witness::pair(program, request, shown);
    let mut lines = ranked(program, &shown.shares);
    if lines.is_empty() {
        lines = ranked(program, &[(pair.place.clone(), pair.kind, 1.0)]);
    }
    let allowance = Allowance::suggested(lines[0].kind, lines[0].chain.subject());
    let mut findings = Vec::from_iter(lines.into_iter().map(Line::finding));
    let (first, least) = (&mut findings[0], at_most(analysis.upper));
    (first.notes, first.witness) =
        (pair.notes, serde_json::to_value(Witness::new(pair.inputs)).ok());
    first.exhibits.push(pair.runs);
    first.help = Some(match request.max_bits {
        Some(0.0) => {
            format!("to accept the leak, raise `max_bits` to {least}, or add `{allowance}`")
        }
        _ => format!("to accept the leak, raise `max_bits` to {least}"),
    });
    let mut outcome = Outcome::violated(findings);
    let proven = if analysis.lower() == analysis.upper { "would hold" } else { "is known to hold" };
    outcome.notes = vec![
        observations(request, analysis),
        format!("the least `max_bits` that {proven} is {least}"),
    ];
    outcome.notes.extend(gap_note(program, analysis).map(|(note, _)| note));
    outcome.exhibits.push(witness::histogram(program, request, shown));
    outcome
}

fn inconclusive(
    program: &mut Program,
    request: &Request,
    analysis: &Analysis,
    max_bits: Option<f64>,
) -> Outcome {
    let (setting, least) = (request.setting, at_most(analysis.upper));
    let interval = format!("the leak is between {} and {least} bits", at_least(analysis.lower()));
    let (mut outcome, mut remedies) = (Outcome::inconclusive(interval), Vec::new());
    let reason = outcome.reason.get_or_insert_default();
    if let Some((note, label)) = gap_note(program, analysis) {
        *reason += &format!(", and {note}");
        outcome.labels.extend(label);
        remedies.push("narrow the inputs with ranges, or check that part as a function of its own");
    } else {
        *reason += &format!(
            ", which leaves `max_bits = {}` open; {least} holds",
            max_bits.unwrap_or_default()
        );
        outcome
            .labels
            .extend(ranked(program, &analysis.shares).iter().take(LABELS).filter_map(Line::label));
        remedies.push("`observe` less of the code, or narrow the inputs with ranges until about 20 bits matter");
        let is_moved = analysis.shown.as_ref().is_some_and(|shown| !shown.objects.list.is_empty());
        remedies.extend(
            (is_moved && setting.layout == Layout::AnyOffset)
                .then_some("align the tables to a line"),
        );
        let has_branch = analysis.shares.iter().any(|(_, kind, _)| *kind == LeakKind::Branch);
        remedies.extend(
            (has_branch && setting.accesses == Accesses::All)
                .then_some("remove the secret branches"),
        );
    }
    let more =
        format!("raise `cache-budget` under `[defaults]` in `leak.toml` from {}", setting.budget);
    remedies.push(&more);
    outcome.notes =
        vec![observations(request, analysis), format!("to narrow that: {}", remedies.join("; "))];
    outcome
}

/// The outcome of a function that has no bounds. A panic that a secret decides in observed code is a leak.
pub fn failed(program: &mut Program, request: &Request, failure: Failure) -> Outcome {
    let (ending, input) = match failure {
        Failure::Other(reason) => return Outcome::error(reason),
        Failure::Run(failure) => *failure,
    };
    finish(program, &input);
    let is_observed = program.is_observed(program.region());
    let space = Space::new(program.leaves(), &input, input.drawn.len());
    let show = |input: &Input, secret| space.show(&space.point(input), secret);
    let public = Some(show(&input, false)).filter(|public| !public.is_empty());
    if let Ending::Panicked { place, message, .. } = &ending
        && is_observed
        && let Some(other) = survivor(program, &space, &input, request.subject.seed)
    {
        let line = Line { chain: program.chain(place), kind: LeakKind::Branch, share: 0.0 };
        let mut finding =
            Finding { detail: format!("it panics here: {message}"), ..line.finding() };
        let own = finding.frames.iter().position(|frame| frame.function == finding.subject);
        finding.frames.drain(..own.unwrap_or(0));
        finding.message = format!("a secret decides whether `{}` panics", finding.subject);
        finding.notes = vec![format!(
            "it panics with {}, and returns with {}",
            show(&input, true),
            show(&other, true)
        )];
        finding.notes.extend(public.map(|public| format!("both have {public}")));
        finding.help = Some("a panic's message can show anything, so no bound holds; if that input cannot occur, rule it out with a range or `assume`".into());
        finding.witness = serde_json::to_value(Witness::new([input, other])).ok();
        let everything = Space::new(
            program.leaves(),
            &Input::random(program.leaves(), &mut Rng::with_seed(0)),
            space.drawn,
        );
        let bits = Bits { lower: 1.0, upper: everything.secrets().bits_at_most().max(1.0) };
        return Outcome { bits: Some(bits), ..Outcome::violated(vec![finding]) };
    }
    let mut outcome = program.explain(&ending);
    let arguments = Vec::from_iter(
        [Some(show(&input, true)), public].into_iter().flatten().filter(|part| !part.is_empty()),
    );
    outcome.notes.extend((!arguments.is_empty()).then(|| format!("with {}", arguments.join(", "))));
    outcome
}

/// An input that differs from `input` in its secrets alone, and returns.
fn survivor(program: &mut Program, space: &Space, input: &Input, seed: u64) -> Option<Input> {
    let (mut rng, mut point) = (Rng::with_seed(seed), space.point(input));
    let secret = Vec::from_iter(space.all_digits().into_iter().filter(|digit| digit.secret));
    (0..SECRETS).find_map(|number| {
        for digit in &secret {
            match number {
                0 => digit.set(&mut point, 0),
                1 => digit.set(&mut point, digit.last()),
                _ => digit.randomise(&mut point, &mut rng),
            }
        }
        Some(space.input(&point)).filter(|other| finish(program, other) == Ending::Returned)
    })
}

//! Bounds one function: the worst over the lengths of its slices, and over its layouts.

use std::collections::BTreeSet;

use fastrand::Rng;
use leak_check::{LeakKind, Subject};
use leak_machine::program::{Ending, Input, Leaf, Place, Program, Region};
use leak_machine::{Sight, Tracking};

use crate::case::{self, Case};
use crate::count::Count;
use crate::explore::{Effort, Site};
use crate::layout::{Finder, Objects};
use crate::lower::Witnesses;
use crate::problem::Methods;
use crate::runs::Tracer;
use crate::setting::Setting;
use crate::space::Space;
use crate::tighten::Budget;

/// The most combinations of lengths.
const LENGTHS: u64 = 1 << 17;
/// How many secret addresses a first run passes in the hope that `observe` leaves them out.
const FLAGGED: u64 = 1 << 24;

/// What is asked of a function.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub subject: &'a Subject,
    pub setting: &'a Setting,
    /// Without one, the bounds are tightened until they meet or the budget ends.
    pub max_bits: Option<f64>,
    /// Inputs to try first.
    pub hints: &'a [Input],
    pub methods: Methods,
}

/// Why there are no bounds.
pub enum Failure {
    /// A run ended badly.
    Run(Box<(Ending, Input)>),
    Other(String),
}

/// A site with the bits that it adds.
pub type Share = (Place, LeakKind, f64);

/// The best witnesses, which the machine has replayed.
pub struct Shown {
    pub witnesses: Witnesses,
    pub space: Space,
    pub objects: Objects,
    pub shares: Vec<Share>,
    /// The instructions that an allowance accepts.
    pub allowed: Vec<u64>,
}

/// Why not every run was followed.
pub struct Gap {
    /// It goes on from "not every run was followed:".
    pub cause: String,
    pub place: Option<Place>,
    /// Whether the bound may be worthless, as some run may not return, or none may.
    pub is_grave: bool,
}

pub struct Analysis {
    pub upper: Count,
    /// Where that comes from.
    pub shares: Vec<Share>,
    pub shown: Option<Shown>,
    pub gap: Option<Gap>,
    /// The sites that an allowance accepts.
    pub allowed: Vec<Site>,
    pub evicts: bool,
    /// Whether `assume` keeps any input, whether there is a secret, and whether observed code reads it.
    pub has_kept: bool,
    pub has_secret: bool,
    pub read_secret: bool,
}

impl Analysis {
    pub fn lower(&self) -> Count {
        self.shown.as_ref().map_or(Count::ONE, |shown| shown.witnesses.count)
    }
}

/// What the cases of one analysis share.
pub struct Shared<'a> {
    pub request: Request<'a>,
    pub analysis: Analysis,
    pub effort: Effort,
    pub budget: Budget,
    pub finder: Finder<'a>,
    pub rng: Rng,
}

impl<'a> Shared<'a> {
    pub fn new(request: Request<'a>, leaves: &[Leaf]) -> Self {
        let (Request { subject, setting, .. }, has_secret) =
            (request, leaves.iter().any(|leaf| leaf.secret));
        let scale = u64::from(setting.budget.get());
        let analysis = Analysis {
            upper: Count::ONE,
            shares: Vec::new(),
            shown: None,
            gap: None,
            allowed: Vec::new(),
            evicts: false,
            has_kept: false,
            has_secret,
            read_secret: false,
        };
        let (effort, budget) = (Effort::new(scale, subject.seed), Budget::new(scale));
        Self {
            request,
            analysis,
            effort,
            budget,
            finder: Finder::new(&subject.binary),
            rng: Rng::with_seed(subject.seed),
        }
    }
}

pub fn analyse(program: &mut Program, request: Request) -> Result<Analysis, Failure> {
    loop {
        // What is observed is only known once `observe` has been seen, which may be on a late path.
        let observes = program.observes();
        let analysis = analyse_lengths(program, request, observes);
        if program.observes() == observes {
            return analysis;
        }
    }
}

fn analyse_lengths(
    program: &mut Program,
    request: Request,
    observes: bool,
) -> Result<Analysis, Failure> {
    let leaves = program.leaves().to_vec();
    let choices = |leaf: &Leaf| (leaf.count - leaf.least) as u64 + 1;
    let combinations = leaves.iter().map(choices).fold(1, u64::saturating_mul);
    if combinations > LENGTHS {
        return Err(Failure::Other(format!(
            "its slices have {combinations} combinations of lengths, and at most {LENGTHS} can be tried; narrow their `len`"
        )));
    }
    let mut shared = Shared::new(request, &leaves);
    let mut input = Input::random(&leaves, &mut shared.rng);
    let most_secrets = Space::new(&leaves, &input, 0).secrets();
    for mut number in 0..combinations {
        for (length, leaf) in input.lengths.iter_mut().zip(&leaves) {
            *length = leaf.count - (number % choices(leaf)) as usize;
            number /= choices(leaf);
        }
        if !is_clean(program, &input, &mut shared)? && program.observes() == observes {
            let case = Case::explore(program, &input, &mut shared)?;
            if program.observes() == observes {
                case::bound(program, case, &mut shared)?;
            }
        }
        let analysis = &mut shared.analysis;
        if analysis.gap.is_some() && combinations > 1 {
            // The other lengths would fare no better.
            analysis.upper = analysis.upper.max(most_secrets);
        }
        if analysis.gap.is_some() || program.observes() != observes {
            break;
        }
    }
    let mut known = BTreeSet::new();
    shared.analysis.allowed.retain(|site| known.insert((site.place.clone(), site.kind)));
    Ok(shared.analysis)
}

/// Whether one run shows that no input steers the code, and that no secret reaches an address that counts.
fn is_clean(program: &mut Program, input: &Input, shared: &mut Shared) -> Result<bool, Failure> {
    let tracer = Tracer::new(shared.request.setting);
    let mut result = program.begin(input, Tracking::Coloured);
    // The regions in which a secret reached an address. Whether the body counts may only show later.
    let mut regions = BTreeSet::new();
    let (mut is_assuming, mut flagged) = (false, 0);
    while result.is_ok() {
        let region = program.region();
        result = program.advance();
        for event in program.machine().events() {
            match event.sight {
                Sight::Assumption => is_assuming = true,
                Sight::Load | Sight::Store if event.word.secret != 0 => {
                    regions.insert(region);
                    flagged += 1;
                }
                sight if sight.steers() => return Ok(false),
                _ => {}
            }
        }
        if regions.contains(&Region::Observed) || flagged > FLAGGED {
            return Ok(false);
        }
    }
    let analysis = &mut shared.analysis;
    match result {
        Err(Ending::Discarded) => return Ok(!is_assuming),
        Err(Ending::Returned) | Ok(()) => analysis.has_kept = true,
        Err(ending) => return Err(Failure::Run(Box::new((ending, input.clone())))),
    }
    analysis.has_secret |= program.draws().1 > 0;
    analysis.read_secret |= program.has_read_secret();
    Ok(regions.into_iter().all(|region| tracer.sees(program, region).is_none()))
}

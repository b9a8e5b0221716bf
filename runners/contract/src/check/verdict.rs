//! From all that a check has learnt to its verdict.

use std::collections::BTreeSet;
use std::rc::Rc;

use leak_check::{Allowance, Evidence, Outcome, Verdict};
use leak_machine::Sight;
use leak_machine::program::Ending;

use super::Checker;
use super::analyse::Doubt;
use super::finding::{listing, noun};
use super::pair::Difference;
use super::run::Case;
use super::sample::SECRETS;
use super::sites::{Role, SiteId, SuspectId};

/// For how many transient findings the guesses are retraced, at a run each.
const STORIES: usize = 16;
/// How many lines an `inconclusive` points at.
const LABELS: usize = 5;

/// A run of the real program that did not return.
pub(super) struct Failure {
    pub case: Case,
    pub ending: Ending,
    /// The sites that a secret reached on the way.
    pub flagged: Vec<SiteId>,
}

impl Checker<'_> {
    /// Whether a doubt is about a branch that turned out to be part of an `assume`.
    pub(super) fn is_assumed(&self, doubt: &Doubt) -> bool {
        doubt.other_side.is_some_and(|side| self.paths.dead_ends.contains(&side))
    }

    /// The doubts that nothing has settled since.
    pub(super) fn standing_doubts(&self) -> impl Iterator<Item = &Doubt> {
        self.doubts.iter().filter(|doubt| {
            self.sites.suspects[doubt.suspect].shown.is_none() && !self.is_assumed(doubt)
        })
    }

    /// The findings, without transient ones at a line that leaks anyway.
    pub(super) fn shown_findings(&self) -> Vec<(Role, Rc<Difference>)> {
        let forbidden = self.sites.suspects.iter().filter(|suspect| suspect.is_forbidden());
        let shown = Vec::from_iter(
            forbidden.filter_map(|suspect| Some((suspect.role.clone(), suspect.shown.clone()?))),
        );
        let is_repeat = |role: &Role| {
            let Role::Leak { kind, subject, line, transient: true, allowances } = role.clone()
            else {
                return false;
            };
            let real = Role::Leak { kind, subject, line, transient: false, allowances };
            shown.iter().any(|(role, _)| *role == real)
        };
        shown.iter().filter(|(role, _)| !is_repeat(role)).cloned().collect()
    }

    /// The first failure that no observed secret decided. The others are leaks, and reported as such.
    pub(super) fn unexplained_failure(&self) -> Option<&Failure> {
        let decides = |site: &SiteId, ending: &Ending| {
            let Some(suspect) =
                self.sites.known_suspect(*site).map(|suspect| &self.sites.suspects[suspect])
            else {
                return false;
            };
            let site = &self.sites.sites[*site];
            let is_crash_site =
                matches!(ending, Ending::Failed { place, .. } if place.pc == site.place.pc);
            let is_leak = suspect.shown.is_some()
                && matches!(suspect.role, Role::Leak { transient: false, .. });
            // A run that no finding stands for must not pass unless others show that it need not fail.
            is_leak
                && (site.sight.steers() || is_crash_site)
                && (suspect.is_forbidden()
                    || (self.has_returned && matches!(ending, Ending::Panicked { .. })))
        };
        self.failures
            .iter()
            .find(|failure| !failure.flagged.iter().any(|site| decides(site, &failure.ending)))
    }

    /// Whether the check has failed, whatever else is found.
    pub(super) fn is_decided(&self) -> bool {
        self.sites.is_violated() || (self.has_returned && self.unexplained_failure().is_some())
    }

    /// The suspects that are shown or in doubt, and that an allowance accepts.
    fn allowed(&self) -> BTreeSet<SuspectId> {
        let shown =
            (0..self.sites.suspects.len()).filter(|id| self.sites.suspects[*id].shown.is_some());
        let is_allowed = |id: &SuspectId| matches!(&self.sites.suspects[*id].role, Role::Leak { allowances, .. } if !allowances.is_empty());
        shown.chain(self.standing_doubts().map(|doubt| doubt.suspect)).filter(is_allowed).collect()
    }

    pub(super) fn allowances_used(&self, count: usize) -> Vec<bool> {
        let allowed = self.allowed();
        let uses = |index, id: &SuspectId| matches!(&self.sites.suspects[*id].role, Role::Leak { allowances, .. } if allowances.contains(&index));
        (0..count).map(|index| allowed.iter().any(|id| uses(index, id))).collect()
    }

    pub(super) fn verdict(&mut self) -> Outcome {
        let shown = self.shown_findings().into_iter().enumerate();
        let findings = Vec::from_iter(shown.filter_map(|(index, (role, difference))| {
            self.finding(&role, &difference, index < STORIES)
        }));
        let doubted = self
            .standing_doubts()
            .map(|doubt| doubt.suspect)
            .filter(|id| self.sites.suspects[*id].is_forbidden());
        let doubted = BTreeSet::from_iter(doubted);
        let mut outcome = if let Some(Failure { case, ending, .. }) = self.unexplained_failure() {
            let (case, ending) = (case.clone(), ending.clone());
            let mut outcome = self.runner.program.explain(&ending);
            let leaves = self.runner.program.leaves().iter().zip(&case.input.lengths);
            let input = listing(
                leaves.map(|(leaf, length)| (leaf.name.clone(), leaf.show(&case.input, *length))),
            );
            outcome.notes.extend((!input.is_empty()).then(|| format!("with {input}")));
            outcome.notes.extend(self.has_returned.then(|| {
                "if that input cannot occur, rule it out with a range or `assume`".into()
            }));
            outcome
        } else if !findings.is_empty() {
            let line = |id: &SuspectId| match &self.sites.suspects[*id].role {
                Role::Leak { line: Some((file, line)), .. } => Some(format!("{file}:{line}")),
                _ => None,
            };
            let lines = Vec::from_iter(BTreeSet::from_iter(doubted.iter().filter_map(line)));
            let more = if lines.len() > LABELS {
                format!(" and {} more", lines.len() - LABELS)
            } else {
                String::new()
            };
            let named = lines[..lines.len().min(LABELS)].join(", ");
            let note = format!(
                "a secret may also reach {named}{more}, where no two secrets were found to differ"
            );
            Outcome {
                notes: Vec::from_iter((!lines.is_empty()).then_some(note)),
                ..Outcome::violated(Vec::new())
            }
        } else if !doubted.is_empty() {
            self.undecided(&doubted)
        } else {
            self.without_findings()
        };
        outcome.findings = findings;
        outcome.allowed = self.allowed().len();
        debug_assert!(outcome.verdict != Verdict::Holds || outcome.findings.is_empty());
        outcome
    }

    fn point_at(
        &mut self,
        outcome: &mut Outcome,
        sites: impl Iterator<Item = SiteId>,
        text: impl Fn(Sight) -> String,
    ) {
        for site in sites.take(LABELS) {
            let (place, sight) =
                (self.sites.sites[site].place.clone(), self.sites.sites[site].sight);
            let label = self.label(&place, &text(sight));
            outcome.labels.extend(label.filter(|label| !outcome.labels.contains(label)));
        }
    }

    fn undecided(&mut self, doubted: &BTreeSet<SuspectId>) -> Outcome {
        let first = &self.sites.suspects[*doubted.first().expect("there is a doubt")];
        let Role::Leak { kind, subject, .. } = &first.role else {
            unreachable!("only leaks are forbidden")
        };
        let mut outcome = Outcome::inconclusive(format!(
            "a secret reaches {} in `{subject}`, and the solver could neither find two secrets that differ there nor rule them out; \
             check that part as a function of its own, `declassify` the value if it is public, or add `{}`",
            noun(self.sites.sites[first.site].sight),
            Allowance::suggested(*kind, subject),
        ));
        let sites = Vec::from_iter(doubted.iter().map(|id| self.sites.suspects[*id].site));
        self.point_at(&mut outcome, sites.into_iter(), |sight| {
            format!("a secret reaches {}", noun(sight))
        });
        outcome
    }

    fn without_findings(&mut self) -> Outcome {
        if !self.has_kept {
            return Outcome::error(match self.paths.is_exhausted() {
                true => "`assume` discards every input",
                false => {
                    "`assume` discards every input that was tried; build a valid one from the arguments instead"
                }
            });
        }
        if !self.has_secret {
            return Outcome::error(
                "it has no secret: mark an argument `#[secret]`, or call `classify`",
            );
        }
        if !self.read_secret && !self.runner.contract.speculates() {
            return Outcome::error(
                "the observed code reads no secret on any input that was tried, so there is nothing to check; \
                 return the result, or the optimiser removes the work",
            );
        }
        if !self.paths.unaimed.is_empty() {
            let mut outcome = Outcome::inconclusive(
                "a public input steers an access, and the solver could not tell whether it can reach a secret; \
                 mask the index, or narrow the input with a range",
            );
            self.point_at(&mut outcome, self.paths.unaimed.clone().into_iter(), |_| {
                "this access".into()
            });
            return outcome;
        }
        let is_one_sided = |site: &SiteId| {
            self.sites.sites[*site].sight == Sight::Branch && self.coverage.variety(*site) < 2
        };
        let untried = BTreeSet::from_iter(self.paths.open_released().filter(is_one_sided));
        let steerers =
            Vec::from_iter(self.steerers().into_iter().map(|(id, _)| self.sites.suspects[id].site));
        let (evidence, note, site) = if let Some(site) = steerers.first() {
            (
                Evidence::Sampled,
                format!(
                    "a secret steers code that is allowed to or not observed, so {SECRETS} secrets were tried"
                ),
                Some(*site),
            )
        } else if let Some(site) = untried.first() {
            (
                Evidence::Sampled,
                "no input was found for one side of a branch on a declassified value".into(),
                Some(*site),
            )
        } else if !self.paths.is_exhausted() {
            (
                Evidence::AllSecrets,
                format!(
                    "public values steer the code, and {} inputs did not exhaust its paths",
                    self.tried.len()
                ),
                None,
            )
        } else {
            return Outcome::holds(Evidence::AllInputs);
        };
        let label = site.and_then(|site| self.label(&self.sites.sites[site].place.clone(), ""));
        let place = label.map(|label| format!(" (at {})", label.location)).unwrap_or_default();
        Outcome { notes: vec![note + &place], ..Outcome::holds(evidence) }
    }
}

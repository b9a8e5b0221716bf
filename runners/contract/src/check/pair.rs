//! Two plain runs with different secrets, compared where a secret was seen to reach.

use std::ops::{ControlFlow, Range};
use std::rc::Rc;

use leak_machine::Tracking;
use leak_machine::program::{Draw, Input};
use rustc_hash::{FxHashMap, FxHashSet};

use super::run::{Case, Manner, Ran};
use super::sites::{SiteId, SuspectId};
use super::survey::Survey;
use super::{Checker, related};
use crate::speculation::Guess;

/// How many values of a run are kept for comparing.
const VALUES: usize = 16 << 20;
/// How many related secrets are tried on a suspect, and about how many instructions all may take.
const TRIES: u32 = 24;
pub(super) const FEWEST_TRIES: u32 = 4;
const WORK: u64 = 20_000_000;
/// Likewise once the check is violated, when the solver is hardly asked.
pub(super) const MOST_TRIES: u32 = 160;
const MOST_WORK: u64 = 400_000_000;

/// Two runs that share their public inputs and their declassified values.
pub(super) struct Pair {
    pub cases: [Case; 2],
    pub draws: [Vec<Draw>; 2],
}

/// What an observer can tell a pair's runs apart by.
pub(super) struct Difference {
    pub pair: Rc<Pair>,
    pub site: SiteId,
    /// How often the site had come up before.
    pub round: usize,
    /// `None` for a run that did something else there.
    pub values: [Option<u64>; 2],
    pub guesses: Vec<Guess>,
    /// Whether the runs were alike until then, at the sites that were compared.
    pub is_first: bool,
}

/// The values that some sites had in a run.
pub(super) struct Reference {
    case: Case,
    ran: Ran,
    watched: Vec<u64>,
    guesses: FxHashSet<u64>,
    values: FxHashMap<SiteId, Vec<u64>>,
}

impl Checker<'_> {
    fn is_open(&self, suspect: SuspectId) -> bool {
        self.sites.suspects[suspect].shown.is_none()
    }

    /// Those of some sites whose suspects have not been shown.
    pub(super) fn open_sites(&mut self, sites: &[SiteId]) -> Vec<SiteId> {
        let is_open = |site: &SiteId| {
            self.sites
                .suspect(self.runner.program, *site)
                .is_some_and(|suspect| self.is_open(suspect))
        };
        sites.iter().copied().filter(is_open).collect()
    }

    /// Runs the first of a pair. It has no use if it is discarded.
    pub(super) fn reference(
        &mut self,
        case: &Case,
        sites: &[SiteId],
        length: u64,
    ) -> Option<Reference> {
        let watched = Vec::from_iter(FxHashSet::from_iter(
            sites.iter().map(|site| self.sites.sites[*site].place.pc),
        ));
        let guesses = FxHashSet::from_iter(
            sites.iter().flat_map(|site| &self.sites.sites[*site].guesses).copied(),
        );
        let mut values = FxHashMap::from_iter(sites.iter().map(|site| (*site, Vec::new())));
        let (manner, mut room) = (
            Manner {
                watched: &watched,
                guesses: Some(&guesses),
                ..Manner::new(Tracking::Concrete).like(length)
            },
            VALUES,
        );
        let ran = self.runner.run(case, manner, |program, event, guesses| {
            match values.get_mut(&self.sites.of(program, event, !guesses.is_empty())) {
                _ if room == 0 => program.machine_mut().clear_watches(),
                Some(values) => {
                    values.push(event.word.value);
                    room -= 1;
                }
                None => {}
            }
            ControlFlow::Continue(())
        });
        (!ran.is_discarded()).then(|| Reference {
            case: case.clone(),
            ran,
            watched,
            guesses,
            values,
        })
    }

    /// Runs the second of a pair, and notes each suspect that differs. Says whether a new one does.
    pub(super) fn compare(&mut self, reference: &Reference, input: Input) -> bool {
        let case = Case { input: input.into(), source: reference.ran.source.clone() };
        let mut cursors = FxHashMap::from_iter(
            reference.values.iter().map(|(site, values)| (*site, (0, &values[..]))),
        );
        let mut found = Vec::new();
        let manner = Manner {
            watched: &reference.watched,
            guesses: Some(&reference.guesses),
            ..Manner::new(Tracking::Concrete).like(reference.ran.length)
        };
        let ran = self.runner.run(&case, manner, |program, event, guesses| {
            let site = self.sites.of(program, event, !guesses.is_empty());
            let Some((round, values)) = cursors.get_mut(&site) else {
                return ControlFlow::Continue(());
            };
            let look =
                |value| self.sites.sites[site].seen.map_or([value; 2], |seen| seen.of(value));
            let (first, second) = (values.get(*round).copied(), event.word.value);
            if first.is_some_and(|first| look(first) == look(second)) {
                *round += 1;
                return ControlFlow::Continue(());
            }
            found.extend(
                first.map(|first| (site, *round, [Some(first), Some(second)], guesses.to_vec())),
            );
            cursors.remove(&site);
            if cursors.is_empty() {
                program.machine_mut().clear_watches();
            }
            ControlFlow::Continue(())
        });
        if ran.is_discarded() {
            return false;
        }
        let first = Case { source: case.source.clone(), ..reference.case.clone() };
        let pair =
            Rc::new(Pair { cases: [first, case], draws: [reference.ran.draws.clone(), ran.draws] });
        let (mut is_new, mut exact) = (false, None);
        // After the paths have parted, a site's rounds may not match up. That is harmless if a finding parted them.
        let mut parted_silently = None;
        for (index, (site, round, values, guesses)) in found.into_iter().enumerate() {
            let Some(suspect) = self.sites.suspect(self.runner.program, site) else { continue };
            if parted_silently == Some(true)
                && self.sites.suspects[suspect].is_forbidden()
                && self.is_open(suspect)
            {
                let exact = exact.get_or_insert_with(|| {
                    let manner = Manner {
                        is_exact: true,
                        ..Manner::new(Tracking::Coloured).like(reference.ran.length)
                    };
                    self.survey(&reference.case, manner, u64::MAX, None).flagged
                });
                if !exact.contains(&site) {
                    continue;
                }
            }
            let suspect = &mut self.sites.suspects[suspect];
            if self.sites.sites[site].sight.steers() {
                parted_silently.get_or_insert(!suspect.is_forbidden());
            }
            if suspect.shown.is_none() {
                suspect.shown = Some(Rc::new(Difference {
                    pair: pair.clone(),
                    site,
                    round,
                    values,
                    guesses,
                    is_first: index == 0,
                }));
                is_new = true;
            }
        }
        if is_new && parted_silently.is_some() {
            // The other side may have sites of its own.
            self.queue.extend(pair.cases.clone());
        }
        is_new
    }

    /// Tries to show the sites that a survey flagged, with secrets that are related to its own.
    pub(super) fn try_related(&mut self, case: &Case, survey: &Survey, numbers: Range<u32>) {
        let (most, work) =
            if self.sites.is_violated() { (MOST_TRIES, MOST_WORK) } else { (TRIES, WORK) };
        // An event takes as long as a hundred compiled instructions, and an interpreted one as twenty.
        let weight = if self.runner.contract.speculates() { 20 } else { 1 };
        let cost = survey.ran.work * weight + survey.events * 100;
        let tries = (work / cost.max(1)).clamp(FEWEST_TRIES.into(), most.into()) as u32;
        let mut reference = None;
        for number in numbers.start..numbers.end.min(tries) {
            let open = self.open_sites(&survey.flagged);
            let suspects = FxHashSet::from_iter(
                open.iter().filter_map(|site| self.sites.known_suspect(*site)),
            );
            if suspects.iter().all(|suspect| self.sites.suspects[*suspect].tries >= tries) {
                return;
            }
            suspects.into_iter().for_each(|suspect| self.sites.suspects[suspect].tries += 1);
            if reference.is_none() {
                // Those that steer and are not findings tell where the paths part.
                let steering =
                    survey.flagged.iter().filter(|site| self.sites.sites[**site].sight.steers());
                let sites = Vec::from_iter(open.iter().chain(steering).copied());
                reference = self.reference(case, &sites, survey.ran.length);
            }
            let Some(first) = &reference else { return };
            let input = related::vary(
                self.runner.program.leaves(),
                &case.input,
                true,
                number,
                &mut self.rng,
            );
            if self.compare(first, input) {
                // With fewer sites to watch, the next runs are quicker.
                reference = None;
            }
        }
    }
}

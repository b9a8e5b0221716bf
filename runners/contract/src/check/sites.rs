//! The places where events happen, and what is known of those that a secret reaches.

use std::rc::Rc;

use leak_check::{Allowance, LeakKind, Location};
use leak_machine::program::{Place, Program, Region};
use leak_machine::{Event, Sight};
use rustc_hash::{FxHashMap, FxHashSet};

use super::pair::Difference;
use crate::Contract;
use crate::clauses::Seen;
use crate::speculation::Guess;

pub(super) type SiteId = usize;
pub(super) type SuspectId = usize;

/// One kind of event of one instruction, under one chain of calls.
pub(super) struct Site {
    pub place: Place,
    pub sight: Sight,
    pub region: Region,
    pub transient: bool,
    pub seen: Option<Seen>,
    /// The instructions whose wrong guesses have brought a secret here.
    pub guesses: FxHashSet<u64>,
    /// Once it has been asked for: what a secret here would mean, if anything.
    suspect: Option<Option<SuspectId>>,
}

/// What it means that a secret changes a site.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Role {
    /// A finding, unless there are allowances that match it.
    Leak {
        kind: LeakKind,
        subject: String,
        line: Option<(String, u32)>,
        transient: bool,
        allowances: Vec<usize>,
    },
    /// Nobody sees it, but it steers the run, so colours miss what follows from it.
    Hidden(SiteId),
}

/// The sites that one finding would cover.
pub(super) struct Suspect {
    pub role: Role,
    /// The first of them.
    pub site: SiteId,
    /// Two runs in which it differs.
    pub shown: Option<Rc<Difference>>,
    /// How many pairs of related secrets have not shown it.
    pub tries: u32,
    /// How many instructions have run with terms in the runs that left it in doubt.
    pub doubted: u64,
}

impl Suspect {
    /// Whether it fails the check if it is shown.
    pub fn is_forbidden(&self) -> bool {
        matches!(&self.role, Role::Leak { allowances, .. } if allowances.is_empty())
    }
}

pub(super) struct Sites<'a> {
    contract: &'a Contract,
    allow: &'a [Allowance],
    pub sites: Vec<Site>,
    pub suspects: Vec<Suspect>,
    contexts: FxHashMap<Vec<u32>, u32>,
    /// The context at the last event, and what told that it may have changed.
    context: (u32, u64),
    by_key: FxHashMap<(u32, u64, Sight, Region, bool), SiteId>,
    by_role: FxHashMap<Role, SuspectId>,
}

impl<'a> Sites<'a> {
    pub fn new(contract: &'a Contract, allow: &'a [Allowance]) -> Self {
        let (contexts, by_key, by_role) = Default::default();
        Self {
            contract,
            allow,
            sites: Vec::new(),
            suspects: Vec::new(),
            contexts,
            context: (0, u64::MAX),
            by_key,
            by_role,
        }
    }

    /// The site of an event of the instruction that ran last.
    pub fn of(&mut self, program: &Program, event: &Event, transient: bool) -> SiteId {
        let changed = program.machine().calls_changed();
        if self.context.1 != changed {
            let next = self.contexts.len() as u32;
            let context = *self.contexts.entry(program.place(0).callers).or_insert(next);
            // The events of a `call` are its caller's, and the next ones are not.
            self.context = (context, if program.has_just_called() { u64::MAX } else { changed });
        }
        let (sight, region) = (event.sight, program.region());
        *self.by_key.entry((self.context.0, event.pc, sight, region, transient)).or_insert_with(
            || {
                let seen = self.contract.sees(event, transient);
                self.sites.push(Site {
                    place: program.place(event.pc),
                    sight,
                    region,
                    transient,
                    seen,
                    guesses: FxHashSet::default(),
                    suspect: None,
                });
                self.sites.len() - 1
            },
        )
    }

    /// Whether an event matters, and if so notes the guesses that led to it.
    pub fn flags(&mut self, site: SiteId, event: &Event, guesses: &[Guess]) -> bool {
        let matters = self.matters(site, event);
        if matters {
            self.sites[site].guesses.extend(guesses.iter().map(|guess| guess.pc));
        }
        matters
    }

    /// Whether the secret bits of an event can show, or steer.
    pub fn matters(&self, site: SiteId, event: &Event) -> bool {
        let Site { sight, seen, .. } = self.sites[site];
        match seen {
            _ if sight.steers() => sight != Sight::Assumption && event.word.secret != 0,
            Some(seen) => seen.covers(event.word.secret),
            None => false,
        }
    }

    /// The suspect of a site, if that has been worked out.
    pub fn known_suspect(&self, site: SiteId) -> Option<SuspectId> {
        self.sites[site].suspect.flatten()
    }

    pub fn suspect(&mut self, program: &mut Program, id: SiteId) -> Option<SuspectId> {
        if let Some(known) = self.sites[id].suspect {
            return known;
        }
        let suspect = self.role(program, id).map(|role| {
            *self.by_role.entry(role).or_insert_with_key(|role| {
                self.suspects.push(Suspect {
                    role: role.clone(),
                    site: id,
                    shown: None,
                    tries: 0,
                    doubted: 0,
                });
                self.suspects.len() - 1
            })
        });
        *self.sites[id].suspect.insert(suspect)
    }

    fn role(&self, program: &mut Program, id: SiteId) -> Option<Role> {
        let site = &self.sites[id];
        if program.is_double_free_test(&site.place) {
            return None;
        }
        let Some(Seen { kind, .. }) = site.seen.filter(|_| program.is_observed(site.region)) else {
            return (site.sight.steers() && site.region != Region::Harness)
                .then_some(Role::Hidden(id));
        };
        let chain = program.chain(&site.place);
        if chain.is_panicking() && !site.transient {
            // The run has failed by then, and what led to that is the finding.
            return None;
        }
        let allowances = (0..self.allow.len())
            .filter(|index| chain.is_accepted_by(&self.allow[*index], kind))
            .collect();
        let line = chain.location().map(|Location { file, line, .. }| (file.clone(), *line));
        Some(Role::Leak {
            kind,
            subject: chain.subject().into(),
            line,
            transient: site.transient,
            allowances,
        })
    }

    /// Whether a finding has been shown.
    pub fn is_violated(&self) -> bool {
        self.suspects.iter().any(|suspect| suspect.shown.is_some() && suspect.is_forbidden())
    }
}

//! Which tests a block has: one for each claim of its spec, its entry or its structure.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use crate::error::bail;
use crate::spec::ones;
use crate::workload::{self, Bits, Step};
use crate::{Block, Field, Invariant, Protocol, Result, Surface, Test};

#[derive(Default)]
pub struct Plan {
    /// Each test, with the reason if it is not to run.
    pub tests: BTreeMap<Test, Option<String>>,
    pub gaps: Vec<Gap>,
}

/// Something that no test covers.
#[derive(Clone, Debug, Serialize)]
pub struct Gap {
    pub subject: String,
    pub reason: String,
}

impl Plan {
    fn add(&mut self, invariant: Invariant, subject: &str) {
        self.tests.insert(Test::new(invariant, subject), None);
    }

    fn add_whole(&mut self, invariant: Invariant) {
        self.tests.insert(Test::whole(invariant), None);
    }

    fn gap(&mut self, subject: &str, reason: &str) {
        self.gaps.push(Gap { subject: subject.to_owned(), reason: reason.to_owned() });
    }

    fn registers(&mut self, surface: &Surface) {
        let locks: HashSet<_> = surface
            .registers
            .iter()
            .flat_map(|register| &register.fields)
            .filter_map(|field| field.lock.as_ref())
            .map(|lock| (&lock.register, lock.field.as_ref()))
            .collect();
        for register in &surface.registers {
            let (name, any) =
                (&register.name, |test: &dyn Fn(&Field) -> bool| register.fields.iter().any(test));
            if any(&Field::has_reset_value) {
                self.add(Invariant::ResetValues, name);
            }
            let judged = |field: &Field| field.predictable() || field.readable != field.writable();
            if any(&|field| judged(field) && !field.untested.write) {
                self.add(Invariant::AccessPolicy, name);
            } else if any(&|field| field.untested.write || field.untested.compare) {
                let reason = "its spec excludes it from register tests";
                self.tests.insert(Test::new(Invariant::AccessPolicy, name), Some(reason.into()));
                self.gap(name, reason);
            } else {
                self.gap(
                    name,
                    "hardware changes all of its fields too, so no read can be predicted",
                );
            }
            let is_lock = |field: &Field| {
                locks.contains(&(name, Some(&field.name)))
                    || (locks.contains(&(name, None)) && field.lsb == register.fields[0].lsb)
            };
            if any(&|field| field.lock.is_some() || (is_lock(field) && field.claims_to_lock())) {
                self.add(Invariant::Lock, name);
            }
            if register.shadowed && any(&Field::writable) {
                self.add(Invariant::Shadow, name);
            }
        }
        surface.windows.iter().for_each(|window| {
            self.gap(&window.name, "it is a window, which only a `workload` reaches")
        });
        if !surface.registers.is_empty() {
            self.add_whole(Invariant::Aliasing);
            if surface.bus_integrity().is_some() {
                self.add_whole(Invariant::BusIntegrity);
            }
        }
    }
}

impl Block {
    /// The tests that the spec and the entry call for. It needs no simulator.
    ///
    /// It fails if the spec cannot be read, or if the entry names what the spec does not have.
    pub fn declared_plan(&self) -> Result<Plan> {
        let (entry, surface, mut plan) = (&self.entry, &self.served_surface()?, Plan::default());
        if entry.bus != Some(Protocol::None) {
            plan.registers(surface);
            for register in self
                .surface()?
                .registers
                .iter()
                .filter(|register| register.unlisted && entry.registers.is_empty())
            {
                plan.gap(
                    &register.name,
                    "the generated package lacks it; to test it, name its spec in `registers`",
                );
            }
            if surface.registers.is_empty() {
                plan.gap(&self.name, "no register is known, so nothing is tested over the bus; name the spec in `registers`");
            }
        }
        Step::parse_all(surface, "workload", &entry.workload)?;
        Step::parse_all(surface, "clear", &entry.clear)?;
        for (name, _) in workload::secrets(surface, &entry.secrets)? {
            plan.add(Invariant::SecretReadback, &name);
            if !entry.workload.is_empty() {
                plan.add_whole(Invariant::Timing);
            }
            if !entry.clear.is_empty() {
                plan.add_whole(Invariant::Clear);
            }
        }
        for encoding in &entry.encodings {
            let bits = Bits::named(surface, "encodings", &encoding.field)?;
            if encoding.yes == encoding.no || (encoding.yes | encoding.no) > ones(bits.width) {
                bail!(
                    "`encodings` needs two different codes that fit in the {} bits of `{}`",
                    bits.width,
                    encoding.field
                );
            }
            plan.add(Invariant::Consent, &encoding.field);
            plan.add(Invariant::Encoding, &encoding.field);
        }
        entry.privileges.iter().for_each(|output| plan.add(Invariant::Privilege, output));
        entry.guards.iter().for_each(|guard| plan.add(Invariant::Guard, &guard.action));
        [Invariant::Encoding, Invariant::Gating, Invariant::DeadWrite]
            .into_iter()
            .for_each(|audit| plan.add_whole(audit));
        Ok(plan)
    }

    /// All tests, with those that only the elaborated design shows.
    pub fn plan(&self) -> Result<Plan> {
        let mut plan = self.declared_plan()?;
        let protected =
            self.elaborated().map_or(&self.entry.protected, |elaborated| &elaborated.protected);
        protected.iter().for_each(|flop| plan.add(Invariant::FaultDetection, flop));
        Ok(plan)
    }
}

//! A contract: its clauses and limits, from a name or from `leak.toml`.

use std::ops::RangeInclusive;

use leak_machine::ir::Exception;
use leak_machine::{Event, Sights};
use serde::{Deserialize, Serialize};

use crate::clauses::{self, Clause, EXECUTION, Execution, OBSERVATION, Seen, View};

/// What an attacker sees, and what the CPU may guess.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Declaration", into = "Declaration")]
pub struct Contract {
    observe: Vec<&'static Clause<View>>,
    speculate: Vec<&'static Clause<Execution>>,
    view: View,
    window: u32,
    nesting: u32,
}

/// A `[contract.NAME]` table of `leak.toml`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Declaration {
    pub observe: Vec<String>,
    #[serde(default)]
    pub speculate: Vec<String>,
    pub window: Option<u32>,
    pub nesting: Option<u32>,
}

/// A contract that cannot be used.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadContract {
    #[error("unknown contract `{name}`; the nearest built-in one is `{nearest}`")]
    Name { name: String, nearest: String },
    #[error("unknown {kind} clause `{name}`; the nearest is `{nearest}`")]
    Clause { kind: &'static str, name: String, nearest: &'static str },
    #[error("`{name}` belongs under `{key}`")]
    Misplaced { name: String, key: &'static str },
    #[error("`ct-ni` needs several actors, and a program here has one")]
    Actors,
    #[error("`observe` is empty; to observe nothing, write `observe = [\"none\"]`")]
    Blind,
    #[error("`{key}` is {value}, and must be from {} to {}", range.start(), range.end())]
    Limit { key: &'static str, value: u32, range: RangeInclusive<u32> },
}

/// The clauses that a list names, where one entry may join several with hyphens.
fn look_up<T, U>(
    (kind, table): (&'static str, &'static [Clause<T>]),
    (other_key, other): (&'static str, &'static [Clause<U>]),
    names: &[String],
) -> Result<Vec<&'static Clause<T>>, BadContract> {
    let mut all = Vec::new();
    for name in names {
        match clauses::split(table, name) {
            (found, "") if !found.is_empty() => all.extend(found),
            _ if name == "ct-ni" => return Err(BadContract::Actors),
            _ if clauses::names(other).any(|known| known == name) => {
                return Err(BadContract::Misplaced { name: name.clone(), key: other_key });
            }
            _ => {
                let nearest = leak_check::nearest(name, clauses::names(table)).unwrap_or_default();
                return Err(BadContract::Clause { kind, name: name.clone(), nearest });
            }
        }
    }
    Ok(all)
}

/// The clauses in their table's order, each once.
fn ordered<T>(table: &'static [Clause<T>], chosen: &[&Clause<T>]) -> Vec<&'static Clause<T>> {
    table.iter().filter(|clause| chosen.contains(clause)).collect()
}

fn within(key: &'static str, value: u32, range: RangeInclusive<u32>) -> Result<u32, BadContract> {
    if range.contains(&value) { Ok(value) } else { Err(BadContract::Limit { key, value, range }) }
}

fn nearest_built_in(name: &str) -> String {
    let known: Vec<_> = Contract::built_in().collect();
    let bare = clauses::names(OBSERVATION).any(|clause| clause == name);
    let name = if bare { format!("{name}-seq") } else { name.into() };
    leak_check::nearest(&name, known.iter().map(String::as_str)).unwrap_or_default().into()
}

impl Contract {
    /// The contract of a bare `#[contract]`.
    pub const DEFAULT: &str = "constant-time";
    pub const DEFAULT_WINDOW: u32 = 250;
    pub const WINDOWS: RangeInclusive<u32> = 1..=10_000;
    pub const NESTINGS: RangeInclusive<u32> = 1..=100;

    fn new(observe: &[&Clause<View>], speculate: &[&Clause<Execution>]) -> Self {
        let speculate = ordered(EXECUTION, speculate);
        let guessing = speculate.iter().filter(|clause| clause.meaning.speculates()).count();
        Self {
            view: View::union(observe.iter().map(|clause| clause.meaning)),
            observe: ordered(OBSERVATION, observe),
            speculate,
            window: Self::DEFAULT_WINDOW,
            nesting: guessing.max(1) as u32,
        }
    }

    /// A built-in contract: observation clauses and then execution clauses, joined by hyphens.
    pub fn named(name: &str) -> Result<Self, BadContract> {
        let spelt = if name == Self::DEFAULT { "ct-div-seq" } else { name };
        let (observe, rest) = clauses::split(OBSERVATION, spelt);
        match clauses::split(EXECUTION, rest) {
            (speculate, "") if !observe.is_empty() && !speculate.is_empty() => {
                Ok(Self::new(&observe, &speculate))
            }
            _ if name.starts_with("ct-ni-") => Err(BadContract::Actors),
            _ => Err(BadContract::Name { name: name.into(), nearest: nearest_built_in(name) }),
        }
    }

    /// The built-in names with one clause of each kind, or with `cond-bpas`.
    pub fn built_in() -> impl Iterator<Item = String> {
        let executions = || clauses::names(EXECUTION).chain(["cond-bpas"]);
        clauses::names(OBSERVATION)
            .flat_map(move |seen| executions().map(move |run| format!("{seen}-{run}")))
            .chain([Self::DEFAULT.into()])
    }

    /// A contract from `leak.toml`.
    pub fn declared(declaration: &Declaration) -> Result<Self, BadContract> {
        let Declaration { observe, speculate, window, nesting } = declaration;
        let observe = look_up(("observation", OBSERVATION), ("speculate", EXECUTION), observe)?;
        let speculate = look_up(("execution", EXECUTION), ("observe", OBSERVATION), speculate)?;
        if observe.is_empty() {
            return Err(BadContract::Blind);
        }
        let mut contract = Self::new(&observe, &speculate);
        contract.window = within("window", window.unwrap_or(contract.window), Self::WINDOWS)?;
        let nesting = nesting.unwrap_or(contract.nesting);
        contract.with_nesting(nesting)
    }

    /// The same contract, with another limit on open guesses.
    pub fn with_nesting(self, nesting: u32) -> Result<Self, BadContract> {
        Ok(Self { nesting: within("nesting", nesting, Self::NESTINGS)?, ..self })
    }

    /// How many instructions may run after the first wrong guess.
    pub fn window(&self) -> u32 {
        self.window
    }

    /// How many guesses may be open at once.
    pub fn nesting(&self) -> u32 {
        self.nesting
    }

    pub fn execution_clauses(&self) -> &[&'static Clause<Execution>] {
        &self.speculate
    }

    /// Whether any clause opens wrong paths.
    pub fn speculates(&self) -> bool {
        self.speculate.iter().any(|clause| clause.meaning.speculates())
    }

    /// Whether a wrong path may read a flag that the code as written overwrites unread.
    pub fn needs_all_flags(&self) -> bool {
        self.speculate.iter().any(|Clause { meaning, .. }| {
            meaning.on_fault.is_some()
                || meaning.guesser.is_some_and(|new| !new().follows_the_code())
        })
    }

    /// Whether any clause is about this exception.
    pub fn expects(&self, exception: Exception) -> bool {
        let mut rules = self.speculate.iter().filter_map(|clause| clause.meaning.on_fault);
        rules.any(|rule| rule.exceptions.contains(&exception))
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    /// The events that the machine must be asked for.
    pub fn sights(&self) -> Sights {
        self.view.sights()
    }

    /// Whether anything of the instructions' addresses is observed.
    pub fn sees_control(&self) -> bool {
        self.view.pc != clauses::Grain::Hidden
    }

    /// Whether the registers that a run starts with are observed.
    pub fn observes_registers(&self) -> bool {
        self.view.registers
    }

    /// What the attacker sees of an event, on the real path or a `transient` one.
    #[inline]
    pub fn sees(&self, event: &Event, transient: bool) -> Option<Seen> {
        self.view.sees(event, transient)
    }
}

impl TryFrom<Declaration> for Contract {
    type Error = BadContract;

    fn try_from(declaration: Declaration) -> Result<Self, BadContract> {
        Self::declared(&declaration)
    }
}

impl From<Contract> for Declaration {
    fn from(contract: Contract) -> Self {
        Self {
            observe: contract.observe.iter().map(|clause| clause.name.into()).collect(),
            speculate: contract.speculate.iter().map(|clause| clause.name.into()).collect(),
            window: Some(contract.window),
            nesting: Some(contract.nesting),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn declared(observe: &[&str], speculate: &[&str]) -> Declaration {
        let owned = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
        Declaration { observe: owned(observe), speculate: owned(speculate), ..Default::default() }
    }

    #[test]
    fn every_pair_of_clauses_has_a_name_and_survives_serde() {
        for seen in clauses::names(OBSERVATION) {
            for run in clauses::names(EXECUTION) {
                let contract = Contract::named(&format!("{seen}-{run}")).unwrap();
                assert_eq!(Contract::declared(&declared(&[seen], &[run])).unwrap(), contract);
                let json = serde_json::to_string(&contract).unwrap();
                assert_eq!(serde_json::from_str::<Contract>(&json).unwrap(), contract);
            }
        }
    }

    #[test]
    fn nesting_is_one_for_each_clause_that_guesses() {
        let nesting = |name| Contract::named(name).unwrap().nesting();
        assert_eq!(["ct-cond", "ct-cond-bpas", "ct-seq-cond-cond"].map(nesting), [1, 2, 1]);
        let joined = Contract::declared(&declared(&["ct"], &["cond-bpas"]));
        assert_eq!(joined, Contract::named("ct-bpas-cond"));
    }

    #[test]
    fn mistakes_are_named() {
        let named = |name| Contract::named(name).unwrap_err().to_string();
        assert!(named("ct-cnod").ends_with("`ct-cond`"));
        assert!(named("ct").ends_with("`ct-seq`"));
        assert!(named("ct-cond-").ends_with("`ct-cond`"));
        assert!(named("constant_time").ends_with("`constant-time`"));
        assert!(named("ct-ni-seq").contains("actors"));
        let bad = |declaration| Contract::declared(&declaration).unwrap_err().to_string();
        assert!(bad(declared(&["ct"], &["bpass"])).ends_with("`bpas`"));
        assert_eq!(bad(declared(&["cond"], &[])), "`cond` belongs under `speculate`");
        assert!(bad(declared(&[], &[])).contains("empty"));
        assert!(bad(declared(&[""], &[])).contains("unknown observation clause"));
        let wide = Declaration { window: Some(10_001), ..declared(&["ct"], &["cond"]) };
        assert_eq!(bad(wide), "`window` is 10001, and must be from 1 to 10000");
        assert!(bad(Declaration { nesting: Some(0), ..declared(&["ct"], &[]) }).contains("1 to"));
    }
}

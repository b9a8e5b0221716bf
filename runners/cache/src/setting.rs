//! Who watches, what they watch, and how much work a bound may take.

use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Cache;

/// An enum whose variants each have a name in attributes, flags and reports.
macro_rules! named {
    ($(#[$about:meta])* $type:ident { $($(#[$doc:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $type {
            $($(#[$doc])* #[serde(rename = $name)] $variant,)*
        }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }

        impl FromStr for $type {
            type Err = String;

            fn from_str(name: &str) -> Result<Self, String> {
                let found = Self::ALL.iter().find(|known| known.name() == name.trim());
                found.copied().ok_or_else(|| format!("expected one of `{}`", [$($name),*].join("`, `")))
            }
        }
    };
}

named! {
    /// What an attacker sees of one run.
    Observer {
        /// The lines touched, in order and with repeats.
        #[default]
        LineTrace = "line-trace",
        /// How many touches missed.
        Misses = "misses",
        /// Hit or miss for each touch, in order.
        HitMiss = "hit-miss",
        /// How many lines each set holds at the end.
        Occupancy = "occupancy",
        /// Which lines the cache holds at the end.
        FinalLines = "final-lines",
    }
}

named! {
    /// Which caches are watched.
    Accesses {
        /// The data cache and the instruction cache.
        #[default]
        All = "all",
        Data = "data",
    }
}

named! {
    /// Where the objects that secrets index may lie.
    Layout {
        /// As linked, or at any offset within a line that their alignment permits.
        #[default]
        AnyOffset = "any-offset",
        Linked = "linked",
    }
}

/// One question: what does this observer of this cache learn?
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    pub observer: Observer,
    pub cache: Cache,
    pub accesses: Accesses,
    pub layout: Layout,
    /// How many times the default amount of work may be done.
    pub budget: NonZeroU32,
}

impl Default for Setting {
    fn default() -> Self {
        Self {
            observer: Observer::default(),
            cache: Cache::DEFAULT,
            accesses: Accesses::default(),
            layout: Layout::default(),
            budget: NonZeroU32::MIN,
        }
    }
}

impl Setting {
    /// Whether accesses outside the observed code can change what is seen.
    pub(crate) fn counts_set_up(&self) -> bool {
        self.cache.warm && self.observer != Observer::LineTrace
    }
}

/// An allowance of work. A unit is about one step of a term, or one touch of a line: a few nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Work(pub u64);

impl Work {
    /// Takes some units. False, and nothing is left, if there were not so many.
    pub fn spend(&mut self, units: u64) -> bool {
        let enough = units <= self.0;
        self.0 = self.0.saturating_sub(units);
        enough
    }

    /// Takes some units if there are so many.
    pub fn afford(&mut self, units: u64) -> bool {
        units <= self.0 && self.spend(units)
    }

    /// Lends at most `units` to a job, and takes back what that leaves.
    pub fn lend<R>(&mut self, units: u64, job: impl FnOnce(&mut Self) -> R) -> R {
        let mut lent = Self(units.min(self.0));
        self.0 -= lent.0;
        let result = job(&mut lent);
        self.0 += lent.0;
        result
    }
}

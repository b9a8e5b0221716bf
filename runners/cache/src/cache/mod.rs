//! A cache's shape, and the three ways to write one.

mod policy;
mod watcher;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub(crate) use self::policy::EMPTY;
pub use self::policy::Policy;
pub(crate) use self::watcher::{Made, Seen, Side, Watcher};

const MOST_LINE_BYTES: u64 = 1 << 16;
const MOST_WAYS: u64 = 1024;
const MOST_LINES: u64 = 1 << 22;

/// A cache that can exist. The data cache and the instruction cache both have its shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cache {
    pub(crate) sets: u64,
    pub(crate) line: u64,
    pub(crate) ways: usize,
    pub(crate) policy: Policy,
    /// Whether it holds what the set-up left when observation starts.
    pub warm: bool,
}

/// Why a cache cannot be modelled.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadCache(String);

fn ensure(holds: bool, otherwise: impl fmt::Display) -> Result<(), BadCache> {
    if holds { Ok(()) } else { Err(BadCache(otherwise.to_string())) }
}

fn number(what: &str, text: &str) -> Result<u64, BadCache> {
    text.parse()
        .map_err(|_| BadCache(format!("{what} is `{text}`, which is no whole number in range")))
}

impl Cache {
    /// 32 KiB, as the first level of most x86 CPUs.
    pub const DEFAULT: Self =
        Self { sets: 64, line: 64, ways: 8, policy: Policy::Lru, warm: false };

    pub fn new(sets: u64, line: u64, ways: u64, policy: Policy) -> Result<Self, BadCache> {
        ensure(sets > 0, "a cache needs at least one set, not 0")?;
        ensure(ways > 0, "a cache needs at least one way, not 0")?;
        ensure(line.is_power_of_two(), format_args!("the line size, {line}, is no power of two"))?;
        ensure(
            line <= MOST_LINE_BYTES,
            format_args!("the line size, {line}, is past the limit of {MOST_LINE_BYTES} bytes"),
        )?;
        ensure(ways <= MOST_WAYS, format_args!("{ways} ways are past the limit of {MOST_WAYS}"))?;
        ensure(
            sets.saturating_mul(ways) <= MOST_LINES,
            format_args!("{sets} sets of {ways} ways are past the limit of {MOST_LINES} lines"),
        )?;
        ensure(
            ways.is_power_of_two() || !policy.has_tree(),
            format_args!("PLRU needs a power of two of ways, not {ways}"),
        )?;
        Ok(Self { sets, line, ways: ways as usize, policy, warm: false })
    }

    /// Reads CHALICE's `cache.cfg`, `SETS:LINE:WAYS:MISSES:l|f`, and gives its `MISSES` too.
    pub fn from_chalice(text: &str) -> Result<(Self, u64), BadCache> {
        let fields = Vec::from_iter(text.split(':').map(str::trim));
        let [sets, line, ways, misses, policy] = fields[..] else {
            let count = fields.len();
            return Err(BadCache(format!(
                "expected the five fields SETS:LINE:WAYS:MISSES:l|f, not {count}"
            )));
        };
        let ways = number("WAYS", ways)?;
        let policy = match policy.as_bytes() {
            [b'f' | b'F', ..] => Policy::Fifo,
            [b'l' | b'L', ..] => Policy::Lru,
            _ if ways <= 1 => Policy::Lru,
            _ => return Err(BadCache(format!("the policy is `{policy}`; expected `l` or `f`"))),
        };
        let cache = Self::new(number("SETS", sets)?, number("LINE", line)?, ways, policy)?;
        Ok((cache, number("MISSES", misses)?))
    }

    /// Its size in bytes.
    pub fn bytes(self) -> u64 {
        self.sets * self.line * self.ways as u64
    }

    #[inline(always)]
    pub(crate) fn line_of(self, address: u64) -> u64 {
        address >> self.line.trailing_zeros()
    }

    #[inline(always)]
    pub(crate) fn set_of(self, line: u64) -> u64 {
        if self.sets.is_power_of_two() { line & (self.sets - 1) } else { line % self.sets }
    }
}

impl FromStr for Cache {
    type Err = BadCache;

    fn from_str(text: &str) -> Result<Self, BadCache> {
        let [sets, line, ways, name] = Vec::from_iter(text.split(':').map(str::trim))[..] else {
            return Err(BadCache("expected SETS:LINE:WAYS:POLICY, as in `64:64:8:lru`".into()));
        };
        let known = Policy::NAMED.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        let (_, policy) = known.ok_or_else(|| {
            let names = Policy::NAMED.map(|(name, _)| name).join("`, `");
            BadCache(format!("unknown policy `{name}`; expected one of `{names}`"))
        })?;
        Self::new(number("SETS", sets)?, number("LINE", line)?, number("WAYS", ways)?, policy)
    }
}

impl fmt::Display for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sets, line, ways, policy, warm } = self;
        let (name, _) = Policy::NAMED[*policy as usize];
        write!(f, "{sets}:{line}:{ways}:{name}{}", if *warm { ", warm" } else { "" })
    }
}

/// A `[cache.NAME]` table of `leak.toml`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Declaration {
    sets: Option<u64>,
    line: Option<u64>,
    ways: Option<u64>,
    policy: Option<Policy>,
    /// A `cache.cfg`, in place of the four keys above.
    pub chalice: Option<PathBuf>,
    warm: bool,
}

impl Declaration {
    /// The cache, given the text of its `chalice` file if it names one. Also that file's `MISSES`.
    pub fn cache(&self, chalice: Option<&str>) -> Result<(Cache, Option<u64>), BadCache> {
        let (cache, misses) = match (self.sets, self.line, self.ways, self.policy, chalice) {
            (None, None, None, None, Some(text)) => {
                Cache::from_chalice(text).map(|(cache, misses)| (cache, Some(misses)))?
            }
            (.., Some(_)) => {
                let both = "give either `chalice`, or `sets`, `line`, `ways` and `policy`";
                return Err(BadCache(both.into()));
            }
            (sets, line, ways, policy, None) => {
                let missing = |key| BadCache(format!("this cache has no `{key}`"));
                let (sets, line) = (sets.ok_or(missing("sets"))?, line.ok_or(missing("line"))?);
                let ways = ways.ok_or(missing("ways"))?;
                let policy = policy.or((ways <= 1).then_some(Policy::Lru));
                (Cache::new(sets, line, ways, policy.ok_or(missing("policy"))?)?, None)
            }
        };
        Ok((Cache { warm: self.warm, ..cache }, misses))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_impossible_cache_is_refused_by_its_value() {
        for (text, says) in [
            ("0:64:8:lru", "at least one set, not 0"),
            ("64:64:0:lru", "at least one way, not 0"),
            ("64:48:8:lru", "48, is no power of two"),
            ("64:0:8:lru", "0, is no power of two"),
            ("64:64:3:plru", "ways, not 3"),
            ("64:64:6:plru-fill", "ways, not 6"),
            ("64:131072:1:lru", "131072, is past the limit"),
            ("1:64:2048:lru", "2048 ways are past the limit"),
            ("18446744073709551615:64:8:lru", "past the limit of 4194304 lines"),
            ("-1:64:8:lru", "SETS is `-1`"),
            ("64:64:8:random", "unknown policy `random`"),
            ("64:64:8", "expected SETS:LINE:WAYS:POLICY"),
        ] {
            let error = text.parse::<Cache>().unwrap_err().to_string();
            assert!(error.contains(says), "{text}: {error}");
        }
    }

    #[test]
    fn a_cache_reads_back_as_it_is_shown() {
        for text in ["64:64:8:lru", "3:1:5:fifo", "1:4096:1024:plru", "2:16:4:plru-fill"] {
            assert_eq!(text.parse::<Cache>().unwrap().to_string(), text);
        }
        assert_eq!(" 64 : 64:8: LRU".parse::<Cache>().unwrap(), Cache::DEFAULT);
    }

    #[test]
    fn chalice_files_are_read_as_people_save_them() {
        let read =
            |text| Cache::from_chalice(text).map(|(cache, misses)| format!("{cache} {misses}"));
        for text in ["256:32:2:217:f", "256:32:2:217:f\r\n\r\n", "\n\t256 : 32:2:217:FIFO \n"] {
            assert_eq!(read(text).unwrap(), "256:32:2:fifo 217");
        }
        assert_eq!(read("256:32:1:9:d").unwrap(), "256:32:1:lru 9");
        assert!(read("256:32:2:9:d").unwrap_err().to_string().contains("`d`"));
        assert!(read("256:32:2:9:l\n256:32:4:9:l").unwrap_err().to_string().contains("not 9"));
    }
}

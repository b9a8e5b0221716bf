//! The CPU that run-time feature detection sees.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A level of the x86-64 psABI, or this machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Baseline {
    V1,
    V2,
    V3,
    V4,
    Native,
}

const BASELINES: [(&str, Baseline); 5] = [
    ("x86-64", Baseline::V1),
    ("x86-64-v2", Baseline::V2),
    ("x86-64-v3", Baseline::V3),
    ("x86-64-v4", Baseline::V4),
    ("native", Baseline::Native),
];

/// A feature that `cpuid` reports.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Extra {
    /// As in rustc's `target_feature`.
    pub name: &'static str,
    /// The leaf, the sub-leaf, the register (0 to 3 for `eax` to `edx`) and the bit.
    pub bit: (u32, u32, usize, u32),
    /// The lowest level that has it.
    pub since: Baseline,
    /// The features that it is of no use without.
    needs: &'static [&'static str],
}

const fn extra(
    name: &'static str,
    bit: (u32, u32, usize, u32),
    since: Baseline,
    needs: &'static [&'static str],
) -> Extra {
    Extra { name, bit, since, needs }
}

impl Extra {
    /// Every feature that a level can name.
    pub const ALL: &[Extra] = {
        use Baseline::{Native, V2, V3, V4};
        const EXT: u32 = 0x8000_0001;
        &[
            extra("sse3", (1, 0, 2, 0), V2, &[]),
            extra("ssse3", (1, 0, 2, 9), V2, &["sse3"]),
            extra("sse4.1", (1, 0, 2, 19), V2, &["ssse3"]),
            extra("sse4.2", (1, 0, 2, 20), V2, &["sse4.1"]),
            extra("popcnt", (1, 0, 2, 23), V2, &[]),
            extra("cmpxchg16b", (1, 0, 2, 13), V2, &[]),
            extra("lahfsahf", (EXT, 0, 2, 0), V2, &[]),
            extra("xsave", (1, 0, 2, 26), V3, &[]),
            extra("avx", (1, 0, 2, 28), V3, &["sse4.2", "xsave"]),
            extra("avx2", (7, 0, 1, 5), V3, &["avx"]),
            extra("bmi1", (7, 0, 1, 3), V3, &[]),
            extra("bmi2", (7, 0, 1, 8), V3, &[]),
            extra("f16c", (1, 0, 2, 29), V3, &["avx"]),
            extra("fma", (1, 0, 2, 12), V3, &["avx"]),
            extra("lzcnt", (EXT, 0, 2, 5), V3, &[]),
            extra("movbe", (1, 0, 2, 22), V3, &[]),
            extra("avx512f", (7, 0, 1, 16), V4, &["avx2", "fma", "f16c"]),
            extra("avx512dq", (7, 0, 1, 17), V4, &["avx512f"]),
            extra("avx512cd", (7, 0, 1, 28), V4, &["avx512f"]),
            extra("avx512bw", (7, 0, 1, 30), V4, &["avx512f"]),
            extra("avx512vl", (7, 0, 1, 31), V4, &["avx512f"]),
            extra("aes", (1, 0, 2, 25), Native, &[]),
            extra("pclmulqdq", (1, 0, 2, 1), Native, &[]),
            extra("sha", (7, 0, 1, 29), Native, &[]),
            extra("adx", (7, 0, 1, 19), Native, &[]),
            extra("rdrand", (1, 0, 2, 30), Native, &[]),
            extra("rdseed", (7, 0, 1, 18), Native, &[]),
            extra("gfni", (7, 0, 2, 8), Native, &[]),
            extra("vaes", (7, 0, 2, 9), Native, &["aes", "avx2"]),
            extra("vpclmulqdq", (7, 0, 2, 10), Native, &["pclmulqdq", "avx"]),
            extra("avx512ifma", (7, 0, 1, 21), Native, &["avx512f"]),
            extra("avx512vbmi", (7, 0, 2, 1), Native, &["avx512bw"]),
            extra("avx512vbmi2", (7, 0, 2, 6), Native, &["avx512bw"]),
            extra("avx512vnni", (7, 0, 2, 11), Native, &["avx512f"]),
            extra("avx512bitalg", (7, 0, 2, 12), Native, &["avx512bw"]),
            extra("avx512vpopcntdq", (7, 0, 2, 14), Native, &["avx512f"]),
            extra("avxvnni", (7, 1, 0, 4), Native, &["avx2"]),
            extra("avxifma", (7, 1, 0, 23), Native, &["avx2"]),
            extra("sha512", (7, 1, 0, 0), Native, &["avx2"]),
            extra("sm3", (7, 1, 0, 1), Native, &["avx"]),
            extra("sm4", (7, 1, 0, 2), Native, &["avx2"]),
        ]
    };

    fn named(name: &str) -> Option<&'static Extra> {
        Self::ALL.iter().find(|extra| extra.name == name)
    }

    fn implies(&self, other: &Extra) -> bool {
        self == other || self.needs.iter().filter_map(|n| Self::named(n)).any(|n| n.implies(other))
    }
}

/// A baseline with extras, as in `x86-64-v3+aes+sha`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct CpuLevel {
    pub baseline: Baseline,
    extras: Vec<&'static Extra>,
}

impl CpuLevel {
    pub const NATIVE: Self = Self::new(Baseline::Native);
    /// What every x86-64 CPU has: the level of portable fallbacks.
    pub const PORTABLE: Self = Self::new(Baseline::V1);

    pub const fn new(baseline: Baseline) -> Self {
        Self { baseline, extras: Vec::new() }
    }

    /// The features that a machine must have to run this level.
    pub fn required(&self) -> impl Iterator<Item = &'static Extra> {
        Extra::ALL.iter().filter(|feature| {
            (self.baseline != Baseline::Native && feature.since <= self.baseline)
                || self.extras.iter().any(|extra| extra.implies(feature))
        })
    }
}

/// A CPU level or feature that has no such name.
#[derive(Debug, thiserror::Error)]
#[error("unknown CPU {what} `{name}`; did you mean `{nearest}`?")]
pub struct UnknownCpuLevel {
    what: &'static str,
    name: String,
    nearest: &'static str,
}

impl UnknownCpuLevel {
    fn new(what: &'static str, name: &str, known: impl IntoIterator<Item = &'static str>) -> Self {
        Self { what, name: name.into(), nearest: crate::nearest(name, known).unwrap_or_default() }
    }
}

impl FromStr for CpuLevel {
    type Err = UnknownCpuLevel;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut parts = text.split('+').map(str::trim);
        let name = parts.next().unwrap_or_default();
        let (_, baseline) = BASELINES
            .into_iter()
            .find(|(known, _)| *known == name)
            .ok_or_else(|| UnknownCpuLevel::new("level", name, BASELINES.map(|(name, _)| name)))?;
        let extras = parts.map(|name| {
            Extra::named(name).ok_or_else(|| {
                UnknownCpuLevel::new("feature", name, Extra::ALL.iter().map(|extra| extra.name))
            })
        });
        Ok(Self { baseline, extras: extras.collect::<Result<_, _>>()? })
    }
}

impl fmt::Display for CpuLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(BASELINES[self.baseline as usize].0)?;
        self.extras.iter().try_for_each(|extra| write!(f, "+{}", extra.name))
    }
}

impl TryFrom<String> for CpuLevel {
    type Error = UnknownCpuLevel;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<CpuLevel> for String {
    fn from(level: CpuLevel) -> Self {
        level.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_print_as_written() {
        for text in BASELINES.map(|(name, _)| name).into_iter().chain(["x86-64-v3+aes+sha+adx"]) {
            assert_eq!(text.parse::<CpuLevel>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn an_extra_brings_what_it_needs() {
        let level: CpuLevel = "x86-64+avx".parse().unwrap();
        let names: Vec<_> = level.required().map(|extra| extra.name).collect();
        assert_eq!(names, ["sse3", "ssse3", "sse4.1", "sse4.2", "xsave", "avx"]);
    }

    #[test]
    fn a_misspelt_name_gets_the_nearest() {
        let error = "x86-64-v3+ase".parse::<CpuLevel>().unwrap_err();
        assert_eq!(error.to_string(), "unknown CPU feature `ase`; did you mean `aes`?");
    }
}

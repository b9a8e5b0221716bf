//! Answers `cpuid` and `xgetbv` for a CPU level.

use std::arch::x86_64::__cpuid_count;

use leak_check::{Baseline, CpuLevel, Extra};
use rustc_hash::FxHashMap;

const EXTENDED: u32 = 0x8000_0000;
const OSXSAVE: u32 = 1 << 27;

/// The registers that list features: the leaf, sub-leaf and register, the bits that every level shows
/// if this CPU has them, and the bits that not even `native` shows, since their state is not modelled.
const FEATURE_REGISTERS: [((u32, u32, usize), u32, u32); 9] = [
    // Never MONITOR.
    ((1, 0, 2), 0, 1 << 3),
    // x87, the time stamp, CMPXCHG8B, CMOV, CLFLUSH, MMX, FXSR, SSE and SSE2.
    ((1, 0, 3), 0x0788_8111, 0),
    // Never FSGSBASE, HLE or RTM.
    ((7, 0, 1), 0, 1 | 1 << 4 | 1 << 11),
    // Never protection keys, WAITPKG, shadow stacks or MOVDIR64B.
    ((7, 0, 2), 0, 1 << 3 | 1 << 4 | 1 << 5 | 1 << 7 | 1 << 28),
    // Never indirect branch tracking or AMX.
    ((7, 0, 3), 0, 1 << 20 | 1 << 22 | 1 << 24 | 1 << 25),
    ((7, 1, 0), 0, 1 << 21),
    // Never APX.
    ((7, 1, 3), 0, 1 << 8 | 1 << 21),
    // The topology leaves stay, and MONITORX goes.
    ((EXTENDED + 1, 0, 2), 1 << 22, 1 << 29),
    // SYSCALL, NX and long mode.
    ((EXTENDED + 1, 0, 3), 1 << 11 | 1 << 20 | 1 << 29, 0),
];

/// The CPU that the guest sees.
pub struct Identity {
    level: CpuLevel,
    /// This CPU's answers. Asking is slow in a virtual machine.
    host: FxHashMap<(u32, u32), [u32; 4]>,
}

impl Identity {
    pub fn new(level: CpuLevel) -> Self {
        Self { level, host: FxHashMap::default() }
    }

    pub fn level(&self) -> &CpuLevel {
        &self.level
    }

    fn ask_host(&mut self, leaf: u32, sub_leaf: u32) -> [u32; 4] {
        let first = leaf & EXTENDED;
        if leaf != first && leaf > self.ask_host(first, 0)[0] {
            return [0; 4];
        }
        *self.host.entry((leaf, sub_leaf)).or_insert_with(|| {
            let answer = __cpuid_count(leaf, sub_leaf);
            [answer.eax, answer.ebx, answer.ecx, answer.edx]
        })
    }

    fn host_has(&mut self, feature: &Extra) -> bool {
        let (leaf, sub_leaf, register, bit) = feature.bit;
        let enabled = match feature.name {
            name if name.starts_with("avx512") => is_x86_feature_detected!("avx512f"),
            name if name.starts_with("avx") => is_x86_feature_detected!("avx"),
            _ => true,
        };
        enabled && self.ask_host(leaf, sub_leaf)[register] >> bit & 1 == 1
    }

    /// The features of the level that this machine lacks.
    pub fn missing(&mut self) -> Vec<&'static str> {
        let required: Vec<_> = self.level.required().collect();
        required
            .into_iter()
            .filter(|feature| !self.host_has(feature))
            .map(|feature| feature.name)
            .collect()
    }

    fn shows(&mut self, name: &str) -> bool {
        match self.level.baseline {
            Baseline::Native => {
                Extra::ALL.iter().any(|feature| feature.name == name && self.host_has(feature))
            }
            _ => self.level.required().any(|feature| feature.name == name),
        }
    }

    /// `eax`, `ebx`, `ecx` and `edx`.
    pub fn cpuid(&mut self, leaf: u32, sub_leaf: u32) -> [u32; 4] {
        // Callers leave anything in `ecx` for these.
        let sub_leaf = if matches!(leaf, 0..=3 | EXTENDED..=0x8000_0008) { 0 } else { sub_leaf };
        let mut answer = self.ask_host(leaf, sub_leaf);
        for ((.., register), always, never) in
            FEATURE_REGISTERS.into_iter().filter(|((l, s, _), ..)| (*l, *s) == (leaf, sub_leaf))
        {
            answer[register] &= !never;
            if self.level.baseline != Baseline::Native {
                let bits = self.level.required().map(|feature| feature.bit);
                let here = bits.filter(|(l, s, r, _)| (*l, *s, *r) == (leaf, sub_leaf, register));
                answer[register] &= here.fold(always, |all, (.., bit)| all | 1 << bit);
            }
        }
        // Nothing may tell which core this is.
        match leaf {
            1 => {
                answer[1] &= 0x00ff_ffff;
                answer[2] |= if self.shows("xsave") { OSXSAVE } else { 0 };
            }
            0xb | 0x1f | 0x8000_0026 => answer[3] = 0,
            0x1a | 0x8000_001e => answer = [0, answer[1] & 0xff00, 0, 0],
            _ => {}
        }
        answer
    }

    /// The register state that the system has enabled.
    pub fn xgetbv(&mut self) -> u64 {
        0b11 | if self.shows("avx") { 0b100 } else { 0 }
            | if self.shows("avx512f") { 0xe0 } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_shows_its_features_and_no_others() {
        for name in ["x86-64", "x86-64-v2", "x86-64-v2+aes"] {
            let level: CpuLevel = name.parse().unwrap();
            let mut identity = Identity::new(level.clone());
            for feature in Extra::ALL {
                let (leaf, sub_leaf, register, bit) = feature.bit;
                let shown = identity.cpuid(leaf, sub_leaf)[register] >> bit & 1 == 1;
                let wanted = level.required().any(|required| required == feature)
                    && identity.host_has(feature);
                assert_eq!(shown, wanted, "{name}: {}", feature.name);
            }
        }
    }
}

//! The mask registers, and conversions between masks and vectors.

use iced_x86::Mnemonic;

use super::Lifter;
use super::lanes::Elements;
use super::vector::and_not;
use crate::ir::mask;
use crate::x86::state::{AF, CF, OF, PF, SF, ZF};

use Mnemonic::*;

/// Instructions that differ only in width: 8, 16, 32 and 64 bits.
const FAMILIES: [[Mnemonic; 4]; 17] = [
    [Kmovb, Kmovw, Kmovd, Kmovq],
    [Knotb, Knotw, Knotd, Knotq],
    [Kandb, Kandw, Kandd, Kandq],
    [Kandnb, Kandnw, Kandnd, Kandnq],
    [Korb, Korw, Kord, Korq],
    [Kxorb, Kxorw, Kxord, Kxorq],
    [Kxnorb, Kxnorw, Kxnord, Kxnorq],
    [Kaddb, Kaddw, Kaddd, Kaddq],
    [Kshiftlb, Kshiftlw, Kshiftld, Kshiftlq],
    [Kshiftrb, Kshiftrw, Kshiftrd, Kshiftrq],
    [Kunpckbw, Kunpckwd, Kunpckdq, INVALID],
    [Kortestb, Kortestw, Kortestd, Kortestq],
    [Ktestb, Ktestw, Ktestd, Ktestq],
    [Vpmovm2b, Vpmovm2w, Vpmovm2d, Vpmovm2q],
    [Vpmovb2m, Vpmovw2m, Vpmovd2m, Vpmovq2m],
    [Vpblendmb, Vpblendmw, Vpblendmd, Vpblendmq],
    [Pmovmskb, INVALID, Movmskps, Movmskpd],
];

impl Lifter<'_> {
    pub(super) fn mask(&mut self) -> Option<()> {
        let mnemonic = match self.instruction.mnemonic() {
            Vpmovmskb => Pmovmskb,
            Vmovmskps => Movmskps,
            Vmovmskpd => Movmskpd,
            Vblendmps => Vpblendmd,
            Vblendmpd => Vpblendmq,
            other => other,
        };
        let member = |family: &[Mnemonic; 4]| {
            Some((family[0], 8u8 << family.iter().position(|m| *m == mnemonic)?))
        };
        let (family, width) = FAMILIES.iter().find_map(member)?;
        let result = match family {
            Vpmovm2b => {
                let (source, count) = (self.read(1), self.bytes(0) * 8 / usize::from(width));
                let bits = self.split(&[source], 1, count);
                let result: Elements =
                    bits.into_iter().map(|bit| self.ir.sext(1, width, bit)).collect();
                return self.finish_with(&result, width);
            }
            Vpblendmb => return self.blend_by_mask(width),
            Vpmovb2m | Pmovmskb => {
                let signs = self.signs(1, width);
                self.join(&signs, 1)[0]
            }
            Kmovb | Knotb => {
                let value = self.read(1);
                self.ir.xor(width, value, if family == Knotb { mask(width) } else { 0 })
            }
            Ktestb => {
                let (a, b) = (self.read(0), self.read(1));
                self.test_flags(&[a], &[b], mask(width));
                return Some(());
            }
            Kortestb => {
                let (a, b) = (self.read(0), self.read(1));
                let either = self.ir.or(width, a, b);
                self.flag(ZF, |ir| ir.equal(width, either, 0));
                self.flag(CF, |ir| ir.equal(width, either, mask(width)));
                self.clear_flags([PF, AF, SF, OF]);
                return Some(());
            }
            _ => {
                let (a, b) = (self.read(1), self.read(2));
                match family {
                    Kandb => self.ir.and(width, a, b),
                    Kandnb => and_not(self.ir, width, a, b),
                    Korb => self.ir.or(width, a, b),
                    Kxorb => self.ir.xor(width, a, b),
                    Kaddb => self.ir.add(width, a, b),
                    Kshiftlb => self.ir.shl(width, a, b),
                    Kshiftrb => self.ir.shr(width, a, b),
                    Kunpckbw => self.join(&[b, a], width).first().copied()?,
                    _ => {
                        let differing = self.ir.xor(width, a, b);
                        self.ir.not(width, differing)
                    }
                }
            }
        };
        self.write(0, result);
        Some(())
    }

    /// Here the mask chooses between the sources, and the old destination plays no part.
    fn blend_by_mask(&mut self, width: u8) -> Option<()> {
        let (a, b) = self.pair(1, width);
        let chosen = self.write_mask().unwrap_or(u64::MAX.into());
        let bits = self.split(&[chosen], 1, a.len());
        let zeroing = self.instruction.zeroing_masking();
        let choose =
            |n: usize| self.ir.select(width, bits[n], b[n], if zeroing { 0.into() } else { a[n] });
        let result: Elements = (0..a.len()).map(choose).collect();
        let lanes = self.join(&result, width);
        self.set_lanes(self.instruction.op0_register(), &lanes);
        Some(())
    }
}

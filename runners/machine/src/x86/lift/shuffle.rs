//! Vector instructions that rearrange, choose or narrow elements.

use iced_x86::Mnemonic;

use super::Lifter;
use super::lanes::Elements;
use crate::ir::{Value, mask};

impl Lifter<'_> {
    /// Both sources, read whole whatever the write mask.
    fn sources(&mut self, width: u8) -> (Elements, Elements) {
        let first = self.first_source();
        (self.elements(first, width), self.elements(first + 1, width))
    }

    /// Makes each element from the two sources and its own number.
    fn arrange(
        &mut self,
        width: u8,
        choose: impl Fn(&[Value], &[Value], usize) -> Value,
    ) -> Option<()> {
        let (a, b) = self.sources(width);
        let result: Elements = (0..a.len()).map(|n| choose(&a, &b, n)).collect();
        self.finish_with(&result, width)
    }

    /// Makes each element from the one of operand 1 whose number `from` gives.
    fn rearrange(&mut self, width: u8, from: impl Fn(usize) -> usize) -> Option<()> {
        let source = self.elements(1, width);
        let count = self.bytes(0) * 8 / usize::from(width);
        let result: Elements = (0..count).map(|n| source[from(n)]).collect();
        self.finish_with(&result, width)
    }

    pub(super) fn shuffle(&mut self) -> Option<()> {
        use Mnemonic::*;
        let mnemonic = self.instruction.mnemonic();
        let by_immediate = self.immediate().is_some();
        let immediate = self.immediate().unwrap_or(0) as usize;
        let field = move |n: usize| immediate >> (n % 4 * 2) & 3;
        match mnemonic {
            Pshufd | Vpshufd | Vpermilps if by_immediate => {
                self.rearrange(32, |n| n & !3 | field(n))
            }
            Vpermilpd if by_immediate => self.rearrange(64, |n| n & !1 | immediate >> n & 1),
            Vpermq | Vpermpd if by_immediate => self.rearrange(64, |n| n & !3 | field(n)),
            Pshuflw | Vpshuflw => {
                self.rearrange(16, |n| if n & 4 == 0 { n & !3 | field(n) } else { n })
            }
            Pshufhw | Vpshufhw => {
                self.rearrange(16, |n| if n & 4 == 0 { n } else { n & !3 | field(n) })
            }
            Movddup | Vmovddup => self.rearrange(64, |n| n & !1),
            Movsldup | Vmovsldup => self.rearrange(32, |n| n & !1),
            Movshdup | Vmovshdup => self.rearrange(32, |n| n | 1),
            Shufps | Vshufps => self.arrange(32, |a, b, n| [a, b][n >> 1 & 1][n & !3 | field(n)]),
            Shufpd | Vshufpd => {
                self.arrange(64, |a, b, n| [a, b][n & 1][n & !1 | immediate >> n & 1])
            }
            Punpcklbw | Vpunpcklbw => self.interleave(8, 0),
            Punpckhbw | Vpunpckhbw => self.interleave(8, 1),
            Punpcklwd | Vpunpcklwd => self.interleave(16, 0),
            Punpckhwd | Vpunpckhwd => self.interleave(16, 1),
            Punpckldq | Vpunpckldq | Unpcklps | Vunpcklps => self.interleave(32, 0),
            Punpckhdq | Vpunpckhdq | Unpckhps | Vunpckhps => self.interleave(32, 1),
            Punpcklqdq | Vpunpcklqdq | Unpcklpd | Vunpcklpd => self.interleave(64, 0),
            Punpckhqdq | Vpunpckhqdq | Unpckhpd | Vunpckhpd => self.interleave(64, 1),
            Pblendw | Vpblendw => self.arrange(16, |a, b, n| [a, b][immediate >> (n % 8) & 1][n]),
            Blendps | Vblendps | Vpblendd => {
                self.arrange(32, |a, b, n| [a, b][immediate >> n & 1][n])
            }
            Blendpd | Vblendpd => self.arrange(64, |a, b, n| [a, b][immediate >> n & 1][n]),
            Vperm2i128 | Vperm2f128 => self.arrange(64, |a, b, n| match immediate >> (n / 2 * 4) {
                control if control & 8 != 0 => 0.into(),
                control => [a, b][control >> 1 & 1][(control & 1) * 2 + n % 2],
            }),
            Vshufi32x4 | Vshuff32x4 | Vshufi64x2 | Vshuff64x2 => {
                let (a, b) = self.sources(64);
                let block =
                    |n: usize| if a.len() == 8 { field(n / 2) } else { immediate >> (n / 2) & 1 };
                let result: Elements =
                    (0..a.len()).map(|n| [&a, &b][n * 2 / a.len()][block(n) * 2 + n % 2]).collect();
                self.finish_lanes(&result)
            }
            Valignd | Valignq => {
                self.arrange(if mnemonic == Valignd { 32 } else { 64 }, |a, b, n| {
                    let from = n + immediate % a.len();
                    [b, a][from / a.len()][from % a.len()]
                })
            }
            Palignr | Vpalignr => {
                let (high, low) = self.sources(64);
                self.shift_bytes(&high, &low, immediate)
            }
            Psrldq | Vpsrldq | Pslldq | Vpslldq => {
                let source = self.elements(self.first_source(), 64);
                let zeros = vec![0.into(); source.len()];
                match mnemonic {
                    Psrldq | Vpsrldq => self.shift_bytes(&zeros, &source, immediate),
                    _ => self.shift_bytes(&source, &zeros, 16 - immediate.min(16)),
                }
            }
            Pshufb | Vpshufb => {
                let first = self.first_source();
                let (table, mut result) = (self.elements(first, 64), self.elements(first + 1, 8));
                for (n, index) in result.iter_mut().enumerate() {
                    let picked = self.pick(&table[n / 16 * 2..][..2], 8, *index);
                    let cleared = self.ir.bit(*index, 7);
                    *index = self.ir.select(8, cleared, 0, picked);
                }
                self.finish_with(&result, 8)
            }
            Vpermb => self.permute(8, 1, &[2]),
            Vpermw => self.permute(16, 1, &[2]),
            Vpermd | Vpermps => self.permute(32, 1, &[2]),
            Vpermq | Vpermpd => self.permute(64, 1, &[2]),
            Vpermt2b => self.permute(8, 1, &[0, 2]),
            Vpermt2w => self.permute(16, 1, &[0, 2]),
            Vpermt2d | Vpermt2ps => self.permute(32, 1, &[0, 2]),
            Vpermt2q | Vpermt2pd => self.permute(64, 1, &[0, 2]),
            Vpermi2b => self.permute(8, 0, &[1, 2]),
            Vpermi2w => self.permute(16, 0, &[1, 2]),
            Vpermi2d | Vpermi2ps => self.permute(32, 0, &[1, 2]),
            Vpermi2q | Vpermi2pd => self.permute(64, 0, &[1, 2]),
            Pblendvb | Vpblendvb => self.blend(8),
            Blendvps | Vblendvps => self.blend(32),
            Blendvpd | Vblendvpd => self.blend(64),
            Packsswb | Vpacksswb => self.narrow(16, true),
            Packuswb | Vpackuswb => self.narrow(16, false),
            Packssdw | Vpackssdw => self.narrow(32, true),
            Packusdw | Vpackusdw => self.narrow(32, false),
            _ => None,
        }
    }

    /// Alternates the low (0) or high (1) halves of each 128-bit block of the sources.
    fn interleave(&mut self, width: u8, half: usize) -> Option<()> {
        let block = usize::from(128 / width);
        self.arrange(width, |a, b, n| {
            [a, b][n & 1][n / block * block + half * block / 2 + n % block / 2]
        })
    }

    /// For each 128-bit block, `high:low` shifted right by whole bytes.
    fn shift_bytes(&mut self, high: &[Value], low: &[Value], bytes: usize) -> Option<()> {
        let bits = bytes as u8 % 8 * 8;
        let lane = |n: usize| {
            let both = [&low[n & !1..][..2], &high[n & !1..][..2]].concat();
            let [lower, upper] =
                [0, 1].map(|next| both.get(n % 2 + bytes / 8 + next).copied().unwrap_or(0.into()));
            if bits == 0 {
                return lower;
            }
            let kept = self.ir.extract(lower, bits, 64 - bits);
            self.ir.deposit(kept, 64 - bits, bits, upper)
        };
        let result: Elements = (0..low.len()).map(lane).collect();
        self.finish_as(&result, 64, 8)
    }

    /// Looks each element of operand `indices` up in the operands `tables`, laid end to end.
    fn permute(&mut self, width: u8, indices: u32, tables: &[u32]) -> Option<()> {
        let table: Elements =
            tables.iter().flat_map(|operand| self.elements(*operand, 64)).collect();
        let indices = self.elements(indices, width);
        let result: Elements =
            indices.into_iter().map(|index| self.pick(&table, width, index)).collect();
        self.finish_with(&result, width)
    }

    fn blend(&mut self, width: u8) -> Option<()> {
        let (a, b) = self.sources(width);
        let control = if self.is_legacy() {
            iced_x86::Register::XMM0
        } else {
            self.instruction.op3_register()
        };
        let control = self.split(&Self::register_lanes(control), width, a.len());
        let choose = |n: usize| {
            let second = self.ir.bit(control[n], width - 1);
            self.ir.select(width, second, b[n], a[n])
        };
        let result: Elements = (0..a.len()).map(choose).collect();
        self.finish_with(&result, width)
    }

    /// Halves the width of signed elements, saturating to a signed or unsigned range.
    fn narrow(&mut self, width: u8, signed: bool) -> Option<()> {
        let (a, b) = self.sources(width);
        let greatest = mask(width / 2) >> u8::from(signed);
        let least = if signed { !greatest } else { 0 };
        let block = usize::from(128 / width);
        let ordered = a.chunks(block).zip(b.chunks(block)).flat_map(|(a, b)| a.iter().chain(b));
        let saturate = |element: &Value| {
            let (under, over) =
                (self.ir.less(width, *element, least), self.ir.less(width, greatest, *element));
            let capped = self.ir.select(width, over, greatest, *element);
            self.ir.select(width, under, least, capped)
        };
        let result: Elements = ordered.map(saturate).collect();
        self.finish_with(&result, width / 2)
    }
}

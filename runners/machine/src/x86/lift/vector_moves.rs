//! Vector instructions that move whole elements between registers and memory.

use iced_x86::Mnemonic;

use super::Lifter;
use super::lanes::Elements;
use super::operands::whole;
use crate::ir::{Anchor, Value};
use crate::x86::state::{LANES, VECTORS, cell_of};

impl Lifter<'_> {
    pub(super) fn zero_vectors(&mut self) -> Option<()> {
        let kept = match self.instruction.mnemonic() {
            Mnemonic::Vzeroupper => 2,
            Mnemonic::Vzeroall => 0,
            _ => return None,
        };
        for cell in (0..16 * LANES).filter(|cell| cell % LANES >= kept) {
            self.ir.set(VECTORS + cell, 64, 0.into());
        }
        Some(())
    }

    pub(super) fn vector_move(&mut self) -> Option<()> {
        use Mnemonic::*;
        let instruction = self.instruction;
        let (first, last) = (self.first_source(), instruction.op_count() - 1);
        let immediate = self.immediate().unwrap_or(0) as usize;
        match instruction.mnemonic() {
            Movaps | Movapd | Movups | Movupd | Movdqa | Movdqu | Lddqu | Movntdq | Movntdqa
            | Movntps | Movntpd | Vmovaps | Vmovapd | Vmovups | Vmovupd | Vmovdqa | Vmovdqu
            | Vlddqu | Vmovntdq | Vmovntdqa | Vmovntps | Vmovntpd | Vmovdqa32 | Vmovdqa64
            | Vmovdqu8 | Vmovdqu16 | Vmovdqu32 | Vmovdqu64 => {
                let width = match self.write_mask() {
                    Some(_) => instruction.code().op_code().memory_size().element_size() as u8 * 8,
                    None => 64,
                };
                let elements = self.masked_elements(1, width);
                self.finish_with(&elements, width)
            }
            Movd | Vmovd => self.move_scalar(32),
            Movq | Vmovq => self.move_scalar(64),
            mnemonic @ (Movss | Vmovss | Movsd | Vmovsd) if self.write_mask().is_none() => {
                let width = if matches!(mnemonic, Movss | Vmovss) { 32 } else { 64 };
                if self.has_memory() { self.move_scalar(width) } else { self.insert(width, 0) }
            }
            Movlps | Movlpd | Vmovlps | Vmovlpd if self.is_memory(0) => self.extract(64, 0),
            Movhps | Movhpd | Vmovhps | Vmovhpd if self.is_memory(0) => self.extract(64, 1),
            Movlps | Movlpd | Vmovlps | Vmovlpd => self.insert(64, 0),
            Movhps | Movhpd | Vmovhps | Vmovhpd | Movlhps | Vmovlhps => self.insert(64, 1),
            Movhlps | Vmovhlps => {
                let (a, b) = self.pair(first, 64);
                self.finish_with(&[b[1], a[1]], 64)
            }
            Pinsrb | Vpinsrb => self.insert(8, immediate),
            Pinsrw | Vpinsrw => self.insert(16, immediate),
            Pinsrd | Vpinsrd => self.insert(32, immediate),
            Pinsrq | Vpinsrq => self.insert(64, immediate),
            Pextrb | Vpextrb => self.extract(8, immediate),
            Pextrw | Vpextrw => self.extract(16, immediate),
            Pextrd | Vpextrd | Extractps | Vextractps => self.extract(32, immediate),
            Pextrq | Vpextrq => self.extract(64, immediate),
            Insertps | Vinsertps => {
                let (mut result, source) = (self.elements(first, 32), self.elements(first + 1, 32));
                result[immediate >> 4 & 3] = source[(immediate >> 6) % source.len()];
                (0..4).filter(|n| immediate >> n & 1 == 1).for_each(|n| result[n] = 0.into());
                self.finish_with(&result, 32)
            }
            Vinserti128 | Vinsertf128 | Vinserti32x4 | Vinsertf32x4 | Vinserti64x2
            | Vinsertf64x2 | Vinserti32x8 | Vinsertf32x8 | Vinserti64x4 | Vinsertf64x4 => {
                let (mut result, part) = (self.elements(1, 64), self.elements(2, 64));
                let start = immediate * part.len() % result.len();
                result[start..start + part.len()].copy_from_slice(&part);
                self.finish_lanes(&result)
            }
            Vextracti128 | Vextractf128 | Vextracti32x4 | Vextractf32x4 | Vextracti64x2
            | Vextractf64x2 | Vextracti32x8 | Vextractf32x8 | Vextracti64x4 | Vextractf64x4 => {
                let (source, count) = (self.elements(1, 64), self.bytes(0) / 8);
                self.finish_lanes(&source[immediate * count % source.len()..][..count])
            }
            Vpbroadcastb => self.broadcast(8, 1),
            Vpbroadcastw => self.broadcast(16, 1),
            Vpbroadcastd | Vbroadcastss => self.broadcast(32, 1),
            Vpbroadcastq | Vbroadcastsd => self.broadcast(64, 1),
            Vbroadcasti32x2 | Vbroadcastf32x2 => self.broadcast(32, 2),
            Vbroadcasti32x4 | Vbroadcastf32x4 if self.write_mask().is_some() => {
                self.broadcast(32, 4)
            }
            Vbroadcasti32x8 | Vbroadcastf32x8 => self.broadcast(32, 8),
            Vbroadcasti128 | Vbroadcastf128 | Vbroadcasti64x2 | Vbroadcastf64x2
            | Vbroadcasti32x4 | Vbroadcastf32x4 => self.broadcast(64, 2),
            Vbroadcasti64x4 | Vbroadcastf64x4 => self.broadcast(64, 4),
            Pmovzxbw | Vpmovzxbw => self.resize(8, 16, false),
            Pmovzxbd | Vpmovzxbd => self.resize(8, 32, false),
            Pmovzxbq | Vpmovzxbq => self.resize(8, 64, false),
            Pmovzxwd | Vpmovzxwd => self.resize(16, 32, false),
            Pmovzxwq | Vpmovzxwq => self.resize(16, 64, false),
            Pmovzxdq | Vpmovzxdq => self.resize(32, 64, false),
            Pmovsxbw | Vpmovsxbw => self.resize(8, 16, true),
            Pmovsxbd | Vpmovsxbd => self.resize(8, 32, true),
            Pmovsxbq | Vpmovsxbq => self.resize(8, 64, true),
            Pmovsxwd | Vpmovsxwd => self.resize(16, 32, true),
            Pmovsxwq | Vpmovsxwq => self.resize(16, 64, true),
            Pmovsxdq | Vpmovsxdq => self.resize(32, 64, true),
            Vpmovwb => self.resize(16, 8, false),
            Vpmovdb => self.resize(32, 8, false),
            Vpmovqb => self.resize(64, 8, false),
            Vpmovdw => self.resize(32, 16, false),
            Vpmovqw => self.resize(64, 16, false),
            Vpmovqd => self.resize(64, 32, false),
            mnemonic @ (Vpmaskmovd | Vmaskmovps | Vpmaskmovq | Vmaskmovpd) => {
                let width = if matches!(mnemonic, Vpmaskmovd | Vmaskmovps) { 32 } else { 64 };
                let chosen = self.pinned_signs(1, width);
                if self.is_memory(0) {
                    let elements = self.elements(last, width);
                    self.store_some(&chosen, width, &elements);
                    return Some(());
                }
                let elements = self.load_some(&chosen, width);
                self.finish_with(&elements, width)
            }
            _ if instruction.is_vsib() && instruction.op_count() > 1 => self.gather_or_scatter(),
            _ => None,
        }
    }

    /// The top bit of each element of an operand.
    pub(super) fn signs(&mut self, operand: u32, width: u8) -> Elements {
        let lanes = self.elements(operand, 64);
        let places = (width - 1..64).step_by(width.into());
        let all = lanes.iter().flat_map(|lane| places.clone().map(|place| (*lane, place)));
        all.map(|(lane, place)| self.ir.bit(lane, place)).collect()
    }

    fn pinned_signs(&mut self, operand: u32, width: u8) -> Elements {
        let signs = self.signs(operand, width);
        let mask = self.join(&signs, 1)[0];
        self.pinned_bits(mask, signs.len())
    }

    /// Moves the low element, and clears the rest of a vector destination.
    fn move_scalar(&mut self, width: u8) -> Option<()> {
        let value = self.read(1);
        if self.is_memory(0) || self.instruction.op0_register().is_gpr() {
            self.write(0, value);
            return Some(());
        }
        self.finish_with(&[value], width)
    }

    fn insert(&mut self, width: u8, index: usize) -> Option<()> {
        let first = self.first_source();
        let (mut lanes, value) = (self.elements(first, 64), self.read(first + 1));
        let position = index * usize::from(width) % 128;
        lanes[position / 64] =
            self.ir.deposit(lanes[position / 64], position as u8 % 64, width, value);
        self.finish_with(&lanes, 64)
    }

    fn extract(&mut self, width: u8, index: usize) -> Option<()> {
        let lanes = self.elements(1, 64);
        let position = index * usize::from(width) % 128;
        let value = self.ir.extract(lanes[position / 64], position as u8 % 64, width);
        self.write(0, value);
        Some(())
    }

    /// Repeats the source's first `count` elements.
    fn broadcast(&mut self, width: u8, count: usize) -> Option<()> {
        let elements = self.elements(1, width);
        let repeats = self.bytes(0) * 8 / (usize::from(width) * count);
        if self.write_mask().is_some() || usize::from(width) * count > 64 {
            return self.finish_with(&elements[..count].repeat(repeats), width);
        }
        let lane = self.join(&elements[..count].repeat(usize::from(64 / width) / count), width);
        self.finish_with(&lane.repeat(self.bytes(0) / 8), 64)
    }

    fn resize(&mut self, from: u8, to: u8, signed: bool) -> Option<()> {
        let count = self.vector_bytes() * 8 / usize::from(from.max(to));
        let source = self.masked_elements(1, from);
        let resize = |element: &Value| {
            if signed { self.ir.sext(from, to, *element) } else { self.ir.zext(from, *element) }
        };
        let resized: Elements = source[..count].iter().map(resize).collect();
        self.finish_with(&resized, to)
    }

    fn gather_or_scatter(&mut self) -> Option<()> {
        let instruction = self.instruction;
        let index_width = if instruction.is_vsib64() { 64 } else { 32 };
        let width = (instruction.memory_size().size() * 8) as u8;
        let data = u32::from(self.is_memory(0));
        let old = self.elements(data, width);
        let index_lanes = Self::register_lanes(instruction.memory_index());
        let count = old.len().min(index_lanes.len() * usize::from(64 / index_width));
        let indices = self.split(&index_lanes, index_width, count);
        let chosen = match self.write_mask() {
            Some(mask) => {
                self.ir.set(cell_of(instruction.op_mask())?, 64, 0.into());
                self.pinned_bits(mask, count)
            }
            None => {
                self.set_lanes(instruction.op2_register(), &[]);
                self.pinned_signs(2, width)
            }
        };
        let mut loaded = Elements::new();
        for n in 0..count {
            let index = self.ir.sext(index_width, 64, indices[n]);
            let (at, access) = (self.indexed(index), whole(width, Anchor::Other, 0));
            if data == 1 {
                self.ir.store_if(chosen[n], width, at, old[n], access);
            } else {
                let value = self.ir.load_if(chosen[n], width, at, access);
                loaded.push(self.ir.select(width, chosen[n], value, old[n]));
            }
        }
        if data == 0 {
            let lanes = self.join(&loaded, width);
            self.set_lanes(instruction.op0_register(), &lanes);
        }
        Some(())
    }
}

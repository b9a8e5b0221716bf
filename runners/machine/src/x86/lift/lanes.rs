//! Reading and writing vector operands, as lists of elements.

use iced_x86::{EncodingKind, Mnemonic, Register};

use super::Lifter;
use super::operands::whole;
use crate::ir::{Access, Action, Anchor, Value};
use crate::x86::state::{LANES, cell_of};

/// Elements of one width, lowest first. Bits above that width may be set.
pub(super) type Elements = Vec<Value>;

impl Lifter<'_> {
    pub(super) fn is_legacy(&self) -> bool {
        self.instruction.encoding() == EncodingKind::Legacy
    }

    /// The first source: the destination itself, unless the encoding has a place for both.
    pub(super) fn first_source(&self) -> u32 {
        u32::from(!self.is_legacy())
    }

    /// The size in bytes of the widest operand.
    pub(super) fn vector_bytes(&self) -> usize {
        self.registers().filter(|register| !register.is_k()).map(Register::size).max().unwrap_or(0)
    }

    pub(super) fn write_mask(&self) -> Option<Value> {
        cell_of(self.instruction.op_mask()).map(Value::Cell)
    }

    fn needs_alignment(&self, bytes: usize) -> bool {
        use Mnemonic::*;
        match self.instruction.mnemonic() {
            Vmovaps | Vmovapd | Vmovdqa | Vmovdqa32 | Vmovdqa64 | Vmovntdq | Vmovntdqa
            | Vmovntps | Vmovntpd => true,
            Movups | Movupd | Movdqu | Lddqu | Pcmpistri | Pcmpistrm | Pcmpestri | Pcmpestrm
            | Pcmpestri64 | Pcmpestrm64 => false,
            _ => self.is_legacy() && bytes == 16,
        }
    }

    /// The width, address and kind of each 64-bit part of the memory operand.
    fn parts(&mut self) -> Vec<(u8, (Value, u64), Access)> {
        let bytes = self.instruction.memory_size().size();
        let (base, displacement) = self.address();
        let aligned = self.needs_alignment(bytes);
        let part = |offset: usize| {
            let span = if offset == 0 { bytes as u8 } else { 0 };
            let access = Access { span, aligned, anchor: Anchor::Operand, offset: offset as i8 };
            (
                ((bytes - offset).min(8) * 8) as u8,
                (base, displacement.wrapping_add(offset as u64)),
                access,
            )
        };
        (0..bytes).step_by(8).map(part).collect()
    }

    pub(super) fn load_lanes(&mut self) -> Elements {
        self.parts()
            .into_iter()
            .map(|(width, at, access)| self.ir.load(width, at, access))
            .collect()
    }

    pub(super) fn store_lanes(&mut self, lanes: &[Value]) {
        for ((width, at, access), lane) in self.parts().into_iter().zip(lanes) {
            self.ir.store(width, at, *lane, access);
        }
    }

    pub(super) fn register_lanes(register: Register) -> Elements {
        let first = cell_of(register).expect("operands were checked");
        (first..).take(register.size().div_ceil(8)).map(Value::Cell).collect()
    }

    pub(super) fn split(&mut self, lanes: &[Value], width: u8, count: usize) -> Elements {
        let per_lane = usize::from(64 / width);
        let element = |n: usize| match n % per_lane {
            0 => lanes[n / per_lane],
            place => self.ir.extract(lanes[n / per_lane], place as u8 * width, width),
        };
        (0..count).map(element).collect()
    }

    pub(super) fn join(&mut self, elements: &[Value], width: u8) -> Elements {
        let lane = |parts: &[Value]| {
            let full = parts.len() * usize::from(width) == 64;
            let first = if full { parts[0] } else { self.ir.zext(width, parts[0]) };
            (1..)
                .zip(&parts[1..])
                .fold(first, |lane, (n, part)| self.ir.deposit(lane, n * width, width, *part))
        };
        elements.chunks(usize::from(64 / width)).map(lane).collect()
    }

    /// A mask's low bits, one by one. They decide what is accessed.
    pub(super) fn pinned_bits(&mut self, mask: Value, count: usize) -> Elements {
        let mask = self.ir.effect(Action::Pin, count as u8, mask);
        self.split(&[mask], 1, count)
    }

    fn element_at(&mut self, n: usize, width: u8) -> ((Value, u64), Access) {
        let (base, displacement) = self.address();
        let offset = n as u64 * u64::from(width / 8);
        ((base, displacement.wrapping_add(offset)), whole(width, Anchor::Other, 0))
    }

    /// Loads the elements whose pinned bit is set, and gives 0 for the others.
    pub(super) fn load_some(&mut self, chosen: &[Value], width: u8) -> Elements {
        let load = |(n, bit): (usize, &Value)| {
            let (at, access) = self.element_at(n, width);
            self.ir.load_if(*bit, width, at, access)
        };
        chosen.iter().enumerate().map(load).collect()
    }

    pub(super) fn store_some(&mut self, chosen: &[Value], width: u8, elements: &[Value]) {
        for (n, (bit, element)) in chosen.iter().zip(elements).enumerate() {
            let (at, access) = self.element_at(n, width);
            self.ir.store_if(*bit, width, at, *element, access);
        }
    }

    /// The whole of a vector operand.
    pub(super) fn elements(&mut self, operand: u32, width: u8) -> Elements {
        let mut bytes = self.bytes(operand);
        let lanes = if !self.is_memory(operand) {
            Self::register_lanes(self.instruction.op_register(operand))
        } else if self.instruction.is_broadcast() {
            let (element, element_width) = (self.read(operand), self.width(operand));
            bytes = self.vector_bytes();
            let lane = self.join(&vec![element; usize::from(64 / element_width)], element_width);
            lane.repeat(bytes / 8)
        } else {
            self.load_lanes()
        };
        self.split(&lanes, width, (bytes * 8).div_ceil(width.into()))
    }

    /// An operand whose element `n` only matters to element `n` of the result: memory is not touched
    /// where the write mask is clear.
    pub(super) fn masked_elements(&mut self, operand: u32, width: u8) -> Elements {
        match self.write_mask() {
            Some(mask) if self.is_memory(operand) && !self.instruction.is_broadcast() => {
                let chosen = self.pinned_bits(mask, self.bytes(operand) * 8 / usize::from(width));
                self.load_some(&chosen, width)
            }
            _ => self.elements(operand, width),
        }
    }

    /// Two operands that follow each other. The same register gives the same values, so `x ^ x` folds.
    pub(super) fn pair(&mut self, first: u32, width: u8) -> (Elements, Elements) {
        let a = self.elements(first, width);
        let same = !self.is_memory(first + 1)
            && self.instruction.op_register(first) == self.instruction.op_register(first + 1);
        let b = if same { a.clone() } else { self.masked_elements(first + 1, width) };
        (a, b)
    }

    /// Sets a vector register's low lanes. Only legacy encodings keep the rest, past 128 bits.
    pub(super) fn set_lanes(&mut self, register: Register, lanes: &[Value]) {
        let first = cell_of(register).expect("operands were checked");
        for lane in 0..if self.is_legacy() { 2 } else { LANES } {
            self.ir.set(
                first + lane,
                64,
                lanes.get(usize::from(lane)).copied().unwrap_or(0.into()),
            );
        }
    }

    /// Writes the destination, under the write mask if there is one, whose bits stand for `masked` bits each.
    pub(super) fn finish_as(&mut self, elements: &[Value], width: u8, masked: u8) -> Option<()> {
        let count = elements.len() * usize::from(width) / usize::from(masked);
        let mut lanes = Vec::new();
        if width != masked || self.write_mask().is_none() {
            lanes = self.join(elements, width);
        }
        if let Some(mask) = self.write_mask() {
            let new =
                if width == masked { elements.to_vec() } else { self.split(&lanes, masked, count) };
            if self.is_memory(0) {
                let chosen = self.pinned_bits(mask, count);
                self.store_some(&chosen, masked, &new);
                return Some(());
            }
            let old = if self.instruction.zeroing_masking() {
                vec![0.into(); count]
            } else {
                self.elements(0, masked)
            };
            let bits = self.split(&[mask], 1, count);
            let merged: Elements =
                (0..count).map(|n| self.ir.select(masked, bits[n], new[n], old[n])).collect();
            lanes = self.join(&merged, masked);
        }
        if self.is_memory(0) {
            self.store_lanes(&lanes)
        } else {
            self.set_lanes(self.instruction.op0_register(), &lanes)
        }
        Some(())
    }

    pub(super) fn finish_with(&mut self, elements: &[Value], width: u8) -> Option<()> {
        self.finish_as(elements, width, width)
    }

    /// Writes 64-bit lanes, masked by the elements that the instruction's memory form has.
    pub(super) fn finish_lanes(&mut self, lanes: &[Value]) -> Option<()> {
        let masked = self.instruction.code().op_code().memory_size().element_size().clamp(1, 8) * 8;
        self.finish_as(lanes, 64, masked as u8)
    }

    /// Writes one bit for each element to a mask register, under the write mask.
    pub(super) fn finish_bits(&mut self, bits: &[Value]) -> Option<()> {
        let mut all = self.join(bits, 1)[0];
        if let Some(mask) = self.write_mask() {
            all = self.ir.and(64, all, mask);
        }
        self.ir.set(cell_of(self.instruction.op0_register())?, 64, all);
        Some(())
    }

    /// The element of `lanes`, whose number is a power of two, at a computed index.
    pub(super) fn pick(&mut self, lanes: &[Value], width: u8, index: Value) -> Value {
        let within = (64 / width).ilog2() as u8;
        let mut candidates = lanes.to_vec();
        for position in within..within + lanes.len().ilog2() as u8 {
            let upper = self.ir.bit(index, position);
            candidates =
                candidates.chunks(2).map(|two| self.ir.select(64, upper, two[1], two[0])).collect();
        }
        if width == 64 {
            return candidates[0];
        }
        let shift = self.ir.shl(6, index, u64::from(width.ilog2()));
        self.ir.shr(64, candidates[0], shift)
    }
}

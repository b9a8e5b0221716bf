//! Seeded random programs, caches and observers.

use fastrand::Rng;

use super::binary::{Argument, Function, request};
use crate::setting::{Accesses, Layout, Observer, Setting};
use crate::{Cache, Policy};

/// The registers that hold values. `rax`, `rcx`, `rdx`, `rsi` and `rdi` are for one statement's use.
const VALUES: [&str; 5] = ["r8d", "r9d", "r10d", "r11d", "ebx"];

struct Generator {
    rng: Rng,
    /// Makes each label unique in a binary.
    prefix: u64,
    labels: u32,
    /// Whether to keep to look-ups, whose slices stay apart.
    is_plain: bool,
}

impl Generator {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn label(&mut self) -> String {
        self.labels += 1;
        format!("l{}_{}", self.prefix, self.labels)
    }

    /// Leaves a few bits of a value in `eax`.
    fn bits(&mut self, masks: &[u32]) -> String {
        let (value, shift, mask) =
            (self.pick(&VALUES), self.pick(&[0, 0, 1, 2, 3]), self.pick(masks));
        format!("mov eax, {value}\nshr eax, {shift}\nand eax, {mask}\n")
    }

    fn access(&mut self) -> String {
        let (table, size, scales) = self.pick(&[
            ("memory", 1024, &[1, 4, 12, 32, 64][..]),
            ("memory", 256, &[8, 16]),
            ("bytes", 200, &[1, 4, 12]),
            ("words", 136, &[8]),
            ("shuffle", 256, &[1, 8]),
            ("scratch", 96, &[1, 4]),
        ]);
        let (scale, index) = (self.pick(scales), self.bits(&[0, 1, 3, 3, 5, 7, 15]));
        let spare = size - 15 * scale - 16;
        let offset = if self.rng.bool() { 0 } else { self.rng.u32(..=spare) };
        let (address, value) = (format!("[{table} + {offset} + rax]"), self.pick(&VALUES));
        let access = match self.rng.u8(..8) {
            0 | 1 if table != "shuffle" && !self.is_plain => format!("mov {address}, {value}"),
            2 | 3 if !self.is_plain => format!("movzx ecx, byte ptr {address}\nxor {value}, ecx"),
            4 => format!("movups xmm0, {address}"),
            5 => format!("mov rcx, {address}"),
            _ => format!("mov cl, {address}"),
        };
        let again =
            if self.rng.u8(..6) == 0 { format!("mov dl, {address}\n") } else { String::new() };
        format!("{index}imul eax, eax, {scale}\n{access}\n{again}")
    }

    fn statement(&mut self, depth: u32) -> String {
        let (a, b, number) = (self.pick(&VALUES), self.pick(&VALUES), self.rng.u32(..16));
        let (first, second) = (self.label(), self.label());
        let condition = self.pick(&["e", "ne", "b", "ae", "a", "l", "s"]);
        let compare = match self.rng.u8(..3) {
            0 => format!("cmp {a}, {b}\n"),
            _ => format!("{}cmp eax, {}\n", self.bits(&[1, 3, 15]), number % 4),
        };
        match self.rng.u8(..if self.is_plain {
            13
        } else if depth == 0 {
            20
        } else {
            30
        }) {
            0..10 => self.access(),
            10..12 => {
                format!("mov al, [{} + {}]\n", self.pick(&["memory", "bytes", "words"]), 8 * number)
            }
            12 if self.is_plain => {
                format!("{compare}j{condition} {first}\n{}{first}:\n", self.access())
            }
            12 | 13 => {
                format!("{} {a}, {b}\n", self.pick(&["add", "xor", "sub", "imul", "and", "or"]))
            }
            14 => format!("{} {a}, {number}\n", self.pick(&["add", "xor", "ror", "shr"])),
            15 => format!("{compare}cmov{condition} {a}, {b}\n"),
            16 => format!(
                "{}mov ecx, eax\nlea rsi, [bytes]\nlea rdi, [scratch + {number}]\nrep movsd\n",
                self.bits(&[1, 3])
            ),
            17 => format!(
                "{}cmp eax, {}\nsetne dil\n{}\n",
                self.bits(&[3, 7]),
                number % 4,
                request(3)
            ),
            // An instruction that is not lifted.
            18 if number < 6 => {
                format!("cvtsi2ss xmm1, {a}\nsqrtss xmm1, xmm1\nmovd {a}, xmm1\nshr {a}, 18\n")
            }
            // A remainder, whose range the machine does not know.
            19 if number < 8 => format!(
                "movzx eax, {}b\nimul ecx, eax, 79\nshr ecx, 10\nimul ecx, ecx, 13\nsub eax, ecx\nmov eax, [bytes + 8*rax]\n",
                self.pick(&["r8", "r9", "r11"])
            ),
            18 | 19 => format!(
                "cmp {a}, 40\njae {first}\nmov eax, {a}\nmov eax, [bytes + 4*rax]\n{first}:\n"
            ),
            20..23 => format!("{compare}j{condition} {first}\n{}{first}:\n", self.block(depth - 1)),
            23..25 => {
                let (then, otherwise) = (self.block(depth - 1), self.block(depth - 1));
                format!(
                    "{compare}j{condition} {first}\n{then}jmp {second}\n{first}:\n{otherwise}{second}:\n"
                )
            }
            25 | 26 => {
                let (count, counter, body) =
                    (self.bits(&[1, 3]), format!("r{}d", 11 + depth), self.block(0));
                format!(
                    "{count}mov {counter}, eax\n{first}:\ntest {counter}, {counter}\njz {second}\n{body}dec {counter}\njmp {first}\n{second}:\n"
                )
            }
            27 => {
                let (index, [x, y, z]) = (self.bits(&[3]), [(); 3].map(|()| self.block(0)));
                format!(
                    "{index}jmp [{first} + 8*rax]\n.section .rodata\n{first}: .quad {first}x, {first}y, {first}z, {first}x\n.text\n\
                     {first}x:\n{x}jmp {second}\n{first}y:\n{y}{first}z:\n{z}{second}:\n"
                )
            }
            28 => format!(
                "call {first}\njmp {second}\n{first}:\n{compare}j{condition} {first}r\n{}ret\n{first}r: ret\n{second}:\n",
                self.block(0)
            ),
            _ => format!(
                "{}push rax\npush rbx\nmov cl, [rsp + rax]\nadd rsp, 16\n",
                self.bits(&[7, 15])
            ),
        }
    }

    fn block(&mut self, depth: u32) -> String {
        (0..self.rng.u8(1..3)).map(|_| self.statement(depth)).collect()
    }
}

pub fn function(seed: u64) -> Function {
    let mut rng = Rng::with_seed(seed);
    let mut generator = Generator { is_plain: rng.u8(..3) == 0, rng, prefix: seed, labels: 0 };
    let [first, second, public] =
        [&[8, 11, 16, 16][..], &[1, 3, 4, 8], &[1, 1, 3, 4]].map(|sizes| generator.pick(sizes));
    let arguments = [(true, first), (true, second), (false, public)]
        .map(|(secret, values)| Argument { secret, values });
    let mut run =
        |most| String::from_iter((0..generator.rng.u8(1..=most)).map(|_| generator.statement(2)));
    let (set_up, observed) = (run(3), run(6));
    let body = match seed % 4 {
        0 => format!(
            "{set_up}lea rdi, [o{seed}]\n{}\ncall rdi\njmp e{seed}\no{seed}:\n{observed}ret\ne{seed}:",
            request(4)
        ),
        _ => set_up + &observed,
    };
    Function { arguments: arguments.into(), body: format!("mov r11d, r8d\nmov ebx, r9d\n{body}") }
}

pub fn setting(observer: Observer, rng: &mut Rng) -> Setting {
    let (_, policy) = Policy::NAMED[rng.usize(..4)];
    let (sets, line) =
        ([1, 2, 3, 4, 16, 64][rng.usize(..6)], [4, 8, 16, 16, 32, 64][rng.usize(..6)]);
    let ways = [1, 2, if policy.has_tree() { 2 } else { 3 }, 4, 8][rng.usize(..5)];
    Setting {
        observer,
        cache: Cache { warm: rng.bool(), ..Cache::new(sets, line, ways, policy).unwrap() },
        accesses: Accesses::ALL[rng.usize(..2)],
        layout: if line <= 16 && rng.bool() { Layout::AnyOffset } else { Layout::Linked },
        ..Setting::default()
    }
}

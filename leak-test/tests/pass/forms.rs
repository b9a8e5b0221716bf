//! Every form of argument and function, in a crate with strict lints.

#![forbid(unsafe_code)]
#![deny(warnings, missing_docs, unused_qualifications, unused_results)]

use leak_test::{Input, cache_bound, contract, subject};

const LIMIT: usize = 16;

#[derive(Clone, Copy, Input)]
#[expect(dead_code)]
enum Mode {
    Seal = 1,
    Open,
}

#[derive(Input)]
struct Key<T, const N: usize> {
    words: [T; N],
    #[public(1..=14)]
    rounds: u8,
    r#type: (Mode, bool),
}

#[contract("ct-cond", opt_levels = [3, "z"], cpus = ["x86-64-v3+aes", "native"], expect = "leak")]
#[contract(allow(branch, under = "a::*", reason = "\"why\"\n"))]
#[cache_bound(max_bits = 4)]
#[cache_bound(max_bits = 2.5, cache = "1:64:2:lru", accesses = "data", layout = "linked")]
#[ignore = "slow"]
fn stacked(#[secret] key: &Key<u32, 4>, #[public(0..LIMIT)] index: usize) -> u32 {
    key.words[index % 4] + u32::from(key.rounds) + key.r#type.0 as u32
}

#[subject]
fn ranges(#[secret(0..256)] a: u8, #[secret(-3..=3)] b: [i64; 2], #[public(1..)] c: u128) -> u8 {
    a ^ b[0] as u8 ^ c as u8
}

#[subject]
fn slices<'a>(#[secret(len = 0..=LIMIT)] a: &'a mut [u8], #[public(0..9, len = 2)] _b: &[u16]) -> &'a [u8] {
    a
}

#[subject]
const fn r#loop(#[secret] (a, mut b): (u8, u8), _: ()) -> u8 {
    b ^= a;
    b
}

macro_rules! generated {
    ($name:ident, $type:ty, $body:block) => {
        #[contract]
        fn $name(#[secret(len = 4)] _bytes: $type) -> u8 $body
    };
}
generated!(from_a_macro, &[u8], { 1 });

#[expect(dead_code)]
fn assertions() {
    leak_test::assert_contract!(ranges, "pc-seq", opt_levels = ["s"],);
    leak_test::assert_leak!(slices, max_bits = LIMIT / 2);
    assert!(leak_test::measure!(r#loop, observer = "misses").upper_bits() >= 0.0);
}

fn main() {
    // They stay ordinary functions.
    assert_eq!(r#loop((5, 6), ()), 3);
    assert_eq!(ranges(1, [2, 0], 4), 7);
}

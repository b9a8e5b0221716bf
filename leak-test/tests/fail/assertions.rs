#[leak_test::subject]
fn sbox(#[secret] s: u8) -> u8 {
    s
}

fn main() {
    leak_test::assert_leak!(sbox);
    leak_test::assert_leak!(|s| s, max_bits = 1);
    leak_test::measure!(sbox, max_bits = 1);
    leak_test::measure!(sbox, expect = "leak");
    leak_test::assert_contract!(sbox, observer = "misses");
    leak_test::assert_contract!(sbocks);
}

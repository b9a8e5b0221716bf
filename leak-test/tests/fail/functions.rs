use leak_test::contract;

#[contract]
struct NoFunction;

#[contract]
fn generic<T>(#[secret] s: T) {}

#[contract]
fn opaque(#[secret] s: impl Copy) {}

#[contract]
async fn asynchronous(#[secret] s: u8) {}

#[contract]
unsafe fn unchecked(#[secret] s: u8) {}

#[contract]
#[test]
fn also_a_test(#[secret] s: u8) {}

#[contract]
#[should_panic]
fn a_control(#[secret] s: u8) {}

struct Key;

impl Key {
    #[contract]
    fn method(&self, #[secret] s: u8) {}
}

fn main() {}

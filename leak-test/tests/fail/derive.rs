use leak_test::Input;

#[derive(Input)]
enum WithFields {
    Some(u8),
}

#[derive(Input)]
union Either {
    byte: u8,
}

#[derive(Input)]
struct WithLength {
    #[secret(len = 4)]
    bytes: [u8; 4],
}

#[derive(Input)]
struct WithFloat {
    ratio: f32,
}

fn main() {}

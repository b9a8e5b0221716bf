//! Outside a check, the markers change nothing.

use leak_test::{assume, classify, declassify, observe};

#[test]
fn values_pass_through() {
    let mut key = [1u8, 2, 3];
    classify(&mut key);
    assume(false);
    assert_eq!(declassify(key), [1, 2, 3]);
    assert_eq!(declassify(vec![String::from("a"), String::new()]), ["a", ""]);
    assert_eq!(declassify(Some(Box::new(7))), Some(Box::new(7)));
    assert_eq!(observe(|| key.iter().sum::<u8>()), 6);
}

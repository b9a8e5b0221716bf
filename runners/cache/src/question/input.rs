//! Arguments as people type them: `key=000102`, `index=7`, `words=1,0x20`.

use fastrand::Rng;
use leak_machine::program::{Fill, Input, Leaf};

fn number(text: &str) -> Option<u128> {
    let text = text.trim().to_ascii_lowercase().replace('_', "");
    match (text.as_str(), text.strip_prefix("0x")) {
        ("true", _) => Some(1),
        ("false", _) => Some(0),
        (_, Some(hex)) => u128::from_str_radix(hex, 16).ok(),
        _ => text.parse().ok().or_else(|| text.parse::<i128>().ok().map(i128::cast_unsigned)),
    }
}

fn elements(leaf: &Leaf, text: &str) -> Option<Vec<u128>> {
    let is_list = text.contains([',', '[']) || leaf.size > 1 || (leaf.least, leaf.count) == (1, 1);
    let text = text.trim().trim_start_matches('[').trim_end_matches(']');
    if is_list {
        return text.split_terminator(',').map(number).collect();
    }
    let digits = text
        .trim_start_matches("hex")
        .trim()
        .trim_start_matches("0x")
        .chars()
        .filter(|c| *c != ' ');
    let digits = digits.map(|digit| digit.to_digit(16)).collect::<Option<Vec<_>>>()?;
    let (bytes, []) = digits.as_chunks() else { return None };
    Some(bytes.iter().map(|[high, low]| u128::from(high << 4 | low)).collect())
}

/// The input with these arguments. The others are 0, or their least value where that is out of range.
pub fn parse(leaves: &[Leaf], arguments: &[(String, String)]) -> Result<Input, String> {
    let mut input = Input { fill: Fill::Kept(0), ..Input::random(leaves, &mut Rng::with_seed(0)) };
    for leaf in leaves {
        leaf.fill(
            &mut input,
            if leaf.low.wrapping_neg() & leaf.all() <= leaf.span { 0 } else { leaf.low },
        );
    }
    for (name, text) in arguments {
        let Some(index) = leaves.iter().position(|leaf| leaf.name == *name) else {
            let names = Vec::from_iter(leaves.iter().map(|leaf| leaf.name.as_str())).join("`, `");
            return Err(format!("it has no argument `{name}`, only `{names}`"));
        };
        let leaf = &leaves[index];
        let values = elements(leaf, text).ok_or_else(|| {
            format!("`{name}={text}` is no number, list of numbers, or row of bytes in hexadecimal")
        })?;
        if !(leaf.least..=leaf.count).contains(&values.len()) {
            let least =
                if leaf.least < leaf.count { format!("{} to ", leaf.least) } else { String::new() };
            return Err(format!(
                "`{name}` has {least}{} elements, not {}",
                leaf.count,
                values.len()
            ));
        }
        for (position, value) in values.iter().enumerate() {
            leaf.set(&mut input, position, *value);
            let is_narrow = value & !leaf.all() == 0 || !value & !(leaf.all() >> 1) == 0;
            if !is_narrow || leaf.get(&input, position) != value & leaf.all() {
                return Err(format!("`{name}={text}` is out of that argument's range"));
            }
        }
        input.lengths[index] = values.len();
    }
    Ok(input)
}

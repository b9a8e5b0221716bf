//! Function names as findings show them and allowances match them.

/// A symbol as a path without generic arguments, with `<T as Trait>::f` as `T::f`.
pub(super) fn plain(symbol: &str) -> String {
    simplify(&addr2line::demangle_auto(symbol.into(), None))
}

pub(super) fn is_standard(function: &str) -> bool {
    [
        "core::",
        "alloc::",
        "std::",
        "compiler_builtins::",
        "__rust",
        "__udiv",
        "__umod",
        "__div",
        "__mod",
    ]
    .iter()
    .any(|start| function.starts_with(start))
}

/// The characters of a name with their offsets, each with the number of angle brackets that it is in.
fn depths(name: &str) -> impl Iterator<Item = (usize, char, u32)> {
    name.char_indices().scan(0u32, move |depth, (at, c)| {
        *depth += u32::from(c == '<');
        let here = *depth;
        *depth = depth.saturating_sub(u32::from(c == '>' && !name[..at].ends_with('-')));
        Some((at, c, here))
    })
}

fn simplify(name: &str) -> String {
    let without_arguments = |path: &str| {
        let outside =
            String::from_iter(depths(path).filter(|(.., depth)| *depth == 0).map(|(_, c, _)| c));
        outside.replace("::::", "::").trim_end_matches("::").to_owned()
    };
    if !name.starts_with('<') {
        return without_arguments(name);
    }
    let end = depths(name).find(|(.., depth)| *depth == 0).map_or(name.len(), |(at, ..)| at);
    let is_as = |(at, _, depth): &(usize, char, u32)| {
        *depth == 1 && *at < end && name[*at..].starts_with(" as ")
    };
    let type_end = depths(name).find(is_as).map_or(end - 1, |(at, ..)| at);
    let own_type = name.get(1..type_end).unwrap_or_default().trim_start_matches('&');
    simplify(own_type.strip_prefix("mut ").unwrap_or(own_type)) + &without_arguments(&name[end..])
}

#[cfg(test)]
mod tests {
    #[test]
    fn traits_and_generic_arguments_go() {
        for (name, plain) in [
            ("a::f::<u8, b::T<u8>>", "a::f"),
            ("a::f::<fn() -> u8>::{closure#0}", "a::f::{closure#0}"),
            ("<a::T<b::U, 3>>::f::<u8>", "a::T::f"),
            ("<a::T<<b::U as c::V>::W> as d::Trait<u8>>::f", "a::T::f"),
            ("<&mut a::T as core::ops::Sub<&a::T>>::sub", "a::T::sub"),
            ("<[u8] as subtle::ConstantTimeEq>::ct_eq", "[u8]::ct_eq"),
            (
                "<<a::T as b::U>::f::{closure#0} as core::ops::FnOnce<()>>::call_once",
                "a::T::f::{closure#0}::call_once",
            ),
            ("memcmp", "memcmp"),
        ] {
            assert_eq!(super::simplify(name), plain);
        }
    }
}

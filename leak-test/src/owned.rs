//! Finds the heap blocks that a value owns.
//!
//! `declassify` takes any type, and stable Rust has neither specialisation nor reflection, so the
//! type's name is the one description of it. A name that is not understood owns nothing: its
//! contents stay secret, which can raise a false alarm but never hides a leak.

/// Calls `visit` with the address and length of each block that `value` owns, outermost first.
#[inline(always)]
pub fn each_block<T>(value: &T, visit: fn(*const u8, usize)) {
    let place = (&raw const *value).cast();
    // SAFETY: `place` holds a value of the named type and size.
    unsafe { walk(core::any::type_name::<T>(), place, size_of::<T>(), visit) }
}

const WORD: usize = size_of::<usize>();

/// A type, as far as its name tells.
enum Type<'a> {
    /// `Vec<T>`, or `String` with `u8`.
    Vec(&'a str),
    /// `Box<[T]>`, or `Box<str>` with `u8`.
    BoxedSlice(&'a str),
    Box(&'a str),
    Array(&'a str, usize),
    /// `Option<T>` or `Result<T, _>`.
    Maybe(&'a str),
    Primitive(usize),
    Other,
}

impl<'a> Type<'a> {
    fn named(name: &'a str) -> Self {
        let argument = |path| name.strip_prefix(path).map(first_argument);
        if let Some(element) = argument("alloc::vec::Vec<") {
            Self::Vec(element)
        } else if let Some(inner) = argument("alloc::boxed::Box<") {
            match (Self::named(inner), inner.strip_circumfix('[', ']')) {
                _ if inner == "str" => Self::BoxedSlice("u8"),
                (Self::Other, Some(element)) => Self::BoxedSlice(element),
                _ => Self::Box(inner),
            }
        } else if let Some(inner) =
            argument("core::option::Option<").or(argument("core::result::Result<"))
        {
            Self::Maybe(inner)
        } else if let Some((element, count)) =
            name.strip_circumfix('[', ']').and_then(|inner| inner.rsplit_once("; "))
            && let Ok(count) = count.parse()
        {
            Self::Array(element, count)
        } else {
            match name {
                "alloc::string::String" => Self::Vec("u8"),
                "u8" | "i8" | "bool" => Self::Primitive(1),
                "u16" | "i16" => Self::Primitive(2),
                "u32" | "i32" | "f32" | "char" => Self::Primitive(4),
                "u64" | "i64" | "f64" => Self::Primitive(8),
                "u128" | "i128" => Self::Primitive(16),
                "usize" | "isize" => Self::Primitive(WORD),
                _ => Self::Other,
            }
        }
    }

    fn size(&self) -> Option<usize> {
        match *self {
            Self::Vec(_) => Some(3 * WORD),
            Self::BoxedSlice(_) => Some(2 * WORD),
            // A pointer to a type that is not understood may be wide.
            Self::Box(inner) => Self::named(inner).size().map(|_| WORD),
            Self::Array(element, count) => Some(Self::named(element).size()? * count),
            Self::Primitive(size) => Some(size),
            Self::Maybe(_) | Self::Other => None,
        }
    }
}

/// The first of the generic arguments in `A, B>`.
fn first_argument(arguments: &str) -> &str {
    let mut depth = 0;
    let end = arguments.bytes().position(|byte| {
        match byte {
            b',' | b'>' if depth == 0 => return true,
            b'<' | b'(' | b'[' => depth += 1,
            b'>' | b')' | b']' => depth -= 1,
            _ => {}
        }
        false
    });
    &arguments[..end.unwrap_or(0)]
}

/// # Safety
/// `place` must hold a value of the named type, which is `size` bytes long.
unsafe fn walk(name: &str, place: *const u8, size: usize, visit: fn(*const u8, usize)) {
    // SAFETY: each use below follows a check that the value has that many words. A `Vec` is
    // (capacity, pointer, length), and a boxed slice (pointer, length): see this module's tests.
    let word = |index: usize| unsafe { place.cast::<*const u8>().add(index).read() };
    let (element, start, count) = match Type::named(name) {
        Type::Vec(element) if size == 3 * WORD => (element, word(1), word(2).addr()),
        Type::BoxedSlice(element) if size == 2 * WORD => (element, word(0), word(1).addr()),
        Type::Box(inner) if size == WORD || size == 2 * WORD => (inner, word(0), 1),
        Type::Array(element, count) if count > 0 => {
            // SAFETY: an array is its elements, end to end.
            return unsafe { walk_elements(element, place, size / count, count, visit) };
        }
        Type::Maybe(inner) => {
            // Where the enum is no larger than its pointer, the other variant is a value that the
            // pointer's first word cannot have.
            let present = match Type::named(inner) {
                Type::Vec(_) => size == 3 * WORD && word(0).addr() <= isize::MAX as usize,
                Type::BoxedSlice(_) => size == 2 * WORD && !word(0).is_null(),
                Type::Box(_) => size == WORD && !word(0).is_null(),
                _ => false,
            };
            if present {
                // SAFETY: the inner value fills the enum.
                unsafe { walk(inner, place, size, visit) };
            }
            return;
        }
        _ => return,
    };
    match Type::named(element).size() {
        Some(stride) => {
            visit(start, stride * count);
            // SAFETY: the block holds `count` elements.
            unsafe { walk_elements(element, start, stride, count, visit) }
        }
        #[cfg(feature = "std")]
        // SAFETY: a `Vec` or `Box` points to a live allocation, or dangles at its alignment.
        None => visit(start, unsafe { crate::harness::allocation_size(start) }),
        #[cfg(not(feature = "std"))]
        None => {}
    }
}

/// # Safety
/// `start` must hold `count` values of the named type, each `stride` bytes long.
unsafe fn walk_elements(
    name: &str,
    start: *const u8,
    stride: usize,
    count: usize,
    visit: fn(*const u8, usize),
) {
    if name.contains("alloc::") {
        // SAFETY: the caller's promise, for each element.
        (0..count)
            .for_each(|index| unsafe { walk(name, start.add(index * stride), stride, visit) });
    }
}

#[cfg(all(test, feature = "std"))]
mod tests {
    use std::cell::RefCell;

    use super::*;

    fn blocks<T>(value: &T) -> Vec<(*const u8, usize)> {
        thread_local!(static SEEN: RefCell<Vec<(*const u8, usize)>> = RefCell::default());
        each_block(value, |address, length| SEEN.with_borrow_mut(|s| s.push((address, length))));
        SEEN.take()
    }

    fn block<T: ?Sized>(contents: &T) -> (*const u8, usize) {
        ((&raw const *contents).cast(), size_of_val(contents))
    }

    #[test]
    fn finds_the_contents_of_vectors_boxes_and_strings() {
        let mut words = Vec::with_capacity(9);
        words.extend([[1u32; 3]; 2]);
        assert_eq!(blocks(&words), [block(&*words)]);
        let text = String::from("été");
        assert_eq!(blocks(&text), [block(&*text)]);
        let text: Box<str> = text.into();
        assert_eq!(blocks(&text), [block(&*text)]);
        let array = Box::new([0u16; 5]);
        assert_eq!(blocks(&array), [block(&*array)]);
        let slice: Box<[[u8; 7]]> = Box::new([[0; 7]; 3]);
        assert_eq!(blocks(&slice), [block(&*slice)]);
    }

    #[test]
    fn follows_nesting() {
        let rows = vec![vec![1u8, 2], vec![3]];
        assert_eq!(blocks(&rows), [block(&*rows), block(&*rows[0]), block(&*rows[1])]);
        let pair = [Box::new(1u64), Box::new(2)];
        assert_eq!(blocks(&pair), [block(&*pair[0]), block(&*pair[1])]);
    }

    #[test]
    fn tells_the_variants_of_options_and_results_apart() {
        let sealed: Result<Vec<u8>, (u8, u64)> = Ok(vec![1, 2, 3]);
        assert_eq!(blocks(&sealed), [block(sealed.as_deref().unwrap())]);
        assert_eq!(blocks(&Err::<Vec<u8>, _>((1u8, 2u64))), []);
        assert_eq!(blocks(&Err::<Vec<u8>, _>(String::from("no"))), []);
        assert_eq!(blocks(&Err::<Box<[u8]>, _>(7usize)), []);
        assert_eq!(blocks(&None::<String>), []);
        assert_eq!(blocks(&None::<Box<u8>>), []);
    }

    #[test]
    fn leaves_what_is_only_borrowed() {
        let secret = vec![1u8, 2, 3];
        assert_eq!(blocks(&&secret), []);
        assert_eq!(blocks(&Some(&secret)), []);
        assert!(!blocks(&vec![&secret]).contains(&block(&*secret)));
    }
}

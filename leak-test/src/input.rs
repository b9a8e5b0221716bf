//! The types whose values the tool can choose, and where their integers lie.

use std::fmt::Write;
use std::marker::PhantomData;
use std::mem::offset_of;
use std::num::Wrapping;
use std::ptr;

use crate::request::{DECLARE, request};

/// A type that an annotated function can take: an integer, `bool`, an array or tuple of inputs, or
/// a type with `#[derive(leak_test::Input)]`.
///
/// # Safety
/// Derive it. Any values within the declared ranges must make a valid `Self`.
#[diagnostic::on_unimplemented(
    message = "cargo-leak cannot choose values of `{Self}`",
    label = "not an input",
    note = "take integers, `bool`, arrays, tuples or a `&[u8]`, and build the value in the body",
    note = "for a type of your own, add `#[derive(leak_test::Input)]`"
)]
pub unsafe trait Input: Sized {
    /// The integers that make up the whole value, if they are all alike.
    #[doc(hidden)]
    const RUN: Option<Run> = None;

    /// Tells the engine of each run of integers in the value at `place`.
    #[doc(hidden)]
    fn declare(place: *mut u8, name: &mut String, marks: Marks) {
        if let Some(run) = Self::RUN {
            run.declare(place, name, marks, None);
        }
    }
}

/// An input that a range can restrict: an integer, or an array of them.
#[diagnostic::on_unimplemented(
    message = "a range cannot restrict `{Self}`",
    label = "not an integer, or an array or slice of integers"
)]
pub trait Ranged {
    type Integer;
}

/// An input that can be the element of a slice.
#[diagnostic::on_unimplemented(
    message = "cargo-leak cannot choose a slice of `{Self}`",
    label = "not an integer or `bool`"
)]
pub trait Scalar: Input {}

/// What `#[secret]` and `#[public]` say about a value.
#[derive(Clone, Copy)]
pub struct Marks {
    pub secret: bool,
    /// The least and greatest value, sign-extended.
    pub range: Option<(u128, u128)>,
}

/// Integers of one type, end to end.
#[derive(Clone, Copy)]
pub struct Run {
    size: usize,
    count: usize,
    flags: usize,
    range: (u128, u128),
}

const SECRET: usize = 1;
const SIGNED: usize = 2;
const BOOL: usize = 4;
const ARRAY: usize = 8;

#[repr(C)]
struct Leaf {
    name: *const u8,
    name_len: usize,
    address: *mut u8,
    size: usize,
    count: usize,
    flags: usize,
    length: *mut usize,
    min_length: usize,
    low: u128,
    high: u128,
}

impl Run {
    const fn integer(size: usize, signed: bool, range: (u128, u128)) -> Self {
        Self { size, count: 1, flags: if signed { SIGNED } else { 0 }, range }
    }

    /// A field-less enum of `size` bytes, which is its discriminant.
    pub const fn discriminants(size: usize, values: &[i128]) -> Option<Self> {
        let (mut low, mut high, mut index) = (i128::MAX, i128::MIN, 0);
        while index < values.len() {
            low = if values[index] < low { values[index] } else { low };
            high = if values[index] > high { values[index] } else { high };
            index += 1;
        }
        assert!(high.abs_diff(low) == values.len() as u128 - 1, "the discriminants have gaps");
        assert!(size <= 16, "an enum that is an input can have at most 16 bytes");
        match size {
            0 => None,
            _ => Some(Self::integer(size, low < 0, (low as u128, high as u128))),
        }
    }

    pub(crate) const fn repeated(self, times: usize) -> Self {
        Self { count: self.count * times, flags: self.flags | ARRAY, ..self }
    }

    /// For a slice, `length` is where its length goes, and the least one.
    pub(crate) fn declare(
        self,
        address: *mut u8,
        name: &str,
        marks: Marks,
        length: Option<(*mut usize, usize)>,
    ) {
        if self.count == 0 {
            return;
        }
        let (low, high) = marks.range.unwrap_or(self.range);
        let (length, min_length) = length.unwrap_or((ptr::null_mut(), 0));
        let leaf = Leaf {
            name: name.as_ptr(),
            name_len: name.len(),
            address,
            size: self.size,
            count: self.count,
            flags: self.flags | if marks.secret { SECRET } else { 0 },
            length,
            min_length,
            low,
            high,
        };
        request!(DECLARE, "rdi" = &raw const leaf);
    }
}

/// Declares the part of a value that lies at `offset`, under its name followed by `suffix`.
pub fn field<T: Input>(
    place: *mut u8,
    offset: usize,
    name: &mut String,
    suffix: impl std::fmt::Display,
    marks: Marks,
) {
    let length = name.len();
    let _ = write!(name, "{suffix}");
    T::declare(place.wrapping_add(offset), name, marks);
    name.truncate(length);
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        // SAFETY: every bit pattern is an integer.
        unsafe impl Input for $type {
            const RUN: Option<Run> = Some(Run::integer(
                size_of::<Self>(),
                Self::MIN != 0,
                (Self::MIN as u128, Self::MAX as u128),
            ));
        }
        impl Scalar for $type {}
        impl Ranged for $type {
            type Integer = Self;
        }
    )*};
}
integers!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);

// SAFETY: 0 and 1 are the values of `bool`.
unsafe impl Input for bool {
    const RUN: Option<Run> = Some(Run { size: 1, count: 1, flags: BOOL, range: (0, 1) });
}
impl Scalar for bool {}

// SAFETY: an array is valid if its elements are.
unsafe impl<T: Input, const N: usize> Input for [T; N] {
    const RUN: Option<Run> = match T::RUN {
        Some(run) => Some(run.repeated(N)),
        None => None,
    };

    fn declare(place: *mut u8, name: &mut String, marks: Marks) {
        match Self::RUN {
            Some(run) => run.declare(place, name, marks, None),
            None => (0..N).for_each(|index| {
                field::<T>(place, index * size_of::<T>(), name, format_args!("[{index}]"), marks);
            }),
        }
    }
}
impl<T: Ranged, const N: usize> Ranged for [T; N] {
    type Integer = T::Integer;
}

// SAFETY: `Wrapping` is transparent, and an integer has no parts.
unsafe impl<T: Scalar> Input for Wrapping<T> {
    const RUN: Option<Run> = T::RUN;
}
// SAFETY: it has no bytes.
unsafe impl<T: ?Sized> Input for PhantomData<T> {}
// SAFETY: it has no bytes.
unsafe impl Input for () {}

macro_rules! tuples {
    ([$($type:ident $index:tt)*]) => {};
    ([$($type:ident $index:tt)*] $next:ident $position:tt $($rest:tt)*) => {
        tuples!(@impl $($type $index)* $next $position);
        tuples!([$($type $index)* $next $position] $($rest)*);
    };
    (@impl $($type:ident $index:tt)*) => {
        // SAFETY: a tuple is valid if its fields are.
        unsafe impl<$($type: Input),*> Input for ($($type,)*) {
            fn declare(place: *mut u8, name: &mut String, marks: Marks) {
                $(field::<$type>(place, offset_of!(Self, $index), name, concat!(".", $index), marks);)*
            }
        }
    };
}
tuples!([] A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11);

//! The steps of a harness, which only the engine calls. `docs/harness.md` gives their order.

use std::hash::RandomState;
use std::hint::black_box;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::input::{Input, Marks, Scalar};
use crate::request::{PANIC, START, request};

/// Readies the process, before any argument is declared.
pub fn prepare() {
    std::panic::set_hook(Box::new(|info| {
        let message = info.payload_as_str().unwrap_or("a payload that is no string");
        let (file, line) = info.location().map_or(("", 0), |at| (at.file(), at.line()));
        request!(
            PANIC,
            "rdi" = message.as_ptr(),
            "rsi" = message.len(),
            "rdx" = file.as_ptr(),
            "rcx" = file.len(),
            "r8" = line as usize
        );
    }));
    // `HashMap`'s keys are drawn once, here, before randomness counts as secret.
    black_box(RandomState::new());
    ALLOCATES_WITH_MALLOC.store(malloc::is_global_allocator(), Ordering::Relaxed);
}

/// Hands over to the engine, which writes the arguments. Returns `function`, made opaque.
///
/// # Safety
/// `F` must be a function pointer.
#[inline(always)]
pub unsafe fn start<F: Copy>(function: F) -> F {
    // SAFETY: the caller's promise.
    let address: *const () = unsafe { std::mem::transmute_copy(&function) };
    request!(START, "rdi" = address);
    black_box(function)
}

/// The memory of one argument. It is never freed.
pub struct Slot<T>(*mut T);

// As a free function, its bound's error points at the user's type.
pub fn slot<T: Input>(name: &str, marks: Marks) -> Slot<T> {
    let place: *mut MaybeUninit<T> = Box::into_raw(Box::new_zeroed());
    T::declare(place.cast(), &mut name.into(), marks);
    Slot(place.cast())
}

impl<T> Slot<T> {
    /// Points to a valid value once the engine has written it, after [`start`].
    #[inline(always)]
    pub fn place(self) -> *mut T {
        self.0
    }
}

/// The memory of a slice argument, and of its length. It is never freed.
pub struct Slice<T>(*mut T, *mut usize);

pub fn slice<T: Scalar>(name: &str, marks: Marks, (least, greatest): (usize, usize)) -> Slice<T> {
    let place: *mut T = Box::into_raw(Box::<[T]>::new_zeroed_slice(greatest)).cast();
    let length = Box::into_raw(Box::new(greatest));
    if let Some(run) = T::RUN {
        run.repeated(greatest).declare(place.cast(), name, marks, Some((length, least)));
    }
    Slice(place, length)
}

impl<T> Slice<T> {
    /// Points to valid values once the engine has written them, after [`start`].
    #[inline(always)]
    pub fn place(self) -> *mut [T] {
        // SAFETY: `declare` allocated and set the length.
        std::ptr::slice_from_raw_parts_mut(self.0, unsafe { *self.1 })
    }
}

static ALLOCATES_WITH_MALLOC: AtomicBool = AtomicBool::new(false);

/// The size of the allocation at `address`, or 0 where that cannot be known.
///
/// # Safety
/// `address` must be a live allocation of the global allocator, or dangle at its alignment.
pub(crate) unsafe fn allocation_size(address: *const u8) -> usize {
    if address.addr().is_power_of_two() || !ALLOCATES_WITH_MALLOC.load(Ordering::Relaxed) {
        return 0;
    }
    // SAFETY: it does not dangle, and the global allocator is `malloc`.
    unsafe { malloc::size(address) }
}

#[cfg(all(target_os = "linux", not(miri)))]
mod malloc {
    use std::alloc::{GlobalAlloc, Layout, System};
    use std::hint::black_box;

    unsafe extern "C" {
        #[link_name = "malloc_usable_size"]
        pub fn size(address: *const u8) -> usize;
    }

    /// Whether a block that `malloc` has just got back is the next that `Box` gets.
    pub fn is_global_allocator() -> bool {
        let layout = Layout::new::<[u64; 3]>();
        // SAFETY: the layout has a size, and the block is freed as it was allocated.
        let freed = unsafe {
            let block = black_box(System.alloc(layout));
            System.dealloc(block, layout);
            block.addr()
        };
        (&raw const *black_box(Box::new([0u64; 3]))).addr() == freed
    }
}

#[cfg(not(all(target_os = "linux", not(miri))))]
mod malloc {
    pub unsafe fn size(_: *const u8) -> usize {
        0
    }

    pub fn is_global_allocator() -> bool {
        false
    }
}

/// Keeps the optimiser from merging an annotated function with an equal one, whose name and lines
/// its findings would get. It adds no instruction.
#[doc(hidden)]
#[macro_export]
macro_rules! __distinct {
    ($name:literal) => {
        #[cfg(all(target_arch = "x86_64", target_os = "linux", not(miri)))]
        // SAFETY: it has no instruction.
        unsafe {
            ::core::arch::asm!(
                ::core::concat!("/* ", ::core::module_path!(), "::", $name, " */"),
                options(nomem, nostack, preserves_flags),
            );
        }
    };
}

#[cfg(all(test, target_os = "linux", target_env = "gnu"))]
mod tests {
    #[test]
    fn the_default_allocator_is_recognised() {
        assert!(super::malloc::is_global_allocator());
    }
}

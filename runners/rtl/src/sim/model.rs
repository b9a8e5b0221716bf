//! A compiled design, and its state as plain bits.

use std::ffi::{CStr, CString};
use std::path::Path;
use std::ptr::NonNull;

use cxx::UniquePtr;

use super::watchdog::Pulse;
use crate::spec::ones;
use crate::{Error, Result};

#[cxx::bridge(namespace = "leak")]
mod ffi {
    // SAFETY: the declarations match `model.h`, which cxx checks, and those without a pointer
    // argument have no preconditions.
    #[allow(clippy::missing_safety_doc)]
    unsafe extern "C++" {
        include!("loader.h");

        type Model;

        fn load(path: &CxxString) -> Result<UniquePtr<Model>>;
        fn state(self: Pin<&mut Model>) -> *mut u8;
        fn size(self: &Model) -> usize;
        unsafe fn find(self: &Model, scope: *const c_char, name: *const c_char) -> isize;
        fn storage(self: &Model, flop: usize) -> usize;
        fn eval(self: Pin<&mut Model>) -> Result<bool>;
        fn settle(self: Pin<&mut Model>) -> Result<()>;
        fn stopped_at(self: &Model) -> *const c_char;
        unsafe fn save(self: Pin<&mut Model>, copy: *mut u8) -> usize;
        unsafe fn restore(self: Pin<&mut Model>, copy: *const u8, ticket: usize);
    }
}

/// Up to 64 adjacent bits of a model's state. With no width, it is a wire that the design lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Wire {
    byte: usize,
    shift: u32,
    pub width: u32,
}

impl Wire {
    pub fn new(bit: u64, width: u32) -> Self {
        Self { byte: (bit / 8) as usize, shift: (bit % 8) as u32, width: width.min(64) }
    }

    /// Any number of bits, as wires.
    pub fn split(bit: u64, width: u32) -> impl Iterator<Item = Self> {
        (0..width).step_by(64).map(move |done| Self::new(bit + u64::from(done), width - done))
    }

    /// Its first bit's place in the state.
    pub fn bit(self) -> u64 {
        self.byte as u64 * 8 + u64::from(self.shift)
    }

    /// A model's state ends in pointers, so 16 bytes can be read from any variable.
    #[inline]
    pub fn get(self, state: &[u8]) -> u64 {
        let bytes = state[self.byte..].first_chunk().expect("a wire lies within the state");
        ones(self.width)
            & if self.shift + self.width <= 8 {
                u64::from(bytes[0] >> self.shift)
            } else {
                (u128::from_le_bytes(*bytes) >> self.shift) as u64
            }
    }

    /// Writes no more bytes than it must: the model's next read of a wider write would stall.
    #[inline]
    fn set(self, state: &mut [u8], value: u64) {
        let bytes: &mut [u8; 16] =
            state[self.byte..].first_chunk_mut().expect("a wire lies within the state");
        let mask = ones(self.width);
        match (self.shift, self.width) {
            (_, 0) => {}
            (0, 32) => bytes[..4].copy_from_slice(&(value as u32).to_le_bytes()),
            (shift, width) if shift + width <= 8 => {
                bytes[0] = bytes[0] & !((mask as u8) << shift) | ((value & mask) as u8) << shift
            }
            (shift, _) => {
                *bytes = (u128::from_le_bytes(*bytes) & !(u128::from(mask) << shift)
                    | u128::from(value & mask) << shift)
                    .to_le_bytes()
            }
        }
    }
}

/// A copy of one model's state.
#[derive(Clone)]
pub(crate) struct Snapshot {
    bytes: Box<[u8]>,
    ticket: usize,
    /// The state holds pointers into its own model, so no other may take it.
    owner: NonNull<u8>,
}

pub(crate) struct Model {
    inner: UniquePtr<ffi::Model>,
    state: NonNull<[u8]>,
    pulse: Pulse,
}

fn failed(exception: cxx::Exception) -> Error {
    Error::new(format!("the simulation cannot go on: {}", exception.what()))
}

impl Model {
    pub fn load(library: &Path) -> Result<Self> {
        cxx::let_cxx_string!(path = library.as_os_str().as_encoded_bytes());
        let mut inner = ffi::load(&path)
            .map_err(|error| Error::new(format!("the model cannot be loaded: {}", error.what())))?;
        let start = NonNull::new(inner.pin_mut().state()).expect("a model has a state");
        Ok(Self {
            state: NonNull::slice_from_raw_parts(start, inner.size()),
            inner,
            pulse: Pulse::new(),
        })
    }

    /// The first bit of a variable in a scope, or with no scope, of a port of the harness.
    pub fn find(&self, scope: &str, name: &str) -> Option<u64> {
        let (scope, name) = (CString::new(scope).ok()?, CString::new(name).ok()?);
        // SAFETY: both are terminated strings that outlive the call.
        let offset = unsafe { self.inner.find(scope.as_ptr(), name.as_ptr()) };
        // A variable that was folded into a constant lies outside the state.
        usize::try_from(offset)
            .ok()
            .filter(|offset| *offset < self.state.len())
            .map(|offset| offset as u64 * 8)
    }

    /// Where a flop that `find` gave is really stored.
    pub fn storage(&self, flop: u64) -> u64 {
        self.inner.storage(flop as usize / 8) as u64 * 8
    }

    #[inline]
    pub fn state(&self) -> &[u8] {
        // SAFETY: the state lives, unmoved, as long as `inner`, and only `&mut self` methods change it.
        unsafe { self.state.as_ref() }
    }

    #[inline]
    pub fn get(&self, wire: Wire) -> u64 {
        wire.get(self.state())
    }

    #[inline]
    pub fn set(&mut self, wire: Wire, value: u64) {
        // SAFETY: as in `state`, and the borrow is exclusive. Wires come from `find` and the design's
        // types, so they cover integers only, which any bits are valid for.
        wire.set(unsafe { self.state.as_mut() }, value);
    }

    /// Follows changed inputs. False if the design asked to stop.
    #[inline]
    pub fn eval(&mut self) -> Result<bool> {
        self.pulse.beat();
        let result = self.inner.pin_mut().eval();
        self.pulse.beat();
        result.map_err(failed)
    }

    /// Follows changed flops.
    pub fn settle(&mut self) -> Result<()> {
        self.pulse.beat();
        let result = self.inner.pin_mut().settle();
        self.pulse.beat();
        result.map_err(failed)
    }

    /// Where the design last asked to stop, as `FILE:LINE`.
    pub fn stopped_at(&self) -> String {
        // SAFETY: it is a terminated string that stays as it is until the next `eval`.
        unsafe { CStr::from_ptr(self.inner.stopped_at()) }.to_string_lossy().into_owned()
    }

    pub fn save(&mut self) -> Snapshot {
        let mut bytes = vec![0; self.state.len()].into_boxed_slice();
        // SAFETY: `bytes` is as long as the state.
        let ticket = unsafe { self.inner.pin_mut().save(bytes.as_mut_ptr()) };
        Snapshot { bytes, ticket, owner: self.state.cast() }
    }

    pub fn restore(&mut self, snapshot: &Snapshot) {
        assert!(
            snapshot.owner == self.state.cast(),
            "a snapshot belongs to the model that made it"
        );
        // SAFETY: this model made the snapshot, so its length, pointers and ticket are this model's.
        unsafe { self.inner.pin_mut().restore(snapshot.bytes.as_ptr(), snapshot.ticket) };
    }
}

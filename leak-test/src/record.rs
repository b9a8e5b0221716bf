//! What the runner reads from a test binary, without running it. `docs/harness.md` has the format.

/// The version of the record, the harness protocol and the runner's hidden commands.
pub(crate) const VERSION: u32 = 1;

/// One annotated function.
#[repr(C, align(8))]
pub struct Record<const LENGTH: usize> {
    version: u32,
    length: u32,
    #[cfg(all(target_arch = "x86_64", target_os = "linux"))]
    harness: extern "C" fn(),
    #[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
    harness: u64,
    text: [u8; LENGTH],
}

impl<const LENGTH: usize> Record<LENGTH> {
    pub const fn new(harness: extern "C" fn(), text: &str) -> Self {
        #[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
        let (_, harness) = (harness, 0);
        let mut record = Self { version: VERSION, length: LENGTH as u32, harness, text: [0; _] };
        record.text.copy_from_slice(text.as_bytes());
        record
    }
}

/// Puts a record in the link section.
#[doc(hidden)]
#[macro_export]
macro_rules! __record {
    ($harness:path, $json:literal) => {
        const __LEAK_TEXT: &str = ::core::concat!(
            ::core::module_path!(),
            "\0",
            ::core::file!(),
            "\0",
            ::core::line!(),
            "\0",
            $json
        );
        #[used]
        #[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,leak_fns"))]
        #[cfg_attr(
            all(any(unix, windows), not(target_vendor = "apple")),
            unsafe(link_section = "leak_fns")
        )]
        static __LEAK_RECORD: $crate::__private::Record<{ __LEAK_TEXT.len() }> =
            $crate::__private::Record::new($harness, __LEAK_TEXT);
    };
}

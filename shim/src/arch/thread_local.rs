//! Thread-locals for the warm path.
//!
//! A `thread_local!` in a library costs a call to `__tls_get_addr` at each use, and before glibc 2.39
//! a slow one once any other library has been opened. A preloaded one can use the initial-exec model.

/// Defines a function that gives the calling thread's own value. It has no destructor, so it still
/// works in the program's thread destructors. `$symbol` must be unique in the shim.
///
/// The `unsafe` is the caller's promise that all zeros are a value of the type, and that the type is
/// not `Sync`, which keeps the reference on its thread.
macro_rules! zeroed_thread_local {
    ($(#[$attribute:meta])* unsafe $visibility:vis fn $name:ident() -> $type:ty = $symbol:literal;) => {
        std::arch::global_asm!(
            ".pushsection .tbss, \"awT\", @nobits",
            concat!(".globl ", $symbol),
            concat!(".hidden ", $symbol),
            concat!(".type ", $symbol, ", @tls_object"),
            ".balign {align}",
            concat!($symbol, ": .zero {len}"),
            concat!(".size ", $symbol, ", {len}"),
            ".popsection",
            align = const align_of::<$type>(),
            len = const size_of::<$type>(),
        );

        $(#[$attribute])*
        #[inline(always)]
        $visibility fn $name() -> &'static $type {
            let value: *const $type;
            // SAFETY: this is the psABI's sequence for the address of the variable above, which lives
            // as long as its thread.
            unsafe {
                std::arch::asm!(
                    "mov {value}, fs:[0]",
                    concat!("add {value}, [rip + ", $symbol, "@GOTTPOFF]"),
                    value = out(reg) value,
                    options(pure, nomem, nostack),
                );
                &*value
            }
        }
    };
}
pub(crate) use zeroed_thread_local;

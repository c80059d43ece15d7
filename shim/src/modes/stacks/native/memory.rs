//! Reading the stack without a fault, even where unwind information is wrong.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

use crate::arch;

const PAGE: u64 = arch::PAGE as u64;
/// Under `ulimit -s unlimited` the main thread claims room that other mappings can take, but the
/// kernel keeps them further than this from its top.
const TRUSTED_DEPTH: u64 = 64 << 20;

thread_local! {
    /// The ends of the thread's own stack. It has no destructor, so it works to the thread's end.
    static OWN_STACK: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
}

/// Good for one walk, since a coroutine's stack may be gone by the next.
pub struct StackMemory {
    readable: Range<u64>,
}

impl StackMemory {
    /// `sp` is the calling thread's stack pointer.
    pub fn above(sp: u64) -> Self {
        let (bottom, top) = OWN_STACK.get().unwrap_or_else(|| {
            let ends = own_stack().unwrap_or_default();
            OWN_STACK.set(Some(ends));
            ends
        });
        let on_own_stack = (bottom..top).contains(&sp);
        Self { readable: sp..if on_own_stack { top } else { sp } }
    }

    #[inline]
    pub fn word(&mut self, address: u64) -> Option<u64> {
        if !address.is_multiple_of(8) || !(self.readable.contains(&address) || self.probe(address)) {
            return None;
        }
        // SAFETY: the word is aligned, so it lies in one page, which is known to be readable.
        Some(unsafe { arch::load_word(address) })
    }

    /// On a coroutine's or a signal handler's stack, whose ends are unknown, asks about each page.
    #[cold]
    fn probe(&mut self, address: u64) -> bool {
        let page = address & !(PAGE - 1);
        let readable = is_readable(page);
        if readable {
            self.readable = page..page + PAGE;
        }
        readable
    }
}

fn own_stack() -> Option<(u64, u64)> {
    let mut attributes = MaybeUninit::uninit();
    let (mut bottom, mut size) = (ptr::null_mut(), 0);
    // SAFETY: the attributes are used only once they are filled in, and then destroyed.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0 {
            return None;
        }
        libc::pthread_attr_getstack(attributes.as_ptr(), &mut bottom, &mut size);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    let top = bottom as u64 + size as u64;
    Some((top - TRUSTED_DEPTH.min(size as u64), top))
}

/// The kernel reads a new signal mask before it rejects the action, so this changes nothing and
/// fails in one of two ways. Unlike `process_vm_readv`, no sandbox forbids it.
fn is_readable(page: u64) -> bool {
    const NO_SUCH_ACTION: i64 = -1;
    // SAFETY: the kernel checks the pointer, and is given nowhere to write.
    let result = unsafe { libc::syscall(libc::SYS_rt_sigprocmask, NO_SUCH_ACTION, page, 0_u64, 8_u64) };
    result == -1 && std::io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL)
}

//! Keeps the shim's large buffers out of the program's heap.
//!
//! Once glibc has freed one large block it serves the next from the heap, which seldom shrinks, so
//! decompressing a few dozen images would leave the program tens of megabytes larger.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;

use crate::arch::PAGE;

const LARGE: usize = 256 << 10;

pub struct Allocator;

fn is_large(layout: Layout) -> bool {
    layout.size() >= LARGE && layout.align() <= PAGE
}

// SAFETY: a block's layout alone decides which of the two sources it is from, and goes back to.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's layout is passed on.
        if is_large(layout) { map(layout.size()) } else { unsafe { System.alloc(layout) } }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above; new pages are zeros.
        if is_large(layout) { map(layout.size()) } else { unsafe { System.alloc_zeroed(layout) } }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives back a block of this layout that `alloc` made.
        unsafe {
            if is_large(layout) {
                libc::munmap(block.cast(), layout.size());
            } else {
                System.dealloc(block, layout);
            }
        }
    }
}

fn map(len: usize) -> *mut u8 {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the kernel picks addresses that nothing uses, and the advice is for those alone.
    unsafe {
        let block = libc::mmap(null_mut(), len, access, flags, -1, 0);
        if block == libc::MAP_FAILED {
            return null_mut();
        }
        // Faulting small pages in costs as much as decompressing into them.
        libc::madvise(block, len, libc::MADV_HUGEPAGE);
        block.cast()
    }
}

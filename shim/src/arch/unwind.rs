//! How to get from a frame to its caller, boiled down from an object's `.eh_frame`.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, Encoding, EndianSlice, NativeEndian, Operation, Register,
    RegisterRule, UnwindContext, UnwindContextStorage, UnwindExpression, UnwindSection, UnwindTableRow, X86_64,
};

type Frames<'a> = EhFrame<EndianSlice<'a, NativeEndian>>;

/// All that compilers use to find a frame at a call.
#[derive(Clone, Copy)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    pub bp: u64,
}

impl Registers {
    /// Those of the function that this is inlined into.
    #[inline(always)]
    pub fn here() -> Self {
        let (ip, sp, bp);
        // SAFETY: this only copies three registers.
        unsafe {
            std::arch::asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp",
                out("rax") ip, out("rcx") sp, out("rdx") bp, options(nomem, preserves_flags));
        }
        Self { ip, sp, bp }
    }
}

#[derive(Clone, Copy)]
pub struct Rule {
    base: Base,
    /// From the base to the caller's stack pointer, which has the return address just below it.
    offset: i32,
    /// From the caller's stack pointer to its saved `rbp`; 0 if this frame left that alone.
    saved_bp: i16,
}

#[derive(Clone, Copy)]
enum Base {
    Sp,
    Bp,
    /// GCC's realigned frame: the caller's stack pointer is stored at the offset from `rbp`, and
    /// the caller's `rbp` at `rbp`.
    Realigned,
}

/// gimli's own storage moves rows of 6 KiB about, and the thread may have little stack.
struct SmallRows;

impl UnwindContextStorage<usize> for SmallRows {
    type Rules = [(Register, RegisterRule<usize>); 24];
    type Stack = Box<[UnwindTableRow<usize, Self>; 4]>;
}

impl Rule {
    /// `None` for the outermost frame, for code with no unwind information, and for frames of
    /// another form, such as the one that calls a signal handler.
    ///
    /// `index` is the object's `.eh_frame_hdr` where it is loaded, and `bytes_from` gives the object's
    /// bytes from an address on.
    pub fn at<'a>(address: u64, index: &'a [u8], bytes_from: impl FnOnce(usize) -> Option<&'a [u8]>) -> Option<Self> {
        let bases = BaseAddresses::default().set_eh_frame_hdr(index.as_ptr() as u64);
        let index = EhFrameHdr::new(index, NativeEndian);
        let index = index.parse(&bases, 8).ok()?;
        let frames_at = index.eh_frame_ptr().direct().ok()?;
        let bases = bases.set_eh_frame(frames_at);
        let frames = EhFrame::new(bytes_from(frames_at as usize)?, NativeEndian);

        let function = index.table()?.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset).ok()?;
        let mut context = UnwindContext::<usize, SmallRows>::new_in();
        let row = function.unwind_info_for_address(&frames, &bases, &mut context, address);
        Self::from_row(row.ok()?, &frames, function.cie().encoding())
    }

    fn from_row(row: &UnwindTableRow<usize, SmallRows>, frames: &Frames<'_>, encoding: Encoding) -> Option<Self> {
        if row.register(X86_64::RA)? != RegisterRule::Offset(-8) {
            return None;
        }
        let bp_plus = |expression| bp_plus(expression, frames, encoding);
        let (base, offset) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => match register {
                X86_64::RSP => (Base::Sp, offset),
                X86_64::RBP => (Base::Bp, offset),
                _ => return None,
            },
            CfaRule::Expression(expression) => match bp_plus(expression)? {
                (offset, true) => (Base::Realigned, offset),
                _ => return None,
            },
        };
        let saved_bp = match (base, row.register(X86_64::RBP)) {
            (Base::Realigned, Some(RegisterRule::Expression(at))) if bp_plus(at)? == (0, false) => 0,
            (Base::Sp | Base::Bp, None | Some(RegisterRule::SameValue)) => 0,
            (Base::Sp | Base::Bp, Some(RegisterRule::Offset(offset))) => offset,
            _ => return None,
        };
        Some(Self { base, offset: offset.try_into().ok()?, saved_bp: saved_bp.try_into().ok()? })
    }

    /// `None` unless the caller's frame is further up and can be read.
    #[inline]
    pub fn caller(self, frame: Registers, mut word_at: impl FnMut(u64) -> Option<u64>) -> Option<Registers> {
        let plus_offset = |base: u64| base.wrapping_add_signed(self.offset.into());
        let sp = match self.base {
            Base::Sp => plus_offset(frame.sp),
            Base::Bp => plus_offset(frame.bp),
            Base::Realigned => word_at(plus_offset(frame.bp))?,
        };
        if sp <= frame.sp {
            return None;
        }
        let bp = match (self.base, self.saved_bp) {
            (Base::Realigned, _) => word_at(frame.bp)?,
            (_, 0) => frame.bp,
            (_, offset) => word_at(sp.wrapping_add_signed(offset.into()))?,
        };
        let ip = word_at(sp - 8)?;
        Some(Registers { ip, sp, bp })
    }
}

/// For an expression that is `rbp` plus an offset: the offset, and whether it then loads from there.
fn bp_plus(expression: UnwindExpression<usize>, frames: &Frames<'_>, encoding: Encoding) -> Option<(i64, bool)> {
    let mut operations = expression.get(frames).ok()?.operations(encoding);
    let Operation::RegisterOffset { register: X86_64::RBP, offset, .. } = operations.next().ok()?? else {
        return None;
    };
    match (operations.next().ok()?, operations.next().ok()?) {
        (None, None) => Some((offset, false)),
        (Some(Operation::Deref { size: 8, .. }), None) => Some((offset, true)),
        _ => None,
    }
}

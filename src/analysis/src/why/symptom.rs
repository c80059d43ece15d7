//! What went wrong on the GPU, which decides what counts as evidence against a launch.

use cudatrace_trace::event::Fault;

use crate::model::{ProcessModel, is_hardware_fault};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    BadAddress,
    AddressSpace,
    Misaligned,
    Assert,
    StackOverflow,
    IllegalInstruction,
    BadJump,
    /// CUDA's word for whatever has no error of its own, a `trap` among them.
    Unspecified,
    Timeout,
    TensorMemoryLeak,
    /// No launch of this process need be at fault.
    Outside(Outside),
    Hang,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outside {
    Hardware,
    Mps,
    OtherDevice,
}

impl Symptom {
    /// Of a process that has faulted. A dump tells kinds apart that share one error.
    pub fn of_fault(model: &ProcessModel) -> Self {
        let by_error = model.fault.as_ref().map(|call| Self::of_error(&call.error()));
        match by_error {
            None | Some(Self::BadAddress | Self::Unspecified) => {
                model.dump.as_ref().and_then(Self::of_dump).or(by_error).unwrap_or(Self::Unspecified)
            }
            Some(known) => known,
        }
    }

    fn of_error(error: &str) -> Self {
        match error {
            "cudaErrorIllegalAddress" => Self::BadAddress,
            "cudaErrorInvalidAddressSpace" => Self::AddressSpace,
            "cudaErrorMisalignedAddress" => Self::Misaligned,
            "cudaErrorAssert" => Self::Assert,
            "cudaErrorHardwareStackError" => Self::StackOverflow,
            "cudaErrorIllegalInstruction" => Self::IllegalInstruction,
            "cudaErrorInvalidPc" => Self::BadJump,
            "cudaErrorLaunchTimeout" => Self::Timeout,
            "cudaErrorTensorMemoryLeak" => Self::TensorMemoryLeak,
            "cudaErrorMpsClientTerminated" => Self::Outside(Outside::Mps),
            "cudaErrorExternalDevice" => Self::Outside(Outside::OtherDevice),
            _ if is_hardware_fault(error) => Self::Outside(Outside::Hardware),
            _ => Self::Unspecified,
        }
    }

    fn of_dump(dump: &Fault) -> Option<Self> {
        Some(match dump.exception.as_deref()? {
            "illegal address" => Self::BadAddress,
            "invalid address space" => Self::AddressSpace,
            "misaligned address" => Self::Misaligned,
            "failed assert" => Self::Assert,
            "stack overflow" => Self::StackOverflow,
            "illegal instruction" => Self::IllegalInstruction,
            "invalid program counter" => Self::BadJump,
            "leaked tensor memory" => Self::TensorMemoryLeak,
            _ => return None,
        })
    }

    /// Whether reaching for the wrong memory gives it, as a copy can.
    pub fn may_be_an_address(self) -> bool {
        matches!(self, Self::BadAddress | Self::AddressSpace | Self::Unspecified)
    }

    /// What can give it, and where to look for what the trace does not hold.
    pub fn causes(self) -> Option<&'static str> {
        Some(match self {
            Self::BadAddress => {
                "the data in GPU memory, such as indices and pointers, was not examined, nor were the bounds of \
                 tensors inside an allocation; compute-sanitizer gives the access itself"
            }
            Self::AddressSpace => {
                "an instruction for one kind of memory reached another: an offset far out of range, or an atomic on \
                 local memory; the data in GPU memory was not examined"
            }
            Self::Misaligned => {
                "a load or store was not aligned to its size; offsets that the kernel works out, in shared memory \
                 too, were not examined"
            }
            Self::Assert => {
                "the assertion's own text is on the program's stderr; most often an index or a label in the \
                 input is out of range, and that data was not examined"
            }
            Self::StackOverflow => {
                "a thread's stack overflowed or was overwritten: recursion, alloca or an overrun of a local array; \
                 cudaLimitStackSize raises the limit"
            }
            Self::IllegalInstruction => {
                "the GPU refused an instruction: a trap, one that this GPU lacks, or a barrier or tensor copy with a \
                 bad operand"
            }
            Self::BadJump => {
                "the GPU jumped to no code: a function pointer or a virtual object made on the host, or an \
                 overwritten return address"
            }
            Self::Unspecified => {
                "CUDA gives this error for a trap, such as __trap() or a library's own time-out, and for an overrun \
                 of shared or local memory; the data in GPU memory was not examined"
            }
            Self::Timeout => "a kernel ran for longer than the watchdog of a GPU with a display allows",
            Self::TensorMemoryLeak => "a kernel ended without freeing its tensor memory (tcgen05.dealloc)",
            Self::Outside(Outside::Hardware) => {
                "this error comes from the hardware or a peer GPU; look for Xid lines in dmesg"
            }
            Self::Outside(Outside::Mps) => "the MPS server ended this client; look in the server's log",
            Self::Outside(Outside::OtherDevice) => "a device that the GPU was waiting for reported an error",
            Self::Hang => return None,
        })
    }
}

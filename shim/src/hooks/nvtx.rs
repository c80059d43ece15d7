//! Becomes NVTX's tool.
//!
//! NVTX is compiled into its users. Each copy loads the library that `NVTX_INJECTION64_PATH` names,
//! finds `InitializeInjectionNvtx2` with `dlsym`, and lets that fill its tables of functions. We
//! answer that look-up, and wrap whatever another tool has put in the tables.

use std::path::Path;

use cudatrace_image::abi::nvtx::{GetExportTable, core, core2, export_table, module};

use super::table::HookId;
use super::thunks;
use crate::calls::ranges::no_other_tool;
use crate::calls::{Call, Status};
use crate::loader::objects;
use crate::sys::foreign;
use crate::sys::guard::with_reentry_guard;

/// Each hooked function's table and its place there.
const SLOTS: [(u32, usize, HookId); 14] = [
    (module::CORE, core::RANGE_START_EX, HookId::nvtxRangeStartEx),
    (module::CORE, core::RANGE_START_A, HookId::nvtxRangeStartA),
    (module::CORE, core::RANGE_START_W, HookId::nvtxRangeStartW),
    (module::CORE, core::RANGE_END, HookId::nvtxRangeEnd),
    (module::CORE, core::RANGE_PUSH_EX, HookId::nvtxRangePushEx),
    (module::CORE, core::RANGE_PUSH_A, HookId::nvtxRangePushA),
    (module::CORE, core::RANGE_PUSH_W, HookId::nvtxRangePushW),
    (module::CORE, core::RANGE_POP, HookId::nvtxRangePop),
    (module::CORE2, core2::RANGE_START_EX, HookId::nvtxDomainRangeStartEx),
    (module::CORE2, core2::RANGE_END, HookId::nvtxDomainRangeEnd),
    (module::CORE2, core2::RANGE_PUSH_EX, HookId::nvtxDomainRangePushEx),
    (module::CORE2, core2::RANGE_POP, HookId::nvtxDomainRangePop),
    (module::CORE2, core2::REGISTER_STRING_A, HookId::nvtxDomainRegisterStringA),
    (module::CORE2, core2::REGISTER_STRING_W, HookId::nvtxDomainRegisterStringW),
];

/// `InitializeInjectionNvtx2`, which returns 0 if it fails.
pub fn attach(call: &Call) -> Status {
    let slots = with_reentry_guard(|| {
        // The driver annotates its own insides: millions of ranges while it writes one fault dump.
        if objects::at(call.word(0), |object| is_driver_file(&object.path())) == Some(true) {
            return None;
        }
        // SAFETY: the argument is null or such a function.
        let get_table = unsafe { std::mem::transmute::<usize, Option<GetExportTable>>(call.word(0)) };
        Some(SLOTS.map(|(module, index, _)| Slot::find(get_table?, module, index)))
    });
    let Some(slots) = slots.flatten() else {
        return call.forward();
    };
    // Until a tool fills it, a slot holds NVTX's own initialiser, which must not be forwarded to.
    let untouched = slots.map(|slot| slot.map(Slot::get));
    let has_other_tool = !call.forward().is_ok();
    with_reentry_guard(|| {
        for ((slot, untouched), (.., hook)) in slots.into_iter().zip(untouched).zip(SLOTS) {
            let Some(slot) = slot else { continue };
            let theirs = Some(slot.get()).filter(|&now| has_other_tool && now != 0 && Some(now) != untouched);
            slot.set(thunks::wrap(hook, theirs.unwrap_or_else(no_other_tool)));
        }
    });
    Status(1)
}

fn is_driver_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    ["libcuda.", "libcudadebugger.", "libnvidia-"].iter().any(|start| name.starts_with(start))
}

/// Where one copy of NVTX keeps a function's address.
#[derive(Clone, Copy)]
struct Slot(*mut usize);

impl Slot {
    fn find(get_table: GetExportTable, module: u32, index: usize) -> Option<Self> {
        // SAFETY: NVTX gives null, or the table that was asked for.
        let get_slots = unsafe { foreign::read(get_table(export_table::CALLBACKS)) }?.get_function_table?;
        let (mut slots, mut count) = (std::ptr::null(), 0);
        if get_slots(module, &mut slots, &mut count) == 0 || index >= count as usize {
            return None;
        }
        // SAFETY: NVTX has just said that there are that many.
        unsafe { foreign::read_at(slots, index) }.filter(|slot| !slot.is_null()).map(Self)
    }

    fn get(self) -> usize {
        // SAFETY: NVTX gives its slots to a tool to read and fill while it is being initialised.
        unsafe { self.0.read() }
    }

    fn set(self, function: usize) {
        // SAFETY: as for `get`.
        unsafe { self.0.write(function) }
    }
}

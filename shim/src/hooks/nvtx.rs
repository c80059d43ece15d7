//! Becomes NVTX's tool.
//!
//! NVTX is compiled into its users. Each copy loads the library that `NVTX_INJECTION64_PATH` names,
//! finds `InitializeInjectionNvtx2` with `dlsym`, and lets that fill its tables of functions. We
//! answer that look-up, and wrap whatever another tool has put in the tables.

use std::ffi::CString;
use std::path::Path;

use cudatrace_image::abi::nvtx::{
    ExtensionModule, GetExportTable, core, core2, export_table, extension, module, payload,
};

use super::table::HookId;
use super::thunks;
use crate::calls::ranges::no_other_tool;
use crate::calls::{Call, Status};
use crate::loader::{elf, lookup, objects};
use crate::sys::foreign;
use crate::sys::guard::{on_large_stack, with_reentry_guard};

/// Each hooked function's table and its place there.
const SLOTS: [(u32, usize, HookId); 16] = [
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
    (module::CORE2, core2::CREATE_DOMAIN_A, HookId::nvtxDomainCreateA),
    (module::CORE2, core2::CREATE_DOMAIN_W, HookId::nvtxDomainCreateW),
];

/// NCCL begins some ranges with a core function, and ends them with one of these.
const PAYLOAD_SLOTS: [(usize, HookId); 3] = [
    (payload::RANGE_PUSH, HookId::nvtxRangePushPayload),
    (payload::RANGE_POP, HookId::nvtxRangePopPayload),
    (payload::RANGE_END, HookId::nvtxRangeEndPayload),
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
        Some(SLOTS.map(|(module, index, hook)| Some((Slot::find(get_table?, module, index)?, hook))))
    });
    fill(call, slots.flatten())
}

/// `InitializeInjectionNvtxExtension`, which each extension calls in the same way.
pub fn attach_extension(call: &Call) -> Status {
    // SAFETY: the argument describes the extension, whose first segment holds its slots.
    let segment = unsafe {
        let is_payload = |module: &ExtensionModule| module.id == extension::PAYLOAD && module.segment_count > 0;
        call.read(0).filter(is_payload).and_then(|module| foreign::read(module.segments))
    };
    let slots = segment.filter(|segment| !segment.slots.is_null()).map(|segment| {
        PAYLOAD_SLOTS.map(|(at, hook)| (at < segment.slot_count).then(|| (Slot(segment.slots.wrapping_add(at)), hook)))
    });
    fill(call, slots)
}

/// Lets another tool fill the slots, if there is one, and then wraps what they hold.
fn fill<const N: usize>(call: &Call, slots: Option<[Option<(Slot, HookId)>; N]>) -> Status {
    let Some(slots) = slots else {
        return call.forward();
    };
    // Until a tool fills it, a slot holds NVTX's own initialiser, which must not be forwarded to.
    let untouched = slots.map(|slot| slot.map(|(slot, _)| slot.get()));
    let has_other_tool = !call.forward().is_ok();
    with_reentry_guard(|| {
        for (slot, untouched) in slots.into_iter().zip(untouched) {
            let Some((slot, hook)) = slot else { continue };
            let theirs = Some(slot.get()).filter(|&now| has_other_tool && now != 0 && Some(now) != untouched);
            // A tool that makes no domains must not be handed ours.
            let is_domain = matches!(hook, HookId::nvtxDomainCreateA | HookId::nvtxDomainCreateW);
            if theirs.is_some() || !(has_other_tool && is_domain) {
                slot.set(thunks::wrap(hook, theirs.unwrap_or_else(no_other_tool)));
            }
        }
    });
    Status(1)
}

/// The initialiser that NVTX in `caller` would have used if no library had been named: one that is loaded
/// already, or one that is linked into the program.
pub fn displaced_initialiser(hook: HookId, caller: usize) -> Option<usize> {
    let loaded = CString::new(format!("{}Preinject", hook.name())).ok()?;
    lookup::look_up(libc::RTLD_DEFAULT, &loaded, None).or_else(|| {
        // Only the executable is searched, since a framework's libraries have millions of symbols.
        let bias = objects::at(caller, |object| object.name().is_empty().then(|| object.bias()))??;
        let pointer =
            on_large_stack(|| elf::hidden_symbol("/proc/self/exe".as_ref(), &format!("{}_fnptr", hook.name())))?;
        // SAFETY: it is a variable of the running executable, which holds null or the initialiser.
        unsafe { foreign::read(bias.wrapping_add(pointer) as *const usize) }.filter(|&function| function != 0)
    })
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

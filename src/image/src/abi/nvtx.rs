//! NVTX's interface to the tool that receives its calls.

use super::declare::{c_constants, c_structs};

/// What NVTX gives a tool's initialiser.
pub type GetExportTable = extern "C" fn(table: u32) -> *const Callbacks;
/// Gives the places in which one copy of NVTX keeps a module's function addresses, and their count.
pub type GetFunctionTable = extern "C" fn(module: u32, slots: &mut *const *mut usize, count: &mut u32) -> i32;

c_structs! {
    pub struct Callbacks = "NvtxExportTableCallbacks" {
        size: usize = "struct_size",
        get_function_table: Option<GetFunctionTable> = "GetModuleFunctionTable",
    }

    /// The start of [`EventAttributes`], which says how much of it there is.
    pub struct EventAttributesHead = "nvtxEventAttributes_v2", .. {
        version: u16 = "version",
        size: u16 = "size",
    }

    pub struct EventAttributes = "nvtxEventAttributes_v2" {
        head: EventAttributesHead = "version",
        category: u32 = "category",
        color_type: i32 = "colorType",
        color: u32 = "color",
        payload_type: i32 = "payloadType",
        reserved: i32 = "reserved0",
        payload: u64 = "payload",
        message_type: u32 = "messageType",
        /// A string's address, or a registered string's handle.
        message: usize = "message",
    }

    /// What an extension gives a tool's initialiser.
    pub struct ExtensionModule = "nvtxExtModuleInfo_t", .. {
        version: u16 = "nvtxVer",
        size: u16 = "structSize",
        id: u16 = "moduleId",
        compatibility: u16 = "compatId",
        segment_count: usize = "segmentsCount",
        segments: *const ExtensionSegment = "segments",
    }

    pub struct ExtensionSegment = "nvtxExtModuleSegment_t" {
        id: usize = "segmentId",
        slot_count: usize = "slotCount",
        slots: *mut usize = "functionSlots",
    }
}

c_constants! {
    pub mod export_table: u32 {
        CALLBACKS = 1, "NVTX_ETID_CALLBACKS";
    }

    pub mod module: u32 {
        CORE = 1, "NVTX_CB_MODULE_CORE";
        CORE2 = 5, "NVTX_CB_MODULE_CORE2";
    }

    /// Places in the table of [`module::CORE`].
    pub mod core: usize {
        RANGE_START_EX = 4, "NVTX_CBID_CORE_RangeStartEx";
        RANGE_START_A = 5, "NVTX_CBID_CORE_RangeStartA";
        RANGE_START_W = 6, "NVTX_CBID_CORE_RangeStartW";
        RANGE_END = 7, "NVTX_CBID_CORE_RangeEnd";
        RANGE_PUSH_EX = 8, "NVTX_CBID_CORE_RangePushEx";
        RANGE_PUSH_A = 9, "NVTX_CBID_CORE_RangePushA";
        RANGE_PUSH_W = 10, "NVTX_CBID_CORE_RangePushW";
        RANGE_POP = 11, "NVTX_CBID_CORE_RangePop";
    }

    /// Places in the table of [`module::CORE2`], whose functions take a domain.
    pub mod core2: usize {
        RANGE_START_EX = 2, "NVTX_CBID_CORE2_DomainRangeStartEx";
        RANGE_END = 3, "NVTX_CBID_CORE2_DomainRangeEnd";
        RANGE_PUSH_EX = 4, "NVTX_CBID_CORE2_DomainRangePushEx";
        RANGE_POP = 5, "NVTX_CBID_CORE2_DomainRangePop";
        REGISTER_STRING_A = 10, "NVTX_CBID_CORE2_DomainRegisterStringA";
        REGISTER_STRING_W = 11, "NVTX_CBID_CORE2_DomainRegisterStringW";
        CREATE_DOMAIN_A = 12, "NVTX_CBID_CORE2_DomainCreateA";
        CREATE_DOMAIN_W = 13, "NVTX_CBID_CORE2_DomainCreateW";
    }

    pub mod extension: u16 {
        PAYLOAD = 2, "NVTX_EXT_PAYLOAD_MODULEID";
    }

    /// Places in the table of [`extension::PAYLOAD`].
    pub mod payload: usize {
        RANGE_PUSH = 3, "NVTX3EXT_CBID_nvtxRangePushPayload";
        RANGE_POP = 4, "NVTX3EXT_CBID_nvtxRangePopPayload";
        RANGE_END = 6, "NVTX3EXT_CBID_nvtxRangeEndPayload";
    }

    pub mod message_type: u32 {
        NARROW = 1, "NVTX_MESSAGE_TYPE_ASCII";
        WIDE = 2, "NVTX_MESSAGE_TYPE_UNICODE";
        REGISTERED = 3, "NVTX_MESSAGE_TYPE_REGISTERED";
    }
}

//! CUPTI's activity interface.

use std::ffi::{c_char, c_void};

use super::declare::{c_constants, c_functions, c_structs};

/// Asked for an empty buffer, its length, and the most records that it may hold.
pub type BufferRequested = extern "C" fn(buffer: &mut *mut u64, len: &mut usize, most_records: &mut usize);
pub type BufferCompleted = extern "C" fn(context: usize, stream: u32, buffer: usize, len: usize, used: usize);

c_structs! {
    /// The start of every record.
    pub struct Activity = "CUpti_Activity", .. {
        kind: u32 = "kind",
    }

    /// The fields that have kept their places from CUDA 11.2 on.
    pub struct KernelActivity = "CUpti_ActivityKernel6" | "CUpti_ActivityKernel9", .. {
        kind: u32 = "kind",
        cache_config: u8 = "cacheConfig",
        shared_config: u8 = "sharedMemoryConfig",
        registers: u16 = "registersPerThread",
        partitioned_cache: [u32; 2] = "partitionedGlobalCacheRequested",
        start: u64 = "start",
        end: u64 = "end",
        completed: u64 = "completed",
        device: u32 = "deviceId",
        context: u32 = "contextId",
        stream: u32 = "streamId",
        grid: [u32; 3] = "gridX",
        block: [u32; 3] = "blockX",
        shared_bytes: [u32; 2] = "staticSharedMemory",
        local_bytes: [u32; 2] = "localMemoryPerThread",
        correlation: u32 = "correlationId",
        grid_id: i64 = "gridId",
        name: *const c_char = "name",
        reserved: *const c_void = "reserved0",
        queued: u64 = "queued",
        submitted: u64 = "submitted",
        launch_type: [u8; 4] = "launchType",
        shared_executed: u32 = "sharedMemoryExecuted",
        graph_node: u64 = "graphNodeId",
        shared_limit: u32 = "shmemLimitConfig",
        /// 0 outside a graph.
        graph: u32 = "graphId",
    }

    pub struct CopyActivity = "CUpti_ActivityMemcpy4" | "CUpti_ActivityMemcpy6", .. {
        kind: u32 = "kind",
        kinds_and_flags: [u8; 4] = "copyKind",
        bytes: u64 = "bytes",
        start: u64 = "start",
        end: u64 = "end",
        device_and_context: [u32; 2] = "deviceId",
        stream: u32 = "streamId",
        correlation: u32 = "correlationId",
        runtime_correlation: u32 = "runtimeCorrelationId",
        reserved: *const c_void = "reserved0",
        graph_node: u64 = "graphNodeId",
        graph: u32 = "graphId",
    }

    pub struct PeerCopyActivity = "CUpti_ActivityMemcpyPtoP3" | "CUpti_ActivityMemcpyPtoP4", .. {
        kind: u32 = "kind",
        kinds_and_flags: [u8; 4] = "copyKind",
        bytes: u64 = "bytes",
        start: u64 = "start",
        end: u64 = "end",
        device_and_context: [u32; 2] = "deviceId",
        stream: u32 = "streamId",
        peers: [u32; 4] = "srcDeviceId",
        correlation: u32 = "correlationId",
        reserved: *const c_void = "reserved0",
        graph_node: u64 = "graphNodeId",
        graph: u32 = "graphId",
    }

    pub struct MemsetActivity = "CUpti_ActivityMemset3" | "CUpti_ActivityMemset4", .. {
        kind: u32 = "kind",
        value: u32 = "value",
        bytes: u64 = "bytes",
        start: u64 = "start",
        end: u64 = "end",
        device_and_context: [u32; 2] = "deviceId",
        stream: u32 = "streamId",
        correlation: u32 = "correlationId",
        flags_and_memory: [u16; 2] = "flags",
        reserved: *const c_void = "reserved0",
        graph_node: u64 = "graphNodeId",
        graph: u32 = "graphId",
    }
}

c_constants! {
    pub mod kind: u32 {
        COPY = 1, "CUPTI_ACTIVITY_KIND_MEMCPY";
        MEMSET = 2, "CUPTI_ACTIVITY_KIND_MEMSET";
        CONCURRENT_KERNEL = 10, "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL";
        PEER_COPY = 22, "CUPTI_ACTIVITY_KIND_MEMCPY2";
    }

    pub mod attribute: u32 {
        ZEROED_BUFFERS = 5, "CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER";
        PER_THREAD_BUFFERS = 9, "CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER";
    }

    pub mod result: i32 {
        OTHER_SUBSCRIBER = 39, "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED";
    }
}

c_functions! {
    subscribe = "cuptiSubscribe"(subscriber: &mut usize, callback: extern "C" fn(), data: usize);
    unsubscribe = "cuptiUnsubscribe"(subscriber: usize);
    set_attribute = "cuptiActivitySetAttribute"(attribute: u32, len: &mut usize, value: &mut u8);
    register = "cuptiActivityRegisterCallbacks"(request: BufferRequested, complete: BufferCompleted);
    enable = "cuptiActivityEnable"(kind: u32);
    disable = "cuptiActivityDisable"(kind: u32);
    flush = "cuptiActivityFlushAll"(flags: u32);
    next_record = "cuptiActivityGetNextRecord"(buffer: usize, len: usize, record: &mut *const Activity);
    dropped_records = "cuptiActivityGetNumDroppedRecords"(context: usize, stream: u32, count: &mut usize);
    stream_id = "cuptiGetStreamIdEx"(context: usize, stream: usize, per_thread: u8, id: &mut u32);
    timestamp = "cuptiGetTimestamp"(nanoseconds: &mut u64);
}

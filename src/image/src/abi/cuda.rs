//! The structs and constants of CUDA's runtime and driver. A handle or a device address is an integer.

use std::ffi::c_void;

use super::declare::{c_constants, c_structs};

/// A launch's arguments: one pointer for each parameter.
pub type ArgumentList = *const *const u8;
/// Pairs of a key from [`extra`] and a value.
pub type ExtraList = *const usize;

c_structs! {
    pub struct LaunchConfig = "CUlaunchConfig" {
        grid: [u32; 3] = "gridDimX",
        block: [u32; 3] = "blockDimX",
        shared_bytes: u32 = "sharedMemBytes",
        stream: usize = "hStream",
        attributes: *const LaunchAttribute = "attrs",
        attribute_count: u32 = "numAttrs",
    }

    pub struct RuntimeLaunchConfig = "cudaLaunchConfig_t" {
        grid: [u32; 3] = "gridDim",
        block: [u32; 3] = "blockDim",
        shared_bytes: u64 = "dynamicSmemBytes",
        stream: usize = "stream",
        attributes: *const LaunchAttribute = "attrs",
        attribute_count: u32 = "numAttrs",
    }

    pub struct LaunchAttribute = "CUlaunchAttribute" {
        id: u32 = "id",
        value: LaunchAttributeValue = "value",
    }

    /// The runtime's twin of [`LaunchAttribute`], which is read as that.
    pub struct RuntimeLaunchAttribute = "cudaLaunchAttribute" {
        id: u32 = "id",
        value: LaunchAttributeValue = "val",
    }

    /// A union. A switch is its first word, and a cluster's dimensions its first three.
    #[repr(align(8))]
    pub struct LaunchAttributeValue = "CUlaunchAttributeValue" | "cudaLaunchAttributeValue" {
        words: [u32; 16] = "pad",
    }

    /// One launch of a multi-device launch.
    pub struct LaunchParams = "CUDA_LAUNCH_PARAMS" {
        function: usize = "function",
        grid: [u32; 3] = "gridDimX",
        block: [u32; 3] = "blockDimX",
        shared_bytes: u32 = "sharedMemBytes",
        stream: usize = "hStream",
        arguments: ArgumentList = "kernelParams",
    }

    pub struct RuntimeLaunchParams = "cudaLaunchParams" {
        function: usize = "func",
        grid: [u32; 3] = "gridDim",
        block: [u32; 3] = "blockDim",
        arguments: ArgumentList = "args",
        shared_bytes: u64 = "sharedMem",
        stream: usize = "stream",
    }

    pub struct KernelNodeParamsV1 = "CUDA_KERNEL_NODE_PARAMS_v1" {
        function: usize = "func",
        grid: [u32; 3] = "gridDimX",
        block: [u32; 3] = "blockDimX",
        shared_bytes: u32 = "sharedMemBytes",
        arguments: ArgumentList = "kernelParams",
        extra: ExtraList = "extra",
    }

    pub struct KernelNodeParams = "CUDA_KERNEL_NODE_PARAMS_v2" | "CUDA_KERNEL_NODE_PARAMS_v3" {
        v1: KernelNodeParamsV1 = "func",
        /// Stands in for a null function.
        kernel: usize = "kern",
        context: usize = "ctx",
    }

    /// `CUgraphNodeParams` whose type is [`node_type::KERNEL`].
    pub struct KernelGraphNodeParams = "CUgraphNodeParams", .. {
        node_type: u32 = "type",
        reserved: [i32; 3] = "reserved0",
        kernel: KernelNodeParams = "kernel",
    }

    /// `CUgraphNodeParams` whose type is [`node_type::CHILD`].
    pub struct ChildGraphNodeParams = "CUgraphNodeParams", .. {
        node_type: u32 = "type",
        reserved: [i32; 3] = "reserved0",
        graph: usize = "graph.graph",
    }

    pub struct MemLocation = "CUmemLocation" {
        kind: u32 = "type",
        id: u32 = "id",
    }

    pub struct MemProperties = "CUmemAllocationProp" {
        kind: u32 = "type",
        handle_types: u32 = "requestedHandleTypes",
        location: MemLocation = "location",
        windows: usize = "win32HandleMetaData",
        flags: [u8; 8] = "allocFlags",
    }

    pub struct MemAccess = "CUmemAccessDesc" {
        location: MemLocation = "location",
        flags: u32 = "flags",
    }

    pub struct AllocNodeParams = "CUDA_MEM_ALLOC_NODE_PARAMS" {
        pool_properties: [u64; 11] = "poolProps",
        access: *const c_void = "accessDescs",
        access_count: usize = "accessDescCount",
        bytes: u64 = "bytesize",
        address: u64 = "dptr",
    }

    pub struct GraphEdgeData = "CUgraphEdgeData" {
        from_port: u8 = "from_port",
        to_port: u8 = "to_port",
        kind: u8 = "type",
        reserved: [u8; 5] = "reserved",
    }

    pub struct InstantiateParams = "CUDA_GRAPH_INSTANTIATE_PARAMS", .. {
        flags: u64 = "flags",
    }

    pub struct Memcpy2d = "CUDA_MEMCPY2D" {
        from_x_bytes: u64 = "srcXInBytes",
        from_y: u64 = "srcY",
        from_type: u32 = "srcMemoryType",
        from_host: u64 = "srcHost",
        from_device: u64 = "srcDevice",
        from_array: usize = "srcArray",
        from_pitch: u64 = "srcPitch",
        to_x_bytes: u64 = "dstXInBytes",
        to_y: u64 = "dstY",
        to_type: u32 = "dstMemoryType",
        to_host: u64 = "dstHost",
        to_device: u64 = "dstDevice",
        to_array: usize = "dstArray",
        to_pitch: u64 = "dstPitch",
        width_bytes: u64 = "WidthInBytes",
        height: u64 = "Height",
    }

    pub struct Memcpy3d = "CUDA_MEMCPY3D" | "CUDA_MEMCPY3D_PEER" {
        from_x_bytes: u64 = "srcXInBytes",
        from_y: u64 = "srcY",
        from_z: u64 = "srcZ",
        from_level: u64 = "srcLOD",
        from_type: u32 = "srcMemoryType",
        from_host: u64 = "srcHost",
        from_device: u64 = "srcDevice",
        /// The array, and for a peer copy the context.
        from_handles: [usize; 2] = "srcArray",
        from_pitch: u64 = "srcPitch",
        from_height: u64 = "srcHeight",
        to_x_bytes: u64 = "dstXInBytes",
        to_y: u64 = "dstY",
        to_z: u64 = "dstZ",
        to_level: u64 = "dstLOD",
        to_type: u32 = "dstMemoryType",
        to_host: u64 = "dstHost",
        to_device: u64 = "dstDevice",
        to_handles: [usize; 2] = "dstArray",
        to_pitch: u64 = "dstPitch",
        to_height: u64 = "dstHeight",
        width_bytes: u64 = "WidthInBytes",
        height: u64 = "Height",
        depth: u64 = "Depth",
    }

    /// One side of a [`Copy3d`]. The fields after the first are for [`copy_operand::POINTER`].
    pub struct Copy3dOperand = "CUmemcpy3DOperand" {
        kind: u32 = "type",
        address: u64 = "op.ptr.ptr",
        /// In elements; 0 if rows, or layers, lie end to end.
        row_length: u64 = "op.ptr.rowLength",
        layer_height: u64 = "op.ptr.layerHeight",
        location: [u32; 2] = "op.ptr.locHint",
    }

    pub struct Copy3d = "CUDA_MEMCPY3D_BATCH_OP" {
        from: Copy3dOperand = "src",
        to: Copy3dOperand = "dst",
        /// In elements, which are bytes unless a side is an array.
        extent: [u64; 3] = "extent",
        access_order: u32 = "srcAccessOrder",
        flags: u32 = "flags",
    }

    pub struct FabricCopyOperand = "CUfabricCpyOperand" {
        kind: u32 = "type",
        address: u64 = "op.ptr.ptr",
        location: [u32; 2] = "op.ptr.locHint",
    }

    pub struct FabricCopy = "CUDA_FABRIC_COPY_BATCH_OP" {
        from: FabricCopyOperand = "src",
        to: FabricCopyOperand = "dst",
        bytes: u64 = "size",
        flags: u32 = "flags",
    }

    pub struct Decompression = "CUmemDecompressParams" {
        from_bytes: u64 = "srcNumBytes",
        /// The room for the result.
        to_bytes: u64 = "dstNumBytes",
        result_bytes: *const u32 = "dstActBytes",
        from: u64 = "src",
        to: u64 = "dst",
        algorithm: u32 = "algo",
        padding: [u8; 20] = "padding",
    }
}

c_constants! {
    /// The result codes that the shim acts on. The runtime's have the same numbers.
    pub mod result: i32 {
        INVALID_VALUE = 1, "CUDA_ERROR_INVALID_VALUE";
        NOT_INITIALIZED = 3, "CUDA_ERROR_NOT_INITIALIZED";
        DEINITIALIZED = 4, "CUDA_ERROR_DEINITIALIZED";
        INSUFFICIENT_DRIVER = 35, "cudaErrorInsufficientDriver";
        NOT_READY = 600, "CUDA_ERROR_NOT_READY";
        ILLEGAL_ADDRESS = 700, "CUDA_ERROR_ILLEGAL_ADDRESS";
        NOT_SUPPORTED = 801, "CUDA_ERROR_NOT_SUPPORTED";
        CAPTURE_WRONG_THREAD = 908, "CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD";
    }

    pub mod stream: usize {
        LEGACY = 1, "CU_STREAM_LEGACY";
        PER_THREAD = 2, "CU_STREAM_PER_THREAD";
    }

    /// The runtime and a graph's kernel nodes use the same numbers.
    pub mod launch_attribute: u32 {
        COOPERATIVE = 2, "CU_LAUNCH_ATTRIBUTE_COOPERATIVE";
        CLUSTER = 4, "CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION";
        DEVICE_UPDATABLE = 13, "CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE";
    }

    /// The keys of a launch's `extra` list.
    pub mod extra: usize {
        END = 0, "CU_LAUNCH_PARAM_END_AS_INT";
        BUFFER = 1, "CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT";
        BUFFER_SIZE = 2, "CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT";
    }

    pub mod node_type: u32 {
        KERNEL = 0, "CU_GRAPH_NODE_TYPE_KERNEL";
        CHILD = 4, "CU_GRAPH_NODE_TYPE_GRAPH";
        ALLOC = 10, "CU_GRAPH_NODE_TYPE_MEM_ALLOC";
        FREE = 11, "CU_GRAPH_NODE_TYPE_MEM_FREE";
        CONDITIONAL = 13, "CU_GRAPH_NODE_TYPE_CONDITIONAL";
    }

    pub mod instantiate_flag: u64 {
        DEVICE_LAUNCH = 4, "CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH";
    }

    pub mod capture_mode: u32 {
        RELAXED = 2, "CU_STREAM_CAPTURE_MODE_RELAXED";
    }

    pub mod memory_type: u32 {
        HOST = 1, "CU_MEMORYTYPE_HOST";
        ARRAY = 3, "CU_MEMORYTYPE_ARRAY";
        UNIFIED = 4, "CU_MEMORYTYPE_UNIFIED";
    }

    pub mod copy_operand: u32 {
        POINTER = 1, "CU_MEMCPY_OPERAND_TYPE_POINTER";
        FABRIC_POINTER = 1, "CU_FABRIC_COPY_OPERAND_TYPE_POINTER";
    }

    pub mod stream_flag: u32 {
        NON_BLOCKING = 1, "CU_STREAM_NON_BLOCKING";
    }

    pub mod edge_type: u8 {
        DEFAULT = 0, "CU_GRAPH_DEPENDENCY_TYPE_DEFAULT";
    }

    pub mod pointer_attribute: u32 {
        DEVICE = 9, "CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL";
        MEMORY_TYPE = 2, "CU_POINTER_ATTRIBUTE_MEMORY_TYPE";
    }

    pub mod function_attribute: u32 {
        MAX_DYNAMIC_SHARED = 8, "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES";
        SHARED_CARVEOUT = 9, "CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT";
        CLUSTER_WIDTH = 11, "CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH";
        CLUSTER_HEIGHT = 12, "CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT";
        CLUSTER_DEPTH = 13, "CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH";
        NON_PORTABLE_CLUSTER = 14, "CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED";
        CLUSTER_POLICY = 15, "CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE";
    }

    pub mod mapping: u32 {
        PINNED = 1, "CU_MEM_ALLOCATION_TYPE_PINNED";
        READ_AND_WRITE = 3, "CU_MEM_ACCESS_FLAGS_PROT_READWRITE";
        LEAST_GRANULARITY = 0, "CU_MEM_ALLOC_GRANULARITY_MINIMUM";
    }

    pub mod location: u32 {
        DEVICE = 1, "CU_MEM_LOCATION_TYPE_DEVICE";
    }

    pub mod host_alloc: u32 {
        MAPPED = 2, "CU_MEMHOSTALLOC_DEVICEMAP";
    }

    pub mod event_flag: u32 {
        UNTIMED = 2, "CU_EVENT_DISABLE_TIMING";
    }

    pub mod host_register: u32 {
        PORTABLE = 1, "CU_MEMHOSTREGISTER_PORTABLE";
        MAPPED = 2, "CU_MEMHOSTREGISTER_DEVICEMAP";
    }

    pub mod proc_address: usize {
        PER_THREAD = 2, "CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM";
    }

    pub mod device_attribute: u32 {
        MAX_THREADS = 1, "CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK";
        MAX_BLOCK_X = 2, "CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X";
        MAX_BLOCK_Y = 3, "CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y";
        MAX_BLOCK_Z = 4, "CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z";
        MAX_GRID_X = 5, "CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X";
        MAX_GRID_Y = 6, "CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y";
        MAX_GRID_Z = 7, "CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z";
        MAX_SHARED = 8, "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK";
        MAX_REGISTERS = 12, "CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK";
        MULTIPROCESSORS = 16, "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT";
        THREADS_PER_MULTIPROCESSOR = 39, "CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR";
        SHARED_PER_MULTIPROCESSOR = 81, "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR";
        REGISTERS_PER_MULTIPROCESSOR = 82, "CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR";
        BLOCKS_PER_MULTIPROCESSOR = 106, "CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR";
        RESERVED_SHARED = 111, "CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK";
        MAJOR = 75, "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR";
        MINOR = 76, "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR";
        PAGEABLE_ACCESS = 88, "CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS";
        MAX_SHARED_OPT_IN = 97, "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN";
    }
}

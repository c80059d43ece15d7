//! The driver functions that cudatrace itself calls. All are optional. The shim uses none that initialises CUDA.

use std::ffi::c_char;

use super::cuda::{
    AllocNodeParams, ArgumentList, ExtraList, GraphEdgeData, KernelNodeParams, KernelNodeParamsV1,
    LaunchAttributeValue, LaunchConfig, MemAccess, MemLocation, MemProperties,
};
use super::declare::c_functions;

c_functions! {
    driver_version = "cuDriverGetVersion"(version: &mut u32);
    device_count = "cuDeviceGetCount"(count: &mut u32);
    device_name = "cuDeviceGetName"(name: *mut c_char, len: i32, device: u32);
    device_pci = "cuDeviceGetPCIBusId"(name: *mut c_char, len: i32, device: u32);
    device_memory = "cuDeviceTotalMem_v2"(bytes: &mut u64, device: u32);
    device_attribute = "cuDeviceGetAttribute"(value: &mut u32, attribute: u32, device: u32);
    primary_state = "cuDevicePrimaryCtxGetState"(device: u32, flags: &mut u32, active: &mut u32);
    get_context = "cuCtxGetCurrent"(context: &mut usize);
    context_device = "cuCtxGetDevice"(device: &mut u32);
    push_context = "cuCtxPushCurrent_v2"(context: usize);
    pop_context = "cuCtxPopCurrent_v2"(context: &mut usize);
    stream_context = "cuStreamGetCtx"(stream: usize, context: &mut usize);
    stream_flags = "cuStreamGetFlags"(stream: usize, flags: &mut u32);
    green_context = "cuCtxFromGreenCtx"(context: &mut usize, green: usize);
    capture_info = "cuStreamGetCaptureInfo_v2"(
        stream: usize, status: &mut u32, id: &mut u64, graph: &mut usize, nodes: &mut *const usize, count: &mut usize
    );
    capture_info_with_edges = "cuStreamGetCaptureInfo_v3"(
        stream: usize, status: &mut u32, id: &mut u64, graph: &mut usize, nodes: &mut *const usize,
        edges: &mut *const GraphEdgeData, count: &mut usize
    );
    is_capturing = "cuStreamIsCapturing"(stream: usize, status: &mut u32);
    exchange_capture_mode = "cuThreadExchangeStreamCaptureMode"(mode: &mut u32);
    function_name = "cuFuncGetName"(name: &mut *const c_char, function: usize);
    kernel_name = "cuKernelGetName"(name: &mut *const c_char, kernel: usize);
    function_param = "cuFuncGetParamInfo"(function: usize, index: usize, offset: &mut usize, size: &mut usize);
    kernel_param = "cuKernelGetParamInfo"(kernel: usize, index: usize, offset: &mut usize, size: &mut usize);
    function_count = "cuModuleGetFunctionCount"(count: &mut u32, module: usize);
    kernel_count = "cuLibraryGetKernelCount"(count: &mut u32, library: usize);
    kernel_function = "cuKernelGetFunction"(function: &mut usize, kernel: usize);
    function_module = "cuFuncGetModule"(module: &mut usize, function: usize);
    kernel_library = "cuKernelGetLibrary"(library: &mut usize, kernel: usize);
    graph_nodes = "cuGraphGetNodes"(graph: usize, nodes: *mut usize, count: &mut usize);
    node_type = "cuGraphNodeGetType"(node: usize, kind: &mut u32);
    node_dependencies = "cuGraphNodeGetDependencies"(node: usize, nodes: *mut usize, count: &mut usize);
    node_edges = "cuGraphNodeGetDependencies_v2"(
        node: usize, nodes: *mut usize, edges: *mut GraphEdgeData, count: &mut usize
    );
    node_kernel = "cuGraphKernelNodeGetParams_v2" | "cuGraphKernelNodeGetParams"(
        node: usize, params: &mut KernelNodeParams
    );
    node_attribute = "cuGraphKernelNodeGetAttribute"(node: usize, attribute: u32, value: &mut LaunchAttributeValue);
    node_child = "cuGraphChildGraphNodeGetGraph"(node: usize, graph: &mut usize);
    node_alloc = "cuGraphMemAllocNodeGetParams"(node: usize, params: &mut AllocNodeParams);
    address_range = "cuMemGetAddressRange_v2"(base: &mut u64, bytes: &mut u64, address: u64);
    pointer_attributes = "cuPointerGetAttributes"(count: u32, attributes: &u32, values: &*mut u32, address: u64);
    memory_access = "cuMemGetAccess"(flags: &mut u64, location: &MemLocation, address: u64);
    register_host = "cuMemHostRegister_v2"(address: usize, len: usize, flags: u32);
    host_device_pointer = "cuMemHostGetDevicePointer_v2"(device_address: &mut u64, address: usize, flags: u32);
    write_value = "cuStreamWriteValue64_v2" | "cuStreamWriteValue64"(
        stream: usize, address: u64, value: u64, flags: u32
    );
    create_event = "cuEventCreate"(event: &mut usize, flags: u32);
    record_event = "cuEventRecord"(event: usize, stream: usize);
    query_event = "cuEventQuery"(event: usize);
    wait_for_event = "cuStreamWaitEvent"(stream: usize, event: usize, flags: u32);
    destroy_event = "cuEventDestroy_v2"(event: usize);
    elapsed_time = "cuEventElapsedTime"(milliseconds: &mut f32, from: usize, to: usize);
    alloc = "cuMemAlloc_v2"(address: &mut u64, len: usize);
    alloc_host = "cuMemHostAlloc"(address: &mut usize, len: usize, flags: u32);
    load_module = "cuModuleLoadData"(module: &mut usize, image: *const u8);
    module_function = "cuModuleGetFunction"(function: &mut usize, module: usize, name: *const c_char);
    launch_kernel = "cuLaunchKernel"(
        function: usize, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
        shared_bytes: u32, stream: usize, arguments: ArgumentList, extra: ExtraList
    );
    add_kernel_node = "cuGraphAddKernelNode"(
        node: &mut usize, graph: usize, after: *const usize, count: usize, params: &KernelNodeParamsV1
    );
    add_dependencies = "cuGraphAddDependencies"(graph: usize, from: &usize, to: &usize, count: usize);
    add_edges = "cuGraphAddDependencies_v2"(
        graph: usize, from: &usize, to: &usize, edges: *const GraphEdgeData, count: usize
    );
    library_module = "cuLibraryGetModule"(module: &mut usize, library: usize);
    module_variable = "cuModuleGetGlobal_v2"(address: &mut u64, bytes: &mut u64, module: usize, name: *const c_char);
    function_attribute = "cuFuncGetAttribute"(value: &mut i32, attribute: u32, function: usize);
    query_stream = "cuStreamQuery"(stream: usize);
    wait_for_stream = "cuStreamSynchronize"(stream: usize);
    copy = "cuMemcpyAsync"(to: u64, from: u64, len: usize, stream: usize);
    free_host = "cuMemFreeHost"(address: usize);
    initialise = "cuInit"(flags: u32);
    retain_primary = "cuDevicePrimaryCtxRetain"(context: &mut usize, device: u32);
    set_function_attribute = "cuFuncSetAttribute"(function: usize, attribute: u32, value: i32);
    launch_configured = "cuLaunchKernelEx"(
        config: &LaunchConfig, function: usize, arguments: ArgumentList, extra: ExtraList
    );
    granularity = "cuMemGetAllocationGranularity"(bytes: &mut u64, properties: &MemProperties, which: u32);
    reserve = "cuMemAddressReserve"(address: &mut u64, len: u64, alignment: u64, wanted: u64, flags: u64);
    create_memory = "cuMemCreate"(handle: &mut u64, len: u64, properties: &MemProperties, flags: u64);
    map = "cuMemMap"(address: u64, len: u64, offset: u64, handle: u64, flags: u64);
    set_access = "cuMemSetAccess"(address: u64, len: u64, access: &MemAccess, count: usize);
    fill = "cuMemsetD8Async"(address: u64, value: u8, len: u64, stream: usize);
    destroy_node = "cuGraphDestroyNode"(node: usize);
}

//! What each error of a refused call means, where the trace has nothing to add.

pub fn of(error: &str) -> Option<&'static str> {
    of_cuda(error).or_else(|| of_nccl(error))
}

fn of_nccl(error: &str) -> Option<&'static str> {
    Some(match error.strip_prefix("nccl")? {
        "UnhandledCudaError" => "a CUDA call inside NCCL failed; NCCL_DEBUG=WARN says which",
        "SystemError" => "a socket, shared memory or the network failed; NCCL_DEBUG=WARN says which",
        "InternalError" => "one of NCCL's own checks failed; NCCL_DEBUG=WARN says which",
        "InvalidArgument" => {
            "an argument is out of range, or the communicator is not ready; NCCL_DEBUG=WARN says which"
        }
        "InvalidUsage" => "the calls do not fit together, as when two ranks share a GPU; NCCL_DEBUG=WARN says how",
        "RemoteError" => "another rank has gone, or the network failed",
        "Timeout" => "it timed out",
        _ => return None,
    })
}

/// Whether a rank can get this error because of what happened to another.
pub fn may_come_from_another_rank(error: &str) -> bool {
    matches!(error, "ncclRemoteError" | "ncclSystemError" | "ncclTimeout")
}

fn of_cuda(error: &str) -> Option<&'static str> {
    Some(match error.strip_prefix("cudaError")? {
        "InsufficientDriver" => "there is no CUDA driver, or it is older than the program's runtime",
        "CallRequiresNewerDriver" => "the call needs a newer driver",
        "StubLibrary" => "the libcuda that was loaded is the toolkit's stub",
        "NoDevice" => "no GPU is visible to the process; see CUDA_VISIBLE_DEVICES",
        "InvalidDevice" => "there is no GPU with that number among those visible; see CUDA_VISIBLE_DEVICES",
        "InitializationError" => "CUDA is not initialised in this process, or could not be",
        "DevicesUnavailable" | "DeviceAlreadyInUse" => "the GPU is in an exclusive mode and busy, or is being reset",
        "DeviceNotLicensed" => "the virtual GPU has no licence",
        "SystemNotReady" => "the system is not ready: on an NVSwitch machine, the fabric manager must be running",
        "SystemDriverMismatch" => "libcuda and the kernel's driver are of different versions",
        "CompatNotSupportedOnDevice" => "the forward-compatibility libcuda that was loaded does not support this GPU",
        "OperatingSystem" => "a system call failed, as it does at a limit on locked memory or open files",
        "MpsConnectionFailed" | "MpsRpcFailure" | "MpsServerNotReady" => "the MPS server cannot be reached",
        "MpsMaxClientsReached" | "MpsMaxConnectionsReached" => "the MPS server has no room for another client",
        "CudartUnloading" => "the process was exiting, and CUDA had shut down",

        "MemoryAllocation" => "out of memory",
        "InvalidDevicePointer" => "a pointer is not to device memory",
        "InvalidHostPointer" => "a pointer is not to host memory",
        "InvalidPitchValue" => "a pitch is less than the width, or too large",
        "InvalidMemcpyDirection" => "the copy's direction is not one that CUDA has",
        "InvalidSymbol" => "the address is not that of a __device__ or __constant__ variable",
        "HostMemoryAlreadyRegistered" => "part of that host memory is registered already",
        "HostMemoryNotRegistered" => "that host memory is not registered",
        "PeerAccessUnsupported" => "these GPUs cannot reach each other's memory",
        "PeerAccessNotEnabled" => "peer access between these GPUs is not enabled",
        "TooManyPeers" => "the GPU has as many peers as it can",

        "InvalidPtx" => "the driver could not compile its PTX",
        "JitCompilerNotFound" => "the driver's PTX compiler, libnvidia-ptxjitcompiler, is missing",
        "JitCompilationDisabled" => "it has only PTX for this GPU, and CUDA_DISABLE_PTX_JIT is set",
        "InvalidKernelImage" | "InvalidSource" => "the image is not valid, or is of a newer CUDA than the driver's",
        "FileNotFound" => "the file does not exist",
        "SharedObjectSymbolNotFound" => "the image needs a symbol that nothing defines",
        "SymbolNotFound" => "the image has no such name",
        "InvalidDeviceFunction" => "the function is not a kernel that this GPU can run",
        "FunctionNotLoaded" => "the function has not been loaded",
        "CdpNotSupported" | "CdpVersionMismatch" => "its way of launching from the device is not supported here",

        "InvalidResourceHandle" => "a handle is not valid: it was destroyed, or belongs to another device",
        "DeviceUninitialized" => "the thread has no current context",
        "ContextIsDestroyed" => "the context has been destroyed",
        "IncompatibleDriverContext" => "the current context is not one that this runtime can use",
        "IllegalState" => "a stream, event or graph is not in a state that allows the call",
        "NotSupported" => "this GPU or system does not support it",
        "NotPermitted" => "it is not permitted here",
        "Timeout" => "the wait timed out",

        "MissingConfiguration" => "the kernel was called without <<<grid, block>>>",
        "CooperativeLaunchTooLarge" => "a cooperative launch has more blocks than the GPU can run at once",
        "LaunchOutOfResources" => "a block needs more than the GPU can give it",
        "InvalidClusterSize" => "the kernel or the GPU does not allow that cluster size",
        "LaunchMaxDepthExceeded" | "SyncDepthExceeded" => "launches from the device are nested too deeply",
        "LaunchPendingCountExceeded" => "launches from the device exceed cudaLimitDevRuntimePendingLaunchCount",

        "StreamCaptureUnsupported" => "that is not allowed while a stream is captured, and it spoils the capture",
        "StreamCaptureInvalidated" => "an earlier call, which the trace lacks, spoiled the stream's capture",
        "StreamCaptureMerge" => "it would join two separate captures",
        "StreamCaptureUnmatched" => "the capture was begun on another stream",
        "StreamCaptureUnjoined" => "a stream that entered the capture was not joined back before it ended",
        "StreamCaptureIsolation" => "a captured stream cannot wait for work from outside its capture",
        "StreamCaptureImplicit" => "the default stream cannot be used while a blocking stream is captured",
        "StreamCaptureWrongThread" => "the capture must be ended by the thread that began it",
        "CapturedEvent" => "the event was recorded in a capture, so nothing outside it can wait for it",
        "GraphExecUpdateFailure" => "the graph changed in a way that needs a new instantiation",
        _ => return None,
    })
}

/// Whether it says that CUDA cannot be used at all, so that every call of the process repeats it.
pub fn is_failure_to_start(error: &str) -> bool {
    matches!(
        error,
        "cudaErrorInitializationError"
            | "cudaErrorInsufficientDriver"
            | "cudaErrorStubLibrary"
            | "cudaErrorNoDevice"
            | "cudaErrorDevicesUnavailable"
            | "cudaErrorSystemNotReady"
            | "cudaErrorSystemDriverMismatch"
            | "cudaErrorCompatNotSupportedOnDevice"
    )
}

pub fn is_about_capture(error: &str) -> bool {
    error.contains("Capture")
}

pub fn is_missing_code(error: &str) -> bool {
    error == "cudaErrorNoKernelImageForDevice"
}

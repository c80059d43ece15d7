"""Calls NCCL as vLLM does, through ctypes. The arguments are the driver and NCCL."""

import ctypes
import sys


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_byte * 128),)


driver, nccl = ctypes.CDLL(sys.argv[1]), ctypes.CDLL(sys.argv[2])
context, communicator, unique_id = ctypes.c_void_p(), ctypes.c_void_p(), UniqueId()
results = [
    driver.cuInit(0),
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0),
    driver.cuCtxSetCurrent(context),
    nccl.ncclGetUniqueId(ctypes.byref(unique_id)),
    nccl.ncclCommInitRank(ctypes.byref(communicator), 4, unique_id, 3),
    nccl.ncclAllReduce(None, None, ctypes.c_size_t(1 << 33), 9, 2, communicator, None),
]
sys.exit(any(results))

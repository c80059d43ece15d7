// A stand-in for libnccl.so.2 on the stand-in driver, compiled against NCCL's own header. Its ranks
// do not talk to one another, so any number of them can run one after another. It launches as NCCL
// does: one kernel for each communicator of a call or a group, on one of the streams that they name.
//
// STAND_IN_NCCL_LOG=FILE      Appends a JSON line for every collective that it takes up, {"rank",
//                             "ranks","call","count","dtype","op","target"}, as NCCL_DEBUG=INFO would.
// STAND_IN_NCCL_BLOCK_IN=NAME That function never returns, as when a peer does not come. It prints
//                             "blocked" first.
// STAND_IN_NCCL_FAIL_AT=N     The Nth call or group that would launch gives ncclRemoteError.
// STAND_IN_NCCL_ONE_ID=1      Every unique id is the same, as under NCCL_COMM_ID.
#pragma once
#include <nccl.h>

// The colour that each rank of the parent gives to later splits.
void standInNcclExpectColors(const int *colors);

// The first argument of later kernels, which STAND_IN_NUMBER_NS turns into their time.
void standInNcclSetNumber(int number);

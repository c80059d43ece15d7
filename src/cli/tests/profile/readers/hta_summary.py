"""usage: FOLDER  What HolisticTraceAnalysis finds in each rank."""

import json
import sys

from hta.trace_analysis import TraceAnalysis

analysis = TraceAnalysis(trace_dir=sys.argv[1])
symbols = analysis.t.symbol_table.get_sym_table()
ranks = sorted(analysis.t.traces)
breakdown = analysis.get_temporal_breakdown(visualize=False).set_index("rank")
statistics = analysis.get_cuda_kernel_launch_stats(ranks=ranks, visualize=False)


def summary(rank):
    events = analysis.t.get_trace(rank)
    kernels = events[events["stream"] > 0]
    return {
        "rank": rank,
        "kernels": len(kernels),
        "streams": sorted(set(map(int, kernels["stream"]))),
        "names": sorted({symbols[name] for name in kernels["name"]}),
        "joined": int((kernels["index_correlation"] > 0).sum()),
        "kernel_us": float(kernels["dur"].sum()),
        "idle_us": float(breakdown.loc[rank, "idle_time(us)"]),
        "launch_statistics": len(statistics[rank]),
    }


print(json.dumps([summary(rank) for rank in ranks]))

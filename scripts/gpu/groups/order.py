"""The trace holds the order that the program set up, as the real driver reports it."""

from .. import all_of, require
from ..cases import case
from ..job import Job
from ..programs import Program
from ..trace import Trace

ORDER = Program("order", ["cuda/order.cu"], ["-arch=sm_90"])


def same(what: str, found: object, expected: object) -> str:
    require(found == expected, f"{what}: {found}, not {expected}")
    return what


def graph_edges(trace: Trace) -> str:
    replayed = {launch["graph"]["node"]: launch for launch in trace.launches if "graph" in launch}
    captures = {launch["id"]: launch for launch in trace.of_type("capture")}
    tags = {number: launch["args"][0]["value"] for number, launch in replayed.items()}
    nodes = dict(enumerate(trace.of_type("graph")[0]["nodes"], 1))
    edges = {tags[number]: sorted(tags[before] for before in node["after"]) for number, node in nodes.items()}
    made_by = {number: captures[node["capture"]] for number, node in nodes.items()}
    return all_of(
        lambda: same("edges", edges, {4: [], 5: [4], 6: [4], 7: [5, 6]}),
        lambda: same("captures", {number: it["args"][0]["value"] for number, it in made_by.items()}, tags),
        lambda: same("call sites", [it["stack"] for it in made_by.values()], [replayed[n]["stack"] for n in made_by]),
    )


@case("order/every-kind", timeout=60)
def every_kind(job: Job) -> str:
    _, trace = job.record(job.program(ORDER), "--stacks")
    kinds = {stream["stream"]: stream["kind"] for stream in trace.of_type("stream")}
    [record], [wait] = trace.of_type("event_record"), trace.of_type("stream_wait")
    queries = [(kinds[query["stream"]], query.get("event")) for query in trace.of_type("query")]
    ended = [end["context"] for end in trace.of_type("context_end")]
    return all_of(
        lambda: same("streams", sorted(kinds.values()), ["blocking", "legacy", "non_blocking"]),
        lambda: same("the wait", (kinds[wait["stream"]], wait["event"]), ("non_blocking", record["event"])),
        lambda: same("queries", queries, [("blocking", record["event"]), ("non_blocking", None)]),
        lambda: same("the reset", ended, [trace.of_type("alloc")[0]["context"]]),
        lambda: graph_edges(trace),
    )

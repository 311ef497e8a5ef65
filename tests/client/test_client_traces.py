"""The client's runs join the caller's trace."""

import json

from loopback import Loopback

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


class Collector(Loopback):
    def answer(self, path, body):
        return 200, {}


def test_a_run_is_a_child_of_its_traceparent(make):
    with Collector() as collector:
        with make(traces={"endpoint": collector.url}) as runner:
            assert runner.run("1", traceparent=f"00-{TRACE}-{PARENT}-01").ok
        spans = [
            span
            for _, _, body in collector.seen
            for span in json.loads(body)["resourceSpans"][0]["scopeSpans"][0]["spans"]
        ]
    [run] = [span for span in spans if span["name"] == "codeward.run"]
    assert (run["traceId"], run["parentSpanId"]) == (TRACE, PARENT)

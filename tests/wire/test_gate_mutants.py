"""However a real reply is bent, a call in it is judged or the reply is withheld."""

from collections import Counter

import pytest

from gateway.wire import PROTOCOLS, replies
from tests.support import shared_data
from tests.wire.gating import through
from tests.wire.mutants import mutants


@pytest.mark.parametrize("seed", [1, 2])
def test_under_deny_all_no_argument_reaches_the_client(seed):
    seen = Counter()
    for mutant in mutants(seed, 500):
        for protocol, size in ((mutant.protocol, None), (mutant.protocol, 61), (None, 61)):
            outcome = through(protocol, mutant.body, lambda call: True, size)
            assert not mutant.leaks_into(outcome.sent), (mutant.name, protocol, mutant.body)
        seen["could leak"] += mutant.leaks_into(mutant.body)
        allowed = through(mutant.protocol, mutant.body, size=997)
        seen["withheld" if allowed.withheld else "judged"] += 1
        assert mutant.body.startswith(allowed.sent) if allowed.withheld else allowed.sent == mutant.body, mutant.name
    assert seen["could leak"] > 450 and seen["withheld"] > 50 and seen["judged"] > 250


def test_real_replies_pass_whether_or_not_their_calls_are_held():
    for row in shared_data("exchanges.jsonl.gz"):
        body = row["body"].encode()
        expected = replies.read(PROTOCOLS[row["protocol"]], body).tool_calls
        outcome = through(row["protocol"], body, wanted=lambda call: False)
        assert outcome.sent == body and not outcome.verdicts, row["source"]
        assert [pending.tool for pending in outcome.calls] == expected, row["source"]
        assert all(pending.has_left and not pending.is_held for pending in outcome.calls)
        if not expected and len(body) < 30_000:
            # With no protocol, these pieces of the provider's own calls cannot be told from the harness's.
            assert through(None, body).sent == body or b"input_json_delta" in body or b"tool_search_call" in body

"""Past a budget, a model gets an index and looks tools up."""

import itertools

import pytest
from serve_client import VALIDATORS_OFF, RpcError
from tool_support import catalogue

TOOLS = catalogue(1000)


def test_a_thousand_tools_take_a_short_prompt(serve):
    client = serve()
    few, many = (client.request("describe", tools=tools) for tools in (TOOLS[:5], TOOLS))
    assert "async def crm_list_invoice(" in few["description"] and "find_tools" not in few
    assert many["instructions"] == few["instructions"]
    assert "async def" not in many["description"] and "invoice" in many["description"]
    assert "find_tools" in many["description"]
    assert many["find_tools"]["input_schema"]["required"] == ["query"]
    # A token has about four characters.
    assert len(many["description"] + many["instructions"] + str(many["find_tools"])) < 6000


def test_the_index_is_as_full_as_there_is_room_for(serve):
    client = serve("[limits]\nstub_bytes = 2000")
    summarised, named = (client.request("describe", tools=TOOLS[:n]) for n in (20, 80))
    assert "- crm_list_invoice: List one invoice in the crm system\n" in summarised["description"]
    assert all(tool["name"] in named["description"] for tool in TOOLS[:80])


def test_tools_are_found_by_words_or_names_from_outside_and_from_code(serve):
    client = serve('[policies.approval]\nsettings = { ask = "per-call" }')
    found = client.request("find_tools", query="deleting tickets in billing", tools=TOOLS)["text"]
    assert found.startswith("async def billing_delete_ticket(*, id: int")
    assert "The record's number." in found and len(found) < 3000
    outcome = client.execute("await find_tools('deleting tickets in billing')", tools=TOOLS)
    assert outcome["result"] == found
    named = client.request("find_tools", query="hr_get_user, crm_list_order", tools=TOOLS)["text"]
    assert named.count("async def") == 2 and "def hr_get_user(" in named
    assert "No tool matches" in client.request("find_tools", query="zzz", tools=TOOLS)["text"]
    assert "which is text" in client.execute("await find_tools(7)", tools=TOOLS)["text"]


def test_a_tool_of_that_name_keeps_it(serve):
    client = serve()
    client.handlers["find_tools"] = lambda query: "mine"
    tools = [{"name": "find_tools"}]
    assert client.execute("await find_tools(query='a')", tools=tools)["result"] == "mine"


def test_code_has_every_tool_however_it_names_one(serve):
    client = serve(VALIDATORS_OFF)
    client.handlers["hr_get_user"] = lambda id: id
    for callee in ["hr_get_user", "ｈr_get_user", "globals()['hr_get' + '_user']"]:
        assert client.execute(f"await {callee}(3)", tools=TOOLS)["result"] == 3


def test_a_toolset_is_sent_once(serve):
    client = serve()
    client.handlers["hr_get_user"] = lambda id: id
    for name, tools in itertools.chain([("a", TOOLS)], (("b", TOOLS[:n]) for n in range(3))):
        client.request("describe", toolset=name, tools=tools)
    assert client.execute("await hr_get_user(3)", toolset="a")["result"] == 3
    assert "no tool is named" in client.execute("await hr_get_user(3)", toolset="b")["text"]
    for number in range(16):
        client.request("describe", toolset=str(number), tools=[])
    with pytest.raises(RpcError, match="send the request again") as refusal:
        client.execute("1", toolset="a")
    assert refusal.value.code == -32004

import pytest


@pytest.fixture
def rules(serve):
    """Gives the `policy/rule` ids that the default policies find in valid code."""
    client = serve()

    def find(code):
        verdict = client.check(code)
        found = {f"{finding['policy']}/{finding['rule']}" for finding in verdict["findings"]}
        assert verdict["status"] == ("denied" if found else "ok"), (code, verdict)
        assert not any("fault" in rule for rule in found), (code, verdict)
        return found

    return find

"""A validator and approver in Python: a run belongs to one tenant, and its calls stay there."""

from collections.abc import Iterator
from dataclasses import dataclass

from codeward_sdk import ALLOW, Approver, Call, Decision, Finding, Program, Rule, Validator

NO_TENANT = Rule(
    id="no-tenant",
    summary="Code that uses a tool needs a tenant label",
    help="Answer without tools; this run belongs to no tenant.",
)
OTHER_TENANT = Rule(
    id="other-tenant",
    summary="A call may name only the run's own tenant",
    help="Pass the tenant that you are working for.",
)


@dataclass
class TenantScope(Validator, Approver):
    label: str = "tenant"
    argument: str = "tenant"

    rules = (NO_TENANT, OTHER_TENANT)

    def validate(self, program: Program) -> Iterator[Finding]:
        if self.label not in program.labels:
            for fact in program.facts:
                if fact.kind == "tool":
                    yield NO_TENANT.at(fact.span, f"the run has no `{self.label}` label")

    def approve_call(self, program: Program, call: Call) -> Decision:
        own = program.labels.get(self.label)
        if own is None or call.arguments.get(self.argument) != own:
            return OTHER_TENANT.deny(f"`{call.tool}` must be called with {self.argument}={own!r}")
        return ALLOW

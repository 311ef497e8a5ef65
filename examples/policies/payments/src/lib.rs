//! An approver on arguments and history: large payments need a person, a run has a budget, and
//! customer data may not leave by email.

use codeward_sdk::*;

const LARGE: Rule = Rule {
    id: "large-payment",
    summary: "A large payment needs approval",
    help: "A person must approve this payment.",
};
const BUDGET: Rule = Rule {
    id: "over-budget",
    summary: "Payments may not add up to more than the budget",
    help: "Stop paying, and report what is left to pay.",
};
const AMOUNT: Rule = Rule {
    id: "bad-amount",
    summary: "An amount is a positive number",
    help: "Pass `amount` as a number above 0.",
};
const LEAK: Rule = Rule {
    id: "email-after-customers",
    summary: "No email once customer data has been read",
    help: "Return the text instead of sending it.",
};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Payments {
    ask_above: f64,
    budget: f64,
}

impl Default for Payments {
    fn default() -> Self {
        Self { ask_above: 100.0, budget: 1000.0 }
    }
}

impl Policy for Payments {
    const RULES: &[Rule] = &[LARGE, BUDGET, AMOUNT, LEAK];
}

impl Approver for Payments {
    fn watches(&self, tool: &Tool) -> bool {
        tool.name == "pay" || tool.name == "send_email"
    }

    fn approve_call(&self, _: &Program, call: &Call) -> Decision {
        match call.tool {
            "pay" => self.payment(call),
            "send_email" if call.count("read_customers") > 0 => {
                LEAK.deny("this run has read customer data")
            }
            _ => Decision::Allow,
        }
    }
}

impl Payments {
    fn payment(&self, call: &Call) -> Decision {
        let positive = |amount: Option<f64>| amount.filter(|amount| *amount > 0.0);
        let Some(amount) = positive(call.argument("amount")) else {
            return AMOUNT.deny("the amount is not a positive number");
        };
        // Calls that are still under way count too, or `asyncio.gather` would beat the budget.
        let made = call.earlier("pay").filter(|earlier| !earlier.was_refused());
        let spent: f64 = made.filter_map(|earlier| positive(earlier.argument("amount"))).sum();
        if spent + amount > self.budget {
            BUDGET.deny(format!("paying {amount} would pass the budget of {}", self.budget))
        } else if amount > self.ask_above {
            LARGE.ask(format!("a payment of {amount} is above {}", self.ask_above))
        } else {
            Decision::Allow
        }
    }
}

export!(Payments: Approver);

//! Joins the SDK's traits to the generated bindings. Public only for [`export!`](crate::export).

use std::any::Any;
use std::cell::Cell;
use std::marker::PhantomData;

use crate::{Approver, Call, Content, Filter, Policy, Program, Report, Tool, Validator};

pub use setup::codeward::policy::types;

// One world for each interface, so that a policy can export any mix of them.
pub mod setup {
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "package codeward:sdk;
            world sdk-setup { export codeward:policy/setup@1.1.0; }",
        world: "codeward:sdk/sdk-setup",
        generate_all,
        generate_unused_types: true,
        pub_export_macro: true,
        export_macro_name: "export_setup",
    });
}

pub mod validator {
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "package codeward:sdk-validator;
            world sdk-validator { export codeward:policy/validator@1.1.0; }",
        world: "codeward:sdk-validator/sdk-validator",
        with: { "codeward:policy/types@1.1.0": crate::glue::types },
        generate_all,
        pub_export_macro: true,
        export_macro_name: "export_validator",
    });
}

pub mod approver {
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "package codeward:sdk-approver;
            world sdk-approver { export codeward:policy/approver@1.1.0; }",
        world: "codeward:sdk-approver/sdk-approver",
        with: { "codeward:policy/types@1.1.0": crate::glue::types },
        generate_all,
        pub_export_macro: true,
        export_macro_name: "export_approver",
    });
}

pub mod filter {
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "package codeward:sdk-filter;
            world sdk-filter { export codeward:policy/filter@1.1.0; }",
        world: "codeward:sdk-filter/sdk-filter",
        with: { "codeward:policy/types@1.1.0": crate::glue::types },
        generate_all,
        pub_export_macro: true,
        export_macro_name: "export_filter",
    });
}

/// A policy, and what only its own crate knows.
pub trait Package {
    type Policy: Policy;
    const NAME: &str;
    const VERSION: &str;
}

/// Implements the exported interfaces.
pub struct Component<P>(PhantomData<P>);

thread_local! {
    static CONFIGURED: Cell<Option<&'static dyn Any>> = const { Cell::new(None) };
}

impl<P: Package> Component<P> {
    fn policy() -> &'static P::Policy {
        CONFIGURED.get().and_then(<dyn Any>::downcast_ref).expect("`configure` is called first")
    }
}

impl<P: Package> setup::exports::codeward::policy::setup::Guest for Component<P> {
    fn configure(settings: String) -> Result<(), String> {
        let policy = match types::saved().and_then(|saved| P::Policy::restore(saved.leak())) {
            Some(policy) => policy,
            None => {
                let mut policy: P::Policy =
                    serde_json::from_str(&settings).map_err(|error| explain(&error, &settings))?;
                policy.prepare()?;
                policy
            }
        };
        CONFIGURED.set(Some(Box::leak(Box::new(policy))));
        Ok(())
    }

    fn describe() -> types::Description {
        let policy = Self::policy();
        if policy.needs_origins() {
            types::need_origins();
        }
        types::mention_tools(&policy.mentioned_tools());
        if let Some(prepared) = policy.save() {
            types::save(&prepared);
        }
        let rules = policy.rules().into_iter();
        types::Description {
            name: P::NAME.into(),
            version: P::VERSION.into(),
            rules: rules
                .map(|rule| types::Rule { id: rule.id.into(), summary: rule.summary.into() })
                .collect(),
            instructions: policy.instructions(),
        }
    }
}

/// Names the setting at fault, in place of a position in JSON that its author never saw.
fn explain(error: &serde_json::Error, settings: &str) -> String {
    let text = error.to_string();
    let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
    let line = settings.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
    match line.strip_prefix('"').and_then(|rest| rest.split_once('"')) {
        Some((key, _)) => format!("`{key}`: {cause}"),
        None => cause.into(),
    }
}

impl<P: Package<Policy: Validator>> validator::exports::codeward::policy::validator::Guest
    for Component<P>
{
    fn validate(program: &types::Program) -> Vec<types::Finding> {
        let mut report = Report::default();
        Self::policy().validate(&Program::new(program), &mut report);
        report.into_findings()
    }
}

impl<P: Package<Policy: Approver>> approver::exports::codeward::policy::approver::Guest
    for Component<P>
{
    fn approve_run(program: &types::Program) -> types::RunDecision {
        let (policy, program) = (Self::policy(), Program::new(program));
        let names = |chosen: fn(&P::Policy, &Tool) -> bool| {
            let tools = program.tools().iter().filter(|tool| chosen(policy, tool));
            tools.map(|tool| tool.name.clone()).collect()
        };
        types::RunDecision {
            decision: policy.approve_run(&program).into(),
            watches: names(Approver::watches),
            covers: names(Approver::covers),
        }
    }

    fn approve_call(program: &types::Program, request: &types::Request) -> types::Decision {
        Self::policy().approve_call(&Program::new(program), &Call::new(request)).into()
    }
}

impl<P: Package<Policy: Filter>> filter::exports::codeward::policy::filter::Guest for Component<P> {
    fn scope(program: &types::Program) -> types::FilterScope {
        let (policy, program) = (Self::policy(), Program::new(program));
        let tools = program.tools().iter().filter(|tool| policy.sees_tool(&program, tool));
        let tools = tools.map(|tool| tool.name.clone()).collect();
        types::FilterScope { tools, outcome: policy.sees_outcome(&program) }
    }

    fn treat(program: &types::Program, content: &types::Content) -> types::Treatment {
        Self::policy().treat(&Program::new(program), &Content::new(content)).into()
    }
}

//! How approvers' answers combine.

use super::*;
use crate::json::Json;
use crate::outcome::Status;
use crate::tools::ToolSpec;

fn call(name: &str, arguments: &str) -> Call {
    Call { name: name.into(), arguments: Json::parse(arguments.as_bytes()).unwrap() }
}

/// The rulings on a run, and on its call of `pay`, which requires approval.
fn rulings(policies: &Arc<PolicySet>, history: &CallHistory) -> (Ruling, Ruling) {
    let pay = ToolSpec { name: "pay".into(), requires_approval: true, ..ToolSpec::default() };
    let context = Arc::new(Context { tools: [pay].into(), ..Context::default() });
    let judge = judge(policies, "total = 5\nawait pay(amount=total)", &context);
    let run = judge.run().ruling.unwrap();
    let call = call("pay", r#"{"amount":2.0}"#);
    let ruling = judge.call(
        &run,
        &call,
        Circumstances { earlier: history.clone(), ..Circumstances::default() },
    );
    (run, ruling)
}

fn decisions(policies: &[(&'static str, PolicyConfig)]) -> [Decision; 2] {
    let (run, call) = rulings(&load(policies.to_vec()).unwrap(), &CallHistory::default());
    [run.decision, call.decision]
}

#[test]
fn the_strictest_answer_wins_in_either_order() {
    let all = [Decision::Allow, Decision::Ask, Decision::Deny];
    for (first, second) in all.iter().flat_map(|first| all.map(|second| (*first, second))) {
        let [a, b] = [first, second].map(|it| probe(&format!("run = '{}'", it.as_str())));
        assert_eq!(decisions(&[("a", a), ("b", b)])[0], first.max(second));
    }
}

#[test]
fn requires_approval_holds_unless_a_question_that_was_asked_covers_it() {
    use Decision::{Allow, Ask};
    let builtin = |mode| ("approval", PolicyConfig { mode, ..PolicyConfig::default() });
    assert_eq!(decisions(&[builtin(Mode::Enforce)]), [Ask, Allow]);
    assert_eq!(decisions(&[builtin(Mode::Off)]), [Allow, Ask]);
    assert_eq!(decisions(&[builtin(Mode::Monitor)]), [Allow, Ask]);
    assert_eq!(decisions(&[("team", probe("run = 'ask', covers = 'pay'"))]), [Ask, Allow]);
    assert_eq!(decisions(&[("team", probe("run = 'ask'"))]), [Ask, Ask]);
    assert_eq!(decisions(&[("team", probe("covers = 'pay', watches = 'pay'"))]), [Allow, Ask]);
}

#[test]
fn an_approver_decides_only_the_calls_that_it_watches() {
    let policy = |tool| [("team", probe(&format!("call = 'deny', watches = '{tool}'")))];
    assert_eq!(decisions(&policy("pay"))[1], Decision::Deny);
    assert_eq!(decisions(&policy("search"))[1], Decision::Ask);
    let defaults = Arc::new(PolicySet::load(&BTreeMap::new()).unwrap());
    assert!(!rulings(&defaults, &CallHistory::default()).0.reviews_calls());
}

#[test]
fn an_approver_sees_exact_arguments_and_earlier_calls() {
    let mut history = CallHistory::default();
    let first = history.push(call("pay", r#"{"amount":12345678901234567890123}"#));
    history.push(call("search", "{}"));
    history.set_status(first, Status::NotApproved);
    let (_, ruling) = rulings(&only("call = 'echo', watches = 'pay'"), &history);
    assert_eq!(
        ruling.reason,
        r#"pay{"amount":2.0}, 1 before, after pay{"amount":12345678901234567890123} not_approved, search{} pending"#
    );
    assert_eq!(ruling.findings[0].line, 2);
}

#[test]
fn an_approver_is_never_shown_part_of_a_history_as_the_whole() {
    let mut history = CallHistory::default();
    history.push(Call { name: "upload".into(), arguments: Json::of(&"x".repeat(33 << 20)) });
    let (_, ruling) = rulings(&only("call = 'echo', watches = 'pay'"), &history);
    assert_eq!((ruling.decision, &*ruling.findings[0].rule), (Decision::Deny, FAULT_RULE));
    assert!(ruling.reason.contains("were not kept"), "{}", ruling.reason);
}

#[test]
fn a_failing_approver_denies() {
    assert_eq!(decisions(&[("team", probe("run = 'panic'"))])[0], Decision::Deny);
    let on_call = probe("call = 'hoard', watches = 'pay'");
    assert_eq!(decisions(&[("team", on_call)]), [Decision::Allow, Decision::Deny]);
}

#[test]
fn a_monitored_approver_only_leaves_notes() {
    let config = PolicyConfig {
        mode: Mode::Monitor,
        ..probe("run = 'ask', call = 'deny', watches = 'pay'")
    };
    let (run, call) = rulings(&load([("team", config)]).unwrap(), &CallHistory::default());
    assert_eq!((run.decision, messages(&run.findings)), (Decision::Allow, vec!["would ask: ask"]));
    assert_eq!((call.decision, call.findings[0].enforced), (Decision::Ask, false));
}

//! How approvers' answers combine.

use super::*;
use crate::json::Json;
use crate::outcome::Status;
use crate::tools::ToolSpec;

fn call(name: &str, arguments: &str) -> Call {
    Call { name: name.into(), arguments: Json::parse(arguments.as_bytes()).unwrap() }
}

/// The rulings on a run, and on its call of `pay`, which requires approval.
async fn rulings(policies: &PolicySet, history: &CallHistory) -> (Ruling, Ruling) {
    let pay = ToolSpec { name: "pay".into(), requires_approval: true, ..ToolSpec::default() };
    let context = Arc::new(Context { tools: [pay].into(), ..Context::default() });
    let program = program("total = 5\nawait pay(amount=total)");
    let run = policies.approve_run(&program, &context).await;
    let call = call("pay", r#"{"amount":2.0}"#);
    let ruling = policies.approve_call(&program, &context, &run, &call, history).await;
    (run, ruling)
}

async fn decisions(policies: &[(&'static str, PolicyConfig)]) -> [Decision; 2] {
    let (run, call) = rulings(&load(policies.to_vec()).unwrap(), &CallHistory::default()).await;
    [run.decision, call.decision]
}

#[tokio::test]
async fn the_strictest_answer_wins_in_either_order() {
    let all = [Decision::Allow, Decision::Ask, Decision::Deny];
    for (first, second) in all.iter().flat_map(|first| all.map(|second| (*first, second))) {
        let [a, b] = [first, second].map(|it| probe(&format!("run = '{}'", it.as_str())));
        assert_eq!(decisions(&[("a", a), ("b", b)]).await[0], first.max(second));
    }
}

#[tokio::test]
async fn requires_approval_holds_unless_a_question_that_was_asked_covers_it() {
    use Decision::{Allow, Ask};
    let builtin = |mode| ("approval", PolicyConfig { mode, ..PolicyConfig::default() });
    assert_eq!(decisions(&[builtin(Mode::Enforce)]).await, [Ask, Allow]);
    assert_eq!(decisions(&[builtin(Mode::Off)]).await, [Allow, Ask]);
    assert_eq!(decisions(&[builtin(Mode::Monitor)]).await, [Allow, Ask]);
    assert_eq!(decisions(&[("team", probe("run = 'ask', covers = 'pay'"))]).await, [Ask, Allow]);
    assert_eq!(decisions(&[("team", probe("run = 'ask'"))]).await, [Ask, Ask]);
    assert_eq!(
        decisions(&[("team", probe("covers = 'pay', watches = 'pay'"))]).await,
        [Allow, Ask]
    );
}

#[tokio::test]
async fn an_approver_decides_only_the_calls_that_it_watches() {
    let policy = |tool| [("team", probe(&format!("call = 'deny', watches = '{tool}'")))];
    assert_eq!(decisions(&policy("pay")).await[1], Decision::Deny);
    assert_eq!(decisions(&policy("search")).await[1], Decision::Ask);
    let defaults = PolicySet::load(&BTreeMap::new()).unwrap();
    assert!(!rulings(&defaults, &CallHistory::default()).await.0.reviews_calls());
}

#[tokio::test]
async fn an_approver_sees_exact_arguments_and_earlier_calls() {
    let mut history = CallHistory::default();
    let first = history.push(call("pay", r#"{"amount":12345678901234567890123}"#));
    history.push(call("search", "{}"));
    history.set_status(first, Status::NotApproved);
    let (_, ruling) = rulings(&only("call = 'echo', watches = 'pay'"), &history).await;
    assert_eq!(
        ruling.reason,
        r#"pay{"amount":2.0}, 1 before, after pay{"amount":12345678901234567890123} not_approved, search{} pending"#
    );
    assert_eq!(ruling.findings[0].line, 2);
}

#[tokio::test]
async fn an_approver_is_never_shown_part_of_a_history_as_the_whole() {
    let mut history = CallHistory::default();
    history.push(Call { name: "upload".into(), arguments: Json::of(&"x".repeat(33 << 20)) });
    let (_, ruling) = rulings(&only("call = 'echo', watches = 'pay'"), &history).await;
    assert_eq!((ruling.decision, &*ruling.findings[0].rule), (Decision::Deny, FAULT_RULE));
    assert!(ruling.reason.contains("were not kept"), "{}", ruling.reason);
}

#[tokio::test]
async fn a_failing_approver_denies() {
    assert_eq!(decisions(&[("team", probe("run = 'panic'"))]).await[0], Decision::Deny);
    let on_call = probe("call = 'hoard', watches = 'pay'");
    assert_eq!(decisions(&[("team", on_call)]).await, [Decision::Allow, Decision::Deny]);
}

#[tokio::test]
async fn a_monitored_approver_only_leaves_notes() {
    let config = PolicyConfig {
        mode: Mode::Monitor,
        ..probe("run = 'ask', call = 'deny', watches = 'pay'")
    };
    let (run, call) = rulings(&load([("team", config)]).unwrap(), &CallHistory::default()).await;
    assert_eq!((run.decision, messages(&run.findings)), (Decision::Allow, vec!["would ask: ask"]));
    assert_eq!((call.decision, call.findings[0].enforced), (Decision::Ask, false));
}

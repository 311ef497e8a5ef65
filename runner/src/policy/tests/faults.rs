//! A policy that fails denies, says that it was the policy, and harms nothing.

use super::*;

#[test]
fn each_fault_denies_and_names_the_policy_and_the_cause() {
    let causes = [
        ("loop", "ran out of time"),
        ("loop-on-host", "ran out of time"),
        ("loop-on-fill", "ran out of time"),
        ("loop-on-sleep", "ran out of time"),
        ("loop-on-print", "ran out of time"),
        ("hoard", "ran out of memory"),
        ("panic", "out of coffee"),
        ("exit", "it exited"),
        ("recurse", "call stack exhausted"),
        ("flood", "more than 4 MiB"),
        ("span-past-end", "the span 0..1073741824 is out of range"),
        ("span-backwards", "the span 2..1 is out of range"),
        ("span-2-3", "splits a character"),
        ("undeclared", "does not declare the rule"),
    ];
    for (act, cause) in causes {
        let policies = only(&format!("validate = '{act}'"));
        let findings = validate(&policies, "'é'");
        let [Finding { policy, rule, message, enforced: true, .. }] = &findings[..] else {
            panic!("{act}: {findings:?}");
        };
        assert_eq!((&**policy, &**rule), ("team", FAULT_RULE), "{act}");
        assert!(
            message.starts_with("policy `team` ") && message.contains(cause),
            "{act}: {message}"
        );
    }
}

#[test]
fn a_span_that_fits_is_placed_in_characters() {
    let findings = validate(&only("validate = 'span-2-3'"), "é+1");
    assert_eq!((&*findings[0].rule, findings[0].line, findings[0].column), ("probe", 1, 2));
}

#[test]
fn many_findings_and_long_ones_are_cut() {
    let findings = validate(&only("validate = 'many'"), "1");
    assert_eq!((findings.len(), &*findings[100].rule), (101, OMITTED_RULE));
    assert!(findings[100].message.contains("policy `team`"));
    let findings = validate(&only("validate = 'ramble'"), "1");
    assert_eq!(findings[0].message, "é".repeat(1000) + "…");
}

#[test]
fn a_monitored_policy_is_reported_but_not_enforced_even_when_it_fails() {
    for (act, rule) in [("deny", "probe"), ("panic", FAULT_RULE)] {
        let config = PolicyConfig { mode: Mode::Monitor, ..probe(&format!("validate = '{act}'")) };
        let findings = validate(&load([("team", config)]).unwrap(), "1");
        assert_eq!((&*findings[0].rule, findings[0].enforced), (rule, false));
    }
}

#[test]
fn work_that_outgrows_the_pool_gets_its_true_answer() {
    for (act, answer) in [("slow", "12499997500000"), ("large", "41943040"), ("try-large", "true")]
    {
        let policies = only(&format!("validate = '{act}'"));
        policies.replenish();
        assert_eq!(messages(&validate(&policies, "1")), [answer]);
    }
}

#[test]
fn more_policies_than_the_pool_has_slots_still_decide() {
    let sets: Vec<_> = (0..40).map(|_| only("validate = 'deny'")).collect();
    sets.iter().for_each(|set| set.replenish());
    for policies in &sets {
        assert_eq!(messages(&validate(policies, "1")), ["deny"]);
    }
}

#[test]
fn a_brief_judgement_is_the_true_one_or_none() {
    let briefly = |act: &str| {
        let policies = only(&format!("validate = '{act}'"));
        policies.replenish();
        judge(&policies, "1", &Arc::default()).run_briefly()
    };
    assert_eq!(messages(&briefly("deny").unwrap().findings), ["deny"]);
    for act in ["slow", "large", "try-large", "loop", "loop-on-host", "panic"] {
        assert!(briefly(act).is_none(), "{act}");
    }
}

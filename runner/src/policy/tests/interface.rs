//! A component built against version 1.0.0 sees what it always saw, and nothing else.

use std::net::TcpListener;

use super::*;
use crate::json::Json;
use crate::tools::ToolSpec;

#[test]
fn a_policy_is_shown_the_program_and_its_context() {
    let tool = ToolSpec {
        name: "pay".into(),
        description: Some("Pays".into()),
        input_schema: Some(Json::of(&true)),
        ..ToolSpec::default()
    };
    let context = Arc::new(Context {
        tools: [tool].into(),
        mounts: vec![MountInfo { path: "/input".into(), writable: true }],
        variables: vec!["TZ".into()],
        labels: [("team".into(), "red".into())].into(),
        caller: Some("ci".into()),
        ..Context::default()
    });
    let code = "import time\nnap = time.sleep\nnap(2, why='')\n";
    let findings = judge(&only("validate = 'echo'"), code, &context).run().findings;
    let shown = messages(&findings);
    for line in [
        &format!("source {code}"),
        r#"fact name call time.sleep ["nap"] [(None, Some("2")), (Some("why"), Some("\"\""))]"#,
        "node Import Some(0) body None",
        r#"tool pay false Some("Pays") Some("true")"#,
        "mount /input true",
        r#"variables ["TZ"]"#,
        r#"labels [("team", "red")]"#,
        r#"caller Some("ci")"#,
    ] {
        assert!(shown.contains(&line), "{line} is not in {shown:#?}");
    }
    let form = |prefix| Vec::from_iter(shown.iter().filter_map(|line| line.strip_prefix(prefix)));
    assert_eq!(form("packed "), form("fact "));
}

#[test]
fn a_policy_describes_itself() {
    let policies = only("rule = 'second'");
    let info = policies.policies().next().unwrap();
    assert_eq!((&*info.name, &*info.package, &*info.version), ("team", "probe", "1.0.0"));
    assert_eq!((&*info.rules[1].id, &*info.instructions), ("second", "Be probed."));
    assert_eq!(info.sha256, "c08e3b86cf618a70d1b85122056aa9438e68ee8454e73d5a021246952c5d824f");
}

#[test]
fn no_decision_sees_an_earlier_ones_state() {
    let settings = probe("validate = 'count', run = 'count'");
    let policies = load([("team", PolicyConfig { mode: Mode::Monitor, ..settings })]).unwrap();
    for round in 0..6 {
        if round % 3 != 0 {
            policies.replenish();
        }
        let judgement = judge(&policies, "1", &Arc::default()).run();
        for opinions in [judgement.validators, judgement.approvers] {
            assert_eq!(messages(&opinions[0].findings), ["0"]);
        }
    }
}

#[test]
fn wasi_grants_nothing_and_answers_alike_every_time() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    assert!(std::fs::read(&file).is_ok() && std::net::TcpStream::connect(address).is_ok());

    let (path, port) = (file.path().display(), address.port());
    let policies = only(&format!("validate = 'world', file = '{path}', port = '{port}'"));
    let first = validate(&policies, "1");
    assert_eq!(
        messages(&first)[..6],
        [
            "variables 0",
            "arguments 0",
            "input Some(\"\")",
            "file false",
            "socket false",
            "clock Some(0)"
        ]
    );
    assert_eq!(validate(&policies, "1"), first);
}

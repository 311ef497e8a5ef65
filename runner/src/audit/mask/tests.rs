use proptest::prelude::*;
use serde_json::{Value, json};

use std::sync::Arc;

use super::edit::MASKED;
use super::*;
use crate::json::Json;

fn mask() -> Arc<Mask> {
    let text =
        "audit.mask = ['login.Password']\nenv.set = { A = 'sk-12345', B = '12345678', C = '1' }";
    Arc::new(Mask::new(&toml::from_str(text).unwrap()))
}

fn masker() -> Masker {
    Masker::new(mask(), None)
}

fn masked(masker: &mut Masker, json: &str) -> String {
    masker.arguments(&Json::parse(json.as_bytes()).unwrap()).as_str().to_owned()
}

#[test]
fn fields_are_masked_at_any_depth_and_the_rest_is_untouched() {
    let given = r#"{"n": 2.0, "big": 123456789012345678901234, "a": [{"PASS\u0077ORD" : {"password": 1}}], "b": "password"}"#;
    let expected = given.replace(r#"{"password": 1}"#, r#""__masked__""#);
    assert_eq!(masked(&mut masker(), given), expected);
}

#[test]
fn environment_values_are_masked_even_when_escaped_or_overlapping() {
    let given = r#"{"auth": "Bearer \u0073k-12345678!", "count": "1"}"#;
    assert_eq!(masked(&mut masker(), given), r#"{"auth": "Bearer __masked__!", "count": "1"}"#);
}

#[test]
fn a_masked_field_hides_literals_and_nothing_else_of_the_code() {
    let code = "login(password='send(to)')\nsend(to)\nkey = f'{1} hunter2'";
    let program = Arc::new(crate::analysis::analyse(code, &["login"], None).unwrap());
    let mut masker = Masker::new(mask(), Some(&program));
    let call = masked(&mut masker, r#"{"to": "hunter2", "password": "hunter2"}"#);
    assert_eq!(call, r#"{"to": "hunter2", "password": "__masked__"}"#);
    let expected = "login(password='__masked__')\nsend(to)\nkey = f'{1} __masked__'";
    assert_eq!(masker.code(code), expected);
}

#[test]
fn a_literal_is_known_by_its_position_in_a_call_of_a_tool() {
    let schema = Json::of(&json!({"properties": {"user": {}, "password": {}}}));
    let tools = [crate::tools::ToolSpec {
        name: "login".into(),
        input_schema: Some(schema),
        ..Default::default()
    }];
    let code = "enter = login\nenter('ann', 'x')";
    let program = Arc::new(crate::analysis::analyse(code, &["login"], None).unwrap());
    let masker = Masker::new(mask(), Some(&program)).with_tools(&tools, code);
    assert_eq!(masker.code(code), "enter = login\nenter('ann', '__masked__')");
    let code = "login(1234";
    assert_eq!(Masker::new(mask(), None).with_tools(&tools, code).code(code), "login(__masked__");
}

#[test]
fn a_policy_cannot_quote_a_masked_value() {
    let mut masker = masker();
    masked(&mut masker, r#"{"password": "hunter2"}"#);
    assert_eq!(masker.message("hunter2 is weak"), "__masked__ is weak");
    masked(&mut masker, r#"{"password": 1234}"#);
    assert_eq!(masker.message("1234 is weak"), MASKED);
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf =
        prop_oneof![any::<i32>().prop_map(Value::from), "[a\"\\\\:é\n]{0,5}".prop_map(Value::from)];
    leaf.prop_recursive(4, 30, 4, |inner| {
        let fields = prop::collection::vec(("password|a|\":", inner.clone()), 0..4);
        prop_oneof![
            prop::collection::vec(inner, 0..4).prop_map(Value::from),
            fields.prop_map(|fields| Value::Object(fields.into_iter().collect())),
        ]
    })
}

fn mask_tree(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(mask_tree),
        Value::Object(fields) => fields.iter_mut().for_each(|(key, value)| match key.as_str() {
            "password" => *value = json!(MASKED),
            _ => mask_tree(value),
        }),
        _ => {}
    }
}

proptest! {
       #![proptest_config(ProptestConfig {
           rng_seed: proptest::test_runner::RngSeed::Fixed(1),
           ..ProptestConfig::default()
       })]

       #[test]
       fn masking_the_text_agrees_with_masking_the_tree(mut value in any_json()) {
           let given = serde_json::to_string_pretty(&value).unwrap();
let text = masker().without_fields(&given);
           mask_tree(&mut value);
           prop_assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), value);
       }
   }

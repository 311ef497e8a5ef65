use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn compiled(schema: &Value) -> Schema {
    Schema::compile(&Json::of(schema), schema).unwrap()
}

fn check(schema: Value, arguments: Value) -> Result<(), String> {
    compiled(&schema).check(&Json::of(&arguments))
}

/// As pydantic writes `And | Or | Match`, with each tag after the field that recurses.
fn filter(union: &str) -> Value {
    let any = json!({union: [{"$ref": "#/$defs/And"}, {"$ref": "#/$defs/Or"}, {"$ref": "#/$defs/Match"}]});
    let group = |op| {
        let properties = json!({"of": {"type": "array", "items": any}, "op": {"const": op}});
        json!({"type": "object", "properties": properties, "required": ["of", "op"]})
    };
    let value = json!({"anyOf": [{"type": "string"}, {"type": "integer"}]});
    let leaf = json!({"type": "object", "properties": {"value": value}, "required": ["value"]});
    json!({"$defs": {"And": group("and"), "Or": group("or"), "Match": leaf}, "properties": {"where": any}})
}

fn nested(levels: usize, leaf: Value) -> Value {
    json!({"where": (0..levels).fold(leaf, |inner, _| json!({"of": [inner], "op": "or"}))})
}

#[test]
fn a_wrong_leaf_is_named_at_any_depth() {
    for union in ["anyOf", "oneOf"] {
        let schema = compiled(&filter(union));
        for levels in [0, 1, 12, 48] {
            assert_eq!(schema.check(&Json::of(&nested(levels, json!({"value": 1})))), Ok(()));
            let why = schema.check(&Json::of(&nested(levels, json!({"value": 1.5})))).unwrap_err();
            let text = r#"/value: 1.5 is not of type "string", or 1.5 is not of type "integer""#;
            assert!(why.starts_with("where/") && why.ends_with(text) && why.len() < 300, "{why}");
        }
    }
}

#[test]
fn the_branch_that_was_meant_is_the_one_reported() {
    let why = |leaf| check(filter("anyOf"), nested(1, leaf)).unwrap_err();
    assert_eq!(why(json!({"op": "or", "of": 3})), r#"where/of/0/of: 3 is not of type "array""#);
    assert_eq!(
        why(json!({"op": "xor", "of": []})),
        r#"where/of/0/op: "and" was expected, or "or" was expected"#
    );
    assert_eq!(why(json!(7)), r#"where/of/0: 7 is not of type "object""#);
}

#[test]
fn a_wrong_leaf_is_named_among_many_right_ones() {
    let mut leaves = vec![json!({"value": "x"}); 20_000];
    leaves.push(json!({"value": ["y".repeat(500)]}));
    let why = check(filter("anyOf"), nested(3, json!({"of": leaves, "op": "and"}))).unwrap_err();
    assert!(why.contains(r#"/of/20000/value: the value is not of type "string""#), "{why}");
}

#[test]
fn work_past_the_bound_is_refused_even_under_not() {
    let costly = Err(TOO_COSTLY.to_owned());
    let backtracks = json!({"pattern": r"^(a|aa)+\1(?=b)"});
    assert_eq!(check(backtracks.clone(), json!("aaab")), Ok(()));
    assert_eq!(check(backtracks.clone(), json!("a".repeat(80))), costly);
    assert_eq!(check(json!({"not": backtracks}), json!("a".repeat(80))), costly);

    let options: Vec<_> = (0..5000).map(|number| json!([number])).collect();
    let listed = json!({"items": {"enum": options}});
    assert_eq!(check(listed.clone(), json!(vec![[4999]; 10])), Ok(()));
    assert_eq!(check(listed, json!(vec![[4999]; 5000])), costly);

    let keyed = json!({"patternProperties": {"(?=.*x)y": false}});
    assert_eq!(check(keyed.clone(), json!({"a": 1})), Ok(()));
    assert_eq!(check(keyed, json!({"a".repeat(2 << 20): 1})), costly);
}

#[test]
fn patterns_that_only_look_costly_are_decided() {
    let why = check(json!({"pattern": "^(a+)+$"}), json!("a".repeat(50) + "!")).unwrap_err();
    assert!(why.ends_with(r#"!" does not match "^(a+)+$""#), "{why}");
    assert_eq!(check(json!({"pattern": "^((?!no).)*$"}), json!("yes ".repeat(500))), Ok(()));
    let broken = json!({"pattern": "("});
    assert!(Schema::compile(&Json::of(&broken), &broken).is_err_and(|why| why.contains("reg")));
}

#[test]
fn integers_that_round_to_one_float_are_unique() {
    let close: Vec<u64> = (0..50_000).map(|offset| u64::MAX - offset).collect();
    assert_eq!(check(json!({"uniqueItems": true}), json!(close)), Ok(()));
}

#[test]
fn only_a_small_check_that_passes_is_quick() {
    let quick = |schema, arguments| compiled(&schema).accepts_quickly(&Json::of(&arguments));
    assert!(quick(filter("anyOf"), nested(1, json!({"value": 1}))));
    assert!(!quick(filter("anyOf"), nested(1, json!({"value": 1.5}))));
    assert!(!quick(json!({"pattern": "a"}), json!("a")));
    assert!(!quick(json!({}), json!("a".repeat(QUICK_BYTES))));
    let options: Vec<_> = (0..5000).map(|number| json!([number])).collect();
    assert!(!quick(json!({"enum": options}), json!([4999])));
}

#[test]
fn the_forms_of_other_drafts_and_of_javascript_are_checked_in_full() {
    for (schema, right, wrong) in [
        (json!({"pattern": r"^[\w-.]+$"}), json!("a-b.c"), json!("a/b")),
        (json!({"pattern": r"^[+-\d]\_{x}]\-a{2}[^]$"}), json!("-_{x}]-aa\n"), json!(",_{x}]-aa.")),
        (json!({"minimum": 0, "exclusiveMinimum": true}), json!(1), json!(0)),
        (json!({"maximum": 0, "exclusiveMaximum": false}), json!(0), json!(1)),
        (json!({"properties": {"n": {"required": true}}}), json!({"n": 1}), json!({})),
        (
            json!({"items": [{"type": "string"}], "additionalItems": false}),
            json!(["a"]),
            json!([1]),
        ),
        (json!({"type": "string", "description": null, "examples": "a"}), json!("a"), json!(1)),
        (json!({"type": "string", "$schema": "urn:unknown"}), json!("a"), json!(1)),
    ] {
        assert_eq!(check(schema.clone(), right), Ok(()), "{schema}");
        assert!(check(schema.clone(), wrong).is_err(), "{schema}");
    }
}

#[test]
fn a_format_is_a_note_in_every_draft() {
    let schema =
        json!({"$schema": "http://json-schema.org/draft-07/schema#", "format": "date-time"});
    assert_eq!(check(schema, json!("2025-01-02 03:04")), Ok(()));
}

#[test]
fn a_rule_that_cannot_be_checked_is_named_and_the_others_stay() {
    let lost = json!({"$ref": "#/components/P"});
    let properties = json!({"p": {"oneOf": [lost, {"type": "file"}]}, "n": {"type": "integer"}});
    let loose = json!({"properties": properties});
    assert!(Schema::compile(&Json::of(&loose), &loose).is_err());
    let Mended { schema, unchecked } = Schema::mended(&loose).unwrap();
    assert_eq!(unchecked, [r##"$ref "#/components/P""##, r#"type "file""#]);
    assert_eq!(check(schema.clone(), json!({"p": 1, "n": 1})), Ok(()));
    assert!(check(schema, json!({"p": 1, "n": "1"})).is_err());
}

fn checkable(schema: Value) -> Value {
    Schema::mended(&schema).map_or(schema, |mended| mended.schema)
}

fn any_value() -> impl Strategy<Value = Value> {
    let leaves = json!([null, true, false, 0, -0.0, 1, 1.0, 2.5, -3, "", "a", "b\n", "é", "true"]);
    let leaf = prop::sample::select(leaves.as_array().unwrap().clone());
    leaf.prop_recursive(3, 12, 3, |inner| {
        let fields = prop::collection::vec(("[ab\n]", inner.clone()), 0..3);
        prop_oneof![
            prop::collection::vec(inner, 0..4).prop_map(Value::from),
            fields.prop_map(Value::from_iter),
        ]
    })
}

fn any_schema() -> impl Strategy<Value = Value> {
    let simple = json!([
        true, {"type": "integer"}, {"type": ["string", "null"]}, {"type": "object"},
        {"type": "boolean"}, {"minimum": 1}, {"maxLength": 1}, {"pattern": "^(?!a)"},
        {"pattern": "b"}, {"uniqueItems": true}, {"minItems": 2}, {"maxProperties": 1},
        {"required": ["a", "\n"]}, {"items": {"$ref": "#"}}, {"dependentRequired": {"a": ["b"]}},
    ]);
    let leaf = prop_oneof![
        4 => prop::sample::select(simple.as_array().unwrap().clone()),
        1 => (any_value(), any_value()).prop_map(|(a, b)| json!({"enum": [a, b]})),
    ];
    leaf.prop_recursive(3, 10, 2, |inner| {
        (0..10, inner.clone(), inner).prop_map(|(shape, a, b)| match shape {
            0 => json!({"anyOf": [a, b]}),
            1 => json!({"oneOf": [a, b]}),
            2 => json!({"allOf": [a, {"not": b}]}),
            3 => json!({"properties": {"a": a}, "additionalProperties": b}),
            4 => json!({"prefixItems": [a], "items": b}),
            5 => json!({"contains": a, "propertyNames": b}),
            6 => json!({"if": a, "then": b}),
            7 => json!({"patternProperties": {"^b": a}, "unevaluatedProperties": b}),
            8 => json!({"anyOf": [a, b], "unevaluatedItems": false}),
            _ => json!({"anyOf": [a, b, {"type": "null"}], "unevaluatedProperties": false}),
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..Default::default() })]

    #[test]
    fn verdicts_are_those_of_the_crate_on_a_tree(
        schema in any_schema(),
        values in prop::collection::vec(any_value(), 20),
    ) {
        let (ours, theirs) = (compiled(&schema), jsonschema::validator_for(&schema).unwrap());
        for value in values {
            let text = Json::parse(&serde_json::to_vec_pretty(&value).unwrap()).unwrap();
            let verdict = ours.check(&text);
            prop_assert_eq!(verdict.is_ok(), theirs.is_valid(&value), "{}: {:?}", value, verdict);
            prop_assert!(verdict.err().is_none_or(|why| !why.starts_with("they do")), "{}", value);
        }
    }

    #[test]
    fn leaving_a_rule_out_refuses_no_more(schema in any_schema(), value in any_value()) {
        let text = schema.to_string().replace(r#""minimum":1"#, r#""minimum":"one""#);
        let loose = checkable(serde_json::from_str(&text).unwrap());
        prop_assert!(check(schema, value.clone()).is_err() || check(loose, value).is_ok());
    }

    #[test]
    fn any_pattern_can_be_translated(text in r"[\\\[\]{}^,1wpé-]{0,10}") {
        let schema = checkable(json!({"pattern": text}));
        prop_assert!(Schema::compile(&Json::of(&schema), &schema).is_ok());
    }
}

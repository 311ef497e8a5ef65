use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::json::Json;
use crate::tools::ToolSpec;

fn tool(name: &str, input: &Value, output: &Value) -> ToolSpec {
    let (input_schema, output_schema) = (Some(Json::of(input)), Some(Json::of(output)));
    ToolSpec { name: name.into(), input_schema, output_schema, ..ToolSpec::default() }
}

fn taking(input: Value) -> String {
    signatures(&[tool("f", &input, &json!({}))])
}

fn returning(output: Value) -> String {
    signatures(&[tool("f", &json!({"properties": {}}), &output)])
}

#[test]
fn references_and_combinations_at_the_root_give_parameters() {
    let room = json!({"properties": {"room": {"type": "string"}}, "required": ["room"]});
    let note = json!({"note": {"type": "integer", "allOf": [{"minimum": 1}]}});
    for schema in [
        json!({"$ref": "#/$defs/B", "$defs": {"B": room}, "properties": note}),
        json!({"type": "object", "allOf": [{"properties": note}, room]}),
    ] {
        assert_eq!(taking(schema), "async def f(*, note: int = ..., room: str) -> Any: ...\n");
    }
    let form = |by: &str| json!({"properties": {"by": {"const": by}, by: {"type": "string"}}, "required": ["by", by]});
    assert_eq!(
        taking(json!({"oneOf": [form("id"), form("name")]})),
        "async def f(*, by: Literal[\"id\", \"name\"], id: str = ..., name: str = ...) -> Any:\n    \
         \"\"\"Needs one of: (by: Literal[\"id\"], id) or (by: Literal[\"name\"], name)\"\"\"\n"
    );
}

#[test]
fn an_answer_is_shown_as_what_arrives() {
    let text = |format: &str| json!({"type": "string", "format": format});
    for (schema, shown) in [
        (text("date-time"), "datetime"),
        (text("email"), "str"),
        (json!({"type": "string", "contentEncoding": "base64", "nullable": true}), "bytes | None"),
        (json!({"type": ["number", "string"], "format": "decimal"}), "Decimal"),
        (json!({"type": "number", "format": "decimal"}), "float"),
        (json!({"anyOf": [text("date"), {"type": "string"}]}), "str"),
        (json!({"oneOf": [{"const": "a"}, {"const": true}]}), "Literal[\"a\", True]"),
        (json!({"items": [text("uuid"), text("uuid")]}), "Annotated[list[UUID], \"[UUID, UUID]\"]"),
        (json!({"type": "object", "additionalProperties": text("time")}), "dict[str, time]"),
        (json!({"$ref": "#/nowhere"}), "Any"),
    ] {
        assert_eq!(returning(schema), format!("async def f() -> {shown}: ...\n"));
    }
}

#[test]
fn a_type_is_printed_once_unless_it_differs_somewhere() {
    let schema = |leaf: &str| {
        let (a, b) = (json!({"$ref": "#/$defs/A"}), json!({"$ref": "#/$defs/B"}));
        let all = json!({"A": {"properties": {"b": b, "x": {"type": leaf}}}, "B": {"properties": {"a": a}}});
        json!({"type": "array", "items": a, "$defs": all})
    };
    let leaves = [("f", "string"), ("g", "string"), ("h", "integer")];
    let stubs = signatures(&leaves.map(|(name, leaf)| tool(name, &json!({}), &schema(leaf))));
    assert_eq!(stubs.matches("(TypedDict)").count(), 4, "{stubs}");
    assert_eq!(stubs.matches("-> list[A]").count(), 2, "{stubs}");
    assert!(stubs.contains("class B2(TypedDict):\n    a: NotRequired[\"A2\"]"), "{stubs}");
}

#[test]
fn schemas_that_multiply_give_short_stubs() {
    let choice = |n: usize| json!({"oneOf": [{"required": [format!("a{n}")]}, {"required": [format!("b{n}")]}]});
    let choices = json!({"allOf": (0..50).map(choice).collect::<Vec<_>>()});
    let pairs = (0..50).map(|n| {
        let next = json!({"$ref": format!("#/$defs/{}", n + 1)});
        json!({"prefixItems": [next, {"items": next}]})
    });
    let doubling = json!({"$ref": "#/$defs/0", "$defs": pairs.collect::<Vec<_>>()});
    for schema in [choices, doubling] {
        assert!(signatures(&[tool("f", &schema, &schema)]).len() < 100_000);
    }
}

fn any_schema() -> impl Strategy<Value = Value> {
    let words = |all: &'static str| prop::sample::select(all.split(' ').collect::<Vec<_>>());
    let keys = words(
        "type type properties properties items prefixItems required anyOf oneOf allOf enum const \
         $ref $defs default description title format additionalProperties nullable name arguments",
    );
    let texts =
        words("object array string null date # #/$defs/name #/items name \"\"\" \\ \0\r é-1 ");
    let leaf = prop_oneof![4 => texts.prop_map(Value::from), 1 => any::<Option<bool>>().prop_map(Value::from)];
    leaf.prop_recursive(5, 60, 5, move |inner| {
        let entries = prop::collection::vec((keys.clone(), inner.clone()), 0..6);
        prop_oneof![
            1 => prop::collection::vec(inner, 0..4).prop_map(Value::from),
            3 => entries.prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_json_gives_a_stub_that_parses(input in any_schema(), output in any_schema()) {
        let tools = [tool("f", &input, &output), tool("a-b", &output, &input)];
        let stubs = signatures(&tools);
        prop_assert!(ruff_python_parser::parse_module(&stubs).is_ok(), "{stubs}");
        let card: Value = Json::of(&Card::new(&tools[0], true)).to().unwrap();
        prop_assert_eq!(&card["parameters"], &json!(parameter_names(&tools[0])));
    }
}

//! Schemas and conversions agree, for random types and values.

use fastrand::Rng;
use serde_json::{Value, json};
use wasmtime::Engine;
use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, Type, Val};

use super::schema;
use super::values::{from_json, to_json};

const SEEDS: u64 = 300;
const VALUES_PER_TYPE: usize = 40;
const MAX_DEPTH: u32 = 3;
const PRIMITIVES: [&str; 13] = [
    "bool", "u8", "s8", "u16", "s16", "u32", "s32", "u64", "s64", "f32", "f64", "char", "string",
];
/// Some are also keys in the forms of options and results.
const NAMES: [&str; 4] = ["two-words", "some", "ok", "plain"];

/// Appends a random type's definitions to `wat`, and gives the type's name.
fn define(rng: &mut Rng, depth: u32, wat: &mut Vec<String>) -> String {
    if depth == 0 || rng.u8(..6) == 0 {
        return PRIMITIVES[rng.usize(..PRIMITIVES.len())].to_owned();
    }
    let names = &NAMES[..rng.usize(1..=NAMES.len())];
    let each = |member: &mut dyn FnMut(&str) -> String| {
        names.iter().map(|name| member(name)).collect::<String>()
    };
    let form = rng.u8(..10);
    let has_payload = [rng.bool(), rng.bool()];
    let mut inner = || define(rng, depth - 1, wat);
    let definition = match form {
        0 => "list u8".to_owned(),
        1 => format!("list {}", inner()),
        2 => format!("tuple {}", each(&mut |_| inner() + " ")),
        3 => format!(
            "record {}",
            each(&mut |name| format!("(field {name:?} {})", inner()))
        ),
        4 => format!(
            "variant (case \"bare\") {}",
            each(&mut |name| format!("(case {name:?} {})", inner()))
        ),
        5 => format!("enum {}", each(&mut |name| format!("{name:?} "))),
        6 => format!("flags {}", each(&mut |name| format!("{name:?} "))),
        7 => {
            let ok = if has_payload[0] {
                inner()
            } else {
                String::new()
            };
            let err = if has_payload[1] {
                format!("(error {})", inner())
            } else {
                String::new()
            };
            format!("result {ok} {err}")
        }
        _ => format!("option {}", inner()),
    };
    let id = wat.len();
    wat.push(format!(
        "(type $d{id} ({definition})) (import \"t{id}\" (type $t{id} (eq $d{id})))\n"
    ));
    format!("$t{id}")
}

/// A random type, and the text of the component that defines it.
fn random_type(rng: &mut Rng, engine: &Engine) -> (Type, String) {
    let mut definitions = Vec::new();
    let name = define(rng, MAX_DEPTH, &mut definitions);
    let text = format!(
        "(component\n{}(import \"f\" (func (param \"value\" {name}))))",
        definitions.concat()
    );
    let component = Component::new(engine, wat::parse_str(&text).unwrap())
        .unwrap()
        .component_type();
    let ComponentItem::ComponentFunc(function) = component.get_import(engine, "f").unwrap().ty
    else {
        unreachable!()
    };
    let (_, kind) = function.params().next().unwrap();
    (kind, text)
}

fn pick<T>(rng: &mut Rng, items: impl IntoIterator<Item = T>) -> T {
    let mut items: Vec<_> = items.into_iter().collect();
    items.swap_remove(rng.usize(..items.len()))
}

fn random_value(rng: &mut Rng, kind: &Type) -> Val {
    let payload =
        |rng: &mut Rng, kind: Option<Type>| kind.map(|kind| Box::new(random_value(rng, &kind)));
    let any = rng.u64(..);
    // Cut to any width, the first three give the ends of its signed or unsigned range.
    let sign = 1_u64 << pick(rng, [7_u32, 15, 31, 63]);
    let bits: u64 = pick(rng, [u64::MAX, sign, sign - 1, 0, any, any]);
    match kind {
        Type::Bool => Val::Bool(rng.bool()),
        Type::U8 => Val::U8(bits as u8),
        Type::S8 => Val::S8(bits as i8),
        Type::U16 => Val::U16(bits as u16),
        Type::S16 => Val::S16(bits as i16),
        Type::U32 => Val::U32(bits as u32),
        Type::S32 => Val::S32(bits as i32),
        Type::U64 => Val::U64(bits),
        Type::S64 => Val::S64(bits as i64),
        Type::Float32 => Val::Float32(
            Some(f32::from_bits(any as u32))
                .filter(|n| n.is_finite())
                .unwrap_or(0.1),
        ),
        Type::Float64 => Val::Float64(
            Some(f64::from_bits(any))
                .filter(|n| n.is_finite())
                .unwrap_or(0.1),
        ),
        Type::Char => Val::Char(rng.char(..)),
        Type::String => Val::String((0..rng.usize(..4)).map(|_| rng.char(..)).collect()),
        Type::List(list) => Val::List(
            (0..rng.usize(..5))
                .map(|_| random_value(rng, &list.ty()))
                .collect(),
        ),
        Type::Tuple(tuple) => {
            Val::Tuple(tuple.types().map(|kind| random_value(rng, &kind)).collect())
        }
        Type::Record(record) => Val::Record(
            record
                .fields()
                .map(|field| (field.name.to_owned(), random_value(rng, &field.ty)))
                .collect(),
        ),
        Type::Enum(cases) => Val::Enum(pick(rng, cases.names()).to_owned()),
        Type::Flags(flags) => Val::Flags(
            flags
                .names()
                .filter(|_| rng.bool())
                .map(String::from)
                .collect(),
        ),
        Type::Option(option) if rng.u8(..3) > 0 => Val::Option(payload(rng, Some(option.ty()))),
        Type::Option(_) => Val::Option(None),
        Type::Result(result) if rng.bool() => Val::Result(Ok(payload(rng, result.ok()))),
        Type::Result(result) => Val::Result(Err(payload(rng, result.err()))),
        Type::Variant(variant) => {
            let case = pick(rng, variant.cases());
            Val::Variant(case.name.to_owned(), payload(rng, case.ty))
        }
        _ => unreachable!("`define` makes no other type"),
    }
}

/// JSON at and just past the edge of what some type accepts.
fn edge(rng: &mut Rng) -> Value {
    let power = 1_i128 << pick(rng, [0_u32, 7, 8, 15, 16, 31, 32, 63, 64]);
    let integer = pick(rng, [power, power - 1, -power, -power - 1]);
    let strings = [
        "",
        "a",
        "🌊",
        "e\u{301}",
        "two_words",
        "two-words",
        "AA==",
        "AB==",
        "AAB=",
        "AA",
        "A===",
        "AA==\n",
    ];
    match rng.u8(..5) {
        0 => integer.to_string().parse().unwrap(),
        1 => json!(integer as f64),
        2 => json!(pick(rng, strings)),
        3 => pick(
            rng,
            [
                json!(null),
                json!(true),
                json!(0.5),
                json!(-0.0),
                json!(1e300),
                json!("AA==AA=="),
            ],
        ),
        _ => pick(
            rng,
            [
                json!([]),
                json!([1]),
                json!({}),
                json!({ "some": null }),
                json!({ "ok": null }),
            ],
        ),
    }
}

/// Adds, removes or replaces one part.
fn mutate(rng: &mut Rng, json: &mut Value) {
    let choice = rng.u8(..8);
    match json {
        Value::Array(items) if choice == 0 => {
            items.push(items.first().cloned().unwrap_or_else(|| edge(rng)))
        }
        Value::Array(items) if choice == 1 => _ = items.pop(),
        Value::Array(items) if choice > 2 && !items.is_empty() => {
            let item = pick(rng, items.iter_mut());
            mutate(rng, item);
        }
        Value::Object(fields) if choice == 0 => {
            let key = pick(rng, ["two-words", "two_words", "some", "ok", "err", "bare"]);
            fields.insert(key.to_owned(), edge(rng));
        }
        Value::Object(fields) if choice == 1 => fields.retain(|_, _| rng.bool()),
        Value::Object(fields) if choice > 2 && !fields.is_empty() => {
            let field = pick(rng, fields.values_mut());
            mutate(rng, field);
        }
        _ => *json = edge(rng),
    }
}

#[test]
fn a_schema_accepts_exactly_what_converts_and_values_round_trip() {
    let engine = Engine::default();
    let mut accepted = 0;
    let mut refused = 0;
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let (kind, text) = random_type(rng, &engine);
        let validator = jsonschema::validator_for(&schema::of(&kind).unwrap()).unwrap();
        for _ in 0..VALUES_PER_TYPE {
            let value = random_value(rng, &kind);
            let mut json: Value = to_json(&kind, &value).to_string().parse().unwrap();
            assert!(validator.is_valid(&json), "seed {seed}: {json} of {text}");
            assert_eq!(
                from_json(&kind, &json).ok(),
                Some(value),
                "seed {seed}: {json} of {text}"
            );

            mutate(rng, &mut json);
            let converted = from_json(&kind, &json);
            assert_eq!(
                validator.is_valid(&json),
                converted.is_ok(),
                "seed {seed}: {json} is {converted:?} of {text}"
            );
            if converted.is_ok() {
                accepted += 1
            } else {
                refused += 1
            }
        }
    }
    assert!(
        accepted > 500 && refused > 500,
        "the mutations test one side only: {accepted} to {refused}"
    );
}

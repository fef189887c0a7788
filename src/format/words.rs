//! Finds every field and variant that a type's JSON can hold, and where, from the type's schema.
//!
//! A word is looked for only where the type can have it. So a user's own label `reason: NoAuthor`
//! is never taken for our `Reason::NoAuthor`.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

/// A field or a variant, at one of the places where it can stand.
#[derive(Clone, Debug)]
pub struct Word {
    /// `Type.field` or `Type::Variant`.
    pub name: String,
    /// Every value of its type writes this field, if only as `null`.
    #[cfg_attr(not(test), expect(dead_code, reason = "a test checks additions by it"))]
    pub is_always_written: bool,
    /// Leads to the object that has the field, or to the string that is the variant.
    path: Vec<Turn>,
    spelling: Spelling,
}

#[derive(Clone, Debug)]
enum Spelling {
    Field(String),
    Variant(String),
}

#[derive(Clone, Debug, PartialEq)]
enum Turn {
    Field(String),
    Position(usize),
    /// Each item of a list, or each value of a map.
    Each,
}

pub fn words<T: JsonSchema>() -> Vec<Word> {
    let generator = SchemaSettings::draft2020_12().for_serialize();
    let root = generator.into_generator().into_root_schema_for::<T>();
    let mut search = Search {
        root: root.as_value(),
        path: Vec::new(),
        found: Vec::new(),
    };
    search.through(root.as_value(), &T::schema_name());
    search.found
}

struct Search<'a> {
    root: &'a Value,
    path: Vec<Turn>,
    found: Vec<Word>,
}

impl<'a> Search<'a> {
    /// `owner` is the name of what `schema` describes.
    fn through(&mut self, schema: &'a Value, owner: &str) {
        let list = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
        let map = |keyword: &str| schema[keyword].as_object().into_iter().flatten();

        let named = schema["$ref"].as_str();
        if let Some(name) = named.and_then(|it| it.strip_prefix("#/$defs/")) {
            self.through(&self.root["$defs"][name], name);
        }
        for choice in ["allOf", "anyOf", "oneOf"].into_iter().flat_map(list) {
            self.through(choice, owner);
        }
        for variant in (list("enum").chain([&schema["const"]])).filter_map(Value::as_str) {
            let name = format!("{owner}::{variant}");
            self.note(name, Spelling::Variant(variant.to_owned()), false);
        }
        for (field, inner) in map("properties") {
            let name = format!("{owner}.{field}");
            let is_required = list("required").any(|required| required == field);
            // The one field of an enum's variant is there only when that variant is.
            let is_variant = is_required && map("properties").count() == 1;
            let spelling = Spelling::Field(field.clone());
            self.note(name.clone(), spelling, is_required && !is_variant);
            self.after(Turn::Field(field.clone()), inner, &name);
        }
        for (position, inner) in list("prefixItems").enumerate() {
            self.after(Turn::Position(position), inner, owner);
        }
        let elements = [&schema["items"], &schema["additionalProperties"]];
        let patterned = map("patternProperties").map(|(_, inner)| inner);
        for inner in (elements.into_iter().chain(patterned)).filter(|it| it.is_object()) {
            self.after(Turn::Each, inner, owner);
        }
    }

    fn after(&mut self, turn: Turn, schema: &'a Value, owner: &str) {
        self.path.push(turn);
        self.through(schema, owner);
        self.path.pop();
    }

    fn note(&mut self, name: String, spelling: Spelling, is_always_written: bool) {
        self.found.push(Word {
            name,
            is_always_written,
            path: self.path.clone(),
            spelling,
        });
    }
}

impl Word {
    /// Whether this place is somewhere in the value of that field.
    #[cfg(test)]
    pub fn is_inside(&self, field: &Self) -> bool {
        let Spelling::Field(name) = &field.spelling else {
            return false;
        };
        let rest = self.path.strip_prefix(&*field.path);
        rest.and_then(<[Turn]>::first) == Some(&Turn::Field(name.clone()))
    }

    /// As JSON has it.
    pub fn quoted(&self) -> String {
        let (Spelling::Field(spelt) | Spelling::Variant(spelt)) = &self.spelling;
        format!("\"{spelt}\"")
    }

    pub fn is_in(&self, json: &mut Value) -> bool {
        !self.uses(json).is_empty()
    }

    /// Takes a field out, wherever it stands.
    pub fn remove(&self, json: &mut Value) {
        for place in self.uses(json) {
            if let (Value::Object(fields), Spelling::Field(field)) = (place, &self.spelling) {
                fields.remove(field);
            }
        }
    }

    /// Writes another variant, wherever this one stands.
    pub fn replace(&self, json: &mut Value, variant: &str) {
        for place in self.uses(json) {
            match (&self.spelling, place) {
                // A variant with contents is an object of one field.
                (Spelling::Field(name), Value::Object(fields)) => {
                    let contents = fields.remove(name);
                    fields.extend(contents.map(|contents| (variant.to_owned(), contents)));
                }
                (_, place) => *place = variant.into(),
            }
        }
    }

    fn uses<'a>(&self, json: &'a mut Value) -> Vec<&'a mut Value> {
        let mut places = vec![json];
        for turn in &self.path {
            places = places.into_iter().flat_map(|it| turn.take(it)).collect();
        }
        places.retain(|place| match &self.spelling {
            Spelling::Field(field) => place.get(field).is_some(),
            Spelling::Variant(variant) => place.as_str() == Some(variant),
        });
        places
    }
}

impl Turn {
    fn take<'a>(&self, from: &'a mut Value) -> Vec<&'a mut Value> {
        match (self, from) {
            (Self::Field(field), from) => from.get_mut(field).into_iter().collect(),
            (Self::Position(position), from) => from.get_mut(position).into_iter().collect(),
            (Self::Each, Value::Array(items)) => items.iter_mut().collect(),
            (Self::Each, Value::Object(entries)) => entries.values_mut().collect(),
            (Self::Each, _) => Vec::new(),
        }
    }
}

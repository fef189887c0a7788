//! Schemas for the fields that a CRD must describe more loosely than their types do.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

/// A `T` whose fields the API server keeps without knowing them.
pub fn free_form<T: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    let in_crd = json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    only_in_crd::<T>(in_crd, generator)
}

/// An enum that the API server takes for any string, so that an older CRD holds a newer variant.
pub fn any_string<T: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    only_in_crd::<T>(json_schema!({"type": "string"}), generator)
}

/// The module `format` must see all of `T`. A CRD is told apart by having no references.
fn only_in_crd<T: JsonSchema>(in_crd: Schema, generator: &mut SchemaGenerator) -> Schema {
    if generator.settings().inline_subschemas {
        in_crd
    } else {
        generator.subschema_for::<T>()
    }
}

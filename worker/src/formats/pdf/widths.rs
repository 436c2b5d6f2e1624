//! Converts glyph widths to the forms that pdf-extract reads correctly. A wrong width inserts a space inside a word or
//! a number, or removes the space between two.

use std::collections::BTreeMap;

use pdf_extract::{Document, Object, ObjectId};

#[derive(Clone, Copy)]
enum Repair {
    /// The parser misreads `first last width` in a composite font.
    ExpandRanges,
    /// The parser assumes that a Type 3 font's widths are in thousandths of an em, and ignores `FontMatrix`.
    Scale(f32),
}

pub fn repair_widths(document: &mut Document) {
    let mut indirect_repairs = BTreeMap::new();
    for object in document.objects.values_mut() {
        repair_object(object, &mut indirect_repairs);
    }
    for (id, repair) in indirect_repairs {
        if let Ok(Object::Array(widths)) = document.get_object_mut(id) {
            repair.apply_to_widths(widths);
        }
    }
}

/// A font may be a direct object inside another, and its widths may be an indirect object.
fn repair_object(object: &mut Object, indirect_repairs: &mut BTreeMap<ObjectId, Repair>) {
    match object {
        Object::Array(items) => items.iter_mut().for_each(|item| repair_object(item, indirect_repairs)),
        Object::Dictionary(dictionary) => {
            let (key, repair) = match dictionary.get(b"Subtype").and_then(Object::as_name) {
                Ok(b"CIDFontType0" | b"CIDFontType2") => ("W", Repair::ExpandRanges),
                Ok(b"Type3") => {
                    let matrix = dictionary.get(b"FontMatrix").and_then(Object::as_array).ok();
                    let unit = matrix.and_then(|matrix| matrix.first()?.as_float().ok());
                    ("Widths", Repair::Scale(unit.map_or(1.0, |unit| unit * 1000.0)))
                }
                _ => return dictionary.iter_mut().for_each(|(_, value)| repair_object(value, indirect_repairs)),
            };
            // The parser accepts only an integer as the default width.
            if let Ok(&Object::Real(default)) = dictionary.get(b"DW") {
                dictionary.set("DW", default.round() as i64);
            }
            match dictionary.get_mut(key.as_bytes()) {
                Ok(Object::Array(widths)) => repair.apply_to_widths(widths),
                Ok(Object::Reference(id)) => drop(indirect_repairs.insert(*id, repair)),
                _ => {}
            }
        }
        _ => {}
    }
}

impl Repair {
    fn apply_to_widths(self, widths: &mut Vec<Object>) {
        *widths = match self {
            Self::ExpandRanges => expand_ranges(widths),
            Self::Scale(factor) => widths
                .iter()
                .map(|width| width.as_float().map_or(width.clone(), |number| (number * factor).into()))
                .collect(),
        };
    }
}

fn expand_ranges(mut rest: &[Object]) -> Vec<Object> {
    let mut widths = Vec::new();
    loop {
        rest = match rest {
            [Object::Integer(first), Object::Integer(last), width, rest @ ..] => {
                let glyphs = (*first).max(0)..=(*last).min(u16::MAX.into());
                widths.extend([Object::Integer(*first), Object::Array(glyphs.map(|_| width.clone()).collect())]);
                rest
            }
            [first, list, rest @ ..] => {
                widths.extend([first.clone(), list.clone()]);
                rest
            }
            _ => return widths,
        };
    }
}

//! Numbers, dates and quotes.

use super::keywords::Keywords;
use crate::contract::decimal::{Decimal, DecimalRange};
use crate::contract::error::Result;
use crate::contract::pattern::Patterns;
use crate::contract::shape::{QuoteRules, Shape};

/// The maximum number of decimal digits that round-trip through the `f64` that JSON parsers use.
const MAX_DIGITS: u32 = 15;

/// The pattern that zod emits with `format: date`. It matches every date, so it is ignored.
const ZOD_DATE_PATTERN: &str = concat!(
    r"^(?:(?:\d\d[2468][048]|\d\d[13579][26]|\d\d0[48]|[02468][048]00|[13579][26]00)-02-29|\d{4}-(?:(?:0[13578]|1[02])",
    r"-(?:0[1-9]|[12]\d|3[01])|(?:0[469]|11)-(?:0[1-9]|[12]\d|30)|(?:02)-(?:0[1-9]|1\d|2[0-8])))$",
);

pub fn compile_number(keywords: &Keywords, is_integer: bool) -> Result<Shape> {
    let make_precision_error = || {
        let limit = if is_integer { "64 bits".into() } else { format!("{MAX_DIGITS} digits") };
        keywords.make_error(
            format!("has values that exceed the limit of {limit}"),
            "narrow its bounds, or use a larger \"multipleOf\"",
        )
    };
    let (mut step, mut scale) = match keywords.find_unique("multipleOf")? {
        Some(keyword) if keyword.value.as_f64().is_some_and(|step| step > 0.0) => {
            let step = Decimal::from_number(keyword.as_number()?);
            (step.floor_to_units(step.count_fraction_digits()), step.count_fraction_digits())
        }
        Some(keyword) => return Err(keyword.make_type_error("a number above 0")),
        None if is_integer => (1, 0),
        None => {
            return Err(keywords.make_error(
                "is a float, whose digits would let document text reach the planner",
                r#"give it "minimum", "maximum" and a step such as "multipleOf": 0.01, or make it an integer"#,
            ));
        }
    };
    if scale > MAX_DIGITS || step > u64::MAX.into() {
        return Err(make_precision_error());
    }
    // The integers among the multiples of 2.5 are the multiples of 5.
    while is_integer && scale > 0 {
        step /= [10, 5, 2].into_iter().find(|factor| step % factor == 0).unwrap_or(1);
        scale -= 1;
    }

    let (mut lower_bounds, mut upper_bounds) = (Vec::new(), Vec::new());
    for keyword in &keywords.list {
        let parse_bound = || keyword.as_number().map(Decimal::from_number);
        match keyword.name {
            "minimum" => lower_bounds.push(parse_bound()?.ceil_to_units(scale)),
            "exclusiveMinimum" => lower_bounds.push(parse_bound()?.floor_to_units(scale) + 1),
            "maximum" => upper_bounds.push(parse_bound()?.floor_to_units(scale)),
            "exclusiveMaximum" => upper_bounds.push(parse_bound()?.ceil_to_units(scale) - 1),
            _ => {}
        }
    }
    let (Some(lower_bound), Some(upper_bound)) = (lower_bounds.iter().max(), upper_bounds.iter().min()) else {
        let missing = match (lower_bounds.len(), upper_bounds.len()) {
            (0, 0) => r#""minimum" and "maximum""#,
            (0, _) => r#""minimum""#,
            _ => r#""maximum""#,
        };
        let type_name = if is_integer { "integer" } else { "number" };
        let cause = format!("is an unbounded {type_name}, whose digits would let document text reach the planner");
        return Err(keywords.make_error(cause, format!("add {missing}")));
    };
    let (first, last) = (-(-lower_bound).div_euclid(step) * step, upper_bound.div_euclid(step) * step);
    if first > last {
        return Err(keywords.make_empty_set_error());
    }
    let max_magnitude = 10_i128.pow(MAX_DIGITS);
    let allowed = if is_integer { i64::MIN.into()..=u64::MAX.into() } else { -max_magnitude..=max_magnitude };
    if !allowed.contains(&first) || !allowed.contains(&last) {
        return Err(make_precision_error());
    }
    Ok(Shape::Number(DecimalRange { first, last, step, scale, is_integer }))
}

pub fn compile_string(keywords: &Keywords, patterns: &mut Patterns) -> Result<Shape> {
    let (min, max) = (keywords.get_length("minLength")?.unwrap_or(0), keywords.get_length("maxLength")?);
    let (format, pattern) = (keywords.find_unique("format")?, keywords.find_unique("pattern")?);
    let is_generated = match keywords.find_unique("x-quote")? {
        None => None,
        Some(keyword) if keyword.value == "generated" => Some(true),
        Some(keyword) => {
            let is_quote =
                keyword.value.as_bool().ok_or_else(|| keyword.make_type_error(r#"true, false or "generated""#))?;
            is_quote.then_some(false)
        }
    };

    if let Some(is_generated) = is_generated {
        if format.is_some() {
            return Err(
                keywords.make_error(r#"is a quote, which cannot have a "format""#, r#"remove it, or use "pattern""#)
            );
        }
        let pattern = pattern.map(|keyword| {
            let source = keyword.value.as_str().ok_or_else(|| keyword.make_type_error("a string"))?;
            Ok(patterns.intern_pattern(source, keyword.get_pointer()))
        });
        let pattern = pattern.transpose()?;
        return match max {
            None => Err(keywords.make_error("is a quote of any length", r#"add "maxLength""#)),
            Some(max) if min > max => Err(keywords.make_empty_set_error()),
            Some(max) => Ok(Shape::Quote(QuoteRules { lengths: min..=max, pattern, is_generated })),
        };
    }
    match format.and_then(|format| format.value.as_str()) {
        Some("date") if pattern.is_some_and(|pattern| pattern.value != ZOD_DATE_PATTERN) => {
            Err(keywords.make_error(r#"is a date, which cannot have a "pattern""#, "remove it"))
        }
        Some("date") if min > 10 || max.is_some_and(|max| max < 10) => Err(keywords.make_empty_set_error()),
        Some("date") => Ok(Shape::Date),
        Some("date-time" | "time") => Err(keywords.make_error(
            "is a time, whose fraction of a second has no bound",
            r#"use "format": "date", and bounded integers for the hour and minute"#,
        )),
        _ => Err(keywords.make_error(
            "is a free string, which would let document text reach the planner",
            "list the allowed values with \"enum\", \
             or keep the text from the planner with \"x-quote\": true and \"maxLength\"",
        )),
    }
}

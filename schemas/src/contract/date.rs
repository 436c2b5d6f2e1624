//! Dates as day indices. They start at year 1, because Python and most databases have no year 0.

use jiff::civil::Date;

const MIN_DATE: Date = Date::constant(1, 1, 1);

/// The number of days from 0001-01-01 to 9999-12-31.
pub const DAY_COUNT: u128 = 3_652_059;

/// Returns the day index of `text`, which must have exactly the form `YYYY-MM-DD`.
pub fn parse_day_index(text: &str) -> Option<u128> {
    let date = text.parse::<Date>().ok().filter(|date| *date >= MIN_DATE && date.to_string() == text)?;
    Some(date.duration_since(MIN_DATE).as_hours() as u128 / 24)
}

pub fn format_day_index(index: u128) -> String {
    (MIN_DATE + jiff::Span::new().days(index as i64)).to_string()
}

/// Whether `digits`, which has `digit_count` digits, is a prefix of some date's `YYYYMMDD`.
pub fn is_valid_prefix(digits: u32, digit_count: u32) -> bool {
    let padded = digits * 10_u32.pow(8 - digit_count);
    // An incomplete year, month or day of 0 can still become 1.
    let complete_part = |value: u32, end_position| if digit_count < end_position { value.max(1) } else { value };
    let (year, month, day) =
        (complete_part(padded / 10_000, 4), complete_part(padded / 100 % 100, 6), complete_part(padded % 100, 8));
    year > 0 && Date::new(year as i16, month as i8, day as i8).is_ok()
}

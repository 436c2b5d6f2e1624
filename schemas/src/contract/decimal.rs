//! Numbers in exact decimal arithmetic: in binary floating point, 0.07 is not a multiple of 0.01.

use serde_json::{Number, Value};

/// `digits` × 10^`exponent`, with no trailing zero in `digits`, so that equal numbers compare equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decimal {
    digits: i128,
    exponent: i32,
}

impl Decimal {
    /// Parses a JSON number. Returns `None` if it has more digits than any contract can use.
    pub fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (integer_part, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all_digits = [integer_part, fraction].concat();
        let significant = all_digits.trim_end_matches('0');
        if matches!(significant, "" | "-") {
            return Some(Self { digits: 0, exponent: 0 });
        }
        let shift = i32::try_from(significant.len()).ok()? - i32::try_from(integer_part.len()).ok()?;
        Some(Self { digits: significant.parse().ok()?, exponent: exponent.parse::<i32>().ok()?.checked_sub(shift)? })
    }

    /// A float is converted to the shortest decimal that round-trips to it.
    pub fn from_number(number: &Number) -> Self {
        Self::parse(&number.to_string()).expect("a parsed number has at most 20 significant digits")
    }

    /// The number of digits after the decimal point.
    pub fn count_fraction_digits(self) -> u32 {
        self.exponent.min(0).unsigned_abs()
    }

    /// Converts to units of 10^-`scale`, rounding down. Saturates at 10^30, outside every range that a contract allows.
    pub fn floor_to_units(self, scale: u32) -> i128 {
        const SATURATION_LIMIT: i128 = 10_i128.pow(30);
        let shift = self.exponent + scale as i32;
        let power = 10_i128.saturating_pow(shift.unsigned_abs());
        if shift < 0 {
            self.digits.div_euclid(power)
        } else {
            self.digits.saturating_mul(power).clamp(-SATURATION_LIMIT, SATURATION_LIMIT)
        }
    }

    /// Converts to units of 10^-`scale`, rounding up.
    pub fn ceil_to_units(self, scale: u32) -> i128 {
        self.floor_to_units(scale) + i128::from(self.count_fraction_digits() > scale)
    }
}

/// Returns the canonical representation of `scalar`: 2.0 becomes 2.
pub fn canonicalize_scalar(scalar: &Value) -> Value {
    let integer = scalar.as_number().map(Decimal::from_number).filter(|number| number.count_fraction_digits() == 0);
    integer.and_then(|number| Number::from_i128(number.floor_to_units(0))).map_or_else(|| scalar.clone(), Value::Number)
}

/// The multiples of `step` from `first` to `last`, all three in units of 10^-`scale`.
#[derive(Clone, Copy, Debug)]
pub struct DecimalRange {
    pub first: i128,
    pub last: i128,
    pub step: i128,
    pub scale: u32,
    /// Declared as `integer`, not `number`.
    pub is_integer: bool,
}

impl DecimalRange {
    pub fn count_values(&self) -> u128 {
        ((self.last - self.first) / self.step + 1) as u128
    }

    pub fn find_index(&self, number: &Number) -> Option<u128> {
        let number = Decimal::from_number(number);
        let units = number.floor_to_units(self.scale);
        let is_member = number.count_fraction_digits() <= self.scale && self.has_value_between(units, units);
        is_member.then(|| ((units - self.first) / self.step) as u128)
    }

    pub fn get_value(&self, index: u128) -> Value {
        self.units_to_json(self.first + index as i128 * self.step)
    }

    /// The JSON number for a count of units.
    pub fn units_to_json(&self, units: i128) -> Value {
        let units_per_integer = 10_i128.pow(self.scale);
        match Number::from_i128(units / units_per_integer) {
            Some(integer_part) if units % units_per_integer == 0 => integer_part.into(),
            // Both operands are exact and division rounds correctly, so this is the float nearest to the decimal.
            _ => (units as f64 / units_per_integer as f64).into(),
        }
    }

    /// Whether a value lies in `low..=high` units.
    pub fn has_value_between(&self, low: i128, high: i128) -> bool {
        high.min(self.last).div_euclid(self.step) * self.step >= low.max(self.first)
    }

    /// Returns the same range in units of 10^-`scale`, unless `self.scale` is larger.
    pub fn rescale_to(&self, scale: u32) -> Self {
        let scale = scale.max(self.scale);
        let [first, last, step] =
            [self.first, self.last, self.step].map(|units| units * 10_i128.pow(scale - self.scale));
        Self { first, last, step, scale, is_integer: self.is_integer }
    }
}

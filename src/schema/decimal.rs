//! Exact decimals as text, both ways. They are stored as a whole number in two's complement, and a scale.

use num_bigint::BigInt;

use super::fault::{Fault, Result};

/// The time to convert grows with the square of the length.
const MAX_DIGITS: usize = 4000;
const MAX_BYTES: usize = MAX_DIGITS * 5 / 12;

fn too_long() -> Fault {
    Fault::new(format!("a decimal has over {MAX_DIGITS} digits"))
}

pub(super) fn is_negative(unscaled: &[u8]) -> bool {
    unscaled.first().is_some_and(|&byte| byte >= 0x80)
}

/// For one of at most 16 bytes.
pub(super) fn small(unscaled: &[u8]) -> i128 {
    unscaled.iter().fold(-i128::from(is_negative(unscaled)), |number, &byte| number << 8 | i128::from(byte))
}

pub(super) fn write(unscaled: &[u8], scale: i64, out: &mut Vec<u8>) -> Result<()> {
    if unscaled.len() > MAX_BYTES || scale.unsigned_abs() > MAX_DIGITS as u64 {
        return Err(too_long());
    }
    let (mut buffer, long);
    let digits = if unscaled.len() <= size_of::<i128>() {
        buffer = itoa::Buffer::new();
        buffer.format(small(unscaled).unsigned_abs())
    } else {
        long = BigInt::from_signed_bytes_be(unscaled).magnitude().to_string();
        &long
    };
    let zeros = |count: i64| std::iter::repeat_n(b'0', count.max(0) as usize);
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale.max(0) as usize));
    if is_negative(unscaled) {
        out.push(b'-');
    }
    out.extend(if whole.is_empty() { "0" } else { whole }.as_bytes());
    if scale > 0 {
        out.push(b'.');
        out.extend(zeros(scale - fraction.len() as i64).chain(fraction.bytes()));
    } else if whole != "0" {
        out.extend(zeros(-scale));
    }
    Ok(())
}

/// Gives the whole number and its scale, which is the text's own unless the schema fixes one.
pub(super) fn read(text: &str, fixed_scale: Option<i64>, precision: Option<u64>) -> Result<(Vec<u8>, i64)> {
    let not_one = || Fault::expected("a decimal, such as \"12.30\"");
    let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (sign, number) = number.strip_prefix('-').map_or(("", number), |number| ("-", number));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let mut digits = [whole, fraction].concat();
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(not_one());
    }
    let own_scale = fraction.len() as i64 - i64::from(exponent.parse::<i32>().map_err(|_| not_one())?);
    let scale = fixed_scale.unwrap_or(own_scale.max(0));
    if [scale, own_scale].iter().any(|scale| scale.unsigned_abs() > MAX_DIGITS as u64) {
        return Err(too_long());
    }
    digits.extend((own_scale..scale).map(|_| '0'));
    let (kept, dropped) = digits.split_at(digits.len().saturating_sub((own_scale - scale).max(0) as usize));
    if dropped.bytes().any(|digit| digit != b'0') {
        return Err(Fault::new(format!("it has over {scale} digits after the point")));
    }
    let (kept, most) = (kept.trim_start_matches('0'), precision.unwrap_or(u64::MAX).min(MAX_DIGITS as u64));
    if kept.len() as u64 > most {
        return Err(Fault::new(format!("it has over {most} digits")));
    }
    Ok((format!("{sign}0{kept}").parse::<BigInt>().map_err(|_| not_one())?.to_signed_bytes_be(), scale))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text_of(unscaled: &[u8], scale: i64) -> String {
        let mut text = Vec::new();
        write(unscaled, scale, &mut text).unwrap();
        String::from_utf8(text).unwrap()
    }

    fn again(text: &str, scale: Option<i64>) -> Result<String> {
        read(text, scale, Some(50)).map(|(unscaled, scale)| text_of(&unscaled, scale))
    }

    #[test]
    fn a_decimal_keeps_every_digit_and_its_scale() {
        for text in ["0", "0.00", "-0.05", "12.30", "-128", "128", "-123456789012345678901234567890123456789012.5"] {
            assert_eq!(again(text, None).unwrap(), text);
        }
        assert_eq!([again("1.5e2", Some(1)).unwrap(), again("1.500", Some(2)).unwrap()], ["150.0", "1.50"]);
        assert_eq!(text_of(&[12], -2), "1200");
        for refused in ["1.005", "1e60", "1e999999999", "", ".", "1_0", "--1", "NaN"] {
            assert!(again(refused, Some(2)).is_err(), "{refused}");
        }
    }
}

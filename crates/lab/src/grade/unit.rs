//! The words after a number, as in `5 square cm` or `12 apples`.

/// They change the number's meaning, so they are part of the answer.
const NOT_UNITS: [&str; 12] = [
    "hundred", "thousand", "million", "billion", "trillion", "pi", "e", "i", "am", "pm", "not",
    "or",
];

/// Each name is singular.
const SYMBOLS: &[(&str, &[&str])] = &[
    ("mm", &["millimeter", "millimetre"]),
    ("cm", &["centimeter", "centimetre"]),
    ("m", &["meter", "metre"]),
    ("km", &["kilometer", "kilometre"]),
    ("in", &["inch", "inche"]),
    ("ft", &["foot", "feet"]),
    ("yd", &["yard"]),
    ("mi", &["mile"]),
    ("g", &["gram"]),
    ("kg", &["kilogram"]),
    ("lb", &["pound"]),
    ("oz", &["ounce"]),
    ("ml", &["milliliter", "millilitre"]),
    ("l", &["liter", "litre"]),
    ("s", &["second", "sec"]),
    ("min", &["minute"]),
    ("h", &["hour", "hr"]),
    ("mi per h", &["mph"]),
    ("rad", &["radian"]),
    ("2", &["square", "sq", "squared"]),
    ("3", &["cubic", "cubed"]),
];

/// The words of a measure's number, and one spelling of its unit. `None` if they are no measure.
/// A lone letter is a variable, unless it `is_text`.
pub fn split<'a>(
    words: &'a [&'a str],
    is_text: impl Fn(&str) -> bool,
) -> Option<(&'a [&'a str], String)> {
    let is_unit = |word: &&str| {
        let name = word.trim_end_matches(['^', '{', '}', '2', '3']);
        let is_name = name.starts_with(char::is_alphabetic)
            && name.chars().all(|it| it.is_ascii_alphabetic() || it == '/');
        is_name && (name.len() > 1 || is_text(word)) && !NOT_UNITS.contains(&&*name.to_lowercase())
    };
    let (number, unit) = words.split_at(words.iter().position(is_unit)?);
    let is_measure = number.last()?.ends_with(|it: char| it.is_ascii_digit() || "}π".contains(it))
        && unit.iter().all(|word| is_unit(word) || word.starts_with(['^', '/']));
    is_measure.then(|| (number, spelling(unit)))
}

/// `Square metres per second` and `m^2/s` both become `m 2 per s`.
fn spelling(unit: &[&str]) -> String {
    let text = unit.join(" ").to_lowercase().replace(['^', '{', '}'], " ").replace('/', " per ");
    let mut words: Vec<&str> = text.split_whitespace().collect();
    for at in (1..words.len()).rev() {
        if ["square", "sq", "cubic"].contains(&words[at - 1]) {
            words.swap(at - 1, at);
        }
    }
    words.into_iter().map(symbol).collect::<Vec<_>>().join(" ")
}

fn symbol(word: &str) -> &str {
    // `ms` is no plural of `m`.
    let singular = word.strip_suffix('s').filter(|rest| rest.len() > 1).unwrap_or(word);
    SYMBOLS.iter().find(|(_, names)| names.contains(&singular)).map_or(singular, |entry| entry.0)
}

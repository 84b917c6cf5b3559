//! Results as a table or as JSON Lines.

use std::io::Write;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Map, Value};

/// The fields of `Row` are the columns; a column that no row fills is left out of the table.
pub fn print<Row: Serialize>(rows: &[Row], json: bool) -> Result<()> {
    let fields = |row| serde_json::from_value(serde_json::to_value(row)?);
    let rows: Vec<Map<String, Value>> = rows.iter().map(fields).collect::<Result<_, _>>()?;
    let lines = match json {
        true => rows.into_iter().map(|row| Value::Object(row).to_string()).collect(),
        false => table(&rows),
    };
    Ok(writeln!(std::io::stdout(), "{}", lines.join("\n"))?)
}

/// The nearest-rank percentile of `values`, which it sorts.
pub fn percentile(values: &mut [f64], percent: usize) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get((values.len() * percent).div_ceil(100).checked_sub(1)?).copied()
}

fn table(rows: &[Map<String, Value>]) -> Vec<String> {
    let mut lines = vec![String::new(); rows.len() + 1];
    let names = rows.iter().take(1).flat_map(Map::keys);
    for name in names.filter(|&name| rows.iter().any(|row| !row[name].is_null())) {
        let heading = name.replace("_per_", "/").replace('_', " ");
        let cells: Vec<_> =
            [heading].into_iter().chain(rows.iter().map(|row| cell(&row[name]))).collect();
        let width = cells.iter().map(String::len).max().unwrap_or_default();
        for (line, cell) in lines.iter_mut().zip(cells) {
            *line += &match rows[0][name] {
                Value::String(_) => format!("{cell:<width$}  "),
                _ => format!("{cell:>width$}  "),
            };
        }
    }
    lines.iter().map(|line| line.trim_end().to_owned()).collect()
}

fn cell(value: &Value) -> String {
    match (value, value.as_f64().filter(|_| value.is_f64())) {
        (Value::Null, _) => "-".into(),
        (Value::String(text), _) => text.clone(),
        (_, Some(number)) if number < 10.0 => format!("{number:.2}"),
        (_, Some(number)) => format!("{number:.1}"),
        _ => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_values_that_occurred() {
        let mut values: Vec<f64> = (1..=200).rev().map(f64::from).collect();
        assert_eq!([50, 99].map(|rank| percentile(&mut values, rank)), [Some(100.0), Some(198.0)]);
        assert_eq!(percentile(&mut [7.0], 99), Some(7.0));
        assert_eq!(percentile(&mut [], 50), None);
    }
}
